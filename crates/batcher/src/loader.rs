//! Delivers a stream's batches in order, while worker threads fill the next ones.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use checkpoint::Checkpoint;
use shard_reader::Warning;

use crate::batch::{Batch, BatchMut, Buffers, Update, batch_bytes, check_memory};
use crate::element::Element;
use crate::error::{BoxError, Result};
use crate::fill::{Filler, WorkerStep};
use crate::launcher::check_launcher;
use crate::pool::{Lease, Pool, Producer, Worker};
use crate::run::Doubt;
use crate::settings::Settings;
use crate::state::checkpoint_or_earlier;
use crate::stream::Stream;

/// By default a worker's queue holds 3.5 MiB. In a longer one, batches fall out of the CPU's cache before
/// the consumer reads them.
const DEFAULT_QUEUE_BYTES: u64 = 3584 << 10;
const MAX_DEFAULT_PREFETCH: u64 = 64;

type Transform<T> = dyn Fn(&mut BatchMut<'_, T>) -> Result<(), BoxError> + Send + Sync;

/// Tells the pool how to fill a batch. Item `k` of the pool is this rank's batch of step `k`.
#[derive(Clone)]
struct BatchProducer<T: Element> {
    stream: Stream<T>,
    transforms: Vec<Arc<Transform<T>>>,
    /// Every set of buffers holds a clone, so the reference count says how many exist.
    live_buffers: Arc<()>,
}

impl<T: Element> Producer for BatchProducer<T> {
    type Item = Buffers<T>;
    type State = (Filler<T>, Worker);

    fn new_item(&self) -> Buffers<T> {
        Buffers::new(&self.stream.run.settings, Arc::clone(&self.live_buffers))
    }

    fn new_state(&self, worker: &Worker) -> Self::State {
        (Filler::new(self.stream.rules, Some(Arc::clone(&worker.stop))), worker.clone())
    }

    fn fill(
        &self,
        step: u64,
        buffers: &mut Buffers<T>,
        (filler, worker): &mut Self::State,
    ) -> Result<(), BoxError> {
        let _span = tracing::trace_span!("fill", step).entered();
        let run = &*self.stream.run;
        let has_delivered = worker.has_delivered.load(Ordering::Relaxed);
        let worker_step = WorkerStep { step, stride: worker.stride(), has_delivered };
        filler.fill(run, run.positions(step), Some(worker_step), buffers)?;
        for transform in &self.transforms {
            let (ignore_index, documents) = (self.stream.ignore_index(), filler.documents());
            transform(&mut BatchMut { buffers, run, step, ignore_index, documents })?;
        }
        filler.finish(run, buffers);
        Ok(())
    }
}

/// An iterator over this rank's batches, which worker threads fill ahead.
///
/// If a worker fails or panics, the `Err` is delivered in place of that step's batch, after all earlier
/// batches. The checkpoint stays before the failed step, and the loader delivers nothing more until a
/// [`seek`](Self::seek). Dropping the loader joins its threads.
pub struct Loader<T: Element = i64> {
    pool: Pool<BatchProducer<T>>,
    delivered: u64,
}

/// What a loader has delivered so far, and what it holds now.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Batches that this loader has delivered.
    pub batches: u64,
    /// The ids in those batches, including padding.
    pub tokens: u64,
    /// The total time that the consumer has waited for them.
    pub wait: Duration,
    /// Batches that are filled and not yet delivered.
    pub queue_depth: usize,
    /// Files and memory maps that are open.
    pub open_shards: usize,
    /// Bytes in the buffers of its batches, whether they are queued, spare or still held by the consumer.
    pub bytes_held: u64,
}

impl Loader {
    /// Starts a new run, with `i64` elements.
    pub fn open(settings: &impl AsRef<Settings>) -> Result<Self> {
        Self::open_as(settings)
    }

    /// Continues with the batch that would have come after `checkpoint`; see [`Stream::resume`].
    pub fn resume(settings: &impl AsRef<Settings>, checkpoint: &Checkpoint) -> Result<Self> {
        Self::resume_as(settings, checkpoint)
    }

    /// Continues with a change that needs `allow_change`; see [`Stream::resume_with_change`].
    #[doc(alias = "allow_change")]
    pub fn resume_with_change(settings: &impl AsRef<Settings>, checkpoint: &Checkpoint) -> Result<Self> {
        Self::from_stream(Stream::resume_with_change(settings, checkpoint)?)
    }
}

impl<T: Element> Loader<T> {
    /// [`open`](Loader::open) for any element type: `Loader::<u32>::open_as(&config)`.
    pub fn open_as(settings: &impl AsRef<Settings>) -> Result<Self> {
        Self::from_stream(Stream::open(settings)?.cast()?)
    }

    /// [`resume`](Loader::resume) for any element type.
    pub fn resume_as(settings: &impl AsRef<Settings>, checkpoint: &Checkpoint) -> Result<Self> {
        Self::from_stream(Stream::resume(settings, checkpoint)?.cast()?)
    }

