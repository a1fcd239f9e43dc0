//! How workers read a source's tokens and mask.

use std::ops::Range;

use super::Source;
use crate::column::{Piece, Scratch};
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
    #[inline]
    pub fn place(self, token: u64) -> Place {
        assert!(token < self.source.count, "the token lies past the end of the source");
        let run = self.source.shard_table.find(token);
        Place { shard: run.value as usize, offset: token - run.start }
    }

    /// The address of that token if it is mapped now or in memory, else 0. Good only as a prefetch hint.
    #[inline]
    pub fn address(self, place: Place) -> usize {
        let spec = self.source.specs.get(place.shard).filter(|spec| place.offset < spec.count);
        spec.map_or(0, |spec| spec.tokens.address(place.offset))
    }

    /// The type and the bytes of `len` tokens from `place`, record by record, if they lie in one shard that
    /// is in memory or mapped. Otherwise they have to be [visited](Self::visit).
    #[inline(always)]
    pub fn in_place(
        self,
        place: Place,
        len: usize,
        scratch: &'a Scratch,
    ) -> Option<(Dtype, impl Iterator<Item = &'a [u8]>)> {
        let spec = self
            .source
            .specs
            .get(place.shard)
            .filter(|spec| len > 0 && place.offset + len as u64 <= spec.count)?;
        Some((spec.tokens.dtype, spec.tokens.in_place(place.offset, len, scratch)?))
    }

    /// Calls `f` with consecutive pieces that cover `len` tokens from `place`, across shards and records.
    ///
    /// Contiguous tokens come as one piece, and an excluded shard is an error. While all the files of the store
    /// fit `max_open_shards`, reading a mapped one takes no lock and allocates nothing.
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
        let (spec, files, len) = (&self.source.specs[shard], &self.source.files, out.len());
        let Some(mask) = &spec.mask else {
            out.fill(1);
            return if spec.is_hole() {
                Err(Error::Excluded { path: self.source.shards[shard].to_string() })
            } else {
                Ok(())
            };
        };
        if mask.kind.takes_flags() && mask.values.dtype.size() == 1 {
            let mut done = 0;
            mask.values.visit(files, at, len, scratch, &mut |piece| {
                out[done..][..piece.bytes.len()].copy_from_slice(piece.bytes);
                done += piece.bytes.len();
            })?;
            // A mask of bytes that are all 0 or 1 is the answer as it is.
            if out.iter().fold(0, |all, flag| all | flag) <= 1 {
                return Ok(());
            }
        }
        let (mut values, mut ids) =
            (std::mem::take(&mut scratch.mask_values), std::mem::take(&mut scratch.mask_ids));
        values.resize(len, 0);
        mask.values.read(files, at, &mut values, scratch)?;
        ids.resize(if mask.kind.needs_ids(&values) { len } else { 0 }, 0);
        if !ids.is_empty() {
            spec.tokens.read(files, at, &mut ids, scratch)?;
        }
        let result = mask.kind.to_flags(&values, &ids, at, out);
        (scratch.mask_values, scratch.mask_ids) = (values, ids);
        result.map_err(|problem| Error::unusable(&self.source.shards[shard], problem))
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
            if let Some(mask) = &spec.mask {
                mask.values.advise(&self.source.files, part);
            }
        }
    }
}
