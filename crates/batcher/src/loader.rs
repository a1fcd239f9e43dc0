//! A stream with workers that fill its batches ahead.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use checkpoint::Checkpoint;

use crate::fill::{Buffers, Filler, Turn};
use crate::pool::{Lease, Pool, Producer, Worker};
use crate::{Batch, BatchMut, BoxError, Element, Error, Result, Settings, Stream, limits};

/// What a worker's queue holds by default. Longer queues fall out of the cache before they are read.
const QUEUE_BYTES: u64 = 7 << 19;

type Transform<T> = dyn Fn(&mut BatchMut<'_, T>) -> Result<(), BoxError> + Send + Sync;

#[derive(Clone)]
struct Batches<T: Element> {
    stream: Stream<T>,
    transforms: Vec<Arc<Transform<T>>>,
    /// Every live buffer holds a clone.
    census: Arc<()>,
}

impl<T: Element> Producer for Batches<T> {
    type Item = Buffers<T>;
    type State = (Filler<T>, Worker);

    fn new_item(&self) -> Buffers<T> {
        Buffers::new(&self.stream.run, self.stream.shape().0, Arc::clone(&self.census))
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
        let turn =
            Turn { step, stride: worker.stride(), is_under_way: worker.under_way.load(Ordering::Relaxed) };
        filler.fill(run, run.rows(step), Some(turn), buffers)?;
        for transform in &self.transforms {
            transform(&mut BatchMut { buffers, run, step })?;
        }
        filler.finish(run, buffers);
        Ok(())
    }
}

/// An iterator over this rank's batches, which worker threads fill ahead.
///
/// A worker's error or panic comes as an `Err` at its step, after all earlier steps. The checkpoint stays
/// before that step, and nothing more comes until a [`seek`](Self::seek). Dropping the loader joins its threads.
pub struct Loader<T: Element = i64> {
    pool: Pool<Batches<T>>,
    delivered: u64,
}

/// A snapshot of a loader at work.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Batches that this loader has delivered.
    pub batches: u64,
    /// Their ids, padding included.
    pub tokens: u64,
    /// How long the consumer has waited for them in all.
    pub wait: Duration,
    /// Batches ready now.
    pub queue_depth: usize,
    /// Files and maps open now.
    pub open_shards: usize,
    /// Bytes in its batches' buffers: queued, spare, or still with the consumer.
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

    /// Continues on a changed course; see [`Stream::resume_with_change`].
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
        check_launcher(settings)?;
        let bytes = limits::batch_bytes(settings, run.seq_len, size_of::<T>());
        let (workers, prefetch) =
            (settings.workers(), settings.prefetch.unwrap_or((QUEUE_BYTES / bytes).clamp(1, 64) as usize));
        limits::check_buffers(settings, run.seq_len, size_of::<T>(), workers * (prefetch + 1) + 1)?;
        let batches = Batches { stream, transforms: Vec::new(), census: Arc::default() };
        Ok(Self { pool: Pool::new(batches, run.start..run.pace.steps, workers, prefetch)?, delivered: 0 })
    }

    /// Has the workers run `transform` on each batch from the next on, after any earlier transform.
    /// `loss_mask` and `labels` follow the targets that it leaves.
    ///
    /// To resume exactly, it must depend only on the batch, and be given again after each resume.
    pub fn with_transform(
        mut self,
        transform: impl Fn(&mut BatchMut<'_, T>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut batches = self.pool.producer().clone();
        batches.transforms.push(Arc::new(transform));
        self.pool.replace(batches)?;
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

    /// Makes `step` the next to deliver, in a time that does not depend on it. `nth` and `skip` use it.
    pub fn seek(&mut self, step: u64) -> Result<()> {
        self.stream().run.check_next(step)?;
        self.pool.seek(step)
    }

    /// The state after the batches delivered so far. Those merely prefetched do not count.
    pub fn checkpoint(&self) -> Checkpoint {
        self.stream().run.checkpoint(self.step())
    }

    /// Waits at most `timeout` for the next batch, and says whether `next` would now return without waiting
    /// for a worker. It lets a caller look for signals meanwhile.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        self.pool.wait(timeout)
    }

    /// What it has delivered, and what it holds.
    pub fn stats(&self) -> Stats {
        let (run, (rows, seq_len)) = (&self.stream().run, self.stream().shape());
        let buffers = Arc::strong_count(&self.pool.producer().census) as u64 - 1;
        Stats {
            batches: self.delivered,
            tokens: self.delivered * (rows * seq_len) as u64,
            wait: self.pool.waited(),
            queue_depth: self.pool.queued(),
            open_shards: run.store.open_shards(),
            bytes_held: buffers * limits::batch_bytes(&run.settings, seq_len, size_of::<T>()),
        }
    }

    fn deliver(&mut self, buffers: Lease<Buffers<T>>) -> Batch<T> {
        self.delivered += 1;
        Batch { buffers, run: Arc::clone(&self.stream().run), ignore: self.stream().rules.ignore }
    }
}

impl<T: Element> Iterator for Loader<T> {
    type Item = Result<Batch<T>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        Some(self.pool.nth(n)?.map(|buffers| self.deliver(buffers)))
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

/// Every process of a distributed job would otherwise train on the same data.
fn check_launcher(settings: &Settings) -> Result<()> {
    match std::env::var("WORLD_SIZE").ok().and_then(|size| size.trim().parse::<u64>().ok()) {
        Some(size) if size > 1 && settings.world_size.is_none() => Err(Error::setting(
            "world_size",
            format!(
                "is unset, but the environment's WORLD_SIZE is {size}, so every process would get the same batches; \
                 set rank and world_size to the data-parallel replica and their number (world_size = 1 if that is meant)"
            ),
        )),
        _ => Ok(()),
    }
}
