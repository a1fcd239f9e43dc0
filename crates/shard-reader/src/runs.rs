//! Finds which of many consecutive runs holds a token, in constant time on average.
//!
//! It serves both the shards of a source and the records of a shard. The table is one array of words, so
//! that it can live in the cache: the count, the bucket width, a `(first token, value)` pair for each run
//! and for the end, then for each bucket of tokens the run that holds its first.

use crate::Words;

pub(crate) struct Runs(Words);

/// The run that holds a token.
pub(crate) struct Run {
    pub number: u64,
    pub start: u64,
    pub end: u64,
    pub value: u64,
}

impl Runs {
    /// The table for runs of these lengths, each with a value. The lengths' sum must fit `u64`.
    pub fn table(runs: impl IntoIterator<Item = (u64, u64)>) -> Vec<u64> {
        let (mut words, mut total) = (vec![0, 0], 0);
        for (len, value) in runs {
            words.extend([total, value]);
            total += len;
        }
        let count = words.len() / 2 - 1;
        words.extend([total, 0]);
        let shift = (total / count.max(1) as u64).max(1).ilog2();
        (words[0], words[1]) = (count as u64, shift.into());
        let mut run = 0;
        for bucket in 0..=total >> shift {
            while run + 1 < count && words[4 + 2 * run] <= bucket << shift {
                run += 1;
            }
            words.push(run as u64);
        }
        words.push(count.saturating_sub(1) as u64);
        words.shrink_to_fit();
        words
    }

    /// The length and value of each run, if [`table`](Self::table) could have made these words.
    pub fn parse(words: &[u64]) -> Option<impl ExactSizeIterator<Item = (u64, u64)> + Clone> {
        let pairs = words.get(2..)?.as_chunks::<2>().0.get(..=words[0] as usize)?;
        let runs = pairs.windows(2).map(|pair| (pair[1][0] - pair[0][0], pair[0][1]));
        (pairs.is_sorted_by_key(|pair| pair[0]) && Self::table(runs.clone()) == words).then_some(runs)
    }

    pub fn new(table: impl Into<Words>) -> Self {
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
        let words = &*self.0;
        let (pairs, buckets) = words[2..].split_at(2 * words[0] as usize + 2);
        let pairs = pairs.as_chunks::<2>().0;
        let bucket = (token >> words[1]) as usize;
        let first = buckets[bucket] as usize;
        // Most buckets hold at most one edge. Passing it takes no branch, so the misses of several searches
        // overlap.
        let mut run = first + usize::from(pairs[first + 1][0] <= token);
        if pairs[run + 1][0] <= token {
            run += pairs[run + 1..=buckets[bucket + 1] as usize].partition_point(|pair| pair[0] <= token);
        }
        Run { number: run as u64, start: pairs[run][0], end: pairs[run + 1][0], value: pairs[run][1] }
    }
}
