//! Copies the tokens of a step into a batch. This is the hot path, and each stage has its own file:
//!
//! 1. `plan` works out where the spans of each row lie, without reading any.
//! 2. `read_ahead` asks the OS or the object store for tokens that are not in memory yet, and `prefetch`
//!    asks the CPU for those that are.
//! 3. `copier` brings each span's tokens and mask to the copy loop in `kernel`, which `cpu` compiles for each
//!    vector width. `boundaries` then finds the span's documents, by searching its `stored` tokens.
//! 4. `extras` computes the other arrays.
//!
//! Once its vectors have grown to size, a [`Filler`] allocates nothing.

mod boundaries;
mod copier;
mod cpu;
mod extras;
mod kernel;
mod plan;
mod prefetch;
mod read_ahead;
mod rules;
mod stored;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use copier::{Copier, Output};
pub(crate) use plan::PartRows;
use plan::{Plan, Planner};
use prefetch::Prefetcher;
use read_ahead::ReadAhead;
pub(crate) use read_ahead::WorkerStep;
pub(crate) use rules::TokenRules;
use shard_reader::internal::Scratch;

use crate::batch::{Buffers, DocumentSlots, Extras, NO_SOURCE};
use crate::element::Element;
use crate::error::Result;
use crate::run::Run;

/// What one thread keeps from one batch to the next. It saves work, and never changes a result.
pub(crate) struct Filler<T> {
    planner: Planner,
    plan: Plan,
    /// The plan of this worker's next step. It is made early, so that its first rows can be prefetched.
    next_plan: Plan,
    copier: Copier<T>,
    read_ahead: ReadAhead,
}

impl<T: Element> Filler<T> {
    /// Setting `cancel` makes a read that is waiting for the network give up.
    pub fn new(rules: TokenRules<T>, cancel: Option<Arc<AtomicBool>>) -> Self {
        Self {
            planner: Planner::default(),
            plan: Plan::default(),
            next_plan: Plan::default(),
            copier: Copier::new(rules, cancel.map(Scratch::with_cancel).unwrap_or_default()),
            read_ahead: ReadAhead::default(),
        }
    }

    /// Fills `buffers` with the rows at `positions`, and any remaining rows with padding.
    ///
    /// The extras that depend on the targets are left for [`finish`](Self::finish), so that a transform can
    /// change the targets in between. `worker_step` is given on a loader's worker, which can read ahead.
    pub fn fill(
        &mut self,
        run: &Run,
        positions: Range<u64>,
        worker_step: Option<WorkerStep>,
        buffers: &mut Buffers<T>,
    ) -> Result<()> {
        let Buffers { ids, targets, extras, sources, .. } = buffers;
        self.fill_slices(run, positions, worker_step, ids, targets, extras)?;
        let (planned, padding) = sources.split_at_mut(self.plan.sources.len());
        planned.copy_from_slice(&self.plan.sources);
        padding.fill(NO_SOURCE);
        extras::derive_from_sources(run, extras, sources);
        Ok(())
    }

    /// The documents of the batch that was filled last, or `None` if no extra needs them.
    pub fn documents(&self) -> Option<&[DocumentSlots]> {
        self.copier.documents.are_wanted.then_some(&self.copier.documents.slots)
    }

    /// Computes the extras that depend on the final targets.
    pub fn finish(&self, run: &Run, buffers: &mut Buffers<T>) {
        extras::derive_from_targets(self.copier.cpu, buffers, run.seq_len(), self.copier.rules.ignore_index);
    }

    /// Like [`fill`](Self::fill), for memory that is not a batch's.
    pub fn fill_slices(
        &mut self,
        run: &Run,
        positions: Range<u64>,
        worker_step: Option<WorkerStep>,
        ids: &mut [T],
        targets: &mut [T],
        extras: &mut Extras<T>,
    ) -> Result<()> {
        if self.next_plan.positions == positions {
            std::mem::swap(&mut self.plan, &mut self.next_plan);
        } else {
            self.planner.plan(run, positions, &mut self.plan)?;
        }
        let next_step = worker_step.map(WorkerStep::next_step).filter(|&step| step < run.timeline.steps());
        // If this fails, it does so again when that step is due.
        let _ =
            self.planner.plan(run, next_step.map_or(0..0, |step| run.positions(step)), &mut self.next_plan);

        let started = self.read_ahead.before_copy(run, &mut self.planner, &self.plan, worker_step);
        self.copy(run, ids, targets, extras)?;
        self.read_ahead.after_copy(started, ids.len());
        for read in &self.plan.reads {
            run.watch.note_read(read.source, read.place, read.span.token_count(), self.plan.positions.start);
        }
        Ok(())
    }

    /// Fills `rows`, for a scan.
    pub fn fill_parts(
        &mut self,
        run: &Run,
        rows: &PartRows<'_>,
        ids: &mut [T],
        targets: &mut [T],
    ) -> Result<()> {
        self.planner.plan_parts(run, rows, &mut self.plan)?;
        self.copy(run, ids, targets, &mut Extras::none())
    }

    /// Carries out the current plan.
    fn copy(&mut self, run: &Run, ids: &mut [T], targets: &mut [T], extras: &mut Extras<T>) -> Result<()> {
        let (reads, slots, copier) = (&self.plan.reads, ids.len(), &mut self.copier);
        let prefetcher = Prefetcher::new(reads, &self.next_plan.reads, ids.as_ptr().addr());
        copier.documents.are_wanted = extras.need_boundaries;
        copier.copy(run, reads, &mut Output { ids, targets, prefetcher })?;
        if extras.need_boundaries {
            extras::derive_from_documents(copier.cpu, extras, slots, run.seq_len(), &copier.documents.slots);
            extras::pad_cu_seqlens(run, self.plan.positions.start, extras)?;
        }
        Ok(())
    }
}
