//! Copes with the forks and the signals of the Python process.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{io, mem, panic, thread};

use pyo3::prelude::*;

use crate::error::Failure;

/// How long a wait lasts before Python's signal handlers get a turn.
pub const SIGNAL_INTERVAL: Duration = Duration::from_millis(20);

/// The number of forks between the first process and this one. Unlike the process id, it can be read
/// without a system call.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Counts forks. Python's own `os.register_at_fork` would run too late, because a child first drops the
/// objects of the parent's other threads.
pub fn watch_forks() -> io::Result<()> {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler only touches an atomic, which is allowed right after a fork, and Python never
    // unloads an extension module.
    match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// A value that is dropped only in the process that made it, and leaked in a forked child.
///
/// A child has the parent's locks and channels but not its threads, so a drop there could wait for ever.
pub struct ProcessLocal<T> {
    value: Option<T>,
    generation: u64,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), generation: GENERATION.load(Ordering::Relaxed) }
    }

    /// Whether this process got it through a fork.
    pub fn is_inherited(&self) -> bool {
        self.generation != GENERATION.load(Ordering::Relaxed)
    }
}

impl<T> Deref for ProcessLocal<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("held until dropped")
    }
}

impl<T> DerefMut for ProcessLocal<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("held until dropped")
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            mem::forget(self.value.take());
        }
    }
}

/// Runs `work` on a thread of its own while this one waits without the GIL and answers signals. If a
/// handler raises, as Ctrl-C's does, the work is left to finish and its result is dropped.
pub fn interruptible<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> PyResult<T> {
    interruptible_with(py, || Ok(()), work)
}

/// The same, and calls `meanwhile` with the GIL each time that it looks for signals.
pub fn interruptible_with<T: Send + 'static>(
    py: Python<'_>,
    meanwhile: impl Fn() -> PyResult<()>,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = channel();
    let thread = thread::Builder::new().name("tokenfeed-open".into()).spawn(move || {
        let _ = sender.send(work());
    })?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
            Err(RecvTimeoutError::Timeout) => py.check_signals().and_then(|()| meanwhile())?,
            // The thread is joined, so that a fork right afterwards cannot catch it holding a lock.
            result => match thread.join() {
                Ok(()) => return Ok(result.expect("the thread sent before it ended")?),
                Err(cause) => panic::resume_unwind(cause),
            },
        }
    }
}
