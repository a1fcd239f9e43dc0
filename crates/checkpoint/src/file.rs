//! Reads and writes checkpoint files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::encoding::MAX_BYTES;
use crate::{Checkpoint, Error, durable};

/// Reads past the magic number only if it is ours, so that a model's weights given by mistake fail at once.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let read = || {
        let file = File::open(path)?;
        let mut bytes = Vec::new();
        (&file).take(Checkpoint::MAGIC.len() as u64).read_to_end(&mut bytes)?;
        if bytes == Checkpoint::MAGIC {
            file.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    };
    read().map_err(|cause| Error::Read { origin: path.display().to_string(), cause })
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    // If the path is a symbolic link, replace the file that it points to and keep the link.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let result = if fs::metadata(&target).is_ok_and(|found| !found.is_file()) {
        Err(io::Error::other("it exists and is not a regular file"))
    } else {
        durable::replace(&target, durable::folder_of(&target), bytes)
    };
    result.map_err(|cause| Error::Write { origin: path.display().to_string(), cause })
}
