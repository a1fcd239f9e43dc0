//! Long work: spreading it over threads, and telling the user how far it has come.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Maps `items`, with their numbers, in order on up to `threads` threads. Work that proves quick starts none.
pub(crate) fn map<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    f: impl Fn(usize, T) -> R + Sync,
) -> Vec<R> {
    let start = Instant::now();
    let mut results = Vec::with_capacity(items.len());
    let mut items = items.into_iter().enumerate();
    while items.len() == 1 || threads <= 1 || start.elapsed() < Duration::from_millis(2) {
        let Some((number, item)) = items.next() else { return results };
        results.push(f(number, item));
    }
    let helpers = threads.min(items.len()).saturating_sub(1);
    let mut slots: Vec<Option<R>> = (0..items.len()).map(|_| None).collect();
    let queue = Mutex::new(items.zip(&mut slots));
    let work = || {
        loop {
            let Some(((number, item), slot)) = queue.lock().next() else { return };
            *slot = Some(f(number, item));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..helpers {
            // Where no thread can be had, the others do its share.
            let _ = std::thread::Builder::new().name("tokenfeed-open".into()).spawn_scoped(scope, work);
        }
        work();
    });
    results.extend(slots.into_iter().flatten());
    results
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
