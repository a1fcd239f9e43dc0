//! The mixture while its shares move in a straight line.
//!
//! A fraction `x` of the way through a ramp, each share is `(1 - x) × old + x × new`. That is just what results from
//! giving the fraction `x` of the positions to a tree of the new weights, and the rest to a tree of the old ones. So a
//! ramp needs no stairs, and its rounding errors cannot add up.
//!
//! In a ramp of `R` rows, `n² / 2R` of the first `n` go to the new tree, rounded to the nearest whole number. With
//! `R = 8`:
//!
//! ```text
//! n                          0    1    2    3    4    5    6    7    8
//! to the new tree before n   0    0    0    1    1    2    2    3    4
//! tree of position n       old  old  new  old  new  old  new  new
//! ```

use crate::mixture::Pick;
use crate::mixture::tree::{GROUP, Tree};

/// Like a [`Tree`], it numbers the positions that it is given from 0. It takes at most `tokens / seq_len` of them.
#[derive(Debug)]
pub(super) struct Blend {
    /// Of the old weights, then of the new.
    pub trees: [Tree; 2],
    pub tokens: u64,
    pub seq_len: u64,
}

impl Blend {
    /// How many of the first `n` positions go to each tree.
    #[inline]
    fn split(&self, n: u64) -> [u64; 2] {
        let tokens = u128::from(self.tokens);
        let new = ((u128::from(n * self.seq_len) * u128::from(n) + tokens) / (2 * tokens)) as u64;
        [n - new, new]
    }

    pub fn count_of(&self, source: u32, n: u64) -> u64 {
        self.trees.iter().zip(self.split(n)).map(|(tree, n)| tree.count_of(source, n)).sum()
    }

    pub fn add_counts(&self, n: u64, counts: &mut [u64]) {
        self.trees.iter().zip(self.split(n)).for_each(|(tree, n)| tree.add_counts(n, counts));
    }

    pub fn pick(&self, start: u64, picks: &mut [Pick]) {
        let mut of_trees = [[Pick::default(); GROUP]; 2];
        for (start, picks) in (start..).step_by(GROUP).zip(picks.chunks_mut(GROUP)) {
            let (first, end) = (self.split(start), self.split(start + picks.len() as u64));
            for side in [0, 1] {
                self.trees[side].pick(first[side], &mut of_trees[side][..(end[side] - first[side]) as usize]);
            }
            let mut before = first;
            for (n, pick) in (start..).zip(picks) {
                let after = self.split(n + 1);
                let side = (after[1] - before[1]) as usize;
                *pick = of_trees[side][(before[side] - first[side]) as usize];
                pick.position += self.trees[1 - side].count_of(pick.source, before[1 - side]);
                before = after;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_in_the_module_docs_holds() {
        let blend = Blend {
            trees: [[1, 0], [0, 1]].map(|weights| Tree::new(&weights, || 0)),
            tokens: 32,
            seq_len: 4,
        };
        let mut picks = [Pick::default(); 8];
        blend.pick(0, &mut picks);
        assert_eq!(picks.map(|pick| pick.source), [0, 0, 1, 0, 1, 0, 1, 1]);
        assert_eq!(picks.map(|pick| pick.position), [0, 1, 0, 2, 1, 3, 2, 3]);
    }
}
