//! The one door to the data: listing, sizes, identities and ranged reads.
//!
//! Formats never touch the file system themselves, so a new kind of storage is added here alone.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::system::{self, Mapping};
use crate::{Error, Result};

/// A folder that may hold shards. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Folder(Arc<PathBuf>);

/// A name in a folder. The shards of a folder share its path, so that many of them stay small.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    folder: Folder,
    name: Arc<OsStr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Folder,
}

impl Folder {
    /// The folder that `path` starts from, and the rest of `path`, which may hold globs.
    pub fn root_of(path: &Path, base: Option<&Path>) -> Result<(Self, PathBuf)> {
        if let Some((scheme, _)) = path.to_string_lossy().split_once("://")
            && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
        {
            return Err(Error::setting(
                "path",
                format!("{scheme}:// addresses cannot be read; give a local path"),
            ));
        }
        if let (Ok(rest), Some(home)) = (path.strip_prefix("~"), std::env::home_dir()) {
            return Ok((Self(Arc::new(home)), rest.into()));
        }
        // Absolute, so that files opened lazily survive a change of the working folder.
        let base = base.filter(|base| !base.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let (root, rest) = path.strip_prefix("/").map_or((base, path), |rest| (Path::new("/"), rest));
        let root = std::path::absolute(root).map_err(|cause| Error::io(root.display(), cause))?;
        Ok((Self(Arc::new(root)), rest.into()))
    }

    /// The entry `name`, which may lie in a folder below this one.
    pub fn join(&self, name: impl AsRef<Path>) -> Location {
        let name = name.as_ref();
        if name.file_name() == Some(name.as_os_str()) {
            return Location { folder: self.clone(), name: name.as_os_str().into() };
        }
        Location::local(&self.0.join(name).components().collect::<PathBuf>())
    }

    /// The entries, in no order. A broken link counts as a file, so that it is reported and not skipped.
    pub fn list(&self) -> Result<Vec<(OsString, Kind)>> {
        let list = || -> io::Result<_> {
            let describe = |entry: fs::DirEntry| {
                let kind = entry.file_type()?;
                let is_folder = kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
                Ok((entry.file_name(), if is_folder { Kind::Folder } else { Kind::File }))
            };
            fs::read_dir(&*self.0)?.map(|entry| describe(entry?)).collect()
        };
        list().map_err(|cause| Error::io(self, cause))
    }
}

impl Location {
    pub fn local(path: &Path) -> Self {
        let (folder, name) = path.parent().zip(path.file_name()).unwrap_or((path, OsStr::new("")));
        Self { folder: Folder(Arc::new(folder.into())), name: name.into() }
    }

    fn path(&self) -> PathBuf {
        if self.name.is_empty() { self.folder.0.to_path_buf() } else { self.folder.0.join(&*self.name) }
    }

    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        self.name.to_string_lossy()
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn as_folder(&self) -> Folder {
        Folder(Arc::new(self.path()))
    }

    /// What lies here, if anything.
    pub fn kind(&self) -> Result<Option<Kind>> {
        use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
        match fs::metadata(self.path()) {
            Ok(metadata) => Ok(Some(if metadata.is_dir() { Kind::Folder } else { Kind::File })),
            Err(cause) if matches!(cause.kind(), NotFound | NotADirectory | InvalidFilename) => Ok(None),
            Err(cause) => Err(Error::io(self, cause)),
        }
    }

    /// The size of a file that must exist, unless asking would cost a request.
    pub fn local_size(&self) -> Result<Option<u64>> {
        fs::metadata(self.path()).map(|metadata| Some(metadata.len())).map_err(|cause| Error::io(self, cause))
    }

    pub fn open(&self) -> Result<Opened> {
        let open = system::open_without_blocking(&self.path()).and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) = open.map_err(|cause| Error::io(self, cause))?;
        if !metadata.is_file() {
            return Err(Error::unusable(self, "is not a regular file; save the tokens to a file first"));
        }
        Ok(Opened { file, location: self.clone(), shown: self.clone(), size: metadata.len(), metadata })
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path().display().fmt(f)
    }
}

/// Enough about a file to notice, during a run, that it is no longer the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    written: u64,
    inode: u64,
}

impl Identity {
    fn of(metadata: &Metadata) -> Self {
        let written = [metadata.len() as i64, metadata.mtime(), metadata.mtime_nsec()];
        Self { written: xxh3_64(bytemuck::bytes_of(&written)), inode: metadata.ino() }
    }
}

/// An open file. It displays as its path.
pub(crate) struct Opened {
    file: File,
    metadata: Metadata,
    location: Location,
    shown: Location,
    size: u64,
}

impl Opened {
    /// Makes the first `size` bytes of this file pass for `original`, whose decoded copy they are.
    pub fn standing_for(self, original: &Location, size: u64) -> Self {
        Self { shown: original.clone(), size, ..self }
    }

    /// Where the bytes are: in the cache, for a decoded copy.
    pub fn stored_at(&self) -> &Location {
        &self.location
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn stored_size(&self) -> u64 {
        self.metadata.len()
    }

    pub fn identity(&self) -> Identity {
        Identity::of(&self.metadata)
    }

    /// Whether this is the file that had `identity`. FUSE mounts may renumber their files at any time.
    pub fn is(&self, identity: Identity) -> bool {
        let now = self.identity();
        now == identity || now.written == identity.written && system::is_fuse(&self.file)
    }

    /// How long until an edit is sure to get a later change time, since file clocks advance in ticks.
    pub fn unsettled_for(&self) -> Duration {
        let (seconds, nanos) = (self.metadata.ctime().max(0) as u64, self.metadata.ctime_nsec() as u32);
        let tick = Duration::from_millis(if nanos == 0 { 2000 } else { 20 });
        let settled = UNIX_EPOCH + Duration::new(seconds, nanos) + tick;
        settled.duration_since(SystemTime::now()).unwrap_or_default().min(tick)
    }

    /// A cache key that any edit changes, even one that keeps the size and restores the modification time.
    ///
    /// Read the content only after calling this.
    pub fn content_key(&self) -> u128 {
        std::thread::sleep(self.unsettled_for());
        let (path, stat) = (self.location.path(), &self.metadata);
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

    /// Fails if the file was deleted, replaced or written to since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        let now = self.file.metadata().map_err(|cause| Error::io(self, cause))?;
        let change = if now.nlink() == 0 && self.metadata.nlink() != 0 {
            "deleted or replaced"
        } else if now.len() < self.metadata.len() {
            "truncated"
        } else if Identity::of(&now).written != self.identity().written {
            "modified"
        } else {
            return Ok(());
        };
        Err(Error::Changed { path: self.to_string(), change })
    }

    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.check_holds(offset, out.len() as u64)?;
        self.file.read_exact_at(out, offset).map_err(|cause| match cause.kind() {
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
        system::advise(&self.file, offset, len);
    }

    /// Whether reading this byte would wait for a disk or a network.
    pub fn is_cold(&self, offset: u64) -> bool {
        system::read_would_wait(&self.file, offset)
    }

    /// Whether the file lies across a network, where a map turns a hiccup into a fatal signal.
    pub fn is_remote(&self) -> bool {
        system::is_remote(&self.file)
    }

    pub fn map(&self) -> io::Result<Mapping> {
        Mapping::new(&self.file, &self.metadata)
    }
}

impl fmt::Display for Opened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(f)
    }
}

struct Reader<'a> {
    file: &'a Opened,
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
