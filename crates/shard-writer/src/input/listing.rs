//! Turns the paths that a user gives into files, in order.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use shard_reader::internal::{
    FileType, MANIFEST, expand_glob, extension_of, has_glob_syntax, mixed_splits, natural_order,
    saved_dataset_files,
};
use shard_reader::manifest::STAGING;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::unreadable;
use crate::error::{Error, Result};
use crate::options::InputFormat;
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

fn file_name(path: &Path) -> String {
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

/// Whether a file in a folder is not data. The loader has a longer list, which includes source code and Markdown.
fn is_clutter(name: &str) -> bool {
    const STEMS: &str = "readme license licence _success dataset_info dataset_infos";
    const EXTENSIONS: &str = "tmp part partial incomplete crdownload swp bak lock crc pkl pyc db";
    let among = |list: &str, word: &str| list.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    among(STEMS, name.split('.').next().unwrap_or_default())
        || among(EXTENSIONS, &extension_of(name))
        || name.ends_with('~')
}

impl Listing {
    /// Lists `inputs`, leaving out the folder `out` where it lies inside one. A `format` says that
    /// folders hold no token files.
    pub fn new(inputs: &[PathBuf], out: &Path, format: Option<InputFormat>) -> Result<Self> {
        if inputs.is_empty() {
            return Err(Error::option(
                "inputs",
                "none is given; name files, folders or globs, or - for stdin",
            ));
        }
        let mut listing = Self::default();
        let out = out.canonicalize().ok();
        for input in inputs {
            let (shown, before) = (input.to_string_lossy(), listing.files.len());
            match fs::metadata(input) {
                _ if shown == "-" => listing.files.push(InputFile::new(input.clone(), None)),
                Ok(metadata) if metadata.is_dir() => listing.folder(input, out.as_deref(), format)?,
                Ok(metadata) => listing.files.push(InputFile::new(input.clone(), Some(metadata))),
                Err(_) if shown.contains("://") || Path::new(&format!("{shown}.bin")).exists() => {
                    listing.has_tokens = true;
                }
                Err(_) if has_glob_syntax(&shown) => listing.glob(input, out.as_deref(), format)?,
                Err(error) => return Err(unreadable(&shown, &error)),
            }
            if listing.files.len() == before && !listing.has_tokens {
                return Err(Error::input(shown, "it holds no file to read; check the path"));
            }
        }
        Ok(listing)
    }

    /// A digest of the files' names and sizes, the same on every machine that sees them.
    pub fn digest(&self) -> u64 {
        let add = |digest, file: &InputFile| {
            xxh3_64_with_seed(format!("{} {:?}", file_name(&file.path), file.size).as_bytes(), digest)
        };
        self.files.iter().fold(0, add)
    }

    fn glob(&mut self, pattern: &Path, out: Option<&Path>, format: Option<InputFormat>) -> Result<()> {
        let paths = expand_glob(pattern)?;
        // `**` matches folders and also their files.
        let (folders, files): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| path.is_dir());
        if files.is_empty() {
            return folders.iter().try_for_each(|folder| self.folder(folder, out, format));
        }
        files.into_iter().try_for_each(|path| self.file(path))
    }

    fn file(&mut self, path: PathBuf) -> Result<()> {
        let metadata = fs::metadata(&path).map_err(|error| unreadable(&path.to_string_lossy(), &error))?;
        if metadata.is_file() {
            self.files.push(InputFile::new(path, Some(metadata)));
        }
        Ok(())
    }

    fn folder(&mut self, folder: &Path, out: Option<&Path>, format: Option<InputFormat>) -> Result<()> {
        let names: Vec<_> = names_in(folder)?.into_iter().filter(|name| !name.starts_with('.')).collect();
        let is_dataset =
            names.iter().any(|name| name == MANIFEST || FileType::by_name(name) == Some(FileType::Tokens));
        if is_dataset && format.is_none() {
            self.has_tokens = true;
            return Ok(());
        }
        if names.iter().any(|name| name == "dataset_dict.json")
            || mixed_splits(&names).is_some() && format != Some(InputFormat::Text)
        {
            let problem = format!(
                "it holds several splits, which must not be trained on together; name one, as in {}",
                folder.join("*train*").display()
            );
            return Err(Error::input(folder.display(), problem));
        }
        self.walk(folder, out, 0)
    }

    fn walk(&mut self, folder: &Path, out: Option<&Path>, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::input(folder.display(), "it lies too deep; do links form a loop?"));
        }
        if let Some(files) = saved_dataset_files(folder)? {
            return files.into_iter().try_for_each(|path| self.file(path));
        }
        let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = paths.map_err(|error| unreadable(&folder.to_string_lossy(), &error))?;
        paths.retain(|path| !file_name(path).starts_with('.') && file_name(path) != STAGING);
        paths.sort_by(|a, b| natural_order(&file_name(a), &file_name(b)));
        for path in paths {
            if !path.is_dir() {
                if is_clutter(&file_name(&path)) { self.clutter.push(path) } else { self.file(path)? }
            } else if path.canonicalize().ok().as_deref() != out {
                self.walk(&path, out, depth + 1)?;
            }
        }
        Ok(())
    }
}
