//! Tells the OS, or the object store, which tokens will be needed soon. None of this changes the stream.
//!
//! Advice about a row that is already in memory costs more than copying the row. So we first probe a few
//! tokens, and give advice only if one of them is *cold*, which means not in memory. Probing has a cost too,
//! so a worker goes through these states:
//!
//! 1. While its copies are as quick as copies from memory, it does nothing.
//! 2. After a slow copy, it probes the rows of its next step.
//! 3. If they are cold, it advises its coming steps, further and further ahead, until the probes find
//!    warm data twice in a row.
//!
//! The `block` order is simpler, because it reads one window at a time. There a worker advises each window
//! when it enters it, and the following window too.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::fill::plan::{Plan, Planner};
use crate::mixture::Pick;
use crate::order::{ResolvedOrder, Window};
use crate::run::Run;

/// Under `global`, rows are scattered. This many reads in flight keep a disk's queue full.
const MAX_SCATTERED_ROWS_AHEAD: usize = 512;
/// In the other orders, neighbouring rows join into long reads, and more of them are needed.
const MAX_ROWS_AHEAD: usize = 16_384;
const MAX_TOKENS_AHEAD: usize = 8 << 20;
/// The most blocks of one window that are advised.
const MAX_BLOCKS: usize = 16_384;
/// The sets of advised windows are emptied once they have grown to this size.
const MAX_REMEMBERED_WINDOWS: usize = 1 << 14;
/// How many of a step's first reads decide which blocks are advised first.
const URGENT_READS: usize = 64;
/// How many of the wanted ranges are probed.
const PROBES: usize = 8;
const WARM_PROBES_TO_STOP: u32 = 2;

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

/// Tokens of one source that will be needed.
#[derive(Debug)]
struct Wanted {
    source: u32,
    tokens: Range<u64>,
}

