//! Maps steps to positions, through every change of batch size and world size, up to the stream's end.

use std::ops::Range;

use checkpoint::state::Change;

use crate::Tail;
use crate::limits::MAX_POSITION;

/// The first value of `range` that `is_past` holds for, else its end. It must hold for all later ones.
pub(crate) fn first(mut range: Range<u64>, is_past: impl Fn(u64) -> bool) -> u64 {
    while range.start < range.end {
        let middle = range.start + (range.end - range.start) / 2;
        range = if is_past(middle) { range.start..middle } else { middle + 1..range.end };
    }
    range.start
}

/// Positions in one step, over all ranks.
pub(crate) fn step_size(change: &Change) -> u64 {
    change.batch_size * change.world_size
}

/// Whether two changes differ in nothing but where they start.
pub(crate) fn is_same_cut(a: &Change, b: &Change) -> bool {
    (a.batch_size, a.world_size, &a.sources) == (b.batch_size, b.world_size, &b.sources)
}

#[derive(Debug)]
pub(crate) struct Pace {
    /// From step 0 on. The last is in force.
    pub history: Vec<Change>,
    /// The step after the last.
    pub steps: u64,
    /// The position after the last that is delivered.
    pub end: u64,
    pub is_endless: bool,
}

impl Pace {
    /// `end` is the first position that may not be delivered, and not before the last change.
    pub fn new(mut history: Vec<Change>, end: Option<u64>, tail: Tail) -> Self {
        // A run that is resumed at its end and goes no further has had no break in its steps.
        if let [.., before, last] = &history[..]
            && Some(last.position) == end
            && is_same_cut(before, last)
        {
            history.pop();
        }
        let now = &history[history.len() - 1];
        let (size, left) = (step_size(now), end.unwrap_or(MAX_POSITION) - now.position);
        let steps = if tail == Tail::Pad { left.div_ceil(size) } else { left / size };
        Self {
            steps: now.step + steps,
            end: now.position + left.min(steps * size),
            is_endless: end.is_none(),
            history,
        }
    }

    pub fn now(&self) -> &Change {
        &self.history[self.history.len() - 1]
    }

    /// The change in force at `step`, and the position where it stops.
    pub fn at(&self, step: u64) -> (&Change, u64) {
        let later = self.history.partition_point(|change| change.step <= step);
        (&self.history[later - 1], self.history.get(later).map_or(self.end, |next| next.position))
    }

    /// The first position of `step`, which is at most [`steps`](Self::steps).
    pub fn position(&self, step: u64) -> u64 {
        let (change, stop) = self.at(step);
        (change.position + (step - change.step) * step_size(change)).min(stop)
    }

    /// The positions of the `rank`-th run of `batch_size` in `step`; fewer in a padded step.
    pub fn rows(&self, step: u64, rank: u64, batch_size: u64) -> Range<u64> {
        let stop = self.at(step).1;
        let start = (self.position(step) + rank * batch_size).min(stop);
        start..(start + batch_size).min(stop)
    }

    /// The step, rank and row of `position`.
    pub fn locate(&self, position: u64) -> (u64, u64, u64) {
        let change = &self.history[self.history.partition_point(|change| change.position <= position) - 1];
        let offset = position - change.position;
        (
            change.step + offset / step_size(change),
            offset % step_size(change) / change.batch_size,
            offset % change.batch_size,
        )
    }
}
