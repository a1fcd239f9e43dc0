//! An array of integers, wherever it is stored. A shard's tokens, its mask and its document ends are each a
//! [`Column`].
//!
//! The integers lie back to back, or in records with other bytes between them, as in an MDS shard. Workers
//! read a column through [`Column::visit`] or [`Column::in_place`], which lend the bytes of a map without a
//! copy. Everything else goes through a [`ColumnReader`].

mod offset_table;
mod reader;
mod records;
mod scratch;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use offset_table::OffsetTable;
pub(crate) use reader::ColumnReader;
use records::{Cursor, Records};
pub(crate) use records::{RecordHeader, records_fit};
pub use scratch::Scratch;
use scratch::as_bytes;

use crate::os::{self, MappedSlice};
use crate::storage::{DataFile, Handle, OpenFile, SourceFiles};
use crate::types::{Dtype, Error, Result, Shard, SharedBytes, Tokens};

/// Consecutive little-endian tokens, not necessarily aligned.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    /// The tokens.
    pub bytes: &'a [u8],
    /// Their type.
    pub dtype: Dtype,
}

impl Piece<'_> {
    /// Appends the tokens to `tokens`. A `u64` past `i64::MAX` becomes `i64::MAX`.
    pub fn append_to(self, tokens: &mut Vec<i64>) {
        let start = tokens.len();
        tokens.resize(start + self.bytes.len() / self.dtype.size(), 0);
        self.dtype.widen(self.bytes, &mut tokens[start..]);
    }
}

/// What holds a column's integers.
#[derive(Clone)]
pub(crate) enum Backing {
    File(Arc<DataFile>),
    Memory(SharedBytes),
    Custom(Arc<dyn Shard>),
    /// An excluded shard, with its path. It keeps its place in the source, and reading it is an error.
    Hole(Arc<str>),
}

#[derive(Clone)]
pub(crate) struct Column {
    pub backing: Backing,
    pub dtype: Dtype,
    /// The byte offset of the first integer.
    offset: u64,
    /// The records, each with its byte offset, unless the integers are contiguous.
    records: Option<Arc<Records>>,
}

impl Column {
    pub fn new(backing: Backing, dtype: Dtype) -> Self {
        Self { backing, dtype, offset: 0, records: None }
    }

    /// Integers back to back from byte `offset` on. The caller has checked that the file holds them.
    pub fn flat(file: Arc<DataFile>, offset: u64, dtype: Dtype) -> Self {
        Self { offset, ..Self::new(Backing::File(file), dtype) }
    }

    /// Integers in records. The table gives each record's length, and its byte offset as the value. The caller
    /// has checked that the file holds them all.
    pub fn in_records(file: Arc<DataFile>, records: &Arc<OffsetTable>, dtype: Dtype) -> Self {
        if records.total() == 0 {
            return Self::flat(file, 0, dtype);
        }
        let layout = Records::of(records, dtype.width()).map(Arc::new);
        Self { records: layout, ..Self::flat(file, records.find(0).value, dtype) }
    }

    /// The same for records that have not been read. See [`Records::Presumed`].
    pub fn in_presumed_records(
        file: Arc<DataFile>,
        records: &Arc<OffsetTable>,
        dtype: Dtype,
        header_of: fn(u64) -> RecordHeader,
    ) -> Self {
        Self {
            records: Some(Arc::new(Records::Presumed(records.clone(), header_of))),
            ..Self::flat(file, 0, dtype)
        }
    }

    pub fn memory(tokens: Tokens) -> Self {
        Self::new(Backing::Memory(tokens.bytes), tokens.dtype)
    }

    pub fn file(&self) -> Option<&Arc<DataFile>> {
        if let Backing::File(file) = &self.backing { Some(file) } else { None }
    }

    #[inline(always)]
    fn locate(&self, at: u64) -> Cursor {
        match &self.records {
            None => Cursor::flat(self.offset + at * self.dtype.width()),
            Some(records) => records.find(at, self.dtype.width()),
        }
    }

    /// The byte ranges that hold `len` integers from `at` on.
    fn extents(&self, at: u64, len: u64) -> impl Iterator<Item = Range<usize>> {
        self.extents_from(if len > 0 { self.locate(at) } else { Cursor::flat(0) }, len)
    }

