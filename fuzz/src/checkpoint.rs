//! Decodes a checkpoint, and resumes from it.
//!
//! An input is one byte that picks a config and a format, two patches, and a payload. The payload is patched and given
//! a valid header and checksum, so that the fuzzer gets past those checks.

use tokenfeed::{
    Checkpoint, Config, Layout, Loader, Order, Phase, Skip, SourceSettings, Split, Stream, Tail, Tokens,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Target, folder};

/// The bytes in a patch: a `u16` offset into the payload, and a `u64` that replaces the one-byte number
/// there. bincode stores small numbers in one byte, and random mutations would seldom turn one into a large
/// number.
const PATCH: usize = 10;
/// The bytes of the magic number and the version.
const HEADER: usize = 12;
/// The bit of the first byte that picks format 1.
const FORMAT_1: u8 = 0x80;
const FORMAT_1_SEED: &[u8] = include_bytes!("../../tests/golden/format-1.ckpt");
const CHECKSUM: usize = 8;
/// In bincode, this byte says that a `u64` follows.
const U64_MARKER: u8 = 253;

/// Documents that end with 7.
pub fn tokens(count: u16, seed: u16) -> Vec<u16> {
    (0..count).map(|at| (at * 5 + at / 9 + seed) % 13).collect()
}

fn configs() -> Vec<Config> {
    let base =
        || Config::builder().seq_len(4).batch_size(2).workers(0).eos_id(7).cache_dir(folder::at("cache"));
    let mut halves = SourceSettings::new(tokens(50, 1));
    halves.path.push(tokens(30, 2).into());
    let mixed = |names: &[&str]| {
        let add = |config: tokenfeed::ConfigBuilder, &name: &&str| {
            config.weighted(name, tokens(60, name.as_bytes()[0].into()), 1.5)
        };
        names.iter().fold(base(), add)
    };
    let ramp = Phase::new(8, [("a", 0.1), ("b", 0.9)]).ramp_tokens(400);
    let steered = mixed(&["a"]).phase(ramp).global_batch_size(4).skip(Skip::new(1, 2)).skip(Skip::new(3, 1));
    let capped = |max_epochs, banned: &[u64]| {
        let mut source = SourceSettings::new(tokens(60, 3));
        (source.name, source.weight, source.max_epochs) = (Some("b".into()), Some(1.0), Some(max_epochs));
        source.exclude_documents = Some(banned.to_vec().into());
        source
    };
    let padded = base().path(tokens(80, 0)).sample_len(3).seq_len(7).batch_size(4).tail(Tail::Pad);
    let all = [
        steered.clone().source(capped(0.5, &[1])),
        steered.clone().source(capped(1.5, &[0, 2])).batch_size(1).world_size(2).max_tokens(900),
        steered.source(capped(1.5, &[])).seq_len(10).mask_across_documents(true),
        padded.clone().epochs(1),
        padded.epochs(3),
        mixed(&["a", "b"]).holdout(30.into()).split(Split::Validation),
        base().path(tokens(80, 0)),
        base().source(halves.clone()).order(Order::Partitioned).partitions(3).world_size(2).workers(2),
        base().source(halves.clone()).order(Order::Partitioned),
        base().source(halves).order(Order::Block),
        base().path(tokens(80, 0)).order(Order::Sequential).epochs(2).tail(Tail::Pad).batch_size(3),
        base().path(Tokens::from(tokens(80, 0)).with_row_len(5)).max_tokens(4000),
        mixed(&["a", "b"]).phase(Phase::new(16, [("a", 0.2), ("b", 0.8)])),
        mixed(&["a", "b"]).order(Order::Block).batch_size(3),
        mixed(&["b", "c"]).order(Order::Block),
        mixed(&["a", "b"]).layout(Layout::BestFit).order(Order::Partitioned),
        mixed(&["a", "b"]).layout(Layout::BestFit).order(Order::Partitioned).world_size(3),
        mixed(&["b"]).layout(Layout::BestFit).order(Order::Partitioned).epochs(9),
    ];
    all.map(|config| config.build()).into()
}

/// The config that resumes [`FORMAT_1_SEED`].
fn format_1_config() -> Config {
    let mut config = Config::builder().seq_len(4).batch_size(3).seed(7).workers(0);
    for (name, first, weight) in [("web", 0, 0.7), ("code", 10_000, 0.5), ("math", 20_000, 0.1)] {
        let mut source = SourceSettings::default();
        let edges = [0, 700, 703, 1500, 1800, 2401u16];
        source.path =
            edges.windows(2).map(|edge| Vec::from_iter(first + edge[0]..first + edge[1]).into()).collect();
        (source.name, source.weight) = (Some(name.into()), Some(weight));
        config = config.source(source);
    }
    config.phase(Phase::new(50, [("web", 1.0), ("code", 0.0), ("math", 2.0)])).build()
}

