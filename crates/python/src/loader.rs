//! The workers and the place in the stream. A `Loader` has one cursor, and it is every iterator over it.
//!
//! The lock is never held while Python code runs or the GIL is awaited, so a signal handler or another
//! thread may take the state of a loader that is waiting for a batch.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;

use crate::Typed;
use crate::batch::Batch;
use crate::error::Failure;
use crate::process::{Local, SIGNAL_INTERVAL};
use crate::stream::Stream;

type AnyLoader = Typed<tokenfeed::Loader<i64>, tokenfeed::Loader<i32>, tokenfeed::Loader<u32>>;

const FORKED: &str = "this Loader was made in another process and came here through a fork, as into a \
    DataLoader's worker, where its threads are gone and it would repeat data. It has workers of its own: loop \
    over it directly, or give the DataLoader a tokenfeed.Dataset. Each process of a job makes its own Loader";

struct Running {
    loader: AnyLoader,
    is_inline: bool,
    /// Whether it has reported the end since it was last moved.
    has_ended: bool,
    /// Raised again until it is moved, because a silent stop would pass for the end.
    failure: Option<Failure>,
}

impl Running {
    fn start(stream: &Stream) -> Result<Self, Failure> {
        let loader = map!(&*stream.typed, stream => tokenfeed::Loader::from_stream(stream.clone())?);
        Ok(Self { loader, is_inline: stream.is_inline, has_ended: false, failure: None })
    }

    fn wait(&mut self, timeout: Duration) -> bool {
        each!(&mut self.loader, loader => loader.wait(timeout))
    }

    fn step(&self) -> u64 {
        each!(&self.loader, loader => loader.step())
    }

    fn take(&mut self) -> Result<Option<Batch>, Failure> {
        fn next(loader: &mut AnyLoader) -> Option<tokenfeed::Result<Batch>> {
            let batch = map!(loader, loader => match loader.next()? {
                Ok(batch) => batch,
                Err(error) => return Some(Err(error)),
            });
            Some(Ok(batch.into()))
        }
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let batch = next(&mut self.loader).transpose();
        self.has_ended = matches!(batch, Ok(None));
        batch.map_err(|error| self.failure.insert(error.into()).clone())
    }
}

/// `None` once it is closed.
type Slot = Option<Running>;

#[pyclass(frozen, module = "tokenfeed._native")]
pub struct Cursor(Local<Mutex<Slot>>);

fn running(slot: &mut Slot) -> Result<&mut Running, Failure> {
    slot.as_mut().ok_or_else(|| Failure::usage("this Loader is closed; make a new one"))
}

impl Cursor {
    fn lock(&self) -> Result<MutexGuard<'_, Slot>, Failure> {
        self.check_process()?;
        Ok(self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// For work that may block.
    fn detached<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Running) -> Result<T, Failure> + Send,
    ) -> Result<T, Failure> {
        py.detach(|| work(running(&mut *self.lock()?)?))
    }

    /// For work that does not block. Giving up the GIL for it could cost a whole switch interval.
    fn quickly<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Running) -> Result<T, Failure> + Send,
    ) -> Result<T, Failure> {
        self.check_process()?;
        if let Ok(mut slot) = self.0.try_lock() {
            return work(running(&mut slot)?);
        }
        self.detached(py, work)
    }

    fn check_process(&self) -> Result<(), Failure> {
        if self.0.is_inherited() { Err(Failure::usage(FORKED)) } else { Ok(()) }
    }
}

#[pymethods]
impl Cursor {
    #[new]
    fn new(py: Python<'_>, stream: &Stream) -> Result<Self, Failure> {
        Ok(Self(Local::new(Mutex::new(Some(py.detach(|| Running::start(stream))?)))))
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Batch>> {
        loop {
            // Before the batch is taken, so that an interrupted wait loses none.
            py.check_signals()?;
            let mut is_inline = false;
            let ready = self.quickly(py, |running| {
                is_inline = running.is_inline;
                (!is_inline && running.wait(Duration::ZERO)).then(|| running.take()).transpose()
            })?;
            match ready {
                Some(batch) => return Ok(batch),
                None if is_inline => return Ok(self.detached(py, Running::take)?),
                None => self.detached(py, |running| Ok(running.wait(SIGNAL_INTERVAL)))?,
            };
        }
    }

    /// Fails if the cursor is closed or inherited, as every other method does.
    fn check(&self, py: Python<'_>) -> Result<(), Failure> {
        self.quickly(py, |_| Ok(()))
    }

    #[getter]
    fn step(&self, py: Python<'_>) -> Result<u64, Failure> {
        self.quickly(py, |running| Ok(running.step()))
    }

    #[getter]
    fn has_ended(&self, py: Python<'_>) -> Result<bool, Failure> {
        self.quickly(py, |running| Ok(running.has_ended))
    }

    fn seek(&self, py: Python<'_>, step: u64) -> Result<(), Failure> {
        self.detached(py, |running| {
            match each!(&mut running.loader, loader => loader.seek(step)) {
                Ok(()) => (running.has_ended, running.failure) = (false, None),
                Err(error @ tokenfeed::Error::OutOfRange { .. }) => Err(error)?,
                // The old workers are gone, and new ones did not start.
                Err(error) => Err(running.failure.insert(error.into()).clone())?,
            }
            Ok(())
        })
    }

    /// Goes on with `stream`, at its start. A failure leaves the cursor as it was.
    fn replace(&self, py: Python<'_>, stream: &Stream) -> Result<(), Failure> {
        self.detached(py, |running| Running::start(stream).map(|new| *running = new))
    }

    fn stats(&self, py: Python<'_>) -> Result<(u64, u64, f64, usize, usize, u64), Failure> {
        let stats = self.detached(py, |running| Ok(each!(&running.loader, loader => loader.stats())))?;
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
        if !self.0.is_inherited() {
            Python::try_attach(|py| self.close(py));
        }
    }
}