    /// Starts workers on `stream`, at its [`start_step`](Stream::start_step).
    pub fn from_stream(stream: Stream<T>) -> Result<Self> {
        let run = Arc::clone(&stream.run);
        let settings = &run.settings;
        stream.check_element_type()?;
        check_launcher(settings, &run.store.warnings)?;
        let default_prefetch =
            (DEFAULT_QUEUE_BYTES / batch_bytes::<T>(settings)).clamp(1, MAX_DEFAULT_PREFETCH);
        let prefetch = settings.prefetch.unwrap_or(default_prefetch as usize);
        // Each worker has a full queue and one batch that it is filling, and the consumer has one.
        check_memory::<T>(settings, settings.workers * (prefetch + 1) + 1)?;
        let producer = BatchProducer { stream, transforms: Vec::new(), live_buffers: Arc::default() };
        let pool = Pool::new(producer, run.start_step()..run.timeline.steps(), settings.workers, prefetch)?;
        Ok(Self { pool, delivered: 0 })
    }

    /// Makes the workers run `transform` on every batch from the next one on, after any earlier transform.
    /// `loss_mask` and `labels` are computed afterwards, from the targets as the transform leaves them.
    ///
    /// It may run on any of their threads, or on the thread that calls `next`.
    ///
    /// For an exact resume, the transform must depend only on the batch. Give it again after each resume.
    pub fn with_transform(
        mut self,
        transform: impl Fn(&mut BatchMut<'_, T>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut producer = self.pool.producer().clone();
        producer.transforms.push(Arc::new(transform));
        self.pool.replace(producer)?;
        Ok(self)
    }

    /// The stream that it delivers.
    pub fn stream(&self) -> &Stream<T> {
        &self.pool.producer().stream
    }

    /// The next step to deliver.
    pub fn step(&self) -> u64 {
        self.pool.index()
    }

    /// Delivers the remaining batches, with those of each update together.
    ///
    /// If the loader stands inside an update, the first item has only the rest of it. If a step fails, the loader
    /// goes back to the first batch of that item, so that its checkpoint counts no batch that was not handed over.
    pub fn updates(&mut self) -> impl Iterator<Item = Result<Update<T>>> {
        std::iter::from_fn(|| self.next_update().transpose())
    }

    fn next_update(&mut self) -> Result<Option<Update<T>>> {
        let (first_step, delivered, mut batches) = (self.step(), self.delivered, Vec::new());
        while !batches.last().is_some_and(Batch::ends_update) {
            match self.next() {
                None => return Ok(None),
                Some(Ok(batch)) => batches.push(batch),
                Some(Err(error)) => {
                    self.pool.fail_at(first_step);
                    self.delivered = delivered;
                    return Err(error);
                }
            }
        }
        Ok(Some(Update { batches }))
    }

    /// Makes `step` the next to deliver, in a time that does not depend on it. `nth` and `skip` use it.
    pub fn seek(&mut self, step: u64) -> Result<()> {
        self.stream().run.check_can_be_next(step)?;
        self.pool.seek(step)
    }

    /// The state after the batches delivered so far. Batches that are only prefetched do not count.
    ///
    /// If a data file was overwritten, so that a delivered step may have been wrong, it is the state before that step.
    /// [`Checkpoint::save`] and serde then fail with an error that names the file. [`Stream::checkpoint`] gives that
    /// error at once.
    pub fn checkpoint(&self) -> Checkpoint {
        checkpoint_or_earlier(&self.stream().run, self.step())
    }

    /// The warnings so far; see [`Stream::warnings`].
    pub fn warnings(&self) -> Vec<Warning> {
        self.stream().warnings()
    }

    /// Waits at most `timeout` for the next batch, and says whether `next` would now return without waiting
    /// for a worker. A caller can use it to check for signals during a long wait.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        self.pool.wait(timeout)
    }

    /// What it has delivered, and what it holds. [`Stream::source_stats`] adds the figures of each source.
    pub fn stats(&self) -> Stats {
        let run = &self.stream().run;
        let (rows, seq_len) = self.stream().shape();
        // One reference is the producer's own.
        let live_buffers = Arc::strong_count(&self.pool.producer().live_buffers) as u64 - 1;
        Stats {
            batches: self.delivered,
            tokens: self.delivered * (rows * seq_len) as u64,
            wait: self.pool.waited(),
            queue_depth: self.pool.queued(),
            open_shards: run.store.open_shards(),
            bytes_held: live_buffers * batch_bytes::<T>(&run.settings),
        }
    }

    fn deliver(&mut self, buffers: Lease<Buffers<T>>) -> Result<Batch<T>> {
        let (run, step) = (Arc::clone(&self.stream().run), buffers.index());
        let checked = if step + 1 == run.timeline.steps() {
            // No later step is left to report a changed file.
            run.check_files_before(step + 1).map_err(Doubt::into_error)
        } else {
            run.check_files_if_due()
        };
        checked.inspect_err(|_| self.pool.fail_at(step))?;
        self.delivered += 1;
        Ok(Batch::new(buffers, run, self.stream().ignore_index()))
    }
}

impl<T: Element> Iterator for Loader<T> {
    type Item = Result<Batch<T>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        Some(self.pool.nth(n)?.and_then(|buffers| self.deliver(buffers)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, self.stream().steps().map(|steps| (steps - self.step()) as usize))
    }
}

impl<T: Element> fmt::Debug for Loader<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("stream", self.stream())
            .field("step", &self.step())
            .finish_non_exhaustive()
    }
}
