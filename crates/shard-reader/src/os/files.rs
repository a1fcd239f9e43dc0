//! Opening files, advising the OS of coming reads, and asking it about file systems.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Linux cuts one request to read ahead down to its read-ahead window, which is at least this large.
const ADVICE_BYTES: u64 = 128 << 10;

/// The `(offset, length)` of each request that it takes to have a range read ahead.
///
/// The whole range comes first, so that the disk gets requests as large as the OS allows. Then come the
/// pieces that the OS may have cut off, which cost little if it has not.
pub(super) fn advice_pieces(offset: u64, len: u64) -> impl Iterator<Item = (u64, u64)> {
    let later = (ADVICE_BYTES..len).step_by(ADVICE_BYTES as usize);
    let later = later.map(move |done| (offset + done, ADVICE_BYTES.min(len - done)));
    (len > 0).then_some((offset, len)).into_iter().chain(later)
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
    /// The `statfs` types of NFS, SMB, CIFS, SMB2, Ceph, Lustre, GPFS, BeeGFS, WekaFS, PanFS, AFS, 9P and FUSE.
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

    /// Whether the file lies on a network file system.
    pub fn is_remote(file: &File) -> bool {
        REMOTE.contains(&file_system(file))
    }

    /// Asks the OS to read these bytes into the page cache, without waiting for them.
    pub fn advise(file: &File, offset: u64, len: u64) {
        for (offset, len) in super::advice_pieces(offset, len) {
            // Advice that fails costs only speed.
            let _ = rustix::fs::fadvise(file, offset, NonZeroU64::new(len), rustix::fs::Advice::WillNeed);
        }
    }

    /// Whether this byte is absent from the page cache.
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
