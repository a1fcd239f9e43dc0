//! Every setting, under the name that it has in a config file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use shard_reader::{Dtype, Format, Input, Io, TokenRange};

/// Declares an enum whose variants have fixed names in files, flags and checkpoints.
macro_rules! choices {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name { $($(#[$doc])* $variant,)+ }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("{word:?} is not known; use one of {}", [$($word),+].join(", "))),
                }
            }
        }
    };
}

choices! {
    /// How a source's tokens are cut into samples.
    Layout {
        /// Windows of `seq_len + 1` tokens, one every `stride`.
        Packed = "packed",
        /// One stored row.
        Rows = "rows",
        /// One document, padded.
        Documents = "documents",
        /// Several whole documents, packed to waste little.
        BestFit = "best-fit",
    }
}

choices! {
    /// In which order a source's samples come. Each epoch holds each sample once.
    #[derive(Default)]
    Order {
        /// A full shuffle, anew in each epoch.
        #[default]
        Global = "global",
        /// File order.
        Sequential = "sequential",
        /// Each worker reads its own stretch of the shuffled shard list, front to back.
        Partitioned = "partitioned",
        /// Shuffled blocks, mixed within windows: for cold disks and object storage.
        Block = "block",
    }
}

choices! {
    /// What becomes of the last partial step, and of the tokens after the last whole sample.
    #[derive(Default)]
    Tail {
        /// They are left out.
        #[default]
        Drop = "drop",
        /// They are padded, as evaluation needs.
        Pad = "pad",
    }
}

choices! {
    /// What becomes of a document or row that is longer than `seq_len`.
    #[derive(Default)]
    LongDocuments {
        /// It is cut into pieces of `seq_len`.
        #[default]
        Split = "split",
        /// Only its start is kept.
        Truncate = "truncate",
        /// It is left out.
        Drop = "drop",
    }
}

choices! {
    /// An array that a batch can carry beside its ids and targets.
    Extra {
        /// 0 at the start of each row, document and run of padding, then counting up.
        PositionIds = "position_ids",
        /// Documents numbered from 1 in each row; padding is 0.
        SegmentIds = "segment_ids",
        /// Where `position_ids` is 0 in the flattened batch, and its end. Comes with `max_seqlen`.
        CuSeqlens = "cu_seqlens",
        /// 1 where the target counts, else 0.
        LossMask = "loss_mask",
        /// Targets for models that shift by themselves: `labels[j] = targets[j-1]`.
        Labels = "labels",
    }
}

/// All settings of a loader. `None` takes the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The data.
    pub sources: Vec<SourceSettings>,
    /// For every source that leaves them unset: the fields from `format` on. The others are not read.
    pub defaults: SourceSettings,
    /// Scheduled changes of the weights, in order.
    pub phases: Vec<Phase>,
    /// Ids in a row. Needed unless every source holds rows.
    pub seq_len: Option<usize>,
    /// Rows in a batch, per rank. Default: 1.
    pub batch_size: Option<usize>,
    /// Keys the shuffle and the mixture.
    pub seed: u64,
    /// The order of each source's samples.
    pub order: Order,
    /// Whether `partitioned` shuffles the shard list. Default: true.
    pub shuffle_shards: Option<bool>,
    /// Stretches in `partitioned` (default: workers × ranks) and `block` (default: ranks).
    pub partitions: Option<u64>,
    /// Consecutive positions that go to one stretch. Default: `batch_size`.
    pub run_length: Option<u64>,
    /// Samples in a block of `block`. Default: as many as hold 2^20 ids.
    pub block_size: Option<u64>,
    /// Blocks that `block` mixes at a time. Default: 32.
    pub window_blocks: Option<u64>,
    /// Which data-parallel replica this is, from 0.
    pub rank: usize,
    /// How many data-parallel replicas there are. Default: 1.
    pub world_size: Option<usize>,
    /// Ends the stream before any source would start another pass.
    pub epochs: Option<u64>,
    /// Ends the stream after this many ids, over all ranks and resumes.
    pub max_tokens: Option<u64>,
    /// What becomes of the remainders.
    pub tail: Tail,
    /// The id of a padded place.
    pub pad_id: u64,
    /// The target that does not count. Default: -100, or `u32::MAX` for `u32` output.
    pub ignore_index: Option<i64>,
    /// Makes a token at or past it an error.
    pub vocab_size: Option<u64>,
    /// The arrays to compute beside ids and targets.
    pub extras: Vec<Extra>,
    /// Ignores targets that begin a new document.
    pub mask_across_documents: bool,
    /// Threads that fill batches; 0 fills on the calling thread. Default: 2.
    pub workers: Option<usize>,
    /// Batches that each worker keeps ready. Default: as many as fit 3.5 MiB, from 1 to 64.
    pub prefetch: Option<usize>,
    /// Memory maps or reads.
    pub io: Io,
    /// Bounds the open files and maps of the whole loader.
    pub max_open_shards: Option<usize>,
    /// Holds decoded shards, indexes and remote data. Default: in the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// Bounds the cache of remote data, in bytes.
    pub cache_size: Option<u64>,
}

