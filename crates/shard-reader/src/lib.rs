//! Reads token shards in many formats as one run of tokens, with document edges and masks.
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
//! Inside, `listing` finds the files, and `formats` describes each as columns of integers: its tokens,
//! mask and document ends. Columns are read through the `pool` of open files, and every byte of data comes
//! through `storage`.
//!
//! Items hidden from these docs serve tokenfeed's other crates, and may change in any release.

#![allow(clippy::mutable_key_type, reason = "a location compares its site by address, not by its state")]

#[cfg(not(all(unix, target_endian = "little", target_pointer_width = "64")))]
compile_error!("tokenfeed needs a 64-bit little-endian Unix system");

mod cache;
mod column;
mod error;
mod formats;
mod index;
mod input;
mod kinds;
mod listing;
#[doc(hidden)]
pub mod manifest;
mod mask;
mod names;
mod pool;
mod range;
mod records;
#[cfg_attr(not(feature = "remote"), path = "remote/absent.rs")]
mod remote;
mod runs;
mod source;
mod spec;
mod storage;
mod store;
mod system;
mod work;

pub use error::{Error, Result};
pub use input::{Input, Shard, SourceOptions, Tokens};
pub use kinds::{Dtype, Format, Io};
pub use range::TokenRange;
pub use source::{Report, ShardInfo, Source, verify};
pub use store::{Store, StoreOptions};
#[doc(hidden)]
pub use {
    column::{Piece, Scratch},
    source::{Edges, Place, ShardPrint, TokenizerId},
    store::Words,
};
