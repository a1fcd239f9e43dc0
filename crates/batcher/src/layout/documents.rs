//! The documents inside a source's range, and how each is cut into pieces that fit a row.
//!
//! Throughout, `ends` lists the offset just past each document of the whole source, in ascending order. An
//! empty document repeats the offset before it.

use std::ops::Range;

use shard_reader::internal::CachedArray;
use xxhash_rust::xxh3::Xxh3;

use crate::layout::{Span, SpanEnd};
use crate::settings::LongDocuments;

/// The first offset at or after `token` where a document starts, or where the last one ends.
pub(crate) fn next_document_start(ends: &[u64], token: u64) -> u64 {
    if token == 0 {
        return 0;
    }
    ends.get(ends.partition_point(|&end| end < token)).copied().unwrap_or(token)
}

/// The documents that start within `tokens`. If `tokens` reaches the end of the source, that includes any
/// empty documents there.
pub(crate) fn documents_in(ends: &[u64], tokens: &Range<u64>) -> Range<usize> {
    let starting_before = |token| match token {
        0 => 0,
        _ => (ends.partition_point(|&end| end < token) + 1).min(ends.len()),
    };
    let reaches_the_end = ends.last().is_none_or(|&last| tokens.end >= last);
    let end = if reaches_the_end { ends.len() } else { starting_before(tokens.end) };
    starting_before(tokens.start)..end
}

/// Identifies where a source's documents end, so that a resume notices if they have changed.
///
/// It leaves out empty documents, because not every format can store them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DocumentsFingerprint {
    pub count: u64,
    pub hash: u64,
}

/// How one document is cut.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    /// The number of pieces of exactly `seq_len` tokens.
    pub full: u64,
    /// The length of the shorter piece after them, or 0 if there is none.
    pub remainder: u64,
}

/// The documents inside a source's range, numbered from 0.
#[derive(Debug)]
pub(crate) struct Documents {
    all_ends: CachedArray,
    /// The part of `all_ends` that is inside the range.
    in_range: Range<usize>,
    /// The offset of the range in the whole source.
    base: u64,
    pub(super) seq_len: u64,
    long_documents: LongDocuments,
}

impl Documents {
    /// `tokens` is the source's range, and must start and end at document boundaries.
    pub fn new(ends: CachedArray, tokens: &Range<u64>, seq_len: u64, long_documents: LongDocuments) -> Self {
        Self {
            in_range: documents_in(&ends, tokens),
            all_ends: ends,
            base: tokens.start,
            seq_len,
            long_documents,
        }
    }

    #[inline]
    fn ends(&self) -> &[u64] {
        &self.all_ends[self.in_range.clone()]
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.in_range.len()
    }

    pub(super) fn token_count(&self) -> u64 {
        self.ends().last().map_or(0, |end| end - self.base)
    }

    #[inline]
    pub(super) fn tokens(&self, document: usize) -> Range<u64> {
        let ends = self.ends();
        let start = document.checked_sub(1).map_or(0, |previous| ends[previous] - self.base);
        start..ends[document] - self.base
    }

    #[inline]
    pub(super) fn pieces(&self, document: usize) -> Pieces {
        let tokens = self.tokens(document);
        let len = tokens.end - tokens.start;
        match self.long_documents {
            _ if len < self.seq_len => Pieces { full: 0, remainder: len },
            LongDocuments::Split => Pieces { full: len / self.seq_len, remainder: len % self.seq_len },
            LongDocuments::Drop if len > self.seq_len => Pieces { full: 0, remainder: 0 },
            LongDocuments::Drop | LongDocuments::Truncate => Pieces { full: 1, remainder: 0 },
        }
    }

    /// Piece number `piece` of `document`. The remainder comes after the full pieces.
    #[inline]
    pub(super) fn span(&self, document: usize, piece: u64) -> Span {
        let tokens = self.tokens(document);
        let start = tokens.start + piece * self.seq_len;
        let left = tokens.end - start;
        let end = match self.long_documents {
            _ if left <= self.seq_len => SpanEnd::DocumentEnd,
            LongDocuments::Split => SpanEnd::Continues,
            LongDocuments::Drop | LongDocuments::Truncate => SpanEnd::Truncated,
        };
        Span { start, ids: left.min(self.seq_len) as usize, end }
    }

    /// The document that holds `token`, or the number of documents if it lies past them all.
    pub(super) fn holding(&self, token: u64) -> usize {
        self.ends().partition_point(|&end| end - self.base <= token)
    }

    /// A hash of everything that the index is made from, so that a cached index is never out of date.
    pub(super) fn cache_key(&self, share_rows: bool) -> u128 {
        let mut key = Xxh3::new();
        // The leading 1 is the version of the index's format.
        key.update(
            format!("1 {} {} {} {share_rows}", self.base, self.seq_len, self.long_documents).as_bytes(),
        );
        key.update(bytemuck::cast_slice(self.ends()));
        key.digest128()
    }

    pub fn fingerprint(&self) -> DocumentsFingerprint {
        /// Hashing many ends in one call is much faster than hashing them one by one.
        const CHUNK: usize = 16_384;
        let mut hash = Xxh3::new();
        let mut count = 0;
        let mut ends = Vec::new();
        for first in (0..self.count()).step_by(CHUNK) {
            let chunk = (first..self.count().min(first + CHUNK)).map(|document| self.tokens(document));
            ends.clear();
            ends.extend(chunk.filter(|tokens| !tokens.is_empty()).map(|tokens| tokens.end));
            hash.update(bytemuck::cast_slice(&ends));
            count += ends.len() as u64;
        }
        DocumentsFingerprint { count, hash: hash.digest() }
    }
}
