//! Tells the OS, or the object store, which tokens will be needed soon. None of this changes the stream.
//!
//! The `block` order is read ahead in whole blocks, by `windows`. The other orders are read ahead row by row, by `rows`,
//! and so are the sources of a mixture whose windows are not wholly advised yet.

mod rows;
mod wanted;
mod windows;

use std::time::Instant;

use rows::RowsAhead;
use windows::WindowsAhead;

use crate::fill::plan::{Plan, Planner};
use crate::order::ResolvedOrder;
use crate::run::Run;

/// The step that a loader's worker is filling. From it, the worker knows which steps it will fill next.
#[derive(Clone, Copy)]
pub(crate) struct WorkerStep {
    pub step: u64,
    /// The distance from one of this worker's steps to the next.
    pub stride: u64,
    /// Whether the consumer has had its first batch. Until then, reading far ahead would only delay it.
    pub has_delivered: bool,
}

impl WorkerStep {
    pub(super) fn next_step(self) -> u64 {
        self.step + self.stride
    }
}

#[derive(Debug, Default)]
pub(super) struct ReadAhead {
    rows: RowsAhead,
    windows: WindowsAhead,
}

impl ReadAhead {
    /// Gives any advice that is due before `plan` is copied. Pass the result to
    /// [`after_copy`](Self::after_copy).
    pub fn before_copy(
        &mut self,
        run: &Run,
        planner: &mut Planner,
        plan: &Plan,
        worker: Option<WorkerStep>,
    ) -> Instant {
        match worker.filter(|_| matches!(run.settings.stream.order, ResolvedOrder::Block { .. })) {
            None => self.rows.advise(run, planner, plan, worker, |_| true),
            Some(step) => {
                // This step's rows are the most urgent, so they come first.
                self.windows.note_rows(run, planner, plan, step);
                if !self.windows.covers_every_source() {
                    self.rows.advise(run, planner, plan, worker, |source| !self.windows.covers(source));
                }
                self.windows.advise(run, planner, plan, step);
            }
        }
        Instant::now()
    }

    pub fn after_copy(&mut self, started: Instant, ids: usize) {
        self.rows.note_copy(started.elapsed(), ids);
    }
}
