//! The layouts `documents` and `best-fit`, over an index of one word for each document.
//!
//! A document gives some full pieces of `seq_len`, a sample each, and perhaps a shorter *rest*. Rests that
//! share a sample are chained in file order, and the sample belongs to the first of them. A document's
//! word holds the samples that belong to earlier documents, and the distance to the next in its chain.

use std::ops::Range;

use checkpoint::state::Documents;
use shard_reader::{Store, Words};
use xxhash_rust::xxh3::Xxh3;

use super::{Last, Span, Usage, best_fit};
use crate::{Error, LongDocuments, Result};

/// `best-fit` packs this many non-empty documents at a time. Saved checkpoints rely on it.
const WINDOW: usize = 16_384;
/// The low bits of a word, for the distance. A window also ends before it would outgrow them.
const LINK_BITS: u32 = 16;
const LINK_MASK: u64 = (1 << LINK_BITS) - 1;
/// An index of fewer documents is quicker to build than to fetch from the cache.
const CACHED_FROM: usize = 1 << 16;

/// The first token at or after `token` that starts a document, or the end of the last.
pub(crate) fn document_start(ends: &[u64], token: u64) -> u64 {
    if token == 0 { 0 } else { ends.get(ends.partition_point(|&end| end < token)).copied().unwrap_or(token) }
}

/// The documents that start within `tokens`, and the empty ones at the source's end if `tokens` reaches it.
pub(crate) fn documents_in(ends: &[u64], tokens: &Range<u64>) -> Range<usize> {
    let before =
        |token| if token == 0 { 0 } else { ends.len().min(ends.partition_point(|&end| end < token) + 1) };
    before(tokens.start)..if ends.last().is_none_or(|&last| tokens.end >= last) {
        ends.len()
    } else {
        before(tokens.end)
    }
}

/// The documents inside a source's range, and how each is cut.
#[derive(Debug)]
struct Pieces {
    ends: Words,
    /// Which of `ends` are inside the range.
    kept: Range<usize>,
    /// The range's first token.
    base: u64,
    seq_len: u64,
    long: LongDocuments,
}

impl Pieces {
    fn ends(&self) -> &[u64] {
        &self.ends[self.kept.clone()]
    }

    #[inline]
    fn tokens(&self, document: usize) -> Range<u64> {
        let ends = self.ends();
        document.checked_sub(1).map_or(0, |before| ends[before] - self.base)..ends[document] - self.base
    }

    /// The number of full pieces, and the length of the rest.
    #[inline]
    fn cut(&self, document: usize) -> (u64, u64) {
        let tokens = self.tokens(document);
        match (tokens.end - tokens.start, self.long) {
            (len, _) if len < self.seq_len => (0, len),
            (len, LongDocuments::Split) => (len / self.seq_len, len % self.seq_len),
            (len, LongDocuments::Drop) if len > self.seq_len => (0, 0),
            _ => (1, 0),
        }
    }

    #[inline]
    fn span(&self, document: usize, piece: u64) -> Span {
        let tokens = self.tokens(document);
        let start = tokens.start + piece * self.seq_len;
        let last = match self.long {
            _ if tokens.end - start <= self.seq_len => Last::DocumentEnd,
            LongDocuments::Split => Last::Next,
            _ => Last::Cut,
        };
        Span { start, ids: (tokens.end - start).min(self.seq_len) as usize, last }
    }

    fn holding(&self, token: u64) -> usize {
        self.ends().partition_point(|&end| end - self.base <= token)
    }

    /// A word for each document, one for the end, and then the number of tokens kept.
    fn index(&self, share_rows: bool) -> Vec<u64> {
        let count = self.kept.len();
        let mut index = Vec::with_capacity(count + 2);
        let (mut samples, mut kept) = (0, 0);
        while index.len() < count {
            let first = index.len();
            let mut filled = 0;
            let window = (first..count.min(first + LINK_MASK as usize)).take_while(|&document| {
                filled += usize::from(!self.tokens(document).is_empty());
                filled <= WINDOW
            });
            let cuts: Vec<_> = window.map(|document| self.cut(document)).collect();
            let rests: Vec<u32> =
                cuts.iter().map(|&(_, rest)| rest as u32).filter(|&rest| rest > 0).collect();
            let rows = if share_rows {
                best_fit::pack(&rests, self.seq_len as u32)
            } else {
                (0..rests.len() as u32).collect()
            };

            let mut latest: Vec<Option<usize>> = vec![None; rows.len()];
            let mut rows = rows.into_iter();
            for (document, (full, rest)) in (first..).zip(cuts) {
                index.push(samples << LINK_BITS);
                samples += full;
                kept += full * self.seq_len + rest;
                if rest > 0 {
                    let row = rows.next().expect("each rest has a row");
                    match latest[row as usize].replace(document) {
                        Some(previous) => index[previous] |= (document - previous) as u64,
                        None => samples += 1,
                    }
                }
            }
        }
        index.extend([samples << LINK_BITS, kept]);
        index
    }

    /// Whether `index` gives every piece a place, in rows that are not too long.
    fn is_index(&self, index: &[u64]) -> bool {
        let Some((words, &end)) =
            index.split_last_chunk().filter(|(words, _)| words.len() == self.kept.len())
        else {
            return false;
        };
        // For each document that a chain has reached, the tokens before it in its row.
        let (mut filled, slot) = (vec![0u32; 1 << LINK_BITS], |document| document & LINK_MASK as usize);
        let (mut samples, mut kept) = (0, 0);
        for (document, word) in words.iter().enumerate() {
            let ((full, rest), next) = (self.cut(document), document + (word & LINK_MASK) as usize);
            let before = u64::from(std::mem::take(&mut filled[slot(document)]));
            let goes_on = next > document;
            if word >> LINK_BITS != samples
                || before + rest > self.seq_len
                || rest == 0 && (before > 0 || goes_on)
                || goes_on && (next >= words.len() || filled[slot(next)] > 0)
            {
                return false;
            }
            if goes_on {
                filled[slot(next)] = (before + rest) as u32;
            }
            samples += full + u64::from(rest > 0 && before == 0);
            kept += full * self.seq_len + rest;
        }
        end == [samples << LINK_BITS, kept]
    }
}

