//! How a thread waits for its channel.
//!
//! It sleeps, unless its recent waits were all brief: then items pass so quickly that waking a thread for
//! each would cost as much as filling it, and it first offers its core to the thread that it waits for.
//! Under a real trainer a worker's waits are long, and so are anyone's on a crowded machine, where an
//! offered core would go to a stranger.

use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, never, select_biased};

const BRIEF: Duration = Duration::from_micros(400);
/// The brief waits in a row that it takes to forget a long one.
const MEMORY: u32 = 32;
/// Some microseconds' worth when nothing else wants the core.
const YIELDS: usize = 32;

/// One thread's end of its channels. The second arm of each `select` keeps the channel from spinning
/// before it sleeps, as its plain `send` and `recv` do.
#[derive(Default)]
pub(super) struct Waiter {
    wariness: u32,
}

impl Waiter {
    /// Says whether the receiver is still there.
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
        if self.wariness == 0 {
            (0..YIELDS)
                .take_while(|_| is_blocked() && started.elapsed() < BRIEF)
                .for_each(|_| thread::yield_now());
        }
        let result = block();
        self.wariness = if started.elapsed() < BRIEF { self.wariness.saturating_sub(1) } else { MEMORY };
        result
    }
}
