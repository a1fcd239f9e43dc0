//! Finds any number of token sequences in one pass.
//!
//! Each pattern is known by a *window* of its tokens. The scan hashes only one short *gram* of the data every few
//! tokens, spaced so that every window holds a whole one. With windows of 12 and grams of 7, that is the gram at every
//! sixth token: a window has 6 grams, and one of them starts at a multiple of 6. A set of bits rules out nearly all of
//! these grams. For the rest, each window around the gram is looked up, and then the whole pattern is compared.
//!
//! An automaton such as Aho-Corasick would look at every byte of every token, and its table would not fit the cache.

use std::collections::HashMap;

/// Each length of window, with that of its grams. A pattern takes the longest that it can fill.
const WINDOWS: [(usize, usize); 7] = [(24, 13), (12, 7), (6, 4), (4, 3), (3, 3), (2, 2), (1, 1)];
/// About one gram in this many passes the filter by chance.
const BITS_PER_HASH: usize = 32;

pub(super) struct Patterns<'a> {
    patterns: &'a [&'a [i64]],
    groups: Vec<Group>,
}

/// The patterns whose windows have one length.
struct Group {
    window: usize,
    gram: usize,
    /// Of the hashes of all windows and their grams.
    filter: Filter,
    /// By a window's hash: the number of each pattern that has it, and the window's offset in that pattern.
    windows: HashMap<u64, Vec<(usize, usize)>>,
}

impl<'a> Patterns<'a> {
    /// An empty pattern matches nowhere.
    pub fn new(patterns: &'a [&'a [i64]]) -> Self {
        let group = |(window, gram): (usize, usize)| {
            let is_mine = |pattern: &[i64]| {
                WINDOWS.iter().find(|(len, _)| *len <= pattern.len()) == Some(&(window, gram))
            };
            let (mut hashes, mut windows) = (Vec::new(), HashMap::<_, Vec<_>>::new());
            for (number, pattern) in patterns.iter().enumerate().filter(|(_, pattern)| is_mine(pattern)) {
                let offset = most_varied(pattern, window);
                let tokens = &pattern[offset..offset + window];
                hashes.extend(tokens.windows(gram).chain([tokens]).map(hash));
                windows.entry(hash(tokens)).or_default().push((number, offset));
            }
            (!windows.is_empty()).then(|| Group { window, gram, filter: Filter::of(&hashes), windows })
        };
        Self { patterns, groups: WINDOWS.into_iter().filter_map(group).collect() }
    }

    /// Calls `found` with the number of each pattern that lies wholly in `tokens`, and with where it starts.
    pub fn scan(&self, tokens: &[i64], found: &mut dyn FnMut(usize, usize)) {
        for group in &self.groups {
            // With a constant length, the hash is unrolled.
            match group.gram {
                13 => self.scan_group::<13>(group, tokens, found),
                7 => self.scan_group::<7>(group, tokens, found),
                4 => self.scan_group::<4>(group, tokens, found),
                3 => self.scan_group::<3>(group, tokens, found),
                2 => self.scan_group::<2>(group, tokens, found),
                _ => self.scan_group::<1>(group, tokens, found),
            }
        }
    }

    fn scan_group<const GRAM: usize>(
        &self,
        group: &Group,
        tokens: &[i64],
        found: &mut dyn FnMut(usize, usize),
    ) {
        let (step, mut at) = (group.window - GRAM + 1, 0);
        while let Some(gram) = tokens.get(at..at + GRAM) {
            if group.filter.may_hold(hash(gram)) {
                (at.saturating_sub(step - 1)..=at)
                    .for_each(|start| self.compare(group, tokens, start, found));
            }
            at += step;
        }
    }

    /// Finds the patterns whose window lies at `start`.
    #[inline(never)]
    fn compare(&self, group: &Group, tokens: &[i64], start: usize, found: &mut dyn FnMut(usize, usize)) {
        let hash =
            tokens.get(start..start + group.window).map(hash).filter(|&hash| group.filter.may_hold(hash));
        for &(number, offset) in hash.and_then(|hash| group.windows.get(&hash)).into_iter().flatten() {
            if offset <= start && tokens[start - offset..].starts_with(self.patterns[number]) {
                found(number, start - offset);
            }
        }
    }
}

/// The offset of a window with many different tokens. A run of spaces would match all over the data.
fn most_varied(pattern: &[i64], window: usize) -> usize {
    let repeats = |tokens: &[i64]| (1..window).filter(|&at| tokens[..at].contains(&tokens[at])).count();
    let offsets = (0..=pattern.len() - window).step_by(window.div_ceil(4)).take(32);
    offsets.min_by_key(|&offset| repeats(&pattern[offset..offset + window])).unwrap_or(0)
}

#[inline(always)]
fn hash(tokens: &[i64]) -> u64 {
    let sum = tokens.iter().fold(0, |sum: u64, &token| sum.rotate_left(11).wrapping_add(token as u64));
    (sum ^ sum >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// A bit for each value that the top bits of a hash can have.
struct Filter {
    words: Vec<u64>,
    shift: u32,
}

impl Filter {
    fn of(hashes: &[u64]) -> Self {
        let bits = (hashes.len() * BITS_PER_HASH).next_power_of_two().max(1 << 16);
        let (mut words, shift) = (vec![0; bits / 64], 64 - bits.ilog2());
        hashes.iter().map(|hash| hash >> shift).for_each(|bit| words[bit as usize / 64] |= 1 << (bit % 64));
        Self { words, shift }
    }

    #[inline(always)]
    fn may_hold(&self, hash: u64) -> bool {
        let bit = hash >> self.shift;
        self.words[bit as usize / 64] >> (bit % 64) & 1 != 0
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_finds_what_a_comparison_at_every_token_finds() {
        for seed in 0..100 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let mut below = |bound: usize| random.next_u64() as usize % bound;
            let (vocabulary, len) = (1 + below(4), 1 + below(300));
            let tokens: Vec<_> = (0..len).map(|_| below(vocabulary) as i64).collect();
            let patterns: Vec<_> = (0..20).map(|_| below(len)).collect();
            let patterns: Vec<_> =
                patterns.into_iter().map(|at| &tokens[at..len.min(at + 1 + below(40))]).collect();

            let mut found = Vec::new();
            Patterns::new(&patterns).scan(&tokens, &mut |number, at| found.push((number, at)));
            found.sort_unstable();
            let places = (0..patterns.len()).flat_map(|number| (0..len).map(move |at| (number, at)));
            let expected: Vec<_> =
                places.filter(|&(number, at)| tokens[at..].starts_with(patterns[number])).collect();
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}
