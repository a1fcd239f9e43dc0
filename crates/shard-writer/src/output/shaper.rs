//! Makes stored documents of tokenized ones: special tokens, rows, the token limit, and counts.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::chunk::{Batch, Entry, Tokens};
use crate::output::{Sink, Token};
use crate::plan::Plan;

/// What fills a row after its document.
pub(crate) const PAD: i64 = -100;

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

/// All that shaping carries from one chunk to the next, so that a build can go on from any chunk.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Shaping {
    pub counts: Counts,
    /// Tokens of the unfinished document, those cut off by the row's end included.
    length: u64,
}

pub(crate) struct Shaper<'a> {
    pub state: Shaping,
    pub sink: Sink<'a>,
    plan: &'a Plan,
}

impl<'a> Shaper<'a> {
    pub fn new(plan: &'a Plan, state: Shaping, sink: Sink<'a>) -> Self {
        Self { state, sink, plan }
    }

    /// Whether the token limit is reached.
    pub fn is_full(&self) -> bool {
        self.state.counts.tokens == self.plan.token_limit && self.state.length == 0
    }

    /// Stores a batch, up to the token limit. `bad` gets each bad record's number and problem.
    pub fn take(&mut self, batch: &Batch, bad: impl FnMut(u64, &str) -> Result<()>) -> Result<()> {
        match &batch.tokens {
            Tokens::Narrow(tokens) => self.take_tokens(tokens, batch, bad),
            Tokens::Wide(tokens) => self.take_tokens(tokens, batch, bad),
        }
    }

    fn take_tokens<T: Token>(
        &mut self,
        tokens: &[T],
        batch: &Batch,
        mut bad: impl FnMut(u64, &str) -> Result<()>,
    ) -> Result<()> {
        let mut at = 0;
        for entry in &batch.entries {
            if self.is_full() {
                break;
            }
            match *entry {
                Entry::Document(len) | Entry::Piece(len) => {
                    if len > 0 && self.state.length == 0 {
                        self.push(&self.plan.before[..], &[])?;
                    }
                    self.push(&tokens[at..at + len], batch.mask.get(at..at + len).unwrap_or_default())?;
                    at += len;
                    let is_cut =
                        self.plan.row_len.is_none() && self.state.counts.tokens == self.plan.token_limit;
                    if is_cut || matches!(entry, Entry::Document(_)) {
                        self.end_document()?;
                    }
                }
                Entry::ShardEdge => self.sink.edge()?,
                Entry::Bad { number, ref problem } => {
                    bad(number, problem)?;
                    self.state.counts.bad += 1;
                }
            }
        }
        Ok(())
    }

    fn push<T: Token>(&mut self, tokens: &[T], mask: &[u8]) -> Result<()> {
        let in_row = self.plan.row_len.map_or(u64::MAX, |row_len| row_len.saturating_sub(self.state.length));
        let room = in_row.min(self.plan.token_limit - self.state.counts.tokens);
        let kept = room.min(tokens.len() as u64) as usize;
        self.sink.push(&tokens[..kept], mask.get(..kept).unwrap_or_default())?;
        self.state.counts.tokens += kept as u64;
        self.state.length += tokens.len() as u64;
        Ok(())
    }

    fn end_document(&mut self) -> Result<()> {
        if self.state.length == 0 && !self.plan.keeps_empty {
            self.state.counts.empty += 1;
            return Ok(());
        }
        self.push(&self.plan.after[..], &[])?;
        if let Some(row_len) = self.plan.row_len {
            let cut = self.state.length.saturating_sub(row_len);
            self.state.counts.truncated_documents += u64::from(cut > 0);
            self.state.counts.truncated_tokens += cut;
            while self.state.length < row_len {
                const RUN: usize = 1024;
                let run = (row_len - self.state.length).min(RUN as u64) as usize;
                self.push(&[PAD; RUN][..run], &[0; RUN][..run])?;
            }
        }
        self.state.length = 0;
        self.state.counts.documents += u64::from(self.plan.row_len.is_some() || self.plan.indexed);
        self.sink.end_document()
    }
}
