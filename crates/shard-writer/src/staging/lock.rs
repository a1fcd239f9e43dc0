//! The lock that keeps two builds from working in one folder.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use checkpoint::durable::TEMPORARY_PREFIX;

use super::names_in;
use crate::error::{Error, Result, Writing};

/// Keeps other builds out of a folder until it is dropped or its process dies.
pub(crate) struct Lock {
    _file: File,
    folder: PathBuf,
}

impl Lock {
    pub fn take(folder: &Path) -> Result<Self> {
        let path = folder.join("build.lock");
        fs::create_dir_all(folder)
            .map_err(|error| Error::output(folder, format!("cannot create it: {error}")))?;
        let file = File::options().create(true).append(true).open(&path).writing(&path)?;
        // Some cluster file systems have no locks, and their schedulers run a task once.
        let is_held = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        // A build that ended just now has deleted the file that was opened.
        if is_held || !path.exists() {
            return Err(Error::output(folder, "another build is running here; wait for it, or stop it"));
        }
        Ok(Self { _file: file, folder: folder.to_owned() })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // What a killed build may have left of a file that it was replacing. The first release called it `next.tmp`.
        let is_leftover = |name: &String| name.starts_with(TEMPORARY_PREFIX) || name == "next.tmp";
        for name in names_in(&self.folder).into_iter().flatten().filter(is_leftover) {
            let _ = fs::remove_file(self.folder.join(name));
        }
        let _ = fs::remove_file(self.folder.join("build.lock"));
    }
}
