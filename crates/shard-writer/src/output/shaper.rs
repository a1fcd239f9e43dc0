//! Turns tokenized documents into stored ones: adds special tokens, cuts or pads rows, and stops at the token limit.

use shard_reader::internal::PADDING;

use super::{Sink, Token};
use crate::error::Result;
use crate::recipe::Recipe;
use crate::record::{Encoded, Entry, Tokens};
use crate::staging::ShaperState;

/// Takes encoded chunks in order, and gives the finished documents to its sink.
pub(crate) struct Shaper<'a> {
    pub state: ShaperState,
    pub sink: Sink<'a>,
    recipe: &'a Recipe,
}

impl<'a> Shaper<'a> {
    pub fn new(recipe: &'a Recipe, state: ShaperState, sink: Sink<'a>) -> Self {
        Self { state, sink, recipe }
    }

    /// Whether the token limit is reached.
    pub fn is_full(&self) -> bool {
        self.state.counts.tokens == self.recipe.token_limit && self.state.length == 0
    }

    /// Stores a chunk, up to the token limit. `bad` gets each bad record's number and problem.
    pub fn take(&mut self, encoded: &Encoded, bad: impl FnMut(u64, &str) -> Result<()>) -> Result<()> {
        match &encoded.tokens {
            Tokens::Narrow(tokens) => self.take_tokens(tokens, encoded, bad),
            Tokens::Wide(tokens) => self.take_tokens(tokens, encoded, bad),
        }
    }

    fn take_tokens<T: Token>(
        &mut self,
        tokens: &[T],
        encoded: &Encoded,
        mut bad: impl FnMut(u64, &str) -> Result<()>,
    ) -> Result<()> {
        let mut at = 0;
        for entry in &encoded.entries {
            if self.is_full() {
                break;
            }
            match *entry {
                Entry::Document(len) | Entry::Piece(len) => {
                    if len > 0 && self.state.length == 0 {
                        self.push(&self.recipe.before[..], &[])?;
                    }
                    self.push(&tokens[at..at + len], encoded.mask.get(at..at + len).unwrap_or_default())?;
                    at += len;
                    let is_cut =
                        self.recipe.row_len.is_none() && self.state.counts.tokens == self.recipe.token_limit;
                    if is_cut || matches!(entry, Entry::Document(_)) {
                        self.end_document()?;
                    }
                }
                Entry::ShardEnd => self.sink.end_shard()?,
                Entry::Bad { number, ref problem } => {
                    bad(number, problem)?;
                    self.state.counts.bad += 1;
                }
            }
        }
        Ok(())
    }

    fn push<T: Token>(&mut self, tokens: &[T], mask: &[u8]) -> Result<()> {
        let in_row =
            self.recipe.row_len.map_or(u64::MAX, |row_len| row_len.saturating_sub(self.state.length));
        let room = in_row.min(self.recipe.token_limit - self.state.counts.tokens);
        let kept = room.min(tokens.len() as u64) as usize;
        self.sink.push(&tokens[..kept], mask.get(..kept).unwrap_or_default())?;
        self.state.counts.tokens += kept as u64;
        self.state.length += tokens.len() as u64;
        Ok(())
    }

    fn end_document(&mut self) -> Result<()> {
        if self.state.length == 0 && !self.recipe.keeps_empty {
            self.state.counts.empty += 1;
            return Ok(());
        }
        self.push(&self.recipe.after[..], &[])?;
        if let Some(row_len) = self.recipe.row_len {
            let cut = self.state.length.saturating_sub(row_len);
            self.state.counts.truncated_documents += u64::from(cut > 0);
            self.state.counts.truncated_tokens += cut;
            while self.state.length < row_len {
                const RUN: usize = 1024;
                let run = (row_len - self.state.length).min(RUN as u64) as usize;
                self.push(&[PADDING; RUN][..run], &[0; RUN][..run])?;
            }
        }
        self.state.length = 0;
        self.state.counts.documents += u64::from(self.recipe.row_len.is_some() || self.recipe.indexed);
        self.sink.end_document()
    }
}
