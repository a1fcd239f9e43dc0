//! A delivered item, which goes back to its worker to be filled again.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::pool::spares::SpareStack;

/// A delivered item. Dropping it returns the item to its worker for reuse.
///
/// Keeping it is safe and never blocks the worker, which makes a new item instead.
pub struct Lease<I> {
    /// `None` only while the lease is being dropped.
    item: Option<Box<I>>,
    /// The spare items of the thread that filled it.
    recycler: Option<Arc<SpareStack<I>>>,
    index: u64,
}

impl<I> Lease<I> {
    pub(super) fn new(item: Box<I>, index: u64, recycler: Arc<SpareStack<I>>) -> Self {
        Self { item: Some(item), recycler: Some(recycler), index }
    }

    /// An item that belongs to no pool, and is freed when it is dropped.
    pub(crate) fn detached(item: I, index: u64) -> Self {
        Self { item: Some(Box::new(item)), recycler: None, index }
    }

    /// Which item this is.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Takes ownership of the item. Its worker will make a new one.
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
        if let (Some(item), Some(recycler)) = (self.item.take(), &self.recycler) {
            recycler.push(item);
        }
    }
}

impl<I: fmt::Debug> fmt::Debug for Lease<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("index", &self.index).field("item", &**self).finish()
    }
}
