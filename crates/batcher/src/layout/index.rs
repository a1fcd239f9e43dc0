//! The layouts `documents` and `best-fit`, and the index that finds the pieces of a sample.
//!
//! A document is cut into full pieces of `seq_len` tokens, and perhaps a shorter remainder. Each full piece
//! is a sample. Under `documents` each remainder is a sample too. Under `best-fit` several remainders share
//! a sample, in file order, and that sample counts as starting in the first of their documents.
//!
//! The index has one `u64` for each document. The high 48 bits count the samples that start in earlier
//! documents. The low 16 say how many documents ahead the next one in the same row is, or are 0 if there is
//! none. Two more entries follow: the number of samples, in the high 48 bits, and the number of tokens kept.
//!
//! # Example
//!
//! With `seq_len = 4`, `best-fit` puts the remainders of documents 0 and 1 into one row, and those of 3 and
//! 5 into another:
//!
//! ```text
//! document                  0  1  2  3  4   5
//! length                    3  5  0  2  4  10
//! full pieces               0  1  0  0  1   2
//! remainder                 3  1  0  2  0   2
//! index: samples before     0  1  2  2  3   4     6 samples in all
//! index: distance to next   1  0  0  2  0   0
//! ```
//!
//! To find sample 2, search for the last document with at most 2 samples before it. That is document 3. It
//! has no full piece, so the sample begins with its remainder, tokens `8..10`. The distance of 2 leads on to
//! the remainder of document 5, tokens `22..24`, whose distance of 0 ends the sample.

use std::ops::Range;

use shard_reader::Store;
use shard_reader::internal::CachedArray;

use crate::error::{Error, Result};
use crate::layout::documents::{Documents, Pieces};
use crate::layout::{Span, Usage, best_fit};

/// `best-fit` packs a window of this many non-empty documents at a time. Saved checkpoints rely on it.
const WINDOW_DOCUMENTS: usize = 16_384;
const DISTANCE_BITS: u32 = 16;
/// A window also ends early if, with its empty documents, it would be longer than this.
const MAX_DISTANCE: usize = (1 << DISTANCE_BITS) - 1;
/// An index of fewer documents is quicker to build than to load from the cache.
const MIN_CACHED_DOCUMENTS: usize = 1 << 16;

#[inline]
fn samples_before(entry: u64) -> u64 {
    entry >> DISTANCE_BITS
}

#[inline]
fn distance(entry: u64) -> usize {
    entry as usize & MAX_DISTANCE
}

/// A sample's number in its source, and the document in which it starts once that has been found.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(super) number: u64,
    document: usize,
}

impl Sample {
    #[inline]
    pub fn new(number: u64) -> Self {
        Self { number, document: 0 }
    }
}

/// Gives each sample the last document in its own `entries` that has no more samples before it than its number.
///
/// Each search tries the bits of the document's number from the highest down, which needs no branch.
pub(super) fn search_together(entries: &[&[u64]], samples: &mut [Sample]) {
    let Some(highest_bit) = entries.iter().map(|entries| entries.len()).max().and_then(usize::checked_ilog2)
    else {
        return;
    };
    for bit in (0..=highest_bit).rev() {
        for (entries, sample) in entries.iter().zip(&mut *samples) {
            let Some(last) = entries.len().checked_sub(1) else { continue };
            let tried = last.min(sample.document + (1 << bit));
            let is_not_past = samples_before(entries[tried]) <= sample.number;
            sample.document = std::hint::select_unpredictable(is_not_past, tried, sample.document);
        }
    }
}

/// The samples of a source under the layout `documents` or `best-fit`.
#[derive(Debug)]
pub(crate) struct DocumentSamples {
    pub documents: Documents,
    index: CachedArray,
}

