//! A batch as a transform sees it.

use std::ops::Range;

use ndarray::ArrayViewMut2;

use crate::batch::{Buffers, WHOLE_ROWS, source_names};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::run::Run;

/// Where one document lies in the flattened batch.
pub(crate) struct DocumentSlots {
    pub tokens: Range<usize>,
    /// The end of the padding that `document_alignment` adds to it.
    pub padded_end: usize,
}

/// A batch that is still on its worker, as the transform of `Loader::with_transform` sees it.
pub struct BatchMut<'a, T: Element = i64> {
    pub(crate) buffers: &'a mut Buffers<T>,
    pub(crate) run: &'a Run,
    pub(crate) step: u64,
    pub(crate) ignore_index: T,
    pub(crate) documents: Option<&'a [DocumentSlots]>,
}

impl<T: Element> BatchMut<'_, T> {
    /// Its step.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// `(batch_size, seq_len)`.
    pub fn shape(&self) -> (usize, usize) {
        self.run.settings.batch_shape()
    }

    /// The target that the loss should ignore.
    pub fn ignore_index(&self) -> T {
        self.ignore_index
    }

    /// The columns that hold each document of `row`, or the part of it that lies there. All other columns are padding.
    ///
    /// It fails unless `extras` has `position_ids`, `segment_ids` or `cu_seqlens`, since only those make the loader look
    /// for documents. They describe the batch as it was before any transform.
    pub fn documents(&self, row: usize) -> Result<Vec<Range<usize>>> {
        let problem = "lacks position_ids, so a transform cannot see where documents lie; add it";
        let all = self.documents.ok_or_else(|| Error::setting("extras", problem))?;
        let seq_len = self.run.seq_len();
        let first = all.partition_point(|document| document.tokens.start / seq_len < row);
        let in_row = all[first..]
            .iter()
            .map(|document| &document.tokens)
            .take_while(|slots| slots.start / seq_len == row);
        Ok(in_row.map(|slots| slots.start - row * seq_len..slots.end - row * seq_len).collect())
    }

    /// The position of `row` in the stream. A transform that seeds its randomness with this resumes exactly,
    /// even with another batch size or number of ranks.
    pub fn row_position(&self, row: usize) -> u64 {
        self.run.positions(self.step).start + row as u64
    }

    /// The name of each row's source, or `None` for a row of padding.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = Option<&str>> {
        source_names(self.run, &self.buffers.sources)
    }

    /// The ids and the targets.
    pub fn arrays_mut(&mut self) -> (ArrayViewMut2<'_, T>, ArrayViewMut2<'_, T>) {
        let shape = self.shape();
        let as_rows = |values| ArrayViewMut2::from_shape(shape, values).expect(WHOLE_ROWS);
        (as_rows(&mut self.buffers.ids[..]), as_rows(&mut self.buffers.targets[..]))
    }
}
