//! The documents inside a source's range, and how each is cut into pieces that fit a row.

use std::ops::Range;

use shard_reader::internal::{DocumentEnds, prefetch};

use crate::layout::{Span, SpanEnd};
use crate::settings::{DocumentRules, LongDocuments};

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
    /// The number of pieces of exactly `sample_len` tokens.
    pub full: u64,
    /// The length of the shorter piece after them, or 0 if there is none.
    pub remainder: u64,
}

/// The documents inside a source's range, numbered from 0.
#[derive(Debug)]
pub(crate) struct Documents {
    /// They count from the start of the whole source.
    pub(super) ends: DocumentEnds,
    /// The offset of the range in the whole source.
    base: u64,
    pub(super) sample_len: u64,
    pub(super) rules: DocumentRules,
}

impl Documents {
    pub fn new(ends: DocumentEnds, sample_len: u64, rules: DocumentRules) -> Self {
        Self { base: ends.tokens().start, ends, sample_len, rules }
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn token_count(&self) -> u64 {
        self.ends.tokens().end - self.base
    }

    #[inline]
    pub(super) fn tokens(&self, document: usize) -> Range<u64> {
        let ends = &*self.ends;
        let start = document.checked_sub(1).map_or(0, |previous| ends[previous] - self.base);
        start..ends[document] - self.base
    }

    /// Asks the CPU for the two ends that [`tokens`](Self::tokens) will read.
    #[inline(always)]
    pub(super) fn prefetch(&self, document: usize) {
        let end = self.ends.as_ptr().wrapping_add(document);
        [end.wrapping_sub(1), end].into_iter().for_each(|end| prefetch(end.addr()));
    }

    /// All the ends that the tokens of `documents` follow from.
    pub(super) fn ends_around(&self, documents: &Range<usize>) -> &[u64] {
        &self.ends[documents.start.saturating_sub(1)..documents.end]
    }

    #[inline]
    pub(super) fn pieces(&self, document: usize) -> Pieces {
        let tokens = self.tokens(document);
        let len = tokens.end - tokens.start;
        match self.rules.long_documents {
            _ if len < self.sample_len => Pieces { full: 0, remainder: len },
            LongDocuments::Split => Pieces { full: len / self.sample_len, remainder: len % self.sample_len },
            LongDocuments::Drop if len > self.sample_len => Pieces { full: 0, remainder: 0 },
            LongDocuments::Drop | LongDocuments::Truncate => Pieces { full: 1, remainder: 0 },
        }
    }

    /// Piece number `piece` of `document`. The remainder comes after the full pieces.
    #[inline]
    pub(super) fn span(&self, document: usize, piece: u64) -> Span {
        let tokens = self.tokens(document);
        let start = tokens.start + piece * self.sample_len;
        let left = tokens.end - start;
        let end = match self.rules.long_documents {
            _ if left <= self.sample_len => SpanEnd::DocumentEnd,
            LongDocuments::Split => SpanEnd::Continues,
            LongDocuments::Drop | LongDocuments::Truncate => SpanEnd::Truncated,
        };
        Span { start, ids: left.min(self.sample_len) as usize, end }
    }

    /// The first document that ends past `token`, which must lie in the range.
    pub(super) fn holding(&self, token: u64) -> usize {
        self.ends.partition_point(|&end| end <= self.base + token).min(self.count() - 1)
    }

    pub fn fingerprint(&self) -> DocumentsFingerprint {
        let (count, hash) = self.ends.fingerprint();
        DocumentsFingerprint { count, hash }
    }
}
