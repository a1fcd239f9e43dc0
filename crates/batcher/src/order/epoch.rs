//! One epoch of one source, with the keys and tables that its order needs.

use std::ops::Range;

use crate::order::blocks::BlockList;
use crate::order::key::{Key, Purpose};
use crate::order::partitioning::Partitioning;
use crate::order::permutation::{Network, Permutation};
use crate::order::{ResolvedOrder, SourceOrder};

/// One epoch of a [`SourceOrder`]. Keeping it between lookups saves time, and never changes an answer.
#[derive(Debug)]
pub(crate) struct Epoch {
    pub number: u64,
    /// The source's positions that belong to this epoch.
    positions: Range<u64>,
    key: Key,
    shuffle: EpochShuffle,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "boxing would allocate in every epoch")]
enum EpochShuffle {
    Sequential,
    Global(Permutation),
    Partitioned {
        partitioning: Partitioning,
        /// The shards in this epoch's order.
        shards: Vec<ListedShard>,
    },
    Block {
        partitioning: Partitioning,
        blocks: BlockList,
        /// The indexes of the window that was used last, and the shuffle within it.
        last_window: Option<(Range<u64>, Permutation)>,
    },
}

/// A shard in an epoch's list of samples.
#[derive(Debug)]
struct ListedShard {
    first_index: u64,
    samples: Range<u64>,
}

/// A window of the `block` order: the blocks whose samples are shuffled together.
pub(crate) struct Window<'a> {
    /// Different for every window of the source, over all epochs.
    pub id: u64,
    /// The first position of the same partition after this window.
    pub next_position: u64,
    /// The share of its samples that come before the position that was asked about.
    pub used_share: f64,
    indexes: Range<u64>,
    blocks: &'a BlockList,
}

impl Window<'_> {
    pub fn sample_count(&self) -> u64 {
        self.indexes.end - self.indexes.start
    }

    pub fn block_count(&self) -> u64 {
        self.blocks.block_count(&self.indexes)
    }

    /// Its samples, as one range of neighbouring samples for each block.
    pub fn sample_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.blocks.sample_ranges(self.indexes.clone())
    }
}

impl Epoch {
    /// It reuses the memory of the `previous` epoch, so that a running loader allocates nothing.
    #[cold]
    pub(super) fn new(source: &SourceOrder, number: u64, previous: Option<Self>) -> Self {
        let random = |purpose| source.key.random(number, purpose);
        let shuffle = match source.order {
            ResolvedOrder::Sequential => EpochShuffle::Sequential,
            ResolvedOrder::Global => {
                EpochShuffle::Global(Permutation::new(source.samples, random(Purpose::Samples)))
            }
            ResolvedOrder::Partitioned { partitioning, shuffle_shards } => {
                let mut shards = match previous.map(|epoch| epoch.shuffle) {
                    Some(EpochShuffle::Partitioned { shards, .. }) => shards,
                    _ => Vec::new(),
                };
                shards.clear();
                let shard_count = source.shards.len() as u64;
                let permutation = Permutation::new(shard_count, random(Purpose::Shards));
                let mut first_index = 0;
                for i in 0..shard_count {
                    let shard = if shuffle_shards { permutation.get(i) } else { i };
                    let samples = &source.shards[shard as usize];
                    shards.push(ListedShard { first_index, samples: samples.clone() });
                    first_index += samples.end - samples.start;
                }
                EpochShuffle::Partitioned { partitioning, shards }
            }
            ResolvedOrder::Block { partitioning, block_size, window_blocks } => EpochShuffle::Block {
                partitioning,
                blocks: BlockList::new(source.samples, block_size, window_blocks, random(Purpose::Blocks)),
                last_window: None,
            },
        };
        let positions = number * source.samples..(number + 1) * source.samples;
        Self { number, positions, key: source.key, shuffle }
    }

    #[inline]
    pub(super) fn holds(&self, position: u64) -> bool {
        self.positions.contains(&position)
    }

    /// The sample at `position`, which must lie in this epoch.
    pub fn sample(&mut self, position: u64) -> u64 {
        let epoch = &self.positions;
        match &mut self.shuffle {
            EpochShuffle::Sequential => position - epoch.start,
            EpochShuffle::Global(permutation) => permutation.get(position - epoch.start),
            EpochShuffle::Partitioned { partitioning, shards } => {
                let index = partitioning.index(epoch, position);
                let shard = &shards[shards.partition_point(|shard| shard.first_index <= index) - 1];
                shard.samples.start + (index - shard.first_index)
            }
            EpochShuffle::Block { partitioning, blocks, last_window } => {
                let index = partitioning.index(epoch, position);
                last_window.take_if(|(window, _)| !window.contains(&index));
                let (window, permutation) = last_window.get_or_insert_with(|| {
                    let partition = partitioning.partition_of_position(position);
                    let window = blocks.window(&partitioning.indexes(epoch, partition), index);
                    (window.clone(), window_permutation(self.key, self.number, &window))
                });
                blocks.sample(window.start + permutation.get(index - window.start))
            }
        }
    }

    /// If the sample at `position` is just one lookup in a Feistel network, that network and the index to
    /// look up. The caller can then do several lookups at once with [`Network::get_four`].
    #[inline]
    pub fn network_lookup(&self, position: u64) -> Option<(&Network, u64)> {
        match &self.shuffle {
            EpochShuffle::Global(Permutation::Network(network)) if self.holds(position) => {
                Some((network, position - self.positions.start))
            }
            _ => None,
        }
    }

    /// The position of `sample` in this epoch: the inverse of [`sample`](Self::sample).
    pub fn position(&self, sample: u64) -> u64 {
        let epoch = &self.positions;
        match &self.shuffle {
            EpochShuffle::Sequential => epoch.start + sample,
            EpochShuffle::Global(permutation) => epoch.start + permutation.inverse(sample),
            EpochShuffle::Partitioned { partitioning, shards } => {
                let shard = shards.iter().find(|shard| shard.samples.contains(&sample));
                let shard = shard.expect("every sample lies in a shard");
                let index = shard.first_index + (sample - shard.samples.start);
                partitioning.position(epoch, partitioning.partition_of_index(epoch, index), index)
            }
            EpochShuffle::Block { partitioning, blocks, .. } => {
                let shuffled_index = blocks.index(sample);
                let partition = partitioning.partition_of_index(epoch, shuffled_index);
                let window = blocks.window(&partitioning.indexes(epoch, partition), shuffled_index);
                let permutation = window_permutation(self.key, self.number, &window);
                let index = window.start + permutation.inverse(shuffled_index - window.start);
                partitioning.position(epoch, partition, index)
            }
        }
    }

    /// The window that `position` reads from, or `None` if the order is not `block`.
    pub fn window(&self, position: u64) -> Option<Window<'_>> {
        let EpochShuffle::Block { partitioning, blocks, .. } = &self.shuffle else { return None };
        let epoch = &self.positions;
        let partition = partitioning.partition_of_position(position);
        let index = partitioning.index(epoch, position);
        let indexes = blocks.window(&partitioning.indexes(epoch, partition), index);
        let used_share = (index - indexes.start) as f64 / (indexes.end - indexes.start) as f64;
        let next_position = partitioning.position(epoch, partition, indexes.end);
        Some(Window { id: epoch.start + indexes.start, next_position, used_share, indexes, blocks })
    }
}

fn window_permutation(key: Key, epoch: u64, window: &Range<u64>) -> Permutation {
    Permutation::new(window.end - window.start, key.random(epoch, Purpose::Window(window.start)))
}
