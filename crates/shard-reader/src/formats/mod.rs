//! Recognises files, and describes each as a [`ShardSpec`].
//!
//! A folder with an index of its own is a [`Catalog`]: the index says which files are shards and how to
//! read them. Any other file is recognised by its first bytes and by the files beside it.

mod decode;
pub(crate) mod manifest;
pub(crate) mod npy;
mod raw;
mod text;

use crate::listing::{Candidate, Neighbours};
use crate::spec::ShardSpec;
use crate::storage::{Folder, Location, Opened};
use crate::work::Progress;
use crate::{Dtype, Error, Format, Result, SourceOptions, Store, TokenizerId, names};

/// The first read of a file. It holds every magic number, and most headers whole.
const HEAD: u64 = 1024;
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1";

/// What a format needs besides the file.
pub(crate) struct Context<'a> {
    pub options: &'a SourceOptions,
    pub store: &'a Store,
    pub progress: Progress,
}

impl<'a> Context<'a> {
    pub fn new(options: &'a SourceOptions, store: &'a Store) -> Self {
        Self { options, store, progress: Progress::new() }
    }

    /// Whether `mask` names files. A lone word is a column's name, unless such a file or folder exists.
    pub fn names_mask_files(&self) -> bool {
        match &self.options.mask[..] {
            [] => false,
            [word] if word == "none" => false,
            [word] if !word.contains(['/', '.', '*', '?', '[', '{']) => {
                let root = Folder::root_of(word.as_ref(), self.options.base_dir.as_deref());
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
    #[allow(dead_code)]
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
            Self::Detect(neighbours) => detect(location, &neighbours, context),
            Self::Listed(describe) => describe(location, context),
            Self::Taken => detect(location, &Neighbours::default(), context),
        }
    }
}

/// Reads the folder's own index, if it has one.
pub(crate) fn catalog(
    folder: &Folder,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<Option<Catalog>> {
    manifest::catalog(folder, neighbours, context)
}

/// Opens a file and reads its first bytes.
pub(crate) fn open(location: &Location) -> Result<(Opened, Vec<u8>)> {
    let file = location.open()?;
    let head = file.head(HEAD)?;
    if head.starts_with(LFS_POINTER) {
        return Err(Error::LfsPointer { path: file.to_string() });
    }
    Ok((file, head))
}

pub(crate) fn is_megatron_index(location: &Location) -> bool {
    open(location).is_ok_and(|(_, head)| head.starts_with(b"MMIDIDX"))
}

/// Whether a file whose name says nothing is a shard by its content.
pub(crate) fn shows_tokens(location: &Location, _context: &Context<'_>) -> Result<bool> {
    let (_, head) = open(location)?;
    Ok(head.starts_with(npy::MAGIC) || text::is_numbers(&head))
}

fn detect(location: &Location, _neighbours: &Neighbours, context: &Context<'_>) -> Result<ShardSpec> {
    let (file, head) = open(location)?;
    let extension = names::extension(&location.name());
    let format = context.options.format.unwrap_or(if head.starts_with(npy::MAGIC) {
        Format::Npy
    } else if ["txt", "csv", "tsv"].contains(&&*extension)
        || context.dtype().is_none() && text::is_numbers(&head)
    {
        Format::Text
    } else {
        Format::Raw
    });
    match format {
        Format::Npy => npy::describe(&file, &head, context),
        Format::Text => text::describe(&file, context),
        Format::Raw => raw::describe(&file, format, context),
        _ => {
            Err(Error::unusable(&file, format!("is not in the format {format}; remove format or correct it")))
        }
    }
}

/// Describes a file with one mask value for each of `count` tokens.
pub(crate) fn mask_file(location: &Location, count: u64, context: &Context<'_>) -> Result<ShardSpec> {
    let (file, head) = open(location)?;
    if head.starts_with(npy::MAGIC) {
        return npy::describe_array(&file, &npy::Header::read(&file, &head)?, context);
    }
    if ["txt", "csv", "tsv"].contains(&&*names::extension(&location.name())) {
        return text::describe(&file, context);
    }
    // The shard's count gives a raw mask its width.
    let width = if count > 0 && file.size() % count == 0 { file.size() / count } else { 1 };
    let dtype = Dtype::of(width, true).unwrap_or(Dtype::I8);
    ShardSpec::flat(Format::Raw, &file, 0, dtype, file.size() / dtype.width())
}
