//! The stream and the checkpoint format are permanent. A failure here means that users' runs would break:
//! mend the code, never these values.

use tokenfeed::{Checkpoint, Config, Input, Layout, Loader, Phase, Skip, SourceSettings, Stream};

use crate::support::{first_ids, small, take, with};

fn source(name: &str, first: u16, weight: Option<f64>) -> SourceSettings {
    let mut source = SourceSettings::default();
    let shard = |start: u16, end: u16| Input::from((first + start..first + end).collect::<Vec<_>>());
    source.path =
        vec![shard(0, 700), shard(700, 703), shard(703, 1500), shard(1500, 1800), shard(1800, 2401)];
    (source.name, source.weight) = (Some(name.into()), weight);
    source
}

fn mixture() -> Config {
    let sources =
        [source("web", 0, Some(0.7)), source("code", 10_000, Some(0.2)), source("math", 20_000, Some(0.1))];
    let phase = Phase::new(50, [("web", 1.0), ("code", 0.0), ("math", 2.0)]);
    sources.into_iter().fold(small(), |config, source| config.source(source)).phase(phase).seed(7).build()
}

#[test]
fn each_order_starts_as_it_always_has() {
    let config = small().source(source("data", 0, None)).seed(7).build();
    let cases: [(&str, [i64; 8], &str); 6] = [
        ("order=global", [648, 1912, 908, 1740, 408, 2144, 1084, 544], "3c57058c218bb27f"),
        ("order=global range=..401", [252, 192, 276, 140, 284, 380, 156, 300], "be844614661e78c4"),
        ("order=sequential", [0, 4, 8, 12, 16, 20, 24, 28], "accb5aaa998ec46e"),
        ("order=partitioned", [1500, 1504, 1996, 2000, 1508, 1512, 2004, 2008], "2d5d3218aa6294a9"),
        ("order=block", [2212, 1056, 1680, 568, 2332, 732, 1224, 1848], "ee7d40d4de46229d"),
        (
            "order=block block_size=10 window_blocks=2 partitions=2",
            [1076, 2368, 1504, 1312, 1056, 2380, 1300, 1308],
            "b93a22074f43c22d",
        ),
    ];
    for (keys, ids, stream_id) in cases {
        let mut loader = Loader::open(&with(&config, keys)).unwrap();
        assert_eq!(
            (&first_ids(&mut loader, 4)[..], &loader.stream().stream_id()[..]),
            (&ids[..], stream_id),
            "{keys}"
        );
    }
    assert_eq!(Stream::open(&config).unwrap().sample(10u64.pow(15)).unwrap().0[0], 1696);
}

#[test]
fn a_mixture_with_a_phase_is_as_it_always_was() {
    assert_eq!(
        first_ids(&mut Loader::open(&mixture()).unwrap(), 10),
        [
            1868, 20936, 1700, 752, 1224, 364, 12212, 1380, 10164, 1924, 40, 21272, 976, 268, 20808, 21220,
            22300, 21536, 1092, 21664
        ]
    );
}

fn packed(count: u32) -> Config {
    let lengths = (0..count).map(|i| 2 + (i * i + 3 * i) % 11);
    let tokens: Vec<u32> =
        lengths.zip(1..).flat_map(|(len, document)| (1..len).map(move |_| document).chain([0])).collect();
    small().path(tokens).layout(Layout::BestFit).eos_id(0).seq_len(10).pad_id(99).build()
}

#[test]
fn a_packing_is_as_it_always_was() {
    let rows = take(&mut Loader::open(&with(&packed(9), "order=sequential")).unwrap(), 2);
    assert_eq!(
        rows.into_iter().map(|row| row.ids).collect::<Vec<_>>(),
        [
            [1, 0, 5, 5, 5, 5, 5, 5, 5, 0],
            [2, 2, 2, 2, 2, 0, 3, 0, 7, 0],
            [3, 3, 3, 3, 3, 3, 3, 3, 3, 3],
            [4, 4, 4, 4, 4, 4, 4, 4, 0, 99]
        ]
    );
    // Across several windows of documents.
    let rows = take(&mut Loader::open(&packed(40_000)).unwrap(), 2);
    assert_eq!(
        rows.iter().map(|row| [row.ids[0], row.ids[8]]).collect::<Vec<_>>(),
        [[30806, 0], [404, 4502], [11355, 11355], [13247, 13247]]
    );
}

