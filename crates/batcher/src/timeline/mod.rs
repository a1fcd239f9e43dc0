//! Maps steps to positions, through every change of batch size and world size, up to the end of the stream.
//!
//! A step takes the next `batch_size × world_size` positions, and rank `r` gets the `r`-th `batch_size` of
//! them. A resume may change both numbers, so a run is a short list of [`Period`]s, each with its own. If a
//! run makes 10 steps of 4 positions and is then resumed with 6 a step, step 12 starts at position 52.

mod history;

use std::ops::Range;

pub(crate) use history::{History, Period};

use crate::bisect::first_where;
use crate::mixture::Mix;
use crate::settings::Tail;
use crate::settings::limits::MAX_POSITION;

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
    /// The number of steps. An endless stream has one too, because it stops at `MAX_POSITION`.
    pub steps: u64,
    /// The number of positions that are delivered.
    pub end: u64,
    pub is_endless: bool,
}

impl Timeline {
    /// `limit` is the first position that may not be delivered, or `None` for an endless stream. It must not
    /// lie before the start of the last period.
    pub fn new(mut periods: Vec<Period>, limit: Option<u64>, tail: Tail) -> Self {
        // Resuming after a padded last step starts a new period. If the run still ends there, that period is
        // empty, and would only keep the run from seeking back.
        if let [.., previous, last] = &periods[..]
            && Some(last.position) == limit
            && previous.has_same_settings(last)
        {
            periods.pop();
        }
        let current = &periods[periods.len() - 1];
        let positions_left = limit.unwrap_or(MAX_POSITION) - current.position;
        let steps_left = match tail {
            Tail::Pad => positions_left.div_ceil(current.step_size()),
            Tail::Drop => positions_left / current.step_size(),
        };
        Self {
            steps: current.step + steps_left,
            end: current.position + positions_left.min(steps_left * current.step_size()),
            is_endless: limit.is_none(),
            periods,
        }
    }

    pub fn current_period(&self) -> &Period {
        &self.periods[self.periods.len() - 1]
    }

    pub fn period_at(&self, step: u64) -> &Period {
        self.period_and_end_at(step).0
    }

    /// The period that holds `step`, and the position where that period ends.
    fn period_and_end_at(&self, step: u64) -> (&Period, u64) {
        let next = self.periods.partition_point(|period| period.step <= step);
        (&self.periods[next - 1], self.periods.get(next).map_or(self.end, |next| next.position))
    }

    /// The first position of `step`, which may be at most [`steps`](Self::steps).
    pub fn position(&self, step: u64) -> u64 {
        let (period, end) = self.period_and_end_at(step);
        (period.position + (step - period.step) * period.step_size()).min(end)
    }

    /// The positions that `rank` gets in `step`. In a padded step they are fewer than `batch_size`.
    pub fn positions(&self, step: u64, rank: u64, batch_size: u64) -> Range<u64> {
        let (_, end) = self.period_and_end_at(step);
        let start = (self.position(step) + rank * batch_size).min(end);
        start..(start + batch_size).min(end)
    }

    pub fn locate(&self, position: u64) -> Delivery {
        let period = &self.periods[self.periods.partition_point(|period| period.position <= position) - 1];
        let offset = position - period.position;
        Delivery {
            step: period.step + offset / period.step_size(),
            rank: offset % period.step_size() / period.batch_size,
            row: offset % period.batch_size,
        }
    }

    /// The periods that a checkpoint taken before `step` records.
    pub fn periods_until(&self, step: u64) -> Vec<Period> {
        let mut periods = self.periods.clone();
        let current = self.current_period();
        if step < current.step {
            // The run has gone back to before its last resume, so the current settings now start earlier.
            periods.retain(|period| period.step < step);
            periods.push(Period { step, position: self.position(step), ..current.clone() });
        }
        periods
    }

    /// The first step from which the current config delivers the same rows as the run did.
    ///
    /// `used` are the mixes of the run's history, and `wanted` those that the current config gives.
    pub fn earliest_repeatable_step(&self, used: &[Mix], wanted: &[Mix]) -> u64 {
        let changes_the_rows = |[before, after]: &&[Period; 2]| {
            before.step_size() != after.step_size()
                || before.sources != after.sources
                || !before.ends_with_a_full_step(after)
        };
        let last_change =
            self.periods.array_windows().rfind(changes_the_rows).map_or(0, |[_, after]| after.step);
        let last_reweighting = used.iter().rfind(|mix| !wanted.contains(mix)).map_or(0, |mix| mix.position);
        first_where(last_change..self.steps, |step| self.position(step) >= last_reweighting)
    }
}
