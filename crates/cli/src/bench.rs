//! `tokenfeed bench`: how fast the loader is on the user's own data and machine.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use tokenfeed::{Element, Loader, Stream, with_typed};

use crate::flags::{self, OutputDtypeFlag};
use crate::output::{self, count, rounded, say};
use crate::target::Target;

const DEFAULT_TIME: Duration = Duration::from_secs(3);
const MIB: f64 = 1024.0 * 1024.0;

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this many steps
    #[arg(long, value_name = "N", value_parser = flags::positive_count)]
    steps: Option<NonZeroU64>,
    /// Stop after this long [default: 3, unless --steps is given]
    #[arg(long, value_name = "S", value_parser = |text: &str| duration(text, 1.0))]
    seconds: Option<Duration>,
    /// Simulate a trainer that takes this many milliseconds a step, and report its median and worst wait
    #[arg(long, value_name = "MS", value_parser = |text: &str| duration(text, 1e-3))]
    step_ms: Option<Duration>,
    #[command(flatten)]
    dtype: OutputDtypeFlag,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

fn duration(text: &str, seconds_per_unit: f64) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse::<f64>()? * seconds_per_unit)?)
}

#[derive(Serialize)]
pub struct Report {
    steps: u64,
    tokens: u64,
    /// The time from the first batch to the last.
    seconds: f64,
    pub tokens_per_second: f64,
    /// The time to the first batch, including opening the data.
    first_batch_seconds: f64,
    /// How long the consumer waited in all, after the first batch.
    wait_seconds: f64,
    median_wait_seconds: Option<f64>,
    worst_wait_seconds: Option<f64>,
    /// Resident anonymous memory, as the OS counts it. It is unknown where there is no `/proc`.
    heap_bytes: Option<u64>,
    /// Resident pages of files, which the OS can take back.
    mapped_bytes: Option<u64>,
    bytes_held: u64,
    open_shards: usize,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let config = self.target.config()?;
        let started = Instant::now();
        let stream = Stream::open(&config)?;
        let trainer = Trainer {
            max_steps: self.steps.map_or(u64::MAX, NonZeroU64::get),
            max_time: self.seconds.unwrap_or(if self.steps.is_some() { Duration::MAX } else { DEFAULT_TIME }),
            step_time: self.step_ms,
        };
        let loader = self.dtype.output_dtype.cast(&stream)?.start()?;
        let report = with_typed!(loader, loader => trainer.measure(loader, started))?;
        if self.json { output::json(&report) } else { print_report(&report) }
    }
}

fn print_report(report: &Report) -> Result<()> {
    let mib =
        |bytes: Option<u64>| output::or_dash(bytes.map(|bytes| format!("{:.1} MiB", bytes as f64 / MIB)));
    let (speed, steps) = (rounded(report.tokens_per_second), count(report.steps));
    say!("speed        {speed} tokens a second, over {steps} steps in {:.2} s", report.seconds)?;
    say!("first batch  {:.2} ms", report.first_batch_seconds * 1e3)?;
    say!("waited       {:.3} s after it", report.wait_seconds)?;
    if let Some((median, worst)) = report.median_wait_seconds.zip(report.worst_wait_seconds) {
        say!("wait a step  {:.3} ms at the median, {:.3} ms at worst", median * 1e3, worst * 1e3)?;
    }
    say!("heap         {}, with {} of batches", mib(report.heap_bytes), mib(Some(report.bytes_held)))?;
    Ok(say!("mapped       {} (page cache, which the system can take back)", mib(report.mapped_bytes))?)
}

/// A simulated trainer, which takes batches until it reaches either limit or the end of the stream.
pub struct Trainer {
    pub max_steps: u64,
    pub max_time: Duration,
    /// How long it sleeps before it asks for each batch. With `None` it asks at once.
    pub step_time: Option<Duration>,
}

impl Trainer {
    /// `started` is the moment before the data was opened.
    pub fn measure<T: Element>(&self, mut loader: Loader<T>, started: Instant) -> Result<Report> {
        loader.next().transpose()?;
        let first_batch_at = Instant::now();
        let first_stats = loader.stats();
        let mut last_batch_at = first_batch_at;
        let mut steps = 1;
        let mut waits = Vec::new();
        while steps < self.max_steps && last_batch_at - first_batch_at < self.max_time {
            let asked_at = self.step_time.map(|time| {
                std::thread::sleep(time);
                Instant::now()
            });
            if loader.next().transpose()?.is_none() {
                break;
            }
            last_batch_at = Instant::now();
            steps += 1;
            waits.extend(asked_at.map(|asked_at| last_batch_at - asked_at));
        }
        waits.sort_unstable();

        let stats = loader.stats();
        let seconds = (last_batch_at - first_batch_at).as_secs_f64();
        let first_batch_seconds = (first_batch_at - started).as_secs_f64();
        Ok(Report {
            steps,
            tokens: stats.tokens,
            seconds,
            // The speed leaves out the first batch and the start-up, unless that batch is the only one.
            tokens_per_second: if steps > 1 {
                (stats.tokens - first_stats.tokens) as f64 / seconds
            } else {
                stats.tokens as f64 / first_batch_seconds
            },
            first_batch_seconds,
            wait_seconds: (stats.wait - first_stats.wait).as_secs_f64(),
            median_wait_seconds: waits.get(waits.len() / 2).map(Duration::as_secs_f64),
            worst_wait_seconds: waits.last().map(Duration::as_secs_f64),
            heap_bytes: resident_bytes("RssAnon:"),
            mapped_bytes: resident_bytes("RssFile:")
                .map(|bytes| bytes + resident_bytes("RssShmem:").unwrap_or(0)),
            bytes_held: stats.bytes_held,
            open_shards: stats.open_shards,
        })
    }
}

/// Reads a line such as `RssAnon:  1234 kB` from the status of this process.
fn resident_bytes(label: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let (_, after_label) = status.split_once(label)?;
    Some(after_label.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
