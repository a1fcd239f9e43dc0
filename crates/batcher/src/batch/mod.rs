//! One step's data on one rank, and the memory that holds it.

mod arrays;
mod buffers;
mod memory;
mod unfinished;
mod update;

use std::fmt;
use std::sync::Arc;

pub use arrays::{BatchArray, BatchArrayMut};
pub(crate) use buffers::{Buffers, Extras, NO_SOURCE};
use checkpoint::Checkpoint;
pub(crate) use memory::{batch_bytes, check_memory};
use ndarray::{Array2, ArrayView2};
pub use unfinished::BatchMut;
pub(crate) use unfinished::DocumentSlots;
pub use update::Update;

use crate::element::Element;
use crate::pool::Lease;
use crate::run::Run;
use crate::state::checkpoint_or_earlier;

const WHOLE_ROWS: &str = "buffers hold whole rows";

/// One step's ids and targets on one rank, as contiguous `[batch_size, seq_len]` arrays.
///
/// Dropping it gives its buffers back to the worker for reuse. Keeping it is safe too: it is never
/// overwritten, and the worker makes new buffers instead of waiting.
pub struct Batch<T: Element = i64> {
    buffers: Lease<Buffers<T>>,
    run: Arc<Run>,
    ignore_index: T,
}

impl<T: Element> Batch<T> {
    pub(crate) fn new(buffers: Lease<Buffers<T>>, run: Arc<Run>, ignore_index: T) -> Self {
        Self { buffers, run, ignore_index }
    }

    fn as_rows<'a, U>(&self, values: &'a [U]) -> ArrayView2<'a, U> {
        ArrayView2::from_shape(self.shape(), values).expect(WHOLE_ROWS)
    }

    /// Its step. Steps count from 0, and go on counting across resumes.
    pub fn step(&self) -> u64 {
        self.buffers.index()
    }

    /// The update that its step belongs to. Updates count from 0, and go on counting across resumes.
    pub fn update(&self) -> u64 {
        self.run.timeline.counters(self.step()).update
    }

    /// Whether its step is the last of its update.
    pub fn ends_update(&self) -> bool {
        self.run.timeline.counters(self.step() + 1).rows_in_update == 0
    }

    /// The position of the step's first row, over all ranks.
    pub fn position(&self) -> u64 {
        self.run.timeline.positions(self.step(), 0, 1).start
    }

    /// `(batch_size, seq_len)`.
    pub fn shape(&self) -> (usize, usize) {
        self.run.settings.batch_shape()
    }

    /// The model's input.
    pub fn ids(&self) -> ArrayView2<'_, T> {
        self.as_rows(&self.buffers.ids)
    }

    /// The token to predict after each id, or [`ignore_index`](Self::ignore_index).
    pub fn targets(&self) -> ArrayView2<'_, T> {
        self.as_rows(&self.buffers.targets)
    }

    /// The ids, row after row.
    pub fn ids_slice(&self) -> &[T] {
        &self.buffers.ids
    }

    /// The targets, row after row.
    pub fn targets_slice(&self) -> &[T] {
        &self.buffers.targets
    }

    /// Copies of the ids and the targets. Views are cheaper.
    pub fn into_arrays(self) -> (Array2<T>, Array2<T>) {
        (self.ids().to_owned(), self.targets().to_owned())
    }

    /// The target that the loss should ignore.
    pub fn ignore_index(&self) -> T {
        self.ignore_index
    }

    /// How many targets are not ignored. Divide a summed loss by it, but note that it can be 0.
    pub fn target_count(&self) -> usize {
        self.buffers.targets.iter().filter(|&&target| target != self.ignore_index).count()
    }

    /// The name of each row's source, or `None` for a row of padding.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = Option<&str>> {
        source_names(&self.run, &self.buffers.sources)
    }

    /// The state just after this batch, however far the loader has gone since. See
    /// [`Loader::checkpoint`](crate::loader::Loader::checkpoint) for what a changed file does to it.
    pub fn checkpoint(&self) -> Checkpoint {
        checkpoint_or_earlier(&self.run, self.step() + 1)
    }
}

impl<T: Element> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("step", &self.step())
            .field("shape", &self.shape())
            .finish_non_exhaustive()
    }
}

fn source_names<'a>(run: &'a Run, sources: &'a [u32]) -> impl ExactSizeIterator<Item = Option<&'a str>> {
    sources.iter().map(|&source| (source != NO_SOURCE).then(|| run.sources[source as usize].name()))
}
