//! Spreads the work of opening or scanning a source over threads, keeping the results in order.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;

use crate::types::Result;

/// Items in one round of [`try_parallel_extend`].
const ROUND: usize = 4096;

/// Work that is over sooner stays on the calling thread.
const QUICK: Duration = Duration::from_millis(2);

/// Calls `f` with each item and its index, on up to `threads` threads. The results keep the order of `items`.
pub fn parallel_map<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    f: impl Fn(usize, T) -> R + Sync,
) -> Vec<R> {
    let helpers = threads.min(items.len()).saturating_sub(1);
    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.into_iter().enumerate().zip(&mut results));
    // The helpers' events go where the caller's do.
    let dispatcher = tracing::dispatcher::get_default(Clone::clone);
    let work = || {
        let _dispatching = tracing::dispatcher::set_default(&dispatcher);
        loop {
            let Some(((number, item), result)) = queue.lock().next() else { return };
            *result = Some(f(number, item));
        }
    };
    std::thread::scope(|scope| {
        // The first helper waits for `QUICK`, and starts the others only if work is left by then. If a thread
        // cannot be started, the remaining ones do its share.
        let thread = || std::thread::Builder::new().name("tokenfeed-open".into());
        let (_working, done) = mpsc::channel::<()>();
        if helpers > 0 {
            let _ = thread().spawn_scoped(scope, move || {
                if done.recv_timeout(QUICK) == Err(RecvTimeoutError::Timeout) {
                    (1..helpers).for_each(|_| _ = thread().spawn_scoped(scope, work));
                    work();
                }
            });
        }
        work();
    });
    results.into_iter().map(|result| result.expect("every item was mapped")).collect()
}

/// Like [`parallel_map`], but appends to `out`, stops soon after a failure, and returns the error of the
/// earliest item that failed.
///
/// It works in rounds, so that `items` shrinks as `out` grows, and the results are never held twice.
pub(crate) fn try_parallel_extend<T: Send, R: Send>(
    out: &mut impl Extend<R>,
    mut items: Vec<T>,
    threads: usize,
    f: impl Fn(usize, T) -> Result<R> + Sync,
) -> Result<()> {
    let (total, first_failure) = (items.len(), AtomicUsize::new(usize::MAX));
    items.reverse();
    while !items.is_empty() {
        let done = total - items.len();
        let round = items.drain(items.len().saturating_sub(ROUND)..).rev().collect();
        items.shrink_to_fit();
        let results = parallel_map(round, threads, |number, item| {
            let is_wanted = number < first_failure.load(Relaxed);
            is_wanted
                .then(|| f(done + number, item).inspect_err(|_| _ = first_failure.fetch_min(number, Relaxed)))
        });
        for result in results.into_iter().flatten() {
            out.extend([result?]);
        }
    }
    Ok(())
}
