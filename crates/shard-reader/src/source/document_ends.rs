//! The list of where the documents in a range of a source end.
//!
//! A large list is written to the cache as a stream, and followed by a [`Footer`]. A later start reads only that.

use std::fmt::Debug;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::{Deref, Range};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::Documents;
use super::document_scan::TakeEnds;
use crate::os;
use crate::shard::Boundaries;
use crate::storage::{ArrayWriter, CacheKind, CachedArray, EntryName};
use crate::types::{Error, Result};

/// The ends in a range of this many tokens are kept in the cache. In a smaller one they are found again each time,
/// which takes a few milliseconds.
const CACHED_FROM: u64 = 4 << 20;
/// Ends that are hashed in one call, which is much faster than hashing them one by one.
const CHUNK: usize = 64 << 10;

/// The offset just past each document that starts in a range, empty ones included, in tokens from the start of the
/// source. Cloning shares them.
///
/// Unless it came from [`Documents::ends`], the list may have been damaged in the cache. So before relying on any end,
/// call [`check`](Self::check), or compare it with a checksum that was taken after that.
#[derive(Clone, Debug)]
pub struct DocumentEnds {
    /// The ends, and then the footer.
    array: CachedArray,
    footer: Footer,
    name: EntryName,
}

#[derive(Clone, Copy, Debug)]
struct Footer {
    /// Where the first document starts.
    start: u64,
    /// Where the last one ends.
    end: u64,
    documents: u64,
    non_empty: u64,
    /// The xxh3-64 of the ends of the non-empty ones, counted from `start`.
    non_empty_hash: u64,
    /// The xxh3-128 of all the ends.
    digest: u128,
}

impl Footer {
    const LEN: usize = 8;

    /// The fields, and then their checksum.
    fn to_array(self) -> [u64; Self::LEN] {
        let Self { start, end, documents, non_empty, non_empty_hash, digest } = self;
        let mut words =
            [start, end, documents, non_empty, non_empty_hash, digest as u64, (digest >> 64) as u64, 0];
        words[Self::LEN - 1] = xxh3_64(bytemuck::bytes_of(&words));
        words
    }

    /// `None` if `array` does not end with a footer that fits it.
    fn of(array: &[u64]) -> Option<Self> {
        let (ends, &words) = array.split_last_chunk()?;
        let [start, end, documents, non_empty, non_empty_hash, low, high, _] = words;
        let digest = u128::from(high) << 64 | u128::from(low);
        let footer = Self { start, end, documents, non_empty, non_empty_hash, digest };
        (footer.to_array() == words && documents == ends.len() as u64).then_some(footer)
    }

    /// Whether the ends in `array` are those that were written. This reads them all.
    fn matches(self, array: &CachedArray) -> bool {
        let mut digest = Xxh3::new();
        for start in (0..self.documents as usize).step_by(CHUNK) {
            let chunk = start..(start + CHUNK).min(self.documents as usize);
            digest.update(bytemuck::cast_slice(&array[chunk.clone()]));
            array.release(start.saturating_sub(CHUNK)..chunk.end);
        }
        digest.digest128() == self.digest
    }
}

impl DocumentEnds {
    /// From the start of the first document to the end of the last. These are the ends of the range, each moved forward
    /// to the next boundary.
    pub fn tokens(&self) -> Range<u64> {
        self.footer.start..self.footer.end
    }

    /// The number of documents that are not empty, and the xxh3-64 of their ends, counted from the start of
    /// [`tokens`](Self::tokens). Checkpoints store both.
    pub fn fingerprint(&self) -> (u64, u64) {
        (self.footer.non_empty, self.footer.non_empty_hash)
    }

    /// Reads all the ends, and fails if they are damaged.
    pub fn check(&self) -> Result<()> {
        if self.footer.matches(&self.array) { Ok(()) } else { Err(self.discard()) }
    }

    /// See [`CachedArray::discard`].
    pub fn discard(&self) -> Error {
        self.array.discard()
    }

    /// See [`CachedArray::release`].
    pub fn release(&self, documents: Range<usize>) {
        self.array.release(documents);
    }

    /// The name of an entry that depends only on these ends and on `settings`.
    pub fn entry_name(&self, kind: CacheKind, settings: impl Debug, more_content: &[u64]) -> EntryName {
        let mut content = Xxh3::new();
        content.update(bytemuck::bytes_of(&self.footer.to_array()));
        content.update(bytemuck::cast_slice(more_content));
        self.name.derived(kind, settings, content.digest128())
    }
}

impl Deref for DocumentEnds {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        &self.array[..self.footer.documents as usize]
    }
}

