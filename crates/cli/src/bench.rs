//! `tokenfeed bench`: how fast the loader is on the user's own data and machine.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use tokenfeed::{Element, Loader, Stream};

use crate::output::{self, count, rounded, say};
use crate::target::{OutputDtype, Target, with_loader};

const DEFAULT_TIME: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this many steps
    #[arg(long, value_name = "N")]
    steps: Option<NonZeroU64>,
    /// Stop after this long [default: 3, unless --steps is given]
    #[arg(long, value_name = "S", value_parser = |text: &str| duration(text, 1.0))]
    seconds: Option<Duration>,
    /// Play a trainer that takes this many milliseconds a step, and report its median and worst wait
    #[arg(long, value_name = "MS", value_parser = |text: &str| duration(text, 1e-3))]
    step_ms: Option<Duration>,
    /// The type of ids and targets
    #[arg(long, value_enum, default_value_t, value_name = "TYPE")]
    output_dtype: OutputDtype,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

fn duration(text: &str, unit: f64) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse::<f64>()? * unit)?)
}

#[derive(Serialize)]
pub struct Report {
    steps: u64,
    tokens: u64,
    /// From the first batch to the last.
    seconds: f64,
    pub tokens_per_second: f64,
    /// From before the data is opened.
    first_batch_seconds: f64,
    /// The consumer's, after the first batch.
    wait_seconds: f64,
    median_wait_seconds: Option<f64>,
    worst_wait_seconds: Option<f64>,
    /// Resident and anonymous, as the system counts it; unknown without `/proc`.
    heap_bytes: Option<u64>,
    /// Resident pages of files, which the system can take back.
    mapped_bytes: Option<u64>,
    bytes_held: u64,
    open_shards: usize,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let config = self.target.config()?;
        let started = Instant::now();
        let stream = Stream::open(&config)?;
        let steps = self.steps.map_or(u64::MAX, NonZeroU64::get);
        let time = self.seconds.unwrap_or(if self.steps.is_some() { Duration::MAX } else { DEFAULT_TIME });
        let report = with_loader!(self.output_dtype, stream, |loader| measure(
            loader,
            started,
            steps,
            time,
            self.step_ms
        ))?;
        if self.json {
            return output::json(&report);
        }
        let mib = |bytes: Option<u64>| {
            output::or_dash(bytes.map(|bytes| format!("{:.1} MiB", bytes as f64 / 1048576.0)))
        };
        say!(
            "speed        {} tokens a second, over {} steps in {:.2} s",
            rounded(report.tokens_per_second),
            count(report.steps),
            report.seconds
        )?;
        say!("first batch  {:.2} ms", report.first_batch_seconds * 1e3)?;
        say!("waited       {:.3} s after it", report.wait_seconds)?;
        if let Some((median, worst)) = report.median_wait_seconds.zip(report.worst_wait_seconds) {
            say!("wait a step  {:.3} ms at the median, {:.3} ms at worst", median * 1e3, worst * 1e3)?;
        }
        say!("heap         {}, with {} of batches", mib(report.heap_bytes), mib(Some(report.bytes_held)))?;
        Ok(say!("mapped       {} (page cache, which the system can take back)", mib(report.mapped_bytes))?)
    }
}

pub fn measure<T: Element>(
    mut loader: Loader<T>,
    started: Instant,
    steps: u64,
    time: Duration,
    pace: Option<Duration>,
) -> Result<Report> {
    loader.next().transpose()?;
    let (first_at, first) = (Instant::now(), loader.stats());
    let (mut done, mut now, mut waits) = (1, first_at, Vec::new());
    while done < steps && now - first_at < time {
        let asked = pace.map(|pace| {
            std::thread::sleep(pace);
            Instant::now()
        });
        if loader.next().transpose()?.is_none() {
            break;
        }
        (done, now) = (done + 1, Instant::now());
        waits.extend(asked.map(|asked| now - asked));
    }
    waits.sort_unstable();
    let (stats, seconds, first_batch_seconds) =
        (loader.stats(), (now - first_at).as_secs_f64(), (first_at - started).as_secs_f64());
    Ok(Report {
        steps: done,
        tokens: stats.tokens,
        seconds,
        // A lone batch has only its own time to go by.
        tokens_per_second: if done > 1 {
            (stats.tokens - first.tokens) as f64 / seconds
        } else {
            stats.tokens as f64 / first_batch_seconds
        },
        first_batch_seconds,
        wait_seconds: (stats.wait - first.wait).as_secs_f64(),
        median_wait_seconds: waits.get(waits.len() / 2).map(Duration::as_secs_f64),
        worst_wait_seconds: waits.last().map(Duration::as_secs_f64),
        heap_bytes: resident("RssAnon:"),
        mapped_bytes: resident("RssFile:").map(|bytes| bytes + resident("RssShmem:").unwrap_or(0)),
        bytes_held: stats.bytes_held,
        open_shards: stats.open_shards,
    })
}

fn resident(field: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once(field)?.1.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
