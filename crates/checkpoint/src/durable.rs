//! Replaces a file so that a crash or a power cut leaves either all of the old contents or all of the new.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// How the names of temporary files begin.
pub const TEMPORARY_PREFIX: &str = ".tokenfeed-";

/// Writes `bytes` to a temporary file in `scratch_folder`, syncs it, renames it to `path`, and syncs the
/// folder of `path`. Both folders must be on the same file system.
///
/// The temporary file is removed after an error, but a process that is
/// killed may leave it behind. Several processes may replace one path at the same time.
pub fn replace(path: &Path, scratch_folder: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = draft(scratch_folder, bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_folder(folder_of(path))
}

/// A temporary file in `folder` that holds `bytes`. Dropping it removes it.
pub(crate) fn draft(folder: &Path, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .suffix(".tmp")
        // A temporary file is private by default. This mode leaves the choice to the user's umask.
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(bytes)?;
    Ok(file)
}

/// Makes the files that were created or renamed in `folder` survive a power cut, where that is possible.
///
/// Some network file systems cannot sync a folder, and a folder that may be written but not listed cannot
/// be opened. Neither is an error, because the files themselves are in place.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
        result => result,
    }
}

/// The folder that holds `path`. For a bare file name, that is `.`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_file_is_replaced_by_way_of_the_scratch_folder_and_nothing_is_left_there() {
        let root = tempfile::tempdir().unwrap();
        let (path, scratch) = (root.path().join("file"), root.path().join("scratch"));
        fs::write(&path, "old").unwrap();
        assert_eq!(replace(&path, &scratch, b"new").unwrap_err().kind(), io::ErrorKind::NotFound);
        assert_eq!(fs::read(&path).unwrap(), b"old");

        fs::create_dir(&scratch).unwrap();
        replace(&path, &scratch, b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert!(replace(&root.path().join("missing/file"), &scratch, b"new").is_err());
        assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
    }
}
