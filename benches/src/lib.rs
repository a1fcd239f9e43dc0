//! What the benchmarks share. Each reports ratios within one run, because speeds differ between
//! machines, and on one machine over time.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use tokenfeed::{Config, ConfigBuilder, Dtype, Loader};

/// Any error ends a benchmark.
pub type Result<T = ()> = std::result::Result<T, tokenfeed::BoxError>;

/// The usual batch: 32 rows of 1024 ids.
pub const SHAPE: (usize, usize) = (32, 1024);
/// The end token of [`write_tokens`], and the largest.
pub const EOS: u16 = 50_256;

/// A fast generator of test data, with its state. It is a linear congruential generator.
pub struct Random(pub u64);

impl Random {
    /// A number below `bound`.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((u128::from(self.0) * u128::from(bound)) >> 64) as u64
    }
}

/// Writes `count` random `u16` tokens, with [`EOS`] about once in 600, and syncs them.
pub fn write_tokens(path: &Path, count: usize, seed: u64) -> Result {
    let (mut file, mut random) = (File::create(path)?, Random(seed));
    for start in (0..count).step_by(1 << 20) {
        let token = |_| if random.below(600) == 0 { EOS } else { random.below(EOS.into()) as u16 };
        let chunk: Vec<u16> = (start..count.min(start + (1 << 20))).map(token).collect();
        file.write_all(bytemuck::cast_slice(&chunk))?;
    }
    Ok(file.sync_all()?)
}

/// Settings for `u16` files at [`SHAPE`], with no source yet.
pub fn usual() -> ConfigBuilder {
    Config::builder().dtype(Dtype::U16).batch_size(SHAPE.0).seq_len(SHAPE.1).world_size(1)
}

/// How many ids `loader` delivers each second, measured over `time`.
pub fn speed(loader: &mut Loader, time: Duration) -> Result<f64> {
    let (started, mut ids) = (Instant::now(), 0);
    while started.elapsed() < time {
        for batch in loader.by_ref().take(16) {
            ids += std::hint::black_box(batch?.ids_slice()).len();
        }
    }
    Ok(ids as f64 / started.elapsed().as_secs_f64())
}

/// The middle one of `values`.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The name of something to measure, and a function that runs it once and returns its tokens per second.
pub type Case<'a> = (String, Box<dyn FnMut() -> Result<f64> + 'a>);

/// A case that measures a loader. The loader first runs for a while, so that page faults are not measured.
pub fn loader_case(name: &str, config: &Config) -> Result<Case<'static>> {
    let mut loader = Loader::open(config)?;
    speed(&mut loader, Duration::from_millis(500))?;
    Ok((name.to_owned(), Box::new(move || speed(&mut loader, TURN))))
}

/// How long a case runs at a time.
pub const TURN: Duration = Duration::from_millis(100);

/// Runs the cases in turn for `rounds` rounds. Prints each one's median speed, and its median ratio to
/// the first case in the same round.
pub fn compare(rounds: usize, mut cases: Vec<Case<'_>>) -> Result {
    let round = |_| cases.iter_mut().map(|(_, case)| case()).collect::<Result<Vec<_>>>();
    let rounds = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
    for (i, (name, _)) in cases.iter().enumerate() {
        let speed = median(rounds.iter().map(|round| round[i]));
        let ratio = median(rounds.iter().map(|round| round[i] / round[0]));
        println!("  {name:<52} {:>9.1} M tokens/s {ratio:>7.2}", speed / 1e6);
    }
    Ok(())
}

/// A field of `/proc/self/status`, such as `RssAnon`, in bytes.
pub fn memory(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.split_once(&format!("{field}:")).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(kib.ok_or("no such field")?.parse::<f64>()? * 1024.0)
}

/// Whether the part `name` should run: it was named on the command line, or none was.
pub fn is_chosen(name: &str) -> bool {
    let mut names = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).peekable();
    names.peek().is_none() || names.any(|chosen| chosen == name)
}

/// A temporary folder beside the benchmark's executable, because `/tmp` may be in memory and not on a disk.
pub fn folder() -> Result<tempfile::TempDir> {
    Ok(tempfile::tempdir_in(std::env::current_exe()?.parent().ok_or("the benchmark has no folder")?)?)
}

/// Drops a file's pages from the page cache. It must be synced and not mapped.
pub fn evict(path: &Path) -> Result {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::fadvise(File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?);
    #[cfg(not(target_os = "linux"))]
    Err(format!("{}: evicting a file needs Linux", path.display()).into())
}
