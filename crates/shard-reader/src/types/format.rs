//! The settings `format` and `io`.

use std::str::FromStr;

use super::{Error, Result, parse_choice};

/// A family of shard files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// Integers back to back, with no header.
    Raw,
    /// Raw tokens described by a JSON file beside them.
    Sidecar,
    /// NumPy arrays.
    Npy,
    /// The headerless `.npy` files of OLMo and Dolma.
    Dolma,
    /// llm.c and modded-nanogpt shards.
    Llmc,
    /// Megatron `.bin` with `.idx`.
    Megatron,
    /// datatrove `.ds`.
    Datatrove,
    /// Mosaic streaming shards.
    Mds,
    /// litdata token chunks.
    Litdata,
    /// Arrow IPC, as Hugging Face `save_to_disk` writes it.
    Arrow,
    /// Parquet.
    Parquet,
    /// Decimal integers.
    Text,
    /// JSON Lines with a list of ids in each object.
    Jsonl,
    /// A folder with a `tokenfeed.json` manifest.
    Tokenfeed,
    /// [`Tokens`](crate::Tokens) in memory.
    Memory,
    /// A user's own [`Shard`](crate::Shard).
    Custom,
    /// The packed files of lit-gpt and TinyLlama, which begin with `LITPKDS`.
    Litpkds,
}

impl Format {
    pub(crate) fn has_columns(self) -> bool {
        matches!(self, Self::Mds | Self::Arrow | Self::Parquet | Self::Jsonl)
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_choice(text).map_err(|problem| Error::setting("format", problem))
    }
}

/// How files are read. It never changes what is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Io {
    /// Maps files, but reads them where a map is refused or the file system is remote.
    #[default]
    Auto,
    /// Always maps.
    Mmap,
    /// Always reads, and notices at once when a file changes.
    Read,
}

impl FromStr for Io {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_choice(text).map_err(|problem| Error::setting("io", problem))
    }
}
