//! Counts the slots that each source has given, through every change of `seq_len`.
//!
//! The mixture counts rows. While rows keep one length, a source's slots grow by that length with each of its rows. If a
//! source gave 10 rows of 4 slots, and rows then have 16, its row number 12 starts at slot 10 × 4 + 2 × 16 = 72.

use std::collections::BTreeMap;

use crate::mixture::{Mixture, Pick};

/// From each of these positions on, a row takes that many slots from its source. The first is 0.
pub(crate) type RowLengths = BTreeMap<u64, u64>;

/// The part of a run from `start` on in which each row takes `len` slots.
#[derive(Debug)]
pub(super) struct Stretch {
    start: u64,
    len: u64,
    /// For each source, the rows and the slots that it gave before `start`.
    before: Vec<(u64, u128)>,
}

impl Stretch {
    /// The slots in the first `rows` rows of `source`.
    #[inline]
    fn slots(&self, source: usize, rows: u64) -> u128 {
        let (rows_before, slots_before) = self.before[source];
        slots_before + u128::from(rows - rows_before) * u128::from(self.len)
    }
}

impl Mixture {
    /// Every mix before the last of these positions must have been added.
    pub fn set_row_lengths(&mut self, lengths: &RowLengths) {
        self.stretches.clear();
        for (&start, &len) in lengths {
            let slots = |source, rows| self.stretches.last().map_or(0, |last| last.slots(source, rows));
            let counts = self.counts(start).into_iter().enumerate();
            let before = counts.map(|(source, rows)| (rows, slots(source, rows))).collect();
            self.stretches.push(Stretch { start, len, before });
        }
    }

    #[inline]
    fn stretch_at(&self, position: u64) -> &Stretch {
        &self.stretches[self.stretches.partition_point(|stretch| stretch.start <= position) - 1]
    }

    /// The first slot that the row at `position` takes from its source, and how many it takes.
    #[inline]
    pub fn slots_of_row(&self, position: u64, pick: Pick) -> (u128, usize) {
        let stretch = self.stretch_at(position);
        (stretch.slots(pick.source as usize, pick.position), stretch.len as usize)
    }

    /// How many slots source number `source` gives before `position`.
    pub fn slots_before(&self, source: usize, position: u64) -> u128 {
        self.stretch_at(position).slots(source, self.count_of(source, position))
    }
}
