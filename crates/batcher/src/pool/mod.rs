//! Worker threads for any kind of data. You say how to fill item `k`, and get the items back in order.
//!
//! Worker `w` of `W` fills the items with `k mod W = w`, and sends them through its own bounded channel.
//! The consumer takes from the channels in turn, so timing never changes what is delivered.
//!
//! Each worker has a thread, but is not tied to it. When there are too few cores and items pass very quickly, some
//! threads sleep, and the others and the thread that calls `next` do their work. A worker still fills one item at a
//! time, in order and with its own state.
//!
//! If an item depends only on `k`, then [`Pool::index`] is the whole state. To resume, save that number and
//! start a new pool there.
//!
//! ```
//! use batcher::BoxError;
//! use batcher::pool::{Pool, Producer, Worker};
//!
//! struct Squares;
//!
//! impl Producer for Squares {
//!     type Item = u64;
//!     type State = ();
//!     fn new_item(&self) -> u64 { 0 }
//!     fn new_state(&self, _: &Worker) {}
//!     fn fill(&self, index: u64, item: &mut u64, _: &mut ()) -> Result<(), BoxError> {
//!         *item = index * index;
//!         Ok(())
//!     }
//! }
//!
//! let mut pool = Pool::new(Squares, 3..100, 2, 4)?;
//! assert_eq!(*pool.next().unwrap()?, 9);
//! assert_eq!(pool.index(), 4);
//! # Ok::<(), batcher::Error>(())
//! ```

mod lease;
mod pace;
mod producer;
mod schedule;
mod shuffle;
mod spares;
mod waiter;
mod workers;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use lease::Lease;
pub use producer::{Producer, Worker};
pub use shuffle::Shuffle;
use workers::Workers;

use crate::error::Result;
use crate::settings::limits::{PREFETCH, WORKERS, check_range};

/// Delivers a producer's items in order, computed ahead by worker threads.
///
/// If a worker fails or panics, the `Err` is delivered in place of that item, after all earlier items. The
/// index stays at the failed item, and the pool delivers nothing more until a [`seek`](Self::seek).
/// Dropping the pool joins its threads.
pub struct Pool<P: Producer> {
    producer: Arc<P>,
    /// The indexes of the items that are still to be delivered.
    items: Range<u64>,
    threads: usize,
    prefetch: usize,
    /// `None` after an error.
    workers: Option<Workers<P>>,
    waited: Duration,
}

impl<P: Producer> Pool<P> {
    /// Starts `workers` threads on `items`, each keeping up to `prefetch` ready. With no workers, items
    /// are filled on the calling thread.
    pub fn new(producer: P, items: Range<u64>, workers: usize, prefetch: usize) -> Result<Self> {
        check_range("workers", workers as u64, WORKERS)?;
        check_range("prefetch", prefetch as u64, PREFETCH)?;
        let producer = Arc::new(producer);
        let started = Workers::start(&producer, items.clone(), workers, prefetch)?;
        Ok(Self {
            producer,
            items,
            threads: workers,
            prefetch,
            workers: Some(started),
            waited: Duration::ZERO,
        })
    }

    /// The producer.
    pub fn producer(&self) -> &P {
        &self.producer
    }

    /// The next item to deliver.
    pub fn index(&self) -> u64 {
        self.items.start
    }

    /// Makes `index` the next item, in a time that does not depend on it. An index past the last
    /// item ends the pool.
    pub fn seek(&mut self, index: u64) -> Result<()> {
        // The old threads are joined first, so that two sets of buffers never exist at once.
        self.workers = None;
        self.items.start = index.min(self.items.end);
        self.workers = Some(Workers::start(&self.producer, self.items.clone(), self.threads, self.prefetch)?);
        Ok(())
    }

    /// Takes item `index` back, and stops as if it had failed.
    pub(crate) fn fail_at(&mut self, index: u64) {
        self.workers = None;
        self.items.start = index;
    }

    /// Replaces the producer, and fills the undelivered items again with the new one.
    pub(crate) fn replace(&mut self, producer: P) -> Result<()> {
        self.producer = Arc::new(producer);
        self.seek(self.index())
    }

    /// Waits at most `timeout` for the next item, and says whether `next` would now return without waiting
    /// for a worker. A caller can use it to check for signals during a long wait.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        match &mut self.workers {
            Some(workers) if !self.items.is_empty() && !workers.is_ready(self.items.start) => {
                let started = Instant::now();
                let is_ready = workers.wait(self.items.start, timeout);
                self.waited += started.elapsed();
                is_ready
            }
            _ => true,
        }
    }

    /// How many items are filled and not yet delivered.
    pub fn queued(&self) -> usize {
        self.workers.as_ref().map_or(0, Workers::queued)
    }

    /// The total time that the consumer has waited for items. That includes any time that it spent
    /// filling them.
    pub fn waited(&self) -> Duration {
        self.waited
    }
}

impl<P: Producer> Iterator for Pool<P> {
    type Item = Result<Lease<P::Item>>;

    fn next(&mut self) -> Option<Self::Item> {
        let workers = self.workers.as_mut().filter(|_| !self.items.is_empty())?;
        let index = self.items.start;
        // Reading the clock has a cost, so it is read only if this call is going to wait.
        let started = (self.threads == 0 || !workers.is_ready(index)).then(Instant::now);
        let result = workers.take(index);
        self.waited += started.map_or(Duration::ZERO, |started| started.elapsed());
        match result {
            Ok(_) => self.items.start += 1,
            Err(_) => self.workers = None,
        }
        Some(result)
    }

    /// Skips without filling the items in between.
    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        if n > 0
            && self.workers.is_some()
            && let Err(error) = self.seek(self.index().saturating_add(n as u64))
        {
            return Some(Err(error));
        }
        self.next()
    }
}

impl<P: Producer> fmt::Debug for Pool<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("items", &self.items)
            .field("workers", &self.threads)
            .finish_non_exhaustive()
    }
}
