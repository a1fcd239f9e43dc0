//! An array of integers, wherever it lies. A shard's tokens, mask and document ends are each one.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::input::SharedBytes;
use crate::pool::{DataFile, Files, Handle, Lease};
use crate::records::{Cursor, Records};
use crate::runs::Runs;
use crate::storage::Opened;
use crate::{Dtype, Error, Result, Shard, Tokens, remote};

/// How many integers a scan handles at a time.
const SCAN_LEN: u64 = 32 << 10;
/// A thread looks at the file behind a map once in this many reads: a few microseconds in several
/// milliseconds. It is prime, so that no pattern of reads keeps a file out of sight.
const READS_PER_CHECK: u32 = 16_381;

/// Consecutive little-endian tokens, not necessarily aligned.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    /// The tokens.
    pub bytes: &'a [u8],
    /// Their type.
    pub dtype: Dtype,
}

/// One thread's reusable buffers.
#[derive(Default)]
pub struct Scratch {
    lease: Lease,
    reads: Cell<u32>,
    buffer: Vec<i64>,
    pub(crate) labels: Vec<i64>,
    pub(crate) ids: Vec<i64>,
    cancel: Option<Arc<AtomicBool>>,
}

impl Scratch {
    /// Buffers whose reads give up with an error, rather than wait, once `cancel` is set.
    pub fn with_cancel(cancel: Arc<AtomicBool>) -> Self {
        Self { cancel: Some(cancel), ..Self::default() }
    }

    fn check_wanted(&self, file: &Opened) -> Result<()> {
        if self.cancel.as_ref().is_some_and(|cancel| cancel.load(std::sync::atomic::Ordering::Relaxed)) {
            return Err(Error::io(file, std::io::Error::other("the read was cancelled")));
        }
        Ok(())
    }
}

/// The first `size` bytes of `buffer`, which grows to hold them.
fn as_bytes(buffer: &mut Vec<i64>, size: usize) -> &mut [u8] {
    if buffer.len() * 8 < size {
        buffer.resize(size.div_ceil(8), 0);
    }
    &mut bytemuck::cast_slice_mut(buffer)[..size]
}

