//! Reads token shards in many formats as one sequence of tokens, with document boundaries and loss masks.
//!
//! A [`Source`] joins files, tokens in memory or a user's own [`Shard`]s, and lets any number of threads
//! read them at any offset. The sources of one loader share a [`Store`], which bounds their open files
//! and keeps a cache for formats that cannot be read in place.
//!
//! ```
//! use shard_reader::{Source, SourceOptions, Store, StoreOptions};
//!
//! let mut options = SourceOptions::default();
//! options.path = vec![vec![1u16, 2, 3].into(), vec![4u32, 5].into()]; // or "data/train".into()
//! let source = Source::open(&options, &Store::new(&StoreOptions::default())?)?;
//!
//! let mut tokens = [0; 3];
//! source.read(1, &mut tokens)?;
//! assert_eq!(tokens, [2, 3, 4]);
//! # Ok::<(), shard_reader::Error>(())
//! ```
//!
//! # Layers
//!
//! A module imports only from the rows below its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `internal` | The contract with tokenfeed's other crates |
//! | `source` | Join shards into one sequence of tokens |
//! | `listing` | Turn paths and globs into files |
//! | `formats` | Describe a file or a dataset as shards |
//! | `manifest` | The schemas of `tokenfeed.json` and of the origins beside it |
//! | `shard` | One shard: its documents, mask and fingerprint |
//! | `column` | Read integers at an offset |
//! | `storage` | Bytes from anywhere: locations, open files and the cache |
//! | `remote` | Buckets and web servers |
//! | `os`, `text` | System calls and threads; decompress, decode and split any `Read` |
//! | `types` | Errors, token types, options and file names |
//!
//! Items hidden from these docs serve tokenfeed's other crates, and may change in any release.

#![allow(clippy::mutable_key_type, reason = "a location compares its bucket by address, not by its state")]

#[cfg(not(all(unix, target_endian = "little", target_pointer_width = "64")))]
compile_error!("tokenfeed needs a 64-bit little-endian Unix system");

mod column;
mod formats;
#[doc(hidden)]
pub mod internal;
mod listing;
#[doc(hidden)]
pub mod manifest;
mod os;
#[cfg_attr(not(feature = "remote"), path = "remote/absent.rs")]
mod remote;
mod shard;
mod source;
mod storage;
mod text;
mod types;

pub use source::{Report, ShardInfo, Source, verify};
pub use storage::{Store, StoreOptions};
pub use types::{
    Dtype, Error, Format, Holdout, Input, Inputs, Io, Origin, Result, Shard, SourceOptions, TokenRange,
    Tokens, Warning,
};
