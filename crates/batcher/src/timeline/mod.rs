//! Relates a run's steps, updates, rows, tokens and positions, up to the end of the stream.
//!
//! A step takes the next `batch_size × world_size` rows, and rank `r` gets the `r`-th `batch_size` of them. A resume may
//! change both numbers, the size of an update and the length of a row. So a run is a short list of [`Period`]s, each with
//! its starting values and constant rates. If a run makes 10 steps of 4 rows and is then resumed with 6 a step, step 12
//! starts at row 52. [`Skips`] then turns rows into positions.

mod history;
mod period;
mod skips;

use std::collections::BTreeSet;
use std::ops::Range;

pub(crate) use history::History;
pub(crate) use period::{Counters, Period};
use skips::Skips;

use crate::bisect::first_where;
use crate::error::Result;
use crate::mixture::RowLengths;
use crate::settings::limits::MAX_POSITION;
use crate::settings::{Skip, Tail};

/// Where a position is delivered.
pub(crate) struct Delivery {
    pub step: u64,
    pub rank: u64,
    pub row: u64,
}

#[derive(Debug)]
pub(crate) struct Timeline {
    /// In order, from step 0. The last one is the current config's.
    periods: Vec<Period>,
    /// The tokens that are delivered before each period.
    tokens_at_start: Vec<u128>,
    pub skips: Skips,
    /// Where the run stands after its last step. An endless stream has one too, because it stops at `MAX_POSITION`.
    pub end: Counters,
    pub is_endless: bool,
}

impl Timeline {
    /// The timeline of `history`, with those of the `wanted` skips that lie ahead. It ends where the history does, until
    /// [`extend_to`](Self::extend_to) is called.
    pub fn new(history: &History, wanted: &[Skip]) -> Result<Self> {
        let mut tokens_at_start = vec![0];
        for (number, [period, next]) in history.periods.array_windows().enumerate() {
            let tokens = u128::from(next.start.row - period.start.row) * u128::from(period.seq_len);
            tokens_at_start.push(tokens_at_start[number] + tokens);
        }
        let ahead = wanted.iter().filter(|skip| !history.now.has_begun(skip.at_update));
        Ok(Self {
            periods: history.periods.clone(),
            tokens_at_start,
            skips: Skips::place(history.skips.iter().chain(ahead).copied(), &history.periods)?,
            end: history.now,
            is_endless: false,
        })
    }

    /// Adds as many steps as `tail` permits before the position `limit`.
    pub fn extend_to(&mut self, limit: u64, tail: Tail) {
        let (now, current) = (self.end, self.current_period());
        let rows_left = self.skips.rows_before(limit).saturating_sub(now.row);
        let rows = match tail {
            Tail::Pad => rows_left,
            Tail::Drop => {
                rows_left.saturating_sub((now.rows_in_update + rows_left) % current.global_batch_size)
            }
        };
        if rows > 0 {
            let end = current.counters(now.step + rows.div_ceil(current.step_size()));
            self.end = Counters { row: now.row + rows, ..end.ending_the_update() };
        } else if let [.., previous, last] = &self.periods[..]
            && last.start == now
            && previous.has_same_settings(last)
        {
            // Resuming after a padded last step starts a new period. The run still ends there, so that period would
            // only keep it from seeking back.
            self.periods.pop();
        }
    }

    /// The number of steps.
    #[inline]
    pub fn steps(&self) -> u64 {
        self.end.step
    }

    /// The position after the last row.
    pub fn end_position(&self) -> u64 {
        self.skips.position_after(self.end.row)
    }

    pub fn current_period(&self) -> &Period {
        &self.periods[self.periods.len() - 1]
    }

    pub fn period_at(&self, step: u64) -> &Period {
        self.period_and_end_at(step).0
    }

    /// The period that holds `step`, and the row where that period ends.
    #[inline]
    fn period_and_end_at(&self, step: u64) -> (&Period, u64) {
        let next = self.periods.partition_point(|period| period.start.step <= step);
        (&self.periods[next - 1], self.periods.get(next).map_or(self.end.row, |next| next.start.row))
    }

    /// The index of the period that holds `row`.
    fn index_of_row(&self, row: u64) -> usize {
        self.periods.partition_point(|period| period.start.row <= row) - 1
    }

    /// The counters before `step`, which may be at most [`steps`](Self::steps).
    pub fn counters(&self, step: u64) -> Counters {
        if step == self.end.step { self.end } else { self.period_at(step).counters(step) }
    }

    /// Where the run stands before `step`. A skip that is due has not been made yet.
    pub fn position_before(&self, step: u64) -> u64 {
        self.skips.position_after(self.counters(step).row)
    }

