//! The stream against the reference model.

use std::collections::BTreeSet;

use tokenfeed::ndarray::aview1;
use tokenfeed::{Batch, BatchArray, Config, Loader, Order, Stream, Tail};

use crate::model::{Scenario, Shape};
use crate::support::{Random, counting, refused, rows, small, take, with};

fn check_cu_seqlens(batch: &Batch, scenario: &Scenario) {
    let Some(position_ids) = batch.position_ids() else { return assert_eq!(batch.cu_seqlens(), None) };
    let zeros = (0..).zip(position_ids).filter(|(_, id)| **id == 0).map(|(i, _)| i);
    let mut expected: Vec<_> = zeros.chain([position_ids.len() as i32]).collect();
    if let Some(limits) =
        scenario.sources.iter().map(|source| source.max_documents).collect::<Option<Vec<_>>>()
    {
        let len = batch.shape().0 * scenario.seq_len.min(limits.iter().max().unwrap() + 1) + 1;
        expected.extend(vec![position_ids.len() as i32; len - expected.len()]);
    }
    assert_eq!(batch.cu_seqlens().unwrap(), expected);
    assert_eq!(batch.max_seqlen().unwrap() as i64, position_ids.iter().max().unwrap() + 1);
}

#[test]
fn the_loader_agrees_with_the_model() {
    let shapes = [8, 30, 30, 60, 60, 60, 60, 700].into_iter().flat_map(Shape::all);
    for (seed, shape) in (0..).zip(shapes) {
        let random = &mut Random::new(seed);
        let epochs = random.between(1, 3);
        let scenario = Scenario::random(random, shape, epochs);
        let (batch_size, world_size) = (random.between(1, 9), random.between(1, 3));
        let expected = scenario.steps(&scenario.stream(), batch_size * world_size);
        for rank in 0..world_size {
            let loader =
                Loader::open(&scenario.config_for(batch_size, rank, world_size, random.between(0, 3)));
            if expected.is_empty() {
                refused(loader, &["no step", "tail = \"pad\""]);
                continue;
            }
            let loader = loader.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert_eq!(loader.stream().steps(), Some(expected.len() as u64), "seed {seed}, {shape:?}");
            let mut steps = 0;
            for batch in loader.map(Result::unwrap) {
                let expected = &expected[steps][rank * batch_size..][..batch_size];
                assert_eq!(rows(&batch), expected, "seed {seed}, {shape:?}, step {steps}");
                assert_eq!(
                    (batch.step(), batch.position()),
                    (steps as u64, (steps * batch_size * world_size) as u64)
                );
                let counted = expected
                    .iter()
                    .flat_map(|row| &row.targets)
                    .filter(|&&target| target != scenario.ignore_index);
                assert_eq!(batch.target_count(), counted.count());
                check_cu_seqlens(&batch, &scenario);
                steps += 1;
            }
            assert_eq!(steps, expected.len());
        }
    }
}

#[test]
fn random_access_and_narrow_types_agree_with_the_model() {
    for (seed, shape) in (1000..).zip(Shape::all(400)) {
        let random = &mut Random::new(seed);
        let scenario = Scenario::random(random, shape, 2);
        let expected = scenario.stream();
        let stream = Stream::open(&scenario.config_for(1, 0, 1, 0)).unwrap();
        let narrow = stream.cast::<i32>().unwrap();
        for position in (0..20).map(|_| random.between(0, expected.len() - 1)) {
            let row = &expected[position].sample.row;
            let (ids, targets) = stream.sample(position as u64).unwrap();
            assert_eq!((&ids.to_vec(), &targets.to_vec()), (&row.ids, &row.targets));
            assert_eq!(&rows(&narrow.batch(position as u64).unwrap())[0], row);
            let (mut ids, mut targets) = (vec![9; scenario.seq_len], vec![9; scenario.seq_len]);
            stream.fill(position as u64, &mut ids, &mut targets).unwrap();
            assert_eq!((&ids, &targets), (&row.ids, &row.targets));
        }
        refused(stream.sample(expected.len() as u64), &["past the end"]);
        refused(stream.batch(expected.len() as u64), &["past the end"]);
    }
}

