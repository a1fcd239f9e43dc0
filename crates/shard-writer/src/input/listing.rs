//! Turns the paths that a user gives into files, in order.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use shard_reader::internal::{
    FileType, MANIFEST, Selection, Warnings, doubtful_split, expand_glob, expand_home, extension_of,
    has_glob_syntax, mixed_splits, natural_order, saved_dataset_files, warn_of_local_duplicates,
    warn_of_local_gaps,
};
use shard_reader::manifest::STAGING;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{clutter, unreadable};
use crate::error::{Error, Result, list};
use crate::options::{BuildOptions, InputFormat};
use crate::staging::names_in;

/// How deep folders are followed, which also ends a loop of links.
const MAX_DEPTH: usize = 32;

pub(super) struct InputFile {
    pub path: PathBuf,
    /// `None` for stdin or a pipe.
    pub size: Option<u64>,
    /// A digest of its name, size and modification time. The journal stores it, so it must never change.
    pub identity: Option<u64>,
}

impl InputFile {
    fn new(path: PathBuf, metadata: Option<Metadata>) -> Self {
        let metadata = metadata.filter(Metadata::is_file);
        let identity = metadata.as_ref().map(|metadata| {
            let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            let name = path.file_name().unwrap_or_default();
            xxh3_64(format!("{name:?} {} {modified:?}", metadata.len()).as_bytes())
        });
        Self { size: metadata.map(|metadata| metadata.len()), identity, path }
    }

    pub fn name(&self) -> String {
        if self.path == Path::new("-") { "stdin".into() } else { self.path.display().to_string() }
    }

    /// What its name says that it holds.
    pub fn named_format(&self) -> Option<InputFormat> {
        FileType::by_name(&file_name(&self.path)).map(input_format)
    }
}

#[derive(Default)]
pub(super) struct Listing {
    pub files: Vec<InputFile>,
    /// Files in folders that are not data.
    pub clutter: Vec<PathBuf>,
    /// Whether an input is a dataset of tokens, a Megatron prefix or a URL.
    pub has_tokens: bool,
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The reader for a type of file.
pub(super) fn input_format(file_type: FileType) -> InputFormat {
    match file_type {
        FileType::Tokens => InputFormat::Tokens,
        FileType::Arrow => InputFormat::Arrow,
        FileType::Parquet => InputFormat::Parquet,
        FileType::Json => InputFormat::Jsonl,
        FileType::Csv => InputFormat::Csv,
        FileType::Text => InputFormat::Text,
    }
}

impl Listing {
    /// Lists `inputs`, leaving out the folder `out` where it lies inside one.
    pub fn new(inputs: &[PathBuf], out: &Path, options: &BuildOptions, warnings: &Warnings) -> Result<Self> {
        if inputs.is_empty() {
            return Err(Error::option(
                "inputs",
                "none is given; name files, folders or globs, or - for stdin",
            ));
        }
        let mut lister = Lister { listing: Self::default(), out: out.canonicalize().ok(), options, warnings };
        let mut named = Vec::new();
        for input in inputs {
            let (shown, before) = (input.to_string_lossy(), lister.listing.files.len());
            let path = if input.exists() { input.clone() } else { expand_home(input) };
            match fs::metadata(&path) {
                _ if shown == "-" => lister.listing.files.push(InputFile::new(path, None)),
                Ok(metadata) if metadata.is_dir() => lister.folder(&path)?,
                Ok(metadata) => {
                    named.push(path.clone());
                    lister.listing.files.push(InputFile::new(path, Some(metadata)));
                }
                Err(_)
                    if shown.contains("://")
                        || ["bin", "idx"].iter().any(|end| path.with_added_extension(end).exists()) =>
                {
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
        let files = lister.listing.files.iter().filter(|file| file.size.is_some());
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
        // A pattern that spells out an extension is taken as written.
        if !extension_of(&file_name(pattern)).starts_with(char::is_alphanumeric) {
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
        files.into_iter().try_for_each(|path| self.file(path))
    }

    fn file(&mut self, path: PathBuf) -> Result<()> {
        let metadata = fs::metadata(&path).map_err(|error| unreadable(&path.to_string_lossy(), &error))?;
        if metadata.is_file() {
            self.listing.files.push(InputFile::new(path, Some(metadata)));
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
        files.into_iter().try_for_each(|path| self.file(path))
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
        let (data, clutter) = clutter::separate(paths, self.options);
        self.listing.clutter.extend(clutter);
        data
    }
}

/// The files that are named like data, rather than like source code or notes.
fn data_files(files: &[PathBuf]) -> impl Iterator<Item = &Path> {
    let is_data = |name: String| FileType::by_name(&name).is_some() && extension_of(&name) != "md";
    files.iter().map(PathBuf::as_path).filter(move |file| is_data(file_name(file)))
}
