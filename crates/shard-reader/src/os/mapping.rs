//! Read-only memory maps. This is the only module of the crate with `unsafe` code.
#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use memmap2::{Advice, Mmap, MmapOptions, UncheckedAdvice};

use super::files::advice_pieces;

/// How many [`Mapping`]s the whole process holds.
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// How many maps Linux allows a process by default.
const USUAL_SYSTEM_LIMIT: usize = 65_530;

/// The most files that all loaders of a process should map. It is half of what the system allows, because every
/// thread, library and large allocation of the trainer needs a map too.
pub(crate) fn map_limit() -> usize {
    static SYSTEM_LIMIT: LazyLock<Option<usize>> =
        LazyLock::new(|| std::fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok());
    SYSTEM_LIMIT.unwrap_or(USUAL_SYSTEM_LIMIT) / 2
}

/// Whether the process holds fewer maps than [`map_limit`].
pub(crate) fn has_room_for_a_map() -> bool {
    COUNT.load(Relaxed) < map_limit()
}

/// A read-only map of a whole file. It holds no descriptor.
pub(crate) struct Mapping {
    map: Mmap,
    /// Linux tells which pages are cached only to those who could write the file.
    residency_is_visible: bool,
}

impl Mapping {
    pub fn new(file: &File, metadata: &Metadata) -> io::Result<Self> {
        let len = usize::try_from(metadata.len()).map_err(io::Error::other)?;
        // SAFETY: the map is read-only, and every view borrows from `Mapping`. We assume, and cannot
        // enforce, that nobody rewrites or truncates the file meanwhile; `Source::open` says so.
        let map = unsafe { MmapOptions::new().len(len).map(file) }?;
        COUNT.fetch_add(1, Relaxed);
        let user = rustix::process::geteuid();
        Ok(Self { map, residency_is_visible: user.is_root() || user.as_raw() == metadata.uid() })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Asks the OS to read these bytes into the page cache, without waiting for them.
    pub fn advise(&self, offset: u64, len: u64) {
        for (offset, len) in advice_pieces(offset, len) {
            // Advice that fails costs only speed.
            let _ = self.map.advise_range(Advice::WillNeed, offset as usize, len as usize);
        }
    }

    /// Takes these bytes out of the process's resident memory. They stay in the page cache.
    pub fn release(&self, bytes: Range<usize>) {
        let (start, end) = (bytes.start.min(self.map.len()), bytes.end.min(self.map.len()));
        // SAFETY: the range lies in the map, which is shared and read-only. So the next read of it brings back
        // the same bytes from the file, and no view sees a change.
        let _ = unsafe {
            self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end.saturating_sub(start))
        };
    }

    /// Whether the page of this byte is absent from the page cache. `None` if the OS will not tell.
    pub fn is_cold(&self, offset: u64) -> Option<bool> {
        let page = self.map.get(offset as usize & !(rustix::param::page_size() - 1))?;
        let mut flags = 0u8;
        // SAFETY: `page` is the start of a page of this map, and one byte is asked about, so the call
        // writes one byte, to `flags`.
        let status =
            unsafe { libc::mincore(std::ptr::from_ref(page).cast_mut().cast(), 1, (&raw mut flags).cast()) };
        (status == 0 && self.residency_is_visible).then_some(flags & 1 == 0)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
    }
}

/// Some bytes of a map, which it keeps mapped. Reaching them follows no other pointer.
pub(crate) struct MappedSlice {
    /// Valid only as long as `_map`, so it is never handed out with this lifetime.
    bytes: &'static [u8],
    _map: Arc<Mapping>,
}

impl MappedSlice {
    /// `None` if the map is too short.
    pub fn new(map: &Arc<Mapping>, range: Range<usize>) -> Option<Self> {
        let bytes = std::ptr::from_ref(map.bytes().get(range)?);
        // SAFETY: the bytes stay mapped at this address until the last clone of `map` is dropped. One is kept
        // beside them, and `bytes` lends them for no longer than `self` lives.
        Some(Self { bytes: unsafe { &*bytes }, _map: Arc::clone(map) })
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }
}
