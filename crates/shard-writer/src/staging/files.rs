//! Operations on the output folder, with errors that name the file.

use std::path::Path;
use std::{fs, io};

use checkpoint::durable;

use crate::error::{Error, Result, Writing};

/// Gives `path` its new contents all at once, by way of a file in `scratch`.
pub(crate) fn replace(path: &Path, scratch: &Path, bytes: &[u8]) -> Result<()> {
    durable::replace(path, scratch, bytes).writing(path)
}

/// Makes the files that were created or renamed in `folder` survive a power cut.
pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    durable::sync_folder(folder).writing(folder)
}

/// The names in a folder; none if it does not exist.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    match fs::read_dir(folder).and_then(|entries| entries.map(name).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        names => names.map_err(|error| Error::output(folder, format!("cannot list it: {error}"))),
    }
}
