//! Tests of the reader through its public interface.

#[cfg(all(feature = "arrow", feature = "parquet"))]
mod arrow_files;
mod cache;
mod cases;
mod changes;
#[cfg(all(feature = "arrow", feature = "parquet"))]
mod columnar;
mod containers;
mod damage;
mod default_masks;
mod documents;
mod dtypes;
mod eviction;
mod files;
mod formats;
mod limits;
mod listing;
mod listing_warnings;
mod masks;
mod open_files;
mod packed_rows;
#[cfg(all(feature = "arrow", feature = "parquet"))]
mod parquet_files;
mod published;
#[cfg(feature = "remote")]
mod remote;
#[cfg(feature = "remote")]
mod remote_mds;
mod source;
mod support;
mod text;
mod urls;
#[cfg(feature = "remote")]
mod web_server;
