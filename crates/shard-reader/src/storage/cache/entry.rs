//! The file of one entry: its content, followed by a trailer with its length, its key and its checksum.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3;

use super::name::{PARTIAL, STAMP};
use crate::os;
use crate::storage::{Location, OpenFile};

/// Ends every entry. Changing the layout of any entry needs a new one.
const MAGIC: &[u8; 8] = b"tfcache2";
const TRAILER: u64 = 40;
const CHUNK: usize = 256 << 10;
/// A larger entry is checksummed only when its file shows a change.
const ALWAYS_CHECKED: u64 = 4 << 20;

/// Tells the content of one entry from that of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Content {
    pub len: u64,
    pub checksum: u64,
}

impl Content {
    fn trailer(self, key: u128) -> Vec<u8> {
        [&self.len.to_le_bytes()[..], &key.to_le_bytes(), MAGIC, &self.checksum.to_le_bytes()].concat()
    }
}

/// An open entry that is whole.
pub(super) struct Entry {
    /// It ends before the trailer.
    pub file: OpenFile,
    pub content: Content,
}

impl Entry {
    /// `None` if `file` is not the whole entry for `key`.
    pub fn check(file: OpenFile, key: u128) -> Option<Self> {
        let len = file.size().checked_sub(TRAILER)?;
        let trailer = file.bytes_at(len, TRAILER).ok()?;
        let content = Content { len, checksum: u64::from_le_bytes(*trailer.last_chunk()?) };
        if trailer != content.trailer(key) {
            return None;
        }
        let stamp = || fs::read(file.stored_at().path().with_extension(STAMP));
        if len <= ALWAYS_CHECKED || !stamp().is_ok_and(|stamp| stamp == file.state_key().to_le_bytes()) {
            let (mut hash, mut buffer) = (Xxh3::new(), vec![0; len.min(CHUNK as u64) as usize]);
            for offset in (0..len).step_by(CHUNK) {
                let chunk = &mut buffer[..(len - offset).min(CHUNK as u64) as usize];
                file.read_at(offset, chunk).ok()?;
                hash.update(chunk);
            }
            (hash.digest() == content.checksum).then_some(())?;
            write_stamp(&file, content);
        }
        Some(Self { file: file.into_cache_entry(len), content })
    }

    /// The entry that this process has just written to `file`, which now has the name `path`.
    pub fn written(file: File, path: &Path, content: Content) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let file = OpenFile::local(&Location::local(path), file, metadata);
        write_stamp(&file, content);
        Ok(Self { file: file.into_cache_entry(content.len), content })
    }
}

/// Notes that a large entry is whole as its file is now. Without the note it is merely checked again.
fn write_stamp(file: &OpenFile, content: Content) {
    if content.len > ALWAYS_CHECKED {
        let _ = fs::write(file.stored_at().path().with_extension(STAMP), file.state_key().to_le_bytes());
    }
}

/// A file beside `entry` for this thread alone, which is removed when it is dropped.
pub(super) fn new_partial(entry: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(&format!("{}.", entry.file_name().unwrap_or_default().display()))
        .suffix(&format!(".{PARTIAL}"))
        // A temporary file is private by default. This mode leaves the choice to the user's umask.
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(entry.parent().unwrap_or(entry))
}

/// The content of a new entry.
pub(crate) struct CacheWriter {
    file: BufWriter<File>,
    hash: Xxh3,
    len: u64,
}

impl CacheWriter {
    pub(super) fn new(file: File) -> Self {
        Self { file: BufWriter::with_capacity(CHUNK, file), hash: Xxh3::new(), len: 0 }
    }

    /// Forgets all that was written.
    pub fn restart(&mut self) -> io::Result<()> {
        self.file.rewind()?;
        (self.hash, self.len) = (Xxh3::new(), 0);
        self.file.get_ref().set_len(0)
    }

    pub(super) fn content(&self) -> Content {
        Content { len: self.len, checksum: self.hash.digest() }
    }

    pub(super) fn finish(mut self, key: u128) -> io::Result<File> {
        self.file.write_all(&self.content().trailer(key))?;
        let file = self.file.into_inner()?;
        // A small entry torn by a power cut fails its checksum. A large one may not be checked again.
        if self.len > ALWAYS_CHECKED {
            file.sync_data()?;
        }
        Ok(file)
    }
}

impl Write for CacheWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        os::check_not_cancelled()?;
        let written = self.file.write(bytes)?;
        self.hash.update(&bytes[..written]);
        self.len += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
