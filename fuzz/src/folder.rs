//! The temporary folder that a target works in, and the way from one input to several files.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use memchr::memmem;
use shard_reader::{Io, SourceOptions, Store, StoreOptions};

/// Stands between the files of an input.
pub const SEPARATOR: &[u8] = b"\x01<file>\x01";
/// Stands for the two bytes before it, repeated up to just before the end of a parser's first chunk.
pub const STRETCH: &str = "<..>";
const CHUNK: usize = 256 << 10;

/// Names below a folder, each with its content.
pub type Files = Vec<(String, Vec<u8>)>;

static ROOT: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep());

pub fn create() {
    // SAFETY: no other thread has started yet.
    unsafe { env::set_var("HOME", &*ROOT) };
}

pub fn at(name: &str) -> PathBuf {
    ROOT.join(name)
}

/// The folder `name`, with nothing in it.
pub fn empty(name: &str) -> PathBuf {
    let _ = fs::remove_dir_all(at(name));
    fs::create_dir_all(at(name)).unwrap();
    at(name)
}

pub fn write(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) {
    let path = folder.join(name);
    if name.contains('/') {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
    }
    fs::write(path, bytes).unwrap();
}

pub fn read(folder: &Path) -> Files {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            files.extend(
                read(&entry.path()).into_iter().map(|(file, bytes)| (format!("{name}/{file}"), bytes)),
            );
        } else {
            files.push((name, fs::read(entry.path()).unwrap()));
        }
    }
    files.sort();
    files
}

/// The files that `make` writes into an empty folder.
pub fn made_by(make: impl FnOnce(&Path)) -> Files {
    make(&empty("seed"));
    read(&at("seed"))
}

pub fn source(folder: &Path) -> SourceOptions {
    let mut options = SourceOptions::default();
    (options.path, options.base_dir) = (vec![".".into()], Some(folder.into()));
    options
}

pub fn store(io: Io, max_open_shards: Option<usize>) -> Store {
    let mut options = StoreOptions::default();
    (options.io, options.max_open_shards, options.cache_dir) = (io, max_open_shards, Some(at("cache")));
    Store::new(&options).unwrap()
}

pub fn split<'a>(bytes: &'a [u8], separator: &[u8]) -> Vec<&'a [u8]> {
    let mut start = 0;
    let ends = memmem::find_iter(bytes, separator).chain([bytes.len()]);
    ends.map(|end| &bytes[std::mem::replace(&mut start, end + separator.len())..end]).collect()
}

/// `bytes` with its first [`STRETCH`] spelt out.
pub fn stretch(bytes: &[u8]) -> Vec<u8> {
    match memmem::find(bytes, STRETCH.as_bytes()) {
        Some(at @ 2..) => {
            let filler = bytes[at - 2..at].repeat(CHUNK.saturating_sub(at + 8) / 2);
            [&bytes[..at], &filler, &bytes[at + STRETCH.len()..]].concat()
        }
        _ => bytes.into(),
    }
}

/// Whether a string in this JSON, in UTF-8 or UTF-16, might name a path outside its folder. Such an input
/// is not run, so that the fuzzer stays in its folder whatever the product does.
pub fn may_leave(json: &[u8]) -> bool {
    let narrow: Vec<u8> = json.iter().copied().filter(|&byte| byte != 0).collect();
    ["\"/", "//", "..", "\\"].iter().any(|sign| memmem::find(&narrow, sign.as_bytes()).is_some())
}

/// Whether these bytes decompress to so much that a large allocation would be right.
pub fn is_bomb(bytes: &[u8]) -> bool {
    const MOST: u64 = 2 * CHUNK as u64;
    let decoder: Box<dyn Read> = match bytes {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        [0x28, 0xb5, ..] | [_, 0x2a, 0x4d, ..] => Box::new(zstd::Decoder::with_buffer(bytes).unwrap()),
        _ => return false,
    };
    std::io::copy(&mut decoder.take(MOST), &mut std::io::sink()).is_ok_and(|len| len == MOST)
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, 1).unwrap()
}

/// With a byte order mark. A [`STRETCH`] stays as it is.
pub fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let wide = |part: &str| part.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    format!("\u{feff}{text}").split(STRETCH).map(wide).collect::<Vec<_>>().join(STRETCH.as_bytes())
}
