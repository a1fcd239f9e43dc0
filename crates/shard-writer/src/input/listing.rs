//! Turns the paths that a user gives into files, in order.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use shard_reader::internal::{
    FileType, MANIFEST, RemoteInputs, Selection, Warnings, doubtful_split, expand_glob, expand_home,
    extension_of, has_glob_syntax, mixed_splits, natural_order, saved_dataset_files,
    warn_of_local_duplicates, warn_of_local_gaps,
};
use shard_reader::manifest::STAGING;
use shard_reader::{Store, StoreOptions};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::file::{InputFile, file_name};
use super::stream::Stream;
use super::{clutter, unreadable};
use crate::error::{Error, Result, list};
use crate::options::{BuildOptions, InputFormat};
use crate::staging::names_in;

/// How deep folders are followed, which also ends a loop of links.
const MAX_DEPTH: usize = 32;
/// Remote input is read once, so its cache only has to hold what is being fetched ahead.
const REMOTE_CACHE_BYTES: u64 = 512 << 20;

#[derive(Default)]
pub(super) struct Listing {
    pub files: Vec<InputFile>,
    /// Files in folders that are not data.
    pub clutter: Vec<PathBuf>,
    /// Whether an input is a dataset of tokens or a Megatron prefix.
    pub has_tokens: bool,
}

impl Listing {
    /// Lists `inputs`, leaving out the folder `out` where it lies inside one.
    ///
    /// What is doubtful about the list goes to `warnings`, and trouble with the network, now or later, to `given`.
    pub fn new(
        inputs: &[PathBuf],
        out: &Path,
        cache: &Path,
        options: &BuildOptions,
        warnings: &Warnings,
        given: &Warnings,
    ) -> Result<Self> {
        if inputs.is_empty() {
            return Err(Error::option(
                "inputs",
                "none is given; name files, folders or globs, or - for stdin",
            ));
        }
        let mut lister = Lister { listing: Self::default(), out: out.canonicalize().ok(), options, warnings };
        let (mut named, mut store) = (Vec::new(), StoreOptions::default());
        (store.cache_dir, store.cache_size) = (Some(cache.join("text")), Some(REMOTE_CACHE_BYTES));
        let mut store = Store::new(&store)?;
        store.warnings = given.clone();
        let urls = RemoteInputs::new(store);
        for input in inputs {
            let (shown, before) = (input.to_string_lossy(), lister.listing.files.len());
            let path = if input.exists() { input.clone() } else { expand_home(input) };
            match fs::metadata(&path) {
                _ if shown == "-" => lister.listing.files.push(InputFile::local(path, None, None)),
                Ok(metadata) if metadata.is_dir() => lister.folder(&path)?,
                Ok(metadata) => {
                    named.push(path.clone());
                    lister.listing.files.push(InputFile::local(path, Some(metadata), None));
                }
                Err(_) if shown.contains("://") => lister.url(&path, &urls)?,
                Err(_) if ["bin", "idx"].iter().any(|end| path.with_added_extension(end).exists()) => {
                    lister.listing.has_tokens = true;
                }
                Err(_) if has_glob_syntax(&shown) => lister.glob(&path)?,
                Err(error) => return Err(unreadable(&shown, &error)),
            }
            if lister.listing.files.len() == before && !lister.listing.has_tokens {
                return Err(Error::input(shown, "it holds no file to read; check the path"));
            }
        }
        warn_of_local_gaps(named.iter().map(PathBuf::as_path), Selection::List, warnings);
        let files = lister.listing.files.iter().filter(|file| file.size.is_some() && file.remote.is_none());
        warn_of_local_duplicates(files.map(|file| &*file.path), warnings);
        Ok(lister.listing)
    }

    /// A digest of the files' names and sizes, the same on every machine that sees them.
    pub fn digest(&self) -> u64 {
        let add = |digest, file: &InputFile| {
            xxh3_64_with_seed(format!("{} {:?}", file_name(&file.path), file.size).as_bytes(), digest)
        };
        self.files.iter().fold(0, add)
    }
}

struct Lister<'a> {
    listing: Listing,
    out: Option<PathBuf>,
    options: &'a BuildOptions,
    warnings: &'a Warnings,
}

