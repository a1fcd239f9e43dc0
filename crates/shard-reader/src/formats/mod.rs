//! Recognises files, and describes each as a [`ShardSpec`].
//!
//! A folder with an index of its own is a [`Catalog`]: the index says which files are shards and how to read
//! them. Any other file is recognised by `detect`, from its first bytes and the files beside it.
//!
//! Each format has a module with a `describe` function. It checks the file's header against its size and says
//! where the tokens lie, without reading them all. A format that cannot be read at an offset is first decoded
//! into the cache, by `decode`.
//!
//! To add a format, add a variant to `Format`, a module here, and an arm in `detect::describe`.

#[cfg(feature = "arrow")]
mod arrow;
#[cfg(feature = "arrow")]
mod arrow_layout;
mod built;
mod catalogs;
mod columns;
mod containers;
mod context;
mod datatrove;
mod decode;
mod detect;
mod dolma;
mod file_types;
mod framed;
mod id_lines;
mod json;
mod jsonl;
mod litdata;
mod litpkds;
mod llmc;
mod mask_files;
mod mds;
mod mds_samples;
mod megatron;
mod megatron_pieces;
#[cfg(feature = "parquet")]
pub mod nested;
mod npy;
mod origins;
mod packed_rows;
#[cfg(feature = "parquet")]
mod parquet;
mod raw;
mod sidecar;
mod stream;
mod text;

pub(crate) use built::check_not_publishing;
pub(crate) use catalogs::saved_dataset_files;
pub use columns::{WantedColumns, WantedMask};
pub use containers::unsupported_kind;
pub(crate) use context::Context;
pub(crate) use detect::{is_megatron_index, shows_tokens};
pub use file_types::FileType;
pub(crate) use file_types::{Role, role};
pub use id_lines::{IdLine, IdLines};
pub(crate) use mask_files::is_olmo_mask;
pub(crate) use mask_files::mask_file;
pub(crate) use megatron_pieces::{group_pieces, piece_prefix};
pub(crate) use origins::origins_around;
pub use packed_rows::warn_of_packed_rows;

use crate::shard::ShardSpec;
use crate::storage::{Folder, Location, Neighbours, OpenFile};
use crate::types::{Error, Result, TokenizerId};

/// The first read of a file. It holds every magic number, and most headers whole.
const HEAD: u64 = 1024;

/// What a dataset says about itself.
#[derive(Clone, Default)]
pub(crate) struct DatasetInfo {
    pub tokenizer: Option<TokenizerId>,
    /// The folders of built datasets, which may hold a copy of the tokenizer.
    pub built_in: Vec<Folder>,
    pub eos_id: Option<u64>,
    pub bos_id: Option<u64>,
    /// Set if its rows run on from one shard into the next: their length, and the tokens in all its shards.
    pub rows_across_shards: Option<(u64, u64)>,
}

/// The shards that a folder's own index lists, in its order.
pub(crate) struct Catalog {
    pub shards: Vec<Candidate>,
    pub info: DatasetInfo,
}

/// A shard that is listed but not opened yet.
pub(crate) struct Candidate {
    pub location: Location,
    pub opener: Opener,
}

type Describe = Box<dyn FnOnce(&Location, &Context<'_>) -> Result<ShardSpec> + Send>;

/// How a listed shard will be described, unless it is excluded.
pub(crate) enum Opener {
    /// By its content.
    Detect(Neighbours),
    /// By what its folder's index said. The function need not touch the file.
    Listed(Describe),
    /// What [`take`](Self::take) leaves behind.
    Taken,
}

impl Opener {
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
    match built::catalog(folder, neighbours, context)? {
        None => catalogs::read(folder, neighbours, context),
        ours => Ok(ours),
    }
}

/// Opens a file and reads its first bytes.
pub(crate) fn open(location: &Location) -> Result<(OpenFile, Vec<u8>)> {
    let file = location.open()?;
    file.expect_probes();
    let head = file.head(HEAD)?;
    if containers::is_lfs_pointer(&head) {
        return Err(Error::LfsPointer { path: file.to_string() });
    }
    Ok((file, head))
}

/// The unsigned little-endian integer of `N` bytes at `at`.
fn integer_at<const N: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..N].copy_from_slice(bytes.get(at..at + N)?);
    Some(u64::from_le_bytes(word))
}

/// The unsigned little-endian integer of `N` bytes at byte `at` of a file.
fn read_integer<const N: usize>(file: &OpenFile, at: u64) -> Result<u64> {
    let mut word = [0; 8];
    file.read_at(at, &mut word[..N])?;
    Ok(u64::from_le_bytes(word))
}
