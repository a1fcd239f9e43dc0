//! What a user of the pool implements, and what it can know about the thread that it runs on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::BoxError;

/// Says how items are made. One producer is shared by all the workers.
pub trait Producer: Send + Sync + 'static {
    /// What is delivered. Items are recycled, so it may hold large buffers.
    type Item: Send + 'static;
    /// What one worker keeps between items, such as scratch memory. It must not affect the result.
    type State: Send + 'static;

    /// A blank item, for when there is no recycled one.
    fn new_item(&self) -> Self::Item;

    /// A worker's state, made at its start and again after a seek.
    fn new_state(&self, worker: &Worker) -> Self::State;

    /// Writes item number `index` into `item`, which may still hold the contents of an earlier one.
    fn fill(&self, index: u64, item: &mut Self::Item, state: &mut Self::State) -> Result<(), BoxError>;
}

/// What a [`Producer`] may know about the worker that it runs on.
#[derive(Clone, Debug)]
pub struct Worker {
    pub(super) stride: u64,
    /// Set when the pool is dropped or moved by a seek.
    pub(crate) stop: Arc<AtomicBool>,
    /// Set once the consumer has taken its first item.
    pub(crate) has_delivered: Arc<AtomicBool>,
}

impl Worker {
    /// The distance from the index of one of its items to the next. Use it to read ahead.
    pub fn stride(&self) -> u64 {
        self.stride
    }

    /// Whether its items are no longer wanted, so that a slow fill may give up.
    pub fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}
