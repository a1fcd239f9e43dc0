//! One input: a local file, stdin, or a file behind a URL.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use shard_reader::internal::{FileType, RemoteInput};
use xxhash_rust::xxh3::xxh3_64;

use super::stream::Stream;
use crate::options::InputFormat;

pub(super) struct InputFile {
    /// For a remote file, its URL without secrets.
    pub path: PathBuf,
    pub remote: Option<RemoteInput>,
    /// Its path below the folder that was given, or else its own name. `None` for stdin or a pipe.
    pub origin: Option<Arc<str>>,
    /// `None` for stdin or a pipe.
    pub size: Option<u64>,
    /// A digest of its name, size and modification time. The journal stores it, so it must never change.
    pub identity: Option<u64>,
}

impl InputFile {
    /// `folder` is the one that was given, if the file was found in that.
    pub fn local(path: PathBuf, metadata: Option<Metadata>, folder: Option<&Path>) -> Self {
        let (metadata, name) = (metadata.filter(Metadata::is_file), path.file_name().unwrap_or_default());
        let identity = metadata.as_ref().map(|metadata| {
            let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            xxh3_64(format!("{name:?} {} {modified:?}", metadata.len()).as_bytes())
        });
        let below = folder.and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(name.as_ref());
        let origin = metadata.as_ref().map(|_| below.to_string_lossy().into());
        Self { size: metadata.map(|metadata| metadata.len()), identity, origin, remote: None, path }
    }

    pub fn remote(file: RemoteInput) -> Self {
        let (path, origin) = (file.to_string().into(), Some(file.name.as_str().into()));
        Self {
            path,
            origin,
            size: Some(file.size()),
            identity: Some(file.content_key() as u64),
            remote: Some(file),
        }
    }

    pub fn name(&self) -> String {
        if self.path == Path::new("-") { "stdin".into() } else { self.path.display().to_string() }
    }

    /// What its name says that it holds.
    pub fn named_format(&self) -> Option<InputFormat> {
        FileType::by_name(&file_name(&self.path)).map(input_format)
    }

    pub fn open(&self) -> io::Result<Stream> {
        match &self.remote {
            Some(remote) => Stream::decode(remote.reader(0), &self.path),
            None => Stream::open(&self.path),
        }
    }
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
