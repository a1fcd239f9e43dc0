//! Turns positions into ids and targets: `plan` finds the tokens, `plain` or `span` has `kernel`
//! copy them, and `extras` adds the rest. Once its vectors have grown to size, a [`Filler`] allocates nothing.

mod buffers;
mod extras;
mod kernel;
mod plain;
mod plan;
mod read_ahead;
mod span;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use buffers::Segments;
pub(crate) use buffers::{Buffers, NO_SOURCE};
use plan::{Plan, Planner};
use read_ahead::ReadAhead;
use shard_reader::Scratch;
use span::Copier;
pub(crate) use span::{Rules, STORED_PAD};

use crate::run::Run;
use crate::{Element, Result};

/// How many tokens ahead the cache is prefetched: far enough to hide a miss, near enough to stay cached.
const PREFETCH_TOKENS: usize = 1024;
/// The reads whose pages are looked up together, and that may go through the kernel together.
const GROUP: usize = 32;

/// The steps that one worker fills, which it may therefore read ahead for.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub step: u64,
    /// From one of its steps to the next.
    pub stride: u64,
    /// Whether the consumer has had a batch. Until then, reading far ahead would only delay the first.
    pub is_under_way: bool,
}

/// One thread's state between batches. It saves work and never changes a result.
pub(crate) struct Filler<T> {
    planner: Planner,
    plan: Plan,
    /// The plan of this worker's next step, made early so that its first rows can be prefetched.
    next: Plan,
    copier: Copier<T>,
    read_ahead: ReadAhead,
    tries_plain: bool,
}

impl<T: Element> Filler<T> {
    pub fn new(rules: Rules<T>, cancel: Option<Arc<AtomicBool>>) -> Self {
        let mut copier = Copier::new(rules);
        if let Some(cancel) = cancel {
            copier.scratch = Scratch::with_cancel(cancel);
        }
        let (planner, plan, next, read_ahead) = Default::default();
        Self { planner, plan, next, copier, read_ahead, tries_plain: true }
    }

    /// Fills `buffers` with `positions` and then padding, but for the extras that follow from the targets.
    pub fn fill(
        &mut self,
        run: &Run,
        positions: Range<u64>,
        turn: Option<Turn>,
        buffers: &mut Buffers<T>,
    ) -> Result<()> {
        self.fill_slices(
            run,
            positions,
            turn,
            &mut buffers.ids,
            &mut buffers.targets,
            &mut buffers.segments,
        )?;
        buffers.sources.fill(NO_SOURCE);
        for read in &self.plan.reads {
            buffers.sources[read.row as usize] = read.source;
        }
        Ok(())
    }

    /// Completes what [`fill`](Self::fill) began.
    pub fn finish(&self, run: &Run, buffers: &mut Buffers<T>) {
        buffers.derive_from_targets(self.copier.cpu, run.seq_len, self.copier.rules.ignore);
    }

    pub fn fill_slices(
        &mut self,
        run: &Run,
        positions: Range<u64>,
        turn: Option<Turn>,
        ids: &mut [T],
        targets: &mut [T],
        segments: &mut Segments<T>,
    ) -> Result<()> {
        if self.next.positions == positions {
            std::mem::swap(&mut self.plan, &mut self.next);
        } else {
            self.planner.plan(run, positions, &mut self.plan);
        }
        let coming = turn.map(|turn| turn.step + turn.stride).filter(|&step| step < run.pace.steps);
        self.planner.plan(run, coming.map_or(0..0, |step| run.rows(step)), &mut self.next);

        let timer = self.read_ahead.before_copy(run, &mut self.planner, &self.plan, turn);
        self.copy(run, ids, targets, segments)?;
        self.read_ahead.after_copy(timer, ids.len());
        Ok(())
    }

    fn copy(
        &mut self,
        run: &Run,
        ids: &mut [T],
        targets: &mut [T],
        segments: &mut Segments<T>,
    ) -> Result<()> {
        let (seq_len, reads, copier) = (run.seq_len, &self.plan.reads, &mut self.copier);
        let distance = PREFETCH_TOKENS.div_ceil(seq_len).min(8);
        // With nothing to prefetch, aim at memory that is at hand: misses of the TLB are not free.
        let near = ids.as_ptr().addr();
        let later = |i: usize| {
            let later = reads.get(i + distance).or_else(|| self.next.reads.get(i + distance - reads.len()));
            later.filter(|later| later.address != 0)
        };
        let ahead = |i: usize| later(i).map_or(near, |later| later.address);
        let wants_segments = segments.are_wanted();
        segments.clear();
        let (rows, mut row, mut i, mut touched) = (ids.len() / seq_len, 0, 0, 0);
        while row < rows {
            if i >= touched {
                touched = reads.len().min(i + GROUP);
                kernel::touch_pages((i..touched).filter_map(later).map(|read| (read.address, read.bytes)));
            }
            let (ids, targets) = (&mut ids[row * seq_len..], &mut targets[row * seq_len..]);
            if !wants_segments && self.tries_plain {
                match plain::copy(copier, run, &reads[i..touched], row, |j| ahead(i + j), ids, targets) {
                    Some(0) => {}
                    Some(count) => {
                        (row, i) = (row + count, i + count);
                        continue;
                    }
                    // Stored padding is seldom alone, and would have every row copied twice.
                    None => self.tries_plain = false,
                }
            }
            let mut at = 0;
            copier.documents.clear();
            while let Some(read) = reads.get(i).filter(|read| read.row as usize == row) {
                let places = at..at + read.span.ids;
                let data = run.tracks[read.source as usize].live().1;
                copier.copy(
                    data,
                    read,
                    at,
                    &mut ids[places.clone()],
                    &mut targets[places.clone()],
                    ahead(i),
                )?;
                (at, i) = (places.end, i + 1);
            }
            ids[at..seq_len].fill(copier.rules.pad);
            targets[at..seq_len].fill(copier.rules.ignore);
            if wants_segments {
                segments.add_row(copier.cpu, row * seq_len..(row + 1) * seq_len, &copier.documents);
            }
            row += 1;
        }
        Ok(())
    }
}
