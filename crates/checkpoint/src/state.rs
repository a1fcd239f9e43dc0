//! The wire structs: the payload of a checkpoint, field for field.
//!
//! bincode stores no field names, so the order and the types of the fields here *are* format 2, and stored
//! checkpoints depend on them. A new setting can go into one of the [`Values`] maps without a new format, because a
//! reader refuses a name that it does not know. To add or change a field:
//!
//! 1. If a release has written this format, freeze it as `format_1.rs` does, and raise `VERSION` in `encoding.rs`.
//! 2. Change the struct here, and say in each frozen format what the field is for an older run.
//! 3. Convert it in the batcher's `state/wire.rs`, the only other file that names these structs.

#![allow(missing_docs, reason = "internal; only the fields that need an explanation have one")]

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use crate::packed::Packed;

/// Settings by name. A setting that is absent from the map is unset.
pub type Values = BTreeMap<String, Value>;

/// The value of a setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Value {
    /// `true` or `false`.
    Flag(bool),
    /// An integer.
    Number(i128),
    /// A word, such as the name of an order.
    Text(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// Everything that is saved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Which version of the position-to-sample function the run follows.
    pub stream_version: u32,
    /// The next step to deliver.
    pub step: u64,
    /// The next position to deliver.
    pub position: u64,
    /// The update that the next step belongs to.
    pub update: u64,
    /// How many rows of that update have been delivered.
    pub rows_in_update: u64,
    pub workers: Vec<Cursor>,
    /// The settings of the whole run that shape the stream.
    pub settings: Values,
    /// Every source that the run has ever had, in order of name.
    pub sources: Vec<SourceState>,
    /// The weights and phases as the config gave them.
    pub schedule: Vec<Stage>,
    /// The weights that were really used since position 0, followed by those of the phases to come.
    pub mixes: Vec<Mix>,
    /// One entry for the start of the run, and one for each resume that changed what an entry holds.
    pub history: Vec<Change>,
    /// The skips that have been made, in order.
    pub skips: Vec<Skip>,
    /// The rows that were padded because the run ended inside them, in order.
    pub short_rows: Vec<ShortRow>,
    /// The position of the last resume that needed `allow_change`, or 0.
    pub last_change: u64,
}

/// The first sample that a worker has yet to deliver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cursor {
    /// Its position in the stream.
    pub position: u64,
    /// The name of its source.
    pub source: String,
    /// That source's epoch, from 0.
    pub epoch: u64,
    /// The name of the shard that holds its first token.
    pub shard: String,
    /// How many tokens into that shard it starts.
    pub offset: u64,
}

/// One source: how far it has come, and enough to recognise its data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceState {
    pub name: String,
    /// Whether it was removed from the config at a resume.
    pub removed: bool,
    /// How many of its samples have been used up, over all epochs.
    pub position: u64,
    /// How many slots of the next sample have been used.
    pub slots_in_sample: u64,
    /// How many samples one epoch has.
    pub samples: u64,
    /// Its own settings that shape the stream.
    pub settings: Values,
    /// Present under the layouts `documents` and `best-fit`.
    pub documents: Option<Documents>,
    /// The shards with tokens inside the range.
    pub shards: Arc<[ShardState]>,
    /// The name and the token count of each other shard. If one is excluded, the range can then stay where it was.
    pub shards_outside: Vec<(String, u64)>,
    /// Whether it joined the run under format 1, when no mask but `labels` applied by default.
    pub applies_only_labels: bool,
    /// Whether a mask is read. The setting `mask` is false all the same if that mask is optional and looks like ones.
    pub reads_mask: bool,
    pub max_epochs: Option<f64>,
    /// The position at which `max_epochs` paused it, or will.
    pub paused_at: Option<u64>,
    /// Each change of `exclude_documents`, in order.
    pub bans: Vec<BanChange>,
    /// A hash of the offsets of the documents that are banned now, or 0 if there are none.
    pub banned_tokens_hash: u64,
}

/// The documents that are banned from `step` on, and those that no longer are. Each list is in rising order, and holds
/// the difference of each number from the one before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BanChange {
    pub step: u64,
    pub added: Packed,
    pub removed: Packed,
}

/// The fingerprint of a source's non-empty documents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Documents {
    pub count: u64,
    /// A hash of the offsets where they end.
    pub hash: u64,
}

/// The part of one shard that lies inside its source's range.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardState {
    /// Used only for `exclude`, errors and display, so that files may be renamed.
    pub name: String,
    /// Tokens in the whole shard.
    pub tokens: u64,
    /// Where in the shard the range starts.
    pub offset: u64,
    /// Tokens inside the range.
    pub used: u64,
    /// Samples that start in this shard.
    pub samples: u64,
    /// A hash of a few of the tokens inside the range.
    pub hash: u64,
    /// A hash of the mask of those tokens.
    pub mask_hash: Option<u64>,
    pub token_hashes: Hashes,
    pub mask_hashes: Hashes,
    /// Of where documents start. They are taken only if a setting needs the boundaries inside a sample.
    pub boundary_hashes: Hashes,
}

/// Further hashes of one of a shard's arrays. Each is 0 if it is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hashes {
    /// Of a wide sample.
    pub sample: u64,
    /// Of all of it, as a manifest states.
    pub checksum: u64,
    /// Checksums are compared only if this is equal.
    pub encoding: u64,
}

/// The weights of the config, or of one of its phases, and the position where they start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub position: u64,
    /// `None` if no weights were given, so that the sources are mixed by size.
    pub weights: Option<BTreeMap<String, f64>>,
    /// `from_token + ramp_tokens`, if it has a ramp.
    pub ramp_end: Option<u64>,
}

/// The integer weights that the mixture uses from `position` on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mix {
    pub position: u64,
    /// One for each of [`State::sources`], in lowest terms.
    pub weights: Packed,
    pub ramp: Option<Ramp>,
}

/// Moves the shares from those of `from` to a [`Mix`]'s own, over `tokens` tokens in rows of `seq_len`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ramp {
    pub from: Packed,
    pub tokens: u64,
    pub seq_len: u64,
}

/// What applies from `step` on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub step: u64,
    /// The rows that were delivered before that step. Skipped rows do not count.
    pub row: u64,
    pub update: u64,
    pub rows_in_update: u64,
    pub batch_size: u64,
    pub world_size: u64,
    pub global_batch_size: u64,
    pub seq_len: u64,
    pub mask_across_documents: bool,
    /// The sources in use as indexes into [`State::sources`], each with its excluded shards as indexes into
    /// [`SourceState::shards`]. `None` if they are those of the entry before.
    pub sources: Option<BTreeMap<u64, Vec<u64>>>,
    /// Always empty so far.
    pub settings: Values,
}

/// A `[[skip]]` of the config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    pub at_update: u64,
    pub updates: u64,
}

/// The row at `position` took only `slots` slots from its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShortRow {
    pub position: u64,
    pub slots: u64,
}
