//! The iterator that one `iter()` returns. It delivers the remaining rows of one of burn's epochs.

use std::ops::Range;

use burn::data::dataloader::{DataLoaderIterator, Progress};
use burn::data::dataset::DatasetError;
use tokenfeed::{Batch, Error, Loader, Result};

use crate::batch::HostRows;
use crate::{TokenBatch, TokenLoader};

/// Rows are numbered over this rank's whole run, as `loader.rs` describes.
pub(crate) struct Epoch<'a> {
    owner: &'a TokenLoader,
    /// The rows that the loader delivers in this epoch, including any from before this `iter()`.
    rows: Range<u64>,
    next_row: u64,
    /// The first row of the next epoch.
    next_epoch_start: u64,
    /// If the stream ended before this epoch, the error that says so, until it has been yielded.
    past_the_end: Option<Error>,
    has_failed: bool,
    /// Started by the first batch.
    workers: Option<Loader<i32>>,
    /// The step that the last batch ended in. A slice's next batch may need the rest of its rows.
    last_step: Option<Batch<i32>>,
}

impl<'a> Epoch<'a> {
    pub fn new(owner: &'a TokenLoader) -> Self {
        let steps = owner.stream.steps().unwrap_or(u64::MAX);
        let stream_end = steps.saturating_mul(owner.batch_size());
        let resume_row = owner.next_row();
        let epoch_start = resume_row - resume_row % owner.epoch_rows;
        let next_epoch_start = epoch_start + owner.epoch_rows;
        let row_of_run = |row_of_epoch: u64| (epoch_start + row_of_epoch).min(stream_end);
        let rows = row_of_run(owner.slice.start)..row_of_run(owner.slice.end);
        let next_row = resume_row.clamp(rows.start, rows.end);

        let past_the_end = (resume_row >= stream_end).then(|| Error::OutOfRange {
            problem: format!(
                "the stream ended after {steps} steps; train for fewer epochs, \
                 or raise the config's epochs or max_tokens"
            ),
        });
        if next_row == rows.end && past_the_end.is_none() {
            // This slice has nothing left in this epoch, so no batch will move it on.
            owner.move_to(next_epoch_start);
        }
        Self {
            owner,
            rows,
            next_row,
            next_epoch_start,
            past_the_end,
            has_failed: false,
            workers: None,
            last_step: None,
        }
    }

    fn load_step(&mut self, step: u64) -> Result<&Batch<i32>> {
        if let Some(batch) = self.last_step.take().filter(|batch| batch.step() == step) {
            return Ok(self.last_step.insert(batch));
        }
        let workers = match &mut self.workers {
            Some(workers) => workers,
            absent => absent.insert(Loader::from_stream(self.owner.stream.clone())?),
        };
        if workers.step() != step {
            workers.seek(step)?;
        }
        let ended = || Error::OutOfRange { problem: format!("the stream ends before step {step}") };
        Ok(self.last_step.insert(workers.next().ok_or_else(ended)??))
    }

    fn next_batch(&mut self) -> Result<TokenBatch> {
        let owner = self.owner;
        let batch_size = owner.batch_size();
        let start = self.next_row;
        let end = (start + batch_size).min(self.rows.end);
        let mut rows = HostRows::default();
        for step in start / batch_size..end.div_ceil(batch_size) {
            let row_of_step = |row: u64| row.saturating_sub(step * batch_size).min(batch_size) as usize;
            rows.extend(self.load_step(step)?, row_of_step(start)..row_of_step(end));
        }
        self.next_row = end;
        owner.move_to(if end == self.rows.end { self.next_epoch_start } else { end });
        let is_slice = owner.slice != (0..owner.epoch_rows);
        Ok(rows.upload(&owner.stream, start / batch_size, is_slice, &owner.device))
    }
}

impl Iterator for Epoch<'_> {
    type Item = Result<TokenBatch, DatasetError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = match self.past_the_end.take() {
            Some(error) => Err(error),
            None if self.has_failed || self.next_row == self.rows.end => return None,
            None => self.next_batch(),
        };
        self.has_failed = batch.is_err();
        Some(batch.map_err(DatasetError::new))
    }
}

impl DataLoaderIterator<TokenBatch> for Epoch<'_> {
    fn progress(&self) -> Progress {
        let items = |row: u64| (row - self.rows.start) as usize;
        Progress::new(items(self.next_row), items(self.rows.end), Some("samples".into()))
    }
}
