//! How a reading thread waits for a background one.

use std::panic::AssertUnwindSafe;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;

use super::client::Failure;
use super::lock;
use crate::os;
use crate::types::Result;

/// How soon a waiting thread notices that it was cancelled.
const POLL: Duration = Duration::from_millis(10);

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
            os::check_not_cancelled().map_err(|cause| Failure::Other(cause.to_string()))?;
            result = self.fulfilled.wait_timeout(result, POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Turns a panic into a failure, since a promise that is never fulfilled would hang its readers.
pub(super) async fn catch_panic<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let problem = "the request could not be made; look for stray characters in the keys and the endpoint";
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(Failure::Other(problem.into())))
}
