//! A part of a run in which steps, rows, tokens and updates all advance at constant rates.

use std::collections::BTreeMap;
use std::sync::Arc;

/// Where a run stands between two steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counters {
    /// The next step.
    pub step: u64,
    /// The rows that all ranks have had. Skipped rows do not count.
    pub row: u64,
    /// The update that the next step belongs to.
    pub update: u64,
    /// How many rows of that update have been delivered.
    pub rows_in_update: u64,
}

impl Counters {
    /// Whether the first step of `update` has been delivered.
    pub fn has_begun(self, update: u64) -> bool {
        update < self.update || (update == self.update && self.rows_in_update > 0)
    }

    /// The same, with an update that is under way counted as finished.
    pub fn ending_the_update(self) -> Self {
        Self { update: self.update + u64::from(self.rows_in_update > 0), rows_in_update: 0, ..self }
    }
}

/// The settings that apply from `start` until the next period begins.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Period {
    pub start: Counters,
    pub batch_size: u64,
    pub world_size: u64,
    /// The rows in one update.
    pub global_batch_size: u64,
    pub seq_len: u64,
    pub mask_across_documents: bool,
    /// The sources in use, by name. Each has the numbers of its excluded shards.
    pub sources: Arc<BTreeMap<String, Vec<u64>>>,
}

impl Period {
    /// The rows in one step, over all ranks.
    #[inline]
    pub fn step_size(&self) -> u64 {
        self.batch_size * self.world_size
    }

    /// The rows before `step`, if every step so far was full.
    #[inline]
    pub fn rows_before(&self, step: u64) -> u64 {
        self.start.row + (step - self.start.step) * self.step_size()
    }

    /// The counters before `step`, if every step so far was full.
    pub fn counters(&self, step: u64) -> Counters {
        let row = self.rows_before(step);
        let rows = self.start.rows_in_update + (row - self.start.row);
        let (updates, rows_in_update) = (rows / self.global_batch_size, rows % self.global_batch_size);
        Counters { step, row, update: self.start.update + updates, rows_in_update }
    }

    /// Whether full steps lead to `counters`. That is not so where a run has ended on a padded step or a short update.
    pub fn continues_at(&self, counters: Counters) -> bool {
        self.counters(counters.step) == counters
    }

    /// Whether a position gives the same row in both periods.
    pub fn has_same_rows(&self, other: &Self) -> bool {
        (self.seq_len, self.mask_across_documents) == (other.seq_len, other.mask_across_documents)
            && self.sources == other.sources
    }

    /// Whether the two periods also give their steps and updates the same rows, however ranks share them.
    pub(super) fn has_same_steps(&self, other: &Self) -> bool {
        (self.step_size(), self.global_batch_size) == (other.step_size(), other.global_batch_size)
            && self.has_same_rows(other)
    }

    /// Whether the two periods differ only in where they start.
    pub(super) fn has_same_settings(&self, other: &Self) -> bool {
        self.batch_size == other.batch_size && self.has_same_steps(other)
    }
}
