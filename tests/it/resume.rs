//! A resume delivers exactly the rest of the stream, or is refused.

use std::fs;

use tokenfeed::report::Value;
use tokenfeed::{Checkpoint, Config, Loader, Order, Stream, Tail};

use crate::model::{Scenario, Shape};
use crate::support::{Random, Row, counting, refused, rows, small, take, with};

/// Runs every rank for `limit` steps. Returns the steps with their ranks joined, and one rank's checkpoint.
fn run_job(
    scenario: &Scenario,
    random: &mut Random,
    saved: &Checkpoint,
    (batch_size, world_size): (usize, usize),
    limit: usize,
) -> (Vec<Vec<Row>>, Checkpoint) {
    let (mut steps, mut checkpoints) = (Vec::<Vec<Row>>::new(), Vec::new());
    for rank in 0..world_size {
        let mut config = scenario.config_for(batch_size, rank, world_size, random.between(0, 3));
        // These come from the checkpoint.
        (config.partitions, config.run_length) = (None, None);
        let mut loader = Loader::resume(&config, saved).unwrap();
        for (i, batch) in loader.by_ref().take(limit).map(Result::unwrap).enumerate() {
            assert_eq!(batch.step(), saved.step() + i as u64);
            steps.resize(steps.len().max(i + 1), Vec::new());
            steps[i].extend(rows(&batch));
        }
        checkpoints.push(loader.checkpoint().to_bytes());
    }
    (steps, Checkpoint::from_bytes(&checkpoints[random.between(0, world_size - 1)]).unwrap())
}

#[test]
fn resuming_at_every_step_gives_the_rest_with_other_workers_batch_size_and_ranks() {
    for (seed, shape) in (2000..).zip(Shape::all(24)) {
        let random = &mut Random::new(seed);
        let scenario = Scenario::random(random, shape, 3);
        let stream = scenario.stream();
        let batch_size = random.between(1, 4).max(stream.len() / 30).min(stream.len());
        let loader = Loader::open(&scenario.config_for(batch_size, 0, 1, 2)).unwrap();
        let mut checkpoints = vec![loader.checkpoint()];
        checkpoints.extend(loader.map(|batch| batch.unwrap().checkpoint()));

        for (step, saved) in checkpoints.iter().enumerate() {
            let position = (step * batch_size).min(stream.len());
            assert_eq!((saved.step(), saved.position()), (step as u64, position as u64));
            for job in [(batch_size, 1), (random.between(1, 5), random.between(1, 3))] {
                let expected = scenario.steps(&stream[position..], job.0 * job.1);
                assert_eq!(
                    run_job(&scenario, random, saved, job, usize::MAX).0,
                    expected,
                    "seed {seed}, {shape:?}, step {step}"
                );
            }
        }
    }
}

#[test]
fn many_resumes_in_a_row_give_one_stream_and_explain_remembers_each() {
    for (seed, shape) in (3000..).zip(Shape::all(60)) {
        let random = &mut Random::new(seed);
        let scenario = Scenario::random(random, shape, 3);
        let stream = scenario.stream();
        let first = scenario.config_for(1, 0, 1, 0);
        let (mut saved, mut position, mut past) = (Loader::open(&first).unwrap().checkpoint(), 0, Vec::new());
        for _ in 0..8 {
            let (job, limit) = ((random.between(1, 4), random.between(1, 3)), random.between(0, 4));
            let expected = scenario.steps(&stream[position..], job.0 * job.1);
            let (steps, next) = run_job(&scenario, random, &saved, job, limit);
            assert_eq!(steps, expected[..limit.min(expected.len())], "seed {seed}");
            for _ in steps {
                past.push((position, job.0));
                position = (position + job.0 * job.1).min(stream.len());
            }
            saved = next;
        }
        let resumed = Stream::resume(&first, &saved).unwrap();
        for (step, (position, batch_size)) in past.into_iter().enumerate() {
            let samples: Vec<_> =
                resumed.explain(step as u64).unwrap().iter().map(|row| row.sample).collect();
            let expected: Vec<_> = (position..position + batch_size)
                .map(|i| stream.get(i).map(|drawn| drawn.index as u64))
                .collect();
            assert_eq!(samples, expected, "seed {seed}, step {step}");
        }
    }
}

/// Three shards, a config, its checkpoint after 5 steps, and the 20 steps that follow.
fn saved_run() -> (tempfile::TempDir, Config, Checkpoint, Vec<Row>) {
    let folder = tempfile::tempdir().unwrap();
    let config = small().path(counting(&folder.path().join("data"), 1000, &[70, 30, 41])).build();
    let mut loader = Loader::open(&config).unwrap();
    let saved = loader.nth(4).unwrap().unwrap().checkpoint();
    (folder, config, saved, take(&mut loader, 20))
}

