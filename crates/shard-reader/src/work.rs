//! Long work: spreading it over threads, and telling the user how far it has come.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Result;

/// Items in one round of [`try_extend`].
const ROUND: usize = 4096;

/// Work that is over sooner stays on the calling thread.
const QUICK: Duration = Duration::from_millis(2);

/// Maps `items`, with their numbers, in order on up to `threads` threads.
pub(crate) fn map<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    f: impl Fn(usize, T) -> R + Sync,
) -> Vec<R> {
    let helpers = threads.min(items.len()).saturating_sub(1);
    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.into_iter().enumerate().zip(&mut results));
    let work = || {
        loop {
            let Some(((number, item), result)) = queue.lock().next() else { return };
            *result = Some(f(number, item));
        }
    };
    std::thread::scope(|scope| {
        // Where no thread can be had, the others do its share.
        let thread = || std::thread::Builder::new().name("tokenfeed-open".into());
        let (_working, done) = mpsc::channel::<()>();
        if helpers > 0 {
            let _ = thread().spawn_scoped(scope, move || {
                if done.recv_timeout(QUICK) == Err(RecvTimeoutError::Timeout) {
                    (1..helpers).for_each(|_| _ = thread().spawn_scoped(scope, work));
                    work();
                }
            });
        }
        work();
    });
    results.into_iter().map(|result| result.expect("every item was mapped")).collect()
}

/// Like [`map`], but it stops soon after a failure, and gives the first item's that failed.
///
/// It works in rounds, so that `items` shrinks as `out` grows, and the results are never held twice.
pub(crate) fn try_extend<T: Send, R: Send>(
    out: &mut impl Extend<R>,
    mut items: Vec<T>,
    threads: usize,
    f: impl Fn(usize, T) -> Result<R> + Sync,
) -> Result<()> {
    let (total, first_failure) = (items.len(), AtomicUsize::new(usize::MAX));
    items.reverse();
    while !items.is_empty() {
        let done = total - items.len();
        let round = items.drain(items.len().saturating_sub(ROUND)..).rev().collect();
        items.shrink_to_fit();
        let results = map(round, threads, |number, item| {
            let is_wanted = number < first_failure.load(Relaxed);
            is_wanted
                .then(|| f(done + number, item).inspect_err(|_| _ = first_failure.fetch_min(number, Relaxed)))
        });
        for result in results.into_iter().flatten() {
            out.extend([result?]);
        }
    }
    Ok(())
}

/// Reports long work at most once a second, and work under a second not at all.
pub(crate) struct Progress {
    last_report: Mutex<Instant>,
}

impl Progress {
    pub fn new() -> Self {
        Self { last_report: Mutex::new(Instant::now()) }
    }

    pub fn report(&self, message: impl FnOnce() -> String) {
        let mut last_report = self.last_report.lock();
        if last_report.elapsed() >= Duration::from_secs(1) {
            *last_report = Instant::now();
            tracing::info!(target: "tokenfeed::progress", "{}", message());
        }
    }
}

pub(crate) fn percent(done: u64, total: u64) -> u128 {
    u128::from(done) * 100 / u128::from(total.max(1))
}
