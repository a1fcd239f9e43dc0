//! Maps the rows that a run delivers to their positions, which also count the rows that it skips.
//!
//! After a skip of 8 rows before row 20, row 19 is at position 19, and row 20 at position 28.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::settings::Skip;
use crate::settings::limits::{MAX_POSITION, MAX_SKIPPED_ROWS};
use crate::timeline::Period;

#[derive(Clone, Debug)]
pub(crate) struct PlacedSkip {
    pub skip: Skip,
    /// The rows that are delivered before it.
    pub row: u64,
    /// The positions that it passes over.
    pub positions: Range<u64>,
}

/// In order.
#[derive(Debug)]
pub(crate) struct Skips(Vec<PlacedSkip>);

impl Skips {
    /// `skips` must be in order. Those past the end of any stream are left out.
    pub(super) fn place(skips: impl Iterator<Item = Skip>, periods: &[Period]) -> Result<Self> {
        let (mut placed, mut skipped) = (Vec::new(), 0);
        for skip in skips {
            let period =
                &periods[periods.partition_point(|period| !period.start.has_begun(skip.at_update)) - 1];
            let rows_of = |updates: u64| updates.saturating_mul(period.global_batch_size);
            let start = period.start;
            let row = rows_of(skip.at_update - start.update).saturating_add(start.row) - start.rows_in_update;
            if row > MAX_POSITION {
                break;
            }
            let first = row + skipped;
            skipped = skipped.saturating_add(rows_of(skip.updates));
            if skipped > MAX_SKIPPED_ROWS {
                let problem = format!(
                    "is {}, past the limit of {MAX_SKIPPED_ROWS} skipped rows; lower it",
                    skip.updates
                );
                return Err(Error::setting(
                    format!("updates of the skip at update {}", skip.at_update),
                    problem,
                ));
            }
            placed.push(PlacedSkip { skip, row, positions: first..row + skipped });
        }
        Ok(Self(placed))
    }

    pub fn iter(&self) -> std::slice::Iter<'_, PlacedSkip> {
        self.0.iter()
    }

    /// The rows that the first `count` skips pass over.
    #[inline]
    fn skipped_by(&self, count: usize) -> u64 {
        self.0[..count].last().map_or(0, |last| last.positions.end - last.row)
    }

    /// The position of the row that is delivered after `rows` others.
    #[inline]
    pub fn position_of(&self, rows: u64) -> u64 {
        rows + self.skipped_by(self.0.partition_point(|skip| skip.row <= rows))
    }

    /// Where the run stands once it has delivered `rows` rows. A skip that is due has not been made yet.
    pub fn position_after(&self, rows: u64) -> u64 {
        rows + self.skipped_by(self.0.partition_point(|skip| skip.row < rows))
    }

    /// The rows that are delivered before `position`.
    pub fn rows_before(&self, position: u64) -> u64 {
        let finished = self.0.partition_point(|skip| skip.positions.end <= position);
        let rows = position - self.skipped_by(finished);
        self.0.get(finished).map_or(rows, |next| rows.min(next.row))
    }

    pub fn holds(&self, position: u64) -> bool {
        self.position_of(self.rows_before(position)) != position
    }
}