#[test]
fn free_changes_keep_the_stream() {
    let (folder, config, saved, rest) = saved_run();
    let changes = "workers=0 prefetch=1 io=read max_open_shards=1 epochs=9 max_tokens=1e6 vocab_size=2000 range=0..100% \
                   stride=4 layout=packed eos_id=1010 weight=0.5 block_size=3";
    assert_eq!(take(&mut Loader::resume(&with(&config, changes), &saved).unwrap(), 20), rest);
    assert_eq!(rows(&Loader::<u32>::resume_as(&config, &saved).unwrap().next().unwrap().unwrap()), rest[..2]);

    let moved = folder.path().join("moved");
    fs::rename(folder.path().join("data"), &moved).unwrap();
    (0..3).for_each(|i| {
        fs::rename(moved.join(format!("shard_{i}.bin")), moved.join(format!("part{}.bin", 9 + i))).unwrap()
    });
    fs::write(moved.join("part0.bin"), []).unwrap();
    let config = small().path(moved.clone()).build();
    assert_eq!(take(&mut Loader::resume(&config, &saved).unwrap(), 20), rest);

    // The last file grows and another joins, while range holds the source to its old length.
    let grown = [fs::read(moved.join("part11.bin")).unwrap(), vec![7; 20]].concat();
    fs::write(moved.join("part11.bin"), grown).unwrap();
    fs::write(moved.join("part12.bin"), [7; 20]).unwrap();
    assert_eq!(take(&mut Loader::resume(&with(&config, "range=..141"), &saved).unwrap(), 20), rest);
}

#[test]
fn a_setting_that_shapes_the_stream_is_refused_with_both_values() {
    let (_folder, config, saved, _) = saved_run();
    for (change, words) in [
        ("seed=3", ["seed", "was 0", "now 3"]),
        ("sample_len=8", ["sample_len", "was 4", "now 8"]),
        ("order=block", ["order", "was global", "now block"]),
        ("stride=2", ["stride", "was 4", "now 2"]),
        ("tail=pad", ["tail", "was drop", "now pad"]),
        ("pad_id=5", ["pad_id", "was 0", "now 5"]),
        ("ignore_index=-1", ["ignore_index", "was unset", "now -1"]),
        ("layout=documents eos_id=1010", ["layout", "was packed", "now documents"]),
        ("range=..120", ["shard_2.bin", "had 41", "has 20"]),
    ] {
        refused(Loader::resume(&with(&config, change), &saved), &words);
        refused(Loader::resume_with_change(&with(&config, change), &saved), &words);
    }
    let partitioned = with(&config, "order=partitioned workers=3");
    let saved = Loader::open(&partitioned).unwrap().checkpoint();
    refused(Loader::resume(&with(&partitioned, "partitions=4"), &saved), &["partitions", "was 3", "now 4"]);

    let documents = with(&config, "layout=documents eos_id=1010");
    let saved = Loader::open(&documents).unwrap().checkpoint();
    refused(Loader::resume(&with(&documents, "eos_id=1011"), &saved), &["eos_id", "was 1010", "now 1011"]);
}

#[test]
fn other_data_is_refused_naming_the_shard() {
    type Damage = fn(&dyn Fn(&str) -> std::path::PathBuf) -> std::io::Result<()>;
    let cases: [(Damage, [&str; 2]); 6] = [
        (|at| fs::remove_file(at("shard_1.bin")), ["shard_1.bin", "missing"]),
        (|at| fs::remove_file(at("shard_2.bin")), ["shard_2.bin", "missing"]),
        (|at| fs::write(at("shard_0b.bin"), [7; 20]), ["shard_0b.bin", "added"]),
        (|at| fs::write(at("shard_1.bin"), [7; 60]), ["shard_1.bin", "other tokens"]),
        (|at| fs::write(at("shard_1.bin"), [7; 62]), ["shard_1.bin", "had 30 tokens"]),
        (|at| fs::rename(at("shard_0.bin"), at("shard_3.bin")), ["shard_1.bin", "swapped"]),
    ];
    for (damage, words) in cases {
        let (folder, config, saved, _) = saved_run();
        damage(&|name| folder.path().join("data").join(name)).unwrap();
        refused(Loader::resume_with_change(&config, &saved), &words);
    }
}

#[test]
fn a_checkpoint_that_disagrees_with_the_stream_or_itself_is_refused() {
    let (_folder, config, saved, _) = saved_run();
    for (edit, word) in
        (0..).zip(["drifted", "drifted", "drifted", "upgrade", "contradict", "contradict", "contradict"])
    {
        let mut state = saved.state().clone();
        match edit {
            0 => state.workers[1].offset += 4,
            1 => state.workers[0].epoch += 1,
            2 => state.sources[0].position += 1,
            3 => state.stream_version += 1,
            4 => state.step += 1,
            5 => state.history[0].batch_size = 0,
            _ => state.mixes.clear(),
        }
        refused(Loader::resume(&config, &Checkpoint::from_state(state)), &[word]);
    }
}

