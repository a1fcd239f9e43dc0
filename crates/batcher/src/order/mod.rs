//! Maps a source's positions to its samples, and back.
//!
//! The answer depends on the seed, the source's name, the epoch and the sample counts alone, so workers
//! need not coordinate and resuming replays nothing. An [`Epoch`] only saves deriving the keys again.
//!
//! Saved checkpoints rely on this mapping.

mod blocks;
mod deal;
pub(crate) mod permutation;

use std::ops::Range;
use std::sync::Arc;

use blocks::Blocks;
pub(crate) use deal::Deal;
use permutation::{Key, Network, Permutation};

/// What each of an epoch's permutations is for. A window's purpose is `WINDOWS` plus its first slot.
const SAMPLES: u64 = 0;
const SHARDS: u64 = 1;
const BLOCKS: u64 = 2;
const WINDOWS: u64 = 1 << 63;

/// An order with its settings resolved.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scheme {
    Global,
    Sequential,
    Partitioned { deal: Deal, shuffle_shards: bool },
    Block { deal: Deal, block_size: u64, window_blocks: u64 },
}

/// The order of one source.
#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    scheme: Scheme,
    key: Key,
    samples: u64,
    /// For `partitioned`: the samples of each shard that has any.
    shards: Arc<[Range<u64>]>,
}

impl Sequence {
    /// `firsts` holds each shard's first sample, and then the number of samples.
    pub fn new(scheme: Scheme, key: Key, firsts: &[u64]) -> Self {
        let shards = firsts.windows(2).map(|pair| pair[0]..pair[1]).filter(|samples| !samples.is_empty());
        let shards =
            if matches!(scheme, Scheme::Partitioned { .. }) { shards.collect() } else { Arc::default() };
        Self { scheme, key, samples: firsts[firsts.len() - 1], shards }
    }

    /// The epoch that holds `position`, kept in `memo` for the next call.
    #[inline]
    pub fn epoch_at<'a>(&self, position: u64, memo: &'a mut Option<Epoch>) -> &'a mut Epoch {
        if !memo.as_ref().is_some_and(|epoch| epoch.positions.contains(&position)) {
            *memo = Some(self.epoch(position / self.samples, memo.take()));
        }
        memo.as_mut().expect("just filled")
    }

    /// Epoch `number`, in the memory of `old` where there is one.
    #[cold]
    pub fn epoch(&self, number: u64, old: Option<Epoch>) -> Epoch {
        let words = |purpose| self.key.words(number, purpose);
        let state = match self.scheme {
            Scheme::Sequential => State::Sequential,
            Scheme::Global => State::Global(Permutation::new(self.samples, words(SAMPLES))),
            Scheme::Partitioned { deal, shuffle_shards } => {
                let mut list = match old.map(|old| old.state) {
                    Some(State::Partitioned { list, .. }) => list,
                    _ => Vec::new(),
                };
                list.clear();
                let shuffle = Permutation::new(self.shards.len() as u64, words(SHARDS));
                let mut slot = 0;
                for i in 0..self.shards.len() {
                    let samples =
                        self.shards[if shuffle_shards { shuffle.get(i as u64) as usize } else { i }].clone();
                    list.push((slot, samples.clone()));
                    slot += samples.end - samples.start;
                }
                State::Partitioned { deal, list }
            }
            Scheme::Block { deal, block_size, window_blocks } => State::Block {
                deal,
                blocks: Blocks::new(self.samples, block_size, window_blocks, words(BLOCKS)),
                window: None,
            },
        };
        Epoch { number, positions: number * self.samples..(number + 1) * self.samples, key: self.key, state }
    }
}

/// One epoch of a [`Sequence`].
#[derive(Debug)]
pub(crate) struct Epoch {
    pub number: u64,
    positions: Range<u64>,
    key: Key,
    state: State,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "boxing would allocate in every epoch")]
