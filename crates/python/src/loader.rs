//! The running workers of a Python `Loader`, and its current step.
//!
//! A `Loader` has one `Cursor`, which also serves as every iterator over it.
//!
//! The lock is never held while Python code runs or the GIL is awaited, so a signal handler or another
//! thread may take the state of a loader that is waiting for a batch.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use tokenfeed::typed::AnyLoader;
use tokenfeed::{Warning, map_typed, with_typed};

use crate::batch::Batch;
use crate::error::Failure;
use crate::messages::Reporter;
use crate::process::{ProcessLocal, SIGNAL_INTERVAL};
use crate::stream::Stream;

const FORKED: &str = "this Loader was made in another process and came here through a fork, as into a \
    DataLoader's worker, where its threads are gone and it would repeat data. It has workers of its own: loop \
    over it directly, or give the DataLoader a tokenfeed.Dataset. Each process of a job makes its own Loader";

struct Running {
    loader: AnyLoader,
    has_no_workers: bool,
    /// Whether it has reported the end of the stream since the last seek.
    has_ended: bool,
    /// It is raised again until the next seek. If the loader just stopped, that would look like the end.
    failure: Option<Failure>,
    /// How many of the stream's warnings have been taken.
    warned: usize,
}

impl Running {
    fn start(stream: &Stream) -> Result<Self, Failure> {
        let loader = stream.typed.start()?;
        Ok(Self { loader, has_no_workers: stream.has_no_workers, has_ended: false, failure: None, warned: 0 })
    }

    fn wait(&mut self, timeout: Duration) -> bool {
        with_typed!(&mut self.loader, loader => loader.wait(timeout))
    }

    fn new_warnings(&mut self) -> Vec<Warning> {
        let new = with_typed!(&self.loader, loader => loader.stream().warnings_after(self.warned));
        self.warned += new.len();
        new
    }

    fn step(&self) -> u64 {
        with_typed!(&self.loader, loader => loader.step())
    }

    fn take(&mut self) -> Result<Option<Batch>, Failure> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let batch = next_batch(&mut self.loader);
        self.has_ended = matches!(batch, Ok(None));
        batch.map_err(|error| self.fail(error))
    }

    /// Remembers the failure, and returns it to be raised.
    fn fail(&mut self, error: tokenfeed::Error) -> Failure {
        self.failure.insert(error.into()).clone()
    }
}

fn next_batch(loader: &mut AnyLoader) -> tokenfeed::Result<Option<Batch>> {
    let batch = map_typed!(loader, loader => match loader.next() {
        Some(batch) => batch?,
        None => return Ok(None),
    });
    Ok(Some(batch.into()))
}

/// What `__next__` finds while it still holds the GIL.
enum Next {
    /// A batch was ready, or the stream has ended.
    Taken(Option<Batch>),
    /// There are no workers, so this thread has to fill the batch.
    FillHere,
    /// These come first, so that no batch is lost if a filter turns one into an exception.
    Warn(Vec<Warning>),
    Wait,
}

/// `None` once the loader is closed.
type Slot = Option<Running>;

#[pyclass(frozen, module = "tokenfeed._native")]
pub struct Cursor {
    slot: ProcessLocal<Mutex<Slot>>,
    reporter: Reporter,
}

fn running(slot: &mut Slot) -> Result<&mut Running, Failure> {
    slot.as_mut().ok_or_else(|| Failure::usage("this Loader is closed; make a new one"))
}

