//! Advises the blocks of the `block` order's windows.
//!
//! With one source, a worker advises each window when it enters it, and the following window too. Doing that for every
//! source of a mixture would read gigabytes for the first few steps. So each source has an *allowance*, counted in
//! windows. The sources share the two windows by their weights, and each earns more as its samples are used.
//!
//! For example, a source with a tenth of the weight starts with a fifth of its window's blocks. Once a tenth of that
//! window has been used, all of it is advised.

use std::collections::HashMap;

use super::WorkerStep;
use super::wanted::{self, Wanted};
use crate::fill::plan::{Plan, Planner};
use crate::mixture::Pick;
use crate::order::Window;
use crate::run::Run;

/// A source may be read ahead by this many times as much as has been used of it.
const EARNED_RATIO: f64 = 8.0;
/// A source's share of the weight is measured over this many positions.
const MEASURED_POSITIONS: u64 = 1 << 16;
/// The most blocks of one window that are advised.
const MAX_BLOCKS: u64 = 16_384;
/// The table of advised windows is emptied once it has grown to this size.
const MAX_REMEMBERED_WINDOWS: usize = 1 << 14;
/// How many of a step's first reads decide which blocks are advised first.
const URGENT_READS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct WindowsAhead {
    /// By source number. It is filled at the first step.
    sources: Vec<SourceState>,
    /// How many of them have an allowance of less than one window.
    uncovered: usize,
    /// By the source number and the id of a window.
    advised: HashMap<(u32, u64), Advised>,
    wanted: Vec<Wanted>,
}

/// How many blocks have been advised.
#[derive(Debug, Default)]
struct Advised {
    own: u64,
    /// Of the window that follows.
    following: u64,
}

#[derive(Debug)]
struct SourceState {
    /// Its position when this worker started.
    first_position: u64,
    /// Its share of the weight, for each of its partitions that this rank reads.
    share: f64,
    allowance: f64,
}

impl WindowsAhead {
    /// Whether the windows of `source` are advised whole, so that its rows need no advice.
    pub fn covers(&self, source: u32) -> bool {
        self.sources[source as usize].allowance >= 1.0
    }

    pub fn covers_every_source(&self) -> bool {
        self.uncovered == 0
    }

    /// Raises the allowance of the sources that `plan` reads.
    pub fn note_rows(&mut self, run: &Run, planner: &mut Planner, plan: &Plan, worker: WorkerStep) {
        let partitions =
            run.settings.stream.order.partitioning().map_or(1, |partitioning| partitioning.partitions);
        if self.sources.is_empty() {
            // In a mixture, a source's partitions do not line up with the ranks, so each rank reads them all.
            let read_partitions = if run.sources.len() == 1 { 1 } else { partitions };
            let [first, later] =
                [0, MEASURED_POSITIONS].map(|ahead| run.mixture.counts(plan.positions.start + ahead));
            let state = |(source, (first, later)): (usize, (u64, u64))| {
                let first_position = run.samples_begun(source, plan.positions.start);
                let share = (later - first) as f64 / (MEASURED_POSITIONS * read_partitions) as f64;
                SourceState { first_position, share, allowance: 0.0 }
            };
            self.sources.extend(first.into_iter().zip(later).enumerate().map(state));
            self.uncovered = self.sources.len();
        }
        for pick in sampled_picks(run, plan) {
            let state = &mut self.sources[pick.source as usize];
            if state.allowance >= 2.0 {
                continue;
            }
            let Some(window) = planner.epoch_of(run, pick).window(pick.position) else { return };
            let used = pick.position.saturating_sub(state.first_position) / partitions;
            let given = state.share * if worker.has_delivered { 2.0 } else { 1.0 };
            let allowance =
                state.allowance.max(given + EARNED_RATIO * used as f64 / window.sample_count() as f64);
            self.uncovered -= usize::from(state.allowance < 1.0 && allowance >= 1.0);
            state.allowance = allowance;
        }
    }

