//! Document boundaries over a whole source, from its indexes or from its marker tokens.

use std::ops::Range;

use super::{Place, Source};
use crate::column::Scratch;
use crate::shard::{Boundaries, search_ends};
use crate::types::{PADDING, Result};

/// The documents of a source that has boundaries. An excluded shard counts as one document.
#[derive(Clone, Copy, Debug)]
pub struct Documents<'a> {
    pub(super) source: &'a Source,
    pub(super) boundaries: Boundaries,
}

impl<'a> Documents<'a> {
    /// `None` if the source has no index, no `eos_id` and no `bos_id`. They count in that order.
    #[inline]
    pub fn of(source: &'a Source) -> Option<Self> {
        let index = source.is_indexed.then_some(Boundaries::Index);
        let boundaries =
            index.or(source.eos_id().map(Boundaries::Eos)).or(source.bos_id().map(Boundaries::Bos))?;
        Some(Self { source, boundaries })
    }

    /// Where the boundaries come from.
    #[inline]
    pub fn boundaries(self) -> Boundaries {
        self.boundaries
    }

    /// Appends each distinct document start inside `tokens`, ascending, where the boundaries come from an
    /// index. It reads only the indexes of the shards touched.
    ///
    /// With marker tokens, apply [`Boundaries::starts_document`] to the tokens instead.
    pub fn indexed_starts(self, tokens: Range<u64>, out: &mut Vec<u64>, scratch: &mut Scratch) -> Result<()> {
        let source = self.source;
        let tokens = tokens.start..tokens.end.min(source.count);
        if tokens.is_empty() {
            return Ok(());
        }
        let mut last = None;
        let mut push = |start| {
            if tokens.contains(&start) && last.replace(start) != Some(start) {
                out.push(start);
            }
        };
        push(0);
        // A start is the end of the document before it, which may lie in the previous shard.
        for (shard, _) in source.parts(tokens.start.saturating_sub(1)..tokens.end) {
            let (info, spec) = (&source.shards[shard], &source.specs[shard]);
            if let Some(index) = &spec.index {
                let wanted = tokens.start.saturating_sub(info.start)..tokens.end - info.start;
                index
                    .within(&source.files, info, spec.count, wanted, scratch, |end| push(info.start + end))?;
            } else if spec.is_hole() {
                push(info.start);
                push(info.start + info.count);
            }
        }
        Ok(())
    }

    /// Overwrites `out` with the starts that the index has among `len` tokens from `place`, but for one at the first
    /// token. They count from that token.
    #[inline]
    pub fn starts_after(
        self,
        place: Place,
        len: usize,
        out: &mut Vec<u64>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (shard, wanted) = (&self.source.shards[place.shard], place.offset + 1..place.offset + len as u64);
        out.clear();
        let Some((ends, tokens)) = self.mapped_index(place).filter(|&(_, tokens)| wanted.end <= tokens)
        else {
            self.indexed_starts(shard.start + wanted.start..shard.start + wanted.end, out, scratch)?;
            out.iter_mut().for_each(|start| *start -= shard.start + place.offset);
            return Ok(());
        };
        let read = |at, out: &mut [i64]| {
            out.iter_mut().zip(&ends[at as usize..]).for_each(|(out, &end)| *out = i64::from_le_bytes(end));
            Ok(())
        };
        search_ends(shard, ends.len() as u64, tokens, wanted, read, |end| out.push(end - place.offset))?;
        out.dedup();
        Ok(())
    }

    /// The address where [`starts_after`](Self::starts_after) begins to search, or 0. Good only as a prefetch hint.
    #[inline]
    pub fn address(self, place: Place) -> usize {
        self.mapped_index(place).map_or(0, |(ends, tokens)| {
            ends.as_ptr().addr() + 8 * (ends.len() as f64 * place.offset as f64 / tokens as f64) as usize
        })
    }

    /// The ends of the documents in the shard of `place` and the number of its tokens, if both files are mapped.
    #[inline(always)]
    fn mapped_index(self, place: Place) -> Option<(&'a [[u8; 8]], u64)> {
        let (source, shard) = (self.source, place.shard);
        let ends = source.mapped_ends(shard)?;
        Some((ends, (source.mapped_tokens(shard)?.len() >> source.mapped.dtype.size().ilog2()) as u64))
    }

    /// The document starts inside `tokens`, whether from an index or from marker tokens. `tokens` must lie in
    /// `shard`, after its first token. Stored padding starts no document.
    pub(super) fn starts_in_shard(self, shard: usize, tokens: Range<u64>) -> Result<Vec<u64>> {
        let (info, spec, mut starts) = (&self.source.shards[shard], &self.source.specs[shard], Vec::new());
        if self.boundaries == Boundaries::Index {
            if let Some(index) = spec.index.as_ref().filter(|_| !tokens.is_empty()) {
                let wanted = tokens.start - info.start..tokens.end - info.start;
                index.within_once(info, spec.count, wanted, |end| starts.push(info.start + end))?;
            }
            starts.dedup();
            return Ok(starts);
        }
        let mut values = vec![0; (tokens.end - tokens.start) as usize + 1];
        spec.tokens.reader()?.read(tokens.start - 1 - info.start, &mut values)?;
        for (at, &[previous, token]) in tokens.zip(values.array_windows()) {
            if token != PADDING && self.boundaries.starts_document(previous, token) {
                starts.push(at);
            }
        }
        Ok(starts)
    }

    /// Whether the marker token is among `tokens`. The search stops at the first one. An excluded shard is taken to
    /// hold one.
    pub fn has_marker(self, tokens: Range<u64>) -> Result<bool> {
        let Some(marker) = self.boundaries.marker() else { return Ok(false) };
        for (shard, part) in self.source.parts(tokens) {
            let spec = &self.source.specs[shard];
            if spec.is_hole() {
                return Ok(true);
            }
            let (reader, mut at, mut values) = (spec.tokens.reader()?, part.start, Vec::new());
            while at < part.end {
                values.resize((at - part.start).clamp(256, 32 << 10).min(part.end - at) as usize, 0);
                reader.read(at, &mut values)?;
                if values.contains(&marker) {
                    return Ok(true);
                }
                at += values.len() as u64;
            }
        }
        Ok(false)
    }

    /// Starts fetching what [`indexed_starts`](Self::indexed_starts) will likely read for these tokens, where
    /// the index lies behind a URL. Its search would otherwise wait for the network at each step.
    pub fn advise(self, tokens: Range<u64>) {
        for (shard, part) in self.source.parts(tokens) {
            let spec = &self.source.specs[shard];
            if let Some(index) = &spec.index {
                index.advise(&self.source.files, part, spec.count);
            }
        }
    }
}
