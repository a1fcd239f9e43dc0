//! The copy of the tokenizer, while it waits beside a build's shards.

use std::fs;
use std::path::Path;

use shard_reader::internal::TokenizerFiles;
use shard_reader::manifest::TOKENIZER_FILES;

use super::replace;
use crate::error::{Result, Writing};

fn staged_name(name: &str) -> String {
    format!("{name}.tmp")
}

/// Puts `files` into a build's `folder`, in place of any from an earlier run.
pub(crate) fn stage_tokenizer(folder: &Path, files: Option<&TokenizerFiles>) -> Result<()> {
    for name in TOKENIZER_FILES {
        let path = folder.join(staged_name(name));
        match files.and_then(|files| files.contents.get(name)) {
            Some(bytes) => replace(&path, folder, bytes)?,
            None if path.exists() => fs::remove_file(&path).writing(&path)?,
            None => {}
        }
    }
    Ok(())
}

/// The staged and the final name of each file of the copy in `folder`.
pub(crate) fn staged_tokenizer(folder: &Path) -> impl Iterator<Item = (String, &'static str)> {
    let names = TOKENIZER_FILES.into_iter().map(|name| (staged_name(name), name));
    names.filter(|(staged, _)| folder.join(staged).is_file())
}
