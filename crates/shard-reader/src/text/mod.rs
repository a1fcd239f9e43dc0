//! Reads a file front to back as its author meant it: decompressed, as UTF-8, and in lines.
//!
//! The loader and `build` both read through this module, so they accept the same files. It works on any `Read`
//! and returns `io::Error`; the caller adds the name of the file.

mod compression;
mod encoding;
mod json_array;
pub mod json_lines;
mod peeked;

pub(crate) use compression::Codec;
pub(crate) use encoding::BOM;
pub use encoding::without_bom;
pub use peeked::{HEAD_BYTES, Peeked};
