//! Memory maps, and the questions about files that only the operating system can answer.
#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use memmap2::{Advice, Mmap, MmapOptions};

/// The kernel cuts one piece of advice down to its read-ahead window, which is at least this large.
const ADVICE_BYTES: u64 = 128 << 10;

/// The whole range first, which gives the disk large requests as far as the kernel allows, and then the
/// pieces that it may have cut off. Those cost little if it has not.
fn advice_pieces(offset: u64, len: u64) -> impl Iterator<Item = (u64, u64)> {
    let later = (ADVICE_BYTES..len).step_by(ADVICE_BYTES as usize);
    let later = later.map(move |done| (offset + done, ADVICE_BYTES.min(len - done)));
    (len > 0).then_some((offset, len)).into_iter().chain(later)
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
        let user = rustix::process::geteuid();
        Ok(Self { map, residency_is_visible: user.is_root() || user.as_raw() == metadata.uid() })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn advise(&self, offset: u64, len: u64) {
        for (offset, len) in advice_pieces(offset, len) {
            // Advice that fails costs only speed.
            let _ = self.map.advise_range(Advice::WillNeed, offset as usize, len as usize);
        }
    }

    /// Whether the page of this byte is absent from memory, where the system will tell.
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

/// Opens a file to read, without waiting for a writer should it be a named pipe.
pub(crate) fn open_without_blocking(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// How many descriptors this process may hold.
pub(crate) fn descriptor_limit() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

pub(crate) use platform::{advise, is_fuse, is_remote, read_would_wait};

#[cfg(target_os = "linux")]
mod platform {
    use std::fs::File;
    use std::io::IoSliceMut;
    use std::num::NonZeroU64;

    use rustix::io::{Errno, ReadWriteFlags};

    const FUSE: u32 = 0x6573_5546;
    /// NFS, SMB, CIFS, SMB2, Ceph, Lustre, GPFS, BeeGFS, WekaFS, PanFS, AFS, 9P and FUSE.
    const REMOTE: [u32; 13] = [
        0x6969,
        0x517b,
        0xff53_4d42,
        0xfe53_4d42,
        0x00c3_6400,
        0x0bd0_0bd0,
        0x4750_4653,
        0x1983_0326,
        0x1803_1977,
        0xaad7_aaea,
        0x5346_414f,
        0x0102_1997,
        FUSE,
    ];

    fn file_system(file: &File) -> u32 {
        rustix::fs::fstatfs(file).map_or(0, |stat| stat.f_type as u32)
    }

    pub fn is_fuse(file: &File) -> bool {
        file_system(file) == FUSE
    }

    pub fn is_remote(file: &File) -> bool {
        REMOTE.contains(&file_system(file))
    }

    pub fn advise(file: &File, offset: u64, len: u64) {
        for (offset, len) in super::advice_pieces(offset, len) {
            // Advice that fails costs only speed.
            let _ = rustix::fs::fadvise(file, offset, NonZeroU64::new(len), rustix::fs::Advice::WillNeed);
        }
    }

    pub fn read_would_wait(file: &File, offset: u64) -> bool {
        match rustix::io::preadv2(file, &mut [IoSliceMut::new(&mut [0])], offset, ReadWriteFlags::NOWAIT) {
            Ok(_) => false,
            Err(Errno::AGAIN) => true,
            Err(_) => is_remote(file),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::fs::File;

    pub fn is_fuse(_: &File) -> bool {
        false
    }

    pub fn is_remote(_: &File) -> bool {
        false
    }

    pub fn advise(_: &File, _offset: u64, _len: u64) {}

    pub fn read_would_wait(_: &File, _offset: u64) -> bool {
        false
    }
}
