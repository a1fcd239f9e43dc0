//! One epoch of the `block` order: a shuffled list of blocks, whose stretches are mixed window by window.

use std::ops::Range;

use super::permutation::Permutation;

#[derive(Clone, Debug)]
pub(crate) struct Blocks {
    shuffle: Permutation,
    size: u64,
    per_window: u64,
    samples: u64,
    /// Where the last block, which may be short, lies in the shuffled list.
    short_rank: u64,
    /// How many samples it lacks.
    lack: u64,
}

impl Blocks {
    pub fn new(samples: u64, size: u64, per_window: u64, word: impl FnMut() -> u64) -> Self {
        let size = size.min(samples);
        let count = samples.div_ceil(size);
        let shuffle = Permutation::new(count, word);
        let short_rank = shuffle.inverse(count - 1);
        Self {
            shuffle,
            size,
            per_window: per_window.min(count),
            samples,
            short_rank,
            lack: count * size - samples,
        }
    }

    /// The first slot of the `rank`-th block of the list.
    fn start(&self, rank: u64) -> u64 {
        (rank * self.size - if rank > self.short_rank { self.lack } else { 0 }).min(self.samples)
    }

    fn rank(&self, slot: u64) -> u64 {
        (slot + if slot >= self.start(self.short_rank + 1) { self.lack } else { 0 }) / self.size
    }

    pub fn sample(&self, slot: u64) -> u64 {
        let rank = self.rank(slot);
        self.shuffle.get(rank) * self.size + slot - self.start(rank)
    }

    pub fn slot(&self, sample: u64) -> u64 {
        self.start(self.shuffle.inverse(sample / self.size)) + sample % self.size
    }

    /// The window of `stretch` that holds `slot`. Windows end at block edges.
    pub fn window(&self, stretch: &Range<u64>, slot: u64) -> Range<u64> {
        let rank = self.rank(slot);
        let first = rank - (rank - self.rank(stretch.start)) % self.per_window;
        self.start(first).max(stretch.start)..self.start(first + self.per_window).min(stretch.end)
    }

    /// The runs of neighbouring samples that make up `window`.
    pub fn runs(&self, window: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        (self.rank(window.start)..=self.rank(window.end - 1)).map(move |rank| {
            let slots = self.start(rank).max(window.start)..self.start(rank + 1).min(window.end);
            let first = self.sample(slots.start);
            first..first + slots.end - slots.start
        })
    }
}
