//! Maps a position of the run to a source and that source's own position, with no table.
//!
//! The weights form a Huffman tree. Each split hands its positions to its two sides so that the lighter
//! side's count never strays a whole turn from its share. The weights above a leaf grow at least as fast
//! as the Fibonacci numbers, so those errors add up to less than 4.
//!
//! Saved checkpoints rely on this mapping.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use crate::order::permutation::{Key, stir};
use crate::pace::first;

/// Marks a child that is a source rather than a split.
const LEAF: u32 = 1 << 31;

/// Keys the mixture apart from every source's order.
const MIXTURE: u64 = 3;

/// A source, and how many samples it gave before.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pick {
    pub source: u32,
    pub position: u64,
}

/// Position `n` covers `[n·share, (n+1)·share)` of a line on which the lighter side's `k`-th turn is a keyed
/// point of `[k, k+1)`. A strictly periodic pattern would lock some ranks onto one source.
#[derive(Debug)]
struct Split {
    /// The lighter side's share, at most a half, in units of 2^-64 and rounded up.
    share: u64,
    key: u64,
    /// The heavier side, then the lighter.
    children: [u32; 2],
}

impl Split {
    /// The turns that lie before `point` of the line.
    #[inline(always)]
    fn turns(&self, point: u128) -> u64 {
        let whole = (point >> 64) as u64;
        // Staying clear of 0 absorbs the rounding of `share`, so that whole multiples of the weights
        // are met exactly: with default weights, every source's epoch ends at the same position.
        whole + u64::from(stir(whole, self.key).max(1 << 48) < point as u64)
    }

    /// How many positions before `n` went to the lighter side, and whether `n` does.
    #[inline(always)]
    fn lighter(&self, n: u64) -> (u64, bool) {
        let share = u128::from(self.share);
        let point = u128::from(n) * share;
        let (earlier, now, later) =
            (self.turns(point.saturating_sub(share)), self.turns(point), self.turns(point + share));
        // Where two turns fall on one position, the second waits for the next.
        let before = now.min(earlier + 1);
        (before, later.min(now + 1) > before)
    }
}

/// A stretch of the run with fixed weights.
#[derive(Debug)]
struct Segment {
    start: u64,
    /// Each source's position at `start`.
    base: Vec<u64>,
    /// Children come before their parent.
    splits: Vec<Split>,
    root: u32,
}

impl Segment {
    fn new(seed: u64, start: u64, weights: &[u64], base: Vec<u64>) -> Self {
        // Sources are numbered in order of name, so ties go by name; leaves come before splits.
        let leaves = (0..).zip(weights).filter(|(_, weight)| **weight > 0);
        let mut heap: BinaryHeap<_> =
            leaves.map(|(source, &weight)| Reverse((u128::from(weight), source))).collect();
        let mut word = Key::new(seed, "").words(start, MIXTURE);
        let mut splits = Vec::new();
        loop {
            let Reverse((light, light_id)) = heap.pop().expect("a mix has a positive weight");
            let Some(Reverse((heavy, heavy_id))) = heap.pop() else {
                return Self { start, base, splits, root: light_id ^ LEAF };
            };
            heap.push(Reverse((light + heavy, splits.len() as u32 | LEAF)));
            let share = (light << 64).div_ceil(light + heavy) as u64;
            splits.push(Split { share, key: word(), children: [heavy_id ^ LEAF, light_id ^ LEAF] });
        }
    }

    /// Each source's position at `position` of the run.
    fn counts(&self, position: u64) -> Vec<u64> {
        let mut counts = self.base.clone();
        let mut pending = vec![(self.root, position - self.start)];
        while let Some((node, n)) = pending.pop() {
            if node & LEAF != 0 {
                counts[(node ^ LEAF) as usize] += n;
            } else {
                let split = &self.splits[node as usize];
                let (lighter, _) = split.lighter(n);
                pending.extend([(split.children[0], n - lighter), (split.children[1], lighter)]);
            }
        }
        counts
    }

