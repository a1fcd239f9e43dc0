//! What a file holds, going by its extension or its first bytes. The loader and `build` share these tables.

use super::{litpkds, llmc, npy};
use crate::types::{Format, extension_of};

/// What a file holds, broadly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    /// Binary tokens, or their index.
    Tokens,
    /// Arrow IPC.
    Arrow,
    /// Parquet.
    Parquet,
    /// JSON Lines, or perhaps other JSON.
    Json,
    /// A table in text.
    Csv,
    /// Plain text.
    Text,
}

/// How sure the loader is that a file in a folder is a shard, by its name alone. The surest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Shard,
    /// A shard if its content says so, or if nothing else in the folder is.
    Doubtful,
    /// Usually settings, but perhaps JSON Lines.
    Json,
    Clutter,
}

const EXTENSIONS: [(&[&str], FileType, Role); 11] = [
    (&["bin", "npy", "ds", "mds"], FileType::Tokens, Role::Shard),
    (&["idx"], FileType::Tokens, Role::Clutter),
    (&["arrow"], FileType::Arrow, Role::Shard),
    (&["feather", "ipc"], FileType::Arrow, Role::Doubtful),
    (&["parquet"], FileType::Parquet, Role::Shard),
    (&["pq"], FileType::Parquet, Role::Doubtful),
    (&["jsonl", "ndjson"], FileType::Json, Role::Shard),
    (&["json"], FileType::Json, Role::Json),
    (&["csv", "tsv"], FileType::Csv, Role::Doubtful),
    (&["txt", "text"], FileType::Text, Role::Doubtful),
    (&["md"], FileType::Text, Role::Clutter),
];

fn by_extension(name: &str) -> Option<(FileType, Role)> {
    let extension = extension_of(name);
    let known = EXTENSIONS.iter().find(|(extensions, ..)| extensions.contains(&&*extension));
    known.map(|&(_, file_type, role)| (file_type, role))
}

impl FileType {
    /// What a file's extension says, ignoring that of a compressed file.
    pub fn by_name(name: &str) -> Option<Self> {
        by_extension(name).map(|(file_type, _)| file_type)
    }

    /// What a file's first bytes say.
    pub fn by_head(head: &[u8]) -> Option<Self> {
        match format_by_magic(head) {
            Some(Format::Arrow) => Some(Self::Arrow),
            Some(Format::Parquet) => Some(Self::Parquet),
            Some(_) => Some(Self::Tokens),
            None => begins_like_arrow_stream(head).then_some(Self::Arrow),
        }
    }
}

/// The format that a magic number shows beyond doubt.
pub(super) fn format_by_magic(head: &[u8]) -> Option<Format> {
    // In Parquet, the first field of a Thrift structure follows the magic number.
    let magics = [
        (npy::MAGIC, Format::Npy),
        (litpkds::MAGIC, Format::Litpkds),
        (b"PAR1\x15", Format::Parquet),
        (b"ARROW1\0\0", Format::Arrow),
    ];
    let found = magics.into_iter().find(|(magic, _)| head.starts_with(magic));
    found.map(|(_, format)| format).or(llmc::has_magic(head).then_some(Format::Llmc))
}

/// An Arrow stream begins with -1 and the length of its schema. Raw tokens may begin so too.
pub(super) fn begins_like_arrow_stream(head: &[u8]) -> bool {
    matches!(head, [0xff, 0xff, 0xff, 0xff, _, _, _, 0, ..])
}

/// What a file in a folder is to the loader. `build` has a list of clutter of its own, since source code and
/// Markdown are data to it.
pub(crate) fn role(name: &str) -> Role {
    const CLUTTER: &str = "index metadata loss tmp temp part partial incomplete crdownload swp bak orig lock \
        log rst html pdf png svg pkl pickle py pyc ipynb sh yaml yml toml ini cfg db crc md5 sha1 sha256 \
        model vocab ckpt done";
    const NOT_DATA: &str = "readme license licence notice changelog md5sums sha256sums checksums";
    let among = |list: &str, word: &str| list.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    let extension = extension_of(name);
    // What Hugging Face's `map` leaves beside a dataset.
    let is_map_cache = extension == "arrow" && name.starts_with("cache-");
    if name.starts_with('.') || name.ends_with('~') || among(CLUTTER, &extension) || is_map_cache {
        return Role::Clutter;
    }
    match by_extension(name).map_or(Role::Doubtful, |(_, role)| role) {
        Role::Shard => Role::Shard,
        _ if among(NOT_DATA, name.split('.').next().unwrap_or(name)) => Role::Clutter,
        // Such as Spark's `_SUCCESS`.
        _ if name.starts_with('_') && extension.is_empty() => Role::Clutter,
        role => role,
    }
}
