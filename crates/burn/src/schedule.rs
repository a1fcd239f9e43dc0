//! Cuts a stream's steps into burn's epochs.

use std::ops::Range;

use tokenfeed::Stream;

/// A stream, and where its epochs begin. A restored checkpoint replaces both.
#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub stream: Stream<i32>,
    pub steps_per_epoch: u64,
    /// A step at which both an epoch and an update begin. No earlier step is delivered.
    pub origin: u64,
}

impl Schedule {
    /// Counts the epochs from the run's first step, or as near to it as its updates allow. So a resume does not move them.
    pub fn new(stream: Stream<i32>, steps_per_epoch: u64) -> Self {
        let update_start = stream.start_step().saturating_sub(stream.steps_into_update());
        Self { origin: update_start % stream.steps_per_update(), stream, steps_per_epoch }
    }

    pub fn batch_size(&self) -> u64 {
        self.stream.shape().0 as u64
    }

    /// The step after the stream's last.
    pub fn end(&self) -> u64 {
        self.stream.steps().unwrap_or(u64::MAX)
    }

    /// The steps of the epoch that holds `step`, even those past the stream's end.
    pub fn epoch_at(&self, step: u64) -> Range<u64> {
        let start = step - step.saturating_sub(self.origin) % self.steps_per_epoch;
        start..start + self.steps_per_epoch
    }
}
