//! Recognises files, and describes each as a [`ShardSpec`].
//!
//! A folder with an index of its own is a [`Catalog`]: the index says which files are shards and how to
//! read them. Any other file is recognised by its first bytes and by the files beside it.

#[cfg(feature = "arrow")]
mod arrow;
#[cfg(feature = "arrow")]
mod arrow_layout;
mod catalogs;
mod columns;
mod datatrove;
mod decode;
mod detect;
mod dolma;
mod framed;
mod json;
mod jsonl;
mod litdata;
mod llmc;
pub(crate) mod manifest;
mod mds;
mod mds_samples;
mod megatron;
pub(crate) mod npy;
#[cfg(feature = "parquet")]
mod parquet;
mod raw;
mod sidecar;
mod stream;
mod text;

pub(crate) use detect::{is_megatron_index, mask_file, shows_tokens};

use std::path::{Path, PathBuf};

use crate::listing::{Candidate, Neighbours};
use crate::remote::Sites;
use crate::spec::ShardSpec;
use crate::storage::{Folder, Location, Opened};
use crate::work::Progress;
use crate::{Dtype, Error, Result, SourceOptions, Store, TokenizerId, names};

/// The first read of a file. It holds every magic number, and most headers whole.
const HEAD: u64 = 1024;
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1";

/// What a format needs besides the file.
pub(crate) struct Context<'a> {
    pub options: &'a SourceOptions,
    pub store: &'a Store,
    pub progress: Progress,
    pub sites: Sites,
    /// Whether the shards' audits will be run, and so are worth their memory.
    pub is_verifying: bool,
}

impl<'a> Context<'a> {
    pub fn new(options: &'a SourceOptions, store: &'a Store) -> Self {
        Self { options, store, progress: Progress::new(), sites: Sites::default(), is_verifying: false }
    }

    /// The folder that `path` starts from, and the rest of `path`, which may hold globs.
    pub fn root_of(&self, path: &Path) -> Result<(Folder, PathBuf)> {
        Folder::root_of(path, self.options.base_dir.as_deref(), |url| self.sites.find(url, self.store))
    }

    /// Whether `mask` names files. A lone word is a column's name, unless such a file or folder exists.
    pub fn names_mask_files(&self) -> bool {
        match &self.options.mask[..] {
            [] => false,
            [word] if word == "none" => false,
            [word] if !word.contains(['/', '*', '?', '[', '{']) => {
                let root = self.root_of(word.as_ref());
                root.is_ok_and(|(root, rest)| root.join(rest).kind().is_ok_and(|kind| kind.is_some()))
            }
            _ => true,
        }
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

/// What a dataset says about itself.
#[derive(Clone, Default)]
pub(crate) struct Facts {
    pub tokenizer: Option<TokenizerId>,
    pub eos_id: Option<u64>,
    pub bos_id: Option<u64>,
    /// The shared excludes that name none of its shards.
    pub unmatched: Vec<String>,
}

/// The shards that a folder's own index lists, in its order.
pub(crate) struct Catalog {
    pub shards: Vec<Candidate>,
    pub facts: Facts,
}

type Describe = Box<dyn FnOnce(&Location, &Context<'_>) -> Result<ShardSpec> + Send>;

/// How a listed shard will be described, unless it is excluded.
pub(crate) enum Plan {
    /// By its content.
    Detect(Neighbours),
    /// By what its folder's index said. The function need not touch the file.
    Listed(Describe),
    Taken,
}

impl Plan {
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Taken)
    }

    pub fn is_taken(&self) -> bool {
        matches!(self, Self::Taken)
    }

    pub fn describe(self, location: &Location, context: &Context<'_>) -> Result<ShardSpec> {
        match self {
            Self::Detect(neighbours) => detect::describe(location, &neighbours, context),
            Self::Listed(describe) => describe(location, context),
            Self::Taken => detect::describe(location, &Neighbours::default(), context),
        }
    }
}

/// Reads the folder's own index, if it has one.
pub(crate) fn catalog(
    folder: &Folder,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<Option<Catalog>> {
    match manifest::catalog(folder, neighbours, context)? {
        None => catalogs::read(folder, neighbours, context),
        ours => Ok(ours),
    }
}

/// Opens a file and reads its first bytes.
pub(crate) fn open(location: &Location) -> Result<(Opened, Vec<u8>)> {
    let file = location.open()?;
    file.expect_probes();
    let head = file.head(HEAD)?;
    if head.starts_with(LFS_POINTER) {
        return Err(Error::LfsPointer { path: file.to_string() });
    }
    Ok((file, head))
}

/// `name` without its extension, and without that of a compressed file.
pub(crate) fn stem(name: &str) -> &str {
    let name = names::uncompressed(name);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// The unsigned little-endian integer of `N` bytes at `at`.
fn word_at<const N: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..N].copy_from_slice(bytes.get(at..at + N)?);
    Some(u64::from_le_bytes(word))
}

/// The same, read from a file.
fn word_in<const N: usize>(file: &Opened, at: u64) -> Result<u64> {
    let mut word = [0; 8];
    file.read_at(at, &mut word[..N])?;
    Ok(u64::from_le_bytes(word))
}
