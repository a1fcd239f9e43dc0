//! Reads and writes checkpoint files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::encoding::MAX_BYTES;
use crate::{Checkpoint, Error, durable, paths};

/// Reads past the magic number only if it is ours, so that a model's weights given by mistake fail at once.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let read = || {
        let file = File::open(paths::local(path)?)?;
        let mut bytes = Vec::new();
        (&file).take(Checkpoint::MAGIC.len() as u64).read_to_end(&mut bytes)?;
        if bytes == Checkpoint::MAGIC {
            file.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    };
    read().map_err(|cause| Error::Read { origin: paths::show(path), cause })
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    with_target(path, |target| durable::replace(target, durable::folder_of(target), bytes))
}

/// Does all that [`write()`] does, except to replace the file.
pub(crate) fn try_write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    with_target(path, |target| durable::draft(durable::folder_of(target), bytes).map(drop))
}

fn with_target(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
    let written = paths::to_replace(path).and_then(|target| write(&target));
    written.map_err(|cause| Error::Write { origin: paths::show(path), cause })
}
