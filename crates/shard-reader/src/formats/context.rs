//! The settings and shared state that describing a shard needs, besides its file.

use std::path::{Path, PathBuf};

use crate::os::Progress;
use crate::remote::Buckets;
use crate::storage::{Folder, Store};
use crate::types::{Dtype, Error, Result, SourceOptions, has_glob_syntax};

/// Lives for as long as one source is being opened.
pub(crate) struct Context<'a> {
    pub options: &'a SourceOptions,
    pub store: &'a Store,
    pub progress: Progress,
    pub buckets: Buckets,
    /// Whether the shards' full checks will be run, and so are worth their memory.
    pub is_verifying: bool,
    /// Whether `labels` is the only default mask, because the run began in the first release.
    pub applies_only_labels: bool,
    /// Whether a row is one document even if it has `seq_lengths`.
    pub keeps_rows_whole: bool,
}

impl<'a> Context<'a> {
    pub fn new(options: &'a SourceOptions, store: &'a Store) -> Self {
        Self {
            options,
            store,
            progress: Progress::new(),
            buckets: Buckets::default(),
            is_verifying: false,
            applies_only_labels: false,
            keeps_rows_whole: false,
        }
    }

    /// The folder that `path` starts from, and the rest of `path`, which may hold globs.
    pub fn root_of(&self, path: &Path) -> Result<(Folder, PathBuf)> {
        Folder::root_of(path, self.options.base_dir.as_deref(), |url| {
            self.buckets.find(url, &self.store.remote)
        })
    }

    /// Whether `mask` names files. A lone word is a column's name, unless such a file or folder exists.
    pub fn names_mask_files(&self) -> bool {
        match &self.options.mask[..] {
            [] => false,
            [word] if word == "none" => false,
            [word] if !word.contains('/') && !has_glob_syntax(word) => {
                let root = self.root_of(word.as_ref());
                root.is_ok_and(|(root, rest)| root.join(rest).kind().is_ok_and(|kind| kind.is_some()))
            }
            _ => true,
        }
    }

    /// Notes a warning, which is given once the source is open.
    pub fn warn(&self, kind: &'static str, message: impl ToString) {
        self.store.warnings.add(kind, message);
    }

    /// The type for tokens that state none.
    pub fn dtype(&self) -> Option<Dtype> {
        self.options.dtype.or(self.options.default_dtype)
    }

    /// Refuses a source's own `dtype` that differs from the one that a file states.
    pub fn check_dtype(&self, path: impl std::fmt::Display, stated: Dtype) -> Result<()> {
        match self.options.dtype {
            Some(given) if given != stated => Err(Error::Disagrees {
                path: path.to_string(),
                setting: "dtype",
                given: given.to_string(),
                stated: stated.to_string(),
            }),
            _ => Ok(()),
        }
    }
}
