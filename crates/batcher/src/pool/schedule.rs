//! What the threads of a pool and its consumer share: the workers, and the rules for who fills which item.
//!
//! A *worker* is a share of the items, with its own state and its own bounded channel. It is usually run by the thread
//! with its number. While some threads sleep for want of cores (see `pace`), the others and the consumer run whichever
//! worker has the earliest item to fill. A worker is run by one of them at a time, and fills its items in order.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::{Mutex, MutexGuard};

use crate::error::{Error, Result};
use crate::pool::pace::BRIEF;
use crate::pool::producer::{Producer, Worker};
use crate::pool::spares::Spares;
use crate::pool::waiter::Waiter;

/// A filled item with the number of the thread that filled it, or the error that took its place.
pub(super) type Filled<P> = Result<(Box<<P as Producer>::Item>, usize)>;

/// The next index of a worker that has failed. No pool reaches it.
const NEVER: u64 = u64::MAX;

/// Keeps a value on cache lines of its own, so that writing it does not slow the readers of its neighbours.
#[repr(align(128))]
struct Alone<T>(T);

struct WorkerSlot<P: Producer> {
    /// The item that it fills next. It is written only with `state` locked.
    next: AtomicU64,
    /// A cached copy of the scheduler's `limit`, refreshed when `next` reaches it. The consumer raises the limit at every
    /// item, and would have to wait for its cache line if other cores read it as often.
    known_limit: AtomicU64,
    /// Made by the first fill, so that a panic in `new_state` is caught like any other.
    state: Mutex<Option<P::State>>,
    out: Sender<Filled<P>>,
}

/// The right to run a worker for one item.
struct Claim<'a, P: Producer> {
    slot: &'a WorkerSlot<P>,
    state: MutexGuard<'a, Option<P::State>>,
}

pub(super) struct Scheduler<P: Producer> {
    pub producer: Arc<P>,
    pub worker: Worker,
    pub spares: Spares<P::Item>,
    slots: Vec<Alone<WorkerSlot<P>>>,
    /// For each thread, whether it has to be woken to see new work.
    is_asleep: Vec<Alone<AtomicBool>>,
    /// Only items below this may be filled, so that no channel is ever full.
    limit: Alone<AtomicU64>,
    /// Only the threads with lower numbers run.
    running: AtomicUsize,
    /// The microseconds that all fills took which were not brief, if they are timed.
    stalled: Option<AtomicU64>,
}

impl<P: Producer> Scheduler<P> {
    /// `outs` has each worker's first index and channel. `in_use` is as for [`Spares::new`].
    pub fn new(
        producer: Arc<P>,
        outs: Vec<(u64, Sender<Filled<P>>)>,
        in_use: usize,
        times_fills: bool,
    ) -> Self {
        let count = outs.len();
        let slot = |(first, out): (u64, _)| {
            Alone(WorkerSlot { next: first.into(), known_limit: 0.into(), state: Mutex::new(None), out })
        };
        Self {
            producer,
            worker: Worker { stride: count as u64, stop: Arc::default(), has_delivered: Arc::default() },
            // The consumer counts as the last thread.
            spares: Spares::new(count + 1, in_use),
            slots: outs.into_iter().map(slot).collect(),
            is_asleep: (0..count).map(|_| Alone(false.into())).collect(),
            limit: Alone(0.into()),
            running: count.into(),
            stalled: times_fills.then(AtomicU64::default),
        }
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.0.store(limit, SeqCst);
    }

    /// Says whether that is a change.
    pub fn set_running(&self, running: usize) -> bool {
        self.running.load(Relaxed) != running && self.running.swap(running, SeqCst) != running
    }

    pub fn stalled(&self) -> Duration {
        Duration::from_micros(self.stalled.as_ref().map_or(0, |micros| micros.load(Relaxed)))
    }

    /// Whether `thread` needs an `unpark` now. It says so once for each sleep.
    pub fn needs_waking(&self, thread: usize) -> bool {
        let is_asleep = &self.is_asleep[thread].0;
        is_asleep.load(SeqCst) && is_asleep.swap(false, SeqCst)
    }

    /// Fills the earliest item that no thread is filling, on the consumer's thread. Says whether there was one.
    pub fn fill_for_consumer(&self) -> bool {
        self.claim_earliest().map(|claim| self.fill(claim, self.slots.len())).is_some()
    }

