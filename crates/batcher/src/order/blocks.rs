//! One epoch's list of samples in the `block` order.
//!
//! The source is cut into blocks of neighbouring samples, and the blocks are shuffled. Below, an *index* is
//! a sample's place in the resulting list, and a *list block* is a block's number in it. The source's last
//! block may be short, which moves every block behind it in the list forward.

use std::ops::Range;

use crate::order::permutation::Permutation;

#[derive(Clone, Debug)]
pub(crate) struct BlockList {
    /// From a list block to the block's number in file order.
    shuffle: Permutation,
    block_size: u64,
    window_blocks: u64,
    samples: u64,
    /// The list block that is the source's last, and may be short.
    short_block: u64,
    /// How many samples that block lacks.
    shortfall: u64,
}

impl BlockList {
    pub fn new(samples: u64, block_size: u64, window_blocks: u64, random: impl FnMut() -> u64) -> Self {
        let block_size = block_size.min(samples);
        let blocks = samples.div_ceil(block_size);
        let shuffle = Permutation::new(blocks, random);
        Self {
            short_block: shuffle.inverse(blocks - 1),
            shortfall: blocks * block_size - samples,
            shuffle,
            block_size,
            window_blocks: window_blocks.min(blocks),
            samples,
        }
    }

    fn first_index(&self, list_block: u64) -> u64 {
        let shortfall = if list_block > self.short_block { self.shortfall } else { 0 };
        (list_block * self.block_size - shortfall).min(self.samples)
    }

    fn list_block(&self, index: u64) -> u64 {
        let shortfall = if index >= self.first_index(self.short_block + 1) { self.shortfall } else { 0 };
        (index + shortfall) / self.block_size
    }

    pub fn sample(&self, index: u64) -> u64 {
        let list_block = self.list_block(index);
        self.shuffle.get(list_block) * self.block_size + index - self.first_index(list_block)
    }

    /// The inverse of [`sample`](Self::sample).
    pub fn index(&self, sample: u64) -> u64 {
        self.first_index(self.shuffle.inverse(sample / self.block_size)) + sample % self.block_size
    }

    /// The indexes of the window that holds `index`. The range that a `partition` reads is cut into windows
    /// of `window_blocks` blocks, counted from the block where that range starts.
    pub fn window(&self, partition: &Range<u64>, index: u64) -> Range<u64> {
        let list_block = self.list_block(index);
        let first = list_block - (list_block - self.list_block(partition.start)) % self.window_blocks;
        let start = self.first_index(first).max(partition.start);
        let end = self.first_index(first + self.window_blocks).min(partition.end);
        start..end
    }

    /// How many blocks the indexes `window` touch.
    pub fn block_count(&self, window: &Range<u64>) -> u64 {
        self.list_block(window.end - 1) - self.list_block(window.start) + 1
    }

    /// The samples at the indexes `window`, as one range of neighbouring samples for each block.
    pub fn sample_ranges(&self, window: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        (self.list_block(window.start)..=self.list_block(window.end - 1)).map(move |list_block| {
            let start = self.first_index(list_block).max(window.start);
            let end = self.first_index(list_block + 1).min(window.end);
            let first_sample = self.sample(start);
            first_sample..first_sample + (end - start)
        })
    }
}