/// After 3 steps of `mixture()`, then 2 steps with `batch_size = 3` and more `code`.
#[test]
fn a_stored_checkpoint_opens_and_continues_its_stream() {
    let stored = include_bytes!("../golden/format-1.ckpt");
    let mut config = with(&mixture(), "batch_size=3");
    config.sources[1].weight = Some(0.5);
    let mut loader = Loader::resume(&config, &Checkpoint::from_bytes(stored).unwrap()).unwrap();
    assert_eq!((loader.step(), &loader.checkpoint().to_bytes()[..]), (5, &stored[..]));
    assert_eq!(first_ids(&mut loader, 2), [976, 268, 20808, 21220, 22300, 21536]);
}

#[test]
fn a_first_release_run_counts_whole_updates_of_the_given_size_or_else_its_steps() {
    let stored = Checkpoint::from_bytes(include_bytes!("../golden/format-1.ckpt")).unwrap();
    let mut config = with(&mixture(), "batch_size=3");
    config.sources[1].weight = Some(0.5);
    // It has had 12 rows in 5 steps.
    for (size, update) in [(6, 2), (12, 1), (3, 5), (9, 5)] {
        let config = with(&config, &format!("global_batch_size={size}"));
        let batch = Loader::resume(&config, &stored).unwrap().next().unwrap().unwrap();
        assert_eq!((batch.update(), batch.ids()[[0, 0]]), (update, 976));
        let later = Stream::resume(&config, &batch.checkpoint()).unwrap();
        assert_eq!(later.batch(6).unwrap().update(), update + u64::from(size == 3));
    }
}

#[test]
fn a_joined_row_is_as_it_always_was() {
    let config = small().source(source("data", 0, None)).seed(7).sample_len(4).seq_len(6).build();
    let batch = Stream::open(&config).unwrap().batch(0).unwrap();
    assert_eq!(batch.ids_slice(), [648, 649, 650, 651, 1912, 1913, 1914, 1915, 908, 909, 910, 911]);
}

fn ramp() -> Config {
    let mut config = mixture();
    config.phases[0].ramp_tokens = Some(400);
    config
}

#[test]
fn a_ramp_is_as_it_always_was() {
    let mut loader = Loader::open(&ramp()).unwrap();
    let initials: String =
        take(&mut loader, 60).iter().map(|row| &row.source.as_ref().unwrap()[..1]).collect();
    let expected = [
        "wmwwwwcwcwwmwwwccwwwwmwwmwwwcwmwwcwmwwcmwwmwcwwwmmwwwcmmwwmw",
        "mwmwwwmcmwwwmwcmmwmwwmmcmwmwwmmwmwmmwwmwmmmwmmwmmwmmmwmwmmwm",
    ];
    assert_eq!((initials, &loader.stream().stream_id()[..]), (expected.concat(), "6073fbd475281429"));
}

/// After 8 steps of this config without the ban and at `seq_len = 4`, then 7 steps of it as it is.
fn steered() -> Config {
    let mut config = with(&ramp(), "global_batch_size=4 seq_len=6 eos_id=900");
    config.skips = vec![Skip::new(2, 3)];
    config.sources[0].exclude_documents = Some(vec![0].into());
    config.sources[1].max_epochs = Some(0.01);
    config
}

#[test]
fn a_stored_checkpoint_of_format_2_opens_and_continues_its_stream() {
    let mut first = with(&steered(), "seq_len=4");
    first.sources[0].exclude_documents = None;
    let saved = Stream::open(&first).unwrap().checkpoint(8).unwrap();
    let made = Stream::resume_with_change(&steered(), &saved).unwrap().checkpoint(15).unwrap();
    let stored = include_bytes!("../golden/format-2.ckpt");
    assert_eq!(made.to_bytes(), stored);
    let mut loader = Loader::resume(&steered(), &Checkpoint::from_bytes(stored).unwrap()).unwrap();
    assert_eq!(first_ids(&mut loader, 4), [1364, 0, 0, 0, 22052, 0, 2182, 21134]);
}
