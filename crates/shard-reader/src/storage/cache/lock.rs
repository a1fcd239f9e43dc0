//! Lets the builders of one slot's entries take turns, and removes what earlier builders left behind.
//!
//! The lock only saves work, because it may not exclude anyone. Some file systems have no locks, and under
//! Lustre's `localflock` each node is given the lock at once. So every builder writes a `.partial` file of its
//! own.
//!
//! The first line of the lock file is the path that the entries are made from. The others are the names of those
//! partial files, which begin with their entries' names. So cleaning up needs no listing of a large cache.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use tempfile::NamedTempFile;

use super::entry::new_partial;
use super::name::{EntryName, FileName, STAMP, SUMMARY};
use crate::os;

/// A partial file that has not grown for this long was left by a killed builder.
pub(super) const ABANDONED_AFTER: Duration = Duration::from_secs(600);
/// A shorter wait is not worth telling the user of.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

/// Holds the lock of one slot until it is dropped.
pub(super) struct EntryLock<'a> {
    folder: &'a Path,
    name: &'a EntryName,
    file: File,
}

impl<'a> EntryLock<'a> {
    /// Waits until it is this builder's turn. It polls, because a thread that blocks on a lock cannot be cancelled.
    pub fn wait(folder: &'a Path, name: &'a EntryName) -> io::Result<Self> {
        let path = folder.join(name.lock_name());
        let file = File::options().create(true).read(true).append(true).open(&path)?;
        let (started, mut has_told) = (Instant::now(), false);
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => os::check_not_cancelled()?,
                Err(TryLockError::Error(cause)) => {
                    tracing::debug!(%cause, "the cache's file system has no locks, so work may be repeated");
                    break;
                }
            }
            if started.elapsed() >= QUIET_WAIT && !std::mem::replace(&mut has_told, true) {
                tracing::info!(
                    target: "tokenfeed::waiting",
                    "waiting for another process, which holds {} while it puts {} into the cache",
                    path.display(),
                    name.origin
                );
            }
            std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_micros(200), LONGEST_SLEEP));
        }
        let lock = Self { folder, name, file };
        if lock.file.metadata()?.len() == 0 {
            lock.append(&name.origin.replace('\n', " "))?;
        }
        Ok(lock)
    }

    /// A file for this builder alone, which is removed when it is dropped.
    pub fn new_partial(&self) -> io::Result<NamedTempFile> {
        // An empty file takes no space, and its builder may still be scanning for what to write.
        self.remove_partials(|file| {
            let age = file.modified().ok().and_then(|modified| modified.elapsed().ok());
            file.len() > 0 && age.is_some_and(|age| age > ABANDONED_AFTER)
        });
        let partial = new_partial(&self.folder.join(self.name.file_name()))?;
        self.append(&partial.path().file_name().unwrap_or_default().to_string_lossy())?;
        Ok(partial)
    }

    /// Removes those of the entry's partial files that are `unwanted`. Once the entry exists all of them are,
    /// even if their builders are still at work.
    pub fn remove_partials(&self, unwanted: impl Fn(&Metadata) -> bool) {
        let entry = self.name.file_name();
        for name in self.partials().iter().filter(|name| name.starts_with(&entry)) {
            let path = self.folder.join(name);
            if fs::metadata(&path).is_ok_and(|file| unwanted(&file)) {
                // Another builder may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
    }

    /// Removes the slot's entries that have other keys. A process that has one open goes on reading it.
    ///
    /// That does not hold across a network. There each node may also see its own file under one path, so that no
    /// entry supersedes another. Only `tokenfeed cache prune` removes them then.
    pub fn remove_superseded(&self) -> io::Result<()> {
        let entry = self.name.file_name();
        let (own, others): (Vec<_>, Vec<_>) =
            self.partials().into_iter().partition(|name| name.starts_with(&entry));
        if others.is_empty() || os::is_remote(&self.file) {
            return Ok(());
        }
        for partial in others.iter().map(|name| self.folder.join(name)) {
            let entry = partial.with_extension("").with_extension("");
            for path in [entry.with_extension(STAMP), entry.with_extension(SUMMARY), entry, partial] {
                // Most of them never existed.
                let _ = fs::remove_file(path);
            }
        }
        self.file.set_len(0)?;
        self.append(&self.name.origin.replace('\n', " "))?;
        own.iter().try_for_each(|name| self.append(name))
    }

    /// The names of the partial files that the slot's builders have made.
    fn partials(&self) -> Vec<String> {
        let lines = (&self.file).rewind().and_then(|()| io::read_to_string(&self.file)).unwrap_or_default();
        let lock = self.name.lock_name();
        let is_of_slot = |line: &&str| {
            !line.contains('/') && FileName::parse(line).and_then(|name| name.slot) == lock.split('.').next()
        };
        lines.lines().filter(is_of_slot).map(String::from).collect()
    }

    fn append(&self, line: &str) -> io::Result<()> {
        (&self.file).write_all(format!("{line}\n").as_bytes())
    }
}

/// Records that the entry `name` is in use now. The entry's own times must stay, since they show a change.
pub(super) fn note_use(folder: &Path, name: &EntryName) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    // The cache may be read-only.
    let _ = rustix::fs::utimensat(CWD, folder.join(name.lock_name()), &times, AtFlags::empty());
}
