//! The worker threads, for any kind of data: say how to fill item `k`, and get the items in order.
//!
//! Worker `w` of `W` fills the items with `k mod W = w` and sends them through its own bounded channel,
//! and the consumer takes from the channels in turn, so timing never changes what is delivered. If an
//! item depends on `k` alone, [`Pool::index`] is the whole state: save it, and start there to resume.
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

mod shuffle;
mod waiter;
mod worker;

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
pub use shuffle::Shuffle;
use worker::Crew;
pub use worker::Worker;

use crate::limits::{MAX_PREFETCH, MAX_WORKERS, within};
use crate::{BoxError, Result};

/// Says how items are made. One producer is shared by all the workers.
pub trait Producer: Send + Sync + 'static {
    /// What is delivered. Items are recycled, so it may hold large buffers.
    type Item: Send + 'static;
    /// What one worker keeps between items, such as scratch memory. It must not affect the result.
    type State: Send + 'static;

    /// A blank item, for when no recycled one is at hand.
    fn new_item(&self) -> Self::Item;

    /// A worker's state, made at its start and again after a seek.
    fn new_state(&self, worker: &Worker) -> Self::State;

    /// Overwrites `item`, which may hold an earlier one, with item `index`.
    fn fill(&self, index: u64, item: &mut Self::Item, state: &mut Self::State) -> Result<(), BoxError>;
}

/// A delivered item. Dropping it returns the item to its worker; keeping it blocks nobody.
pub struct Lease<I> {
    item: Option<Box<I>>,
    home: Option<Sender<Box<I>>>,
    index: u64,
}

impl<I> Lease<I> {
    /// An item that belongs to no pool.
    pub(crate) fn detached(item: I, index: u64) -> Self {
        Self { item: Some(Box::new(item)), home: None, index }
    }

    /// Which item this is.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Takes the item for good. Its worker will make a new one.
    pub fn into_inner(mut self) -> I {
        *self.item.take().expect("held until dropped")
    }
}

impl<I> Deref for Lease<I> {
    type Target = I;

    fn deref(&self) -> &I {
        self.item.as_ref().expect("held until dropped")
    }
}

impl<I> DerefMut for Lease<I> {
    fn deref_mut(&mut self) -> &mut I {
        self.item.as_mut().expect("held until dropped")
    }
}

impl<I> Drop for Lease<I> {
    fn drop(&mut self) {
        if let (Some(item), Some(home)) = (self.item.take(), &self.home) {
            // If the worker has enough spares, or is gone, the item is freed.
            let _ = home.try_send(item);
        }
    }
}

impl<I: fmt::Debug> fmt::Debug for Lease<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("index", &self.index).field("item", &**self).finish()
    }
}

/// Delivers a producer's items in order, computed ahead by worker threads.
///
/// A worker's error or panic comes as an `Err` in its item's turn, after all earlier items. The index stays
/// at that item, and nothing more comes until a [`seek`](Self::seek). Dropping the pool joins its threads.
pub struct Pool<P: Producer> {
    producer: Arc<P>,
    /// The items yet to deliver.
    items: Range<u64>,
    workers: usize,
    prefetch: usize,
    /// None after an error.
    crew: Option<Crew<P>>,
    waited: Duration,
}

impl<P: Producer> Pool<P> {
    /// Starts `workers` threads on `items`, each keeping up to `prefetch` ready. With no workers, items
    /// are filled on the calling thread.
    pub fn new(producer: P, items: Range<u64>, workers: usize, prefetch: usize) -> Result<Self> {
        within("workers", Some(workers as u64), 0, MAX_WORKERS as u64)?;
        within("prefetch", Some(prefetch as u64), 1, MAX_PREFETCH as u64)?;
        let producer = Arc::new(producer);
        let crew = Crew::start(&producer, items.clone(), workers, prefetch)?;
        Ok(Self { producer, items, workers, prefetch, crew: Some(crew), waited: Duration::ZERO })
    }

    /// The producer.
    pub fn producer(&self) -> &P {
        &self.producer
    }

    /// The next item to deliver.
    pub fn index(&self) -> u64 {
        self.items.start
    }

    /// Makes `index` the next item, in a time that does not depend on it. Past the last, the pool ends.
    pub fn seek(&mut self, index: u64) -> Result<()> {
        self.crew = None;
        self.items.start = index.min(self.items.end);
        self.crew = Some(Crew::start(&self.producer, self.items.clone(), self.workers, self.prefetch)?);
        Ok(())
    }

    /// Starts again from the next item with another producer.
    pub(crate) fn replace(&mut self, producer: P) -> Result<()> {
        self.producer = Arc::new(producer);
        self.seek(self.index())
    }

    /// Waits at most `timeout` for the next item, and says whether `next` would now return without waiting
    /// for a worker. It lets a caller look for signals meanwhile.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        match &mut self.crew {
            Some(crew) if !self.items.is_empty() && !crew.is_ready(self.items.start) => {
                let started = Instant::now();
                let is_ready = crew.wait(self.items.start, timeout);
                self.waited += started.elapsed();
                is_ready
            }
            _ => true,
        }
    }

    /// The items that are filled and not yet delivered.
    pub fn queued(&self) -> usize {
        self.crew.as_ref().map_or(0, Crew::queued)
    }

    /// How long the consumer has waited for items in all, filling them itself included.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.crew.is_none()
    }
}

impl<P: Producer> Iterator for Pool<P> {
    type Item = Result<Lease<P::Item>>;

    fn next(&mut self) -> Option<Self::Item> {
        let crew = self.crew.as_mut().filter(|_| !self.items.is_empty())?;
        let index = self.items.start;
        let started = (self.workers == 0 || !crew.is_ready(index)).then(Instant::now);
        let result = crew.take(&self.producer, index);
        self.waited += started.map_or(Duration::ZERO, |started| started.elapsed());
        match result {
            Ok(_) => self.items.start += 1,
            Err(_) => self.crew = None,
        }
        Some(result)
    }

    /// Skips without filling the items in between.
    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        if n > 0
            && !self.has_failed()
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
            .field("workers", &self.workers)
            .finish_non_exhaustive()
    }
}
