//! `exclude_documents`: which documents were banned when, and which tokens that turns into padding.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use shard_reader::internal::prefetch;
use xxhash_rust::xxh3::xxh3_64;

use crate::layout::{Span, SpanEnd};

/// A change of a source's `exclude_documents`, from `step` on. Both lists are in rising order.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BanChange {
    pub step: u64,
    pub added: Arc<[u64]>,
    pub removed: Arc<[u64]>,
}

/// Every such change of one source, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BanHistory(pub Vec<BanChange>);

impl BanHistory {
    /// The changes up to `step`.
    pub fn until(&self, step: u64) -> &[BanChange] {
        &self.0[..self.0.partition_point(|change| change.step <= step)]
    }

    /// The documents that are banned at `step`, in rising order.
    pub fn at(&self, step: u64) -> Vec<u64> {
        let mut banned = BTreeSet::new();
        for change in self.until(step) {
            banned.append(&mut change.added.iter().copied().collect());
            change.removed.iter().for_each(|document| _ = banned.remove(document));
        }
        banned.into_iter().collect()
    }

    /// The same history before `step`, and from there on the documents `banned`, which must be in rising order.
    pub fn continued(&self, step: u64, banned: &[u64]) -> Self {
        let mut history = Self(self.0.iter().filter(|change| change.step < step).cloned().collect());
        let before = history.at(step);
        let only_in = |list: &[u64], other: &[u64]| {
            list.iter().copied().filter(|document| other.binary_search(document).is_err()).collect()
        };
        if before != banned {
            history.0.push(BanChange {
                step,
                added: only_in(banned, &before),
                removed: only_in(&before, banned),
            });
        }
        history
    }
}

/// The tokens of some documents, as offsets in their source's range.
#[derive(Clone, Debug, Default)]
pub(crate) struct BannedTokens {
    /// In order, and none is empty.
    ranges: Vec<Range<u64>>,
    /// The tokens are divided into buckets of 2^`bucket_bits`, about one for each range. For each bucket, this has the
    /// first range that ends after its start. A search of all ranges would miss the CPU's cache at every step.
    first_in_bucket: Vec<usize>,
    bucket_bits: u32,
}

impl BannedTokens {
    /// `ends` has the end of every document of the source, and `range` is its range.
    pub(super) fn new(documents: &[u64], ends: &[u64], range: &Range<u64>) -> Self {
        let end_of = |document: u64| ends.get(document as usize).copied().unwrap_or(u64::MAX);
        let offset = |token: u64| token.clamp(range.start, range.end) - range.start;
        let tokens =
            |&document: &u64| offset(document.checked_sub(1).map_or(0, end_of))..offset(end_of(document));
        let ranges: Vec<_> = documents.iter().map(tokens).filter(|tokens| !tokens.is_empty()).collect();

        let len = range.end - range.start;
        let bucket_bits = (len / (ranges.len() as u64 + 1)).max(1).ilog2();
        let first = |bucket: u64| ranges.partition_point(|range| range.end <= bucket << bucket_bits);
        Self { first_in_bucket: (0..(len >> bucket_bits) + 2).map(first).collect(), ranges, bucket_bits }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Differs if other tokens are banned. It is 0 if none is.
    pub fn hash(&self) -> u64 {
        let edges: Vec<_> = self.ranges.iter().map(|range| [range.start, range.end]).collect();
        if edges.is_empty() { 0 } else { xxh3_64(bytemuck::cast_slice(&edges)) }
    }

    /// The ranges that end after `token`.
    #[inline]
    fn ending_after(&self, token: u64) -> &[Range<u64>] {
        let bucket = (token >> self.bucket_bits) as usize;
        let Some(&[first, last]) = self.first_in_bucket.get(bucket..bucket + 2) else { return &[] };
        &self.ranges[first + self.ranges[first..last].partition_point(|range| range.end <= token)..]
    }

    /// Asks the CPU for what a search at `token` will read.
    #[inline]
    pub fn prefetch(&self, token: u64) {
        if let Some(&first) = self.first_in_bucket.get((token >> self.bucket_bits) as usize) {
            let address = self.ranges.as_ptr().wrapping_add(first).addr();
            [address, address + 2 * size_of::<Range<u64>>()].into_iter().for_each(prefetch);
        }
    }

    pub fn holds(&self, token: u64) -> bool {
        self.ending_after(token).first().is_some_and(|range| range.start <= token)
    }

    /// Calls `visit` with each part of `span` that is not banned, and with the index in `span` of the part's first id.
    /// A banned token is not a target either.
    #[inline]
    pub(super) fn for_each_part(&self, span: Span, mut visit: impl FnMut(usize, Span)) {
        let (tokens, mut from) = (span.tokens(), 0);
        for banned in self.ending_after(tokens.start).iter().take_while(|banned| banned.start < tokens.end) {
            let to = banned.start.saturating_sub(tokens.start) as usize;
            if from < to {
                visit(from, Span { end: SpanEnd::Truncated, ..span.part(from..to) });
            }
            from = (banned.end.min(tokens.end) - tokens.start) as usize;
        }
        if from < span.ids {
            visit(from, span.part(from..span.ids));
        }
    }
}
