//! Lists and reads the files behind a URL that `build` is given.

use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::checks::{self, Selection};
use super::glob;
use crate::formats;
use crate::os;
use crate::remote::Buckets;
use crate::storage::{Folder, Location, Neighbours, OpenFile, Store};
use crate::types::{
    EntryKind, Error, MANIFEST, Result, STREAMING_INDEX, Warnings, has_glob_syntax, natural_order,
};

/// Finds the files behind URLs. All that it finds are read through one cache, and each in one version.
pub struct RemoteInputs {
    store: Store,
    buckets: Buckets,
}

/// A file behind a URL. It displays as that URL, without secrets.
#[derive(Clone)]
pub struct RemoteInput {
    /// Its path below the folder that was named, or else its own name.
    pub name: String,
    /// Whether a folder or a glob found it.
    pub is_found: bool,
    file: Arc<OpenFile>,
}

impl RemoteInputs {
    /// It makes no request yet.
    pub fn new(store: Store) -> Self {
        Self { store, buckets: Buckets::default() }
    }

    /// The files that `url` stands for, in natural order, with those of a folder's subfolders. It is `None` for what
    /// only the loader can list: a dataset with an index of its tokens, or a name that may be a Megatron prefix.
    pub fn list(&self, url: &Path, warnings: &Warnings) -> Result<Option<Vec<RemoteInput>>> {
        let (root, rest) = Folder::root_of(url, None, |url| self.buckets.find(url, &self.store.remote))?;
        let (named, mut files, mut folders) = (root.join(&rest), Vec::new(), Vec::new());
        let kind = named.kind()?;
        match kind {
            Some(EntryKind::File) if named.name() == MANIFEST => return Ok(None),
            Some(EntryKind::File) => files.push((named.name().into_owned(), named)),
            Some(EntryKind::Folder) => folders.push(named.as_folder()),
            None if has_glob_syntax(&rest.to_string_lossy()) => {
                let found = glob::expand(&root, &rest, warnings)?;
                if let Some(missing) = found.missing.first() {
                    return Err(Error::Missing { path: missing.to_string() });
                }
                for glob::Match { location, kind, .. } in found.matches {
                    match kind {
                        EntryKind::File => files.push((location.name().into_owned(), location)),
                        EntryKind::Folder => folders.push(location.as_folder()),
                    }
                }
            }
            None => return Ok(None),
        }
        // As for the loader, the folders that a glob matches count only if no file does.
        if files.is_empty() {
            for folder in &folders {
                if folder.join(MANIFEST).kind()?.is_some() || folder.join(STREAMING_INDEX).kind()?.is_some() {
                    return Ok(None);
                }
                walk(folder, "", &mut files)?;
            }
        }
        let is_found = kind != Some(EntryKind::File);
        if is_found {
            let selection = if folders.is_empty() { Selection::Glob(&rest) } else { Selection::Folder };
            checks::warn_of_gaps(files.iter().map(|(_, file)| file), selection, |_| false, warnings);
        }
        let open = |_, (name, file): (String, Location)| {
            Ok(RemoteInput { name, is_found, file: file.open()?.into() })
        };
        os::parallel_map(files, self.store.threads(), open).into_iter().collect::<Result<_>>().map(Some)
    }
}

/// Adds the files in and below `folder`, whose names begin with `prefix`. Hidden ones are left out.
fn walk(folder: &Folder, prefix: &str, files: &mut Vec<(String, Location)>) -> Result<()> {
    let entries = folder.list()?;
    if let Some(saved) = formats::saved_dataset_files(folder, &Neighbours::listed(&entries))? {
        files.extend(saved.into_iter().map(|file| (format!("{prefix}{}", file.name()), file)));
        return Ok(());
    }
    let mut entries: Vec<_> = entries.into_iter().map(|(name, kind)| (folder.join(name), kind)).collect();
    entries.retain(|(entry, _)| !entry.name().starts_with('.'));
    entries.sort_by(|a, b| natural_order(&a.0.name(), &b.0.name()));
    for (entry, kind) in entries {
        let name = format!("{prefix}{}", entry.name());
        match kind {
            EntryKind::File => files.push((name, entry)),
            EntryKind::Folder => walk(&entry.as_folder(), &format!("{name}/"), files)?,
        }
    }
    Ok(())
}

impl RemoteInput {
    /// In bytes, as it is stored.
    pub fn size(&self) -> u64 {
        self.file.size()
    }

    /// Differs for any other content.
    pub fn content_key(&self) -> u128 {
        self.file.content_key()
    }

    /// Starts fetching these bytes. Once this is used, consecutive reads are no longer read ahead of by themselves.
    pub fn advise(&self, offset: u64, len: u64) {
        self.file.advise(offset, len);
    }

    /// Reads from `offset` on. An error holds an [`Error`].
    pub fn reader(&self, offset: u64) -> RemoteReader {
        RemoteReader { file: Arc::clone(&self.file), offset }
    }
}

impl fmt::Display for RemoteInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.fmt(f)
    }
}

/// A position in a [`RemoteInput`].
pub struct RemoteReader {
    file: Arc<OpenFile>,
    offset: u64,
}

impl Read for RemoteReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.file.reader(self.offset).read(out).inspect(|&len| self.offset += len as u64)
    }
}

impl Seek for RemoteReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.file.size().checked_add_signed(distance),
            SeekFrom::Current(distance) => self.offset.checked_add_signed(distance),
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}