    /// Advises as much of the windows that `plan` reads, and of those that follow them, as the allowances permit.
    pub fn advise(&mut self, run: &Run, planner: &mut Planner, plan: &Plan, worker: WorkerStep) {
        if self.advised.len() > MAX_REMEMBERED_WINDOWS {
            self.advised.clear();
        }
        for pick in sampled_picks(run, plan) {
            let SourceState { share, allowance, .. } = self.sources[pick.source as usize];
            let Some(window) = planner.epoch_of(run, pick).window(pick.position) else { return };
            if self.want_blocks(run, pick.source, &window, allowance) {
                self.advise_for_plan(run, pick.source, plan);
            }
            // The following window is complete by the time that this one is half used.
            let following = (allowance - 1.0).min(share + 2.0 * window.used_share);
            let next = Pick { position: window.next_position, ..pick };
            // Looking the following window up is costly at the end of an epoch, so it is done only for another block.
            let due = blocks_within(&window, following);
            let followed = &mut self.advised.entry((pick.source, window.id)).or_default().following;
            if !worker.has_delivered || due <= *followed {
                continue;
            }
            *followed = due;
            if will_be_delivered(run, next)
                && let Some(window) = planner.epoch_of(run, next).window(next.position)
                && self.want_blocks(run, pick.source, &window, following)
            {
                self.advise_following(run, &window, worker);
            }
        }
    }

    /// Lists the blocks among the first `part` of `window` that have not been advised, and says whether there are any.
    fn want_blocks(&mut self, run: &Run, source: u32, window: &Window<'_>, part: f64) -> bool {
        let (advised, due) =
            (&mut self.advised.entry((source, window.id)).or_default().own, blocks_within(window, part));
        if due <= *advised {
            return false;
        }
        let layout = run.sources[source as usize].live_layout();
        self.wanted.clear();
        for samples in window.sample_ranges().take(due as usize).skip(*advised as usize) {
            if let (Ok(first), Ok(last)) = (layout.extent(samples.start), layout.extent(samples.end - 1)) {
                self.wanted.push(Wanted { source, tokens: first.start..last.end });
            }
        }
        *advised = due;
        true
    }

    /// Advises the wanted blocks, starting with those that `plan` reads first.
    fn advise_for_plan(&mut self, run: &Run, source: u32, plan: &Plan) {
        let urgent_reads = || plan.reads.iter().filter(|read| read.source == source).take(URGENT_READS);
        self.wanted.sort_unstable_by_key(|block| {
            urgent_reads().take_while(|read| !block.tokens.contains(&read.span.start)).count()
        });
        self.advise_if_cold(run);
    }

    fn advise_following(&mut self, run: &Run, window: &Window<'_>, worker: WorkerStep) {
        if is_read_by_every_worker(run, window, worker) {
            // Giving advice is most of the work of a cold read, so the workers share the blocks among them.
            let mut owners = (0..worker.stride).cycle();
            self.wanted.retain(|_| owners.next() == Some(worker.step % worker.stride));
        }
        self.advise_if_cold(run);
    }

    fn advise_if_cold(&self, run: &Run) {
        if wanted::is_cold(run, &self.wanted) {
            wanted::advise(run, &self.wanted);
        }
    }
}

/// With a single source, a step's rows share a window or lie in two neighbouring ones. So it is enough to look at the
/// first row and the last.
fn sampled_picks<'a>(run: &Run, plan: &'a Plan) -> impl Iterator<Item = Pick> + use<'a> {
    let rows_apart = if run.sources.len() == 1 { plan.picks.len().saturating_sub(1).max(1) } else { 1 };
    plan.picks.iter().step_by(rows_apart).copied()
}

/// How many whole blocks lie in the first `part` of `window`.
fn blocks_within(window: &Window<'_>, part: f64) -> u64 {
    ((part.min(1.0) * window.block_count() as f64) as u64).min(MAX_BLOCKS)
}

/// Whether the run reaches `pick` before it ends.
fn will_be_delivered(run: &Run, pick: Pick) -> bool {
    run.timeline.is_endless
        || pick.position < run.samples_begun(pick.source as usize, run.timeline.end_position())
}

/// Whether every worker of this rank is sure to read from `window`. That is so if the rank keeps to one
/// partition of one source, and the window lasts for at least one step of each worker.
fn is_read_by_every_worker(run: &Run, window: &Window<'_>, worker: WorkerStep) -> bool {
    let Some(partitioning) = run.settings.stream.order.partitioning() else { return false };
    let period = run.timeline.current_period();
    let has_own_partition =
        partitioning.partitions == period.world_size && partitioning.run_length == period.batch_size;
    run.sources.len() == 1
        && run.rows_are_samples
        && (partitioning.partitions == 1 || has_own_partition)
        && window.sample_count() >= worker.stride * period.step_size()
}
