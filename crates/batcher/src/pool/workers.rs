//! The consumer's side of a pool's threads and channels. Every seek stops them and starts new ones.

use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};

use crate::error::{Error, Result};
use crate::pool::lease::Lease;
use crate::pool::pace::{Pace, STALL};
use crate::pool::producer::Producer;
use crate::pool::schedule::{Filled, Scheduler};
use crate::pool::waiter::Waiter;

/// The cores that this process may use.
static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// The running workers of a pool. Dropping it stops and joins their threads.
pub(super) struct Workers<P: Producer> {
    scheduler: Arc<Scheduler<P>>,
    /// One for each worker.
    channels: Vec<Receiver<Filled<P>>>,
    /// Empty if the consumer fills each item when it asks for it.
    threads: Vec<JoinHandle<()>>,
    /// The state of the only worker, in that case.
    inline_state: Option<P::State>,
    /// The next item, if `wait` has already taken it out of its channel.
    received: Option<Filled<P>>,
    prefetch: usize,
    end: u64,
    pace: Pace,
    waiter: Waiter,
}

impl<P: Producer> Workers<P> {
    pub fn start(producer: &Arc<P>, items: Range<u64>, threads: usize, prefetch: usize) -> Result<Self> {
        let (stride, pace) = (threads.max(1) as u64, Pace::new(threads, *CORES));
        // Beside a full queue, a worker may have filled one more item.
        let (outs, channels) = (0..stride)
            .map(|number| {
                let first = items.start.saturating_add((number + stride - items.start % stride) % stride);
                let (out, channel) = bounded(prefetch + 1);
                ((first, out), channel)
            })
            .unzip();
        let in_use = threads * (prefetch + 1) + 1;
        let mut workers = Self {
            scheduler: Arc::new(Scheduler::new(Arc::clone(producer), outs, in_use, pace.lacks_cores())),
            channels,
            threads: Vec::new(),
            inline_state: None,
            received: None,
            prefetch,
            end: items.end,
            pace,
            waiter: Waiter::default(),
        };
        workers.allow_items_after(items.start);
        for number in 0..threads {
            let (scheduler, span) = (Arc::clone(&workers.scheduler), tracing::debug_span!("worker", number));
            let thread = thread::Builder::new()
                .name(format!("tokenfeed-{number}"))
                .spawn(move || span.in_scope(|| scheduler.run(number)));
            workers.threads.push(thread.map_err(|cause| {
                let problem =
                    format!("cannot start thread {} of {threads}: {cause}; lower workers", number + 1);
                Error::setting("workers", problem)
            })?);
        }
        tracing::debug!(from = items.start, workers = threads, prefetch, "started the workers");
        Ok(workers)
    }

    /// Lets the workers fill their queues, given that `next` is the next item to deliver.
    fn allow_items_after(&self, next: u64) {
        let ahead = self.channels.len() * (self.prefetch + 1);
        self.scheduler.set_limit(next.saturating_add(ahead as u64).min(self.end));
    }

    /// The number of the worker that fills item `index`.
    fn worker_of(&self, index: u64) -> usize {
        (index % self.channels.len() as u64) as usize
    }

    /// Whether `take` would return item `index`, which is the next one, without waiting for a thread.
    pub fn is_ready(&self, index: u64) -> bool {
        self.threads.is_empty() || self.received.is_some() || !self.channels[self.worker_of(index)].is_empty()
    }

    /// Waits at most `timeout` for item `index`, and says whether `take` would now return at once.
    pub fn wait(&mut self, index: u64, timeout: Duration) -> bool {
        self.pace.note_timed_wait();
        if !self.is_ready(index) {
            self.received = self.receive(index, timeout);
        }
        self.is_ready(index)
    }

    fn receive(&mut self, index: u64, mut timeout: Duration) -> Option<Filled<P>> {
        let worker = self.worker_of(index);
        // A long wait means that a fill has stalled, and that the sleeping threads are needed.
        if self.pace.running < self.threads.len() && timeout > STALL {
            if let Some(filled) = self.waiter.recv(&self.channels[worker], STALL) {
                return Some(filled);
            }
            timeout -= STALL;
            self.pace.note_stall(self.scheduler.stalled());
            self.apply_pace();
        }
        self.waiter.recv(&self.channels[worker], timeout)
    }

    /// Takes item `index`, which is the next one, and waits for it if necessary.
    pub fn take(&mut self, index: u64) -> Result<Lease<P::Item>> {
        let (item, thread) = if self.threads.is_empty() {
            self.scheduler.fill_item(index, &mut self.inline_state, 0)
        } else {
            self.take_from_channel(index)
        }?;
        // Every worker reads this flag at every fill. Writing it only once keeps it in their CPU caches.
        let has_delivered = &self.scheduler.worker.has_delivered;
        if !has_delivered.load(Relaxed) {
            has_delivered.store(true, Relaxed);
        }
        Ok(Lease::new(item, index, self.scheduler.spares.stack_of(thread)))
    }

    fn take_from_channel(&mut self, index: u64) -> Filled<P> {
        while self.pace.consumer_fills && !self.is_ready(index) && self.scheduler.fill_for_consumer() {
            // A thread may have gone to sleep because that worker was taken.
            self.wake(0);
            self.pace.note_fills(self.scheduler.stalled());
            self.apply_pace();
        }
        let filled = self.received.take().or_else(|| self.receive(index, Duration::MAX));
        self.allow_items_after(index + 1);
        if self.pace.lacks_cores() {
            self.pace.note_item(self.scheduler.stalled());
            self.apply_pace();
        }
        self.wake(self.worker_of(index) % self.pace.running);
        filled.expect("the scheduler keeps every channel open")
    }

    fn apply_pace(&self) {
        if self.scheduler.set_running(self.pace.running) {
            (0..self.pace.running).for_each(|thread| self.wake(thread));
        }
    }

    fn wake(&self, thread: usize) {
        if self.scheduler.needs_waking(thread) {
            self.threads[thread].thread().unpark();
        }
    }

    pub fn queued(&self) -> usize {
        let queued = self.channels.iter().map(|channel| channel.len().min(self.prefetch));
        queued.sum::<usize>() + usize::from(self.received.is_some())
    }
}

impl<P: Producer> Drop for Workers<P> {
    fn drop(&mut self) {
        self.scheduler.worker.stop.store(true, SeqCst);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        for thread in self.threads.drain(..) {
            // A panic in a fill was caught and reported. One in a destructor has no caller left to tell.
            let _ = thread.join();
        }
    }
}
