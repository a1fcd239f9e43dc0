//! Finds which of many consecutive runs holds a token, in constant time on average.
//!
//! A run is a shard of a source, or a record of a shard. Tokens are grouped into buckets of equal width, a power
//! of two near the average length of a run. For each bucket the table has the run that holds its first token,
//! and a search goes on from there.
//!
//! The table is one array of `u64`, so that it can be kept in the cache:
//!
//! | Entries | Content |
//! |---|---|
//! | 1 | The number of runs |
//! | 1 | The base-2 logarithm of the bucket width |
//! | 2 for each run, and 2 for the end | Its first token, and a value that the caller chose |
//! | 1 for each bucket, and 1 more | The run that holds its first token |

use crate::storage::CachedArray;

pub(crate) struct OffsetTable(CachedArray);

/// The run that holds a token.
pub(crate) struct Run {
    pub number: u64,
    pub start: u64,
    pub end: u64,
    pub value: u64,
}

impl OffsetTable {
    /// The table for runs of these lengths, each with a value. The lengths' sum must fit `u64`.
    pub fn table(runs: impl IntoIterator<Item = (u64, u64)>) -> Vec<u64> {
        let (mut entries, mut total) = (vec![0, 0], 0);
        for (len, value) in runs {
            entries.extend([total, value]);
            total += len;
        }
        let count = entries.len() / 2 - 1;
        entries.extend([total, 0]);
        let shift = (total / count.max(1) as u64).max(1).ilog2();
        (entries[0], entries[1]) = (count as u64, shift.into());
        let mut run = 0;
        for bucket in 0..=total >> shift {
            while run + 1 < count && entries[4 + 2 * run] <= bucket << shift {
                run += 1;
            }
            entries.push(run as u64);
        }
        entries.push(count.saturating_sub(1) as u64);
        entries.shrink_to_fit();
        entries
    }

    /// The length and value of each run, if [`table`](Self::table) could have made this array.
    pub fn parse(entries: &[u64]) -> Option<impl ExactSizeIterator<Item = (u64, u64)> + Clone> {
        let pairs = entries.get(2..)?.as_chunks::<2>().0.get(..=entries[0] as usize)?;
        let runs = pairs.windows(2).map(|pair| (pair[1][0] - pair[0][0], pair[0][1]));
        (pairs.is_sorted_by_key(|pair| pair[0]) && Self::table(runs.clone()) == entries).then_some(runs)
    }

    pub fn new(table: impl Into<CachedArray>) -> Self {
        Self(table.into())
    }

    /// How many runs there are, empty ones included.
    pub fn count(&self) -> u64 {
        self.0[0]
    }

    /// Where a run starts. The one after the last starts at the end.
    #[inline]
    pub fn start_of(&self, run: u64) -> u64 {
        self.0[2 + 2 * run as usize]
    }

    #[inline]
    pub fn value_of(&self, run: u64) -> u64 {
        self.0[3 + 2 * run as usize]
    }

    #[inline]
    pub fn len_of(&self, run: u64) -> u64 {
        self.start_of(run + 1) - self.start_of(run)
    }

    pub fn total(&self) -> u64 {
        self.start_of(self.count())
    }

    /// The run that holds `token`, which must lie before the end. It is never an empty one.
    #[inline(always)]
    pub fn find(&self, token: u64) -> Run {
        let entries = &*self.0;
        let (pairs, buckets) = entries[2..].split_at(2 * entries[0] as usize + 2);
        let pairs = pairs.as_chunks::<2>().0;
        let bucket = (token >> entries[1]) as usize;
        let first = buckets[bucket] as usize;
        // Most buckets hold at most one boundary. Stepping over it takes no branch, so the cache misses of
        // several searches overlap.
        let mut run = first + usize::from(pairs[first + 1][0] <= token);
        if pairs[run + 1][0] <= token {
            run += pairs[run + 1..=buckets[bucket + 1] as usize].partition_point(|pair| pair[0] <= token);
        }
        Run { number: run as u64, start: pairs[run][0], end: pairs[run + 1][0], value: pairs[run][1] }
    }
}
