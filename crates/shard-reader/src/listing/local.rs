//! The loader's rules for finding files, as functions of local paths. `build` lists its input with these.

use std::path::{Path, PathBuf};

use super::glob;
use crate::formats;
use crate::storage::{Folder, Location, Neighbours};
use crate::types::{Error, Result};

/// The files and folders that a glob matches, in natural order. They are relative if the pattern is.
pub fn expand_glob(pattern: &Path) -> Result<Vec<PathBuf>> {
    let (root, rest) =
        Folder::root_of(pattern, None, |_| Err(Error::setting("path", "is a URL, not a glob")))?;
    let working_folder = std::env::current_dir().ok().filter(|_| pattern.is_relative());
    let shortened = |path: PathBuf| {
        let relative = working_folder.as_ref().and_then(|folder| path.strip_prefix(folder).ok());
        relative.map(Path::to_owned).unwrap_or(path)
    };
    Ok(glob::expand(&root, &rest)?.into_iter().map(|found| shortened(found.location.path())).collect())
}

/// The data files of a folder that Hugging Face's `save_to_disk` wrote. `None` for any other folder.
pub fn saved_dataset_files(folder: &Path) -> Result<Option<Vec<PathBuf>>> {
    let files = formats::saved_dataset_files(&Location::local(folder).as_folder(), &Neighbours::default())?;
    Ok(files.map(|files| files.iter().map(Location::path).collect()))
}
