//! Updates, new lengths, skips, bans, ramps and pauses: what each promises, and what it refuses.

use std::collections::BTreeSet;

use tokenfeed::report::history;
use tokenfeed::{Checkpoint, Config, Loader, Phase, Skip, SourceSettings, Stream};

use crate::support::{counting, first_ids, refused, small, take, with};

/// 100 samples of 4, in file order.
fn plain() -> Config {
    with(&small().path(Vec::from_iter(0..401u16)).build(), "order=sequential")
}

/// Source `a` counts from 1000 and `b` from 2000, with 100 samples each.
fn two(weights: [f64; 2]) -> Config {
    let tokens = |first: u16| Vec::from_iter(first..first + 401);
    small().weighted("a", tokens(1000), weights[0]).weighted("b", tokens(2000), weights[1]).build()
}

fn after(config: &Config, steps: u64) -> Checkpoint {
    Stream::open(config).unwrap().checkpoint(steps).unwrap()
}

fn skipping(config: &Config, skips: &[(u64, u64)]) -> Config {
    let mut config = config.clone();
    config.skips = skips.iter().map(|&(at_update, updates)| Skip::new(at_update, updates)).collect();
    config
}

#[test]
fn a_new_length_in_the_middle_of_a_shuffled_epoch_gives_each_token_once() {
    let config = with(&plain(), "order=global batch_size=1 epochs=1 tail=pad");
    let mut loader = Loader::open(&config).unwrap();
    let mut rows = take(&mut loader, 60);
    for (seq_len, steps) in [(32, 2), (3, 5), (7, 99)] {
        let config = with(&config, &format!("seq_len={seq_len}"));
        loader = Loader::resume_with_change(&config, &loader.checkpoint()).unwrap();
        rows.extend(take(&mut loader, steps));
    }
    let slots = rows.iter().flat_map(|row| row.ids.iter().copied().zip(row.targets.iter().copied()));
    let mut trained: Vec<_> = slots.filter(|&(_, target)| target != -100).collect();
    trained.sort();
    assert_eq!(trained, Vec::from_iter((0..400).zip(1..)));
}

#[test]
fn a_planned_long_stage_has_unbroken_rows_and_so_has_a_source_that_joins_at_the_change() {
    let mut config = two([1.0, 1.0]);
    let late = config.sources.pop().unwrap();
    let saved = after(&with(&config, "sample_len=16"), 2);
    config.sources.push(late);
    let rows = take(&mut Loader::resume_with_change(&with(&config, "seq_len=16"), &saved).unwrap(), 10);
    assert!(rows.iter().all(|row| row.ids[15] == row.ids[0] + 15));
    assert_eq!(BTreeSet::from_iter(rows.iter().map(|row| row.ids[0] / 1000)), [1, 2].into());
}

#[test]
fn defaults_follow_the_longest_sample_and_unset_keys_leave_the_stream_id() {
    let saved = after(&with(&plain(), "order=block batch_size=5 sample_len=8"), 0);
    assert_eq!(["run_length", "block_size"].map(|key| saved.settings()[key].to_string()), ["3", "131072"]);
    let id = |keys| Stream::open(&with(&plain(), keys)).unwrap().stream_id();
    assert_eq!(
        id("sample_len=4 holdout=0 split=train global_batch_size=8 exclude_documents= max_epochs=9"),
        id("")
    );
    let others =
        ["", "sample_len=8", "holdout=9", "eos_id=9 exclude_documents=0", "eos_id=9 exclude_documents=1"];
    assert_eq!(BTreeSet::from(others.map(id)).len(), others.len());
    assert_ne!(Stream::open(&skipping(&plain(), &[(9, 1)])).unwrap().stream_id(), id(""));
}

