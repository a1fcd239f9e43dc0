//! An open file or object.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::os::{self, Mapping};

use super::cache::{DecodedCopy, DecodedFile};
use super::{CacheKind, EntryName, Location};
use crate::remote::RemoteFile;
use crate::types::{Error, Result};

/// Enough about a file to notice, during a run, that it is no longer the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileIdentity {
    /// A hash of the size and the modification time.
    written: u64,
    inode: u64,
}

impl FileIdentity {
    pub fn of(metadata: &Metadata) -> Self {
        let written = [metadata.len() as i64, metadata.mtime(), metadata.mtime_nsec()];
        Self { written: xxh3_64(bytemuck::bytes_of(&written)), inode: metadata.ino() }
    }

    /// Whether both are one file on the disk, whatever has been written to it.
    pub fn has_inode_of(self, other: Self) -> bool {
        self.inode == other.inode
    }
}

#[allow(clippy::large_enum_variant, reason = "local files are the common case")]
enum Body {
    Local(File, Metadata),
    Remote(RemoteFile),
    Decoded(Box<DecodedFile>),
}

/// An open file. It displays as its path.
pub(crate) struct OpenFile {
    body: Body,
    location: Location,
    /// The name in messages. For a decoded copy in the cache, that is the original file.
    shown: Location,
    size: u64,
    /// An entry of the cache may be removed at any time, and that is no change to the data.
    is_cache_entry: bool,
}

impl OpenFile {
    fn new(location: &Location, body: Body, size: u64) -> Self {
        Self { body, location: location.clone(), shown: location.clone(), size, is_cache_entry: false }
    }

    pub(super) fn local(location: &Location, file: File, metadata: Metadata) -> Self {
        let size = metadata.len();
        Self::new(location, Body::Local(file, metadata), size)
    }

    pub(super) fn remote(location: &Location, object: RemoteFile) -> Self {
        let size = object.size();
        Self::new(location, Body::Remote(object), size)
    }

    pub(super) fn decoded(location: &Location, file: DecodedFile, size: u64) -> Self {
        Self::new(location, Body::Decoded(Box::new(file)), size)
    }

    /// Marks it as an entry of the cache, whose content is its first `size` bytes.
    pub(super) fn into_cache_entry(self, size: u64) -> Self {
        Self { size, is_cache_entry: true, ..self }
    }

    /// Presents it under the name of `original`, whose decoded copy it is.
    pub(super) fn shown_as(self, original: &Location) -> Self {
        Self { shown: original.clone(), ..self }
    }

    pub(super) fn shown(&self) -> &Location {
        &self.shown
    }

    pub(super) fn decoded_copy(&self) -> Option<&Arc<DecodedCopy>> {
        if let Body::Decoded(file) = &self.body { Some(&file.copy) } else { None }
    }

    pub fn is_decoded_copy(&self) -> bool {
        self.decoded_copy().is_some()
    }

    /// The same file, to be read in bulk. A decoded copy records all other reads in its summary.
    pub fn for_scan(&self) -> Result<&Self> {
        if let Body::Decoded(file) = &self.body { file.entry() } else { Ok(self) }
    }