    /// The body of thread number `thread`.
    pub fn run(&self, thread: usize) {
        let (mut waiter, is_asleep) = (Waiter::default(), &self.is_asleep[thread].0);
        let is_idle = || !self.worker.stop.load(SeqCst) && self.choose(thread).is_none();
        while !self.worker.is_stopping() {
            if let Some(slot) = self.choose(thread) {
                self.claim(slot).into_iter().for_each(|claim| self.fill(claim, thread));
                continue;
            }
            let sleep = || {
                is_asleep.store(true, SeqCst);
                if is_idle() {
                    thread::park();
                }
                is_asleep.store(false, SeqCst);
            };
            if thread < self.running.load(Relaxed) { waiter.wait(is_idle, sleep) } else { sleep() }
        }
    }

    /// The worker that `thread` should run now, if there is one.
    fn choose(&self, thread: usize) -> Option<&WorkerSlot<P>> {
        match self.running.load(SeqCst) {
            running if running == self.slots.len() => {
                Some(&self.slots[thread].0).filter(|slot| self.has_room(slot))
            }
            running if thread < running => self.earliest(),
            _ => None,
        }
    }

    fn has_room(&self, slot: &WorkerSlot<P>) -> bool {
        let next = slot.next.load(SeqCst);
        if next < slot.known_limit.load(Relaxed) {
            return true;
        }
        let limit = self.limit.0.load(SeqCst);
        if next < limit {
            slot.known_limit.store(limit, Relaxed);
        }
        next < limit
    }

    /// Of the workers that nobody is running, the one with the earliest item that may be filled.
    fn earliest(&self) -> Option<&WorkerSlot<P>> {
        let free = self.slots.iter().map(|slot| &slot.0).filter(|slot| !slot.state.is_locked());
        free.min_by_key(|slot| slot.next.load(Relaxed)).filter(|slot| self.has_room(slot))
    }

    fn claim_earliest(&self) -> Option<Claim<'_, P>> {
        let slot = self.earliest()?;
        Some(Claim { slot, state: slot.state.try_lock()? }).filter(|_| self.has_room(slot))
    }

    /// While every thread runs, each waits for its own worker. Another may still be finishing an item of it.
    fn claim<'a>(&self, slot: &'a WorkerSlot<P>) -> Option<Claim<'a, P>> {
        let all_run = self.running.load(Relaxed) == self.slots.len();
        let state = if all_run { slot.state.lock() } else { slot.state.try_lock()? };
        Some(Claim { slot, state }).filter(|_| self.has_room(slot))
    }

    fn fill(&self, Claim { slot, mut state }: Claim<'_, P>, thread: usize) {
        let (index, started) = (slot.next.load(Relaxed), self.stalled.is_some().then(Instant::now));
        let filled = self.fill_item(index, &mut state, thread);
        if let Some((stalled, time)) = self.stalled.as_ref().zip(started.map(|started| started.elapsed()))
            && time >= BRIEF
        {
            stalled.fetch_add(time.as_micros() as u64, Relaxed);
        }
        // A worker stops at its first error, so state that a panic left half changed is never used again.
        slot.next
            .store(if filled.is_ok() { index.saturating_add(self.worker.stride) } else { NEVER }, SeqCst);
        // It fails only if the pool is gone.
        let _ = slot.out.send(filled);
    }

    /// Fills item `index` with the `state` of its worker, on thread number `thread`.
    pub fn fill_item(&self, index: u64, state: &mut Option<P::State>, thread: usize) -> Filled<P> {
        let producer = &*self.producer;
        let attempt = catch_unwind(AssertUnwindSafe(|| {
            let mut item = self.spares.take(thread).unwrap_or_else(|| Box::new(producer.new_item()));
            let state = state.get_or_insert_with(|| producer.new_state(&self.worker));
            producer.fill(index, &mut item, state).map(|()| item)
        }));
        let error = match attempt {
            Ok(Ok(item)) => return Ok((item, thread)),
            Ok(Err(cause)) => match cause.downcast::<Error>() {
                Ok(our_own) => *our_own,
                Err(cause) => Error::Worker { step: index, cause },
            },
            Err(panic) => Error::Panic { step: index, message: panic_message(&*panic).to_owned() },
        };
        tracing::debug!(index, %error, "failed");
        Err(error)
    }
}

fn panic_message(panic: &dyn Any) -> &str {
    let literal = panic.downcast_ref::<&str>().copied();
    literal.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}