    #[inline]
    fn extents_from(&self, mut cursor: Cursor, mut left: u64) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(
            #[inline(always)]
            move || {
                while left > 0 && cursor.available == 0 {
                    cursor = self.records.as_ref()?.after(cursor);
                }
                let count = cursor.available.min(left);
                (cursor.available, left) = (0, left - count);
                (count > 0)
                    .then(|| cursor.offset as usize..(cursor.offset + count * self.dtype.width()) as usize)
            },
        )
    }

    /// Where the integer at `at` is in memory, or 0. It is only good as a prefetch hint.
    #[inline]
    pub fn address(&self, at: u64) -> usize {
        self.lock_free_bytes().map_or(0, |bytes| bytes.as_ptr().addr() + self.locate(at).offset as usize)
    }

    /// All the bytes of its file or buffer, if they can be read with no lock.
    #[inline]
    fn lock_free_bytes(&self) -> Option<&[u8]> {
        match &self.backing {
            Backing::File(file) => Some(file.map()?.bytes()),
            Backing::Memory(bytes) => Some((**bytes).as_ref()),
            Backing::Custom(_) | Backing::Hole(_) => None,
        }
    }

    /// Its file, if the integers lie back to back in one.
    pub fn flat_file(&self) -> Option<&Arc<DataFile>> {
        self.file().filter(|_| self.records.is_none())
    }

    /// The bytes of its first `count` integers, if they lie back to back in a file that is mapped.
    pub fn mapped_slice(&self, count: u64) -> Option<MappedSlice> {
        let map = self.flat_file()?.map()?;
        MappedSlice::new(map, self.offset as usize..(self.offset + count * self.dtype.width()) as usize)
    }

    /// The bytes of `len` integers from `at` on, record by record, if they can be read with no lock.
    #[inline(always)]
    pub fn in_place(&self, at: u64, len: usize) -> Option<impl Iterator<Item = &[u8]>> {
        let bytes = self.lock_free_bytes()?;
        Some(self.extents_from(self.locate(at), len as u64).map(|extent| &bytes[extent]))
    }

    /// Calls `f` with the pieces that hold `len` integers from `at` on, which must lie in the column.
    #[inline]
    pub fn visit(
        &self,
        files: &SourceFiles,
        at: u64,
        len: usize,
        scratch: &mut Scratch,
        f: &mut impl FnMut(Piece<'_>),
    ) -> Result<()> {
        let Some(bytes) = self.lock_free_bytes() else {
            return self.visit_pinned(files, at, len, scratch, f);
        };
        let cursor = self.locate(at);
        let bytes = if cursor.available >= len as u64 {
            &bytes[cursor.offset as usize..][..len * self.dtype.size()]
        } else {
            self.joined(bytes, cursor, len, &mut scratch.buffer)
        };
        f(Piece { bytes, dtype: self.dtype });
        Ok(())
    }

    /// Copies integers from several records into one piece. The copy costs less than it saves: the caller's
    /// vectorised loop would otherwise stop with a partial vector at the end of each record.
    #[inline(never)]
    fn joined<'a>(&self, bytes: &[u8], from: Cursor, len: usize, buffer: &'a mut Vec<i64>) -> &'a [u8] {
        let (joined, mut done) = (as_bytes(buffer, len * self.dtype.size()), 0);
        for extent in self.extents_from(from, len as u64) {
            joined[done..][..extent.len()].copy_from_slice(&bytes[extent.clone()]);
            done += extent.len();
        }
        joined
    }

    /// The slow path of [`visit`](Self::visit): it opens the file, or reads into the buffer.
    #[inline(never)]
    fn visit_pinned(
        &self,
        files: &SourceFiles,
        at: u64,
        len: usize,
        scratch: &mut Scratch,
        f: &mut dyn FnMut(Piece<'_>),
    ) -> Result<()> {
        let Some(file) = self.file() else {
            let tokens = bytemuck::cast_slice_mut(as_bytes(&mut scratch.buffer, len * 8));
            self.reader()?.read(at, tokens)?;
            f(Piece { bytes: bytemuck::cast_slice(tokens), dtype: Dtype::I64 });
            return Ok(());
        };
        os::cancelled_by(scratch.cancel.clone(), || {
            let mut read = || self.visit_file(&files.pin(file)?, at, len, &mut scratch.buffer, f);
            match read() {
                // On a network file system, an open entry cannot be read once another node has evicted it.
                Err(Error::Io { .. }) if file.is_decoded_copy() => {
                    files.close(file);
                    read()
                }
                result => result,
            }
        })
    }

    fn visit_file(
        &self,
        file: &Handle<'_>,
        at: u64,
        len: usize,
        buffer: &mut Vec<i64>,
        f: &mut dyn FnMut(Piece<'_>),
    ) -> Result<()> {
        let dtype = self.dtype;
        match file {
            Handle::Map(map) => {
                self.extents(at, len as u64)
                    .for_each(|extent| f(Piece { bytes: &map.bytes()[extent], dtype }));
            }
            Handle::Descriptor(opened) => {
                os::check_not_cancelled().map_err(|cause| Error::io(opened, cause))?;
                let bytes = as_bytes(buffer, len * dtype.size());
                self.gather(opened, at, bytes)?;
                // After the read, so that nothing written meanwhile is ever delivered.
                opened.check_unchanged()?;
                f(Piece { bytes, dtype });
            }
        }
        Ok(())
    }

    /// Like [`visit`](Self::visit), but widens into `out`.
    pub fn read(&self, files: &SourceFiles, at: u64, out: &mut [i64], scratch: &mut Scratch) -> Result<()> {
        let (len, mut done) = (out.len(), 0);
        self.visit(files, at, len, scratch, &mut |piece| {
            done += piece.dtype.widen(piece.bytes, &mut out[done..])
        })
    }

    /// Reads the bytes of the integers from `at` on, record by record, until `out` is full.
    fn gather(&self, file: &OpenFile, at: u64, mut out: &mut [u8]) -> Result<()> {
        let len = out.len() as u64 / self.dtype.width();
        for (record, offset, (presumed, size)) in self.presumed_headers(at..at + len) {
            let mut stored = [0; 8];
            file.read_at(offset, &mut stored[..size])?;
            if stored[..size] != presumed[..size] {
                let problem = format!(
                    "sample {record} is not a flat array as long as its size says, unlike the others; check the file \
                     with `tokenfeed verify`, and if it is sound, read it from a local copy"
                );
                return Err(Error::unusable(file, problem));
            }
        }
        for extent in self.extents(at, len) {
            let (part, rest) = out.split_at_mut(extent.len());
            file.read_at(extent.start as u64, part)?;
            out = rest;
        }
        Ok(())
    }

    fn presumed_headers(&self, integers: Range<u64>) -> impl Iterator<Item = (u64, u64, RecordHeader)> {
        self.records.as_ref().map(|records| records.presumed_headers(integers)).into_iter().flatten()
    }

    /// Reads through `file`, which the caller has open and which must be this column's.
    pub fn read_from(&self, file: &OpenFile, at: u64, out: &mut [i64]) -> Result<()> {
        let mut bytes = vec![0; out.len() * self.dtype.size()];
        self.gather(file, at, &mut bytes)?;
        self.dtype.widen(&bytes, out);
        Ok(())
    }

    /// Opens the column for a few small reads, such as those of a fingerprint.
    pub fn reader(&self) -> Result<ColumnReader<'_>> {
        ColumnReader::open(self)
    }

    /// Opens the column to read much of it.
    pub fn scanner(&self) -> Result<ColumnReader<'_>> {
        ColumnReader::open_whole(self)
    }

    /// Whether reading the integer at `at` would wait for a disk or a network.
    pub fn is_cold(&self, files: &SourceFiles, at: u64) -> bool {
        let Some(file) = self.file() else { return false };
        if file.location().is_url() || file.needs_decoding() {
            return true;
        }
        let offset = self.locate(at).offset;
        files.pin(file).is_ok_and(|handle| match &handle {
            Handle::Map(map) => map
                .is_cold(offset)
                .unwrap_or_else(|| file.open_whole().is_ok_and(|file| file.is_cold(offset))),
            Handle::Descriptor(opened) => opened.is_cold(offset),
        })
    }

    /// Starts fetching these integers, without waiting for them.
    pub fn advise(&self, files: &SourceFiles, range: Range<u64>) {
        let Some(file) = self.file().filter(|file| !file.needs_decoding()) else { return };
        // Opening an object would wait for the network.
        let Ok(handle) = (!file.location().is_url()).then(|| files.pin(file)).transpose() else { return };
        let advise = |extent: Range<usize>| match &handle {
            Some(Handle::Map(map)) => map.advise(extent.start as u64, extent.len() as u64),
            Some(Handle::Descriptor(opened)) => opened.advise(extent.start as u64, extent.len() as u64),
            None => file.location().advise_url(extent.start as u64, extent.len() as u64),
        };
        // Records less than a page apart are asked for together.
        let first_header = self.presumed_headers(range.clone()).next();
        let first_header = first_header.map(|(_, offset, (_, size))| offset as usize..offset as usize + size);
        let last = first_header.into_iter().chain(self.extents(range.start, range.end - range.start)).reduce(
            |joined, next| {
                if (joined.end..joined.end + 4096).contains(&next.start) {
                    return joined.start..next.end;
                }
                advise(joined);
                next
            },
        );
        last.into_iter().for_each(advise);
    }
}