    /// Where the bytes are: in the cache, for a decoded copy.
    pub fn stored_at(&self) -> &Location {
        &self.location
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn identity(&self) -> FileIdentity {
        match &self.body {
            Body::Local(_, metadata) => FileIdentity::of(metadata),
            Body::Remote(_) | Body::Decoded(_) => FileIdentity { written: self.state_key() as u64, inode: 0 },
        }
    }

    /// Whether this is the file that had `identity`. FUSE mounts may renumber their files at any time.
    pub fn is(&self, identity: FileIdentity) -> bool {
        let now = self.identity();
        now == identity
            || now.written == identity.written
                && matches!(&self.body, Body::Local(file, _) if os::is_fuse(file))
    }

    /// How long to wait until any further edit is sure to get a later change time than the file has now. File
    /// times advance in ticks, so two edits within one tick look like one.
    fn unsettled_for(&self) -> Duration {
        let Body::Local(_, metadata) = &self.body else { return Duration::ZERO };
        let (seconds, nanos) = (metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        let tick = Duration::from_millis(if nanos == 0 { 2000 } else { 20 });
        let settled = UNIX_EPOCH + Duration::new(seconds, nanos) + tick;
        settled.duration_since(SystemTime::now()).unwrap_or_default().min(tick)
    }

    /// A cache key that any edit changes, even one that keeps the size and restores the modification time.
    ///
    /// Read the content only after calling this.
    pub fn content_key(&self) -> u128 {
        std::thread::sleep(self.unsettled_for());
        self.state_key()
    }

    /// The name of the entry that is made from this file with `settings`. Read the content only after calling this.
    pub fn entry_name(&self, kind: CacheKind, settings: impl fmt::Debug) -> EntryName {
        EntryName::new(kind, self, settings, self.content_key())
    }

    /// Like [`content_key`](Self::content_key), but it does not wait, and so misses an edit in the same tick.
    pub(super) fn state_key(&self) -> u128 {
        let (path, stat) = match &self.body {
            Body::Local(_, metadata) => (self.location.path(), metadata),
            Body::Remote(object) => return object.content_key(),
            Body::Decoded(file) => return file.content_key(),
        };
        let numbers = [
            stat.len() as i64,
            stat.mtime(),
            stat.mtime_nsec(),
            stat.ctime(),
            stat.ctime_nsec(),
            stat.ino() as i64,
        ];
        xxh3_128(&[path.as_os_str().as_encoded_bytes(), bytemuck::bytes_of(&numbers)].concat())
    }

    /// Fails if the file was deleted, replaced or written to since it was opened. An object is checked
    /// by each request instead.
    pub fn check_unchanged(&self) -> Result<()> {
        let Body::Local(file, before) = &self.body else { return Ok(()) };
        let now = file.metadata().map_err(|cause| Error::io(self, cause))?;
        let change = if now.nlink() == 0 && before.nlink() != 0 && !self.is_cache_entry {
            "deleted or replaced"
        } else if now.len() < before.len() {
            "truncated"
        } else if FileIdentity::of(&now).written != self.identity().written {
            "modified"
        } else {
            return Ok(());
        };
        Err(Error::Changed { path: self.to_string(), change })
    }

    /// Whether it has been removed from its folder, so that only open descriptors keep it on the disk.
    pub(super) fn is_unlinked(&self) -> bool {
        matches!(&self.body, Body::Local(file, _) if !file.metadata().is_ok_and(|now| now.nlink() > 0))
    }

    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.check_holds(offset, out.len() as u64)?;
        let file = match &self.body {
            Body::Local(file, _) => file,
            Body::Remote(object) => return object.read_at(offset, out),
            Body::Decoded(file) => return file.read_at(offset, out),
        };
        file.read_exact_at(out, offset).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => Error::Changed { path: self.to_string(), change: "truncated" },
            _ => Error::io(self, cause),
        })
    }

    /// Fails unless the file reaches to the end of these bytes.
    pub fn check_holds(&self, offset: u64, len: u64) -> Result<()> {
        let end = offset.saturating_add(len);
        if end > self.size {
            return Err(Error::damaged(
                self,
                format!("is cut short: it has {} bytes, but needs {end}", self.size),
            ));
        }
        Ok(())
    }

    /// Reads `len` bytes, and allocates only if the file holds them.
    pub fn bytes_at(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        self.check_holds(offset, len)?;
        let mut bytes = vec![0; len as usize];
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// The first `len` bytes, or all of a shorter file.
    pub fn head(&self, len: u64) -> Result<Vec<u8>> {
        self.bytes_at(0, len.min(self.size))
    }

    /// Reads from `offset` to the end. Each call is one ranged read, so wrap it in a large buffer.
    pub fn reader(&self, offset: u64) -> impl Read + '_ {
        Reader { file: self, offset }
    }

    /// Starts fetching these bytes, without waiting for them.
    pub fn advise(&self, offset: u64, len: u64) {
        match &self.body {
            Body::Local(file, _) => os::advise(file, offset, len),
            Body::Remote(_) => self.location.advise_url(offset, len),
            Body::Decoded(_) => {}
        }
    }

    /// Announces that the start, the middle and the end are about to be read, so that an object can fetch them
    /// together.
    pub fn expect_probes(&self) {
        if let Body::Remote(object) = &self.body {
            object.expect_probes();
        }
    }

    /// Whether reading this byte would wait for a disk or a network.
    pub fn is_cold(&self, offset: u64) -> bool {
        !matches!(&self.body, Body::Local(file, _) if !os::read_would_wait(file, offset))
    }

    /// Whether the file lies across a network, where a failed read of a map would kill the process with `SIGBUS`.
    pub fn is_remote(&self) -> bool {
        !matches!(&self.body, Body::Local(file, _) if !os::is_remote(file))
    }

    pub fn map(&self) -> io::Result<Mapping> {
        match &self.body {
            Body::Local(file, metadata) => Mapping::new(file, metadata),
            Body::Remote(_) | Body::Decoded(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

impl fmt::Display for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(f)
    }
}

struct Reader<'a> {
    file: &'a OpenFile,
    offset: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.file.size.saturating_sub(self.offset).min(out.len() as u64) as usize;
        if len > 0 {
            self.file.read_at(self.offset, &mut out[..len]).map_err(io::Error::other)?;
            self.offset += len as u64;
        }
        Ok(len)
    }
}
