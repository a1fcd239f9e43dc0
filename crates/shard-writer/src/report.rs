//! What a build tells its caller.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use shard_reader::Dtype;
use shard_reader::internal::Warnings;

use crate::error::{BadRecord, Error, Result};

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

/// How a build tells its caller things.
pub(crate) struct Events<'a> {
    pub handler: Box<dyn FnMut(Event) -> ControlFlow<()> + 'a>,
    /// The warnings of this build, those of the reader included.
    pub warnings: Warnings,
}

impl Events<'_> {
    /// Fails with [`Error::Interrupted`] if the handler asks to stop.
    pub fn send(&mut self, event: Event) -> Result<()> {
        if (self.handler)(event).is_break() { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn note(&mut self, note: impl ToString) -> Result<()> {
        self.send(Event::Note(note.to_string()))
    }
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

/// The running totals behind a [`Summary`]. The journal stores them under these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub tokens: u64,
    pub documents: u64,
    pub empty: u64,
    pub bad: u64,
    pub truncated_documents: u64,
    pub truncated_tokens: u64,
}

impl Counts {
    pub fn plus(self, other: Self) -> Self {
        Self {
            tokens: self.tokens + other.tokens,
            documents: self.documents + other.documents,
            empty: self.empty + other.empty,
            bad: self.bad + other.bad,
            truncated_documents: self.truncated_documents + other.truncated_documents,
            truncated_tokens: self.truncated_tokens + other.truncated_tokens,
        }
    }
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
