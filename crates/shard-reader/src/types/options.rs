//! The settings that say how to read a source.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Dtype, Format, Input, Redacted, TokenRange};

/// What a [`Source`](crate::Source) is made of, and how to read it. Its `Debug` leaves out the
/// password and query of any URL.
#[derive(Clone, Default)]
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
    /// What relative paths and mask files are relative to: a local folder, which is never read as a glob.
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

impl fmt::Debug for SourceOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceOptions")
            .field("path", &self.path)
            .field("range", &self.range)
            .field("format", &self.format)
            .field("dtype", &self.dtype)
            .field("default_dtype", &self.default_dtype)
            .field("column", &Redacted(&self.column))
            .field("mask", &Redacted(&self.mask))
            .field("base_dir", &Redacted(&self.base_dir))
            .field("row_len", &self.row_len)
            .field("eos_id", &self.eos_id)
            .field("bos_id", &self.bos_id)
            .field("exclude", &Redacted(&self.exclude))
            .finish()
    }
}

/// The tokenizer that gave a dataset's ids, as its manifest records it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenizerId {
    /// What the user called it.
    pub name: String,
    /// A digest of its definition, equal for tokenizers that give equal ids.
    pub digest: String,
}
