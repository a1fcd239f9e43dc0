//! Turns tokenized documents into stored ones: adds special tokens, cuts or pads rows, and stops at the token limit.

use shard_reader::internal::PADDING;

use super::{Sink, Token};
use crate::counts::Targets;
use crate::error::{Error, Result};
use crate::recipe::{Recipe, cannot_hold_mask};
use crate::record::{Encoded, Entry, RecordOrigin, Tokens, check_ids};
use crate::spelling::Spelling;
use crate::staging::ShaperState;

/// Takes encoded chunks in order, and gives the finished documents to its sink.
pub(crate) struct Shaper<'a> {
    pub state: ShaperState,
    pub sink: Sink<'a>,
    recipe: &'a Recipe,
    spelling: Spelling,
}

impl<'a> Shaper<'a> {
    pub fn new(recipe: &'a Recipe, state: ShaperState, sink: Sink<'a>, spelling: Spelling) -> Self {
        Self { state, sink, recipe, spelling }
    }

    /// Whether the token limit is reached.
    pub fn is_full(&self) -> bool {
        self.state.counts.tokens == self.recipe.token_limit && self.state.length == 0
    }

    /// Stores a chunk, up to the token limit. `bad` gets each bad record's number and problem.
    pub fn take(&mut self, encoded: &mut Encoded, bad: impl FnMut(u64, &str) -> Result<()>) -> Result<()> {
        let origins = std::mem::take(&mut encoded.origins);
        match &encoded.tokens {
            Tokens::Narrow(tokens) => self.take_tokens(tokens, encoded, origins, bad),
            Tokens::Wide(tokens) => self.take_tokens(tokens, encoded, origins, bad),
        }
    }

    fn take_tokens<T: Token>(
        &mut self,
        tokens: &[T],
        encoded: &Encoded,
        origins: Vec<RecordOrigin>,
        mut bad: impl FnMut(u64, &str) -> Result<()>,
    ) -> Result<()> {
        let (mut at, mut origins) = (0, origins.into_iter());
        for entry in &encoded.entries {
            if self.is_full() {
                break;
            }
            match *entry {
                Entry::Document(len) | Entry::Piece(len) => {
                    self.sink.origin = origins.next().unwrap_or_default();
                    if len > 0 && self.state.length == 0 {
                        // A start token is part of the prompt.
                        self.push(&self.recipe.before[..], if self.recipe.masked { &[0] } else { &[] })?;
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
        self.state.length += tokens.len() as u64;
        if kept == 0 {
            return Ok(());
        }
        let (tokens, mask) = (&tokens[..kept], mask.get(..kept).unwrap_or_default());
        let has_padding = check_ids(tokens).map_err(|problem| {
            Error::input(
                &self.sink.input,
                format!("{problem}; check {}, or write it again", self.spelling.name("dtype")),
            )
        })?;
        let mask = self.mask_to_store(tokens, mask)?;
        self.sink.push(tokens, mask)?;
        self.state.counts.tokens += kept as u64;
        let first_may_count = unmasked(&tokens[..1], mask) == 1;
        let count = if has_padding || !mask.is_empty() { unmasked(tokens, mask) } else { kept as u64 };
        self.count(Targets::of_piece(count, first_may_count));
        Ok(())
    }

    /// Leaves out a mask that the shards have no place for, which is an error if it hides a token.
    fn mask_to_store<'m, T: Token>(&mut self, tokens: &[T], mask: &'m [u8]) -> Result<&'m [u8]> {
        let Recipe { masked, applies_default_masks, default_masks, shard_format, .. } = *self.recipe;
        if masked || mask.is_empty() {
            return Ok(mask);
        }
        if unmasked(tokens, mask) < unmasked(tokens, &[]) {
            if applies_default_masks {
                let fact = format!("{} has a loss mask with zeros in {default_masks}", self.sink.input);
                return Err(cannot_hold_mask(&fact, shard_format, self.spelling));
            }
            self.state.counts.findings.has_ignored_mask = true;
        }
        Ok(&[])
    }

    fn count(&mut self, next: Targets) {
        self.state.counts.targets = self.state.counts.targets.map(|targets| targets.plus(next));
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
                // Padding is never a target, so it is no reason to store an optional mask.
                let flags = if self.recipe.mask_is_optional { &[] } else { &[0; RUN][..run] };
                self.push(&[PADDING; RUN][..run], flags)?;
            }
        }
        self.state.length = 0;
        if self.recipe.row_len.is_some() || self.recipe.indexed {
            self.state.counts.documents += 1;
            self.count(Targets::END);
        }
        self.sink.end_document()
    }
}

/// How many of `tokens` are neither padding nor masked. An empty `mask` stands for ones.
fn unmasked<T: Token>(tokens: &[T], mask: &[u8]) -> u64 {
    let is_token = tokens.iter().map(|&token| u64::from(token.into() != PADDING));
    if mask.is_empty() {
        is_token.sum()
    } else {
        is_token.zip(mask).map(|(is, &flag)| is & u64::from(flag)).sum()
    }
}
