//! Read-only memory maps. This is the only module of the crate with `unsafe` code.
#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;

use memmap2::{Advice, Mmap, MmapOptions};

use super::files::advice_pieces;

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
