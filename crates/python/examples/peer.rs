//! The Rust side of `benches/peers`: `peer JOB` does a job as `worker.py` does, and prints its result.

use std::fs::File;
use std::hint::black_box;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::Instant;

use serde::Deserialize;
use serde_json::json;
use tokenfeed::{Batch, Checkpoint, Config, Dtype, Loader};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// `benches/peers/workload.py` describes the fields.
#[derive(Deserialize)]
struct Job {
    kind: String,
    tokens: PathBuf,
    rows: usize,
    seq_len: usize,
    seed: u64,
    workers: usize,
    rank: usize,
    world_size: usize,
    resume: Option<PathBuf>,
    seconds: f64,
    steps: u64,
    keep_from: u64,
    out: Option<PathBuf>,
    save_at: Option<u64>,
    state: Option<PathBuf>,
}

fn main() -> Result<()> {
    let job: Job = serde_json::from_str(&std::env::args().nth(1).ok_or("usage: peer JOB")?)?;
    let state = job.resume.as_ref().map(Checkpoint::load).transpose()?;

    let (before, started) = (memory()?, Instant::now());
    let config = Config::builder()
        .path(job.tokens.clone())
        .dtype(Dtype::U16)
        .seq_len(job.seq_len)
        .batch_size(job.rows)
        .seed(job.seed)
        .workers(job.workers)
        .rank(job.rank)
        .world_size(job.world_size)
        .build();
    let mut loader = match state {
        Some(state) => Loader::resume(&config, &state)?,
        None => Loader::open(&config)?,
    };
    let first = next(&mut loader)?;
    let mut result = json!({ "first_seconds": started.elapsed().as_secs_f64() });

    if job.kind == "time" {
        drop(first);
        rate(&mut loader, job.seconds / 2.0, false)?;
        result["rate"] = rate(&mut loader, job.seconds, false)?.into();
        result["read_rate"] = rate(&mut loader, job.seconds, true)?.into();
        result["memory"] = (memory()? - before).into();
    } else {
        take(&job, first, loader)?;
    }
    println!("{result}");
    Ok(())
}

fn next(loader: &mut Loader) -> Result<Batch> {
    Ok(loader.next().ok_or("the batches came to an end")??)
}

fn rate(loader: &mut Loader, seconds: f64, read: bool) -> Result<f64> {
    let (started, mut tokens) = (Instant::now(), 0);
    loop {
        let batch = next(loader)?;
        let (ids, targets) = black_box((batch.ids_slice(), batch.targets_slice()));
        if read {
            black_box((ids.iter().sum::<i64>(), targets.iter().sum::<i64>()));
        }
        tokens += ids.len();
        let elapsed = started.elapsed().as_secs_f64();
        if elapsed >= seconds {
            return Ok(tokens as f64 / elapsed);
        }
    }
}

fn take(job: &Job, first: Batch, loader: Loader) -> Result<()> {
    let mut out = BufWriter::new(File::create(job.out.as_ref().ok_or("`out` is missing")?)?);
    for (step, batch) in (0..job.steps).zip(std::iter::once(Ok(first)).chain(loader)) {
        let batch = batch?;
        if job.save_at == Some(step + 1) {
            batch.checkpoint().save(job.state.as_ref().ok_or("`state` is missing")?)?;
        }
        if step >= job.keep_from {
            for token in batch.ids_slice().iter().chain(batch.targets_slice()) {
                out.write_all(&token.to_ne_bytes())?;
            }
        }
    }
    Ok(out.flush()?)
}

/// Anonymous and shared memory, in bytes.
fn memory() -> Result<i64> {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup")?;
    let lines = rollup.lines().filter(|line| line.starts_with("Pss_Anon") || line.starts_with("Pss_Shmem"));
    lines.map(|line| Ok(line.split_whitespace().nth(1).ok_or("no number")?.parse::<i64>()? * 1024)).sum()
}
