//! Every format that the loader or `build` reads, in each of its variants and compressions.
//!
//! The files are written here, from each format's specification or with its own library, so these tests need
//! nothing from outside the repository. The reader's own tests cover damaged files.

#[path = "../../crates/shard-reader/tests/it/files.rs"]
mod files;
mod masks;
mod tables;
mod text;
mod tokens;

use std::io::Write;

type Compress = fn(&[u8]) -> Vec<u8>;

/// Each compression of whole files: its extension, which is also its name in an `index.json`, and its encoder.
const COMPRESSIONS: [(&str, Compress); 2] = [("gz", gzip), ("zstd", zstd)];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}
