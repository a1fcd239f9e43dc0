//! The steady state allocates nothing. Alone in its binary, since the allocator counts every thread.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering};

use tokenfeed::{Config, Dtype, Extra, Loader, Order};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn batches_are_delivered_without_allocating() {
    let file = tempfile::Builder::new().suffix(".bin").tempfile().unwrap();
    let tokens: Vec<u16> = (0..20_000).map(|i| 1000 + i % 100).collect();
    std::fs::write(&file, bytemuck::cast_slice(&tokens)).unwrap();
    let config =
        Config::builder().dtype(Dtype::U16).seq_len(16).batch_size(8).world_size(1).eos_id(1000).prefetch(2);
    let config = config
        .weighted("a", file.path(), 1.0)
        .weighted("b", file.path(), 2.0)
        .extras([Extra::CuSeqlens, Extra::Labels]);
    for (order, workers) in
        [(Order::Global, 0), (Order::Global, 2), (Order::Partitioned, 2), (Order::Block, 1)]
    {
        let mut loader = Loader::open(&config.clone().order(order).workers(workers).build()).unwrap();
        let mut count = |steps| {
            let before = ALLOCATIONS.load(Ordering::Relaxed);
            loader.by_ref().take(steps).for_each(|batch| drop(batch.unwrap()));
            ALLOCATIONS.load(Ordering::Relaxed) - before
        };
        count(500);
        // A list may still grow now and then, or a queue fill up for the first time.
        let allocations = count(3000);
        assert!(allocations < 30, "{allocations} allocations in {order} order with {workers} workers");
    }
}
