//! Looks for the files beside a shard, such as its index, without asking the file system twice.

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::Arc;

use super::{Folder, Location};
use crate::types::{EntryKind, Result};

/// The names in a shard's folder, if that has been listed. The default knows none, and asks for each.
#[derive(Clone, Default)]
pub(crate) struct Neighbours(Option<Arc<HashSet<OsString>>>);

impl Neighbours {
    pub fn listed(entries: &[(OsString, EntryKind)]) -> Self {
        Self(Some(Arc::new(entries.iter().map(|(name, _)| name.clone()).collect())))
    }

    pub fn find(&self, folder: &Folder, name: &str) -> Result<Option<Location>> {
        let exists = match &self.0 {
            Some(names) => names.contains(std::ffi::OsStr::new(name)),
            None => folder.join(name).kind()?.is_some(),
        };
        Ok(exists.then(|| folder.join(name)))
    }
}
