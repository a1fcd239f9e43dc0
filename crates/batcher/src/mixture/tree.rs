//! The mixture while its weights stay fixed: a binary tree that routes each position to a source.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::mixture::Pick;
use crate::order::stir;

/// A node of the tree is a `u32`. With this bit set it is a source, and otherwise an index into the splits.
const LEAF: u32 = 1 << 31;
/// How many positions go down the tree together.
pub(super) const GROUP: usize = 64;

/// An inner node, which shares the positions that reach it between its two children.
///
/// Picture a line on which the `n`-th of those positions covers `[n·share, (n+1)·share)`. Each unit interval
/// `[k, k+1)` of the line has one mark, at a pseudo-random point. A position goes to the lighter child if it
/// covers a mark. So the lighter child is never a whole position away from its exact share.
///
/// Marks at regular points would do that too, but a periodic pattern would give some ranks only one source.
#[derive(Debug)]
struct Split {
    /// The lighter child's share, which is at most a half, in units of 2^-64 and rounded up.
    share: u64,
    key: u64,
    /// The heavier child, then the lighter.
    children: [u32; 2],
}

impl Split {
    /// How many marks lie before `point` of the line. `point` has 64 bits after the binary point.
    #[inline(always)]
    fn marks_before(&self, point: u128) -> u64 {
        let (whole, fraction) = ((point >> 64) as u64, point as u64);
        // Keeping marks away from the start of their interval absorbs the rounding of `share`. Whole
        // multiples of the weights are then met exactly, so that sources mixed by size all end an epoch
        // together.
        let mark = stir(whole, self.key).max(1 << 48);
        whole + u64::from(mark < fraction)
    }

    /// How many of the first `n` positions go to the lighter child, and whether position `n` does.
    #[inline(always)]
    fn route(&self, n: u64) -> (u64, bool) {
        let share = u128::from(self.share);
        let point = u128::from(n) * share;
        let before_previous = self.marks_before(point.saturating_sub(share));
        let before_this = self.marks_before(point);
        let before_next = self.marks_before(point + share);
        // If a position covers two marks, the second is carried over to the next position.
        let count = before_this.min(before_previous + 1);
        let count_after = before_next.min(before_this + 1);
        (count, count_after > count)
    }
}

/// Shares positions among the sources by fixed weights. It numbers the positions that it is given from 0.
#[derive(Debug)]
pub(super) struct Tree {
    splits: Vec<Split>,
    /// For each source and then for each split, the split above it. It is `None` for the root, and for a source with
    /// no weight.
    parents: Vec<Option<u32>>,
    root: u32,
}

impl Tree {
    /// Builds the Huffman tree of `weights`, by joining the two lightest nodes until one is left.
    pub fn new(weights: &[u64], mut random: impl FnMut() -> u64) -> Self {
        // Ties go to sources before splits, and then to the lower number. To sort that way, the heap holds
        // each node with its `LEAF` bit flipped.
        let entry = |weight: u128, node: u32| Reverse((weight, node ^ LEAF));
        let sources = (0..).zip(weights).filter(|(_, weight)| **weight > 0);
        let mut heap: BinaryHeap<_> =
            sources.map(|(source, &weight)| entry(weight.into(), source | LEAF)).collect();
        let pop = |heap: &mut BinaryHeap<_>| heap.pop().map(|Reverse((weight, node))| (weight, node ^ LEAF));

        let mut tree = Self { splits: Vec::new(), parents: vec![None; weights.len()], root: 0 };
        loop {
            let (light_weight, light): (u128, u32) = pop(&mut heap).expect("a mix has a positive weight");
            let Some((heavy_weight, heavy)) = pop(&mut heap) else {
                return Self { root: light, ..tree };
            };
            let total = light_weight + heavy_weight;
            let split = tree.splits.len() as u32;
            heap.push(entry(total, split));
            let share = (light_weight << 64).div_ceil(total) as u64;
            tree.splits.push(Split { share, key: random(), children: [heavy, light] });
            tree.parents.push(None);
            for child in [heavy, light].map(|child| tree.index_of(child)) {
                tree.parents[child] = Some(split);
            }
        }
    }

    /// The index of `node` in `parents`.
    #[inline]
    fn index_of(&self, node: u32) -> usize {
        let sources = self.parents.len() - self.splits.len();
        (node & !LEAF) as usize + if node & LEAF == 0 { sources } else { 0 }
    }

    /// How many of the first `n` positions go to `source`.
    #[inline]
    pub fn count_of(&self, source: u32, n: u64) -> u64 {
        self.count_at(source | LEAF, n)
    }

    fn count_at(&self, node: u32, n: u64) -> u64 {
        let Some(parent) = self.parents[self.index_of(node)] else {
            return if node == self.root { n } else { 0 };
        };
        let (split, count) = (&self.splits[parent as usize], self.count_at(parent, n));
        let (light_count, _) = split.route(count);
        std::hint::select_unpredictable(split.children[1] == node, light_count, count - light_count)
    }

    /// Adds to each of `counts` how many of the first `n` positions go to that source.
    pub fn add_counts(&self, n: u64, counts: &mut [u64]) {
        let mut pending = vec![(self.root, n)];
        while let Some((node, count)) = pending.pop() {
            if node & LEAF != 0 {
                counts[(node ^ LEAF) as usize] += count;
            } else {
                let split = &self.splits[node as usize];
                let [heavy, light] = split.children;
                let (light_count, _) = split.route(count);
                pending.extend([(heavy, count - light_count), (light, light_count)]);
            }
        }
    }

    /// Fills `picks` for the positions from `start` on.
    ///
    /// On its way down the tree, a pick holds its current node in `source`, and in `position` the number of
    /// earlier positions that reached that node.
    pub fn pick(&self, start: u64, picks: &mut [Pick]) {
        for (n, pick) in (start..).zip(picks.iter_mut()) {
            *pick = Pick { source: self.root, position: n };
        }
        if self.root & LEAF == 0 {
            for group in picks.chunks_mut(GROUP) {
                self.descend(group);
            }
        }
        for pick in picks {
            pick.source ^= LEAF;
        }
    }

    /// Moves up to [`GROUP`] picks down to their leaves, all of them one level at a time. The CPU can then
    /// overlap their multiplications, and no branch depends on the unpredictable choice of a child.
    #[inline]
    fn descend(&self, picks: &mut [Pick]) {
        // The first `count` entries are the indexes of the picks that have not reached a leaf.
        let mut unfinished: [u8; GROUP] = std::array::from_fn(|i| i as u8);
        let mut count = picks.len();
        while count > 0 {
            let mut kept = 0;
            for i in 0..count {
                let index = unfinished[i];
                let pick = &mut picks[usize::from(index)];
                let split = &self.splits[pick.source as usize];
                let (light_count, is_light) = split.route(pick.position);
                pick.position =
                    std::hint::select_unpredictable(is_light, light_count, pick.position - light_count);
                pick.source = split.children[usize::from(is_light)];
                // Always written, and kept only if the pick goes on. The `%` saves a bounds check.
                unfinished[kept % GROUP] = index;
                kept += usize::from(pick.source & LEAF == 0);
            }
            count = kept;
        }
    }
}