#[test]
fn a_length_that_the_layout_cannot_give_is_refused() {
    for (keys, cause) in [("layout=best-fit eos_id=9", "layout best-fit"), ("stride=3", "stride 3")] {
        let config = with(&plain(), keys);
        let resumed = Stream::resume_with_change(&with(&config, "seq_len=6"), &after(&config, 3));
        refused(resumed, &["seq_len: is 6", cause, "sample_len is 4", "such as 8"]);
    }
}

#[test]
fn updates_keep_their_numbers_and_rows_when_the_steps_change() {
    let config = with(&plain(), "global_batch_size=12 epochs=1");
    let mut loader = Loader::open(&config).unwrap();
    let updates: Vec<_> = loader.updates().map(Result::unwrap).collect();
    let shapes =
        updates.iter().map(|update| (update.update(), update.batches().len(), update.target_count()));
    assert_eq!(Vec::from_iter(shapes), Vec::from_iter((0..8).map(|update| (update, 6, 48))));
    assert_eq!(loader.stream().update_count(), Some(8));

    let mut loader =
        Loader::resume(&with(&config, "batch_size=3 world_size=2 rank=1"), &updates[2].checkpoint()).unwrap();
    let next = loader.updates().next().unwrap().unwrap();
    let firsts = next.batches().iter().map(|batch| (batch.step(), batch.ids()[[0, 0]]));
    assert_eq!((next.update(), Vec::from_iter(firsts)), (3, vec![(18, 4 * 39), (19, 4 * 45)]));
}

#[test]
fn an_update_that_fails_halfway_is_not_counted() {
    let mut loader = Loader::open(&with(&plain(), "global_batch_size=8 vocab_size=50")).unwrap();
    let results: Vec<_> = loader.updates().map(|update| update.is_ok()).collect();
    assert_eq!((results, loader.checkpoint().step(), loader.stats().batches), (vec![true, false], 4, 4));
}

#[test]
fn an_update_must_be_whole_steps_and_is_finished_as_it_began() {
    refused(
        Stream::open(&with(&plain(), "global_batch_size=9 world_size=2")),
        &["global_batch_size: is 9", "4 rows", "12"],
    );
    refused(
        Stream::open(&with(&plain(), "global_batch_size=200 epochs=1")),
        &["global_batch_size", "100", "tail"],
    );
    let config = with(&plain(), "global_batch_size=12");
    let inside = after(&config, 8);
    for (keys, words) in [
        ("global_batch_size=24", "was 12 and is now 24"),
        ("seq_len=8", "was 4 and is now 8"),
        ("batch_size=3", "steps of 3"),
    ] {
        refused(Stream::resume_with_change(&with(&config, keys), &inside), &["4 rows into update 1", words]);
    }
    refused(Stream::resume(&plain(), &inside), &["global_batch_size was 12 and is now unset"]);
    assert!(Stream::resume(&with(&config, "batch_size=4"), &inside).unwrap().batch(9).unwrap().ends_update());
}

#[test]
fn a_skip_is_made_once_whichever_checkpoint_is_resumed() {
    let config = skipping(&with(&plain(), "global_batch_size=4"), &[(2, 3)]);
    let expected = Vec::from_iter((0..8).chain(20..32).map(|row| 4 * row));
    assert_eq!(first_ids(&mut Loader::open(&config).unwrap(), 10), expected);
    for step in 0..8 {
        let ids = first_ids(&mut Loader::resume(&config, &after(&config, step)).unwrap(), 10 - step as usize);
        assert_eq!(ids, expected[2 * step as usize..]);
    }
    // Once it is made, the config may drop it. The run then cannot go back past it.
    let mut loader = Loader::resume(&skipping(&config, &[]), &after(&config, 6)).unwrap();
    refused(loader.seek(4), &["step 4", "skips"]);
    loader.seek(5).unwrap();
    assert_eq!(first_ids(&mut loader, 5), expected[10..]);
}

