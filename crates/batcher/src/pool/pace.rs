//! Decides how many threads run, from how quickly items pass.
//!
//! When fills are brief and the consumer takes items as fast as they come, only the CPU limits the speed. More
//! running threads than cores then just add context switches, and push each other's items out of the CPU's cache. So
//! the surplus threads sleep, and the consumer fills items itself rather than wait.
//!
//! When fills block, as on a slow disk, every thread is needed to overlap the waits. A pool starts that way, and goes
//! back to it as soon as fills have stalled. It also stays that way under a real trainer, whose steps are slow.

use std::time::{Duration, Instant};

/// A fill, or a wait, is brief if it is shorter than this.
pub(super) const BRIEF: Duration = Duration::from_micros(400);
/// Fills have stalled if those of one period that were not brief took this long in all.
pub(super) const STALL: Duration = Duration::from_millis(2);
/// The pace is judged after this many items.
const PERIOD: u32 = 128;

/// The consumer's view of the current period.
pub(super) struct Pace {
    threads: usize,
    cores: usize,
    started: Instant,
    items: u32,
    /// The time of all long fills before this period.
    stalled_before: Duration,
    has_timed_wait: bool,
    /// How many of the threads should run.
    pub running: usize,
    pub consumer_fills: bool,
}

impl Pace {
    pub fn new(threads: usize, cores: usize) -> Self {
        Self {
            threads,
            cores,
            started: Instant::now(),
            items: 0,
            stalled_before: Duration::ZERO,
            has_timed_wait: false,
            running: threads,
            consumer_fills: false,
        }
    }

    /// Whether the threads and the consumer together are more than the cores. If not, nothing ever changes.
    pub fn lacks_cores(&self) -> bool {
        self.threads >= self.cores
    }

    /// A consumer that waits with a timeout never fills, since a fill could outlast it. Its core then goes to a thread.
    pub fn note_timed_wait(&mut self) {
        self.has_timed_wait = true;
    }

    /// Lets every thread run, for a period at least. `stalled` is the time of all long fills so far.
    pub fn note_stall(&mut self, stalled: Duration) {
        *self = Self { stalled_before: stalled, ..Self::new(self.threads, self.cores) };
    }

    /// Notes a stall if the long fills of this period add up to one.
    pub fn note_fills(&mut self, stalled: Duration) {
        if stalled >= self.stalled_before + STALL {
            self.note_stall(stalled);
        }
    }

    /// Counts a delivered item.
    pub fn note_item(&mut self, stalled: Duration) {
        self.items += 1;
        self.note_fills(stalled);
        if self.items == PERIOD {
            let (is_quick, can_fill) = (self.started.elapsed() < PERIOD * BRIEF, !self.has_timed_wait);
            self.note_stall(stalled);
            if is_quick {
                self.consumer_fills = can_fill;
                self.running = (self.cores - usize::from(can_fill)).clamp(1, self.threads);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The state after a whole period, which is made to look quick or slow.
    fn after_period(pace: &mut Pace, is_quick: bool) -> (usize, bool) {
        pace.started = if is_quick { Instant::now() + 3600 * STALL } else { Instant::now() - PERIOD * BRIEF };
        (0..PERIOD).for_each(|_| pace.note_item(pace.stalled_before));
        (pace.running, pace.consumer_fills)
    }

    #[test]
    fn threads_sleep_only_while_items_pass_quickly_and_no_fill_stalls() {
        let mut pace = Pace::new(16, 4);
        assert_eq!(after_period(&mut pace, false), (16, false));
        assert_eq!(after_period(&mut pace, true), (3, true));
        pace.note_item(STALL / 2);
        assert_eq!(pace.running, 3);
        pace.note_item(STALL);
        assert_eq!((pace.running, pace.consumer_fills), (16, false));
        pace.note_timed_wait();
        assert_eq!(after_period(&mut pace, true), (4, false));
        assert_eq!(after_period(&mut Pace::new(2, 1), true), (1, true));
    }
}
