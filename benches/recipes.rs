//! Compares what people really run with the plain loader.
//!
//! `cargo bench --bench recipes [plain] [documents] [shards] [many-shards]`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use shard_writer::{BuildOptions, Builder};
use tokenfeed::{Config, Dtype, Extra, Layout, Loader};
use tokenfeed_benches::*;

const TOKENS: usize = 128 << 20;
const ROUNDS: usize = 15;

/// Documents of log-normal length, with a median of 400, that each end with [`EOS`].
fn documents() -> Vec<Vec<u16>> {
    let (mut random, mut documents, mut total) = (Random(1), Vec::new(), 0);
    while total < TOKENS {
        // The sum of twelve uniform numbers is close to normal, with a variance of 1.
        let normal = (0..12).map(|_| random.below(1 << 20) as f64 / f64::from(1 << 20)).sum::<f64>() - 6.0;
        let len = ((400.0 * normal.exp()) as usize).clamp(1, TOKENS - total);
        documents.push((1..len).map(|_| random.below(EOS.into()) as u16).chain([EOS]).collect());
        total += len;
    }
    documents
}

fn write<T: bytemuck::Pod>(folder: &Path, name: &str, values: &[T]) -> Result<PathBuf> {
    fs::write(folder.join(name), bytemuck::cast_slice(values))?;
    Ok(folder.join(name))
}

fn write_shards(folder: &Path, tokens: &[u16], count: usize) -> Result<PathBuf> {
    let shards = folder.join(count.to_string());
    fs::create_dir(&shards)?;
    for (number, shard) in tokens.chunks(TOKENS.div_ceil(count)).enumerate() {
        write(&shards, &format!("{number}.bin"), shard)?;
    }
    Ok(shards)
}

/// A case that is measured from its second epoch on. The first one maps the files, which takes seconds when they are
/// many.
fn recipe_case(name: &str, config: &Config) -> Result<Case<'static>> {
    let mut loader = Loader::open(config)?;
    loader.by_ref().take(TOKENS / (SHAPE.0 * SHAPE.1)).try_for_each(|batch| batch.map(drop))?;
    speed(&mut loader, 5 * TURN)?;
    Ok((name.to_owned(), Box::new(move || speed(&mut loader, TURN))))
}

/// A case whose consumer reads all of each batch.
fn summing_case(name: &str, config: &Config) -> Result<Case<'static>> {
    let mut loader = Loader::open(config)?;
    speed(&mut loader, 5 * TURN)?;
    let run = move || {
        let (started, mut ids) = (Instant::now(), 0);
        while started.elapsed() < TURN {
            let batch = loader.next().ok_or("the stream has ended")??;
            std::hint::black_box(
                [batch.ids_slice(), batch.targets_slice()].map(|all| all.iter().sum::<i64>()),
            );
            ids += batch.ids_slice().len();
        }
        Ok(ids as f64 / started.elapsed().as_secs_f64())
    };
    Ok((name.to_owned(), Box::new(run)))
}

/// A case in which one fill in twenty waits for a millisecond, as for a disk.
fn stalling_case(name: &str, config: &Config) -> Result<Case<'static>> {
    let mut loader = Loader::open(config)?.with_transform(|batch| {
        if Random(batch.step().wrapping_mul(batch.step())).below(20) == 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    })?;
    speed(&mut loader, 5 * TURN)?;
    Ok((name.to_owned(), Box::new(move || speed(&mut loader, TURN))))
}

/// The time that a write on one thread takes to reach another. A consumer that reads its batches depends on it.
fn core_latency() -> Duration {
    const PASSES: u32 = 20_000;
    let counter = AtomicU32::new(0);
    // One thread raises the counter when it is even, and the other when it is odd.
    let take_turns = |first: u32| {
        for turn in (first..PASSES).step_by(2) {
            while counter.load(Relaxed) != turn {}
            counter.store(turn + 1, Relaxed);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| take_turns(0));
        while counter.load(Relaxed) == 0 {}
        let started = Instant::now();
        take_turns(1);
        started.elapsed() / PASSES
    })
}

fn main() -> Result {
    let (temporary, documents) = (folder()?, documents());
    let (folder, tokens) = (temporary.path(), documents.concat());
    let usual = || usual().cache_dir(folder.join("cache"));
    let plain = usual().path(write(folder, "tokens.bin", &tokens)?);
    // The disk must have finished with the new files before anything is timed.
    let run = |cases: Vec<(&str, Config)>| {
        rustix::fs::sync();
        let cases = [("plain", plain.clone().build())].into_iter().chain(cases);
        compare(ROUNDS, cases.map(|(name, config)| recipe_case(name, &config)).collect::<Result<_>>()?)
    };

    if is_chosen("plain") {
        rustix::fs::sync();
        let (two, sixteen) = (plain.clone().build(), plain.clone().workers(16).build());
        let cases = vec![
            loader_case("plain", &two)?,
            summing_case("a consumer that sums each batch", &two)?,
            summing_case("the same, with workers = 0", &plain.clone().workers(0).build())?,
            loader_case("16 workers", &sixteen)?,
            stalling_case("16 workers, and 1 fill in 20 stalls", &sixteen)?,
            loader_case("batches of [8, 128]", &plain.clone().batch_size(8).seq_len(128).build())?,
        ];
        compare(ROUNDS, cases)?;
        // On one core, the two threads would wait a time slice for each other at every pass.
        if std::thread::available_parallelism()?.get() > 1 {
            println!("a cache line passes between two cores in {:?}", core_latency());
        }
    }
    if is_chosen("documents") {
        let flags = documents.iter().flat_map(|ids| (0..ids.len()).map(|at| u8::from(2 * at >= ids.len())));
        let mask = write(folder, "mask.bin", &flags.collect::<Vec<_>>())?.display().to_string();
        let row_len = SHAPE.1 + 1;
        let row = |ids: &Vec<u16>| -> Vec<i32> {
            ids.iter().map(|&id| id.into()).chain(std::iter::repeat(-100)).take(row_len).collect()
        };
        let rows: Vec<_> = documents.iter().take(TOKENS / row_len).flat_map(row).collect();
        let rows = usual().path(write(folder, "rows.bin", &rows)?).dtype(Dtype::I32).row_len(row_len as u64);
        let best_fit = plain.clone().eos_id(EOS.into()).layout(Layout::BestFit);
        let extras = [Extra::PositionIds, Extra::CuSeqlens, Extra::Labels];
        run(vec![
            ("best-fit", best_fit.clone().build()),
            ("a mask over half of each document", plain.clone().mask(&*mask).build()),
            ("both, with position_ids, cu_seqlens and labels", best_fit.mask(&*mask).extras(extras).build()),
            ("i32 rows padded with -100", rows.build()),
        ])?;
    }
    if is_chosen("shards") {
        let mut options = BuildOptions::default();
        (options.shard_tokens, options.out_dtype) = (Some(TOKENS.div_ceil(5000) as u64), Some(Dtype::U16));
        Builder::new(folder.join("built"), &options).documents(documents)?;
        let built = usual().path(folder.join("built")).extras([Extra::PositionIds]);
        run(vec![
            ("10,000 shards", usual().path(write_shards(folder, &tokens, 10_000)?).build()),
            ("5,000 built shards, with position_ids", built.build()),
        ])?;
    }
    if is_chosen("many-shards") {
        run(vec![("50,000 shards", usual().path(write_shards(folder, &tokens, 50_000)?).build())])?;
    }
    Ok(())
}
