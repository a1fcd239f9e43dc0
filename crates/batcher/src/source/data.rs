//! Reads a source's tokens for a run. This is the batcher's side of its contract with the shard reader, which
//! `shard_reader::internal` describes.
//!
//! The reader counts offsets from the start of the whole source. The layouts count them from the start of
//! its `range`, and so does every method here.

use std::ops::Range;

use shard_reader::internal::{Boundaries, Documents, Piece, Place, Scratch, TokenAccess};
use shard_reader::{Dtype, ShardInfo, Source};

use crate::error::{Error, Result};
use crate::settings::DocumentRules;
use crate::source::BannedTokens;

/// The open data of a source, and what has to be done to its tokens beyond copying them.
#[derive(Debug)]
pub(crate) struct SourceData {
    pub(super) reader: Source,
    /// The offsets of the range in the whole source.
    pub(super) range: Range<u64>,
    /// Its place among all sources in the config, in order of name.
    pub id: i32,
    /// The numbers of the shards that were excluded in the middle of the run. They cannot be read.
    pub excluded: Vec<u64>,
    pub banned: BannedTokens,
    /// How to find document boundaries inside a span. It is `None` if no setting needs them, or if the
    /// layout already cuts spans at them.
    pub inner_boundaries: Option<Boundaries>,
    /// The `bos_id` of a source that has no `eos_id`. Predicting it is the model's only way to end a
    /// document, so it is always kept as a target.
    pub stop_token: Option<u64>,
    pub has_mask: bool,
    pub document_rules: DocumentRules,
}

/// The parts of a source that are delivered as padding.
#[derive(Clone, Copy)]
pub(crate) struct Blanks<'a> {
    /// A sample that touches one of these shards is all padding.
    pub shards: &'a [u64],
    pub tokens: &'a BannedTokens,
}

/// The memory addresses that copying a span will read. Each is 0 if it is not known, and is only good for prefetching.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hints {
    pub tokens: usize,
    /// The size of the stored tokens.
    pub bytes: usize,
    pub flags: usize,
    /// Where the search for its documents begins in the shard's index.
    pub ends: usize,
}

impl SourceData {
    pub fn reader(&self) -> &Source {
        &self.reader
    }

