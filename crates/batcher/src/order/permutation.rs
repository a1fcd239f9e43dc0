//! A pseudo-random permutation of `0..len` that is computed one index at a time, in either direction.
//!
//! Shuffling a list of a billion samples would take gigabytes and seconds on every rank. So only up to 256
//! items are shuffled into a table, by Fisher-Yates. Longer permutations use a Feistel network:
//!
//! 1. View the index as a row and a column of a nearly square grid with at least `len` cells.
//! 2. Shift the row by a hash of the column, and then the column by a hash of the new row. Each shift can be
//!    undone by subtracting the same hash, so no two cells end up together. Do this six times.
//! 3. If the resulting cell is `len` or more, send it through the network again. This is called cycle
//!    walking. It is rare, because the grid has less than one row to spare.
//!
//! The shifts add, where most Feistel networks use XOR, because XOR gives only even permutations.
//!
//! # Example
//!
//! 300 items get a grid of 19 rows and 16 columns, which is 304 cells. Take the first epoch of a source
//! named `data` under seed 7.
//!
//! - Index 100 is row 6, column 4. The network moves it to row 3, column 2, so it maps to 50.
//! - Index 82 is moved to cell 300, which is no item. A second pass moves that to 98, so 82 maps to 98.
//!
//! Saved checkpoints rely on every constant here.

use crate::order::key::stir;

/// Shifts in one pass through the network, counting those of rows and those of columns.
const ROUNDS: usize = 12;
/// The longest permutation that is a table.
const MAX_TABLE_LEN: usize = 256;

#[derive(Clone, Debug)]
pub(crate) enum Permutation {
    Table([u8; MAX_TABLE_LEN]),
    Network(Network),
}

impl Permutation {
    /// `random` gives the random numbers that choose the permutation.
    pub fn new(len: u64, mut random: impl FnMut() -> u64) -> Self {
        if len > MAX_TABLE_LEN as u64 {
            let column_bits = (len - 1).ilog2().div_ceil(2);
            return Self::Network(Network {
                len,
                column_bits,
                height: len.div_ceil(1 << column_bits),
                keys: std::array::from_fn(|_| random()),
            });
        }
        let mut table = std::array::from_fn(|i| i as u8);
        for i in (1..len as usize).rev() {
            // Scales a random 64-bit number to `0..=i`.
            let other = (u128::from(random()) * (i as u128 + 1)) >> 64;
            table.swap(i, other as usize);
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

/// A Feistel network over a grid of `height` rows and `2^column_bits` columns. Both are at most 2^32.
#[derive(Clone, Debug)]
pub(crate) struct Network {
    len: u64,
    column_bits: u32,
    height: u64,
    keys: [u64; ROUNDS],
}

impl Network {
    /// Applies `pass` until the result is below `len`.
    #[inline(always)]
    fn walk(&self, mut index: u64, pass: impl Fn(&Self, u64) -> u64) -> u64 {
        loop {
            index = pass(self, index);
            if index < self.len {
                return index;
            }
        }
    }

    /// A hash of `column`, scaled to `0..height`.
    #[inline(always)]
    fn row_shift(&self, column: u64, key: u64) -> u64 {
        ((stir(column, key) >> 32) * self.height) >> 32
    }

    #[inline(always)]
    fn forward(&self, index: u64) -> u64 {
        Self::forward_each([self], [index])[0]
    }

    /// Runs `N` independent passes in lockstep. One pass is a long chain of multiplications that each wait
    /// for the one before, so a single pass leaves the CPU mostly idle.
    #[inline(always)]
    fn forward_each<const N: usize>(networks: [&Self; N], indexes: [u64; N]) -> [u64; N] {
        let mask = |i: usize| (1u64 << networks[i].column_bits) - 1;
        let mut rows: [u64; N] = std::array::from_fn(|i| indexes[i] >> networks[i].column_bits);
        let mut columns: [u64; N] = std::array::from_fn(|i| indexes[i] & mask(i));
        for round in (0..ROUNDS).step_by(2) {
            for (i, network) in networks.iter().enumerate() {
                let row = rows[i] + network.row_shift(columns[i], network.keys[round]);
                // This is `row % height` with no division: if `row` is the smaller, the subtraction wraps.
                rows[i] = row.min(row.wrapping_sub(network.height));
                columns[i] = (columns[i] + (stir(rows[i], network.keys[round + 1]) >> 32)) & mask(i);
            }
        }
        std::array::from_fn(|i| rows[i] << networks[i].column_bits | columns[i])
    }

    /// [`Permutation::get`] for four indexes at once, each in its own network.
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
        let mask = (1 << self.column_bits) - 1;
        let (mut row, mut column) = (value >> self.column_bits, value & mask);
        for keys in self.keys.rchunks(2) {
            column = column.wrapping_sub(stir(row, keys[1]) >> 32) & mask;
            row = (row + self.height - self.row_shift(column, keys[0])) % self.height;
        }
        row << self.column_bits | column
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::key::{Key, Purpose};

    #[test]
    fn the_example_in_the_module_docs_holds() {
        let permutation = Permutation::new(300, Key::new(7, "data").random(0, Purpose::Samples));
        let Permutation::Network(network) = &permutation else { panic!("300 items need a network") };
        assert_eq!((network.height, 1 << network.column_bits), (19, 16));
        assert_eq!(permutation.get(100), 50);
        assert_eq!((network.forward(82), network.forward(300), permutation.get(82)), (300, 98, 98));
    }

    #[test]
    fn the_inverse_undoes_it_at_every_size() {
        for len in (1..300).chain([1023, 1024, 1025, 1 << 32, (1 << 62) - 57]) {
            let permutation = Permutation::new(len, Key::new(len, "data").random(0, Purpose::Samples));
            for index in (0..len.min(1100)).chain([len - 1]) {
                let value = permutation.get(index);
                assert!(value < len);
                assert_eq!(permutation.inverse(value), index, "of {len}");
            }
        }
    }
}