#[test]
fn the_named_arrays_are_those_of_the_accessors_in_a_fixed_order() {
    let config = small().path(vec![5u16, 9, 6, 7, 8, 9, 3]).eos_id(9).tail(Tail::Pad).build();
    let batch = |keys| Stream::open(&with(&config, keys)).unwrap().cast::<u32>().unwrap().batch(0).unwrap();
    let names = |batch: &Batch<u32>| batch.arrays().map(|(name, _)| name).collect::<Vec<_>>().join(" ");
    assert_eq!(names(&batch("")), "ids targets");

    let batch = batch("extras=labels,loss_mask,cu_seqlens,labels,segment_ids,position_ids");
    assert_eq!(names(&batch), "ids targets position_ids segment_ids cu_seqlens loss_mask labels");
    for (name, array) in batch.arrays() {
        match (name, array) {
            ("ids", BatchArray::Element(view)) => assert_eq!(view, batch.ids().into_dyn()),
            ("targets", BatchArray::Element(view)) => assert_eq!(view, batch.targets().into_dyn()),
            ("position_ids", BatchArray::Element(view)) => {
                assert_eq!(view, batch.position_ids().unwrap().into_dyn())
            }
            ("segment_ids", BatchArray::Element(view)) => {
                assert_eq!(view, batch.segment_ids().unwrap().into_dyn())
            }
            ("labels", BatchArray::Element(view)) => assert_eq!(view, batch.labels().unwrap().into_dyn()),
            ("loss_mask", BatchArray::U8(view)) => assert_eq!(view, batch.loss_mask().unwrap().into_dyn()),
            ("cu_seqlens", BatchArray::I32(view)) => {
                assert_eq!(view, aview1(batch.cu_seqlens().unwrap()).into_dyn())
            }
            (name, array) => panic!("{name} is {array:?}"),
        }
    }
}

#[test]
fn u32_output_ignores_with_its_largest_value() {
    let config = small().path(vec![5u16, 6, 7]).tail(Tail::Pad).epochs(1).build();
    let (ids, targets) = Loader::<u32>::open_as(&config).unwrap().next().unwrap().unwrap().into_arrays();
    assert_eq!(ids.as_slice().unwrap(), [5, 6, 7, 0, 0, 0, 0, 0]);
    assert_eq!(targets.row(0).to_vec(), [6, 7, u32::MAX, u32::MAX]);
}

#[test]
fn each_epoch_holds_each_sample_once_and_is_shuffled_anew() {
    let folder = tempfile::tempdir().unwrap();
    let base = small()
        .path(counting(folder.path(), 0, &[700, 3, 0, 411, 90, 1, 250, 146]))
        .block_size(7)
        .workers(3)
        .build();
    for order in crate::model::ORDERS {
        let mut loader = Loader::open(&with(&base, &format!("order={order}"))).unwrap();
        let epochs: Vec<_> = (0..3).map(|_| crate::support::first_ids(&mut loader, 200)).collect();
        for epoch in &epochs {
            assert_eq!(
                epoch.iter().copied().collect::<BTreeSet<_>>(),
                (0..1600).step_by(4).collect(),
                "{order}"
            );
        }
        assert_eq!(epochs[0] == epochs[1], order == Order::Sequential);
    }
}

#[test]
fn a_padded_epoch_has_each_token_but_the_first_as_a_target_once() {
    for tokens in 2..40u16 {
        let config =
            small().path((0..tokens).collect::<Vec<_>>()).tail(Tail::Pad).epochs(1).world_size(3).build();
        let rank = |rank| take(&mut Loader::open(&with(&config, &format!("rank={rank}"))).unwrap(), 100);
        let mut targets: Vec<_> =
            (0..3).flat_map(rank).flat_map(|row| row.targets).filter(|&target| target != -100).collect();
        targets.sort();
        assert_eq!(targets, (1..tokens.into()).collect::<Vec<i64>>());
    }
}