#[test]
fn a_skip_that_cannot_be_made_is_refused() {
    let (saved, made) = (after(&plain(), 5), after(&skipping(&plain(), &[(2, 3)]), 5));
    refused(
        Stream::resume_with_change(&skipping(&plain(), &[(4, 1)]), &saved),
        &["at_update = 4", "update 5"],
    );
    refused(Stream::resume_with_change(&skipping(&plain(), &[(2, 4)]), &made), &["updates = 3", "now has 4"]);
    refused(Stream::open(&skipping(&plain(), &[(2, 1), (2, 5)])), &["skip", "two have at_update = 2"]);
    refused(Stream::open(&skipping(&plain(), &[(2, 0)])), &["updates of skip 1", "1 or more"]);
    refused(Stream::open(&skipping(&plain(), &[(2, u64::MAX)])), &["skip at update 2", "limit"]);
    refused(Stream::open(&skipping(&with(&plain(), "epochs=1"), &[(0, 50)])), &["skip", "all 100 rows"]);
    assert!(Stream::open(&skipping(&plain(), &[(u64::MAX, 1)])).is_ok());
}

/// Three documents, which end with 0.
fn documents() -> Config {
    with(
        &small().path(vec![11u16, 12, 0, 21, 22, 23, 0, 31, 0]).eos_id(0).pad_id(9).build(),
        "order=sequential",
    )
}

#[test]
fn a_file_of_bans_reads_the_same_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let (path, toml) = (folder.path().join("banned.txt"), folder.path().join("run.toml"));
    std::fs::write(&toml, "[[source]]\nexclude_documents = 'banned.txt'").unwrap();
    let mut config = documents();
    let source = Config::load(toml).unwrap().sources.remove(0);
    config.sources[0] = {
        let mut source = source;
        source.path = config.sources[0].path.clone();
        source
    };
    let utf16: Vec<u8> = "\u{feff}1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [&b"1"[..], b"1\n", b"\xef\xbb\xbf1\r\n\r\n", b"\n 1\t\r1\r", &utf16] {
        std::fs::write(&path, text).unwrap();
        let batch = Stream::open(&config).unwrap().batch(0).unwrap();
        assert_eq!(batch.ids_slice(), [11, 12, 0, 9, 9, 9, 9, 31]);
        assert_eq!(batch.targets_slice(), [12, 0, -100, -100, -100, -100, -100, 0]);
    }
    std::fs::write(&path, "1\r\n\r\n2,3\r\n").unwrap();
    refused(Stream::open(&config), &["exclude_documents", "banned.txt", "\"2,3\" in line 3"]);
    std::fs::remove_file(&path).unwrap();
    refused(Stream::open(&config), &["exclude_documents", "banned.txt", "cannot be read"]);
}

#[test]
fn a_ban_needs_a_document_that_exists_and_keeps_its_meaning() {
    refused(
        Stream::open(&with(&documents(), "exclude_documents=0,3")),
        &["exclude_documents", "document 3", "3 documents"],
    );
    refused(Stream::open(&with(&plain(), "exclude_documents=0")), &["exclude_documents", "eos_id"]);
    let folder = tempfile::tempdir().unwrap();
    let files = small().path(counting(folder.path(), 0, &[20, 20])).eos_id(9).build();
    refused(
        Stream::open(&with(&files, "exclude_documents=0 exclude=shard_1.bin")),
        &["exclude_documents", "shard_1.bin"],
    );

    let banning = with(&documents(), "exclude_documents=1");
    refused(
        Stream::resume(&banning, &after(&documents(), 1)),
        &["exclude_documents", "gained 1", "allow_change"],
    );
    refused(
        Stream::resume_with_change(&with(&banning, "eos_id=22"), &after(&banning, 1)),
        &["other tokens", "eos_id"],
    );
}

