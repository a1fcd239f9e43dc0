//! Maps a position of the run to a source, and to the slots that it takes from that source.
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
//! source's earlier rows   0     0    1    2    3    4     0    5     1    6
//! ```
//!
//! After any multiple of ten positions the shares are exact. `slots.rs` turns a source's rows into its slots,
//! and `ramp.rs` joins two trees into a ramp.
//!
//! Saved checkpoints rely on this mapping.

mod ramp;
mod slots;
mod tree;
mod weights;

use std::ops::Range;

use ramp::Blend;
pub(crate) use slots::RowLengths;
use slots::Stretch;
use tree::Tree;
pub(crate) use weights::{Mix, Ramp, SourceSizes, Stage, Weights, fraction_of, integer_weights};

use crate::order::{Key, Purpose};

/// The source that a position of the run draws from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pick {
    /// The source's number. Sources are numbered in order of name.
    pub source: u32,
    /// How many rows it gave before. Where a pick stands for a sample, this is how many samples it gave before.
    pub position: u64,
}

/// The mixture over the whole run, through all its phases and changes of weights.
#[derive(Debug)]
pub(crate) struct Mixture {
    seed: u64,
    /// Of every source, in order.
    names: Vec<String>,
    /// In the order in which they start.
    segments: Vec<Segment>,
    stretches: Vec<Stretch>,
}

/// The mixture from position `start` of the run until the next segment.
#[derive(Debug)]
struct Segment {
    start: u64,
    /// How many rows each source has given before `start`.
    counts_at_start: Vec<u64>,
    rule: Rule,
}

#[derive(Debug)]
enum Rule {
    Fixed(Tree),
    Ramp(Blend),
}

impl Mixture {
    /// The first of `mixes` must start at position 0. `names` lists every source, in order.
    pub fn new(seed: u64, names: Vec<String>, mixes: &[Mix], lengths: &RowLengths) -> Self {
        let mut mixture = Self { seed, names, segments: Vec::new(), stretches: Vec::new() };
        mixes.iter().for_each(|mix| mixture.add(mix));
        mixture.set_row_lengths(lengths);
        mixture
    }

    /// `mix` must start after the mixes so far.
    pub fn add(&mut self, mix: &Mix) {
        let mut start = mix.position;
        if let Some(ramp) = mix.ramp.as_ref().filter(|ramp| ramp.rows() > 0) {
            let trees = [
                self.tree(&ramp.from, start, Purpose::Ramp),
                self.tree(&mix.weights, start, Purpose::Mixture),
            ];
            self.add_segment(start, Rule::Ramp(Blend { trees, tokens: ramp.tokens, seq_len: ramp.seq_len }));
            start += ramp.rows();
        }
        self.add_segment(start, Rule::Fixed(self.tree(&mix.weights, start, Purpose::Mixture)));
    }

    fn tree(&self, weights: &Weights, start: u64, purpose: Purpose) -> Tree {
        let weights: Vec<_> = self.names.iter().map(|name| weights.get(name).copied().unwrap_or(0)).collect();
        Tree::new(&weights, Key::new(self.seed, "").random(start, purpose))
    }

    fn add_segment(&mut self, start: u64, rule: Rule) {
        let counts_at_start = self.counts(start);
        // This mix may cut a ramp short, and then the segment after that ramp is never reached.
        self.segments.pop_if(|last| last.start >= start);
        self.segments.push(Segment { start, counts_at_start, rule });
    }

    /// `None` only before the first mix has been added.
    #[inline]
    fn segment_index(&self, position: u64) -> Option<usize> {
        self.segments.partition_point(|segment| segment.start <= position).checked_sub(1)
    }

    /// Fills `picks` for the positions from `start` on.
    pub fn pick(&self, mut start: u64, mut picks: &mut [Pick]) {
        while !picks.is_empty() {
            let index = self.segment_index(start).expect("a run has a mix from position 0");
            let until_next = self.segments.get(index + 1).map_or(u64::MAX, |next| next.start - start);
            let (now, later) = picks.split_at_mut(until_next.min(picks.len() as u64) as usize);
            let segment = &self.segments[index];
            match &segment.rule {
                Rule::Fixed(tree) => tree.pick(start - segment.start, now),
                Rule::Ramp(blend) => blend.pick(start - segment.start, now),
            }
            now.iter_mut().for_each(|pick| pick.position += segment.counts_at_start[pick.source as usize]);
            start += now.len() as u64;
            picks = later;
        }
    }

