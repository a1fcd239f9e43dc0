//! Lets the builders of one cache entry take turns, and removes what killed builders leave behind.
//!
//! The lock only saves work, because it may not exclude anyone. Some file systems have no locks, and under
//! Lustre's `localflock` each node is given the lock at once. So every builder writes a `.partial` file of its
//! own. The lock file lists their names, so that finding them needs no listing of a large cache.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

/// A partial file that has not grown for this long was left by a killed builder.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// Holds the lock of one entry until it is dropped.
pub(super) struct EntryLock<'a> {
    entry: &'a Path,
    file: File,
}

impl<'a> EntryLock<'a> {
    /// Waits until it is this builder's turn at the entry with this path.
    pub fn wait(entry: &'a Path) -> io::Result<Self> {
        let file = File::options().create(true).read(true).append(true).open(entry.with_extension("lock"))?;
        while let Err(cause) = file.lock() {
            if cause.kind() != io::ErrorKind::Interrupted {
                tracing::debug!(%cause, "the cache's file system has no locks, so work may be repeated");
                break;
            }
        }
        Ok(Self { entry, file })
    }

    /// A file for this builder alone, which is removed when it is dropped.
    pub fn new_partial(&self) -> io::Result<NamedTempFile> {
        // An empty file takes no space, and its builder may still be scanning for what to write.
        self.remove_partials(|file| {
            let age = file.modified().ok().and_then(|modified| modified.elapsed().ok());
            file.len() > 0 && age.is_some_and(|age| age > ABANDONED_AFTER)
        });
        let partial = tempfile::Builder::new()
            .prefix(&self.prefix())
            .suffix(".partial")
            // A temporary file is private by default. This mode leaves the choice to the user's umask.
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(self.entry.parent().unwrap_or(self.entry))?;
        let name = partial.path().file_name().unwrap_or_default();
        (&self.file).write_all(format!("{}\n", name.display()).as_bytes())?;
        Ok(partial)
    }

    /// Removes those of the entry's partial files that are `unwanted`. Once the entry exists all of them are,
    /// even if their builders are still at work.
    pub fn remove_partials(&self, unwanted: impl Fn(&Metadata) -> bool) {
        let names = (&self.file).rewind().and_then(|()| io::read_to_string(&self.file)).unwrap_or_default();
        let prefix = self.prefix();
        for name in names.lines().filter(|name| name.starts_with(&prefix) && name.ends_with(".partial")) {
            let path = self.entry.with_file_name(name);
            if fs::metadata(&path).is_ok_and(|file| unwanted(&file)) {
                // Another builder may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
    }

    fn prefix(&self) -> String {
        format!("{}.", self.entry.file_name().unwrap_or_default().display())
    }
}
