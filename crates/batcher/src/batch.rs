//! One step's data on one rank.

use std::fmt;
use std::sync::Arc;

use checkpoint::Checkpoint;
use ndarray::{Array2, ArrayView2, ArrayViewMut2};

use crate::Element;
use crate::fill::Buffers;
use crate::pool::Lease;
use crate::run::Run;

const SHAPED: &str = "buffers hold whole rows";

/// One step's ids and targets on one rank, as contiguous `[batch_size, seq_len]` arrays.
///
/// Dropping it recycles its buffers. Keeping it is safe too: it is never overwritten, and blocks nobody.
pub struct Batch<T: Element = i64> {
    pub(crate) buffers: Lease<Buffers<T>>,
    pub(crate) run: Arc<Run>,
    pub(crate) ignore: T,
}

impl<T: Element> Batch<T> {
    fn view<'a, U>(&self, values: &'a [U]) -> ArrayView2<'a, U> {
        ArrayView2::from_shape(self.shape(), values).expect(SHAPED)
    }

    /// Its step, from 0, counted on across resumes.
    pub fn step(&self) -> u64 {
        self.buffers.index()
    }

    /// The position of the step's first sample, over all ranks.
    pub fn position(&self) -> u64 {
        self.run.pace.position(self.step())
    }

    /// `(batch_size, seq_len)`.
    pub fn shape(&self) -> (usize, usize) {
        (self.buffers.sources.len(), self.run.seq_len)
    }

    /// The model's input.
    pub fn ids(&self) -> ArrayView2<'_, T> {
        self.view(&self.buffers.ids)
    }

    /// The token to predict at each place, or [`ignore_index`](Self::ignore_index).
    pub fn targets(&self) -> ArrayView2<'_, T> {
        self.view(&self.buffers.targets)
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

    /// The target that does not count.
    pub fn ignore_index(&self) -> T {
        self.ignore
    }

    /// How many targets count, to divide a summed loss by. It can be 0.
    pub fn target_count(&self) -> usize {
        self.buffers.targets.iter().filter(|&&target| target != self.ignore).count()
    }

    /// The name of each row's source; `None` for a row of padding.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = Option<&str>> {
        source_names(&self.run, &self.buffers.sources)
    }

    /// If it is among the `extras`: 0 at the start of each row, document and run of padding.
    pub fn position_ids(&self) -> Option<ArrayView2<'_, T>> {
        Some(self.view(self.buffers.segments.position_ids.as_ref()?))
    }

    /// If it is among the `extras`: documents numbered from 1 in each row, and 0 for padding.
    pub fn segment_ids(&self) -> Option<ArrayView2<'_, T>> {
        Some(self.view(self.buffers.segments.segment_ids.as_ref()?))
    }

    /// If it is among the `extras`: where `position_ids` is 0 in the flattened batch, then its length.
    pub fn cu_seqlens(&self) -> Option<&[i32]> {
        self.buffers.segments.cu_seqlens.as_deref()
    }

    /// The longest gap in [`cu_seqlens`](Self::cu_seqlens).
    pub fn max_seqlen(&self) -> Option<usize> {
        self.cu_seqlens().map(|_| self.buffers.segments.max_seqlen)
    }

    /// If it is among the `extras`: 1 where the target counts, else 0.
    pub fn loss_mask(&self) -> Option<ArrayView2<'_, u8>> {
        Some(self.view(self.buffers.loss_mask.as_ref()?))
    }

    /// If it is among the `extras`: the targets one place later, for models that shift by themselves.
    pub fn labels(&self) -> Option<ArrayView2<'_, T>> {
        Some(self.view(self.buffers.labels.as_ref()?))
    }

    /// All its memory at once, for bindings that lend it to another language as writable arrays:
    /// `[ids, targets, position_ids, segment_ids, labels]`, then `loss_mask` and `cu_seqlens`. The slices are
    /// on the heap, so they stay in place when the batch moves.
    #[doc(hidden)]
    #[allow(clippy::type_complexity, reason = "a named type would be one more public item")]
    pub fn slices_mut(&mut self) -> ([Option<&mut [T]>; 5], Option<&mut [u8]>, Option<&mut [i32]>) {
        let Buffers { ids, targets, segments, loss_mask, labels, .. } = &mut *self.buffers;
        let arrays = [
            Some(&mut **ids),
            Some(&mut **targets),
            segments.position_ids.as_deref_mut(),
            segments.segment_ids.as_deref_mut(),
            labels.as_deref_mut(),
        ];
        (arrays, loss_mask.as_deref_mut(), segments.cu_seqlens.as_deref_mut())
    }

    /// The state just after this batch, however far the loader has gone since.
    pub fn checkpoint(&self) -> Checkpoint {
        self.run.checkpoint(self.step() + 1)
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

/// A batch on its worker, as a [transform](crate::Loader::with_transform) sees it.
pub struct BatchMut<'a, T: Element = i64> {
    pub(crate) buffers: &'a mut Buffers<T>,
    pub(crate) run: &'a Run,
    pub(crate) step: u64,
}

impl<T: Element> BatchMut<'_, T> {
    /// Its step.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The position of `row` in the stream. Seed any randomness with it, and the transform resumes
    /// exactly whatever the batch size and ranks.
    pub fn row_position(&self, row: usize) -> u64 {
        self.run.rows(self.step).start + row as u64
    }

    /// The name of each row's source; `None` for a row of padding.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = Option<&str>> {
        source_names(self.run, &self.buffers.sources)
    }

    /// The ids and the targets.
    pub fn arrays_mut(&mut self) -> (ArrayViewMut2<'_, T>, ArrayViewMut2<'_, T>) {
        let shape = (self.buffers.sources.len(), self.run.seq_len);
        let view = |values| ArrayViewMut2::from_shape(shape, values).expect(SHAPED);
        (view(&mut self.buffers.ids[..]), view(&mut self.buffers.targets[..]))
    }
}

fn source_names<'a>(run: &'a Run, sources: &'a [u32]) -> impl ExactSizeIterator<Item = Option<&'a str>> {
    sources.iter().map(|&source| {
        (source != crate::fill::NO_SOURCE).then(|| run.tracks[source as usize].state.name.as_str())
    })
}
