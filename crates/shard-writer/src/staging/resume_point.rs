//! All that a build needs to go on from the middle of its input.

use serde::{Deserialize, Serialize};

use crate::counts::Counts;

/// The state of a build at the start of a chunk. A shard may end anywhere in a chunk, so a resumed build
/// encodes that chunk again, and passes over the tokens that finished shards already hold.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ResumePoint {
    pub position: Position,
    /// Lines of this input before the chunk, where workers count them.
    pub lines: u64,
    #[serde(rename = "shaping")]
    pub shaper: ShaperState,
    #[serde(rename = "filling")]
    pub shard: ShardCursor,
}

/// Which chunk of which input, with digests that show whether the input is still the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub input: usize,
    pub chunk: u64,
    /// A digest of the names, sizes and times of the input files up to this one. 0 if any input is a stream.
    pub files: u64,
    /// A digest of the chunks up to this one: of this file, or of all inputs if one is a stream.
    pub contents: u64,
}

/// What the shaper carries from one chunk to the next.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ShaperState {
    pub counts: Counts,
    /// Tokens of the unfinished document, those cut off by the row's end included.
    pub length: u64,
}

/// Where in the output a build is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ShardCursor {
    /// The number of the shard that is being filled.
    pub shard: u64,
    /// The tokens in it so far.
    pub tokens: u64,
    /// Whether anything, if only an empty document, is in this shard.
    pub started: bool,
    pub in_document: bool,
    /// Whether the shard ends with the current document, because a shard of the input ended inside it.
    #[serde(rename = "edge_pending")]
    pub ends_with_document: bool,
}
