//! What a build tells its caller.

use std::ops::ControlFlow;

use serde::Serialize;
use shard_reader::internal::{Warnings, redact_urls};
use shard_reader::{Dtype, Warning};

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
    /// Something that is probably a mistake. It is also a `tracing` event, and is listed in the summary.
    Warning(Warning),
}

/// How a build tells its caller things.
pub(crate) struct Events<'a> {
    pub handler: Box<dyn FnMut(Event) -> ControlFlow<()> + 'a>,
    /// Warnings that wait for [`flush`](Self::flush), so that many of one kind are summed up. The reader's are
    /// among them.
    pub warnings: Warnings,
    /// How many of those the handler has had.
    flushed: usize,
    /// Every warning that the handler has had.
    pub given: Vec<Warning>,
    /// For the summary.
    pub example: Vec<TextPart>,
}

impl Events<'_> {
    pub fn new() -> Self {
        let handler = Box::new(|_| ControlFlow::Continue(()));
        Self { handler, warnings: Warnings::default(), flushed: 0, given: Vec::new(), example: Vec::new() }
    }

    /// Fails with [`Error::Interrupted`] if the handler asks to stop.
    pub fn send(&mut self, event: Event) -> Result<()> {
        if (self.handler)(event).is_break() { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn note(&mut self, note: impl ToString) -> Result<()> {
        self.send(Event::Note(redact_urls(&note.to_string())))
    }

    /// Gives a warning at once, unless one of its kind has been given. Those that wait go on waiting.
    pub fn warn(&mut self, kind: &'static str, message: impl FnOnce() -> String) -> Result<()> {
        if self.given.iter().any(|given| given.kind() == kind) {
            return Ok(());
        }
        let alone = Warnings::default();
        alone.give_once(kind, redact_urls(&message()));
        self.give(alone.given(0))
    }

    /// Gives the warnings that wait.
    pub fn flush(&mut self) -> Result<()> {
        self.warnings.flush();
        let new = self.warnings.given(self.flushed);
        self.flushed += new.len();
        self.give(new)
    }

    /// Passes on warnings that have already been `tracing` events.
    pub fn give(&mut self, warnings: Vec<Warning>) -> Result<()> {
        self.given.extend_from_slice(&warnings);
        warnings.into_iter().try_for_each(|warning| self.send(Event::Warning(warning)))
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
    /// The targets that count: all tokens but padding, masked ones, and the first of each document or row.
    ///
    /// `None` if the first release, which did not count them, began the build.
    pub trained_tokens: Option<u64>,
    /// Documents or rows with no such target. `None` in the same case.
    pub untrained_documents: Option<u64>,
    /// The token that starts each document, as the manifest records it.
    pub bos_id: Option<u64>,
    /// The token that ends each document, as the manifest records it.
    pub eos_id: Option<u64>,
    /// The special tokens that texts or messages spelt out, and that became their ids. For chats, also those that
    /// stayed text.
    pub spelt_special_tokens: u64,
    /// The first chat, or prompt and completion, that this run stored. It is empty for other input.
    pub example: Vec<TextPart>,
    /// The warnings of this run, oldest first.
    pub warnings: Vec<Warning>,
}

/// A run of text that is all trained on, or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TextPart {
    /// The text, as it was tokenized.
    pub text: String,
    /// Whether it is trained on.
    pub trained: bool,
}
