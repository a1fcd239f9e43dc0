//! Changing the weights, the sources or `exclude` at a resume.

use tokenfeed::{Checkpoint, Config, Loader, Phase, SourceSettings, Stream};

use crate::support::{Row, counting, first_ids, refused, small, take, with};

/// Source `a` counts from 1000, `b` from 2000 and `c` from 3000, with 100 samples each.
struct Data(tempfile::TempDir);

impl Data {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, first) in [("a", 1000), ("b", 2000), ("c", 3000)] {
            counting(&folder.path().join(name), first, &[150, 100, 151]);
        }
        Self(folder)
    }

    fn config(&self, weights: &[(&str, f64)]) -> Config {
        weights
            .iter()
            .fold(small(), |config, &(name, weight)| config.weighted(name, self.0.path().join(name), weight))
            .build()
    }
}

fn of(rows: &[Row], name: &str) -> Vec<i64> {
    rows.iter().filter(|row| row.source.as_deref() == Some(name)).map(|row| row.ids[0]).collect()
}

#[test]
fn through_new_weights_and_sources_nothing_repeats_and_explain_stays_right() {
    let data = Data::new();
    let legs = [
        (data.config(&[("a", 1.0), ("b", 1.0)]), "were"),
        (with(&data.config(&[("a", 1.0), ("b", 3.0)]), "batch_size=3"), "were {\"a\": 1.0, \"b\": 1.0}"),
        (data.config(&[("a", 1.0), ("b", 3.0), ("c", 4.0)]), "\"c\" was added"),
        (data.config(&[("a", 1.0), ("c", 4.0)]), "\"b\" was removed"),
        (data.config(&[("b", 1.0), ("c", 1.0)]), "\"b\" was added"),
    ];
    let (mut saved, mut steps) = (None::<Checkpoint>, Vec::new());
    for (config, change) in &legs {
        let mut loader = match &saved {
            None => Loader::open(config).unwrap(),
            Some(saved) => {
                refused(Loader::resume(config, saved), &[change, "allow_change"]);
                // A checkpoint taken at once already remembers the change.
                Loader::resume(config, &Loader::resume_with_change(config, saved).unwrap().checkpoint())
                    .unwrap()
            }
        };
        let mut leg: Vec<_> = (0..10).map(|_| take(&mut loader, 1)).collect();
        let mut again = Loader::resume(config, &loader.checkpoint()).unwrap();
        leg.extend((0..10).map(|_| take(&mut again, 1)));
        assert_eq!(take(&mut loader, 10), leg[10..].concat());

        let total: f64 = config.sources.iter().map(|source| source.weight.unwrap()).sum();
        for source in &config.sources {
            let share = leg.concat().len() as f64 * source.weight.unwrap() / total;
            assert!((of(&leg.concat(), source.name.as_ref().unwrap()).len() as f64 - share).abs() < 2.0);
        }
        steps.extend(leg);
        saved = Some(again.checkpoint());
    }
    for name in ["a", "b", "c"] {
        let (given, mut alone) =
            (of(&steps.concat(), name), Loader::open(&data.config(&[(name, 1.0)])).unwrap());
        assert_eq!(given, first_ids(&mut alone, 100)[..given.len()], "{name} goes on in its own order");
    }

    let stream = Stream::resume(&legs[4].0, &saved.unwrap()).unwrap();
    for (step, rows) in (0..).zip(&steps) {
        let explained = stream.explain(step).unwrap();
        assert_eq!(explained.len(), rows.len());
        for (i, (told, row)) in (0..).zip(explained.iter().zip(rows)) {
            let (shard, offset) = (told.shard.as_ref().unwrap(), told.offset.unwrap());
            let start = [0, 150, 250][shard[6..7].parse::<usize>().unwrap()];
            assert_eq!((&told.source, start + offset as i64), (&row.source, row.ids[0] % 1000));
            assert!(stream.find(shard, offset).unwrap().iter().any(|hit| (
                hit.step,
                hit.row,
                Some(&hit.source)
            ) == (
                step,
                i,
                row.source.as_ref()
            )));
        }
    }
}

#[test]
fn only_the_phase_in_force_and_those_ahead_may_change() {
    let data = Data::new();
    let config = |first: f64, (at, second): (u64, f64), (later_at, third): (u64, f64)| {
        let mut config = data.config(&[("a", 1.0), ("b", first)]);
        config.phases = vec![
            Phase::new(at, [("a", 1.0), ("b", second)]),
            Phase::new(later_at, [("a", 1.0), ("b", third)]),
        ];
        config
    };
    let saved =
        Loader::open(&config(1.0, (40, 2.0), (400, 3.0))).unwrap().nth(9).unwrap().unwrap().checkpoint();

    let moved = config(1.0, (40, 2.0), (80, 0.0));
    assert_eq!(
        take(&mut Loader::resume(&moved, &saved).unwrap(), 30),
        take(&mut Loader::open(&moved).unwrap(), 40)[20..]
    );
    refused(
        Loader::resume_with_change(&config(5.0, (40, 2.0), (400, 3.0)), &saved),
        &["phase 1", "would do nothing"],
    );
    refused(
        Loader::resume_with_change(&config(1.0, (20, 2.0), (400, 3.0)), &saved),
        &["from_token", "[10]", "[5]"],
    );
    refused(Loader::resume_with_change(&config(1.0, (40, 2.0), (60, 3.0)), &saved), &["from_token"]);

    let paused = config(1.0, (40, 0.0), (400, 3.0));
    refused(Loader::resume(&paused, &saved), &["phase 1", "allow_change"]);
    let rows = take(&mut Loader::resume_with_change(&paused, &saved).unwrap(), 60);
    assert_eq!((of(&rows[..80], "b").len(), of(&rows[80..], "b").len()), (0, 30));
}