impl Cursor {
    fn lock(&self) -> Result<MutexGuard<'_, Slot>, Failure> {
        self.check_process()?;
        Ok(self.slot.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Runs `work` that may block, with the GIL released.
    fn without_gil<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Running) -> Result<T, Failure> + Send,
    ) -> Result<T, Failure> {
        py.detach(|| work(running(&mut *self.lock()?)?))
    }

    /// Runs `work` that does not block. It keeps the GIL unless it has to wait for the lock, because getting
    /// the GIL back from a busy thread takes milliseconds.
    fn with_gil<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Running) -> Result<T, Failure> + Send,
    ) -> Result<T, Failure> {
        self.check_process()?;
        if let Ok(mut slot) = self.slot.try_lock() {
            return work(running(&mut slot)?);
        }
        self.without_gil(py, work)
    }

    fn check_process(&self) -> Result<(), Failure> {
        if self.slot.is_inherited() { Err(Failure::usage(FORKED)) } else { Ok(()) }
    }
}

#[pymethods]
impl Cursor {
    #[new]
    fn new(py: Python<'_>, stream: &Stream) -> PyResult<Self> {
        let slot = ProcessLocal::new(Mutex::new(Some(py.detach(|| Running::start(stream))?)));
        let cursor = Self { slot, reporter: stream.reporter.clone() };
        stream.report_new_warnings(py).map(|()| cursor)
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Batch>> {
        loop {
            // Signals are checked before the batch is taken, so that Ctrl-C never loses one.
            py.check_signals()?;
            let next = self.with_gil(py, |running| {
                let warnings = running.new_warnings();
                Ok(if !warnings.is_empty() {
                    Next::Warn(warnings)
                } else if running.has_no_workers {
                    Next::FillHere
                } else if running.wait(Duration::ZERO) {
                    Next::Taken(running.take()?)
                } else {
                    Next::Wait
                })
            })?;
            match next {
                Next::Taken(batch) => return Ok(batch),
                Next::FillHere => return Ok(self.without_gil(py, Running::take)?),
                Next::Warn(warnings) => self.reporter.warn(py, &warnings)?,
                Next::Wait => _ = self.without_gil(py, |running| Ok(running.wait(SIGNAL_INTERVAL)))?,
            }
        }
    }

    /// Fails if the cursor is closed or inherited, as every other method does.
    fn check(&self, py: Python<'_>) -> Result<(), Failure> {
        self.with_gil(py, |_| Ok(()))
    }

    #[getter]
    fn step(&self, py: Python<'_>) -> Result<u64, Failure> {
        self.with_gil(py, |running| Ok(running.step()))
    }

    #[getter]
    fn has_ended(&self, py: Python<'_>) -> Result<bool, Failure> {
        self.with_gil(py, |running| Ok(running.has_ended))
    }

    fn seek(&self, py: Python<'_>, step: u64) -> Result<(), Failure> {
        self.without_gil(py, |running| {
            match with_typed!(&mut running.loader, loader => loader.seek(step)) {
                Ok(()) => {
                    running.has_ended = false;
                    running.failure = None;
                    Ok(())
                }
                Err(error @ tokenfeed::Error::OutOfRange { .. }) => Err(error.into()),
                // The old workers are gone, and new ones did not start.
                Err(error) => Err(running.fail(error)),
            }
        })
    }

    /// Switches to `stream`, at the step where that was opened or resumed. A failure changes nothing.
    fn replace(&self, py: Python<'_>, stream: &Stream) -> Result<(), Failure> {
        self.without_gil(py, |running| Running::start(stream).map(|new| *running = new))
    }

    fn stats(&self, py: Python<'_>) -> Result<(u64, u64, f64, usize, usize, u64), Failure> {
        let stats =
            self.without_gil(py, |running| Ok(with_typed!(&running.loader, loader => loader.stats())))?;
        let wait = stats.wait.as_secs_f64();
        Ok((stats.batches, stats.tokens, wait, stats.queue_depth, stats.open_shards, stats.bytes_held))
    }

    /// Joins the workers. A forked child has none, so a `with` block that it leaves does nothing.
    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.lock().map(|mut slot| slot.take())));
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        // A worker may be in the middle of a slow read, and other threads need not wait for that.
        if !self.slot.is_inherited() {
            Python::try_attach(|py| self.close(py));
        }
    }
}