    pub fn pick_one(&self, position: u64) -> Pick {
        let mut pick = Pick::default();
        self.pick(position, std::slice::from_mut(&mut pick));
        pick
    }

    /// How many rows each source gives before `position`.
    pub fn counts(&self, position: u64) -> Vec<u64> {
        let Some(index) = self.segment_index(position) else { return vec![0; self.names.len()] };
        let Segment { start, counts_at_start, rule } = &self.segments[index];
        let mut counts = counts_at_start.clone();
        match rule {
            Rule::Fixed(tree) => tree.add_counts(position - start, &mut counts),
            Rule::Ramp(blend) => blend.add_counts(position - start, &mut counts),
        }
        counts
    }

    /// How many of `positions` go to each source.
    pub fn counts_in(&self, positions: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
        let [before, after] = [positions.start, positions.end].map(|position| self.counts(position));
        before.into_iter().zip(after).map(|(before, after)| after - before)
    }

    /// One of the [`counts`](Self::counts).
    fn count_of(&self, source: usize, position: u64) -> u64 {
        let Some(index) = self.segment_index(position) else { return 0 };
        let Segment { start, counts_at_start, rule } = &self.segments[index];
        counts_at_start[source]
            + match rule {
                Rule::Fixed(tree) => tree.count_of(source as u32, position - start),
                Rule::Ramp(blend) => blend.count_of(source as u32, position - start),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(weights: &[u64]) -> Weights {
        (10..).zip(weights).map(|(number, &weight)| (number.to_string(), weight)).collect()
    }

    fn mixture_of<const N: usize>(seed: u64, mixes: [(u64, Vec<u64>); N]) -> Mixture {
        let mixes = mixes.map(|(position, weights)| Mix { position, weights: named(&weights), ramp: None });
        Mixture::new(seed, mixes[0].weights.keys().cloned().collect(), &mixes, &[(0, 1)].into())
    }

    fn picks(mixture: &Mixture, start: u64, len: usize) -> Vec<Pick> {
        let mut picks = vec![Pick::default(); len];
        mixture.pick(start, &mut picks);
        picks
    }

    #[test]
    fn the_example_in_the_module_docs_holds() {
        let names = ["code", "math", "web"];
        let mixture = mixture_of(7, [(0, vec![2, 1, 7])]);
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
                let mixture = mixture_of(seed, [(0, weights.clone())]);
                assert_eq!(
                    mixture.counts(3 * total),
                    weights.iter().map(|weight| 3 * weight).collect::<Vec<_>>()
                );
            }
        }
    }

    #[test]
    fn picks_continue_the_counts_across_changes_of_weights() {
        let mut mixture =
            mixture_of(1, [(0, vec![5, 4, 1, 0]), (101, vec![0, 1, 0, 0]), (130, vec![1, 1, 2, 40])]);
        // The first ramp is cut short by the second.
        for position in [300, 500] {
            let ramp = Some(Ramp { from: named(&[9, 0, 1, 3]), tokens: 1000, seq_len: 3 });
            mixture.add(&Mix { position, weights: named(&[1, 5, 0, 2]), ramp });
        }
        let mut counts = vec![0; 4];
        for (position, pick) in (0..).zip(picks(&mixture, 0, 1000)) {
            assert_eq!(mixture.counts(position), counts);
            assert_eq!(counts, [0, 1, 2, 3].map(|source| mixture.count_of(source, position)));
            assert_eq!(pick.position, counts[pick.source as usize]);
            counts[pick.source as usize] += 1;
        }
    }

    #[test]
    fn the_deepest_tree_stays_within_four_of_each_share() {
        let mut weights = vec![1u64, 1];
        (2..40).for_each(|i| weights.push(weights[i - 1] + weights[i - 2]));
        let total: i128 = weights.iter().map(|&weight| i128::from(weight)).sum();
        let mixture = mixture_of(0, [(0, weights.clone())]);
        for position in (0..3000).chain((0..3000).map(|i| 1_000_000_000_000 + 7919 * i)) {
            for (count, weight) in mixture.counts(position).into_iter().zip(&weights) {
                let error = i128::from(count) * total - i128::from(position) * i128::from(*weight);
                assert!(error.abs() < 4 * total, "at {position}");
            }
        }
    }
}
