//! The unit that samples are made of.

use std::ops::Range;

/// Consecutive tokens of a source that become consecutive ids of a sample.
///
/// The target of each id is the token after it. For the last id, `end` says whether that token is used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    /// The offset of the first token.
    pub start: u64,
    /// The number of ids.
    pub ids: usize,
    pub end: SpanEnd,
}

/// What follows the last id of a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SpanEnd {
    /// The text goes on, and the next token is the last target.
    Continues,
    /// The data ends here, a long document was truncated, or a banned one begins. The last target is ignored.
    Truncated,
    /// A document ends here. The last target is ignored, unless the source has a stop token.
    DocumentEnd,
}

impl Span {
    /// How many tokens are read for it.
    #[inline]
    pub fn token_count(&self) -> usize {
        self.ids + usize::from(self.end == SpanEnd::Continues)
    }

    /// The tokens that are read for it.
    #[inline]
    pub fn tokens(&self) -> Range<u64> {
        self.start..self.start + self.token_count() as u64
    }

    /// The span of its ids with the indexes `ids`, which must not be empty. Each keeps its target.
    #[inline]
    pub fn part(self, ids: Range<usize>) -> Self {
        let end = if ids.end < self.ids { SpanEnd::Continues } else { self.end };
        Self { start: self.start + ids.start as u64, ids: ids.len(), end }
    }
}
