//! Tells the user how far long work has come.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Reports long work at most once a second, and work under a second not at all.
#[derive(Debug)]
pub struct Progress {
    last_report: Mutex<Instant>,
}

impl Progress {
    /// Work that starts now.
    #[allow(clippy::new_without_default, reason = "it reads the clock")]
    pub fn new() -> Self {
        Self { last_report: Mutex::new(Instant::now()) }
    }

    /// Gives `message`, if a second has passed since the last.
    pub fn report(&self, message: impl FnOnce() -> String) {
        let mut last_report = self.last_report.lock();
        if last_report.elapsed() >= Duration::from_secs(1) {
            *last_report = Instant::now();
            tracing::info!(target: "tokenfeed::progress", "{}", message());
        }
    }
}

/// `done` in whole percent of `total`.
pub fn percent(done: u64, total: u64) -> u128 {
    u128::from(done) * 100 / u128::from(total.max(1))
}
