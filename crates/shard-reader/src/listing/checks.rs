//! Warnings about a list of files that is probably not the one that was meant.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::glob;
use crate::formats::FileType;
use crate::storage::{Folder, Location};
use crate::types::{Warnings, find_gaps, without_compression_suffix};

/// How some files were chosen, which decides whether a missing one was left out on purpose.
#[derive(Clone, Copy, Debug)]
pub enum Selection<'a> {
    /// They are all that their folders have.
    Folder,
    /// They match this glob.
    Glob(&'a Path),
    /// They were named one by one, perhaps by a shell that expanded a glob.
    List,
}

/// Warns of files that are missing from a numbered series, unless they are `is_excluded`.
pub(super) fn warn_of_gaps<'a>(
    files: impl Iterator<Item = &'a Location>,
    selection: Selection<'_>,
    is_excluded: impl Fn(&Location) -> bool,
    warnings: &Warnings,
) {
    let mut by_folder: Vec<(&Folder, Vec<_>)> = Vec::new();
    let mut places = HashMap::new();
    for file in files.filter(|file| file.name().contains(|c: char| c.is_ascii_digit())) {
        let place = *places.entry(file.folder()).or_insert(by_folder.len());
        by_folder.resize_with(by_folder.len().max(place + 1), || (file.folder(), Vec::new()));
        by_folder[place].1.push(file.name());
    }
    let matches =
        if let Selection::Glob(pattern) = selection { Some(glob::name_matcher(pattern)) } else { None };
    for (folder, names) in by_folder {
        let is_list = matches!(selection, Selection::List);
        // A web server cannot be listed, and listing a bucket for a few named objects may be slow or forbidden.
        if is_list && (names.len() < 2 || folder.join("").is_url()) {
            continue;
        }
        let Ok(entries) = folder.list() else { continue };
        let all: Vec<_> = entries.iter().map(|(name, _)| name.to_string_lossy()).collect();
        let mut gaps = find_gaps(names.iter().map(|name| &**name), all.iter().map(|name| &**name));
        gaps.retain(|gap| {
            (!is_list || gap.is_series_read_whole)
                && matches.as_ref().is_none_or(|matches| matches(&gap.name))
                && !is_excluded(&folder.join(&gap.name))
        });
        if !gaps.is_empty() {
            let names = some_of(gaps.iter().map(|gap| &gap.name));
            let message = format!(
                "{folder}: by the numbers in its file names, it lacks {names}; copy what is missing, unless it was left out on purpose"
            );
            warnings.add("missing-files", message);
        }
    }
}

/// Warns of a file that is listed twice, under one name or through a link, or both compressed and not.
///
/// Each file comes with whether it is worth a system call to see through links.
pub(super) fn warn_of_duplicates<'a>(files: impl Iterator<Item = (&'a Location, bool)>, warnings: &Warnings) {
    let (mut by_name, mut by_inode) = (HashMap::new(), HashMap::new());
    for (file, follows_links) in files {
        let name = (file.folder(), without_compression_suffix(&file.name()).to_owned());
        let metadata = (follows_links && !file.is_url()).then(|| fs::metadata(file.path()).ok()).flatten();
        // Some FUSE file systems give every file the inode 0.
        let inode = metadata
            .filter(|found| found.ino() > 0 && found.len() > 0)
            .map(|found| (found.dev(), found.ino(), found.len()));
        let same_name = by_name.insert(name, file);
        let how = match same_name.or(inode.and_then(|inode| by_inode.insert(inode, file))) {
            None => continue,
            Some(earlier) if earlier == file => "is listed twice".to_owned(),
            Some(earlier) if same_name.is_some() => format!("is named like {earlier} but for compression"),
            Some(earlier) => format!("is the same file as {earlier}"),
        };
        warnings.add("duplicate-file", format!("{file}: {how}, so its data is read twice; leave one out"));
    }
}

/// Warns of a link that leads nowhere and may have stood for a folder. One that is named like data is an error
/// when it is read.
pub(super) fn warn_if_broken_link(location: &Location, warnings: &Warnings) {
    if !location.is_url()
        && FileType::by_name(&location.name()).is_none()
        && location.path().is_symlink()
        && !location.path().exists()
    {
        warnings.add(
            "broken-link",
            format!("{location}: is a broken link, so whatever it led to is left out; repair or remove it"),
        );
    }
}

/// The first few `names`, and how many more there are.
pub(super) fn some_of(names: impl ExactSizeIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 5;
    let more = names.len().saturating_sub(SHOWN);
    let shown = names.take(SHOWN).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    if more > 0 { format!("{shown} and {more} more") } else { shown }
}