impl Lister<'_> {
    fn glob(&mut self, pattern: &Path) -> Result<()> {
        // `**` matches folders and also their files.
        let (folders, mut files): (Vec<_>, Vec<_>) =
            expand_glob(pattern, self.warnings)?.into_iter().partition(|path| path.is_dir());
        if !spells_extension(pattern) {
            files = self.without_clutter(files);
        }
        if files.is_empty() {
            return folders.iter().try_for_each(|folder| self.folder(folder));
        }
        let is_entered = |folder: &&PathBuf| files.iter().any(|file| file.starts_with(folder));
        let is_searched = pattern.components().any(|part| part.as_os_str() == "**");
        let skipped: Vec<_> = folders
            .iter()
            .filter(|folder| !is_searched && !is_entered(folder) && !self.is_out(folder))
            .collect();
        if !skipped.is_empty() {
            let names = list(skipped.iter().map(|folder| folder.display()));
            self.warnings.add(
                "files-left-out",
                format!(
                    "{names}: is a folder, and is left out because {} also matches files; use ** to read it",
                    pattern.display()
                ),
            );
        }
        warn_of_local_gaps(data_files(&files), Selection::Glob(pattern), self.warnings);
        files.into_iter().try_for_each(|path| self.file(path, None))
    }

    fn url(&mut self, url: &Path, urls: &RemoteInputs) -> Result<()> {
        let is_token_file =
            |name: &str| !name.contains('/') && FileType::by_name(name) == Some(FileType::Tokens);
        let found = urls.list(url, self.warnings)?;
        let Some(found) = found.filter(|found| {
            self.options.input_format.is_some() || !found.iter().any(|file| is_token_file(&file.name))
        }) else {
            self.listing.has_tokens = true;
            return Ok(());
        };
        let is_glob = has_glob_syntax(&url.to_string_lossy());
        let is_as_written = found.iter().all(|file| !file.is_found) || is_glob && spells_extension(url);
        let found = found
            .into_iter()
            .filter(|file| !file.name.split('/').any(clutter::is_clutter_folder))
            .map(InputFile::remote);
        let (mut paths, mut files): (Vec<_>, HashMap<_, _>) =
            found.map(|file| (file.path.clone(), (file.path.clone(), file))).unzip();
        if !is_as_written {
            let clutter;
            (paths, clutter) = clutter::separate(paths, self.options, &|path| files[path].open());
            self.listing.clutter.extend(clutter);
        }
        if !is_as_written && !is_glob {
            self.check_splits(url, &paths)?;
        }
        self.listing.files.extend(paths.iter().filter_map(|path| files.remove(path)));
        Ok(())
    }

    fn file(&mut self, path: PathBuf, folder: Option<&Path>) -> Result<()> {
        let metadata = fs::metadata(&path).map_err(|error| unreadable(&path.to_string_lossy(), &error))?;
        if metadata.is_file() {
            self.listing.files.push(InputFile::local(path, Some(metadata), folder));
        }
        Ok(())
    }

    fn folder(&mut self, folder: &Path) -> Result<()> {
        let is_of_dataset = |name: &String| {
            name == MANIFEST || !name.starts_with('.') && FileType::by_name(name) == Some(FileType::Tokens)
        };
        // An `input_format` says that folders hold no token files.
        if self.options.input_format.is_none() && names_in(folder)?.iter().any(is_of_dataset) {
            self.listing.has_tokens = true;
            return Ok(());
        }
        let mut files = Vec::new();
        self.walk(folder, 0, &mut files)?;
        self.check_splits(folder, &files)?;
        warn_of_local_gaps(data_files(&files), Selection::Folder, self.warnings);
        files.into_iter().try_for_each(|path| self.file(path, Some(folder)))
    }

    /// Refuses training data beside evaluation data, at any depth. Source files such as `test_x.py` are no splits.
    fn check_splits(&self, folder: &Path, files: &[PathBuf]) -> Result<()> {
        let is_text = |file: &Path| FileType::by_name(&file_name(file)) == Some(FileType::Text);
        // Among source code, a `test` folder with a text file in it is ordinary.
        let is_mostly_data = data_files(files).count() * 2 >= files.len();
        let counts = |file: &&Path| is_mostly_data || !is_text(file) || file.parent() == Some(folder);
        let names: Vec<_> = data_files(files)
            .filter(counts)
            .map(|file| file.strip_prefix(folder).unwrap_or(file).to_string_lossy())
            .collect();
        if self.options.input_format == Some(InputFormat::Text) {
            return Ok(());
        } else if mixed_splits(&names).is_some()
            && let Some(name) = doubtful_split(&names)
        {
            let training =
                names.iter().find(|name| name.to_lowercase().contains("train")).map_or("", |name| name);
            let parts =
                training.split_inclusive('/').take_while(|part| !part.to_lowercase().contains("train"));
            let problem = format!(
                "it holds several splits, such as {name}, which must not be trained on together; name one, as in {}",
                folder.join(parts.collect::<String>()).join("*train*").display()
            );
            return Err(Error::input(folder.display(), problem));
        } else if let Some(name) = doubtful_split(&names) {
            let folder = folder.display();
            self.warnings.add("mixed-splits", format!("{folder}: {name} looks like evaluation data, and is read along with the training data; name the training files with a glob"));
        }
        Ok(())
    }

    /// Adds the data files in and below `folder`, in natural order.
    fn walk(&mut self, folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::input(folder.display(), "it lies too deep; do links form a loop?"));
        }
        if let Some(saved) = saved_dataset_files(folder)? {
            files.extend(saved);
            return Ok(());
        }
        let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = paths.map_err(|error| unreadable(&folder.to_string_lossy(), &error))?;
        paths.retain(|path| !file_name(path).starts_with('.') && file_name(path) != STAGING);
        paths.sort_by(|a, b| natural_order(&file_name(a), &file_name(b)));
        let splits: Vec<_> =
            paths.iter().filter(|path| path.is_dir() && folder.join("dataset_dict.json").exists()).collect();
        if splits.len() > 1 {
            let problem = format!(
                "it holds several splits, which must not be trained on together; name one of {}",
                list(splits.iter().map(|split| split.display()))
            );
            return Err(Error::input(folder.display(), problem));
        }
        for path in self.without_clutter(paths) {
            if !path.is_dir() {
                files.push(path);
            } else if !self.is_out(&path) {
                self.walk(&path, depth + 1, files)?;
            }
        }
        Ok(())
    }

    fn is_out(&self, folder: &Path) -> bool {
        folder.canonicalize().ok() == self.out
    }

    fn without_clutter(&mut self, paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let (data, clutter) = clutter::separate(paths, self.options, &Stream::open);
        self.listing.clutter.extend(clutter);
        data
    }
}

/// A pattern that spells out an extension is taken as written.
fn spells_extension(pattern: &Path) -> bool {
    extension_of(&file_name(pattern)).starts_with(char::is_alphanumeric)
}

/// The files that are named like data, rather than like source code or notes.
fn data_files(files: &[PathBuf]) -> impl Iterator<Item = &Path> {
    let is_data = |name: String| FileType::by_name(&name).is_some() && extension_of(&name) != "md";
    files.iter().map(PathBuf::as_path).filter(move |file| is_data(file_name(file)))
}
