//! A keyed permutation of `0..len` that is computed on demand, in both directions.
//!
//! Up to 256 items it is a Fisher-Yates table. Above that it is a Feistel network over a nearly square
//! grid that just covers `len`, so that cycle walking is rare. Its rounds add, because XOR rounds give
//! only even permutations.
//!
//! Saved checkpoints rely on every constant here.

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use xxhash_rust::xxh3::xxh3_64;

const ROUNDS: usize = 12;
const TABLE: usize = 256;

/// What a permutation or mixture is keyed by. Only ChaCha's raw words are used, since `rand` does not
/// promise to keep its shuffles and ranges.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    seed: u64,
    name: u64,
}

impl Key {
    pub fn new(seed: u64, name: &str) -> Self {
        Self { seed, name: xxh3_64(name.as_bytes()) }
    }

    /// Independent words for each `epoch` and each `purpose` within it.
    pub fn words(self, epoch: u64, purpose: u64) -> impl FnMut() -> u64 {
        let mut seed = [0; 32];
        for (bytes, word) in seed.as_chunks_mut().0.iter_mut().zip([self.seed, self.name, epoch, purpose]) {
            *bytes = word.to_le_bytes();
        }
        let mut rng = ChaCha8Rng::from_seed(seed);
        move || rng.next_u64()
    }
}

/// Stirs `value` under `key`. The high bits are the best.
#[inline(always)]
pub(crate) fn stir(value: u64, key: u64) -> u64 {
    let x = value.wrapping_add(key).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (x ^ (x >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}

#[derive(Clone, Debug)]
pub(crate) enum Permutation {
    Table([u8; TABLE]),
    Network(Network),
}

impl Permutation {
    pub fn new(len: u64, mut word: impl FnMut() -> u64) -> Self {
        if len > TABLE as u64 {
            let bits = (len - 1).ilog2().div_ceil(2);
            return Self::Network(Network {
                len,
                bits,
                height: len.div_ceil(1 << bits),
                keys: std::array::from_fn(|_| word()),
            });
        }
        let mut table = std::array::from_fn(|i| i as u8);
        for i in (1..len as usize).rev() {
            table.swap(i, ((u128::from(word()) * (i as u128 + 1)) >> 64) as usize);
        }
        Self::Table(table)
    }

    #[inline]
    pub fn get(&self, index: u64) -> u64 {
        match self {
            Self::Table(table) => table[index as usize].into(),
            Self::Network(network) => network.walk(index, Network::forward),
        }
    }

    /// The index that [`get`](Self::get) maps to `value`.
    pub fn inverse(&self, value: u64) -> u64 {
        match self {
            Self::Table(table) => table.iter().take_while(|&&entry| u64::from(entry) != value).count() as u64,
            Self::Network(network) => network.walk(value, Network::backward),
        }
    }
}

/// A grid of `height` rows and `2^bits` columns, both at most 2^32.
#[derive(Clone, Debug)]
pub(crate) struct Network {
    len: u64,
    bits: u32,
    height: u64,
    keys: [u64; ROUNDS],
}

impl Network {
    #[inline(always)]
    fn walk(&self, mut index: u64, step: impl Fn(&Self, u64) -> u64) -> u64 {
        loop {
            index = step(self, index);
            if index < self.len {
                return index;
            }
        }
    }

    #[inline(always)]
    fn row_shift(&self, column: u64, key: u64) -> u64 {
        ((stir(column, key) >> 32) * self.height) >> 32
    }

    #[inline(always)]
    fn forward(&self, index: u64) -> u64 {
        Self::forward_each([self], [index])[0]
    }

    /// Several independent passes in step: each alone is one long chain that leaves the CPU mostly idle.
    #[inline(always)]
    fn forward_each<const N: usize>(networks: [&Self; N], indexes: [u64; N]) -> [u64; N] {
        let mask = |i: usize| (1u64 << networks[i].bits) - 1;
        let mut rows: [u64; N] = std::array::from_fn(|i| indexes[i] >> networks[i].bits);
        let mut columns: [u64; N] = std::array::from_fn(|i| indexes[i] & mask(i));
        for round in (0..ROUNDS).step_by(2) {
            for (i, network) in networks.iter().enumerate() {
                let row = rows[i] + network.row_shift(columns[i], network.keys[round]);
                rows[i] = row.min(row.wrapping_sub(network.height));
                columns[i] = (columns[i] + (stir(rows[i], network.keys[round + 1]) >> 32)) & mask(i);
            }
        }
        std::array::from_fn(|i| rows[i] << networks[i].bits | columns[i])
    }

    /// [`Permutation::get`] of four at once.
    #[inline]
    pub fn get_four(networks: [&Self; 4], indexes: [u64; 4]) -> [u64; 4] {
        let mut values = Self::forward_each(networks, indexes);
        for (value, network) in values.iter_mut().zip(networks) {
            if *value >= network.len {
                *value = network.walk(*value, Self::forward);
            }
        }
        values
    }

    fn backward(&self, value: u64) -> u64 {
        let mask = (1 << self.bits) - 1;
        let (mut row, mut column) = (value >> self.bits, value & mask);
        for keys in self.keys.rchunks(2) {
            column = column.wrapping_sub(stir(row, keys[1]) >> 32) & mask;
            row = (row + self.height - self.row_shift(column, keys[0])) % self.height;
        }
        row << self.bits | column
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_inverse_undoes_it_at_every_size() {
        for len in (1..300).chain([1023, 1024, 1025, 1 << 32, (1 << 62) - 57]) {
            let permutation = Permutation::new(len, Key::new(len, "data").words(0, 0));
            for index in (0..len.min(1100)).chain([len - 1]) {
                let value = permutation.get(index);
                assert!(value < len);
                assert_eq!(permutation.inverse(value), index, "of {len}");
            }
        }
    }
}
