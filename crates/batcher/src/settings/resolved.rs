//! Applies the defaults of the whole run's settings, and sorts them by whether they shape the stream.

use std::borrow::Cow;
use std::collections::BTreeMap;

use shard_reader::{Store, StoreOptions};
use strum::VariantArray;

use crate::error::{Error, Result};
use crate::order::{Partitioning, ResolvedOrder};
use crate::settings::schedule::{self, ResolvedPhase};
use crate::settings::{Extra, IgnoreIndex, Order, Settings, Skip, Split, Tail, limits};

/// By default a block of the `block` order holds this many ids.
const DEFAULT_BLOCK_IDS: usize = 1 << 20;
const DEFAULT_WINDOW_BLOCKS: u64 = 32;

/// The settings of the whole run that shape the stream.
///
/// Checkpoints hold them, the `stream_id` covers them, and a resume refuses a change to any of them. With
/// `allow_change` it accepts another `seq_len` or `mask_across_documents`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamSettings {
    pub split: Split,
    pub seq_len: usize,
    pub seed: u64,
    pub order: ResolvedOrder,
    pub tail: Tail,
    pub pad_id: u64,
    pub ignore_index: IgnoreIndex,
    pub mask_across_documents: bool,
}

/// What a resume takes from its checkpoint for the settings that are unset.
pub(crate) struct SavedSettings<'a> {
    pub stream: &'a StreamSettings,
    /// By source name.
    pub sample_lens: BTreeMap<&'a str, usize>,
}

/// The settings of the whole run, with their defaults applied.
#[derive(Clone, Debug)]
pub(crate) struct ResolvedSettings {
    pub stream: StreamSettings,
    /// Of every source in the config, by name.
    pub sample_lens: BTreeMap<String, usize>,
    /// The most documents and runs of padding in a row, if every source has `max_documents`.
    pub segments_in_row: Option<usize>,
    /// The starting weights, followed by those of each phase. A resume may change them with `allow_change`.
    pub phases: Vec<ResolvedPhase>,
    /// In order. A resume may change those that lie ahead.
    pub skips: Vec<Skip>,

