//! Items that the consumer has finished with, and that wait to be filled again.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The spare items of one filling thread.
pub(super) struct SpareStack<I> {
    items: Mutex<Vec<Box<I>>>,
    capacity: AtomicUsize,
}

impl<I> SpareStack<I> {
    /// Keeps `item`, or frees it if there are enough.
    pub fn push(&self, item: Box<I>) {
        self.with_items(|items| {
            if items.len() < self.capacity.load(Relaxed) {
                items.push(item);
            }
        });
    }

    /// Takes the second newest, since recent items are the likeliest to be in a CPU cache. The very newest may still be
    /// in the cache of the consumer's own core, where another core is slow to overwrite it.
    fn pop(&self) -> Option<Box<I>> {
        self.with_items(|items| (!items.is_empty()).then(|| items.remove(items.len().saturating_sub(2))))?
    }

    /// It gives up rather than block, because a forked child that drops an item may have inherited the lock held.
    fn with_items<R>(&self, f: impl FnOnce(&mut Vec<Box<I>>) -> R) -> Option<R> {
        const ATTEMPTS: usize = 100;
        let locked =
            (0..ATTEMPTS).find_map(|_| self.items.try_lock().inspect_err(|_| std::thread::yield_now()).ok());
        locked.map(|mut items| f(&mut items))
    }
}

/// The spare items of all the threads that fill for one pool.
pub(super) struct Spares<I> {
    stacks: Vec<Arc<SpareStack<I>>>,
    /// How many items may still be made before a thread that has no spare takes another's.
    budget: AtomicUsize,
}

impl<I> Spares<I> {
    /// `in_use` is how many items the pool and its consumer usually hold at most.
    pub fn new(threads: usize, in_use: usize) -> Self {
        let stack = |_| Arc::new(SpareStack { items: Mutex::default(), capacity: (in_use + 1).into() });
        Self { stacks: (0..threads).map(stack).collect(), budget: in_use.into() }
    }

    /// Where the items that `thread` has filled go back to.
    pub fn stack_of(&self, thread: usize) -> Arc<SpareStack<I>> {
        Arc::clone(&self.stacks[thread])
    }

    /// An item for `thread` to fill, or `None` if it should make one.
    pub fn take(&self, thread: usize) -> Option<Box<I>> {
        self.stacks[thread].pop().or_else(|| {
            let may_make = self.budget.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
            if may_make { None } else { self.stacks.iter().find_map(|stack| stack.pop()) }
        })
    }
}

impl<I> Drop for Spares<I> {
    /// Items that are still held keep their stack alive, which must not keep the others.
    fn drop(&mut self) {
        for stack in &self.stacks {
            stack.capacity.store(0, Relaxed);
            stack.with_items(Vec::clear);
        }
    }
}
