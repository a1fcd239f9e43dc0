//! `explain`, `find`, `plan` and `inspect` against the reference model.

use std::collections::BTreeSet;

use tokenfeed::report::inspect;
use tokenfeed::{Layout, Stream};

use crate::model::{Scenario, Shape};
use crate::support::{Random, refused, small};

#[test]
fn explain_find_and_plan_agree_with_the_model_in_every_layout_and_order() {
    for (seed, shape) in (4000..).zip([30, 30, 400].into_iter().flat_map(Shape::all)) {
        let random = &mut Random::new(seed);
        let scenario = Scenario::random(random, shape, 2);
        let mut drawn = scenario.stream();
        let (batch_size, world_size) = if drawn.len() < 6 { (1, 1) } else { (3, 2) };
        let size = batch_size * world_size;
        let steps = scenario.steps(&drawn, size).len();
        drawn.truncate(steps * size);
        let streams: Vec<_> = (0..world_size)
            .map(|rank| Stream::open(&scenario.config_for(batch_size, rank, world_size, 0)).unwrap())
            .collect();

        let explained = (0..steps.min(40))
            .flat_map(|step| streams.iter().flat_map(move |stream| stream.explain(step as u64).unwrap()));
        for (position, row) in explained.enumerate() {
            let Some(drawn) = drawn.get(position) else {
                assert_eq!(row.source, None);
                continue;
            };
            let source = &scenario.sources[drawn.source];
            let shard = format!("{}_{}.bin", source.name, drawn.sample.shard);
            assert_eq!(
                (row.shard, row.offset, row.epoch),
                (Some(shard), Some(drawn.sample.offset as u64), Some(drawn.epoch as u64))
            );
            let ids = &drawn.sample.id_tokens;
            assert_eq!(
                row.tokens.unwrap(),
                ids.iter().map(|&token| source.tokens[token]).collect::<Vec<_>>()
            );
            if !row.documents.is_empty() {
                let starts = (0..ids.len())
                    .filter(|&i| i == 0 || ids[i] != ids[i - 1] + 1 || source.starts_document(ids[i]));
                assert_eq!(
                    row.documents.iter().map(|part| part.start).collect::<Vec<_>>(),
                    starts.collect::<Vec<_>>(),
                    "seed {seed}"
                );
                assert_eq!(row.documents.iter().map(|part| part.tokens).sum::<usize>(), ids.len());
            }
        }

        let plan = streams[0].plan().unwrap();
        for (index, source) in scenario.sources.iter().enumerate() {
            assert_eq!(
                plan.sources[index].samples as usize,
                drawn.iter().filter(|drawn| drawn.source == index).count()
            );
            let samples = scenario.samples(index);
            for _ in 0..12 {
                let token = random.between(0, source.tokens.len() - 1);
                let is_an_id = samples.iter().any(|sample| sample.id_tokens.contains(&token));
                let holds = |position: &usize| {
                    let sample = &drawn[*position].sample;
                    drawn[*position].source == index
                        && if is_an_id { &sample.id_tokens } else { &sample.target_tokens }.contains(&token)
                };
                let expected: Vec<_> = (0..drawn.len())
                    .filter(holds)
                    .map(|at| [at / size, at % size / batch_size, at % batch_size])
                    .collect();
                let (shard, offset) = source.locate(token);
                // A shard outside the range is not known at all.
                let hits = streams[0]
                    .find(&format!("{}_{shard}.bin", source.name), offset as u64)
                    .unwrap_or_default();
                let hits: Vec<_> = hits
                    .iter()
                    .map(|hit| [hit.step, hit.rank, hit.row].map(|number| number as usize))
                    .collect();
                assert_eq!(hits, expected, "seed {seed}, {shape:?}, token {token}");
            }
        }
    }
}

#[test]
fn inspect_counts_samples_padding_and_dropped_tokens() {
    for (seed, shape) in (5000..).zip(Shape::all(90).filter(|shape| shape.sources == 1)) {
        let scenario = Scenario::random(&mut Random::new(seed), shape, 1);
        let (summary, samples) = (inspect(&scenario.config, false).unwrap(), scenario.samples(0));
        let used: BTreeSet<_> =
            samples.iter().flat_map(|sample| sample.id_tokens.iter().chain(&sample.target_tokens)).collect();
        let ids: usize = samples.iter().map(|sample| sample.id_tokens.len()).sum();
        assert_eq!(
            (summary.samples, summary.dropped_tokens),
            (Some(samples.len() as u64), Some(summary.tokens - used.len() as u64))
        );
        assert!(
            (summary.padding.unwrap() - (1.0 - ids as f64 / (samples.len() * scenario.seq_len) as f64)).abs()
                < 1e-12
        );
    }
}

#[test]
fn a_scan_finds_the_vocabulary_the_documents_and_stored_padding() {
    let config = small().path(vec![5i32, 9, 9, 7, 41, 9, 3, -100, -100, -100]).eos_id(9).row_len(5).build();
    let (quick, scanned) = (inspect(&config, false).unwrap(), inspect(&config, true).unwrap());
    assert_eq!((quick.documents, quick.vocab_size, quick.padding), (None, None, Some(0.0)));
    assert_eq!((scanned.documents, scanned.vocab_size, scanned.padding), (Some(3), Some(42), Some(0.25)));
    assert_eq!(scanned.sources[0].layout, Layout::Rows.to_string());
}

#[test]
fn a_question_that_has_no_answer_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let stream =
        Stream::open(&small().path(crate::support::counting(folder.path(), 0, &[50])).build()).unwrap();
    refused(stream.plan(), &["max_tokens"]);
    refused(stream.find("shard_9.bin", 0), &["shard_9.bin", "shard_0.bin"]);
    refused(stream.find("shard_0.bin", 50), &["offset", "50 tokens"]);
    refused(stream.explain(u64::MAX), &["past the end"]);
    assert_eq!(stream.find("shard_0.bin", 7).unwrap().len(), 1);
}

#[test]
fn explain_numbers_documents_unless_that_takes_a_long_scan() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tokens.bin");
    std::fs::write(&path, bytemuck::cast_slice(&[1001u16, 9, 1002, 1003, 1004, 9, 9, 1005, 1006])).unwrap();
    let config = small().path(path.clone()).eos_id(9).order(tokenfeed::Order::Sequential).build();
    let parts = || -> Vec<_> {
        let row = Stream::open(&config).unwrap().explain(0).unwrap().remove(1);
        row.documents.iter().map(|part| (part.document, part.offset, part.tokens)).collect()
    };
    assert_eq!(parts(), [(Some(1), 4, 3), (Some(2), 7, 1)]);
    std::fs::File::options().write(true).open(&path).unwrap().set_len(1 << 40).unwrap();
    assert_eq!(parts(), [(None, 4, 3), (None, 7, 1)]);
}
