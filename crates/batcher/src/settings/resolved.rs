//! Applies the defaults of the whole run's settings, and sorts them by whether they shape the stream.

use shard_reader::{Store, StoreOptions};
use strum::VariantArray;

use crate::error::Result;
use crate::order::{Partitioning, ResolvedOrder};
use crate::settings::schedule::{self, Stage};
use crate::settings::{Extra, IgnoreIndex, Order, Settings, Tail, limits};

/// By default a block of the `block` order holds this many ids.
const DEFAULT_BLOCK_IDS: usize = 1 << 20;
const DEFAULT_WINDOW_BLOCKS: u64 = 32;

/// The settings of the whole run that shape the stream.
///
/// Checkpoints hold them, the `stream_id` covers them, and a resume refuses a change to any of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamSettings {
    pub seq_len: usize,
    pub seed: u64,
    pub order: ResolvedOrder,
    pub tail: Tail,
    pub pad_id: u64,
    pub ignore_index: IgnoreIndex,
    pub mask_across_documents: bool,
}

/// The settings of the whole run, with their defaults applied.
#[derive(Debug)]
pub(crate) struct ResolvedSettings {
    pub stream: StreamSettings,
    /// The starting weights, followed by those of each phase. A resume may change them with `allow_change`.
    pub schedule: Vec<Stage>,

    // The rest is free to change at a resume.
    pub batch_size: usize,
    pub rank: usize,
    pub is_rank_given: Option<bool>,
    pub world_size: usize,
    pub is_world_size_given: bool,
    pub epochs: Option<u64>,
    pub max_tokens: Option<u64>,
    pub vocab_size: Option<u64>,
    /// Each one once, in the order in which [`Extra`] declares them.
    pub extras: Vec<Extra>,
    pub workers: usize,
    /// The default depends on the size of a batch, so the loader applies it once it knows the element type.
    pub prefetch: Option<usize>,
}

impl ResolvedSettings {
    /// `seq_len` is passed in because its default comes from the data. `saved` comes from the checkpoint, if
    /// this is a resume.
    pub fn new(settings: &Settings, seq_len: usize, saved: Option<&StreamSettings>) -> Result<Self> {
        // This pattern has no `..` on purpose: a new setting must be put into one of these groups.
        let &Settings {
            // These shape the stream, and go into `StreamSettings`.
            seq_len: _,
            seed,
            tail,
            pad_id,
            ignore_index,
            mask_across_documents,
            // So do these, by way of `resolve_order`.
            order: _,
            shuffle_shards: _,
            partitions: _,
            run_length: _,
            block_size: _,
            window_blocks: _,
            // These shape it too. `source.rs` and `schedule.rs` resolve them.
            sources: _,
            defaults: _,
            phases: _,
            // These say how the stream is cut into batches and delivered, and where it ends.
            batch_size: _,
            rank,
            is_rank_given,
            world_size,
            epochs,
            max_tokens,
            vocab_size,
            ref extras,
            workers: _,
            prefetch,
            // These only say how files are read. `with_store` uses them.
            io: _,
            max_open_shards: _,
            cache_dir: _,
            cache_size: _,
            decoded_cache_size: _,
        } = settings;

        limits::check_range("seq_len", seq_len as u64, limits::BATCH_DIMENSION)?;
        Ok(Self {
            stream: StreamSettings {
                seq_len,
                seed,
                order: settings.resolve_order(seq_len, saved.map(|saved| saved.order)),
                tail,
                pad_id,
                ignore_index: IgnoreIndex::new(ignore_index, saved.map(|saved| saved.ignore_index)),
                mask_across_documents,
            },
            schedule: schedule::resolve(settings, seq_len)?,
            batch_size: settings.batch_size(),
            rank,
            is_rank_given,
            world_size: settings.world_size(),
            is_world_size_given: world_size.is_some(),
            epochs,
            max_tokens,
            vocab_size,
            extras: Extra::VARIANTS.iter().copied().filter(|extra| extras.contains(extra)).collect(),
            workers: settings.workers(),
            prefetch,
        })
    }

    /// `(batch_size, seq_len)`.
    #[inline]
    pub fn batch_shape(&self) -> (usize, usize) {
        (self.batch_size, self.stream.seq_len)
    }
}

impl Settings {
    fn batch_size(&self) -> usize {
        self.batch_size.unwrap_or(1)
    }

    pub(super) fn world_size(&self) -> usize {
        self.world_size.unwrap_or(1)
    }

    fn workers(&self) -> usize {
        self.workers.unwrap_or(2)
    }

    /// A number that is unset keeps its value from the checkpoint. Its default may depend on the workers,
    /// the ranks or the batch size, and those are free to change.
    fn resolve_order(&self, seq_len: usize, saved: Option<ResolvedOrder>) -> ResolvedOrder {
        let partitioning = self.resolve_partitioning(saved.and_then(ResolvedOrder::partitioning));
        match self.order {
            Order::Global => ResolvedOrder::Global,
            Order::Sequential => ResolvedOrder::Sequential,
            Order::Partitioned => ResolvedOrder::Partitioned {
                partitioning,
                shuffle_shards: self.shuffle_shards.unwrap_or(true),
            },
            Order::Block => {
                let (block_size, window_blocks) = match saved {
                    Some(ResolvedOrder::Block { block_size, window_blocks, .. }) => {
                        (block_size, window_blocks)
                    }
                    _ => (DEFAULT_BLOCK_IDS.div_ceil(seq_len) as u64, DEFAULT_WINDOW_BLOCKS),
                };
                ResolvedOrder::Block {
                    partitioning,
                    block_size: self.block_size.unwrap_or(block_size),
                    window_blocks: self.window_blocks.unwrap_or(window_blocks),
                }
            }
        }
    }

    fn resolve_partitioning(&self, saved: Option<Partitioning>) -> Partitioning {
        let partitions_per_rank = if self.order == Order::Partitioned { self.workers().max(1) } else { 1 };
        let default = saved.unwrap_or(Partitioning {
            partitions: partitions_per_rank.saturating_mul(self.world_size()) as u64,
            run_length: self.batch_size() as u64,
        });
        Partitioning {
            partitions: self.partitions.unwrap_or(default.partitions),
            run_length: self.run_length.unwrap_or(default.run_length),
        }
    }

    /// Whether a setting needs the document boundaries inside a sample.
    pub(crate) fn needs_boundaries(&self) -> bool {
        self.mask_across_documents || self.extras.iter().any(|extra| extra.needs_boundaries())
    }

    /// Changes these settings so that step `i` holds just the sample at position `i` of the same stream.
    #[doc(hidden)]
    pub fn use_one_sample_per_step(&mut self) {
        if matches!(self.order, Order::Partitioned | Order::Block) {
            // Their defaults depend on the settings that are about to change.
            let partitioning = self.resolve_partitioning(None);
            self.partitions = Some(partitioning.partitions);
            self.run_length = Some(partitioning.run_length);
        }
        self.batch_size = Some(1);
        self.rank = 0;
        self.world_size = Some(1);
    }

    /// Runs `open` with the open files and the cache that all sources share. It then gives the warnings, even after a
    /// failure, which one of them may explain.
    pub(crate) fn with_store<T>(&self, open: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let mut options = StoreOptions::default();
        options.io = self.io;
        options.max_open_shards = self.max_open_shards;
        options.cache_dir = self.cache_dir.as_deref().map(checkpoint::paths::expand_home);
        options.cache_size = self.cache_size;
        options.decoded_cache_size = self.decoded_cache_size;
        let store = Store::new(&options)?;
        let opened = open(&store);
        store.warnings.flush();
        opened
    }
}
