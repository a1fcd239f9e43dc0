//! `holdout`, and the split `validation`.

use tokenfeed::report::inspect;
use tokenfeed::{Config, Extra, Layout, Loader, Phase, Skip, Split, Stream, Tail};

use crate::model::{Scenario, Shape};
use crate::support::{Random, counting, refused, rows, small, take, with};

#[test]
fn training_ends_where_the_holdout_begins_and_validation_gives_the_rest_once() {
    let mut checked = 0;
    for (seed, shape) in (7000..).zip([90, 200].into_iter().flat_map(Shape::all)) {
        let random = &mut Random::new(seed);
        let mut scenario = Scenario::random(random, shape, 1);
        let mut config = scenario.config_for(1, 0, 1, 0);
        let mut holdouts = Vec::new();
        for (source, settings) in scenario.sources.iter_mut().zip(config.sources.iter_mut().rev()) {
            let ((from, to), percent) = (source.range, random.between(10, 40));
            settings.holdout = Some(format!("{percent}%").parse().unwrap());
            let is_edge = |&token: &usize| match source.layout {
                Layout::Rows => token % source.row_len == 0,
                _ => !source.has_boundaries() || source.starts_document(token),
            };
            let start = (from..=from + (to - from) * (100 - percent) / 100).rfind(is_edge).unwrap_or(from);
            source.range = (from, start);
            holdouts.push((start, to));
        }
        if (0..shape.sources).any(|source| scenario.samples(source).is_empty()) {
            refused(Stream::open(&config), &["holdout"]);
            continue;
        }
        let expected = scenario.steps(&scenario.stream(), 1).concat();
        assert_eq!(take(&mut Loader::open(&config).unwrap(), usize::MAX), expected, "seed {seed}");

        scenario.tail = Tail::Pad;
        for (source, holdout) in scenario.sources.iter_mut().zip(holdouts) {
            (source.range, source.stride) = (holdout, scenario.seq_len);
        }
        let samples = Vec::from_iter((0..shape.sources).map(|source| scenario.samples(source)));
        let validation = Loader::open(&with(&config, "split=validation"));
        if samples.iter().any(Vec::is_empty) {
            refused(validation, &["holdout"]);
            continue;
        }
        let expected = Vec::from_iter(samples.concat().into_iter().map(|sample| sample.row));
        assert_eq!(take(&mut validation.unwrap(), usize::MAX), expected, "seed {seed}");
        checked += 1;
    }
    assert!(checked > 32, "{checked}");
}

/// `a` and `c` hold out their last 10 and 6 tokens, and `b` none.
fn three() -> Config {
    let sources = [("c", 3000), ("b", 2000), ("a", 1000u16)];
    let config = sources.iter().fold(small(), |config, &(name, first)| {
        config.weighted(name, Vec::from_iter(first..first + 100), 1.0)
    });
    let phase = Phase::new(8, [("a", 0.0), ("b", 1.0), ("c", 0.0)]);
    let mut config = config
        .holdout("10%".parse().unwrap())
        .phase(phase)
        .skip(Skip::new(0, 1))
        .extras([Extra::SourceIds])
        .build();
    (config.sources[0].holdout, config.sources[1].holdout) = (Some(6.into()), Some(0.into()));
    with(&config, "max_tokens=8 epochs=7 max_epochs=0.5 sample_len=2 global_batch_size=2 order=block")
}

#[test]
fn one_config_serves_both_splits_on_any_number_of_ranks() {
    let rank = |rank| {
        let config = with(&three(), &format!("split=validation batch_size=3 world_size=2 rank={rank}"));
        let batches = Vec::from_iter(Loader::open(&config).unwrap().map(Result::unwrap));
        assert_eq!(batches.len(), 1);
        (
            batches[0].source_ids().unwrap().to_vec(),
            Vec::from_iter(rows(&batches[0]).into_iter().flat_map(|row| row.targets)),
        )
    };
    assert_eq!(rank(0), (vec![0, 0, 0], Vec::from_iter((1091..1100).chain([-100; 3]))));
    assert_eq!(rank(1), (vec![2, 2, -1], Vec::from_iter((3095..3100).chain([-100; 7]))));
    let sources = inspect(&three(), false).unwrap().sources;
    assert_eq!(
        Vec::from_iter(sources.iter().map(|source| (source.tokens, source.holdout_tokens))),
        [(94, 6), (100, 0), (90, 10)]
    );
}

#[test]
fn a_holdout_must_exist_leave_something_and_stay_the_same() {
    let config = small().path(Vec::from_iter(0..100u16)).build();
    refused(Stream::open(&with(&config, "split=validation")), &["split", "holdout"]);
    for keys in ["holdout=100%", "holdout=101", "holdout=1 eos_id=99"] {
        refused(Stream::open(&with(&config, keys)), &["holdout", "none of its 100 tokens"]);
    }
    refused(Stream::open(&with(&config, "holdout=97")), &["3 tokens besides the 97 of its holdout"]);
    for value in ["0.01", "101%", "-1"] {
        refused(config.clone().set("holdout", value), &["holdout", value, "1%"]);
    }

    let training = with(&config, "holdout=20%");
    let saved = Stream::open(&training).unwrap().checkpoint(2).unwrap();
    assert!(Stream::resume(&with(&config, "range=..80"), &saved).is_ok());
    refused(Stream::resume_with_change(&with(&config, "holdout=10%"), &saved), &["holdout", "had 80"]);
    let mut validation = training;
    validation.split = Split::Validation;
    refused(Stream::resume_with_change(&validation, &saved), &["split", "validation"]);
}

#[test]
fn a_shard_that_holds_the_start_of_the_holdout_can_be_excluded() {
    let folder = tempfile::tempdir().unwrap();
    let config = with(
        &small().path(counting(folder.path(), 0, &[50, 50])).build(),
        "holdout=10 eos_id=70 order=sequential",
    );
    let saved = Stream::open(&config).unwrap().checkpoint(1).unwrap();
    std::fs::remove_file(folder.path().join("shard_1.bin")).unwrap();
    let stream = Stream::resume_with_change(&with(&config, "exclude=shard_1.bin"), &saved).unwrap();
    assert_eq!((stream.epoch_samples(), stream.batch(1).unwrap().ids()[[0, 0]]), (17, 8));
}
