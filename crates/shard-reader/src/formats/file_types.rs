//! What a file is, by its name.

use crate::types::extension_of;

/// What a file in a folder is, by its name alone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Shard,
    /// A shard if its content says so, or if nothing else is.
    Doubtful,
    /// Settings, or else JSON Lines.
    Json,
    Clutter,
}

pub(crate) fn role(name: &str) -> Role {
    const SHARDS: &str = "bin npy ds mds arrow parquet jsonl ndjson";
    const CLUTTER: &str = "idx index metadata loss tmp temp part partial incomplete crdownload swp bak orig lock \
        log md rst html pdf png svg pkl pickle py pyc ipynb sh yaml yml toml ini cfg db crc md5 sha1 sha256 \
        model vocab ckpt done";
    const DOCUMENTS: &str = "readme license licence notice changelog md5sums sha256sums checksums";
    let among = |list: &str, word: &str| list.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    let extension = extension_of(name);
    // What Hugging Face's `map` leaves beside a dataset.
    let is_map_cache = extension == "arrow" && name.starts_with("cache-");
    if name.starts_with('.') || name.ends_with('~') || among(CLUTTER, &extension) || is_map_cache {
        Role::Clutter
    } else if among(SHARDS, &extension) {
        Role::Shard
    } else if among(DOCUMENTS, name.split('.').next().unwrap_or(name))
        || name.starts_with('_') && extension.is_empty()
    {
        Role::Clutter
    } else if extension == "json" {
        Role::Json
    } else {
        Role::Doubtful
    }
}