impl Documents<'_> {
    /// The end of every document, checked. The last is [`Source::token_count`](crate::Source::token_count).
    pub fn ends(self) -> Result<DocumentEnds> {
        self.load(0..self.source.count, Footer::matches)
    }

    /// The ends of the documents that start in `tokens`. If the last of them reaches the end of the source, any empty
    /// documents there are included. Tokens and indexes outside `tokens` are read only to find the last end.
    ///
    /// For a large range they are found once, and kept in the cache until a file changes.
    pub fn ends_in(self, tokens: Range<u64>) -> Result<DocumentEnds> {
        self.load(tokens, |_, _| true)
    }

    fn load(self, tokens: Range<u64>, is_sound: fn(Footer, &CachedArray) -> bool) -> Result<DocumentEnds> {
        let content =
            if tokens.end - tokens.start >= CACHED_FROM { self.content_key(&tokens)? } else { None };
        let name = self.entry_name(&tokens, content.unwrap_or(0));
        let array = self.source.store.cached_array(
            content.and(Some(&name)),
            |array| Footer::of(array).is_some_and(|footer| is_sound(footer, array)),
            |out| {
                let mut writer = EndsWriter::new(tokens.clone(), self.source.count, out);
                self.scan(tokens.clone(), &mut writer)?;
                writer.finish()
            },
        )?;
        let footer = Footer::of(&array).ok_or_else(|| array.discard())?;
        Ok(DocumentEnds { array, footer, name })
    }

    /// The slot has the `range` as it was given, because the tokens that a percent stands for change with the files.
    /// It also tells a holdout from the rest of that range.
    fn entry_name(self, tokens: &Range<u64>, content: u128) -> EntryName {
        let Self { source, boundaries } = self;
        let mut paths = Xxh3::new();
        source.shards.iter().for_each(|shard| paths.update(shard.to_string().as_bytes()));
        let part = (tokens.start > source.range.start, tokens.end < source.range.end);
        let range = (*tokens != (0..source.count)).then_some((&source.range_setting, part));
        let first = source.shards.first().map(ToString::to_string).unwrap_or_default();
        EntryName::new(CacheKind::Documents, first, (paths.digest(), boundaries, range), content)
    }

    /// A digest of everything that the ends depend on. `None` if some of that is in no file.
    fn content_key(self, tokens: &Range<u64>) -> Result<Option<u128>> {
        let Self { source, boundaries } = self;
        let keys =
            os::parallel_map(source.specs.iter().collect(), source.store.threads(), |_, spec| {
                match (&spec.index, boundaries) {
                    _ if spec.is_hole() => Ok(Some(1)),
                    (Some(index), Boundaries::Index) => index.content_key(&spec.tokens),
                    _ => Ok(spec.tokens.reader()?.content_key()),
                }
            });
        let mut digest = Xxh3::new();
        digest.update(bytemuck::bytes_of(&[tokens.start, tokens.end]));
        for (key, spec) in keys.into_iter().zip(&source.specs) {
            let Some(key) = key? else { return Ok(None) };
            digest.update(bytemuck::bytes_of(&[key, spec.count.into()]));
        }
        Ok(Some(digest.digest128()))
    }
}

/// Picks the ends of a range's documents from those that a scan finds, and writes them and their footer.
struct EndsWriter<'a, 'b> {
    out: &'a mut ArrayWriter<'b>,
    range: Range<u64>,
    /// The tokens in the source.
    count: u64,
    /// The first boundary at or after the start of the range, once it is known.
    start: Option<u64>,
    /// The last end that was found, inside the range or before it.
    last: u64,
    /// Ends that have not been written and hashed yet: all of them, and those of the fingerprint.
    pending: [Vec<u64>; 2],
    hashes: [Xxh3; 2],
    counts: [u64; 2],
}

impl<'a, 'b> EndsWriter<'a, 'b> {
    fn new(range: Range<u64>, count: u64, out: &'a mut ArrayWriter<'b>) -> Self {
        let start = (range.start == 0).then_some(0);
        let (pending, hashes, counts) = Default::default();
        Self { out, range, count, start, last: 0, pending, hashes, counts }
    }

    /// Whether the last document that starts in the range has ended.
    #[inline]
    fn flow(&self) -> ControlFlow<()> {
        let is_done = self.start.is_some() && (self.range.end..self.count).contains(&self.last);
        if is_done { Break(()) } else { Continue(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.out.write(&self.pending[0])?;
        for ((ends, hash), count) in self.pending.iter_mut().zip(&mut self.hashes).zip(&mut self.counts) {
            hash.update(bytemuck::cast_slice(ends));
            *count += ends.len() as u64;
            ends.clear();
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.flush()?;
        let ([documents, non_empty], [digest, non_empty_hash]) = (self.counts, &self.hashes);
        let (digest, non_empty_hash) = (digest.digest128(), non_empty_hash.digest());
        let (start, end) = (self.start.unwrap_or(self.last), self.last);
        self.out.write(&Footer { start, end, documents, non_empty, non_empty_hash, digest }.to_array())
    }
}

impl TakeEnds for EndsWriter<'_, '_> {
    #[inline]
    fn push(&mut self, token: u64) -> Result<ControlFlow<()>> {
        match self.start {
            _ if self.flow().is_break() => return Ok(Break(())),
            None => self.start = (token >= self.range.start).then_some(token),
            Some(start) => {
                self.pending[0].push(token);
                self.pending[1].extend((token > self.last).then_some(token - start));
                if self.pending[0].len() == CHUNK {
                    self.flush()?;
                }
            }
        }
        self.last = token;
        Ok(self.flow())
    }

    fn end_document(&mut self, token: u64) -> Result<ControlFlow<()>> {
        if token > self.last { self.push(token) } else { Ok(self.flow()) }
    }
}