#[test]
fn by_default_each_worker_of_each_rank_reads_its_own_partition_front_to_back() {
    let folder = tempfile::tempdir().unwrap();
    let config = small()
        .path(counting(folder.path(), 0, &[100, 381]))
        .order(Order::Partitioned)
        .shuffle_shards(false)
        .build();
    for rank in 0..2 {
        let config = with(&config, &format!("workers=3 world_size=2 rank={rank} epochs=1"));
        let ids = crate::support::first_ids(&mut Loader::open(&config).unwrap(), 100);
        for worker in 0..3 {
            let own: Vec<_> = ids.chunks(2).skip(worker).step_by(3).flatten().copied().collect();
            let start = 80 * (2 * worker + rank) as i64;
            assert_eq!(own, (start..start + 80).step_by(4).collect::<Vec<_>>());
        }
    }
}

#[test]
fn the_stream_id_follows_what_shapes_the_stream_and_nothing_else() {
    let config = small().path((0..100u16).collect::<Vec<_>>()).build();
    let id = |config: &Config| Stream::open(config).unwrap().stream_id();
    assert_eq!(
        id(&with(&config, "rank=1 world_size=2 workers=5 batch_size=3 epochs=9 stride=4 extras=labels")),
        id(&config)
    );
    let changes = [
        "seed=0",
        "seed=1",
        "seq_len=5",
        "order=sequential",
        "stride=3",
        "range=..99",
        "name=other",
        "tail=pad",
    ];
    let mut ids: BTreeSet<_> = changes.iter().map(|change| id(&with(&config, change))).collect();
    ids.insert(id(&small().path((1..101u16).collect::<Vec<_>>()).build()));
    assert_eq!(ids.len(), changes.len() + 1);
}

#[test]
fn offsets_past_32_bits_are_exact() {
    use std::os::unix::fs::FileExt;
    let folder = tempfile::tempdir().unwrap();
    let (path, tokens) = (folder.path().join("sparse.bin"), 10u64.pow(10));
    let file = std::fs::File::create(&path).unwrap();
    file.set_len(2 * tokens).unwrap();
    file.write_all_at(bytemuck::cast_slice(&[1001u16, 1002, 1003, 1004, 1005]), 2 * (tokens - 8)).unwrap();
    let stream = Stream::open(&small().path(path).build()).unwrap();
    let hit = &stream.find("sparse.bin", tokens - 8).unwrap()[0];
    let mut loader = Loader::from_stream(stream.clone()).unwrap();
    let batch = loader.nth(hit.step as usize).unwrap().unwrap();
    assert_eq!(rows(&batch)[hit.row as usize].targets, [1002, 1003, 1004, 1005]);
}

#[test]
fn large_batches_are_right_across_stored_types_and_after_late_padding() {
    let mut tokens: Vec<i64> = (0..4001).collect();
    tokens[3502] = -100;
    let mut source = tokenfeed::SourceSettings::new(Vec::from_iter(0..1501u16));
    source.path.push(Vec::from_iter(1501..2800u32).into());
    source.path.push(Vec::from_iter(tokens[2800..].iter().map(|&token| token as i32)).into());
    for keys in ["order=sequential", "order=global"] {
        let config = with(&small().source(source.clone()).batch_size(100).workers(1).build(), keys);
        let mut rows = take(&mut Loader::open(&config).unwrap(), 10);
        rows.sort_by_key(|row| row.ids[0]);
        for (row, window) in rows.iter().zip(tokens.windows(5).step_by(4)) {
            let ids = Vec::from_iter(window[..4].iter().map(|&token| token.max(0)));
            let targets =
                Vec::from_iter(window.windows(2).map(|pair| if pair[0] < 0 { -100 } else { pair[1] }));
            assert_eq!((&row.ids, &row.targets), (&ids, &targets));
        }
        assert_eq!(rows.len(), 1000);
    }
}
