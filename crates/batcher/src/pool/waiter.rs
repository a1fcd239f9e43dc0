//! How a thread waits for its channel: by yielding first, or by sleeping at once.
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

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, never, select_biased};

/// A wait is brief if it is shorter than this.
const BRIEF: Duration = Duration::from_micros(400);
/// After a long wait, this many brief waits must pass before the thread yields again.
const BRIEF_WAITS_TO_RECOVER: u32 = 32;
/// When nothing else wants the core, this many yields take a few microseconds.
const MAX_YIELDS: usize = 32;

/// Sends and receives for one thread, and remembers how long its recent waits were.
///
/// A channel's own `send` and `recv` spin before they sleep. A `select` with two arms does not, which is the
/// only reason for the arms on `never()` below.
#[derive(Default)]
pub(super) struct Waiter {
    /// The thread yields only while this is 0.
    brief_waits_needed: u32,
}

impl Waiter {
    /// Returns false if the receiver is gone.
    pub fn send<T>(&mut self, channel: &Sender<T>, item: T) -> bool {
        self.wait(
            || channel.is_full(),
            || {
                select_biased! {
                    send(channel, item) -> result => result.is_ok(),
                    recv(never::<()>()) -> _ => false,
                }
            },
        )
    }

    pub fn recv<T>(&mut self, channel: &Receiver<T>, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.wait(
            || channel.is_empty(),
            || {
                channel.try_recv().or_else(|_| {
                    select_biased! {
                        recv(channel) -> result => result.map_err(RecvTimeoutError::from),
                        recv(never::<()>()) -> _ => Err(RecvTimeoutError::Timeout),
                        default(timeout) => Err(RecvTimeoutError::Timeout),
                    }
                })
            },
        )
    }

    fn wait<R>(&mut self, is_blocked: impl Fn() -> bool, block: impl FnOnce() -> R) -> R {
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
