//! The layouts `packed` and `rows`, in which samples start at regular intervals.

use std::ops::Range;

use crate::layout::{Span, SpanEnd, Usage};
use crate::settings::Tail;

/// Sample `k` starts at token `k × stride`, and reads `ids + 1` tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StridedSamples {
    /// The tokens in the source's range.
    tokens: u64,
    stride: u64,
    /// The ids in a whole sample.
    ids: u64,
    count: u64,
}

impl StridedSamples {
    /// With `tail = "pad"`, the tokens after the last whole sample make one more, if they hold a target.
    pub fn packed(tokens: u64, stride: u64, sample_len: usize, tail: Tail) -> Self {
        let ids = sample_len as u64;
        let whole = tokens.checked_sub(ids + 1).map_or(0, |spare| spare / stride + 1);
        let covered = whole.checked_sub(1).map_or(0, |last| last * stride + ids + 1);
        let has_partial = tail == Tail::Pad && covered < tokens && whole * stride + 1 < tokens;
        Self { tokens, stride, ids, count: whole + u64::from(has_partial) }
    }

    /// `tokens` must be a whole number of rows. A row that is too long for `sample_len` is truncated.
    pub fn rows(tokens: u64, row_len: u64, sample_len: usize) -> Self {
        // A row of one token has no target.
        let count = if row_len > 1 { tokens / row_len } else { 0 };
        Self { tokens, stride: row_len, ids: (row_len - 1).min(sample_len as u64), count }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub fn span(&self, sample: u64) -> Span {
        let start = sample * self.stride;
        let left = self.tokens - start;
        Span {
            start,
            ids: left.min(self.ids) as usize,
            end: if left > self.ids { SpanEnd::Continues } else { SpanEnd::Truncated },
        }
    }

    pub fn count_before(&self, token: u64) -> u64 {
        token.div_ceil(self.stride).min(self.count)
    }

    pub fn holding(&self, token: u64) -> Range<u64> {
        let as_id = self.reaching(token, self.ids);
        if as_id.is_empty() { self.reaching(token, self.ids + 1) } else { as_id }
    }

    /// The samples that read any of `tokens`, which must not be empty.
    pub fn reading(&self, tokens: Range<u64>) -> Range<u64> {
        self.reaching(tokens.start, self.ids + 1).start..self.reaching(tokens.end - 1, self.ids + 1).end
    }

    /// The samples that have `token` among their first `reach` tokens.
    fn reaching(&self, token: u64, reach: u64) -> Range<u64> {
        let first = (token + 1).saturating_sub(reach).div_ceil(self.stride);
        first..(token / self.stride + 1).min(self.count)
    }

    pub fn usage(&self) -> Usage {
        let before_last = self.count - 1;
        let last = self.span(before_last);
        let between_samples = before_last * self.stride.saturating_sub(self.ids + 1);
        Usage {
            ids: u128::from(before_last) * u128::from(self.ids) + last.ids as u128,
            dropped_tokens: between_samples + (self.tokens - last.tokens().end),
        }
    }
}
