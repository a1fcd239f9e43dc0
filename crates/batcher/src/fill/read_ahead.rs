//! Tells the kernel, or the object store, which tokens are coming.
//!
//! Advising a row that is already in memory costs more than copying it, so advice is given only while
//! probes find cold pages. A slow copy is what prompts a probe. None of this changes the stream.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use shard_reader::Edges;

use super::Turn;
use super::plan::{Plan, Planner};
use crate::mixture::Pick;
use crate::order::{Scheme, Window};
use crate::pace::step_size;
use crate::run::Run;

/// How far ahead to advise: enough scattered rows to keep a disk's queue full, or enough tokens in a row.
const SCATTERED_ROWS: usize = 512;
const MOST_TOKENS: usize = 8 << 20;
const MOST_ROWS: usize = 16_384;
/// How many places of a list are probed.
const PROBES: usize = 8;
/// Advice stops after this many warm probes in a row.
const PATIENCE: u32 = 2;

#[derive(Debug, Default)]
pub(crate) struct ReadAhead {
    /// Whether the last copy was as quick as one from memory. Not so before the first.
    was_quick: bool,
    /// Warm probes left before advice stops; 0 while the data is taken to be warm.
    patience: u32,
    /// The first of this worker's steps that has not been advised.
    frontier: u64,
    /// Steps to advise ahead. It doubles up to the limit, so that the first batch is not kept waiting.
    depth: u64,
    /// For the `block` order: the windows dealt with, by source, and those whose successor was too.
    windows: HashSet<(u32, u64)>,
    followed: HashSet<(u32, u64)>,
    plan: Plan,
    /// Tokens, by source.
    wanted: Vec<(u32, Range<u64>)>,
}

impl ReadAhead {
    /// Returns the time for [`after_copy`](Self::after_copy).
    pub fn before_copy(
        &mut self,
        run: &Run,
        planner: &mut Planner,
        plan: &Plan,
        turn: Option<Turn>,
    ) -> Instant {
        match turn {
            Some(turn) if matches!(run.scheme, Scheme::Block { .. }) => {
                self.advise_windows(run, planner, plan, turn)
            }
            _ => {
                if self.patience == 0 && !self.was_quick {
                    self.wanted.clear();
                    want_rows(&mut self.wanted, run, plan);
                    if self.advise_if_cold(run, true)
                        && let Some(turn) = turn
                    {
                        (self.patience, self.frontier, self.depth) = (PATIENCE, turn.step + turn.stride, 0);
                    }
                } else if let Some(turn) = turn.filter(|_| self.patience > 0) {
                    self.advise_steps(run, planner, turn);
                }
            }
        }
        Instant::now()
    }

    pub fn after_copy(&mut self, started: Instant, ids: usize) {
        self.was_quick = started.elapsed() < Duration::from_nanos(100_000 + 4 * ids as u64);
    }

    fn advise_steps(&mut self, run: &Run, planner: &mut Planner, turn: Turn) {
        self.frontier = self.frontier.max(turn.step);
        if self.frontier > turn.step + self.depth / 2 * turn.stride {
            return;
        }
        let rows = if matches!(run.scheme, Scheme::Global) { SCATTERED_ROWS } else { MOST_ROWS };
        let limit = rows.min(MOST_TOKENS / run.seq_len).div_ceil(run.settings.batch_size()).max(2) as u64;
        self.depth = (4 * self.depth).clamp(2, limit);
        self.wanted.clear();
        // With the other workers' steps between, the rows join into one long read instead of one a step.
        let is_one_run = matches!(run.scheme, Scheme::Sequential) && run.pace.now().world_size == 1;
        while self.frontier < run.pace.steps.min(turn.step + (self.depth + 1) * turn.stride) {
            planner.plan(run, run.rows(self.frontier), &mut self.plan);
            want_rows(&mut self.wanted, run, &self.plan);
            self.frontier += if is_one_run { 1 } else { turn.stride };
        }
        self.patience = if self.advise_if_cold(run, true) { PATIENCE } else { self.patience - 1 };
    }

