//! An exact, fast data loader for training language models.
//!
//! Worker threads read token shards and deliver `(ids, targets)` batches. The stream is a pure function of
//! the data, the settings and the position, so a small [`Checkpoint`] resumes it exactly, on any number
//! of workers and ranks.
//!
//! ```
//! use tokenfeed::{Config, Loader};
//!
//! let tokens: Vec<u16> = (0..10_000).collect(); // or a path: "data/train"
//! let config = Config::builder().path(tokens).seq_len(64).batch_size(8).seed(7).build();
//!
//! let mut loader = Loader::open(&config)?;
//! let first = loader.next().unwrap()?;
//! assert_eq!(first.ids().dim(), (8, 64));
//!
//! let mut resumed = Loader::resume(&config, &first.checkpoint())?;
//! assert_eq!(resumed.next().unwrap()?.ids(), loader.next().unwrap()?.ids());
//! # Ok::<(), tokenfeed::Error>(())
//! ```
//!
//! - [`Config`] holds the settings, from a TOML file or a builder.
//! - [`Loader`] iterates over [`Batch`]es. [`Stream`] gives any step with no threads, and answers questions
//!   about a run.
//! - [`Loader::warnings`] lists what is doubtful about the data or the settings. Show them to the user.
//! - Implement [`Shard`] to read your own file format. Use [`pool`] to run the workers on data that is not
//!   tokens.
//!
//! The cargo features `arrow`, `parquet`, `zstd` and `remote` add formats and object storage, `build` adds
//! the making of shards and the queries about their text, and `full` all of them. None changes the stream.
//!
//! Items hidden from these docs serve tokenfeed's other crates, and may change in any release.

#[doc(hidden)]
pub mod checkpoint_report;
mod config;
#[cfg(feature = "build")]
pub mod text;
#[doc(hidden)]
pub mod typed;

pub use batcher::{
    Batch, BatchArray, BatchMut, BoxError, DocumentList, Element, Error, Extra, Layout, Loader,
    LongDocuments, Order, Phase, Result, Settings, Skip, SourceSettings, SourceStats, Split, Stats, Stream,
    Tail, Update, pool,
};
pub use checkpoint::Checkpoint;
pub use config::{Config, ConfigBuilder, Key};
pub use ndarray;
pub use shard_reader::{Dtype, Format, Holdout, Input, Inputs, Io, Shard, TokenRange, Tokens, Warning};
#[cfg(feature = "build")]
pub use shard_writer as build;
#[doc(hidden)]
pub use {
    batcher::BatchArrayMut, checkpoint::durable, checkpoint::paths, config::parse_bytes,
    config::parse_whole_number, shard_reader::internal::inventory as cache_inventory,
    shard_reader::internal::redact_urls,
};

/// The stored tokens themselves, with no samples cut from them.
pub mod data {
    pub use batcher::{Corpus, StoredDocument, verify};
    pub use shard_reader::{Error, Report, ShardInfo, Source, SourceOptions};
}

/// Descriptions of data, runs and checkpoints.
pub mod report {
    pub use batcher::{
        DocumentSpan, Event, Found, Hit, MaskedSpan, Match, Plan, PlanPause, PlanRamp, PlanSkip, PlanSource,
        PlanStage, Row, SkippedRow, SourceSummary, Summary, history, inspect,
    };
    pub use checkpoint::{Cursor, Error as CheckpointError, SourceProgress, Value};
    pub use shard_reader::Origin;
}