#[derive(Debug)]
pub(crate) struct Packing {
    pieces: Pieces,
    index: Words,
}

impl Packing {
    /// `tokens` starts and ends at document edges.
    pub fn new(
        ends: Words,
        tokens: &Range<u64>,
        seq_len: u64,
        long: LongDocuments,
        share_rows: bool,
        store: &Store,
    ) -> Result<Self> {
        let pieces = Pieces { kept: documents_in(&ends, tokens), ends, base: tokens.start, seq_len, long };
        if (tokens.end - tokens.start) / seq_len + pieces.kept.len() as u64 > u64::MAX >> LINK_BITS {
            return Err(Error::setting(
                "seq_len",
                "cuts the documents into more than 2^48 samples; raise it",
            ));
        }
        let index = if pieces.kept.len() < CACHED_FROM {
            pieces.index(share_rows).into()
        } else {
            // Keyed by everything that the index is made from, so that no entry can be stale.
            let mut key = Xxh3::new();
            key.update(format!("1 {} {seq_len} {long} {share_rows}", pieces.base).as_bytes());
            key.update(bytemuck::cast_slice(pieces.ends()));
            let is_sound = |index: &[u64]| pieces.is_index(index);
            store.checked_words("packing", key.digest128(), is_sound, || Ok(pieces.index(share_rows)))?
        };
        Ok(Self { pieces, index })
    }

    /// Leaves out empty documents, which not every format can store.
    pub fn fingerprint(&self) -> Documents {
        let (mut hash, mut count, mut ends) = (Xxh3::new(), 0, Vec::new());
        for first in (0..self.pieces.kept.len()).step_by(WINDOW) {
            let chunk = (first..self.pieces.kept.len().min(first + WINDOW))
                .map(|document| self.pieces.tokens(document));
            ends.clear();
            ends.extend(chunk.filter(|tokens| !tokens.is_empty()).map(|tokens| tokens.end));
            hash.update(bytemuck::cast_slice(&ends));
            count += ends.len() as u64;
        }
        Documents { count, hash: hash.digest() }
    }

    fn samples_before_document(&self, document: usize) -> u64 {
        self.index[document] >> LINK_BITS
    }

    fn next_in_row(&self, document: usize) -> Option<usize> {
        let distance = (self.index[document] & LINK_MASK) as usize;
        (distance > 0).then_some(document + distance)
    }

    pub fn samples(&self) -> u64 {
        self.samples_before_document(self.pieces.kept.len())
    }

    pub fn spans(&self, sample: u64, mut each: impl FnMut(Span)) {
        let mut document =
            self.index[..self.pieces.kept.len()].partition_point(|word| word >> LINK_BITS <= sample) - 1;
        let span = self.pieces.span(document, sample - self.samples_before_document(document));
        each(span);
        while let Some(next) = self.next_in_row(document).filter(|_| (span.ids as u64) < self.pieces.seq_len)
        {
            document = next;
            each(self.pieces.span(document, self.pieces.cut(document).0));
        }
    }

    pub fn samples_before(&self, token: u64) -> u64 {
        let document = self.pieces.holding(token);
        if document == self.pieces.kept.len() {
            return self.samples();
        }
        let pieces = (token - self.pieces.tokens(document).start).div_ceil(self.pieces.seq_len);
        (self.samples_before_document(document) + pieces).min(self.samples_before_document(document + 1))
    }

    /// The sample whose ids hold `token`, unless it was truncated or dropped.
    pub fn holding(&self, token: u64) -> Option<u64> {
        let mut document = self.pieces.holding(token);
        let piece = (token - self.pieces.tokens(document).start) / self.pieces.seq_len;
        let (full, rest) = self.pieces.cut(document);
        if piece < full {
            return Some(self.samples_before_document(document) + piece);
        }
        if rest == 0 {
            return None;
        }
        for earlier in (document.saturating_sub(LINK_MASK as usize)..document).rev() {
            if self.next_in_row(earlier) == Some(document) {
                document = earlier;
            }
        }
        Some(self.samples_before_document(document + 1) - 1)
    }

    pub fn usage(&self) -> Usage {
        let kept = self.index[self.index.len() - 1];
        Usage {
            ids: kept.into(),
            dropped: self.pieces.ends().last().map_or(0, |end| end - self.pieces.base) - kept,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_with_any_bit_changed_is_not_taken_for_one() {
        // Rests of 3, 1, 0, 2, 0 and 2 tokens, which fill two rows.
        let ends = Words::from(vec![3, 8, 8, 10, 14, 24]);
        let pieces = Pieces { kept: 0..6, ends, base: 0, seq_len: 4, long: LongDocuments::Split };
        for share_rows in [false, true] {
            let index = pieces.index(share_rows);
            assert!(pieces.is_index(&index) && !pieces.is_index(&index[1..]) && !pieces.is_index(&[]));
            for bit in 0..64 * index.len() {
                let mut changed = index.clone();
                changed[bit / 64] ^= 1 << (bit % 64);
                assert!(!pieces.is_index(&changed), "bit {bit}");
            }
        }
    }
}
