//! Files that are derived once and then shared by every process of a user.
//!
//! An entry is its content followed by a trailer with its length, key and checksum. It is built under an
//! [`EntryLock`], in a `.partial` file that is renamed when complete, so a killed builder leaves nothing that
//! looks finished. A key covers everything that the content depends on, so an entry is never updated. It is only
//! rebuilt when damaged.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::entry_lock::EntryLock;
use super::{Location, OpenFile};
use crate::os::CacheFolder;
use crate::types::{Error, Result, Warnings};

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
    pub warnings: Warnings,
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
        let load = || self.open_if_valid(&path, key).and_then(&parse);
        if let Some(entry) = load() {
            return Ok(entry);
        }
        fs::create_dir_all(folder).map_err(failed)?;
        let lock = EntryLock::wait(&path).map_err(failed)?;
        // Another process may have built it while we waited for the lock.
        if let Some(entry) = load() {
            return Ok(entry);
        }
        let write = || {
            let (file, partial) = lock.new_partial().map_err(failed)?.into_parts();
            let file = BufWriter::with_capacity(CHUNK, file);
            let mut writer = CacheWriter { file, hash: Xxh3::new(), len: 0 };
            build(&mut writer)?;
            writer.finish(key).map_err(failed)?;
            // Others may be reading an entry that has appeared meanwhile, so only a damaged one is replaced.
            match partial.persist_noclobber(&path) {
                Err(kept) if load().is_none() => kept.path.persist(&path).map_err(|kept| failed(kept.error)),
                _ => Ok(()),
            }
        };
        // Writing may fail only because a builder that finished first has removed our partial file.
        let written = write();
        let Some(entry) = load() else {
            return written.and(Err(failed(io::Error::other("an entry was damaged as it was written"))));
        };
        lock.remove_partials(|_| true);
        Ok(entry)
    }

    fn open_if_valid(&self, path: &Path, key: u128) -> Option<OpenFile> {
        let location = Location::cache_entry(path);
        let file = location.open().ok()?;
        if !is_valid(&file, key)? {
            let message = format!(
                "{location}: this entry of the cache is damaged, and is built again; if that recurs, check the \
                 disk or move cache_dir"
            );
            self.warnings.give_once("cache-damaged", message);
            return None;
        }
        let len = file.size() - TRAILER;
        Some(file.shown_as(&location, len))
    }
}

fn trailer(len: u64, key: u128, checksum: u64) -> Vec<u8> {
    [&len.to_le_bytes()[..], &key.to_le_bytes(), MAGIC, &checksum.to_le_bytes()].concat()
}

/// Whether `file` is an undamaged entry. It then holds what any other entry of its name did.
pub(super) fn is_valid_entry(file: &OpenFile) -> bool {
    let location = file.stored_at();
    let key = || u128::from_str_radix(location.name().rsplit_once('-')?.1, 16).ok();
    location.is_cache_entry() && key().and_then(|key| is_valid(file, key)) == Some(true)
}

/// Whether `file` is the whole entry for `key`. `None` if it cannot be read.
fn is_valid(file: &OpenFile, key: u128) -> Option<bool> {
    let len = file.size().checked_sub(TRAILER)?;
    // The stamp records the file's size and times when its checksum last held.
    let stamp_path = file.stored_at().path().with_extension("checked");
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
            return Some(false);
        }
        if let Some(stamp) = stamp {
            // Without the stamp the entry is merely checked again.
            let _ = fs::write(&stamp_path, stamp);
        }
    }
    Some(true)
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
