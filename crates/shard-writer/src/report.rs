//! What a build tells its caller.

use std::fmt;

use shard_reader::Dtype;

use crate::shape::Counts;

/// Something to show while a build runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// More input is done. It comes many times a second.
    Progress(Progress),
    /// A bad record was left out, under `skip_bad`.
    Skipped(BadRecord),
    /// Something that the user should know, such as where a build went on from.
    Note(String),
}

/// How far a build is.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Input done, in bytes as they are stored (so before decompression).
    pub bytes: u64,
    /// The size of the input, unless it is a stream.
    pub total_bytes: Option<u64>,
    /// Tokens stored.
    pub tokens: u64,
    /// Documents or rows stored.
    pub documents: u64,
}

/// A line or row that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadRecord {
    /// The file.
    pub input: String,
    /// What `number` counts: `line`, `row` or `document`.
    pub unit: &'static str,
    /// Which one it is, from 1.
    pub number: u64,
    /// What is wrong with it.
    pub problem: String,
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {}: {}", self.input, self.unit, self.number, self.problem)
    }
}

/// What a build added, work from before an interruption included.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Shards written.
    pub shards: u64,
    /// Tokens stored, padding included.
    pub tokens: u64,
    /// Documents or rows stored.
    pub documents: u64,
    /// Documents left out for having no tokens.
    pub empty_documents: u64,
    /// Bad records left out.
    pub bad_records: u64,
    /// Documents cut to `row_len`.
    pub truncated_documents: u64,
    /// Tokens lost by those cuts.
    pub truncated_tokens: u64,
    /// Shards that an earlier, interrupted run had already finished.
    pub resumed_shards: u64,
    /// The stored type.
    pub dtype: Dtype,
}

impl Summary {
    pub(crate) fn new(counts: Counts, shards: u64, resumed_shards: u64, dtype: Dtype) -> Self {
        Self {
            shards,
            tokens: counts.tokens,
            documents: counts.documents,
            empty_documents: counts.empty,
            bad_records: counts.bad,
            truncated_documents: counts.truncated_documents,
            truncated_tokens: counts.truncated_tokens,
            resumed_shards,
            dtype,
        }
    }
}
