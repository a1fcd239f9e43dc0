//! What opening a source needs of a decoded entry, kept apart from it so that the entry can be evicted.
//!
//! Opening a shard reads little of it: a header or footer with its count, and the few windows of tokens that its
//! fingerprints are taken from. A summary records those reads, whatever the format, and serves them at later starts.
//!
//! Its file has the form of an entry. The content is the length and the checksum of the decoded entry, and then the
//! offset, the length and the bytes of each read. All numbers are `u64`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use super::entry::{CacheWriter, Content, Entry, new_partial};
use super::name::SUMMARY;
use crate::storage::Location;

/// A summary records no more than this. Any further read needs the entry.
const MAX_BYTES: usize = 2 << 20;
const MAX_READS: usize = 4096;

pub(super) struct Summary {
    pub content: Content,
    /// The bytes that were read, by their offset.
    reads: BTreeMap<u64, Vec<u8>>,
    bytes: usize,
}

impl Summary {
    pub fn new(content: Content) -> Self {
        Self { content, reads: BTreeMap::new(), bytes: 0 }
    }

    /// The summary of the entry at `entry`, if it has one that is whole.
    pub fn load(entry: &Path, key: u128) -> Option<Self> {
        let file = Entry::check(Location::local(&entry.with_extension(SUMMARY)).open().ok()?, key)?.file;
        let stored = file.bytes_at(0, file.size()).ok()?;
        let ([len, checksum], mut rest) = split_pair(&stored)?;
        let mut summary = Self::new(Content { len, checksum });
        while let Some(([offset, len], after)) = split_pair(rest) {
            let bytes;
            (bytes, rest) = after.split_at_checked(len as usize)?;
            summary.record(offset, bytes);
        }
        Some(summary)
    }

    /// Writes it, together with the reads that other threads and processes have saved meanwhile.
    pub fn save(&mut self, entry: &Path, key: u128) -> io::Result<()> {
        if let Some(saved) = Self::load(entry, key).filter(|saved| saved.content == self.content) {
            saved.reads.iter().for_each(|(&offset, bytes)| _ = self.record(offset, bytes));
        }
        let (file, partial) = new_partial(entry)?.into_parts();
        let mut out = CacheWriter::new(file);
        out.write_all(bytemuck::bytes_of(&[self.content.len, self.content.checksum]))?;
        for (&offset, bytes) in &self.reads {
            out.write_all(bytemuck::bytes_of(&[offset, bytes.len() as u64]))?;
            out.write_all(bytes)?;
        }
        out.finish(key)?;
        Ok(partial.persist(entry.with_extension(SUMMARY))?)
    }

    /// The `len` bytes from `offset` on, if one recorded read holds them.
    pub fn get(&self, offset: u64, len: usize) -> Option<&[u8]> {
        let mut earlier = self.reads.range(..=offset).rev();
        earlier.find_map(|(start, bytes)| bytes.get((offset - start) as usize..)?.get(..len))
    }

    /// Says whether the read is new, and there was room for it.
    pub fn record(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let has_room = self.bytes + bytes.len() <= MAX_BYTES && self.reads.len() < MAX_READS;
        let is_recorded = has_room && self.reads.get(&offset).is_none_or(|known| known.len() < bytes.len());
        if is_recorded {
            self.bytes += bytes.len();
            self.bytes -= self.reads.insert(offset, bytes.into()).map_or(0, |shorter| shorter.len());
        }
        is_recorded
    }
}

/// The two `u64` that `bytes` begins with, and the rest.
fn split_pair(bytes: &[u8]) -> Option<([u64; 2], &[u8])> {
    let (pair, rest) = bytes.split_first_chunk::<16>()?;
    Some((bytemuck::pod_read_unaligned(pair), rest))
}
