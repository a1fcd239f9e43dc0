//! Bytes from anywhere. Every read of a file or an object goes through this layer, so each format reads local
//! and remote data alike.
//!
//! - A [`Location`] names a file or an object, and opening it gives an [`OpenFile`].
//! - A [`DataFile`] is a file that a source reads for as long as it lives. [`OpenFiles`] maps or opens those
//!   on first use, within the bound of `max_open_shards`.
//! - The [`Cache`] holds what is derived from files, such as decoded tokens and indexes.
//! - A [`Store`] bundles what the sources of one loader share.

mod cache;
mod data_file;
mod location;
mod neighbours;
mod open_file;
mod open_files;
mod store;

pub use cache::{ArrayWriter, CacheKind, CachedArray, EntryName, inventory};
pub(crate) use cache::{Cache, CacheWriter, cache_key};
pub(crate) use data_file::DataFile;
pub(crate) use location::{Folder, Location};
pub(crate) use neighbours::Neighbours;
pub(crate) use open_file::{FileIdentity, OpenFile};
pub(crate) use open_files::{Handle, OpenFiles, SourceFiles};
pub use store::{Store, StoreOptions};
