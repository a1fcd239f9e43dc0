//! The payload of format 1.
//!
//! bincode stores no field names, so the order and types of the fields here *are* the format. A new
//! setting goes into one of the maps of [`Values`]; any other change needs a new format version and a
//! migration.

#![allow(missing_docs, reason = "internal; the fields that need a word have one")]

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Settings by name. An absent one is unset.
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
    pub workers: Vec<Cursor>,
    pub settings: Values,
    /// In order of name.
    pub sources: Vec<SourceState>,
    /// The weights and phases as the config gave them.
    pub schedule: Vec<Stage>,
    /// The weights that have really applied since position 0, then the phases to come.
    pub mixes: Vec<Mix>,
    /// The start of the run, then each resume that changed something.
    pub history: Vec<Change>,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceState {
    pub name: String,
    pub removed: bool,
    pub position: u64,
    /// Samples in an epoch.
    pub samples: u64,
    pub settings: Values,
    /// The non-empty documents, where the layout depends on them.
    pub documents: Option<Documents>,
    /// The shards with tokens inside the range.
    pub shards: Arc<[ShardState]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Documents {
    pub count: u64,
    /// Of where they end.
    pub hash: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardState {
    /// For `exclude`, errors and display only.
    pub name: String,
    /// Tokens in the whole shard.
    pub tokens: u64,
    /// Where in the shard the range starts.
    pub offset: u64,
    /// Tokens inside the range.
    pub used: u64,
    /// Samples that start here.
    pub samples: u64,
    /// Of a few of the used tokens.
    pub hash: u64,
    /// Of their mask.
    pub mask_hash: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub position: u64,
    /// `None` when they were left to default to each source's size.
    pub weights: Option<BTreeMap<String, f64>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mix {
    pub position: u64,
    /// Positive, in lowest terms.
    pub weights: BTreeMap<String, u64>,
}

/// How steps were cut from positions, from `step` on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub step: u64,
    pub position: u64,
    pub batch_size: u64,
    pub world_size: u64,
    /// The sources in use, each with its excluded shards as indexes into [`SourceState::shards`].
    pub sources: BTreeMap<String, Vec<u64>>,
    /// Room for settings that a later version lets a resume change.
    pub settings: Values,
}