#[test]
fn a_renamed_source_is_refused_since_it_would_replay() {
    let data = Data::new();
    let mut config = data.config(&[("a", 1.0), ("b", 1.0)]);
    let saved = Loader::open(&config).unwrap().nth(3).unwrap().unwrap().checkpoint();
    config.sources[1].name = Some("books".into());
    refused(Loader::resume_with_change(&config, &saved), &["\"books\"", "\"b\"", "replay"]);
}

#[test]
fn an_excluded_shard_keeps_its_place_and_its_samples_become_padding() {
    for is_deleted in [false, true] {
        let data = Data::new();
        let (config, path) =
            (with(&data.config(&[("a", 1.0)]), "epochs=2"), data.0.path().join("a/shard_1.bin"));
        let mut loader = Loader::open(&config).unwrap();
        let saved = loader.nth(19).unwrap().unwrap().checkpoint();
        let whole = take(&mut loader, 100);
        let mut expected = whole.clone();
        for row in expected.iter_mut().filter(|row| row.targets[3] >= 1150 && row.ids[0] < 1250) {
            *row = Row { ids: vec![0; 4], targets: vec![-100; 4], ..Row::default() };
        }
        drop(loader);
        let bytes = std::fs::read(&path).unwrap();
        if is_deleted { std::fs::remove_file(&path) } else { std::fs::write(&path, "odd") }.unwrap();

        let excluding = with(&config, "exclude=shard_1.bin");
        refused(Loader::resume(&excluding, &saved), &["exclude", "shard_1.bin", "allow_change"]);
        let mut loader = Loader::resume_with_change(&excluding, &saved).unwrap();
        assert_eq!(take(&mut loader, 30), expected[..60]);
        let later = loader.checkpoint();
        let mut loader = Loader::resume(&excluding, &later).unwrap();
        assert_eq!(take(&mut loader, 100), expected[60..]);
        let excluded: Vec<_> = (0..100)
            .flat_map(|step| loader.stream().explain(step).unwrap())
            .map(|row| row.excluded)
            .collect();
        assert_eq!(
            excluded,
            [false; 40]
                .into_iter()
                .chain(expected.iter().map(|row| row.source.is_none()))
                .collect::<Vec<_>>()
        );

        std::fs::write(&path, bytes).unwrap();
        assert_eq!(take(&mut Loader::resume_with_change(&config, &later).unwrap(), 100), whole[60..]);
    }
}

#[test]
fn a_shard_that_every_source_excludes_need_be_in_only_one() {
    let folder = tempfile::tempdir().unwrap();
    let (a, b) = (
        counting(&folder.path().join("a"), 1000, &[9]),
        counting(&folder.path().join("b"), 2000, &[5, 4, 4]),
    );
    let config = small().weighted("a", a, 1.0).weighted("b", b, 1.0).build();
    let rows = take(&mut Loader::open(&with(&config, "exclude=shard_1.bin")).unwrap(), 8);
    assert!(rows.iter().any(|row| row.ids == [2004, 2009, 2010, 2011]));
    refused(Loader::open(&with(&config, "exclude=shard_7.bin")), &["exclude", "shard_7.bin"]);
    assert!(tokenfeed::data::verify(&with(&config, "exclude=shard_1.bin")).is_ok());
    refused(tokenfeed::data::verify(&with(&config, "exclude=shard_7.bin")), &["exclude", "shard_7.bin"]);
}

#[test]
fn a_shard_excluded_from_the_start_is_left_out_but_documents_cannot_lose_one_later() {
    let data = Data::new();
    let config = small().source(SourceSettings::new(data.0.path().join("a"))).build();
    let ids = take(&mut Loader::open(&with(&config, "exclude=shard_1.bin order=sequential")).unwrap(), 20);
    assert_eq!(ids[37].ids, [1148, 1149, 1250, 1251]);

    let documents = with(&config, "layout=best-fit eos_id=1100");
    let saved = Loader::open(&documents).unwrap().checkpoint();
    refused(
        Loader::resume_with_change(&with(&documents, "exclude=shard_1.bin"), &saved),
        &["shard_1.bin", "best-fit"],
    );
}

#[test]
fn a_loader_cannot_seek_back_over_a_change_of_weights() {
    let data = Data::new();
    let saved =
        Loader::open(&data.config(&[("a", 1.0), ("b", 1.0)])).unwrap().nth(3).unwrap().unwrap().checkpoint();
    let mut loader = Loader::resume_with_change(&data.config(&[("a", 1.0), ("b", 2.0)]), &saved).unwrap();
    let rows = take(&mut loader, 3);
    refused(loader.seek(3), &["step 3", "weights"]);
    loader.seek(4).unwrap();
    assert_eq!(take(&mut loader, 3), rows);
}
