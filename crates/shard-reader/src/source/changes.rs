//! Tells whether the files behind a source's maps have changed. Reading a map cannot tell.

use super::Source;
use crate::types::Error;

/// A mapped file that is no longer as it was opened.
#[derive(Clone, Debug)]
pub struct FileChange {
    path: String,
    change: &'static str,
    /// Whether it was written to, so that its map may have given other values. The map of a file that was deleted or
    /// replaced keeps the old ones.
    pub is_in_place: bool,
}

impl FileChange {
    /// Checks each file of one shard that has been mapped, at the cost of a `stat`. It allocates nothing unless one
    /// has changed.
    pub fn of(source: &Source, shard: usize) -> Option<Self> {
        let changes = source.specs[shard].files().filter_map(|file| {
            let (change, is_in_place) = file.change_under_map()?;
            Some(Self { path: file.location().to_string(), change, is_in_place })
        });
        changes.max_by_key(|change| change.is_in_place)
    }
}

impl From<FileChange> for Error {
    fn from(FileChange { path, change, .. }: FileChange) -> Self {
        Self::Changed { path, change }
    }
}