    fn advise_windows(&mut self, run: &Run, planner: &mut Planner, plan: &Plan, turn: Turn) {
        if self.windows.len() > 1 << 14 {
            self.windows.clear();
            self.followed.clear();
        }
        // A lone source's rows share a window but at its edge, so the first and the last tell all.
        let every = if run.tracks.len() == 1 { plan.picks.len().saturating_sub(1).max(1) } else { 1 };
        for &pick in plan.picks.iter().step_by(every) {
            let Some((id, next)) = self.advise_window(run, planner, pick, turn, Some(plan)) else { return };
            if turn.is_under_way && self.followed.insert((pick.source, id)) {
                let is_needed =
                    run.pace.is_endless || next < run.mixture.counts(run.pace.end)[pick.source as usize];
                if is_needed {
                    self.advise_window(run, planner, Pick { position: next, ..pick }, turn, None);
                }
            }
        }
    }

    /// Advises the window of `pick` unless that was done, the blocks that `urgent` reads first. Returns
    /// its id, and the position after it.
    fn advise_window(
        &mut self,
        run: &Run,
        planner: &mut Planner,
        pick: Pick,
        turn: Turn,
        urgent: Option<&Plan>,
    ) -> Option<(u64, u64)> {
        let window = planner.epoch_at(run, pick).window(pick.position)?;
        if self.windows.insert((pick.source, window.id)) {
            let (cutter, data) = run.tracks[pick.source as usize].live();
            let tokens = |samples: Range<u64>| {
                data.base + cutter.extent(samples.start).start..data.base + cutter.extent(samples.end - 1).end
            };
            self.wanted.clear();
            self.wanted.extend(window.runs().take(MOST_ROWS).map(|samples| (pick.source, tokens(samples))));
            if let Some(plan) = urgent {
                let reads = || plan.reads.iter().filter(|read| read.source == pick.source).take(64);
                let first_use = |tokens: &Range<u64>| {
                    reads().take_while(|read| !tokens.contains(&(data.base + read.span.start))).count()
                };
                self.wanted.sort_unstable_by_key(|(_, tokens)| first_use(tokens));
            } else if is_shared(run, turn, &window) {
                // Advice is most of the work of a cold read, so each worker gives only its share.
                let mut turns = (0..turn.stride).cycle();
                self.wanted.retain(|_| turns.next() == Some(turn.step % turn.stride));
            }
            self.advise_if_cold(run, false);
        }
        Some((window.id, window.next))
    }

    /// Advises all that is wanted if a probe finds some of it cold, and says whether it did.
    fn advise_if_cold(&mut self, run: &Run, merge: bool) -> bool {
        let source = |index: u32| &run.tracks[index as usize].live().1.source;
        let mut probes = self.wanted.iter().rev().step_by(self.wanted.len().div_ceil(PROBES).max(1));
        if !probes.any(|(index, tokens)| source(*index).is_cold(tokens.start.midpoint(tokens.end - 1))) {
            return false;
        }
        if merge {
            if !matches!(run.scheme, Scheme::Global) {
                self.wanted.sort_unstable_by_key(|(index, tokens)| (*index, tokens.start));
            }
            self.wanted.dedup_by(|(index, next), (kept_index, kept)| {
                let joins = index == kept_index && (kept.start..=kept.end).contains(&next.start);
                kept.end = if joins { kept.end.max(next.end) } else { kept.end };
                joins
            });
        }
        tracing::trace!(ranges = self.wanted.len(), "reading ahead");
        for (index, tokens) in &self.wanted {
            let data = run.tracks[*index as usize].live().1;
            data.source.advise(tokens.clone());
            if data.inner_edges == Some(Edges::Index) {
                data.source.advise_starts(tokens.clone());
            }
        }
        true
    }
}

/// Whether every worker of this rank is sure to pass through windows like `window`, and through no others.
fn is_shared(run: &Run, turn: Turn, window: &Window<'_>) -> bool {
    let (Scheme::Block { deal, .. }, now) = (run.scheme, run.pace.now()) else { return false };
    run.tracks.len() == 1
        && (deal.partitions == 1 || (deal.partitions, deal.run) == (now.world_size, now.batch_size))
        && window.samples() >= turn.stride * step_size(now)
}

fn want_rows(wanted: &mut Vec<(u32, Range<u64>)>, run: &Run, plan: &Plan) {
    wanted.extend(plan.reads.iter().map(|read| {
        let (base, tokens) = (run.tracks[read.source as usize].live().1.base, read.span.tokens());
        (read.source, base + tokens.start..base + tokens.end)
    }));
}
