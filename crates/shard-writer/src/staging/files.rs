//! Operations on the output folder, with errors that name the file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::error::{Error, Result, Writing};

/// Gives `path` its new contents all at once, by way of a file in `scratch`.
pub(crate) fn replace(path: &Path, scratch: &Path, bytes: &[u8]) -> Result<()> {
    let temporary = scratch.join("next.tmp");
    let mut file = File::create(&temporary).writing(path)?;
    file.write_all(bytes).and_then(|()| file.sync_data()).writing(path)?;
    fs::rename(&temporary, path).writing(path)?;
    sync_folder(path.parent().unwrap_or(scratch))
}

/// Makes a folder's names last, where the system can.
pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
        result => result.writing(folder),
    }
}

/// The names in a folder; none if it does not exist.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    match fs::read_dir(folder).and_then(|entries| entries.map(name).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        names => names.map_err(|error| Error::output(folder, format!("cannot list it: {error}"))),
    }
}
