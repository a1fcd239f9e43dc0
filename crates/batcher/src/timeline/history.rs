//! What a run remembers about its resumes, so that any past step can still be found.

use std::collections::BTreeMap;

use crate::mixture::Mix;

/// A part of a run during which the batch size, the world size and the sources stay the same.
///
/// It lasts from `step` until the next period begins.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Period {
    pub step: u64,
    /// The first position of that step.
    pub position: u64,
    pub batch_size: u64,
    pub world_size: u64,
    /// The sources in use, by name. Each has the numbers of its excluded shards.
    pub sources: BTreeMap<String, Vec<u64>>,
}

impl Period {
    /// The positions in one step, over all ranks.
    pub fn step_size(&self) -> u64 {
        self.batch_size * self.world_size
    }

    /// Whether the two periods differ only in where they start.
    pub(super) fn has_same_settings(&self, other: &Self) -> bool {
        self.batch_size == other.batch_size
            && self.world_size == other.world_size
            && self.sources == other.sources
    }

    /// Whether a number of full steps leads from this period's start to that of `next`. That is not so if
    /// the run ended on a padded step, and was then extended.
    pub(super) fn ends_with_a_full_step(&self, next: &Self) -> bool {
        let positions = u128::from(next.position - self.position);
        positions == u128::from(next.step - self.step) * u128::from(self.step_size())
    }
}

/// Where a run stands, and how it got there.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct History {
    /// The next step to deliver.
    pub step: u64,
    /// The next position to deliver.
    pub position: u64,
    /// In order, from step 0. There is always at least one.
    pub periods: Vec<Period>,
    /// The weights that were used from position 0 on, followed by those of the phases to come.
    pub mixes: Vec<Mix>,
}

impl History {
    pub fn current_period(&self) -> &Period {
        &self.periods[self.periods.len() - 1]
    }

    /// The history of a run that resumes from here with `period`, and that has `wanted` as the mixes of its
    /// config.
    pub fn resumed(&self, period: Period, wanted: &[Mix]) -> Self {
        let mut periods = self.periods.clone();
        let current = self.current_period();
        if !current.has_same_settings(&period) || !current.ends_with_a_full_step(&period) {
            periods.retain(|earlier| earlier.step < self.step);
            periods.push(period);
        }
        Self { step: self.step, position: self.position, periods, mixes: self.resumed_mixes(wanted) }
    }

    /// The mixes that were used before the current position, followed by the `wanted` ones from there on.
    fn resumed_mixes(&self, wanted: &[Mix]) -> Vec<Mix> {
        let position = self.position;
        let mut mixes: Vec<_> = self.mixes.iter().filter(|mix| mix.position < position).cloned().collect();
        let (past, coming) = wanted.split_at(wanted.partition_point(|mix| mix.position < position));
        // If the config's weights for this position are not the ones in use, they take over right here.
        let one_starts_here = coming.first().is_some_and(|next| next.position == position);
        if !one_starts_here
            && let Some(due) = past.last()
            && mixes.last().is_none_or(|in_use| in_use.weights != due.weights)
        {
            mixes.push(Mix { position, weights: due.weights.clone() });
        }
        mixes.extend_from_slice(coming);
        mixes
    }
}
