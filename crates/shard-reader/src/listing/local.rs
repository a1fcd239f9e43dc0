//! The loader's rules for finding files, as functions of local paths. `build` lists its input with these.

use std::path::{Path, PathBuf};

use super::checks::{self, Selection};
use super::glob;
use crate::formats;
use crate::storage::{Folder, Location, Neighbours};
use crate::types::{Error, Result, Warnings};

/// The files and folders that a glob matches, in natural order. They are relative if the pattern is.
pub fn expand_glob(pattern: &Path, warnings: &Warnings) -> Result<Vec<PathBuf>> {
    let (root, rest) =
        Folder::root_of(pattern, None, |_| Err(Error::setting("path", "is a URL, not a glob")))?;
    let working_folder = std::env::current_dir().ok().filter(|_| pattern.is_relative());
    let shortened = |path: PathBuf| {
        let relative = working_folder.as_ref().and_then(|folder| path.strip_prefix(folder).ok());
        relative.map(Path::to_owned).unwrap_or(path)
    };
    let found = glob::expand(&root, &rest, warnings)?;
    if let Some(missing) = found.missing.first() {
        return Err(Error::Missing { path: shortened(missing.path()).display().to_string() });
    }
    Ok(found.matches.into_iter().map(|found| shortened(found.location.path())).collect())
}

/// The data files of a folder that Hugging Face's `save_to_disk` wrote. `None` for any other folder.
pub fn saved_dataset_files(folder: &Path) -> Result<Option<Vec<PathBuf>>> {
    let files = formats::saved_dataset_files(&Location::local(folder).as_folder(), &Neighbours::default())?;
    Ok(files.map(|files| files.iter().map(Location::path).collect()))
}

/// Warns of files that are missing from a numbered series.
pub fn warn_of_local_gaps<'a>(
    files: impl Iterator<Item = &'a Path>,
    selection: Selection<'_>,
    warnings: &Warnings,
) {
    checks::warn_of_gaps(locations(files).iter(), selection, |_| false, warnings);
}

/// Warns of a file that is listed twice, under one name or through a link, or both compressed and not.
pub fn warn_of_local_duplicates<'a>(files: impl Iterator<Item = &'a Path>, warnings: &Warnings) {
    checks::warn_of_duplicates(locations(files).iter().map(|file| (file, true)), warnings);
}

fn locations<'a>(files: impl Iterator<Item = &'a Path>) -> Vec<Location> {
    let is_bare = |file: &Path| file.parent().is_some_and(|folder| folder.as_os_str().is_empty());
    files
        .map(
            |file| {
                if is_bare(file) {
                    Location::local(&Path::new(".").join(file))
                } else {
                    Location::local(file)
                }
            },
        )
        .collect()
}
