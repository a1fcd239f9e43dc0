//! How a reading thread waits for a background one, and how it is told to stop waiting.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;

use super::client::Failure;
use super::lock;
use crate::types::Result;

/// How soon a waiting thread notices that it was cancelled.
const POLL: Duration = Duration::from_millis(10);

thread_local! {
    static CANCEL: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// Runs `work`. Once `cancel` is set, any wait for the network inside it ends with an error. The flag is kept
/// in a thread-local, so that the layers in between need not pass it on.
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

/// A result that any number of threads may wait for.
pub(super) struct Promise<T> {
    result: Mutex<Option<Result<T, Failure>>>,
    fulfilled: Condvar,
}

impl<T: Clone> Promise<T> {
    pub fn new() -> Self {
        Self { result: Mutex::new(None), fulfilled: Condvar::new() }
    }

    pub fn fulfil(&self, result: Result<T, Failure>) {
        *lock(&self.result) = Some(result);
        self.fulfilled.notify_all();
    }

    pub fn wait(&self) -> Result<T, Failure> {
        let mut result = lock(&self.result);
        loop {
            if let Some(result) = &*result {
                return result.clone();
            }
            if CANCEL.with_borrow(|cancel| cancel.as_ref().is_some_and(|cancel| cancel.load(Relaxed))) {
                return Err(Failure::Other("the read was cancelled".into()));
            }
            result = self.fulfilled.wait_timeout(result, POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Turns a panic into a failure, since a promise that is never fulfilled would hang its readers.
pub(super) async fn catch_panic<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let problem = "the request could not be made; look for stray characters in the keys and the endpoint";
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(Failure::Other(problem.into())))
}
