//! The layouts `documents` and `best-fit`, and the index that finds the pieces of a sample.
//!
//! A document is cut into full pieces of `sample_len` tokens, and perhaps a shorter remainder. Each full piece
//! is a sample. Under `documents` each remainder is a sample too. Under `best-fit` several remainders share
//! a sample, in file order, and that sample counts as starting in the first of their documents.
//!
//! For each document, the index has the number of samples that start in earlier documents, and how many documents ahead
//! the next one in the same row is. `index_file` says how that is stored.
//!
//! # Example
//!
//! With `sample_len = 4`, `best-fit` puts the remainders of documents 0 and 1 into one row, and those of 2 and
//! 4 into another:
//!
//! ```text
//! document                  0  1  2  3   4
//! length                    3  5  2  4  10
//! full pieces               0  1  0  1   2
//! remainder                 3  1  2  0   2
//! index: samples before     0  1  2  3   4     6 samples in all
//! index: distance to next   1  0  2  0   0
//! ```
//!
//! To find sample 2, search for the last document with at most 2 samples before it. That is document 2. It
//! has no full piece, so the sample begins with its remainder, tokens `8..10`. The distance of 2 leads on to
//! the remainder of document 4, tokens `22..24`, whose distance of 0 ends the sample.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shard_reader::Store;
use shard_reader::internal::{CacheKind, CachedArray};

use crate::error::{Error, Result};
use crate::layout::documents::{Documents, Pieces};
use crate::layout::index_file::{MAX_SAMPLES, Tables, distance, samples_before, window_checksum};
use crate::layout::{Span, Usage, index_builder};

/// An index of fewer documents is quicker to build than to load from the cache.
const MIN_CACHED_DOCUMENTS: usize = 1 << 16;
/// How many searches take their steps in turn.
pub(super) const TOGETHER: usize = 32;
/// How many documents of each sample are prefetched. Five are no faster.
const PREFETCHED_DOCUMENTS: usize = 3;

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

/// Finds the document of each sample that has a layout in `layouts`: first its window, and then its place in that.
pub(super) fn find_together(layouts: &[Option<&DocumentSamples>], samples: &mut [Sample]) -> Result<()> {
    let (mut entries, mut first_documents) = ([&[][..]; TOGETHER], [0; TOGETHER]);
    let entries = &mut entries[..samples.len()];
    for (entries, layout) in entries.iter_mut().zip(layouts) {
        *entries = layout.map_or(&[], |layout| &layout.tables.window_entries);
    }
    let windows = search_together(entries, samples);
    for (at, layout) in layouts.iter().enumerate() {
        let Some(layout) = layout else { continue };
        layout.check_window(windows[at])?;
        let documents = layout.tables.documents_of(windows[at]);
        (first_documents[at], entries[at]) = (documents.start, &layout.index[documents]);
    }
    let in_windows = search_together(entries, samples);
    for (at, sample) in samples.iter_mut().enumerate() {
        sample.document = first_documents[at] + in_windows[at];
    }
    prefetch_documents(layouts, samples);
    Ok(())
}

/// Prefetches the entries and the ends of the first few documents of each sample.
///
/// Each entry leads to the next, so reading one sample's spans waits for memory at every document. Here all the samples
/// take each step together, and their cache misses overlap.
#[inline(always)]
fn prefetch_documents(layouts: &[Option<&DocumentSamples>], samples: &[Sample]) {
    let mut documents = [0; TOGETHER];
    documents.iter_mut().zip(samples).for_each(|(document, sample)| *document = sample.document);
    for _ in 0..PREFETCHED_DOCUMENTS {
        for (layout, document) in layouts.iter().zip(&mut documents) {
            let Some(layout) = layout else { continue };
            layout.documents.prefetch(*document);
            *document += distance(layout.index[*document]);
        }
    }
}

/// For each sample, the last of its own `entries` that has no more samples before it than its number.
///
/// Each search tries the bits of the answer from the highest down, which needs no branch.
#[inline(always)]
fn search_together(entries: &[&[u64]], samples: &[Sample]) -> [usize; TOGETHER] {
    let mut found = [0; TOGETHER];
    let longest = entries.iter().map(|entries| entries.len()).max().unwrap_or(0);
    for bit in (0..longest.next_power_of_two().ilog2()).rev() {
        for ((entries, sample), found) in entries.iter().zip(samples).zip(&mut found) {
            let Some(last) = entries.len().checked_sub(1) else { continue };
            let tried = last.min(*found + (1 << bit));
            *found = std::hint::select_unpredictable(
                samples_before(entries[tried]) <= sample.number,
                tried,
                *found,
            );
        }
    }
    found
}

/// The samples of a source under the layout `documents` or `best-fit`.
#[derive(Debug)]
pub(crate) struct DocumentSamples {
    pub documents: Documents,
    index: CachedArray,
    tables: Tables,
    /// For each window, whether its checksum has been seen to hold.
    is_checked: Box<[AtomicBool]>,
}

