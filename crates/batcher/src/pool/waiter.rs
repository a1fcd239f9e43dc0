//! How a thread waits for an item, or for room: by yielding first, or by sleeping at once.
//!
//! When the loader runs at full speed, items pass so quickly that waking a sleeping thread for each one
//! would cost as much as filling it. So while a thread's waits are brief, it calls `yield_now` a few times
//! before it sleeps, which lets the thread that it waits for run.
//!
//! Under a real trainer the waits are long, and yielding only wastes CPU time. On a busy machine
//! `yield_now` gives the core to an unrelated process. So after one long wait we stop yielding and sleep at
//! once.

use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, never, select_biased};

use crate::pool::pace::BRIEF;

/// After a long wait, this many brief waits must pass before the thread yields again.
const BRIEF_WAITS_TO_RECOVER: u32 = 32;
/// When nothing else wants the core, this many yields take a few microseconds.
const MAX_YIELDS: usize = 32;

/// Waits for one thread, and remembers how long its recent waits were.
#[derive(Default)]
pub(super) struct Waiter {
    /// The thread yields only while this is 0.
    brief_waits_needed: u32,
}

impl Waiter {
    /// `None` if nothing comes in time.
    pub fn recv<T>(&mut self, channel: &Receiver<T>, timeout: Duration) -> Option<T> {
        // A channel's own `recv` spins before it sleeps. A `select` with two arms does not, which is the only reason
        // for the arm on `never()`.
        let block = || {
            select_biased! {
                recv(channel) -> item => item.ok(),
                recv(never::<()>()) -> _ => None,
                default(timeout) => None,
            }
        };
        self.wait(|| channel.is_empty(), || channel.try_recv().ok().or_else(block))
    }

    /// Calls `block`, but first yields for a moment while `is_blocked`.
    pub fn wait<R>(&mut self, is_blocked: impl Fn() -> bool, block: impl FnOnce() -> R) -> R {
        if !is_blocked() {
            return block();
        }
        let started = Instant::now();
        if self.brief_waits_needed == 0 {
            for _ in 0..MAX_YIELDS {
                if !is_blocked() || started.elapsed() >= BRIEF {
                    break;
                }
                thread::yield_now();
            }
        }
        let result = block();
        self.brief_waits_needed = if started.elapsed() < BRIEF {
            self.brief_waits_needed.saturating_sub(1)
        } else {
            BRIEF_WAITS_TO_RECOVER
        };
        result
    }
}
