//! Files that are derived once and then shared by every process of a user.
//!
//! An entry is built under an [`EntryLock`], in a `.partial` file that is renamed when complete, so a killed builder
//! leaves nothing that looks finished. Its key covers everything that its content depends on, so an entry is never
//! updated. It is only built again when it is damaged or gone.
//!
//! Any process may remove any entry at any time. One that has it open or mapped goes on reading it, and one that has
//! not builds it again.
//!
//! - `name` and `entry` define the files, and `lock` makes their builders take turns.
//! - An entry is either an `array`, such as an index, or a `decoded` copy of a file, which has a `summary`.
//! - `bound` keeps the decoded ones within `decoded_cache_size`, and `inventory` serves `tokenfeed cache`.

mod array;
mod bound;
mod decoded;
mod entry;
pub mod inventory;
mod lock;
mod name;
mod summary;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

pub use array::{ArrayWriter, CachedArray};
use bound::Bound;
pub(super) use decoded::{DecodedCopy, DecodedFile};
pub(crate) use entry::CacheWriter;
use entry::Entry;
use lock::EntryLock;
pub(crate) use name::cache_key;
pub use name::{CacheKind, EntryName};

use super::Location;
use crate::os::{CacheFolder, Progress};
use crate::types::{Error, Result, Warnings};

pub(crate) struct Cache {
    folder: CacheFolder,
    warnings: Warnings,
    /// `decoded_cache_size`, if it is set.
    bound: Option<Bound>,
    /// Shared by all threads that decode, so that together they report once a second.
    pub progress: Progress,
}

impl Cache {
    pub fn new(folder: CacheFolder, decoded_size: Option<u64>, warnings: Warnings) -> Self {
        Self { folder, warnings, bound: decoded_size.map(Bound::new), progress: Progress::new() }
    }

    pub fn error(&self, cause: io::Error) -> Error {
        self.folder.error(cause)
    }

    /// A nameless temporary file, for data that a builder has to set aside.
    pub fn temporary_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(self.folder.path()?)
    }

    /// Evicts decoded entries until those that remain fit `decoded_cache_size`.
    pub fn keep_within_bound(&self) {
        if let (Some(bound), Ok(folder)) = (&self.bound, self.folder.path()) {
            bound.enforce(folder);
        }
    }

    fn folder(&self) -> Result<&Path> {
        self.folder.path().map_err(|cause| self.error(cause))
    }

    fn path_of(&self, name: &EntryName) -> Result<PathBuf> {
        Ok(self.folder()?.join(name.file_name()))
    }

    /// Opens an entry and returns what `parse` makes of it. If there is no entry, or its checksum fails, or `parse`
    /// rejects it, `build` first writes it anew.
    fn entry<T>(
        &self,
        name: &EntryName,
        parse: impl Fn(Entry) -> Result<Option<T>>,
        build: impl FnOnce(&mut CacheWriter) -> Result<()>,
    ) -> Result<T> {
        let failed = |cause| self.error(cause);
        let (folder, path) = (self.folder()?, self.path_of(name)?);
        let load = || self.open_if_whole(&path, name).map_or(Ok(None), &parse);
        if let Some(entry) = load()? {
            lock::note_use(folder, name);
            return Ok(entry);
        }
        fs::create_dir_all(folder).map_err(failed)?;
        let lock = EntryLock::wait(folder, name).map_err(failed)?;
        // Another process may have built it while we waited for the lock.
        if let Some(entry) = load()? {
            return Ok(entry);
        }
        lock.remove_superseded().map_err(failed)?;
        let (file, partial) = lock.new_partial().map_err(failed)?.into_parts();
        let mut writer = CacheWriter::new(file);
        build(&mut writer)?;
        let (content, file) = (writer.content(), writer.finish(name.key));
        // Where locks exclude nobody, a builder that finished first has removed our partial file.
        if let Some(entry) = load()? {
            return Ok(entry);
        }
        let file = file.map_err(failed)?;
        match partial.persist(&path) {
            // `tokenfeed cache prune` has removed it, but we can still read it.
            Err(kept) if kept.error.kind() == io::ErrorKind::NotFound => {}
            renamed => renamed.map_err(|kept| failed(kept.error))?,
        }
        lock.remove_partials(|_| true);
        lock::note_use(folder, name);
        // The file stays open, because another process may evict it at once.
        let entry = parse(Entry::written(file, &path, content).map_err(failed)?)?;
        entry.ok_or_else(|| failed(io::Error::other("an entry was damaged as it was written")))
    }

    fn open_if_whole(&self, path: &Path, name: &EntryName) -> Option<Entry> {
        let entry = Entry::check(Location::local(path).open().ok()?, name.key);
        if entry.is_none() {
            let message = format!(
                "{}: this entry of the cache is damaged, and is built again; if that recurs, check the disk or move \
                 cache_dir",
                path.display()
            );
            self.warnings.give_once("cache-damaged", message);
        }
        entry
    }
}