impl DocumentSamples {
    /// Builds the index, or loads it from the cache. `share_rows` is true for `best-fit`. `shard_ends` has the token at
    /// which each shard ends.
    pub fn new(documents: Documents, share_rows: bool, shard_ends: &[u64], store: &Store) -> Result<Self> {
        if documents.token_count() / documents.sample_len + documents.count() as u64 > MAX_SAMPLES {
            return Err(Error::setting(
                "seq_len or sample_len",
                "cuts the documents into more than 2^48 samples; raise it",
            ));
        }
        let settings = (documents.sample_len, documents.rules, share_rows);
        let name = (documents.count() >= MIN_CACHED_DOCUMENTS)
            .then(|| documents.ends.entry_name(CacheKind::Packing, settings, shard_ends));
        let read_tables = |index: &CachedArray| Tables::read(index, documents.count(), shard_ends.len());
        let index = store.cached_array(
            name.as_ref(),
            |index| read_tables(index).is_some(),
            |out| index_builder::write(&documents, share_rows, shard_ends, out),
        )?;
        let tables = read_tables(&index).ok_or_else(|| index.discard())?;
        let is_checked = tables.checksums.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self { documents, index, tables, is_checked })
    }

    /// This must come before any use of the window's entries or ends.
    #[inline]
    fn check_window(&self, window: usize) -> Result<()> {
        if self.is_checked[window].load(Relaxed) { Ok(()) } else { self.check_new_window(window) }
    }

    #[cold]
    fn check_new_window(&self, window: usize) -> Result<()> {
        let documents = self.tables.documents_of(window);
        let ends = self.documents.ends_around(&documents);
        if window_checksum(ends, &self.index[documents]) != self.tables.checksums[window] {
            // The fault may lie in either of the two entries of the cache.
            self.documents.ends.check()?;
            return Err(self.index.discard().into());
        }
        self.is_checked[window].store(true, Relaxed);
        Ok(())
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
        self.tables.samples_through_shard.last().copied().unwrap_or(0)
    }

    /// How many samples start before the end of shard number `shard`.
    pub fn count_through_shard(&self, shard: usize) -> u64 {
        self.tables.samples_through_shard[shard]
    }

    #[inline]
    pub(super) fn for_each_span(&self, sample: Sample, mut visit: impl FnMut(Span)) {
        let mut document = sample.document;
        let first = self.documents.span(document, sample.number - self.samples_before_document(document));
        visit(first);
        if first.ids as u64 == self.documents.sample_len {
            // This is a full piece. The document's distance belongs to its remainder, in another sample.
            return;
        }
        while let Some(next) = self.next_in_row(document) {
            document = next;
            visit(self.documents.span(document, self.documents.pieces(document).full));
        }
    }

    /// The sample that has `token` as an id, or `None` if the token was truncated or dropped.
    pub fn holding(&self, token: u64) -> Result<Option<u64>> {
        let document = self.documents.holding(token);
        let window = self.tables.first_documents.partition_point(|&first| first <= document as u64) - 1;
        self.check_window(window)?;
        let tokens = self.documents.tokens(document);
        if !tokens.contains(&token) {
            // The search was led astray by ends outside this window.
            return Err(self.documents.ends.discard().into());
        }
        let piece = (token - tokens.start) / self.documents.sample_len;
        let Pieces { full, remainder } = self.documents.pieces(document);
        if piece < full {
            return Ok(Some(self.samples_before_document(document) + piece));
        }
        // Distances only lead forward, so scan backward for the first document of the row.
        let mut first = document;
        for earlier in (self.tables.documents_of(window).start..document).rev() {
            if self.next_in_row(earlier) == Some(first) {
                first = earlier;
            }
        }
        // A remainder's sample comes after those of its document's full pieces.
        Ok((remainder > 0).then(|| self.samples_before_document(first) + self.documents.pieces(first).full))
    }

    pub fn usage(&self) -> Usage {
        let kept_tokens = self.tables.kept_tokens;
        Usage { ids: kept_tokens.into(), dropped_tokens: self.documents.token_count() - kept_tokens }
    }
}

#[cfg(test)]
mod tests {
    use shard_reader::{Source, SourceOptions, internal};

    use super::*;
    use crate::layout::ResolvedLayout;
    use crate::settings::DocumentRules;

    #[test]
    fn the_example_in_the_module_docs_holds() {
        let tokens = [3, 5, 2, 4, 10].map(|len| (0..len).rev().collect::<Vec<u16>>()).concat();
        let (mut options, store) = (SourceOptions::default(), Store::new(&Default::default()).unwrap());
        (options.path, options.eos_id) = (vec![tokens.into()], Some(0));
        let ends = internal::Documents::of(&Source::open(&options, &store).unwrap()).unwrap().ends().unwrap();
        let samples =
            DocumentSamples::new(Documents::new(ends, 4, DocumentRules::default()), true, &[24], &store)
                .unwrap();
        let entries: Vec<_> =
            samples.index[..5].iter().map(|&entry| (samples_before(entry), distance(entry))).collect();
        assert_eq!(entries, [(0, 1), (1, 0), (2, 2), (3, 0), (4, 0)]);

        let (samples, mut spans) = (ResolvedLayout::Documents(samples), Vec::new());
        samples.for_each_span(2, |span| spans.push(span.tokens())).unwrap();
        assert_eq!((samples.sample_count(), spans), (6, vec![8..10, 22..24]));
    }
}
