//! One `iter()`: the rows of an epoch that are still to come, in batches.

use std::ops::Range;

use burn::data::dataloader::{DataLoaderIterator, Progress};
use burn::data::dataset::DatasetError;
use tokenfeed::{Batch, Error, Loader, Result};

use crate::batch::Rows;
use crate::{TokenBatch, TokenLoader};

pub(crate) struct Epoch<'a> {
    owner: &'a TokenLoader,
    /// All that it delivers, counting any rows delivered before this `iter()`.
    rows: Range<u64>,
    next: u64,
    /// The first row of the epoch after.
    following: u64,
    /// Why it has no rows, until that has been yielded.
    refusal: Option<Error>,
    has_failed: bool,
    /// Started by the first batch.
    workers: Option<Loader<i32>>,
    /// The step that the last batch ended in.
    held: Option<Batch<i32>>,
}

impl<'a> Epoch<'a> {
    pub fn new(owner: &'a TokenLoader) -> Self {
        let (from, steps) = (owner.next_row(), owner.stream.steps().unwrap_or(u64::MAX));
        let end = steps.saturating_mul(owner.stream.shape().0 as u64);
        let first = from - from % owner.epoch_rows;
        let rows = (first + owner.window.start).min(end)..(first + owner.window.end).min(end);
        let refusal = (from >= end).then(|| Error::OutOfRange {
            problem: format!(
                "the stream ended after {steps} steps; train for fewer epochs, \
                 or raise the config's epochs or max_tokens"
            ),
        });
        let (next, following) = (from.clamp(rows.start, rows.end), first + owner.epoch_rows);
        if next == rows.end && refusal.is_none() {
            owner.move_to(following);
        }
        Self { owner, rows, next, following, refusal, has_failed: false, workers: None, held: None }
    }

    fn batch_of(&mut self, step: u64) -> Result<&Batch<i32>> {
        if let Some(held) = self.held.take().filter(|held| held.step() == step) {
            return Ok(self.held.insert(held));
        }
        let workers = match &mut self.workers {
            Some(workers) => workers,
            absent => absent.insert(Loader::from_stream(self.owner.stream.clone())?),
        };
        if workers.step() != step {
            workers.seek(step)?;
        }
        let ended = || Error::OutOfRange { problem: format!("the stream ends before step {step}") };
        Ok(self.held.insert(workers.next().ok_or_else(ended)??))
    }

    fn gather(&mut self) -> Result<TokenBatch> {
        let owner = self.owner;
        let size = owner.stream.shape().0 as u64;
        let (start, end) = (self.next, (self.next + size).min(self.rows.end));
        let mut rows = Rows::default();
        for step in start / size..end.div_ceil(size) {
            let within = |row: u64| row.saturating_sub(step * size).min(size) as usize;
            rows.extend(self.batch_of(step)?, within(start)..within(end));
        }
        self.next = end;
        owner.move_to(if end == self.rows.end { self.following } else { end });
        let is_slice = owner.window != (0..owner.epoch_rows);
        Ok(rows.upload(&owner.stream, start / size, is_slice, &owner.device))
    }
}

impl Iterator for Epoch<'_> {
    type Item = Result<TokenBatch, DatasetError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = match self.refusal.take() {
            Some(refusal) => Err(refusal),
            None if self.has_failed || self.next == self.rows.end => return None,
            None => self.gather(),
        };
        self.has_failed = batch.is_err();
        Some(batch.map_err(DatasetError::new))
    }
}

impl DataLoaderIterator<TokenBatch> for Epoch<'_> {
    fn progress(&self) -> Progress {
        let items = |row: u64| (row - self.rows.start) as usize;
        Progress::new(items(self.next), items(self.rows.end), Some("samples".into()))
    }
}
