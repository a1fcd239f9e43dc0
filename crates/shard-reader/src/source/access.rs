//! How workers read a source's tokens and mask.

use std::mem::take;
use std::ops::Range;

use super::Source;
use crate::column::{Piece, Scratch};
use crate::shard::MaskColumn;
use crate::types::{Dtype, Error, Result};

/// Where a token lies. A caller keeps it, so that the search for the shard is made only once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The index in [`Source::shards`].
    pub shard: usize,
    /// Tokens from the shard's start.
    pub offset: u64,
}

/// Reads the tokens and the mask of a source, with no copy where they are mapped.
#[derive(Clone, Copy, Debug)]
pub struct TokenAccess<'a> {
    source: &'a Source,
}

impl<'a> TokenAccess<'a> {
    /// This costs nothing.
    #[inline(always)]
    pub fn of(source: &'a Source) -> Self {
        Self { source }
    }

    /// Finds a token, in constant time on average. The answer is never an empty shard.
    ///
    /// # Panics
    /// If `token` is not below [`Source::token_count`].
    #[inline(always)]
    pub fn place(self, token: u64) -> Place {
        assert!(token < self.source.count, "the token lies past the end of the source");
        let run = self.source.shard_table.find(token);
        Place { shard: run.value as usize, offset: token - run.start }
    }

    /// The address of that token if it is mapped or in memory, else 0. Good only as a prefetch hint.
    #[inline]
    pub fn address(self, place: Place) -> usize {
        let spec = self.source.specs.get(place.shard).filter(|spec| place.offset < spec.count);
        spec.map_or(0, |spec| spec.tokens.address(place.offset))
    }

