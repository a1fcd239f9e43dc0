//! Fills batches with tokenfeed's worker pool. Item `k` of the pool is this rank's batch of step `k`.

use std::fmt;

use tokenfeed::BoxError;
use tokenfeed::ndarray::{ArrayView1, ArrayView4};
use tokenfeed::pool::{Lease, Pool, Producer, Shuffle, Worker};

use crate::checkpoint::MAX_POSITION;
use crate::image::{Augmenter, PIXELS, SIDE};
use crate::{Checkpoint, Dataset, Error, Options, Result};

/// Maps steps to positions, from where the loader was opened or resumed.
#[derive(Clone)]
struct Timeline {
    start: Checkpoint,
    /// Positions in a step, over all ranks.
    step_size: u64,
    /// The position after the last image.
    end: u64,
}

impl Timeline {
    fn position(&self, step: u64) -> u64 {
        (self.start.position + (step - self.start.step) * self.step_size).min(self.end)
    }

    fn checkpoint(&self, step: u64) -> Checkpoint {
        let mut state = self.start.clone();
        state.step = step;
        state.position = self.position(step);
        state
    }
}

#[derive(Default)]
struct Buffers {
    images: Vec<f32>,
    labels: Vec<i64>,
    indexes: Vec<usize>,
}

struct BatchProducer {
    data: Dataset,
    options: Options,
    order: Option<Shuffle>,
    augmenter: Augmenter,
    timeline: Timeline,
}

impl Producer for BatchProducer {
    type Item = Buffers;
    type State = Option<Shuffle>;

    fn new_item(&self) -> Buffers {
        Buffers::default()
    }

    fn new_state(&self, _: &Worker) -> Self::State {
        self.order.clone()
    }

    fn fill(&self, step: u64, batch: &mut Buffers, order: &mut Self::State) -> Result<(), BoxError> {
        let size = self.options.batch_size as u64;
        let first = self.timeline.position(step) + self.options.rank as u64 * size;
        let rows = self.timeline.end.saturating_sub(first).min(size) as usize;
        batch.images.resize(rows * PIXELS, 0.0);
        batch.labels.clear();
        batch.indexes.clear();
        for (position, out) in (first..).zip(batch.images.chunks_exact_mut(PIXELS)) {
            let index = order.as_mut().map_or(position % self.data.len() as u64, |order| order.at(position));
            let (pixels, label) = self.data.record(index as usize);
            self.augmenter.render(position, pixels, out);
            batch.labels.push(label.into());
            batch.indexes.push(index as usize);
        }
        Ok(())
    }
}

/// An iterator over this rank's batches, which worker threads fill ahead.
///
/// A step takes the next `batch_size × world_size` positions, and rank `r` gets the `r`-th run of them.
pub struct Loader {
    pool: Pool<BatchProducer>,
    steps: u64,
}

impl Loader {
    /// Starts a new run.
    pub fn open(data: &Dataset, options: &Options) -> Result<Self> {
        let loader = Self::resume(data, options, &Checkpoint::start(data, options))?;
        if loader.steps == 0 {
            let Timeline { step_size, end, .. } = loader.pool.producer().timeline;
            let problem = format!(
                "a step takes {step_size} images, but the run has only {end}; lower it, or turn drop_last off"
            );
            return Err(Error::Setting { setting: "batch_size", problem });
        }
        Ok(loader)
    }

    /// Continues with the image that would have come after `checkpoint`. Refuses other data, and options
    /// that would change the stream.
    pub fn resume(data: &Dataset, options: &Options, checkpoint: &Checkpoint) -> Result<Self> {
        options.check()?;
        checkpoint.check(data, options)?;
        let images = data.len() as u64;
        let end = options.epochs.unwrap_or(u64::MAX).saturating_mul(images).min(MAX_POSITION);
        let left = end.saturating_sub(checkpoint.position);
        let step_size = options.batch_size as u64 * options.world_size as u64;
        let steps =
            checkpoint.step + if options.drop_last { left / step_size } else { left.div_ceil(step_size) };
        let producer = BatchProducer {
            data: data.clone(),
            options: options.clone(),
            order: options.shuffle.then(|| Shuffle::new(images, options.seed)).transpose()?,
            augmenter: Augmenter::new(options),
            timeline: Timeline { start: checkpoint.clone(), step_size, end: checkpoint.position + left },
        };
        let pool = Pool::new(producer, checkpoint.step..steps, options.workers, options.prefetch)?;
        Ok(Self { pool, steps })
    }

    /// The next step to deliver.
    pub fn step(&self) -> u64 {
        self.pool.index()
    }

    /// The steps of the whole run, those before a resume included; `None` if it is endless.
    pub fn steps(&self) -> Option<u64> {
        self.pool.producer().options.epochs.map(|_| self.steps)
    }

    /// Makes `step` the next to deliver, in a time that does not depend on it. It cannot go back past the
    /// step that it resumed at, because earlier steps may have had another batch size.
    pub fn seek(&mut self, step: u64) -> Result<()> {
        let (first, last) = (self.pool.producer().timeline.start.step, self.steps);
        if !(first..=last).contains(&step) {
            let problem = format!("is {step}; seek to one between {first} and {last}");
            return Err(Error::Setting { setting: "step", problem });
        }
        Ok(self.pool.seek(step)?)
    }

    /// The state after the batches delivered so far. Batches that are only prefetched do not count.
    pub fn checkpoint(&self) -> Checkpoint {
        self.pool.producer().timeline.checkpoint(self.step())
    }
}

impl Iterator for Loader {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        let filled = self.pool.nth(n)?.map_err(Error::from);
        Some(filled.map(|buffers| Batch { buffers, after: self.checkpoint() }))
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("step", &self.step()).finish_non_exhaustive()
    }
}

/// One step's images and labels on one rank.
///
/// Dropping it gives its buffers back to the worker. Keeping it is safe, and never blocks the worker.
pub struct Batch {
    buffers: Lease<Buffers>,
    after: Checkpoint,
}

impl Batch {
    /// Its step. Steps count from 0, and go on counting across resumes.
    pub fn step(&self) -> u64 {
        self.buffers.index()
    }

    /// The images, as a contiguous `[N, 3, 32, 32]` array.
    pub fn images(&self) -> ArrayView4<'_, f32> {
        ArrayView4::from_shape((self.buffers.labels.len(), 3, SIDE, SIDE), &self.buffers.images)
            .expect("there is an image for each label")
    }

    /// The labels, from 0 to 9.
    pub fn labels(&self) -> ArrayView1<'_, i64> {
        self.labels_slice().into()
    }

    /// The images, one after another.
    pub fn images_slice(&self) -> &[f32] {
        &self.buffers.images
    }

    /// The labels, as a slice.
    pub fn labels_slice(&self) -> &[i64] {
        &self.buffers.labels
    }

    /// Where each image is in the [`Dataset`].
    pub fn indexes(&self) -> &[usize] {
        &self.buffers.indexes
    }

    /// The state just after this batch, however far the loader has gone since.
    pub fn checkpoint(&self) -> Checkpoint {
        self.after.clone()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("step", &self.step()).field("indexes", &self.indexes()).finish()
    }
}
