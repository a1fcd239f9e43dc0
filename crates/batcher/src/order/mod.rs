//! Maps a source's own positions to its samples, and back.
//!
//! A source with `S` samples gives each of them once in positions `0..S`, again in `S..2S`, and so on. Each
//! such pass is an epoch, and is shuffled anew.
//!
//! The answer depends only on the seed, the source's name, the epoch and the sample counts. So workers need
//! not coordinate, and a resume replays nothing.
//!
//! Saved checkpoints rely on this mapping.

mod blocks;
mod epoch;
mod key;
mod partitioning;
mod permutation;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use epoch::{Epoch, Window};
pub(crate) use key::{Key, Purpose, stir};
pub(crate) use partitioning::Partitioning;
pub(crate) use permutation::Network;

/// The `order` setting, together with the settings that this order uses.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ResolvedOrder {
    Global,
    Sequential,
    Partitioned { partitioning: Partitioning, shuffle_shards: bool },
    Block { partitioning: Partitioning, block_size: u64, window_blocks: u64 },
}

impl ResolvedOrder {
    pub fn partitioning(self) -> Option<Partitioning> {
        match self {
            Self::Global | Self::Sequential => None,
            Self::Partitioned { partitioning, .. } | Self::Block { partitioning, .. } => Some(partitioning),
        }
    }
}

/// The order of one source's samples, in every epoch.
#[derive(Clone, Debug)]
pub(crate) struct SourceOrder {
    order: ResolvedOrder,
    key: Key,
    /// The samples in one epoch.
    samples: u64,
    /// The samples of each shard that has any. Only `partitioned` needs them, so otherwise this is empty.
    shards: Arc<[Range<u64>]>,
}

impl SourceOrder {
    /// `sample_starts` holds the first sample of each shard, followed by the number of samples.
    pub fn new(order: ResolvedOrder, key: Key, sample_starts: &[u64]) -> Self {
        let shards = match order {
            ResolvedOrder::Partitioned { .. } => {
                let shards = sample_starts.windows(2).map(|pair| pair[0]..pair[1]);
                shards.filter(|samples| !samples.is_empty()).collect()
            }
            _ => Arc::default(),
        };
        Self { order, key, samples: sample_starts[sample_starts.len() - 1], shards }
    }

    pub fn epoch(&self, number: u64) -> Epoch {
        Epoch::new(self, number, None)
    }

    /// The epoch that holds `position`. It stays in `cache`, so that the next call need not derive it again.
    #[inline]
    pub fn epoch_at<'a>(&self, position: u64, cache: &'a mut Option<Epoch>) -> &'a mut Epoch {
        if !cache.as_ref().is_some_and(|epoch| epoch.holds(position)) {
            *cache = Some(Epoch::new(self, position / self.samples, cache.take()));
        }
        cache.as_mut().expect("just filled")
    }
}