impl DocumentSamples {
    /// Builds the index, or loads it from the cache. `share_rows` is true for `best-fit`.
    pub fn new(documents: Documents, share_rows: bool, store: &Store) -> Result<Self> {
        let most_samples = documents.token_count() / documents.seq_len + documents.count() as u64;
        if most_samples > samples_before(u64::MAX) {
            return Err(Error::setting(
                "seq_len",
                "cuts the documents into more than 2^48 samples; raise it",
            ));
        }
        let index = if documents.count() < MIN_CACHED_DOCUMENTS {
            build(&documents, share_rows).into()
        } else {
            store.cached_array(
                "packing",
                documents.cache_key(share_rows),
                |index| is_valid(&documents, index),
                || Ok(build(&documents, share_rows)),
            )?
        };
        Ok(Self { documents, index })
    }

    #[inline]
    fn samples_before_document(&self, document: usize) -> u64 {
        samples_before(self.index[document])
    }

    #[inline]
    fn next_in_row(&self, document: usize) -> Option<usize> {
        let distance = distance(self.index[document]);
        (distance > 0).then_some(document + distance)
    }

    pub fn count(&self) -> u64 {
        self.samples_before_document(self.documents.count())
    }

    /// The index's entry for each document.
    #[inline]
    pub(super) fn entries(&self) -> &[u64] {
        &self.index[..self.documents.count()]
    }

    #[inline]
    pub(super) fn for_each_span(&self, sample: Sample, mut visit: impl FnMut(Span)) {
        let mut document = sample.document;
        let first = self.documents.span(document, sample.number - self.samples_before_document(document));
        visit(first);
        if first.ids as u64 == self.documents.seq_len {
            // This is a full piece. The document's distance belongs to its remainder, in another sample.
            return;
        }
        while let Some(next) = self.next_in_row(document) {
            document = next;
            visit(self.documents.span(document, self.documents.pieces(document).full));
        }
    }

    pub fn count_before(&self, token: u64) -> u64 {
        let document = self.documents.holding(token);
        if document == self.documents.count() {
            return self.count();
        }
        let pieces_before = (token - self.documents.tokens(document).start).div_ceil(self.documents.seq_len);
        (self.samples_before_document(document) + pieces_before)
            .min(self.samples_before_document(document + 1))
    }

    /// The sample that has `token` as an id, or `None` if the token was truncated or dropped.
    pub fn holding(&self, token: u64) -> Option<u64> {
        let document = self.documents.holding(token);
        let piece = (token - self.documents.tokens(document).start) / self.documents.seq_len;
        let Pieces { full, remainder } = self.documents.pieces(document);
        if piece < full {
            return Some(self.samples_before_document(document) + piece);
        }
        if remainder == 0 {
            return None;
        }
        // Distances only lead forward, so scan backward for the first document of the row.
        let mut first = document;
        for earlier in (document.saturating_sub(MAX_DISTANCE)..document).rev() {
            if self.next_in_row(earlier) == Some(first) {
                first = earlier;
            }
        }
        // A remainder's sample is the last that starts in its document.
        Some(self.samples_before_document(first + 1) - 1)
    }

    pub fn usage(&self) -> Usage {
        let kept_tokens = self.index[self.index.len() - 1];
        Usage { ids: kept_tokens.into(), dropped_tokens: self.documents.token_count() - kept_tokens }
    }
}

fn build(documents: &Documents, share_rows: bool) -> Vec<u64> {
    let mut index = Vec::with_capacity(documents.count() + 2);
    let (mut samples, mut kept_tokens) = (0, 0);
    while index.len() < documents.count() {
        let window = window_from(documents, index.len());
        let pieces: Vec<_> = window.clone().map(|document| documents.pieces(document)).collect();
        let remainders: Vec<_> =
            pieces.iter().map(|pieces| pieces.remainder as u32).filter(|&len| len > 0).collect();
        let rows = if share_rows {
            best_fit::pack(&remainders, documents.seq_len as u32)
        } else {
            (0..remainders.len() as u32).collect()
        };

        let mut last_document_of_row: Vec<Option<usize>> = vec![None; rows.len()];
        let mut rows = rows.into_iter();
        for (document, Pieces { full, remainder }) in window.zip(pieces) {
            index.push(samples << DISTANCE_BITS);
            samples += full;
            kept_tokens += full * documents.seq_len + remainder;
            if remainder > 0 {
                let row = rows.next().expect("each remainder has a row");
                match last_document_of_row[row as usize].replace(document) {
                    Some(previous) => index[previous] |= (document - previous) as u64,
                    None => samples += 1,
                }
            }
        }
    }
    index.extend([samples << DISTANCE_BITS, kept_tokens]);
    index
}

