//! The settings as the user gives them, and the resolved values that the rest of the crate works with.
//!
//! [`Settings`] and [`SourceSettings`] have a field for each key of a config file, and most fields may be
//! unset. They are resolved once, when a run is opened, into [`ResolvedSettings`] and [`ResolvedSource`].
//! No other module applies a default.
//!
//! To add a setting, add its field here. The code in `resolved.rs` or `source.rs` then fails to compile
//! until it says whether the new setting shapes the stream.

mod choices;
mod document_list;
mod ignore_index;
pub(crate) mod limits;
mod resolved;
mod schedule;
mod source;
mod source_builder;
mod traits;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use choices::{Extra, Layout, LongDocuments, Order, Split, Tail};
pub use document_list::DocumentList;
pub(crate) use ignore_index::IgnoreIndex;
pub(crate) use resolved::{ResolvedSettings, SavedSettings, StreamSettings};
pub(crate) use schedule::ResolvedPhase;
use shard_reader::{Dtype, Format, Holdout, Input, Io, TokenRange};
pub(crate) use source::{DEFAULT_SOURCE_NAME, DocumentRules, LayoutSettings, ResolvedSource, SampleSettings};

/// All settings of a loader. A field that is `None` takes its default.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The data.
    pub sources: Vec<SourceSettings>,
    /// Values for the fields from `format` on, used by every source that leaves them unset. The fields
    /// before `format` are not read here.
    pub defaults: SourceSettings,
    /// Scheduled changes of the weights, in order.
    pub phases: Vec<Phase>,
    /// Updates whose rows the run passes over.
    pub skips: Vec<Skip>,
    /// Whether to deliver the training data, or the sources' holdouts.
    pub split: Split,
    /// The number of ids in a row of a batch. It is required unless every source holds stored rows.
    pub seq_len: Option<usize>,
    /// Rows in a batch, per rank. Default: 1.
    pub batch_size: Option<usize>,
    /// Rows in an update, over all ranks. Default: `batch_size` × `world_size`, so that each step is an update.
    pub global_batch_size: Option<u64>,
    /// The seed of the shuffle and the mixture.
    pub seed: u64,
    /// The order of each source's samples.
    pub order: Order,
    /// Whether `partitioned` shuffles the shard list. Default: true.
    pub shuffle_shards: Option<bool>,
    /// The number of contiguous parts that each epoch is read in. Default: workers × ranks for the order
    /// `partitioned`, and ranks for `block`.
    pub partitions: Option<u64>,
    /// How many consecutive samples come from one partition. Default: as many as fill a batch.
    pub run_length: Option<u64>,
    /// Samples in a block of the order `block`. Default: as many as hold 2^20 ids.
    pub block_size: Option<u64>,
    /// How many blocks the order `block` shuffles together. Default: 32.
    pub window_blocks: Option<u64>,
    /// Which data-parallel replica this is, from 0.
    pub rank: usize,
    /// Whether `rank` was set. It is `None` where that is unknown, because a program may have assigned 0 to the field.
    #[doc(hidden)]
    pub is_rank_given: Option<bool>,
    /// How many data-parallel replicas there are. Default: 1.
    pub world_size: Option<usize>,
    /// Ends the stream before any source would begin more than this many epochs.
    pub epochs: Option<u64>,
    /// Ends the stream after this many ids, over all ranks and resumes.
    pub max_tokens: Option<u64>,
    /// Whether a last partial step or sample is dropped or padded.
    pub tail: Tail,
    /// The id that padding has.
    pub pad_id: u64,
    /// The target that the loss should ignore. Default: -100, or `u32::MAX` for `u32` output.
    pub ignore_index: Option<i64>,
    /// If set, a token that is this large or larger is an error.
    pub vocab_size: Option<u64>,
    /// The arrays to compute beside ids and targets.
    pub extras: Vec<Extra>,
    /// Ignores targets that begin a new document.
    pub mask_across_documents: bool,
    /// Threads that fill batches; 0 fills on the calling thread. Default: 2.
    pub workers: Option<usize>,
    /// Batches that each worker keeps ready. Default: as many as fit 3.5 MiB, from 1 to 64.
    pub prefetch: Option<usize>,
    /// Whether files are memory-mapped or read.
    pub io: Io,
    /// The most files and maps that the whole loader keeps open.
    pub max_open_shards: Option<usize>,
    /// The folder for decoded shards, indexes and remote data. Default: in the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// The most bytes of remote data to keep in the cache.
    pub cache_size: Option<u64>,
    /// The most bytes of decoded shards to keep in the cache. Default: all of them.
    pub decoded_cache_size: Option<u64>,
    /// Makes step `i` hold just the `i`-th row that these settings deliver, over all ranks.
    #[doc(hidden)]
    pub has_one_row_per_step: bool,
}