    /// What the current config turns into padding.
    #[inline]
    pub fn blanks(&self) -> Blanks<'_> {
        Blanks { shards: &self.excluded, tokens: &self.banned }
    }

    /// The tokens of these `documents`. It is `None` if the documents cannot be numbered.
    pub fn tokens_of(&self, documents: &[u64]) -> Result<Option<BannedTokens>> {
        if documents.is_empty() {
            return Ok(Some(BannedTokens::default()));
        }
        let ends = self.documents().filter(|_| self.is_whole()).map(Documents::ends).transpose()?;
        Ok(ends.map(|ends| BannedTokens::new(documents, &ends, &self.range)))
    }

    /// Whether none of its shards is excluded.
    pub fn is_whole(&self) -> bool {
        !self.reader.shards().iter().any(ShardInfo::is_excluded)
    }

    /// The stored type. If the shards differ, this is the widest.
    #[inline]
    pub fn dtype(&self) -> Dtype {
        self.reader.dtype()
    }

    /// Finds the shard of `token`. The result saves that search in the methods below.
    #[inline(always)]
    pub fn locate(&self, token: u64) -> Place {
        self.access().place(self.range.start + token)
    }

    /// Where the CPU should prefetch before `len` tokens from `place` are copied.
    #[inline]
    pub fn hints(&self, place: Place, len: usize) -> Hints {
        let (tokens, bytes) = match self.mapped(place, len) {
            Some(piece) => (piece.bytes.as_ptr().addr(), piece.bytes.len()),
            None => (self.access().address(place), len * self.dtype().size()),
        };
        let flags = self.has_mask.then(|| self.mapped_flags(place, len)).flatten();
        let index = (self.inner_boundaries == Some(Boundaries::Index)).then(|| self.documents()).flatten();
        Hints {
            tokens,
            bytes,
            flags: flags.map_or(0, |flags| flags.as_ptr().addr()),
            ends: index.map_or(0, |index| index.address(place)),
        }
    }

    /// The stored bytes of `len` tokens, if they lie back to back in one mapped file.
    #[inline(always)]
    pub fn mapped(&self, place: Place, len: usize) -> Option<Piece<'_>> {
        self.access().mapped(place, len)
    }

    /// The mask of `len` tokens, if it is mapped and has a byte for each. Only zeros and ones are sure to be flags.
    #[inline(always)]
    pub fn mapped_flags(&self, place: Place, len: usize) -> Option<&[u8]> {
        self.access().mapped_flags(place, len)
    }

    /// The stored type and bytes of `len` tokens, if they lie in one shard that is mapped or in memory. A
    /// format that stores tokens in records gives one slice for each record.
    #[inline(always)]
    pub fn in_place(&self, place: Place, len: usize) -> Option<(Dtype, impl Iterator<Item = &[u8]>)> {
        self.access().in_place(place, len)
    }

    /// Calls `visit` with consecutive pieces of stored bytes that make up `len` tokens, wherever they lie.
    #[inline]
    pub fn for_each_piece(
        &self,
        place: Place,
        len: usize,
        scratch: &mut Scratch,
        visit: impl FnMut(Piece<'_>),
    ) -> Result<()> {
        Ok(self.access().visit(place, len, scratch, visit)?)
    }

    /// Fills `tokens` with the tokens from `start` on. This is the simple way to read, for queries.
    pub fn read(&self, start: u64, tokens: &mut [i64]) -> Result<()> {
        Ok(self.reader.read(self.range.start + start, tokens)?)
    }

    /// Fills `mask` for the tokens from `start` on, with 1 for a token that is trained on and else 0.
    #[inline]
    pub fn read_mask(&self, start: u64, mask: &mut [u8], scratch: &mut Scratch) -> Result<()> {
        Ok(self.access().read_mask(self.range.start + start, mask, scratch)?)
    }

    /// How the source marks document boundaries, if it does.
    pub fn boundaries(&self) -> Option<Boundaries> {
        self.documents().map(Documents::boundaries)
    }

    /// Overwrites `starts` with the document starts among `len` tokens from `place`, counted from there, but for one at
    /// the first token. The source must have an index of its documents.
    #[inline]
    pub fn starts_after(
        &self,
        place: Place,
        len: usize,
        starts: &mut Vec<u64>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        self.documents().map_or(Ok(()), |documents| Ok(documents.starts_after(place, len, starts, scratch)?))
    }

    /// The tokens in the whole source, inside the range or not.
    pub fn whole_token_count(&self) -> u64 {
        self.reader.token_count()
    }

    /// Whether reading `token` would wait for a disk or a network.
    pub fn is_cold(&self, token: u64) -> bool {
        self.access().is_cold(self.range.start + token)
    }

    /// Starts fetching `tokens`, and whatever else copying them will need, without waiting.
    pub fn read_ahead(&self, tokens: Range<u64>) {
        let tokens = self.in_whole_source(tokens);
        self.access().advise(tokens.clone());
        if self.inner_boundaries == Some(Boundaries::Index)
            && let Some(documents) = self.documents()
        {
            documents.advise(tokens);
        }
    }

    /// The error for the bad `value` that is stored at `token`. It names the file and the offset there.
    pub fn bad_token(&self, token: u64, value: i64, problem: String) -> Error {
        self.access().bad_token(self.locate(token), value, problem).into()
    }

    #[inline(always)]
    fn access(&self) -> TokenAccess<'_> {
        TokenAccess::of(&self.reader)
    }

    #[inline]
    fn documents(&self) -> Option<Documents<'_>> {
        Documents::of(&self.reader)
    }

    /// The part of some `tokens` of the whole source that lies in the range.
    pub fn in_range(&self, tokens: Range<u64>) -> Range<u64> {
        let offset = |token: u64| token.clamp(self.range.start, self.range.end) - self.range.start;
        offset(tokens.start)..offset(tokens.end)
    }

    #[inline]
    pub fn in_whole_source(&self, tokens: Range<u64>) -> Range<u64> {
        self.range.start + tokens.start..self.range.start + tokens.end
    }
}
