//! The threads and channels behind a pool. Every seek stops them and starts new ones.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use crate::error::{Error, Result};
use crate::pool::lease::Lease;
use crate::pool::producer::{Producer, Worker};
use crate::pool::waiter::Waiter;

/// A filled item, or the error that took its place.
type Filled<P> = Result<Box<<P as Producer>::Item>>;

/// Everything that one worker owns. It lives on the worker's thread, or on the consumer's if the pool has
/// no threads.
struct WorkerState<P: Producer> {
    worker: Worker,
    /// Made by the first fill, so that a panic in `new_state` is caught like any other.
    producer_state: Option<P::State>,
    /// Items that the consumer has finished with.
    spares: Receiver<Box<P::Item>>,
}

impl<P: Producer> WorkerState<P> {
    fn fill(&mut self, producer: &P, index: u64) -> Filled<P> {
        // A worker stops at its first error, so state that a panic left half changed is never used again.
        let attempt = catch_unwind(AssertUnwindSafe(|| {
            let mut item = self.spares.try_recv().unwrap_or_else(|_| Box::new(producer.new_item()));
            let state = self.producer_state.get_or_insert_with(|| producer.new_state(&self.worker));
            producer.fill(index, &mut item, state).map(|()| item)
        }));
        match attempt {
            Ok(Ok(item)) => Ok(item),
            Ok(Err(cause)) => match cause.downcast::<Error>() {
                Ok(our_own) => Err(*our_own),
                Err(cause) => Err(Error::Worker { step: index, cause }),
            },
            Err(panic) => Err(Error::Panic { step: index, message: panic_message(&*panic).to_owned() }),
        }
    }

    /// The body of a worker thread.
    fn run(mut self, producer: &P, indexes: impl Iterator<Item = u64>, out: &Sender<Filled<P>>) {
        let mut waiter = Waiter::default();
        for index in indexes {
            if self.worker.is_stopping() {
                break;
            }
            let filled = self.fill(producer, index);
            if let Err(error) = &filled {
                tracing::debug!(index, %error, "failed");
            }
            let has_failed = filled.is_err();
            if !waiter.send(out, filled) || has_failed {
                break;
            }
        }
    }
}

fn panic_message(panic: &dyn Any) -> &str {
    let literal = panic.downcast_ref::<&str>().copied();
    literal.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}

/// The consumer's connection to one worker.
struct WorkerQueue<P: Producer> {
    supply: Supply<P>,
    /// Leads to the worker's spare items.
    recycler: Sender<Box<P::Item>>,
}

enum Supply<P: Producer> {
    /// The pool has no threads, and the consumer fills each item when it asks for it.
    Inline(WorkerState<P>),
    Thread {
        channel: Receiver<Filled<P>>,
        /// The next item, if `wait` has already taken it out of the channel.
        received: Option<Filled<P>>,
    },
}

/// The running workers of a pool. Dropping it stops and joins them.
pub(super) struct Workers<P: Producer> {
    queues: Vec<WorkerQueue<P>>,
    threads: Vec<JoinHandle<()>>,
    /// Shares its flags with every worker.
    shared: Worker,
    waiter: Waiter,
}

impl<P: Producer> Workers<P> {
    pub fn start(producer: &Arc<P>, items: Range<u64>, threads: usize, prefetch: usize) -> Result<Self> {
        let stride = threads.max(1) as u64;
        let shared = Worker { stride, stop: Arc::default(), has_delivered: Arc::default() };
        let mut workers = Self { queues: Vec::new(), threads: Vec::new(), shared, waiter: Waiter::default() };
        for number in 0..stride {
            // Room for every item in circulation: the queue, one being filled, and two with the consumer.
            let (recycler, spares) = bounded(prefetch + 3);
            let state = WorkerState { worker: workers.shared.clone(), producer_state: None, spares };
            if threads == 0 {
                workers.queues.push(WorkerQueue { supply: Supply::Inline(state), recycler });
                break;
            }
            let first_index = items.start.saturating_add((number + stride - items.start % stride) % stride);
            let indexes = (first_index..items.end).step_by(threads);
            let (out, channel) = bounded(prefetch);
            let producer = Arc::clone(producer);
            let span = tracing::debug_span!("worker", number);
            let thread = thread::Builder::new()
                .name(format!("tokenfeed-{number}"))
                .spawn(move || span.in_scope(|| state.run(&producer, indexes, &out)));
            workers.threads.push(thread.map_err(|cause| {
                let problem =
                    format!("cannot start thread {} of {threads}: {cause}; lower workers", number + 1);
                Error::setting("workers", problem)
            })?);
            workers.queues.push(WorkerQueue { supply: Supply::Thread { channel, received: None }, recycler });
        }
        tracing::debug!(from = items.start, workers = threads, prefetch, "started the workers");
        Ok(workers)
    }

    /// The number of the worker that fills item `index`.
    fn worker_of(&self, index: u64) -> usize {
        (index % self.shared.stride) as usize
    }

    /// Whether `take` would return item `index`, which is the next one, without waiting for a thread.
    pub fn is_ready(&self, index: u64) -> bool {
        match &self.queues[self.worker_of(index)].supply {
            Supply::Inline(_) => true,
            Supply::Thread { channel, received } => received.is_some() || !channel.is_empty(),
        }
    }

    /// Waits at most `timeout` for item `index`, and says whether `take` would now return at once.
    pub fn wait(&mut self, index: u64, timeout: Duration) -> bool {
        let worker = self.worker_of(index);
        if let Supply::Thread { channel, received: received @ None } = &mut self.queues[worker].supply {
            match self.waiter.recv(channel, timeout) {
                Ok(item) => *received = Some(item),
                Err(error) => return error == RecvTimeoutError::Disconnected,
            }
        }
        true
    }

    /// Takes item `index`, which is the next one, and waits for it if necessary.
    pub fn take(&mut self, producer: &P, index: u64) -> Result<Lease<P::Item>> {
        let worker = self.worker_of(index);
        let queue = &mut self.queues[worker];
        let item = match &mut queue.supply {
            Supply::Inline(state) => state.fill(producer, index)?,
            Supply::Thread { channel, received } => {
                let filled = received.take().or_else(|| self.waiter.recv(channel, Duration::MAX).ok());
                filled
                    .ok_or_else(|| Error::Panic { step: index, message: "its thread ended early".into() })??
            }
        };
        // Every worker reads this flag at every fill. Writing it only once keeps it in their CPU caches.
        if !self.shared.has_delivered.load(Ordering::Relaxed) {
            self.shared.has_delivered.store(true, Ordering::Relaxed);
        }
        Ok(Lease::new(item, index, queue.recycler.clone()))
    }

    pub fn queued(&self) -> usize {
        let queued = |queue: &WorkerQueue<P>| match &queue.supply {
            Supply::Inline(_) => 0,
            Supply::Thread { channel, received } => channel.len() + usize::from(received.is_some()),
        };
        self.queues.iter().map(queued).sum()
    }
}

impl<P: Producer> Drop for Workers<P> {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        // Closing the channels wakes the workers that are blocked on a full one.
        self.queues.clear();
        for thread in self.threads.drain(..) {
            // A panic in a fill was caught and reported. One in a destructor has no caller left to tell.
            let _ = thread.join();
        }
    }
}
