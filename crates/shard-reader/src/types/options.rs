//! The settings that say how to read a source.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Dtype, Format, Input, TokenRange};

/// What a [`Source`](crate::Source) is made of, and how to read it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SourceOptions {
    /// The parts, joined in this order.
    pub path: Vec<Input>,
    /// The tokens to keep.
    pub range: TokenRange,
    /// The files' format, if it is not to be recognised by content.
    pub format: Option<Format>,
    /// The source's own token type. A file that states another is refused.
    pub dtype: Option<Dtype>,
    /// The token type of files that state none.
    pub default_dtype: Option<Dtype>,
    /// The column of ids. By default `input_ids`, or the only column of integers.
    pub column: Option<String>,
    /// Empty for the format's default mask; `["none"]`; one column's name; or files, folders and globs
    /// that run parallel to the shards.
    pub mask: Vec<String>,
    /// What relative paths and mask files are relative to. It is never itself read as a glob.
    pub base_dir: Option<PathBuf>,
    /// The width of the rows, for files that hold rows and do not say so.
    pub row_len: Option<u64>,
    /// The token that ends a document.
    pub eos_id: Option<u64>,
    /// The token that begins a document.
    pub bos_id: Option<u64>,
    /// Names, or ends of paths, of shards that are never opened. One that matches nothing is an error.
    pub exclude: Vec<String>,
}

/// The tokenizer that gave a dataset's ids, as its manifest records it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenizerId {
    /// What the user called it.
    pub name: String,
    /// A digest of its definition, equal for tokenizers that give equal ids.
    pub digest: String,
}
