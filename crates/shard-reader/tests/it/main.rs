//! Tests of the reader through its public interface.

mod cache;
mod cases;
mod changes;
#[cfg(all(feature = "arrow", feature = "parquet"))]
mod columnar;
#[cfg(all(feature = "arrow", feature = "parquet"))]
mod columnar_files;
mod damage;
mod documents;
mod dtypes;
mod files;
mod formats;
mod listing;
mod masks;
mod open_files;
#[cfg(feature = "remote")]
mod remote;
mod source;
mod support;
mod text;
#[cfg(feature = "remote")]
mod web_server;
