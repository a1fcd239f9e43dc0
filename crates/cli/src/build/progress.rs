//! Shows a build's events on stderr: a bar on a terminal, and plain lines elsewhere.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressStyle};
use tokenfeed::build::{Event, Progress};

use crate::output::{count, plain};

/// Bad records that are shown one by one. The summary counts all.
const SHOWN_RECORDS: u64 = 100;
const BAR_STEPS: u64 = 1000;

pub struct Reporter {
    bar: ProgressBar,
    token_limit: Option<u64>,
    /// The first progress of this run, so that work from an earlier one does not count as speed.
    first: Option<(Instant, Progress)>,
    next_update: Instant,
    skipped: u64,
}

impl Reporter {
    pub fn new(token_limit: Option<u64>) -> Self {
        let bar = ProgressBar::new(BAR_STEPS);
        let wait = if bar.is_hidden() { Duration::from_secs(1) } else { Duration::ZERO };
        Self { bar, token_limit, first: None, next_update: Instant::now() + wait, skipped: 0 }
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Progress(progress) => self.update(progress),
            Event::Note(note) => self.line(&format!("note: {note}")),
            Event::Skipped(record) => {
                self.skipped += 1;
                if self.skipped <= SHOWN_RECORDS {
                    self.line(&format!("skipped {record}"));
                } else if self.skipped == SHOWN_RECORDS + 1 {
                    self.line("further bad records are only counted");
                }
            }
            // A warning is also a `tracing` event, and is printed as that.
            _ => {}
        }
    }

    fn line(&self, line: &str) {
        // A closed stderr must not end a build.
        self.bar.suspend(|| _ = writeln!(io::stderr(), "{}", plain(line)));
    }

    fn update(&mut self, progress: Progress) {
        let now = Instant::now();
        // While earlier work is passed over, no tokens are counted.
        if self.first.is_none_or(|(_, first)| first.tokens == 0) {
            self.first = Some((now, progress));
        }
        let Some((start, first)) = self.first.filter(|_| now >= self.next_update) else { return };
        let (done, status) = status(&first, &progress, now - start, self.token_limit);
        if self.bar.is_hidden() {
            self.line(&status);
            // Often at first, and then seldom enough for a log of hours.
            self.next_update = now + (now - start).clamp(Duration::from_secs(1), Duration::from_secs(30));
            return;
        }
        let template = if done.is_some() { "{bar:20} {wide_msg}" } else { "{wide_msg}" };
        self.bar.set_style(
            ProgressStyle::with_template(template).expect("a valid template").progress_chars("#>-"),
        );
        self.bar.set_position((done.unwrap_or(0.0) * BAR_STEPS as f64) as u64);
        self.bar.set_message(status);
        self.next_update = now + Duration::from_millis(100);
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The share that is done, where the end is known, and a line that describes it.
fn status(
    first: &Progress,
    now: &Progress,
    elapsed: Duration,
    token_limit: Option<u64>,
) -> (Option<f64>, String) {
    let share = |progress: &Progress| {
        let of = |count: u64, total: u64| (count as f64 / total.max(1) as f64).min(1.0);
        let shares = [
            progress.total_bytes.map(|total| of(progress.bytes, total)),
            token_limit.map(|limit| of(progress.tokens, limit)),
        ];
        shares.into_iter().flatten().reduce(f64::max)
    };
    let (done, seconds) = (share(now), elapsed.as_secs_f64());
    let mut parts: Vec<_> = done.map(|done| format!("{:.0}%", (done * 100.0).floor())).into_iter().collect();
    parts.push(format!("{} tokens", count(now.tokens)));
    if seconds > 0.0 {
        parts.push(format!(
            "{}/s",
            HumanBytes((now.bytes.saturating_sub(first.bytes) as f64 / seconds) as u64)
        ));
    }
    let left = done.zip(share(first)).map(|(done, before)| seconds * (1.0 - done) / (done - before));
    if let Some(Ok(left)) = left.filter(|&left| left < 1e9).map(Duration::try_from_secs_f64) {
        parts.push(format!("{} left", HumanDuration(left)));
    }
    (done, parts.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(bytes: u64, total_bytes: Option<u64>) -> Progress {
        let mut progress = Progress::default();
        (progress.bytes, progress.total_bytes, progress.tokens) = (bytes, total_bytes, bytes);
        progress
    }

    #[test]
    fn rate_and_time_left_count_only_this_run_and_heed_the_token_limit() {
        let line =
            |total, limit| status(&at(1000, total), &at(2000, total), Duration::from_secs(10), limit).1;
        assert_eq!(line(Some(4000), None), "50%, 2,000 tokens, 100 B/s, 20 seconds left");
        assert_eq!(line(Some(1 << 40), Some(2500)), "80%, 2,000 tokens, 100 B/s, 5 seconds left");
        assert_eq!(line(None, None), "2,000 tokens, 100 B/s");
    }
}