#[test]
fn every_prefix_of_a_ramp_is_within_eight_rows_of_the_exact_integral() {
    let count = 30;
    let shares = |weight: &dyn Fn(f64) -> f64| {
        let weights = Vec::from_iter((0..count).map(|source| weight(source as f64)));
        Vec::from_iter(weights.iter().map(|weight| weight / weights.iter().sum::<f64>()))
    };
    let (from, to) =
        (shares(&|source| 1.618f64.powf(source)), shares(&|source| (source % 7.0) / (1.0 + source)));
    let names = Vec::from_iter((0..count).map(|source| format!("{source:02}")));
    let config = names
        .iter()
        .zip(&from)
        .fold(small(), |config, (name, &share)| config.weighted(name, vec![1u16; 50], share));
    let phase = Phase::new(1001, names.iter().zip(to.clone())).ramp_tokens(60_000);
    let config = config
        .phase(phase)
        .skip(Skip::new(30, 5))
        .batch_size(100)
        .extras([tokenfeed::Extra::SourceIds])
        .build();

    let (mut loader, mut tokens, mut error) = (Loader::open(&config).unwrap(), 0.0, vec![0.0; count]);
    for (seq_len, steps) in [(4, 70), (8, 60)] {
        loader =
            Loader::resume_with_change(&with(&config, &format!("seq_len={seq_len}")), &loader.checkpoint())
                .unwrap();
        for batch in loader.by_ref().take(steps) {
            for &drawn in batch.unwrap().source_ids().unwrap() {
                let way = ((tokens + f64::from(seq_len) / 2.0 - 1001.0) / 60_000.0).clamp(0.0, 1.0);
                tokens += f64::from(seq_len);
                error[drawn as usize] += 1.0;
                (0..count)
                    .for_each(|source| error[source] -= from[source] + way * (to[source] - from[source]));
                assert!(error.iter().all(|error| error.abs() < 8.0), "at token {tokens}: {error:?}");
            }
        }
    }
}

#[test]
fn a_ramp_ends_by_the_next_phase_and_a_resume_may_end_or_move_it() {
    let ramp = |tokens, weight| {
        let mut config = with(&two([1.0, 0.0]), "max_tokens=4000");
        config.phases = vec![Phase::new(40, [("a", weight), ("b", 1.0)]).ramp_tokens(tokens)];
        config
    };
    let mut too_long = ramp(800, 0.0);
    too_long.phases.push(Phase::new(500, [("a", 1.0), ("b", 1.0)]));
    refused(Stream::open(&too_long), &["ramp_tokens of phase 1", "is 800", "500", "460 or less"]);

    let saved = after(&ramp(800, 0.0), 55);
    let stage_at_resume = |config: &Config| {
        let stages = Stream::resume_with_change(config, &saved).unwrap().plan().unwrap().stages;
        let stage = stages.into_iter().find(|stage| stage.from_token == 440).unwrap();
        (stage.to_token, stage.ramp.map(|ramp| (ramp.from, ramp.to)))
    };
    assert_eq!(stage_at_resume(&ramp(800, 3.0)), (4000, None));
    assert_eq!(stage_at_resume(&ramp(2000, 0.0)), (2040, Some((vec![0.5, 0.5], vec![0.0, 1.0]))));
    let mut more = ramp(800, 0.0);
    more.sources.push(SourceSettings::new(vec![5u16; 50]));
    (more.sources[2].name, more.sources[2].weight) = (Some("c".into()), Some(0.0));
    more.phases[0].weights.insert("c".into(), 0.0);
    assert_eq!(stage_at_resume(&more), (4000, None));
    refused(Stream::resume(&ramp(2000, 0.0), &saved), &["ramp_tokens", "840", "2040", "allow_change"]);
    refused(
        Stream::resume_with_change(&ramp(2000, 0.0), &after(&ramp(800, 0.0), 200)),
        &["ramp_tokens", "would do nothing"],
    );
}