#[derive(Debug, Default)]
pub(super) struct ReadAhead {
    /// Whether the last copy was as quick as one from memory. It starts as false, so the first step probes.
    last_copy_was_quick: bool,
    /// The warm probes that are still needed to stop the advice. It is 0 while no advice is being given.
    warm_probes_needed: u32,
    /// The first of this worker's steps that has not been advised.
    next_unadvised_step: u64,
    /// How many of this worker's steps to advise ahead. It starts low, so that the first batch does not wait
    /// behind much other reading, and grows up to a limit.
    steps_ahead: u64,
    /// For the `block` order: the source number and id of each window that has been advised.
    advised_windows: HashSet<(u32, u64)>,
    /// The windows whose following window has been advised too.
    followed_windows: HashSet<(u32, u64)>,
    /// Scratch memory for planning the coming steps.
    plan: Plan,
    /// What the next probe and advice are about.
    wanted: Vec<Wanted>,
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
        let is_block_order = matches!(run.settings.stream.order, ResolvedOrder::Block { .. });
        match worker {
            Some(worker) if is_block_order => self.advise_windows(run, planner, plan, worker),
            Some(worker) if self.warm_probes_needed > 0 => self.advise_coming_steps(run, planner, worker),
            _ if !self.last_copy_was_quick => self.advise_this_step(run, plan, worker),
            _ => {}
        }
        Instant::now()
    }

    pub fn after_copy(&mut self, started: Instant, ids: usize) {
        // A generous bound for a copy from memory: 0.1 ms, and 4 ns for each id.
        self.last_copy_was_quick = started.elapsed() < Duration::from_nanos(100_000 + 4 * ids as u64);
    }

    fn advise_this_step(&mut self, run: &Run, plan: &Plan, worker: Option<WorkerStep>) {
        self.wanted.clear();
        self.wanted.extend(wanted_by(plan));
        if self.advise_rows_if_cold(run)
            && let Some(worker) = worker
        {
            self.warm_probes_needed = WARM_PROBES_TO_STOP;
            self.next_unadvised_step = worker.next_step();
            self.steps_ahead = 0;
        }
    }

    fn advise_coming_steps(&mut self, run: &Run, planner: &mut Planner, worker: WorkerStep) {
        // Wait until half of what was advised has been used, so that advice is given in large portions.
        self.next_unadvised_step = self.next_unadvised_step.max(worker.step);
        if self.next_unadvised_step > worker.step + self.steps_ahead / 2 * worker.stride {
            return;
        }
        let order = run.settings.stream.order;
        let max_rows =
            if matches!(order, ResolvedOrder::Global) { MAX_SCATTERED_ROWS_AHEAD } else { MAX_ROWS_AHEAD };
        let max_steps =
            max_rows.min(MAX_TOKENS_AHEAD / run.seq_len()).div_ceil(run.settings.batch_size).max(2);
        self.steps_ahead = (4 * self.steps_ahead).clamp(2, max_steps as u64);

        // If one rank reads in file order, the other workers' steps fill the gaps between this worker's.
        // Advising those too makes one long read, instead of one for each step.
        let is_contiguous = matches!(order, ResolvedOrder::Sequential) && run.settings.world_size == 1;
        let end = run.timeline.steps.min(worker.step + (self.steps_ahead + 1) * worker.stride);
        self.wanted.clear();
        while self.next_unadvised_step < end {
            planner.plan(run, run.positions(self.next_unadvised_step), &mut self.plan);
            self.wanted.extend(wanted_by(&self.plan));
            self.next_unadvised_step += if is_contiguous { 1 } else { worker.stride };
        }
        let was_cold = self.advise_rows_if_cold(run);
        self.warm_probes_needed = if was_cold { WARM_PROBES_TO_STOP } else { self.warm_probes_needed - 1 };
    }

    fn advise_windows(&mut self, run: &Run, planner: &mut Planner, plan: &Plan, worker: WorkerStep) {
        if self.advised_windows.len() > MAX_REMEMBERED_WINDOWS {
            self.advised_windows.clear();
            self.followed_windows.clear();
        }
        // With a single source, a step's rows share a window or lie in two neighbouring ones. So it is enough
        // to look at the first row and the last.
        let rows_apart = if run.sources.len() == 1 { plan.picks.len().saturating_sub(1).max(1) } else { 1 };
        for &pick in plan.picks.iter().step_by(rows_apart) {
            let Some(window) = planner.epoch_of(run, pick).window(pick.position) else { return };
            if self.advised_windows.insert((pick.source, window.id)) {
                self.advise_current_window(run, pick.source, &window, plan);
            }
            if !worker.has_delivered || !self.followed_windows.insert((pick.source, window.id)) {
                continue;
            }
            let next = Pick { position: window.next_position, ..pick };
            if will_be_delivered(run, next)
                && let Some(window) = planner.epoch_of(run, next).window(next.position)
                && self.advised_windows.insert((pick.source, window.id))
            {
                self.advise_following_window(run, pick.source, &window, worker);
            }
        }
    }

    /// Advises a window that `plan` reads from, starting with the blocks that it reads first.
    fn advise_current_window(&mut self, run: &Run, source: u32, window: &Window<'_>, plan: &Plan) {
        self.want_blocks(run, source, window);
        let urgent_reads = || plan.reads.iter().filter(|read| read.source == source).take(URGENT_READS);
        self.wanted.sort_unstable_by_key(|block| {
            urgent_reads().take_while(|read| !block.tokens.contains(&read.span.start)).count()
        });
        if self.is_wanted_cold(run) {
            self.advise_wanted(run);
        }
    }

    fn advise_following_window(&mut self, run: &Run, source: u32, window: &Window<'_>, worker: WorkerStep) {
        self.want_blocks(run, source, window);
        if is_read_by_every_worker(run, window, worker) {
            // Giving advice is most of the work of a cold read, so the workers share the blocks among them.
            let mut owners = (0..worker.stride).cycle();
            self.wanted.retain(|_| owners.next() == Some(worker.step % worker.stride));
        }
        if self.is_wanted_cold(run) {
            self.advise_wanted(run);
        }
    }

    fn want_blocks(&mut self, run: &Run, source: u32, window: &Window<'_>) {
        let layout = run.sources[source as usize].live_layout();
        self.wanted.clear();
        for samples in window.sample_ranges().take(MAX_BLOCKS) {
            let tokens = layout.extent(samples.start).start..layout.extent(samples.end - 1).end;
            self.wanted.push(Wanted { source, tokens });
        }
    }

    /// Advises the wanted rows if a probe finds them cold, and says whether it did.
    fn advise_rows_if_cold(&mut self, run: &Run) -> bool {
        if !self.is_wanted_cold(run) {
            return false;
        }
        // Neighbouring rows are joined into one range. Under `global` hardly any are neighbours, and the
        // order in which they are needed is worth more.
        if !matches!(run.settings.stream.order, ResolvedOrder::Global) {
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
        self.advise_wanted(run);
        true
    }

    /// Probes the middle token of a few of the wanted ranges, starting from the last.
    fn is_wanted_cold(&self, run: &Run) -> bool {
        let mut probed = self.wanted.iter().rev().step_by(self.wanted.len().div_ceil(PROBES).max(1));
        probed
            .any(|Wanted { source, tokens }| run.data(*source).is_cold(tokens.start.midpoint(tokens.end - 1)))
    }

    fn advise_wanted(&self, run: &Run) {
        tracing::trace!(ranges = self.wanted.len(), "reading ahead");
        for Wanted { source, tokens } in &self.wanted {
            run.data(*source).read_ahead(tokens.clone());
        }
    }
}

fn wanted_by(plan: &Plan) -> impl Iterator<Item = Wanted> {
    plan.reads.iter().map(|read| Wanted { source: read.source, tokens: read.span.tokens() })
}

/// Whether the run reaches `pick` before it ends.
fn will_be_delivered(run: &Run, pick: Pick) -> bool {
    run.timeline.is_endless || pick.position < run.mixture.counts(run.timeline.end)[pick.source as usize]
}

/// Whether every worker of this rank is sure to read from `window`. That is so if the rank keeps to one
/// partition of one source, and the window lasts for at least one step of each worker.
fn is_read_by_every_worker(run: &Run, window: &Window<'_>, worker: WorkerStep) -> bool {
    let Some(partitioning) = run.settings.stream.order.partitioning() else { return false };
    let period = run.timeline.current_period();
    let has_own_partition =
        partitioning.partitions == period.world_size && partitioning.run_length == period.batch_size;
    run.sources.len() == 1
        && (partitioning.partitions == 1 || has_own_partition)
        && window.sample_count() >= worker.stride * period.step_size()
}