    /// The positions that `rank` gets in `step`. In a padded step they are fewer than `batch_size`.
    pub fn positions(&self, step: u64, rank: u64, batch_size: u64) -> Range<u64> {
        let (period, end_row) = self.period_and_end_at(step);
        let row = period.rows_before(step);
        let first = self.skips.position_of(row);
        let position_of_rank = |rank: u64| first + (rank * batch_size).min(end_row - row);
        position_of_rank(rank)..position_of_rank(rank + 1)
    }

    /// For a position that is skipped, this gives the first row after the skip.
    pub fn locate(&self, position: u64) -> Delivery {
        let row = self.skips.rows_before(position);
        let period = &self.periods[self.index_of_row(row)];
        let offset = row - period.start.row;
        Delivery {
            step: period.start.step + offset / period.step_size(),
            rank: offset % period.step_size() / period.batch_size,
            row: offset % period.batch_size,
        }
    }

    /// The tokens that are delivered before `position`.
    pub fn tokens_before(&self, position: u64) -> u128 {
        let row = self.skips.rows_before(position);
        let index = self.index_of_row(row);
        let period = &self.periods[index];
        self.tokens_at_start[index] + u128::from(row - period.start.row) * u128::from(period.seq_len)
    }

    /// The first position that has at least `tokens` tokens delivered before it, or else `MAX_POSITION`.
    pub fn first_position_with(&self, tokens: u128) -> u64 {
        let later = self.tokens_at_start[..self.periods.len()].partition_point(|&start| start < tokens);
        let index = later.saturating_sub(1);
        let period = &self.periods[index];
        let rows = (tokens - self.tokens_at_start[index]).div_ceil(period.seq_len.into());
        let row = (u128::from(period.start.row) + rows).min(MAX_POSITION.into());
        self.skips.position_after(row as u64).min(MAX_POSITION)
    }

    /// `seq_len` from position 0 on, and from each position where it changes.
    pub fn seq_lens(&self) -> RowLengths {
        let firsts = self.periods.chunk_by(|a, b| a.seq_len == b.seq_len).map(|periods| &periods[0]);
        firsts.map(|period| (self.skips.position_after(period.start.row), period.seq_len)).collect()
    }

    /// The same, but for the `short_rows` of a history.
    pub fn row_lengths(&self, short_rows: &RowLengths) -> RowLengths {
        let mut lengths = self.seq_lens();
        for (&position, &slots) in short_rows {
            let (_, &next) =
                lengths.range(..=position + 1).next_back().expect("the lengths start at position 0");
            lengths.extend([(position, slots), (position + 1, next)]);
        }
        lengths
    }

    /// The positions before `end` that are delivered, in ranges that each lie in one period and hold none of `cuts`.
    pub fn delivered(&self, end: u64, cuts: impl IntoIterator<Item = u64>) -> Vec<(Range<u64>, &Period)> {
        let period_starts = self.periods.iter().map(|period| self.skips.position_after(period.start.row));
        let skip_edges = self.skips.iter().flat_map(|skip| [skip.positions.start, skip.positions.end]);
        let edges = period_starts.chain(skip_edges).chain(cuts).filter(|&edge| edge < end);
        let edges = Vec::from_iter(BTreeSet::from_iter(edges.chain([end])));
        let ranges = edges.array_windows().filter(|[start, _]| !self.skips.holds(*start));
        let period_of = |position| &self.periods[self.index_of_row(self.skips.rows_before(position))];
        ranges.map(|&[start, end]| (start..end, period_of(start))).collect()
    }

    /// `history`, which the run was opened with, as it stands before `step`.
    pub fn history_before(&self, step: u64, history: &History) -> History {
        let (now, mut periods) = (self.counters(step), self.periods.clone());
        let current = self.current_period();
        if step < current.start.step {
            // The run has gone back to before its last resume, so the current settings now start earlier.
            periods.retain(|period| period.start.step < step);
            periods.push(Period { start: now, ..current.clone() });
        }
        let skips =
            self.skips.iter().filter(|placed| placed.row < now.row).map(|placed| placed.skip).collect();
        History { now, periods, skips, ..history.clone() }
    }

    /// The first step from which the current config delivers the same rows as the run did. That config has the `wanted`
    /// skips, and `last_change` is that of the history.
    pub fn earliest_repeatable_step(&self, last_change: u64, wanted: &[Skip]) -> u64 {
        let changes_the_steps = |[before, after]: &&[Period; 2]| {
            !before.has_same_steps(after) || !before.continues_at(after.start)
        };
        let last_period =
            self.periods.array_windows().rfind(changes_the_steps).map_or(0, |[_, after]| after.start.step);
        let dropped_skip = self.skips.iter().rfind(|placed| !wanted.contains(&placed.skip));
        let position = last_change.max(dropped_skip.map_or(0, |placed| placed.positions.end));
        first_where(last_period..self.steps(), |step| self.position_before(step) >= position)
    }
}
