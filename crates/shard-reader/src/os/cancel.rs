//! Lets a loader that is stopping end its workers' long waits.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

thread_local! {
    static CANCEL: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// Runs `work`. Once `cancel` is set, any wait for the network or for a lock inside it ends with an error, and so
/// does any decoding. The flag is kept in a thread-local, so that the layers in between need not pass it on.
pub(crate) fn cancelled_by<T>(cancel: Option<Arc<AtomicBool>>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Arc<AtomicBool>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CANCEL.set(self.0.take());
        }
    }
    let _restore = Restore(CANCEL.replace(cancel));
    work()
}

/// Fails if this thread's work has been cancelled.
pub(crate) fn check_not_cancelled() -> io::Result<()> {
    if CANCEL.with_borrow(|cancel| cancel.as_ref().is_some_and(|cancel| cancel.load(Relaxed))) {
        return Err(io::Error::other("the read was cancelled"));
    }
    Ok(())
}
