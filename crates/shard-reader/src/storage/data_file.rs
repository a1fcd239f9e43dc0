//! A file that a source reads from for as long as it lives, and that must not change meanwhile.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::cache::DecodedCopy;
use super::{FileIdentity, Location, OpenFile};
use crate::os::Mapping;
use crate::types::{Error, Result};

type Check = Box<dyn Fn(&OpenFile) -> Result<()> + Send + Sync>;

/// A file that tokens, masks or indexes are read from. It is opened on first use, by `SourceFiles::pin`.
pub(crate) struct DataFile {
    /// The map, which stays until this is dropped.
    pub(super) map: OnceLock<Arc<Mapping>>,
    /// The descriptor of a file that is not mapped. It may be closed to make room for another.
    pub(super) descriptor: Mutex<Option<Arc<OpenFile>>>,
    /// The clock of `OpenFiles` when this was last pinned.
    pub(super) last_used: AtomicU64,
    /// Its path, once it has been mapped. With this at hand, checking it allocates nothing.
    pub(super) mapped_path: OnceLock<PathBuf>,
    location: Location,
    size: u64,
    /// What the file was when first opened.
    identity: OnceLock<FileIdentity>,
    first_check: Option<Check>,
    /// Set if it is a decoded copy, whose entry in the cache may come and go.
    pub(super) decoded: Option<Arc<DecodedCopy>>,
}

impl DataFile {
    /// A file that must have `size` bytes and pass `first_check` when it is first opened. Touches no disk.
    pub fn unopened(location: Location, size: u64, first_check: Option<Check>) -> Arc<Self> {
        Arc::new(Self::new(location, size, first_check))
    }

    fn new(location: Location, size: u64, first_check: Option<Check>) -> Self {
        Self {
            map: OnceLock::new(),
            descriptor: Mutex::new(None),
            last_used: AtomicU64::new(0),
            mapped_path: OnceLock::new(),
            location,
            size,
            identity: OnceLock::new(),
            first_check,
            decoded: None,
        }
    }

    /// A file that must stay as it is now.
    pub fn of(file: &OpenFile) -> Arc<Self> {
        let (identity, decoded) = (file.identity().into(), file.decoded_copy().cloned());
        Arc::new(Self { identity, decoded, ..Self::new(file.stored_at().clone(), file.size(), None) })
    }

    /// Opens the file with a descriptor of its own, outside the bound on open files, and checks that it is
    /// still the same file.
    pub fn open(&self) -> Result<OpenFile> {
        if let Some(copy) = &self.decoded {
            return copy.open();
        }
        let changed = |change| Error::Changed { path: self.location.to_string(), change };
        let file = match self.location.open() {
            Err(Error::Missing { .. }) if self.identity.get().is_some() => return Err(changed("deleted")),
            other => other?,
        };
        if self.identity.get().is_none() {
            self.first_check.as_ref().map_or(Ok(()), |check| check(&file))?;
            if file.size() != self.size {
                return Err(Error::damaged(
                    &file,
                    format!("has {} bytes, but should have {}", file.size(), self.size),
                ));
            }
        }
        if file.size() < self.size {
            Err(changed("truncated"))
        } else if file.size() > self.size || !file.is(*self.identity.get_or_init(|| file.identity())) {
            Err(changed("modified or replaced"))
        } else {
            Ok(file)
        }
    }

    /// Like [`open`](Self::open), for a caller that reads much of it.
    pub fn open_whole(&self) -> Result<OpenFile> {
        self.decoded.as_ref().map_or_else(|| self.open(), |copy| copy.open_entry())
    }

    pub fn is_decoded_copy(&self) -> bool {
        self.decoded.is_some()
    }

    /// Whether pinning it would have to decode it first. A hint must not cause that.
    pub fn needs_decoding(&self) -> bool {
        let is_open =
            || self.map().is_some() || self.descriptor.try_lock().is_some_and(|open| open.is_some());
        self.decoded.as_ref().is_some_and(|copy| !is_open() && !copy.is_in_cache())
    }

    /// How a mapped file has changed, and whether it was written to rather than deleted or
    /// replaced. A file that is not mapped is checked by every read instead.
    pub fn change_under_map(&self) -> Option<(&'static str, bool)> {
        let (path, &before) =
            self.mapped_path.get().zip(self.identity.get()).filter(|_| self.decoded.is_none())?;
        let now = std::fs::metadata(path).ok().map(|metadata| FileIdentity::of(&metadata));
        if now == Some(before) {
            return None;
        }
        let Err(Error::Changed { change, .. }) = self.open() else { return None };
        Some((change, now.is_some_and(|now| now.has_inode_of(before))))
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Its map, if it has one. This takes no lock and writes nothing.
    #[inline]
    pub fn map(&self) -> Option<&Arc<Mapping>> {
        self.map.get()
    }

    /// Takes its descriptor away. The file closes once the readers that hold it have finished.
    pub(super) fn evict(&self) -> Option<Arc<OpenFile>> {
        self.descriptor.lock().take()
    }
}