impl AsRef<Self> for Settings {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// One source of tokens. A field that is `None` takes its value from [`Settings::defaults`], or else its
/// own default.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct SourceSettings {
    /// Seeds its shuffle, and identifies it at a resume. If it is the only source, the default is `data`.
    pub name: Option<String>,
    /// Files, folders, globs, URLs, tokens in memory or the user's own shards, joined in this order.
    pub path: Vec<Input>,
    /// The folder that relative paths in `path` and `mask` start from. Default: the working directory.
    pub base_dir: Option<PathBuf>,
    /// Its share of the rows. Give every source one, or none to mix them by size.
    pub weight: Option<f64>,
    /// It pauses once one more row would take it past this many epochs.
    pub max_epochs: Option<f64>,
    /// The part of its tokens to use.
    pub range: TokenRange,
    /// Shards that are never opened.
    pub exclude: Vec<String>,
    /// Documents that become padding where they lie.
    pub exclude_documents: Option<DocumentList>,
    /// The format of the files. Default: detected.
    pub format: Option<Format>,
    /// The stored type, for files that do not state it.
    pub dtype: Option<Dtype>,
    /// The column of ids, for files with several.
    pub column: Option<String>,
    /// The loss mask, which says which tokens are trained on: a column, one file for each shard, or `none`.
    pub mask: Vec<String>,
    /// Tokens in a stored row, for files that do not state it.
    pub row_len: Option<u64>,
    /// The token that ends a document.
    pub eos_id: Option<u64>,
    /// The token that starts a document.
    pub bos_id: Option<u64>,
    /// How its tokens are cut into samples. Default: `rows` if the files hold rows, else `packed`.
    pub layout: Option<Layout>,
    /// The number of ids in a sample. Default: the `seq_len` at which the source joined the run.
    pub sample_len: Option<usize>,
    /// Tokens between the starts of `packed` samples. Default: `sample_len`.
    pub stride: Option<u64>,
    /// What happens to a document or row that is longer than `sample_len`. Default: `split`.
    pub long_documents: Option<LongDocuments>,
    /// The most documents in a sample. If every source has one, `cu_seqlens` has a fixed length.
    pub max_documents: Option<usize>,
    /// Pads each document to a multiple of this many slots. It must divide `sample_len`.
    pub document_alignment: Option<usize>,
    /// The end of its `range` that is set aside for validation.
    pub holdout: Option<Holdout>,
}

/// New weights that take over at a point of the run.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Phase {
    /// The phase starts once this many ids have been delivered, over all ranks.
    pub from_token: u64,
    /// A weight for every source; 0 pauses one.
    pub weights: BTreeMap<String, f64>,
    /// The shares move in a straight line to those of `weights` over this many ids. Default: they change at once.
    pub ramp_tokens: Option<u64>,
}

impl Phase {
    /// A phase with these weights by source name.
    pub fn new(from_token: u64, weights: impl IntoIterator<Item = (impl Into<String>, f64)>) -> Self {
        Self {
            from_token,
            weights: weights.into_iter().map(|(name, weight)| (name.into(), weight)).collect(),
            ramp_tokens: None,
        }
    }

    /// Sets [`ramp_tokens`](Self#structfield.ramp_tokens).
    #[must_use]
    pub fn ramp_tokens(self, ramp_tokens: u64) -> Self {
        Self { ramp_tokens: Some(ramp_tokens), ..self }
    }
}

/// Passes over the rows of some updates. The numbers of steps and updates go on with no gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skip {
    /// The skip is made when this update is next.
    pub at_update: u64,
    /// How many updates' rows it passes over.
    pub updates: u64,
}

impl Skip {
    /// A skip of `updates` updates, which is made when `at_update` is next.
    pub fn new(at_update: u64, updates: u64) -> Self {
        Self { at_update, updates }
    }
}