/// The documents from `first` on that are packed together.
fn window_from(documents: &Documents, first: usize) -> Range<usize> {
    let limit = documents.count().min(first + MAX_DISTANCE);
    let mut non_empty = (first..limit).filter(|&document| !documents.tokens(document).is_empty());
    first..non_empty.nth(WINDOW_DOCUMENTS).unwrap_or(limit)
}

/// Whether an index from the cache puts every piece into exactly one row, and makes no row too long.
fn is_valid(documents: &Documents, index: &[u64]) -> bool {
    let Some((entries, &totals)) = index.split_last_chunk() else { return false };
    if entries.len() != documents.count() {
        return false;
    }
    // For each document ahead that a distance has led to, the tokens before it in its row. Distances are
    // short, so a ring buffer is enough.
    let mut tokens_before = vec![0u32; MAX_DISTANCE + 1];
    let (mut samples, mut kept_tokens) = (0, 0);
    for (document, &entry) in entries.iter().enumerate() {
        let Pieces { full, remainder } = documents.pieces(document);
        let before = u64::from(std::mem::take(&mut tokens_before[document & MAX_DISTANCE]));
        let shares_a_row = before > 0 || distance(entry) > 0;
        if samples_before(entry) != samples
            || before + remainder > documents.seq_len
            || (shares_a_row && remainder == 0)
        {
            return false;
        }
        if distance(entry) > 0 {
            let next = document + distance(entry);
            if next >= entries.len() || tokens_before[next & MAX_DISTANCE] > 0 {
                return false;
            }
            tokens_before[next & MAX_DISTANCE] = (before + remainder) as u32;
        }
        samples += full + u64::from(remainder > 0 && before == 0);
        kept_tokens += full * documents.seq_len + remainder;
    }
    totals == [samples << DISTANCE_BITS, kept_tokens]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::ResolvedLayout;
    use crate::settings::LongDocuments;

    fn example() -> Documents {
        Documents::new(vec![3, 8, 8, 10, 14, 24].into(), &(0..24), 4, LongDocuments::Split)
    }

    #[test]
    fn the_example_in_the_module_docs_holds() {
        let index = build(&example(), true);
        let entries: Vec<_> =
            index[..6].iter().map(|&entry| (samples_before(entry), distance(entry))).collect();
        assert_eq!(entries, [(0, 1), (1, 0), (2, 0), (2, 2), (3, 0), (4, 0)]);

        let samples =
            ResolvedLayout::Documents(DocumentSamples { documents: example(), index: index.into() });
        let mut spans = Vec::new();
        samples.for_each_span(2, |span| spans.push(span.tokens()));
        assert_eq!((samples.sample_count(), spans), (6, vec![8..10, 22..24]));
    }

    #[test]
    fn an_index_with_any_bit_changed_is_not_taken_for_one() {
        let documents = example();
        for share_rows in [false, true] {
            let index = build(&documents, share_rows);
            assert!(is_valid(&documents, &index));
            assert!(!is_valid(&documents, &index[1..]) && !is_valid(&documents, &[]));
            for bit in 0..64 * index.len() {
                let mut changed = index.clone();
                changed[bit / 64] ^= 1 << (bit % 64);
                assert!(!is_valid(&documents, &changed), "bit {bit}");
            }
        }
    }
}