    /// The `len` tokens from `place`, if they lie back to back in one mapped file. This is the quickest way to
    /// them.
    #[inline(always)]
    pub fn mapped(self, place: Place, len: usize) -> Option<Piece<'a>> {
        let (bytes, dtype) = (self.source.mapped_tokens(place.shard)?, self.source.mapped.dtype);
        let bytes = bytes.get(place.offset as usize * dtype.size()..)?.get(..len * dtype.size())?;
        Some(Piece { bytes, dtype })
    }

    /// The mask of `len` tokens from `place`, if it lies in one mapped file and has a byte for each token. The bytes are
    /// not checked: if any is above 1, only [`read_mask`](Self::read_mask) can tell what they mean.
    #[inline(always)]
    pub fn mapped_flags(self, place: Place, len: usize) -> Option<&'a [u8]> {
        self.source.mapped_flags(place.shard)?.get(place.offset as usize..)?.get(..len)
    }

    /// The type and the bytes of `len` tokens from `place`, record by record, if they lie in one shard that
    /// is in memory or mapped. Otherwise they have to be [visited](Self::visit).
    #[inline(always)]
    pub fn in_place(self, place: Place, len: usize) -> Option<(Dtype, impl Iterator<Item = &'a [u8]>)> {
        let spec = self
            .source
            .specs
            .get(place.shard)
            .filter(|spec| len > 0 && place.offset + len as u64 <= spec.count)?;
        Some((spec.tokens.dtype, spec.tokens.in_place(place.offset, len)?))
    }

    /// Calls `f` with consecutive pieces that cover `len` tokens from `place`, across shards and records.
    ///
    /// Contiguous tokens come as one piece, and an excluded shard is an error. Reading a mapped file takes no lock
    /// and allocates nothing.
    #[inline]
    pub fn visit(
        self,
        place: Place,
        len: usize,
        scratch: &mut Scratch,
        mut f: impl FnMut(Piece<'_>),
    ) -> Result<()> {
        let (Place { mut shard, mut offset }, mut left) = (place, len as u64);
        while left > 0 {
            let Some(spec) = self.source.specs.get(shard) else { return Err(self.source.past_the_end()) };
            let count = spec.count.saturating_sub(offset).min(left);
            if count > 0 {
                spec.tokens.visit(&self.source.files, offset, count as usize, scratch, &mut f)?;
            }
            (shard, offset, left) = (shard + 1, offset.saturating_sub(spec.count), left - count);
        }
        Ok(())
    }

    /// Fills `out` with a flag for each token from `start` on: 1 if it is trained on, else 0.
    pub fn read_mask(self, start: u64, mut out: &mut [u8], scratch: &mut Scratch) -> Result<()> {
        for (shard, part) in self.source.parts(self.source.check_inside(start, out.len())?) {
            let (front, rest) = out.split_at_mut((part.end - part.start) as usize);
            self.read_shard_mask(shard, part.start, front, scratch)?;
            out = rest;
        }
        Ok(())
    }

    fn read_shard_mask(self, shard: usize, at: u64, out: &mut [u8], scratch: &mut Scratch) -> Result<()> {
        let (spec, info) = (&self.source.specs[shard], &self.source.shards[shard]);
        if spec.is_hole() {
            return Err(Error::Excluded { path: info.to_string() });
        }
        out.fill(1);
        for column in spec.mask.iter().flat_map(|mask| &mask.columns) {
            if !self.apply_bytes(column, at, out, scratch)? {
                let (mut values, mut ids) = (take(&mut scratch.mask_values), take(&mut scratch.mask_ids));
                values.resize(out.len(), 0);
                column.values.read(&self.source.files, at, &mut values, scratch)?;
                ids.resize(if column.kind.needs_ids(&values) { out.len() } else { 0 }, 0);
                if !ids.is_empty() {
                    spec.tokens.read(&self.source.files, at, &mut ids, scratch)?;
                }
                let applied = column.kind.apply(&values, &ids, at, out);
                (scratch.mask_values, scratch.mask_ids) = (values, ids);
                applied.map_err(|problem| Error::unusable(info, problem))?;
            }
        }
        Ok(())
    }

    /// The fast path for a mask of bytes that are all 0 or 1. Says whether the mask was of that kind.
    fn apply_bytes(
        self,
        column: &MaskColumn,
        at: u64,
        out: &mut [u8],
        scratch: &mut Scratch,
    ) -> Result<bool> {
        if !column.has_byte_flags() {
            return Ok(false);
        }
        let (mut done, mut all_bits) = (0, 0);
        column.values.visit(&self.source.files, at, out.len(), scratch, &mut |piece| {
            // This clears only the flags of zeros, which the slow path would clear too.
            for (flag, &byte) in out[done..].iter_mut().zip(piece.bytes) {
                *flag &= u8::from(byte != 0);
                all_bits |= byte;
            }
            done += piece.bytes.len();
        })?;
        Ok(all_bits <= 1)
    }

    /// The error for the bad `token` that was read at `place`. `problem` says what is wrong with it.
    pub fn bad_token(self, place: Place, token: i64, problem: String) -> Error {
        let (path, offset) = (self.source.shards[place.shard].to_string(), place.offset);
        match self.huge_token(place) {
            Some(stored) => Error::too_large(path, stored, Some(offset)),
            None => Error::Token { path, offset, token, problem },
        }
    }

    /// The true value of the token at `place`, if it is a `u64` so large that it is read as `i64::MAX`.
    pub(super) fn huge_token(self, place: Place) -> Option<u64> {
        let mut stored = None;
        let visited = self.visit(place, 1, &mut Scratch::default(), |piece| {
            stored = piece.dtype.first_too_large(piece.bytes)
        });
        visited.ok().and(stored)
    }

    /// Whether reading that token would wait for a disk or a network.
    pub fn is_cold(self, token: u64) -> bool {
        let mut parts = self.source.parts(token..token.saturating_add(1));
        parts.any(|(shard, part)| self.source.specs[shard].tokens.is_cold(&self.source.files, part.start))
    }

    /// Starts fetching exactly these tokens and their mask, without waiting. Ignores excluded shards and errors.
    pub fn advise(self, tokens: Range<u64>) {
        for (shard, part) in self.source.parts(tokens) {
            let spec = &self.source.specs[shard];
            spec.tokens.advise(&self.source.files, part.clone());
            for column in spec.mask.iter().flat_map(|mask| &mask.columns) {
                column.values.advise(&self.source.files, part.clone());
            }
        }
    }
}