enum State {
    Sequential,
    Global(Permutation),
    /// Each shard's first slot and its samples, in this epoch's order.
    Partitioned {
        deal: Deal,
        list: Vec<(u64, Range<u64>)>,
    },
    /// With the window last used.
    Block {
        deal: Deal,
        blocks: Blocks,
        window: Option<(Range<u64>, Permutation)>,
    },
}

/// A window of the `block` order, for reading ahead.
pub(crate) struct Window<'a> {
    /// The same for all its positions, and for no other window of the source.
    pub id: u64,
    /// The partition's first position after it.
    pub next: u64,
    slots: Range<u64>,
    blocks: &'a Blocks,
}

impl Window<'_> {
    pub fn samples(&self) -> u64 {
        self.slots.end - self.slots.start
    }

    /// Its runs of neighbouring samples.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.blocks.runs(self.slots.clone())
    }
}

impl Epoch {
    /// The sample at `position`, which lies in this epoch.
    pub fn sample(&mut self, position: u64) -> u64 {
        match &mut self.state {
            State::Sequential => position - self.positions.start,
            State::Global(shuffle) => shuffle.get(position - self.positions.start),
            State::Partitioned { deal, list } => {
                let slot = deal.slot(&self.positions, position);
                let (first, samples) = &list[list.partition_point(|(first, _)| *first <= slot) - 1];
                samples.start + slot - first
            }
            State::Block { deal, blocks, window } => {
                let slot = deal.slot(&self.positions, position);
                window.take_if(|(slots, _)| !slots.contains(&slot));
                let (slots, shuffle) = window.get_or_insert_with(|| {
                    let slots = blocks.window(&deal.stretch(&self.positions, deal.partition(position)), slot);
                    (slots.clone(), window_shuffle(self.key, self.number, &slots))
                });
                blocks.sample(slots.start + shuffle.get(slot - slots.start))
            }
        }
    }

    /// The network and the index that give [`sample`](Self::sample), if `position` lies in this epoch
    /// and that is all there is to it.
    #[inline]
    pub fn network(&self, position: u64) -> Option<(&Network, u64)> {
        match &self.state {
            State::Global(Permutation::Network(network)) if self.positions.contains(&position) => {
                Some((network, position - self.positions.start))
            }
            _ => None,
        }
    }

    /// The position of `sample` in this epoch.
    pub fn position(&self, sample: u64) -> u64 {
        match &self.state {
            State::Sequential => self.positions.start + sample,
            State::Global(shuffle) => self.positions.start + shuffle.inverse(sample),
            State::Partitioned { deal, list } => {
                let holder = list.iter().find(|(_, samples)| samples.contains(&sample));
                let (first, samples) = holder.expect("every sample lies in a shard");
                let slot = first + sample - samples.start;
                deal.position(&self.positions, deal.owner(&self.positions, slot), slot)
            }
            State::Block { deal, blocks, .. } => {
                let slot = blocks.slot(sample);
                let partition = deal.owner(&self.positions, slot);
                let slots = blocks.window(&deal.stretch(&self.positions, partition), slot);
                let slot =
                    slots.start + window_shuffle(self.key, self.number, &slots).inverse(slot - slots.start);
                deal.position(&self.positions, partition, slot)
            }
        }
    }

    /// The window that `position` is read from, in the `block` order.
    pub fn window(&self, position: u64) -> Option<Window<'_>> {
        let State::Block { deal, blocks, .. } = &self.state else { return None };
        let partition = deal.partition(position);
        let slots =
            blocks.window(&deal.stretch(&self.positions, partition), deal.slot(&self.positions, position));
        let next = deal.position(&self.positions, partition, slots.end);
        Some(Window { id: self.positions.start + slots.start, next, slots, blocks })
    }
}

fn window_shuffle(key: Key, epoch: u64, slots: &Range<u64>) -> Permutation {
    Permutation::new(slots.end - slots.start, key.words(epoch, WINDOWS + slots.start))
}
