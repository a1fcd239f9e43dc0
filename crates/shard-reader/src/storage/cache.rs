//! Files that are derived once and then shared by every process of a user.
//!
//! An entry is its content followed by a trailer with its length, key and checksum. It is built under a file
//! lock, in a `.partial` file that is renamed when complete, so a killed builder leaves nothing that looks
//! finished. A key covers everything that the content depends on, so an entry is never updated. It is only
//! rebuilt when damaged.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::{Location, OpenFile};
use crate::os::CacheFolder;
use crate::types::{Error, Result};

/// Ends every entry. Changing the layout of any entry needs a new one.
const MAGIC: &[u8; 8] = b"tfcache1";
const TRAILER: u64 = 40;
const CHUNK: usize = 256 << 10;
/// A larger entry is checksummed once, and after that only when its file shows a change.
const ALWAYS_CHECKED: u64 = 4 << 20;

/// Joins a file's key with the settings that shape what is derived from it.
pub(crate) fn cache_key(content: u128, settings: impl std::fmt::Debug) -> u128 {
    xxh3_128(format!("{content:x} {settings:?}").as_bytes())
}

pub(crate) struct Cache {
    pub folder: CacheFolder,
}

impl Cache {
    pub fn error(&self, cause: io::Error) -> Error {
        self.folder.error(cause)
    }

    /// A nameless temporary file, for data that a builder has to set aside.
    pub fn temporary_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(self.folder.path()?)
    }

    /// Opens the entry for `key` and returns what `parse` makes of it. If there is no entry, or its checksum
    /// fails, or `parse` rejects it, `build` first writes it anew. `kind` is the start of its file name.
    pub fn entry<T>(
        &self,
        kind: &str,
        key: u128,
        parse: impl Fn(OpenFile) -> Option<T>,
        build: impl FnOnce(&mut CacheWriter) -> Result<()>,
    ) -> Result<T> {
        let failed = |cause| self.error(cause);
        let folder = self.folder.path().map_err(failed)?;
        let path =
            folder.join(format!("{}-{key:032x}", kind.replace(|c: char| !c.is_ascii_alphanumeric(), "-")));
        let load = || open_if_valid(&path, key).and_then(&parse);
        if let Some(entry) = load() {
            return Ok(entry);
        }
        fs::create_dir_all(folder).map_err(failed)?;
        let lock =
            File::options().create(true).append(true).open(path.with_extension("lock")).map_err(failed)?;
        // Under the lock the name is fixed, so the next builder overwrites what a killed one left.
        let partial = match wait_for(&lock) {
            Ok(()) => path.with_extension("partial"),
            Err(cause) => {
                tracing::debug!(%cause, "the cache's file system has no locks, so work may be repeated");
                let unique =
                    tempfile::Builder::new().suffix(".partial").tempfile_in(folder).map_err(failed)?;
                unique.path().into()
            }
        };
        // Another process may have built it while we waited for the lock.
        if let Some(entry) = load() {
            return Ok(entry);
        }
        let write = || {
            let file = BufWriter::with_capacity(CHUNK, File::create(&partial).map_err(failed)?);
            let mut writer = CacheWriter { file, hash: Xxh3::new(), len: 0 };
            build(&mut writer)?;
            writer.finish(key).and_then(|()| fs::rename(&partial, &path)).map_err(failed)
        };
        write().inspect_err(|_| drop(fs::remove_file(&partial)))?;
        load().ok_or_else(|| failed(io::Error::other("an entry was damaged as it was written")))
    }
}

fn wait_for(lock: &File) -> io::Result<()> {
    loop {
        match lock.lock() {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            other => return other,
        }
    }
}

fn trailer(len: u64, key: u128, checksum: u64) -> Vec<u8> {
    [&len.to_le_bytes()[..], &key.to_le_bytes(), MAGIC, &checksum.to_le_bytes()].concat()
}

fn open_if_valid(path: &Path, key: u128) -> Option<OpenFile> {
    let location = Location::local(path);
    let file = location.open().ok()?;
    let len = file.size().checked_sub(TRAILER)?;
    // The stamp records the file's size and times when its checksum last held.
    let stamp_path = path.with_extension("checked");
    let stamp =
        (len > ALWAYS_CHECKED && file.unsettled_for().is_zero()).then(|| file.content_key().to_le_bytes());
    if stamp.is_none_or(|stamp| !fs::read(&stamp_path).is_ok_and(|stored| stored == stamp)) {
        let (mut hash, mut buffer) = (Xxh3::new(), vec![0; len.min(CHUNK as u64) as usize]);
        for offset in (0..len).step_by(CHUNK) {
            let chunk = &mut buffer[..(len - offset).min(CHUNK as u64) as usize];
            file.read_at(offset, chunk).ok()?;
            hash.update(chunk);
        }
        if file.bytes_at(len, TRAILER).ok()? != trailer(len, key, hash.digest()) {
            tracing::warn!(path = %location, "rebuilding a damaged cache entry");
            return None;
        }
        if let Some(stamp) = stamp {
            // Without the stamp the entry is merely checked again.
            let _ = fs::write(&stamp_path, stamp);
        }
    }
    Some(file.shown_as(&location, len))
}

/// The content of a new entry.
pub(crate) struct CacheWriter {
    file: BufWriter<File>,
    hash: Xxh3,
    len: u64,
}

impl CacheWriter {
    /// Forgets all that was written.
    pub fn restart(&mut self) -> io::Result<()> {
        self.file.rewind()?;
        (self.hash, self.len) = (Xxh3::new(), 0);
        self.file.get_ref().set_len(0)
    }

    fn finish(mut self, key: u128) -> io::Result<()> {
        self.file.write_all(&trailer(self.len, key, self.hash.digest()))?;
        self.file.flush()?;
        // A small entry torn by a power cut fails its checksum. A large one may not be checked again.
        if self.len > ALWAYS_CHECKED { self.file.get_ref().sync_data() } else { Ok(()) }
    }
}

impl Write for CacheWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hash.update(&bytes[..written]);
        self.len += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
