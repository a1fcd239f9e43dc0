//! The threads and channels behind a pool, from one start or seek to the next.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use super::waiter::Waiter;
use super::{Lease, Producer};
use crate::{Error, Result};

/// What a [`Producer`] may know of the worker that it runs on.
#[derive(Clone, Debug)]
pub struct Worker {
    stride: u64,
    pub(crate) stop: Arc<AtomicBool>,
    /// Set once the consumer has taken an item.
    pub(crate) under_way: Arc<AtomicBool>,
}

impl Worker {
    /// From the index of one of its items to the next, for reading ahead.
    pub fn stride(&self) -> u64 {
        self.stride
    }

    /// Whether its items are no longer wanted, so that a slow fill may give up.
    pub fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

type Filled<P> = Result<Box<<P as Producer>::Item>>;

/// What fills items, on a worker's thread or the consumer's.
struct Bench<P: Producer> {
    worker: Worker,
    state: Option<P::State>,
    spares: Receiver<Box<P::Item>>,
}

impl<P: Producer> Bench<P> {
    fn fill(&mut self, producer: &P, index: u64) -> Filled<P> {
        // Nothing that a panic may have left half done is used again: the crew stops at an error.
        let attempt = catch_unwind(AssertUnwindSafe(|| {
            let mut item = self.spares.try_recv().unwrap_or_else(|_| Box::new(producer.new_item()));
            let state = self.state.get_or_insert_with(|| producer.new_state(&self.worker));
            producer.fill(index, &mut item, state).map(|()| item)
        }));
        match attempt {
            Ok(Ok(item)) => Ok(item),
            Ok(Err(cause)) => {
                Err(cause.downcast().map_or_else(|cause| Error::Worker { step: index, cause }, |ours| *ours))
            }
            Err(panic) => {
                let text = panic
                    .downcast_ref::<&str>()
                    .copied()
                    .or(panic.downcast_ref::<String>().map(String::as_str));
                Err(Error::Panic { step: index, message: text.unwrap_or("no message").to_owned() })
            }
        }
    }

    fn work(mut self, producer: &P, items: impl Iterator<Item = u64>, out: &Sender<Filled<P>>) {
        let mut waiter = Waiter::default();
        for index in items {
            if self.worker.is_stopping() {
                break;
            }
            let filled = self.fill(producer, index);
            let failed =
                filled.as_ref().inspect_err(|error| tracing::debug!(index, %error, "failed")).is_err();
            if !waiter.send(out, filled) || failed {
                break;
            }
        }
    }
}

enum Supply<P: Producer> {
    Inline(Bench<P>),
    /// With the item that `wait` has already taken from the channel.
    Thread(Receiver<Filled<P>>, Option<Filled<P>>),
}

struct Lane<P: Producer> {
    supply: Supply<P>,
    home: Sender<Box<P::Item>>,
}

pub(super) struct Crew<P: Producer> {
    lanes: Vec<Lane<P>>,
    threads: Vec<JoinHandle<()>>,
    shared: Worker,
    waiter: Waiter,
}

impl<P: Producer> Crew<P> {
    pub fn start(producer: &Arc<P>, items: Range<u64>, workers: usize, prefetch: usize) -> Result<Self> {
        let stride = workers.max(1) as u64;
        let shared = Worker { stride, stop: Arc::default(), under_way: Arc::default() };
        let mut crew = Self { lanes: Vec::new(), threads: Vec::new(), shared, waiter: Waiter::default() };
        for number in 0..stride {
            // Room for all that circulate: the queue, one being filled, and two with the consumer.
            let (home, spares) = bounded(prefetch + 3);
            let bench = Bench { worker: crew.shared.clone(), state: None, spares };
            if workers == 0 {
                crew.lanes.push(Lane { supply: Supply::Inline(bench), home });
                break;
            }
            let (out, filled) = bounded(prefetch);
            let first = items.start.saturating_add((number + stride - items.start % stride) % stride);
            let (own, producer) = ((first..items.end).step_by(workers), Arc::clone(producer));
            let span = tracing::debug_span!("worker", number);
            let work = move || span.in_scope(|| bench.work(&producer, own, &out));
            let thread = thread::Builder::new().name(format!("tokenfeed-{number}")).spawn(work);
            let problem =
                |cause| format!("cannot start thread {} of {workers}: {cause}; lower workers", number + 1);
            crew.threads.push(thread.map_err(|cause| Error::setting("workers", problem(cause)))?);
            crew.lanes.push(Lane { supply: Supply::Thread(filled, None), home });
        }
        tracing::debug!(from = items.start, workers, prefetch, "started the workers");
        Ok(crew)
    }

    fn lane(&self, index: u64) -> usize {
        (index % self.shared.stride) as usize
    }

    pub fn is_ready(&self, index: u64) -> bool {
        match &self.lanes[self.lane(index)].supply {
            Supply::Inline(_) => true,
            Supply::Thread(filled, held) => held.is_some() || !filled.is_empty(),
        }
    }

    pub fn wait(&mut self, index: u64, timeout: Duration) -> bool {
        let lane = self.lane(index);
        if let Supply::Thread(filled, held @ None) = &mut self.lanes[lane].supply {
            match self.waiter.recv(filled, timeout) {
                Ok(item) => *held = Some(item),
                Err(error) => return error == RecvTimeoutError::Disconnected,
            }
        }
        true
    }

    pub fn take(&mut self, producer: &P, index: u64) -> Result<Lease<P::Item>> {
        let lane = self.lane(index);
        let lane = &mut self.lanes[lane];
        let item = match &mut lane.supply {
            Supply::Inline(bench) => bench.fill(producer, index),
            Supply::Thread(filled, held) => {
                held.take().or_else(|| self.waiter.recv(filled, Duration::MAX).ok()).unwrap_or_else(|| {
                    Err(Error::Panic { step: index, message: "its thread ended early".into() })
                })
            }
        }?;
        let lease = Lease { item: Some(item), home: Some(lane.home.clone()), index };
        // Written only once, so that the line stays shared in the workers' caches.
        if !self.shared.under_way.load(Ordering::Relaxed) {
            self.shared.under_way.store(true, Ordering::Relaxed);
        }
        Ok(lease)
    }

    pub fn queued(&self) -> usize {
        let queued = |lane: &Lane<P>| match &lane.supply {
            Supply::Inline(_) => 0,
            Supply::Thread(filled, held) => filled.len() + usize::from(held.is_some()),
        };
        self.lanes.iter().map(queued).sum()
    }
}

impl<P: Producer> Drop for Crew<P> {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        // Closing the channels frees the workers that are blocked on a full one.
        self.lanes.clear();
        for thread in self.threads.drain(..) {
            // A panic in a fill was caught and reported; one in a destructor has nobody left to tell.
            let _ = thread.join();
        }
    }
}
