//! The stored form of the [index](super::index), which is one array of `u64`:
//!
//! | Entries | Content |
//! |---|---|
//! | 1 for each document | Its [`entry`] |
//! | 1 for each window | The samples before it, in the form of an entry |
//! | 1 for each window, and 1 more | Its first document |
//! | 1 for each window | A checksum of its documents' ends and entries |
//! | 1 for each shard | The samples that start before its end |
//! | 3 | The number of tokens kept, the number of windows, and a checksum of all but the documents' entries |
//!
//! A *window* is a run of documents that are packed together. So the index can be written a window at a time, and
//! a window can be checked on its own. Opening the index reads only what follows the documents' entries.

use std::ops::Range;

use shard_reader::Result;
use shard_reader::internal::ArrayWriter;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const DISTANCE_BITS: u32 = 16;
pub(super) const MAX_DISTANCE: usize = (1 << DISTANCE_BITS) - 1;
pub(super) const MAX_SAMPLES: u64 = u64::MAX >> DISTANCE_BITS;

/// The high 48 bits count the samples that start in earlier documents. The low 16 say how many documents ahead the
/// next one in the same row is, or are 0 if there is none.
pub(super) fn entry(samples_before: u64, distance: usize) -> u64 {
    samples_before << DISTANCE_BITS | distance as u64
}

#[inline]
pub(super) fn samples_before(entry: u64) -> u64 {
    entry >> DISTANCE_BITS
}

#[inline]
pub(super) fn distance(entry: u64) -> usize {
    entry as usize & MAX_DISTANCE
}

pub(super) fn window_checksum(ends: &[u64], entries: &[u64]) -> u64 {
    xxh3_64_with_seed(bytemuck::cast_slice(entries), xxh3_64(bytemuck::cast_slice(ends)))
}

/// All that follows the documents' entries.
#[derive(Debug, Default)]
pub(super) struct Tables {
    pub window_entries: Vec<u64>,
    pub first_documents: Vec<u64>,
    pub checksums: Vec<u64>,
    pub samples_through_shard: Vec<u64>,
    pub kept_tokens: u64,
}

impl Tables {
    pub fn write(&self, out: &mut ArrayWriter<'_>) -> Result<()> {
        let Self { window_entries, first_documents, checksums, samples_through_shard, kept_tokens } = self;
        let totals = [*kept_tokens, checksums.len() as u64];
        let words =
            [&window_entries[..], first_documents, checksums, samples_through_shard, &totals].concat();
        out.write(&words)?;
        out.write(&[xxh3_64(bytemuck::cast_slice(&words))])
    }

    /// `None` unless `index` has whole tables for this many `documents` and `shards`.
    pub fn read(index: &[u64], documents: usize, shards: usize) -> Option<Self> {
        let (&checksum, words) = index.get(documents..)?.split_last()?;
        let (tables, &[kept_tokens, windows]) = words.split_last_chunk()?;
        let len = 3 * u128::from(windows) + 1 + shards as u128;
        if checksum != xxh3_64(bytemuck::cast_slice(words)) || tables.len() as u128 != len {
            return None;
        }
        let (window_entries, rest) = tables.split_at(windows as usize);
        let (first_documents, rest) = rest.split_at(windows as usize + 1);
        let (checksums, samples_through_shard) = rest.split_at(windows as usize);
        Some(Self {
            window_entries: window_entries.into(),
            first_documents: first_documents.into(),
            checksums: checksums.into(),
            samples_through_shard: samples_through_shard.into(),
            kept_tokens,
        })
    }

    #[inline]
    pub fn documents_of(&self, window: usize) -> Range<usize> {
        self.first_documents[window] as usize..self.first_documents[window + 1] as usize
    }
}