    // The rest is free to change at a resume.
    pub batch_size: usize,
    pub global_batch_size: u64,
    pub is_global_batch_size_given: bool,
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
    pub fn new(settings: &Settings, seq_len: usize, saved: Option<&SavedSettings<'_>>) -> Result<Self> {
        let settings = &*settings.for_split(seq_len);
        // This pattern has no `..` on purpose: a new setting must be put into one of these groups.
        let &Settings {
            // These shape the stream, and go into `StreamSettings`.
            split,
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
            skips: _,
            // These say how the stream is cut into batches and delivered, and where it ends.
            batch_size: _,
            global_batch_size,
            has_one_row_per_step,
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
        let sample_lens = settings.resolve_sample_lens(seq_len, saved);
        let longest_sample = sample_lens.values().copied().max().unwrap_or(seq_len);
        let saved = saved.map(|saved| saved.stream);
        let mut resolved = Self {
            stream: StreamSettings {
                split,
                seq_len,
                seed,
                order: settings.resolve_order(seq_len, longest_sample, saved.map(|saved| saved.order)),
                tail,
                pad_id,
                ignore_index: IgnoreIndex::new(ignore_index, saved.map(|saved| saved.ignore_index)),
                mask_across_documents,
            },
            segments_in_row: settings.resolve_segments_in_row(seq_len, &sample_lens),
            sample_lens,
            phases: schedule::resolve_phases(settings)?,
            skips: schedule::resolve_skips(settings)?,
            batch_size: settings.batch_size(),
            global_batch_size: settings.resolve_global_batch_size()?,
            is_global_batch_size_given: global_batch_size.is_some(),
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
        };
        if has_one_row_per_step {
            (resolved.batch_size, resolved.rank, resolved.world_size) = (1, 0, 1);
            // Skips are counted in updates, which must keep their size.
            if global_batch_size.is_none() && resolved.skips.is_empty() {
                resolved.global_batch_size = 1;
            }
        }
        Ok(resolved)
    }

    /// The most samples that one row holds slots of.
    pub fn samples_in_row(&self) -> usize {
        self.sample_lens.values().map(|&len| self.stream.seq_len.div_ceil(len)).max().unwrap_or(1)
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

    /// These settings, with those that validation ignores replaced. It ignores `max_epochs` and `stride` too, which
    /// `source.rs` resolves.
    fn for_split(&self, seq_len: usize) -> Cow<'_, Self> {
        if self.split == Split::Train {
            return Cow::Borrowed(self);
        }
        let mut settings = self.clone();
        (settings.order, settings.tail) = (Order::Sequential, Tail::Pad);
        (settings.epochs, settings.max_tokens, settings.global_batch_size) = (None, None, None);
        settings.phases.clear();
        settings.skips.clear();
        for source in &mut settings.sources {
            (source.weight, source.sample_len) = (None, Some(seq_len));
        }
        Cow::Owned(settings)
    }

    fn resolve_sample_lens(
        &self,
        seq_len: usize,
        saved: Option<&SavedSettings<'_>>,
    ) -> BTreeMap<String, usize> {
        let lens = self.sources.iter().map(|source| {
            let name = source.resolved_name();
            let saved_len = saved.and_then(|saved| saved.sample_lens.get(name).copied());
            (name.to_owned(), source.sample_len.or(self.defaults.sample_len).or(saved_len).unwrap_or(seq_len))
        });
        lens.collect()
    }

    fn resolve_segments_in_row(
        &self,
        seq_len: usize,
        sample_lens: &BTreeMap<String, usize>,
    ) -> Option<usize> {
        self.sources.iter().try_fold(1, |most: usize, source| {
            // A sample has its documents, and one run of padding after them.
            let in_sample = source.max_documents.or(self.defaults.max_documents)? + 1;
            let samples = seq_len.div_ceil(sample_lens[source.resolved_name()]);
            Some(most.max(seq_len.min(samples * in_sample)))
        })
    }

    fn resolve_global_batch_size(&self) -> Result<u64> {
        let (batch_size, world_size) = (self.batch_size(), self.world_size());
        let step_size = batch_size as u64 * world_size as u64;
        let size = self.global_batch_size.unwrap_or(step_size);
        if size.is_multiple_of(step_size) {
            return Ok(size);
        }
        let problem = format!(
            "is {size}, which is no multiple of the {step_size} rows in a step (batch_size {batch_size} × world_size \
             {world_size}); change batch_size, or use a multiple such as {}",
            size.next_multiple_of(step_size)
        );
        Err(Error::setting("global_batch_size", problem))
    }

    /// A number that is unset keeps its value from the checkpoint. Its default may depend on the workers,
    /// the ranks or the batch size, and those are free to change.
    fn resolve_order(
        &self,
        seq_len: usize,
        longest_sample: usize,
        saved: Option<ResolvedOrder>,
    ) -> ResolvedOrder {
        let samples_in_batch = (self.batch_size() as u64 * seq_len as u64).div_ceil(longest_sample as u64);
        let partitioning =
            self.resolve_partitioning(samples_in_batch, saved.and_then(ResolvedOrder::partitioning));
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
                    _ => (DEFAULT_BLOCK_IDS.div_ceil(longest_sample) as u64, DEFAULT_WINDOW_BLOCKS),
                };
                ResolvedOrder::Block {
                    partitioning,
                    block_size: self.block_size.unwrap_or(block_size),
                    window_blocks: self.window_blocks.unwrap_or(window_blocks),
                }
            }
        }
    }

    fn resolve_partitioning(&self, samples_in_batch: u64, saved: Option<Partitioning>) -> Partitioning {
        let partitions_per_rank = if self.order == Order::Partitioned { self.workers().max(1) } else { 1 };
        let default = saved.unwrap_or(Partitioning {
            partitions: partitions_per_rank.saturating_mul(self.world_size()) as u64,
            run_length: samples_in_batch,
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