#[test]
fn a_capped_source_pauses_and_the_run_ends_when_all_have() {
    let capped = |caps: [Option<f64>; 2]| {
        let mut config = two([1.0, 1.0]);
        config.sources.iter_mut().zip(caps).for_each(|(source, cap)| source.max_epochs = cap);
        config
    };
    let config = capped([Some(0.29), Some(2.51)]);
    let stream = Stream::open(&config).unwrap();
    let stats = stream.source_stats(stream.steps().unwrap()).unwrap();
    assert_eq!(
        Vec::from_iter(stats.iter().map(|of| (of.rows, of.tokens, of.epochs))),
        [(29, 116, 0.29), (251, 1004, 2.51)]
    );

    let (early, late) = (after(&config, 10), after(&config, 50));
    assert!(Stream::resume(&capped([Some(0.2), None]), &early).is_ok());
    refused(
        Stream::resume(&capped([Some(0.05), None]), &early),
        &["max_epochs", "was 0.29 and is now 0.05", "allow_change"],
    );
    refused(
        Stream::resume(&capped([None, None]), &late),
        &["max_epochs", "\"a\"", "is now unset", "allow_change"],
    );
    for cap in [0.0, f64::NAN] {
        refused(Stream::open(&capped([Some(cap), None])), &["max_epochs", "above 0"]);
    }
    refused(Stream::open(&capped([Some(0.001); 2])), &["max_epochs", "raise it"]);
}

#[test]
fn a_checkpoint_tells_its_history() {
    let mut config = skipping(&with(&two([1.0, 1.0]), "global_batch_size=4 eos_id=1100"), &[(7, 2)]);
    let saved = after(&config, 10);
    config.sources[0].exclude_documents = Some(vec![1].into());
    config.sources[1].weight = Some(3.0);
    let saved =
        Stream::resume_with_change(&with(&config, "seq_len=8"), &saved).unwrap().checkpoint(20).unwrap();
    let lines =
        history(&saved).unwrap().into_iter().map(|event| format!("{} {}", event.update, event.description));
    assert_eq!(
        Vec::from_iter(lines),
        [
            "0 began with seq_len 4, global_batch_size 4, batch_size 2, world_size 1",
            r#"0 began with the shares "a" 50.0%, "b" 50.0%"#,
            "5 seq_len changed from 4 to 8",
            r#"5 banned document 1 of source "a""#,
            r#"5 the shares changed to "a" 25.0%, "b" 75.0%"#,
            "7 skipped the rows of 2 updates, at positions 28 to 35",
        ]
    );
}

#[test]
fn in_a_joined_row_only_the_samples_of_an_excluded_shard_are_padding() {
    let folder = tempfile::tempdir().unwrap();
    let config =
        with(&small().path(counting(folder.path(), 0, &[14, 1, 26])).build(), "order=sequential epochs=1");
    let changed = with(&config, "seq_len=8 exclude=shard_1.bin");
    let stream = Stream::resume_with_change(&changed, &after(&config, 1)).unwrap();
    assert_eq!(stream.batch(1).unwrap().ids().row(0).to_vec(), [8, 9, 10, 11, 0, 0, 0, 0]);
    let told = stream.explain(1).unwrap().remove(0);
    assert_eq!((told.excluded, told.tokens), (false, Some(vec![8, 9, 10, 11])));
    assert_eq!([11, 12].map(|offset| stream.find("shard_0.bin", offset).unwrap().len()), [1, 0]);
}

#[test]
fn a_source_that_was_away_while_the_length_changed_goes_on_at_its_next_slot() {
    let both = with(&two([1.0, 1.0]), "order=sequential");
    let mut alone = with(&both, "seq_len=7");
    alone.sources.pop();
    let away = Stream::resume_with_change(&alone, &after(&both, 3)).unwrap().checkpoint(5).unwrap();
    let mut loader = Loader::resume_with_change(&with(&both, "seq_len=5"), &away).unwrap();
    assert_eq!(BTreeSet::from_iter(first_ids(&mut loader, 1)), [1000 + 3 * 4 + 4 * 7, 2000 + 3 * 4].into());
}
