//! What a run remembers of its past, so that any past step can still be found.

use std::collections::BTreeMap;

use crate::mixture::{Mix, RowLengths};
use crate::settings::Skip;
use crate::timeline::{Counters, Period};

/// Where a run stands, and how it got there.
///
/// `mixes`, `pauses` and `short_rows` also hold what lies ahead under the current config. A resume works that out anew.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct History {
    pub now: Counters,
    /// In order, from step 0. There is always at least one.
    pub periods: Vec<Period>,
    /// The skips that have been made, in order.
    pub skips: Vec<Skip>,
    /// The weights from position 0 on.
    pub mixes: Vec<Mix>,
    /// The position at which `max_epochs` pauses a source, by its name.
    pub pauses: BTreeMap<String, u64>,
    /// The rows that are padded because `epochs` ends the run inside them, with the slots that each takes.
    pub short_rows: RowLengths,
    /// The position of the last resume that needed `allow_change`, or 0.
    pub last_change: u64,
}

impl History {
    /// Of a new run. It has no mix yet.
    pub fn starting_with(period: Period) -> Self {
        Self {
            now: period.start,
            periods: vec![period],
            skips: Vec::new(),
            mixes: Vec::new(),
            pauses: BTreeMap::new(),
            short_rows: RowLengths::new(),
            last_change: 0,
        }
    }

    pub fn current_period(&self) -> &Period {
        &self.periods[self.periods.len() - 1]
    }

    /// Goes on with the settings of `period`, which must start now.
    pub fn continue_with(&mut self, period: Period) {
        let current = self.current_period();
        if !current.has_same_settings(&period) || !current.continues_at(self.now) {
            self.periods.retain(|earlier| earlier.start.step < self.now.step);
            self.periods.push(period);
        }
    }

    /// Drops what lies ahead of `position`, where the run stands. A source that cannot give the next row has paused.
    pub fn forget_the_future(&mut self, position: u64) {
        self.mixes.retain(|mix| mix.position < position);
        self.pauses.retain(|_, paused_at| *paused_at <= position);
        self.short_rows.retain(|&short, _| short < position);
    }

    /// Counts the updates anew as if each had had `size` rows, provided that the steps so far make whole updates of that.
    /// It is for a run that began before updates were recorded.
    pub fn assume_global_batch_size(&mut self, size: u64) {
        let ends = self.periods[1..].iter().map(|next| next.start).chain([self.now]);
        let fits = |(period, end): (&Period, Counters)| {
            let is_aligned =
                [size, period.start.row].iter().all(|rows| rows.is_multiple_of(period.step_size()));
            period.start.step == end.step || (is_aligned && period.continues_at(end))
        };
        if !self.now.row.is_multiple_of(size) || !self.periods.iter().zip(ends).all(fits) {
            return;
        }
        let recount = |at: Counters| Counters { update: at.row / size, rows_in_update: at.row % size, ..at };
        self.now = recount(self.now);
        for period in &mut self.periods {
            period.start = recount(period.start);
            if size.is_multiple_of(period.step_size()) {
                period.global_batch_size = size;
            }
        }
    }
}