impl AsRef<Self> for Settings {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Settings {
    pub(crate) fn batch_size(&self) -> usize {
        self.batch_size.unwrap_or(1)
    }

    pub(crate) fn world_size(&self) -> usize {
        self.world_size.unwrap_or(1)
    }

    pub(crate) fn workers(&self) -> usize {
        self.workers.unwrap_or(2)
    }

    pub(crate) fn wants(&self, extra: Extra) -> bool {
        self.extras.contains(&extra)
    }

    /// The first extra asked for that depends on where documents start.
    pub(crate) fn segment_extra(&self) -> Option<Extra> {
        [Extra::PositionIds, Extra::SegmentIds, Extra::CuSeqlens].into_iter().find(|&extra| self.wants(extra))
    }
}

/// One source of tokens. `None` takes the value in [`Settings::defaults`], then the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SourceSettings {
    /// Keys its order, and matches it at a resume. A lone source is `data` by default.
    pub name: Option<String>,
    /// Files, folders, globs, URLs, tokens in memory or the user's own shards, joined in this order.
    pub path: Vec<Input>,
    /// What relative paths, in `path` and `mask`, start from. Default: the working directory.
    pub base_dir: Option<PathBuf>,
    /// Its share of the samples. Give every source one, or none to mix them by size.
    pub weight: Option<f64>,
    /// The part of it to use.
    pub range: TokenRange,
    /// Shards that are never opened.
    pub exclude: Vec<String>,
    /// The files' format, where it should not be detected.
    pub format: Option<Format>,
    /// The stored type, for files that do not state it.
    pub dtype: Option<Dtype>,
    /// The column of ids, for files with several.
    pub column: Option<String>,
    /// A column, or files parallel to the shards, that tell which tokens are trained on; or `none`.
    pub mask: Vec<String>,
    /// Tokens in a stored row, for files that do not state it.
    pub row_len: Option<u64>,
    /// The token that ends a document.
    pub eos_id: Option<u64>,
    /// The token that starts a document.
    pub bos_id: Option<u64>,
    /// Default: `rows` where the files hold rows, else `packed`.
    pub layout: Option<Layout>,
    /// Tokens between the starts of `packed` samples. Default: `seq_len`.
    pub stride: Option<u64>,
    /// Default: `split`.
    pub long_documents: Option<LongDocuments>,
}

impl SourceSettings {
    /// A source that reads `path`, with every other setting at its default.
    pub fn new(path: impl Into<Input>) -> Self {
        Self { path: vec![path.into()], ..Self::default() }
    }
}

/// New weights that take over at a point of the run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Phase {
    /// Ids delivered, over all ranks, before it starts.
    pub from_token: u64,
    /// A weight for every source; 0 pauses one.
    pub weights: BTreeMap<String, f64>,
}

impl Phase {
    /// A phase with these weights by source name.
    pub fn new(from_token: u64, weights: impl IntoIterator<Item = (impl Into<String>, f64)>) -> Self {
        Self {
            from_token,
            weights: weights.into_iter().map(|(name, weight)| (name.into(), weight)).collect(),
        }
    }
}
