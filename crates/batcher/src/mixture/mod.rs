//! Maps a position of the run to a source, and to that source's own position.
//!
//! Drawing sources at random would let their counts drift, and finding step one million would mean
//! replaying all earlier draws. Instead the weights form a Huffman tree. Each inner node shares its
//! positions between its two children by a formula, which also gives how many went each way before. So any
//! position is found with one walk down the tree, and nothing is stored for each position.
//!
//! Each node is less than one position away from its exact shares. On the way from a source to the root,
//! weights grow at least as fast as the Fibonacci numbers, so those errors add up to less than 4.
//!
//! # Example
//!
//! The weights web = 7, code = 2 and math = 1 give this tree. The root sends 3 in 10 positions to the right,
//! and the node there sends 1 in 3 of those to math.
//!
//! ```text
//!       10
//!      /  \
//!  web 7   3
//!         / \
//!    code 2  1 math
//! ```
//!
//! With seed 7, the first ten positions are:
//!
//! ```text
//! position                0     1    2    3    4    5     6    7     8    9
//! source                web  math  web  web  web  web  code  web  code  web
//! source's own position   0     0    1    2    3    4     0    5     1    6
//! ```
//!
//! After any multiple of ten positions the shares are exact. The source's order then turns its own
//! position into a sample.
//!
//! Saved checkpoints rely on this mapping.

mod tree;
mod weights;

use std::ops::Range;

use tree::Tree;
pub(crate) use weights::{Mix, SourceSizes};

use crate::bisect::first_where;

/// The source that a position of the run draws from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pick {
    /// The source's number. Sources are numbered in order of name.
    pub source: u32,
    /// The source's own position, which is the number of samples that it gave before.
    pub position: u64,
}

/// The mixture over the whole run, through all its phases and changes of weights.
#[derive(Debug)]
pub(crate) struct Mixture {
    /// One for each set of weights, in the order in which they start.
    trees: Vec<Tree>,
}

impl Mixture {
    /// The first of `mixes` must start at position 0. `names` lists every source, in order.
    pub fn new(seed: u64, mixes: &[Mix], names: &[&str]) -> Self {
        let weights =
            |mix: &Mix| names.iter().map(|&name| mix.weights.get(name).copied().unwrap_or(0)).collect();
        Self::from_weights(seed, mixes.iter().map(|mix| (mix.position, weights(mix))))
    }

    fn from_weights(seed: u64, mixes: impl IntoIterator<Item = (u64, Vec<u64>)>) -> Self {
        let mut trees: Vec<Tree> = Vec::new();
        for (start, weights) in mixes {
            let counts = trees.last().map_or_else(|| vec![0; weights.len()], |last| last.counts(start));
            trees.push(Tree::new(seed, start, &weights, counts));
        }
        Self { trees }
    }

    fn tree_index(&self, position: u64) -> usize {
        self.trees.partition_point(|tree| tree.start <= position) - 1
    }

    /// Fills `picks` for the positions from `start` on.
    pub fn pick(&self, mut start: u64, mut picks: &mut [Pick]) {
        while !picks.is_empty() {
            let index = self.tree_index(start);
            let until_next_tree = self.trees.get(index + 1).map_or(u64::MAX, |next| next.start - start);
            let (now, later) = picks.split_at_mut(until_next_tree.min(picks.len() as u64) as usize);
            self.trees[index].pick(start, now);
            start += now.len() as u64;
            picks = later;
        }
    }

    /// How many samples each source gives before `position`.
    pub fn counts(&self, position: u64) -> Vec<u64> {
        self.trees[self.tree_index(position)].counts(position)
    }

    /// The first of `positions` that would take the count of some source past `limit(source)`, or the end of
    /// `positions` if none does.
    pub fn first_past_limit(&self, positions: Range<u64>, limit: impl Fn(usize) -> u64) -> u64 {
        first_where(positions, |position| {
            self.counts(position + 1).iter().enumerate().any(|(source, &count)| count > limit(source))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picks(mixture: &Mixture, start: u64, len: usize) -> Vec<Pick> {
        let mut picks = vec![Pick::default(); len];
        mixture.pick(start, &mut picks);
        picks
    }

    #[test]
    fn the_example_in_the_module_docs_holds() {
        let names = ["code", "math", "web"];
        let mixture = Mixture::from_weights(7, [(0, vec![2, 1, 7])]);
        let picks: Vec<_> =
            picks(&mixture, 0, 10).iter().map(|pick| (names[pick.source as usize], pick.position)).collect();
        let (sources, own_positions): (Vec<_>, Vec<_>) = picks.into_iter().unzip();
        assert_eq!(sources.join(" "), "web math web web web web code web code web");
        assert_eq!(own_positions, [0, 0, 1, 2, 3, 4, 0, 5, 1, 6]);
        assert_eq!(mixture.counts(10u64.pow(12)), [200_000_000_000, 100_000_000_000, 700_000_000_000]);
    }

    #[test]
    fn whole_multiples_of_the_weights_are_met_exactly() {
        for weights in [vec![1, 2], vec![3, 7, 11, 1000], vec![9_999_999_967, 30_000_000_001, 17]] {
            let total: u64 = weights.iter().sum();
            for seed in 0..200 {
                let mixture = Mixture::from_weights(seed, [(0, weights.clone())]);
                assert_eq!(
                    mixture.counts(3 * total),
                    weights.iter().map(|weight| 3 * weight).collect::<Vec<_>>()
                );
            }
        }
    }

    #[test]
    fn picks_continue_the_counts_across_changes_of_weights() {
        let mixture = Mixture::from_weights(
            1,
            [(0, vec![5, 4, 1, 0]), (101, vec![0, 1, 0, 0]), (130, vec![1, 1, 2, 40])],
        );
        let mut counts = vec![0; 4];
        for (position, pick) in (0..).zip(picks(&mixture, 0, 1000)) {
            assert_eq!(mixture.counts(position), counts);
            assert_eq!(pick.position, counts[pick.source as usize]);
            counts[pick.source as usize] += 1;
        }
    }

    #[test]
    fn the_deepest_tree_stays_within_four_of_each_share() {
        let mut weights = vec![1u64, 1];
        (2..40).for_each(|i| weights.push(weights[i - 1] + weights[i - 2]));
        let total: i128 = weights.iter().map(|&weight| i128::from(weight)).sum();
        let mixture = Mixture::from_weights(0, [(0, weights.clone())]);
        for position in (0..3000).chain((0..3000).map(|i| 1_000_000_000_000 + 7919 * i)) {
            for (count, weight) in mixture.counts(position).into_iter().zip(&weights) {
                let error = i128::from(count) * total - i128::from(position) * i128::from(*weight);
                assert!(error.abs() < 4 * total, "at {position}");
            }
        }
    }
}
