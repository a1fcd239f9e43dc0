//! Advises the rows of a worker's coming steps.
//!
//! Probing whether they are in memory has a cost, so a worker goes through these states:
//!
//! 1. While its copies are as quick as copies from memory, it does nothing.
//! 2. After a slow copy, it probes the rows of its next step.
//! 3. If they are cold, it advises its coming steps, further and further ahead, until the probes find
//!    warm data twice in a row.

use std::time::Duration;

use super::WorkerStep;
use super::wanted::{self, Wanted};
use crate::fill::plan::{Plan, Planner};
use crate::order::ResolvedOrder;
use crate::run::Run;

/// Under `global` and `block`, rows are scattered. This many reads in flight keep a disk's queue full.
const MAX_SCATTERED_ROWS_AHEAD: usize = 512;
/// In the other orders, neighbouring rows join into long reads, and more of them are needed.
const MAX_ROWS_AHEAD: usize = 16_384;
const MAX_TOKENS_AHEAD: usize = 8 << 20;
const WARM_PROBES_TO_STOP: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct RowsAhead {
    /// Whether the last copy was as quick as one from memory. It starts as false, so the first step probes.
    last_copy_was_quick: bool,
    /// The warm probes that are still needed to stop the advice. It is 0 while no advice is being given.
    warm_probes_needed: u32,
    /// The first of this worker's steps that has not been advised.
    next_unadvised_step: u64,
    /// How many of this worker's steps to advise ahead. It starts low, so that the first batch does not wait
    /// behind much other reading, and grows up to a limit.
    steps_ahead: u64,
    /// Scratch memory for planning the coming steps.
    plan: Plan,
    /// What the next probe and advice are about.
    wanted: Vec<Wanted>,
}

impl RowsAhead {
    /// Gives any advice that is due before `plan` is copied, about the sources for which `is_wanted` holds.
    pub fn advise(
        &mut self,
        run: &Run,
        planner: &mut Planner,
        plan: &Plan,
        worker: Option<WorkerStep>,
        is_wanted: impl Fn(u32) -> bool,
    ) {
        match worker {
            Some(worker) if self.warm_probes_needed > 0 => {
                self.advise_coming_steps(run, planner, worker, &is_wanted)
            }
            _ if !self.last_copy_was_quick => self.advise_this_step(run, plan, worker, &is_wanted),
            _ => {}
        }
    }

    pub fn note_copy(&mut self, took: Duration, ids: usize) {
        // A generous bound for a copy from memory: 0.1 ms, and 4 ns for each id.
        self.last_copy_was_quick = took < Duration::from_nanos(100_000 + 4 * ids as u64);
    }

    fn advise_this_step(
        &mut self,
        run: &Run,
        plan: &Plan,
        worker: Option<WorkerStep>,
        is_wanted: &dyn Fn(u32) -> bool,
    ) {
        self.wanted.clear();
        self.wanted.extend(wanted_by(plan, is_wanted));
        if self.advise_rows_if_cold(run)
            && let Some(worker) = worker
        {
            self.warm_probes_needed = WARM_PROBES_TO_STOP;
            self.next_unadvised_step = worker.next_step();
            self.steps_ahead = 0;
        }
    }

    fn advise_coming_steps(
        &mut self,
        run: &Run,
        planner: &mut Planner,
        worker: WorkerStep,
        is_wanted: &dyn Fn(u32) -> bool,
    ) {
        // Wait until half of what was advised has been used, so that advice is given in large portions.
        self.next_unadvised_step = self.next_unadvised_step.max(worker.step);
        if self.next_unadvised_step > worker.step + self.steps_ahead / 2 * worker.stride {
            return;
        }
        let order = run.settings.stream.order;
        let max_rows = if has_scattered_rows(run) { MAX_SCATTERED_ROWS_AHEAD } else { MAX_ROWS_AHEAD };
        let max_steps =
            max_rows.min(MAX_TOKENS_AHEAD / run.seq_len()).div_ceil(run.settings.batch_size).max(2);
        self.steps_ahead = (4 * self.steps_ahead).clamp(2, max_steps as u64);

        // If one rank reads in file order, the other workers' steps fill the gaps between this worker's.
        // Advising those too makes one long read, instead of one for each step.
        let is_contiguous = matches!(order, ResolvedOrder::Sequential) && run.settings.world_size == 1;
        let end = run.timeline.steps().min(worker.step + (self.steps_ahead + 1) * worker.stride);
        self.wanted.clear();
        while self.next_unadvised_step < end {
            // A plan that fails has no reads.
            let _ = planner.plan(run, run.positions(self.next_unadvised_step), &mut self.plan);
            self.wanted.extend(wanted_by(&self.plan, is_wanted));
            self.next_unadvised_step += if is_contiguous { 1 } else { worker.stride };
        }
        let was_cold = self.advise_rows_if_cold(run);
        self.warm_probes_needed = if was_cold { WARM_PROBES_TO_STOP } else { self.warm_probes_needed - 1 };
    }

    /// Advises the wanted rows if a probe finds them cold, and says whether it did.
    fn advise_rows_if_cold(&mut self, run: &Run) -> bool {
        if !wanted::is_cold(run, &self.wanted) {
            return false;
        }
        // Neighbouring rows are joined into one range. Of scattered rows hardly any are neighbours, and the
        // order in which they are needed is worth more.
        if !has_scattered_rows(run) {
            self.wanted.sort_unstable_by_key(|wanted| (wanted.source, wanted.tokens.start));
        }
        self.wanted.dedup_by(|next, kept| {
            let touches = (kept.tokens.start..=kept.tokens.end).contains(&next.tokens.start);
            let joins = next.source == kept.source && touches;
            if joins {
                kept.tokens.end = kept.tokens.end.max(next.tokens.end);
            }
            joins
        });
        wanted::advise(run, &self.wanted);
        true
    }
}

fn wanted_by(plan: &Plan, is_wanted: &dyn Fn(u32) -> bool) -> impl Iterator<Item = Wanted> {
    let reads = plan.reads.iter().filter(|read| is_wanted(read.source));
    reads.map(|read| Wanted { source: read.source, tokens: read.span.tokens() })
}

fn has_scattered_rows(run: &Run) -> bool {
    matches!(run.settings.stream.order, ResolvedOrder::Global | ResolvedOrder::Block { .. })
}