#[test]
fn a_history_that_leaves_out_a_source_which_was_drawn_from_is_refused() {
    let one = small().weighted("b", vec![2u16; 50], 1.0);
    let (both, one) = (one.clone().weighted("a", vec![1u16; 50], 1.0).build(), one.build());
    let changed = Stream::resume_with_change(&one, &Stream::open(&both).unwrap().checkpoint(5).unwrap());
    let saved = changed.unwrap().checkpoint(7).unwrap();
    assert_eq!(Stream::resume(&one, &saved).unwrap().start_step(), 7);

    let mut state = saved.state().clone();
    state.history[0].sources.as_mut().unwrap().remove(&0);
    refused(Stream::resume(&one, &Checkpoint::from_state(state)), &["contradict"]);
}

#[test]
fn a_setting_that_this_release_does_not_know_is_refused_wherever_the_checkpoint_has_it() {
    let (_folder, config, saved, _) = saved_run();
    for part in ["run", "source", "history"] {
        let mut state = saved.state().clone();
        let settings = match part {
            "run" => &mut state.settings,
            "source" => &mut state.sources[0].settings,
            _ => &mut state.history[0].settings,
        };
        settings.insert("novelty".into(), Value::Number(3));
        refused(Loader::resume(&config, &Checkpoint::from_state(state)), &["novelty=3", "upgrade"]);
    }
}

#[test]
fn each_cursor_is_where_its_worker_goes_on() {
    let (_folder, config, ..) = saved_run();
    let mut loader = Loader::open(&with(&config, "workers=3 world_size=2 rank=1 order=partitioned")).unwrap();
    let saved = loader.nth(3).unwrap().unwrap().checkpoint();
    assert_eq!(saved, loader.checkpoint());
    for batch in loader.take(3).map(Result::unwrap) {
        let cursor = &saved.workers()[batch.step() as usize % 3];
        let start = [("shard_0.bin", 1000), ("shard_1.bin", 1070), ("shard_2.bin", 1100)]
            .iter()
            .find(|(name, _)| *name == cursor.shard);
        assert_eq!(start.unwrap().1 + cursor.offset as i64, batch.ids()[[0, 0]]);
        assert_eq!(cursor.position, batch.position() + 2);
    }
}

#[test]
fn a_run_that_ended_on_a_padded_step_goes_on_from_the_next_sample() {
    let config = small()
        .path((0..21u16).collect::<Vec<_>>())
        .order(Order::Sequential)
        .tail(Tail::Pad)
        .epochs(1)
        .build();
    let saved = Loader::open(&config).unwrap().last().unwrap().unwrap().checkpoint();
    assert_eq!((saved.step(), saved.position()), (3, 5));

    let mut ended = Loader::resume(&config, &saved).unwrap();
    assert!(ended.next().is_none());
    ended.seek(0).unwrap();
    assert_eq!(ended.count(), 3);

    let mut longer = Loader::resume(&with(&config, "epochs=2"), &saved).unwrap();
    assert_eq!(crate::support::first_ids(&mut longer, 9), [0, 4, 8, 12, 16, 0]);
    assert!(Loader::resume(&config, &longer.checkpoint()).unwrap().next().is_none());
}

#[test]
fn seeking_back_works_as_far_as_the_global_batch_size_held() {
    let (_folder, config, saved, _) = saved_run();
    let mut same = Loader::resume(&with(&config, "batch_size=1 world_size=2"), &saved).unwrap();
    same.seek(1).unwrap();
    let early = same.checkpoint();
    assert_eq!(take(&mut same, 1)[0], take(&mut Loader::open(&config).unwrap(), 2)[2]);
    assert_eq!(Loader::resume(&config, &early).unwrap().step(), 1);

    let mut other = Loader::resume(&with(&config, "batch_size=3"), &saved).unwrap();
    refused(other.seek(4), &["step 4", "global batch size"]);
    assert_eq!(other.step(), 5);
}

#[test]
fn a_failed_save_leaves_the_old_checkpoint_and_no_temporary_file() {
    let (folder, _, saved, _) = saved_run();
    let path = folder.path().join("loader.ckpt");
    saved.save(&path).unwrap();
    refused(saved.save(folder.path().join("none/loader.ckpt")), &["none/loader.ckpt", "cannot save"]);
    refused(saved.save(folder.path().join("data")), &["data", "not a regular file"]);
    assert_eq!(Checkpoint::load(&path).unwrap(), saved);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}