    /// Takes all the positions down the tree a level at a time, so that their chains of multiplications
    /// overlap and no branch depends on the data.
    fn pick(&self, start: u64, picks: &mut [Pick]) {
        const LANES: usize = 64;
        for (n, pick) in (start - self.start..).zip(picks.iter_mut()) {
            *pick = Pick { source: self.root, position: n };
        }
        if self.root & LEAF == 0 {
            for lanes in picks.chunks_mut(LANES) {
                let mut open: [u8; LANES] = std::array::from_fn(|lane| lane as u8);
                let mut count = lanes.len();
                while count > 0 {
                    for i in 0..std::mem::take(&mut count) {
                        let lane = open[i];
                        let pick = &mut lanes[usize::from(lane)];
                        let split = &self.splits[pick.source as usize];
                        let (before, is_lighter) = split.lighter(pick.position);
                        pick.position =
                            std::hint::select_unpredictable(is_lighter, before, pick.position - before);
                        pick.source = split.children[usize::from(is_lighter)];
                        open[count % LANES] = lane;
                        count += usize::from(pick.source & LEAF == 0);
                    }
                }
            }
        }
        for pick in picks {
            pick.source ^= LEAF;
            pick.position += self.base[pick.source as usize];
        }
    }
}

/// The mixture over the whole run, through its phases and changes.
#[derive(Debug)]
pub(crate) struct Mixture {
    segments: Vec<Segment>,
}

impl Mixture {
    /// `mixes` gives, from position 0 on, where each set of weights starts and each source's weight.
    pub fn new(seed: u64, mixes: impl IntoIterator<Item = (u64, Vec<u64>)>) -> Self {
        let mut segments: Vec<Segment> = Vec::new();
        for (start, weights) in mixes {
            let base = segments.last().map_or_else(|| vec![0; weights.len()], |last| last.counts(start));
            segments.push(Segment::new(seed, start, &weights, base));
        }
        Self { segments }
    }

    fn segment_at(&self, position: u64) -> usize {
        self.segments.partition_point(|segment| segment.start <= position) - 1
    }

    /// Fills `picks` for the positions from `start` on.
    pub fn pick(&self, mut start: u64, mut picks: &mut [Pick]) {
        while !picks.is_empty() {
            let at = self.segment_at(start);
            let room = self.segments.get(at + 1).map_or(u64::MAX, |next| next.start - start);
            let (now, later) = picks.split_at_mut(room.min(picks.len() as u64) as usize);
            self.segments[at].pick(start, now);
            (start, picks) = (start + now.len() as u64, later);
        }
    }

    /// The samples that each source gives before `position`.
    pub fn counts(&self, position: u64) -> Vec<u64> {
        self.segments[self.segment_at(position)].counts(position)
    }

    /// The first position of `within` that would take some source's count past its limit, else its end.
    pub fn first_past(&self, within: Range<u64>, limit: impl Fn(usize) -> u64) -> u64 {
        first(within, |position| {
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
    fn whole_multiples_of_the_weights_are_met_exactly() {
        for weights in [vec![1, 2], vec![3, 7, 11, 1000], vec![9_999_999_967, 30_000_000_001, 17]] {
            let total: u64 = weights.iter().sum();
            for seed in 0..200 {
                let mixture = Mixture::new(seed, [(0, weights.clone())]);
                assert_eq!(
                    mixture.counts(3 * total),
                    weights.iter().map(|weight| 3 * weight).collect::<Vec<_>>()
                );
            }
        }
    }

    #[test]
    fn picks_continue_the_counts_across_segments() {
        let mixture =
            Mixture::new(1, [(0, vec![5, 4, 1, 0]), (101, vec![0, 1, 0, 0]), (130, vec![1, 1, 2, 40])]);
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
        let mixture = Mixture::new(0, [(0, weights.clone())]);
        for position in (0..3000).chain((0..3000).map(|i| 1_000_000_000_000 + 7919 * i)) {
            for (count, weight) in mixture.counts(position).into_iter().zip(&weights) {
                let error = i128::from(count) * total - i128::from(position) * i128::from(*weight);
                assert!(error.abs() < 4 * total, "at {position}");
            }
        }
    }
}
