//! What it costs to steer a run: joined rows, a ramp, bans, and a long history.
//!
//! `cargo bench --bench steering [joined] [ramp] [bans] [history]`.

use std::path::Path;
use std::time::Instant;

use tokenfeed::{Checkpoint, Config, ConfigBuilder, Loader, Phase, Stream};
use tokenfeed_benches::*;

const TOKENS: usize = 256 << 20;
const ROUNDS: usize = 15;

/// Compares a run with the same run without one feature.
fn compare_pair(cases: [(&str, Config); 2]) -> Result {
    compare(ROUNDS, cases.iter().map(|(name, config)| loader_case(name, config)).collect::<Result<_>>()?)
}

fn mixture(path: &Path, weights: impl Iterator<Item = f64>) -> ConfigBuilder {
    (1..)
        .zip(weights)
        .fold(usual(), |config, (number, weight)| config.weighted(format!("source-{number}"), path, weight))
}

/// A run of ten sources whose weights change a thousand times on its way to 10^13 tokens.
fn history(path: &Path) -> Result {
    const CHANGES: u64 = 1000;
    let steps_between = 10u64.pow(13) / (SHAPE.0 * SHAPE.1) as u64 / CHANGES;
    let mut random = Random(1);
    // Weights with all the digits of an `f64` are the longest to store.
    let mut next_config = || mixture(path, (0..10).map(|_| 1.0 / (1 + random.below(1 << 50)) as f64)).build();
    let mut config = next_config();
    let mut stream = Stream::open(&config)?;
    for change in 1..=CHANGES {
        config = next_config();
        stream = Stream::resume_with_change(&config, &stream.checkpoint(change * steps_between)?)?;
    }
    let bytes = stream.checkpoint(CHANGES * steps_between + 1)?.to_bytes();
    let resume = |_| {
        let started = Instant::now();
        let mut loader = Loader::resume(&config, &Checkpoint::from_bytes(&bytes)?)?;
        loader.next().ok_or("the stream has ended")??;
        Ok(1e3 * started.elapsed().as_secs_f64())
    };
    let time = median((0..ROUNDS).map(resume).collect::<Result<Vec<_>>>()?);
    println!(
        "  after {CHANGES} changes: {} bytes, and {time:.1} ms from those to the first batch",
        bytes.len()
    );
    Ok(())
}

fn main() -> Result {
    let folder = folder()?;
    let path = &folder.path().join("tokens.bin");
    write_tokens(path, TOKENS, 1)?;
    let plain = usual().path(&**path).cache_dir(folder.path().join("cache"));

    for (rows, seq_len) in [(1, 32_768), (8, 4096), SHAPE].into_iter().filter(|_| is_chosen("joined")) {
        let whole = plain.clone().batch_size(rows).seq_len(seq_len);
        let joined = whole.clone().sample_len(seq_len / 4);
        let joined = ("joined from four samples", joined.build());
        compare_pair([(&format!("[{rows}, {seq_len}]"), whole.build()), joined.clone()])?;
        let apart = plain.clone().batch_size(4 * rows).seq_len(seq_len / 4);
        compare_pair([("the same samples, each in a row of its own", apart.build()), joined])?;
    }
    if is_chosen("ramp") {
        let fixed = mixture(path, (1..=100).map(|number| 1.0 / f64::from(number)));
        let reversed = (1..=100).map(|number| (format!("source-{number}"), 1.0 / f64::from(101 - number)));
        // The measured part lies in the middle of the ramp, where both sets of weights are in use.
        let ramp = fixed.clone().phase(Phase::new(0, reversed).ramp_tokens(1 << 45)).build();
        let mut loader = Loader::open(&ramp)?;
        loader.seek((1 << 44) / (SHAPE.0 * SHAPE.1) as u64)?;
        speed(&mut loader, 5 * TURN)?;
        let in_ramp: Case = ("halfway through a ramp".into(), Box::new(move || speed(&mut loader, TURN)));
        compare(ROUNDS, vec![loader_case("100 sources", &fixed.build())?, in_ramp])?;
    }
    if is_chosen("bans") {
        let unbanned = plain.eos_id(EOS.into()).build();
        let mut banned = unbanned.clone();
        banned.sources[0].exclude_documents =
            Some(Vec::from_iter((0..100_000).map(|number| 4 * number)).into());
        compare_pair([("450,000 documents", unbanned), ("100,000 of them banned", banned)])?;
    }
    if is_chosen("history") {
        history(path)?;
    }
    Ok(())
}