fn seed(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number], &[0xff; 2 * PATCH][..], &bytes[HEADER..bytes.len() - CHECKSUM]].concat()
}

pub fn target() -> Target {
    let (configs, mut seeds) = (configs(), vec![seed(FORMAT_1, FORMAT_1_SEED)]);
    let format_1_config = format_1_config();
    let mut add = |number: u8, stream: &Stream, step| {
        seeds.push(seed(number, &stream.checkpoint(step).unwrap().to_bytes()));
    };
    let mut earlier: Option<Stream> = None;
    for (number, config) in (0..).zip(&configs) {
        let mut stream = Stream::open(config).unwrap();
        add(number, &stream, 2);
        add(number, &stream, stream.steps().map_or(1 << 40, |steps| steps - 1));
        // If this config can resume the run of the one before it, add checkpoints from both sides of that
        // change.
        if let Some(earlier) = earlier
            && let Ok(changed) = Stream::resume_with_change(
                config,
                &earlier
                    .checkpoint(earlier.steps().unwrap_or(u64::MAX).min(earlier.start_step() + 3))
                    .unwrap(),
            )
        {
            add(number, &earlier, changed.start_step());
            add(number, &changed, changed.start_step() + 2);
            stream = changed;
        }
        earlier = Some(stream);
    }
    let header = Stream::open(&configs[0]).unwrap().checkpoint(0).unwrap().to_bytes()[..HEADER].to_vec();
    let run = move |input: &[u8]| {
        let Some(([number, patches @ ..], payload)) = input.split_first_chunk::<{ 1 + 2 * PATCH }>() else {
            return false;
        };
        // These are expected to fail, but must not panic.
        let _ = Checkpoint::from_bytes(&[&Checkpoint::MAGIC[..], payload].concat());
        let _ = serde_json::from_slice::<Checkpoint>(payload);

        let (header, config) = match number & FORMAT_1 {
            0 => (&header[..], &configs[*number as usize % configs.len()]),
            _ => (&FORMAT_1_SEED[..HEADER], &format_1_config),
        };
        let mut bytes = [header, payload].concat();
        for [low, high, value @ ..] in patches.as_chunks::<PATCH>().0 {
            let at = HEADER + usize::from(u16::from_le_bytes([*low, *high]));
            if at < bytes.len() {
                bytes.splice(at..=at, [U64_MARKER].iter().chain(value).copied());
            }
        }
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        Checkpoint::from_bytes(&bytes).is_ok_and(|saved| {
            check_round_trips(&saved);
            let _ = tokenfeed::report::history(&saved);
            resume(config, &saved)
        })
    };
    Target { seeds, run: Box::new(run) }
}

fn check_round_trips(saved: &Checkpoint) {
    // They are compared as bytes, because a weight may be NaN.
    let (bytes, json) = (saved.to_bytes(), serde_json::to_string(saved).unwrap());
    assert_eq!(serde_json::from_str::<Checkpoint>(&json).unwrap().to_bytes(), bytes);
    assert!(saved.sources().all(|source| source.shards <= bytes.len()));
}

fn resume(config: &Config, saved: &Checkpoint) -> bool {
    let loader = Loader::resume(config, saved).or_else(|_| Loader::resume_with_change(config, saved));
    let Ok(mut loader) = loader else { return false };
    let (stream, step) = (loader.stream().clone(), saved.step());
    assert_eq!(loader.step(), step);
    let _ = (stream.plan(), stream.stream_id(), stream.source_stats(step));
    if saved.position() < 1000 && saved.state().history.iter().all(|change| change.seq_len < 100) {
        let _ = stream
            .steps()
            .is_some_and(|steps| steps < 1000)
            .then(|| (stream.plan_with_scan(), stream.find("memory", 9)));
    }
    // `explain` allocates as many rows as the checkpoint says that the step had, so skip huge ones.
    let is_small = saved.state().history.iter().all(|change| change.batch_size.max(change.seq_len) < 1000);
    (0..saved.position().min(8)).for_each(|position| _ = stream.sample(position));
    for past in [0, step / 2, step.saturating_sub(1)] {
        let _ = (stream.batch(past), is_small.then(|| stream.explain(past)));
    }
    let Some(batch) = loader.next() else { return false };
    assert_eq!(batch.unwrap().ids(), stream.batch(step).unwrap().ids());
    let again = Stream::resume(config, &loader.checkpoint()).expect("a run resumes from its own checkpoint");
    // An update that the end has cut short moves the skips that lie beyond.
    let has_moved_skips = stream.steps() == Some(loader.step()) && !config.skips.is_empty();
    assert!(again.stream_id() == stream.stream_id() || has_moved_skips);
    true
}