impl std::fmt::Debug for Scratch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scratch").finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(crate) enum Backing {
    File(Arc<DataFile>),
    Memory(SharedBytes),
    Custom(Arc<dyn Shard>),
    /// An excluded shard, with its path.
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

    /// Integers in records, each run's value being its byte offset. The caller has checked them all.
    pub fn in_records(file: Arc<DataFile>, records: &Arc<Runs>, dtype: Dtype) -> Self {
        if records.total() == 0 {
            return Self::flat(file, 0, dtype);
        }
        let layout = Records::of(records, dtype.width()).map(Arc::new);
        Self { records: layout, ..Self::flat(file, records.find(0).value, dtype) }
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

    #[inline]
    pub fn address(&self, at: u64) -> usize {
        let base = match &self.backing {
            Backing::File(file) => file.address(),
            Backing::Memory(bytes) => (**bytes).as_ref().as_ptr().addr(),
            Backing::Custom(_) | Backing::Hole(_) => 0,
        };
        if base == 0 { 0 } else { base + self.locate(at).offset as usize }
    }

    /// All its bytes, if they can be read with no lock, and no look at the file is due.
    #[inline]
    fn at_hand<'a>(&'a self, files: &'a Files, lease: &'a Lease, reads: u32) -> Option<&'a [u8]> {
        match &self.backing {
            Backing::File(file) if reads < READS_PER_CHECK => files.mapped(file, lease),
            Backing::Memory(bytes) => Some((**bytes).as_ref()),
            _ => None,
        }
    }

    /// The bytes of `len` integers from `at` on, record by record, if they lie at hand.
    #[inline(always)]
    pub fn in_place<'a>(
        &'a self,
        files: &'a Files,
        at: u64,
        len: usize,
        scratch: &'a Scratch,
    ) -> Option<impl Iterator<Item = &'a [u8]>> {
        let reads = scratch.reads.get().wrapping_add(1);
        let bytes = self.at_hand(files, &scratch.lease, reads)?;
        scratch.reads.set(reads);
        Some(self.extents_from(self.locate(at), len as u64).map(|extent| &bytes[extent]))
    }

    /// Calls `f` with the pieces that hold `len` integers from `at` on, which must lie in the column.
    #[inline]
    pub fn visit(
        &self,
        files: &Files,
        at: u64,
        len: usize,
        scratch: &mut Scratch,
        f: &mut impl FnMut(Piece<'_>),
    ) -> Result<()> {
        scratch.reads.update(|reads| reads.wrapping_add(1));
        let Some(bytes) = self.at_hand(files, &scratch.lease, scratch.reads.get()) else {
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

    /// Copies integers from several records together. That costs less than it saves the caller, whose
    /// vector loop would end ragged at each record and go on unaligned.
    #[inline(never)]
    fn joined<'a>(&self, bytes: &[u8], from: Cursor, len: usize, buffer: &'a mut Vec<i64>) -> &'a [u8] {
        let (joined, mut done) = (as_bytes(buffer, len * self.dtype.size()), 0);
        for extent in self.extents_from(from, len as u64) {
            joined[done..][..extent.len()].copy_from_slice(&bytes[extent.clone()]);
            done += extent.len();
        }
        joined
    }

    #[inline(never)]
    fn visit_pinned(
        &self,
        files: &Files,
        at: u64,
        len: usize,
        scratch: &mut Scratch,
        f: &mut dyn FnMut(Piece<'_>),
    ) -> Result<()> {
        let dtype = self.dtype;
        let check_is_due = scratch.reads.get() >= READS_PER_CHECK;
        scratch.reads.update(|reads| reads % READS_PER_CHECK);
        let Some(file) = self.file() else {
            let tokens = bytemuck::cast_slice_mut(as_bytes(&mut scratch.buffer, len * 8));
            self.reader()?.read(at, tokens)?;
            f(Piece { bytes: bytemuck::cast_slice(tokens), dtype: Dtype::I64 });
            return Ok(());
        };
        files.renew(&mut scratch.lease);
        if file.location().is_url() {
            let (size, cancel) = (len * dtype.size(), scratch.cancel.clone());
            let bytes = as_bytes(&mut scratch.buffer, size);
            remote::cancelled_by(cancel, || match &*files.pin(file)? {
                Handle::Descriptor(opened) => self.gather(opened, at, bytes),
                Handle::Map(_) => unreachable!("an object cannot be mapped"),
            })?;
            f(Piece { bytes, dtype });
            return Ok(());
        }
        match &*files.pin(file)? {
            Handle::Map(map) => {
                if check_is_due {
                    file.open()?;
                }
                self.extents(at, len as u64)
                    .for_each(|extent| f(Piece { bytes: &map.bytes()[extent], dtype }));
            }
            Handle::Descriptor(opened) => {
                scratch.check_wanted(opened)?;
                let size = len * dtype.size();
                let bytes = as_bytes(&mut scratch.buffer, size);
                self.gather(opened, at, bytes)?;
                // After the read, so that nothing written meanwhile is ever delivered.
                opened.check_unchanged()?;
                f(Piece { bytes, dtype });
            }
        }
        Ok(())
    }

    /// Like [`visit`](Self::visit), but widens into `out`.
    pub fn read(&self, files: &Files, at: u64, out: &mut [i64], scratch: &mut Scratch) -> Result<()> {
        let (len, mut done) = (out.len(), 0);
        self.visit(files, at, len, scratch, &mut |piece| {
            done += piece.dtype.widen(piece.bytes, &mut out[done..])
        })
    }

    fn gather(&self, file: &Opened, at: u64, mut out: &mut [u8]) -> Result<()> {
        for extent in self.extents(at, out.len() as u64 / self.dtype.width()) {
            let (part, rest) = out.split_at_mut(extent.len());
            file.read_at(extent.start as u64, part)?;
            out = rest;
        }
        Ok(())
    }

    /// Reads through `file`, which the caller has open and which must be this column's.
    pub fn read_from(&self, file: &Opened, at: u64, out: &mut [i64]) -> Result<()> {
        let mut bytes = vec![0; out.len() * self.dtype.size()];
        self.gather(file, at, &mut bytes)?;
        self.dtype.widen(&bytes, out);
        Ok(())
    }

    /// Opens the column for probes and scans, which bypass the pool: they map nothing and evict nothing.
    pub fn reader(&self) -> Result<Reader<'_>> {
        Ok(Reader { column: self, file: self.file().map(|file| file.open()).transpose()? })
    }

    pub fn is_cold(&self, files: &Files, at: u64) -> bool {
        let Some(file) = self.file() else { return false };
        if file.location().is_url() {
            return true;
        }
        let offset = self.locate(at).offset;
        files.pin(file).is_ok_and(|handle| match &*handle {
            Handle::Map(map) => {
                map.is_cold(offset).unwrap_or_else(|| file.open().is_ok_and(|file| file.is_cold(offset)))
            }
            Handle::Descriptor(opened) => opened.is_cold(offset),
        })
    }

    pub fn advise(&self, files: &Files, range: Range<u64>) {
        let Some(file) = self.file() else { return };
        // Opening an object would wait for the network.
        let Ok(handle) = (!file.location().is_url()).then(|| files.pin(file)).transpose() else { return };
        let advise = |extent: Range<usize>| match handle.as_deref() {
            Some(Handle::Map(map)) => map.advise(extent.start as u64, extent.len() as u64),
            Some(Handle::Descriptor(opened)) => opened.advise(extent.start as u64, extent.len() as u64),
            None => file.location().advise_url(extent.start as u64, extent.len() as u64),
        };
        // Records less than a page apart are asked for together.
        let last = self.extents(range.start, range.end - range.start).reduce(|joined, next| {
            if (joined.end..joined.end + 4096).contains(&next.start) {
                return joined.start..next.end;
            }
            advise(joined);
            next
        });
        last.into_iter().for_each(advise);
    }
}

