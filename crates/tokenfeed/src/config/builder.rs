//! A method for each key of a config file.

use std::path::PathBuf;

use super::Config;
use crate::{
    Dtype, Extra, Format, Holdout, Inputs, Io, Layout, LongDocuments, Order, Phase, Settings, Skip,
    SourceSettings, Split, Tail, TokenRange,
};

/// Builds a [`Config`] without a file. The values are checked when a loader or stream is opened.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConfigBuilder {
    settings: Settings,
    /// Applied by `build`, so that it also reaches sources that are added later.
    range: Option<TokenRange>,
}

/// Makes a method for each setting of the run, and for each default of the sources.
macro_rules! setters {
    ($($name:ident: $type:ty),+; for every source: $($default:ident: $default_type:ty),+) => {
        $(
            #[doc = concat!("Sets [`Settings::", stringify!($name), "`].")]
            pub fn $name(mut self, $name: $type) -> Self {
                self.settings.$name = $name.into();
                self
            }
        )+
        $(
            #[doc = concat!("Sets the default of [`SourceSettings::", stringify!($default), "`] for every source.")]
            pub fn $default(mut self, $default: $default_type) -> Self {
                self.settings.defaults.$default = Some($default.into());
                self
            }
        )+
    };
}

impl ConfigBuilder {
    /// Adds a source with no settings of its own: a file, folder, glob or URL, a list of them, or tokens in memory.
    pub fn path(self, path: impl Into<Inputs>) -> Self {
        self.source(SourceSettings::new(path))
    }

    /// Adds a source to a mixture.
    pub fn weighted(self, name: impl Into<String>, path: impl Into<Inputs>, weight: f64) -> Self {
        self.source(SourceSettings::new(path).name(name).weight(weight))
    }

    /// Adds a source.
    pub fn source(mut self, source: SourceSettings) -> Self {
        self.settings.sources.push(source);
        self
    }

    /// Adds a phase.
    pub fn phase(mut self, phase: Phase) -> Self {
        self.settings.phases.push(phase);
        self
    }

    /// Adds a skip.
    pub fn skip(mut self, skip: Skip) -> Self {
        self.settings.skips.push(skip);
        self
    }

    /// Sets [`Settings::rank`].
    pub fn rank(mut self, rank: usize) -> Self {
        self.settings.rank = rank;
        self.settings.is_rank_given = Some(true);
        self
    }

    /// Sets [`Settings::extras`].
    pub fn extras(mut self, extras: impl IntoIterator<Item = Extra>) -> Self {
        self.settings.extras = extras.into_iter().collect();
        self
    }

    /// Sets [`Settings::cache_dir`].
    pub fn cache_dir(mut self, cache_dir: impl Into<PathBuf>) -> Self {
        self.settings.cache_dir = Some(cache_dir.into());
        self
    }

    /// Sets the default of [`SourceSettings::mask`] for every source.
    pub fn mask(mut self, mask: impl Into<String>) -> Self {
        self.settings.defaults.mask = vec![mask.into()];
        self
    }

    /// Sets [`SourceSettings::range`] on every source.
    ///
    /// ```
    /// # use tokenfeed::{Config, Stream};
    /// let held_out = Config::builder().path(Vec::from_iter(0..100u16)).seq_len(4).range("95%..".parse()?);
    /// assert_eq!(Stream::open(&held_out.build())?.sample(0)?.0.to_vec(), [95, 96, 97, 98]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn range(mut self, range: TokenRange) -> Self {
        self.range = Some(range);
        self
    }

    setters! {
        seq_len: usize, batch_size: usize, seed: u64, order: Order, shuffle_shards: bool, partitions: u64,
        run_length: u64, block_size: u64, window_blocks: u64, world_size: usize, epochs: u64,
        max_tokens: u64, tail: Tail, pad_id: u64, ignore_index: i64, vocab_size: u64,
        mask_across_documents: bool, workers: usize, prefetch: usize, io: Io, max_open_shards: usize,
        cache_size: u64, decoded_cache_size: u64, global_batch_size: u64, split: Split;
        for every source: format: Format, dtype: Dtype, column: &str, row_len: u64, eos_id: u64, bos_id: u64,
        layout: Layout, stride: u64, long_documents: LongDocuments, sample_len: usize, holdout: Holdout,
        max_documents: usize, document_alignment: usize
    }

    /// Finishes the config.
    pub fn build(mut self) -> Config {
        if let Some(range) = self.range {
            self.settings.sources.iter_mut().for_each(|source| source.range = range.clone());
        }
        Config(self.settings)
    }
}