/// A column with a descriptor of its own.
pub(crate) struct Reader<'a> {
    column: &'a Column,
    file: Option<Opened>,
}

impl Reader<'_> {
    pub fn read(&self, at: u64, out: &mut [i64]) -> Result<()> {
        self.read_beside(self.column, at, out)
    }

    /// Reads this column, or another in the same file.
    pub fn read_beside(&self, column: &Column, at: u64, out: &mut [i64]) -> Result<()> {
        match (&self.file, &column.backing) {
            (Some(file), _) => return column.read_from(file, at, out),
            (_, Backing::Memory(bytes)) => {
                _ = column.dtype.widen(&(**bytes).as_ref()[column.locate(at).offset as usize..], out)
            }
            (_, Backing::Custom(shard)) => {
                shard.read(at, out).map_err(|cause| Error::Io { path: shard.name().into(), cause })?
            }
            (_, Backing::Hole(path)) => return Err(Error::Excluded { path: path.to_string() }),
            (None, Backing::File(_)) => unreachable!("a reader of a file has it open"),
        }
        Ok(())
    }

    /// Calls `f` with consecutive chunks of `range`, each with its offset.
    pub fn scan(&self, range: Range<u64>, mut f: impl FnMut(u64, &[i64]) -> Result<()>) -> Result<()> {
        let mut buffer = vec![0; (range.end - range.start).min(SCAN_LEN) as usize];
        for at in range.clone().step_by(SCAN_LEN as usize) {
            let chunk = &mut buffer[..(range.end - at).min(SCAN_LEN) as usize];
            self.read(at, chunk)?;
            f(at, chunk)?;
        }
        self.file.as_ref().map_or(Ok(()), Opened::check_unchanged)
    }

    /// Changes whenever the column's file does. `None` for a column that is in no file.
    pub fn content_key(&self) -> Option<u128> {
        let column = self.column;
        self.file.as_ref().map(|file| crate::cache::key(file.content_key(), (column.offset, column.dtype)))
    }
}
