//! Rules about file names and paths that need no file: their order and their parts.

use std::cmp::Ordering;
use std::path::{Component, Path};

/// The file in which a dataset built by tokenfeed describes itself.
pub const MANIFEST: &str = "tokenfeed.json";
/// The file that lists the shards of a Mosaic streaming or litdata dataset.
pub(crate) const STREAMING_INDEX: &str = "index.json";
/// The file that lists the shards of a folder written by Hugging Face's `save_to_disk`.
pub(crate) const HUGGING_FACE_STATE: &str = "state.json";

/// What a name in a folder stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    File,
    Folder,
}

/// Orders names as people do, `chunk_2` before `chunk_10`, with ties broken by bytes.
///
/// Checkpoints rely on this order. Changing it is a format change.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    /// Splits off the leading digits, and drops their leading zeros.
    fn number(text: &[u8]) -> (&[u8], &[u8]) {
        let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        (&digits[digits.iter().take_while(|&&digit| digit == b'0').count()..], rest)
    }
    let (mut left, mut right) = (a.as_bytes(), b.as_bytes());
    while let (Some(x), Some(y)) = (left.first(), right.first()) {
        let order;
        if x.is_ascii_digit() && y.is_ascii_digit() {
            let ((x, left_rest), (y, right_rest)) = (number(left), number(right));
            (order, left, right) = ((x.len(), x).cmp(&(y.len(), y)), left_rest, right_rest);
        } else {
            (order, left, right) = (x.cmp(y), &left[1..], &right[1..]);
        }
        if order.is_ne() {
            return order;
        }
    }
    left.len().cmp(&right.len()).then_with(|| a.cmp(b))
}

/// `name` without the suffix of a compressed file: `a.jsonl.gz` gives `a.jsonl`.
pub(crate) fn without_compression_suffix(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((stem, end)) if ["gz", "zst", "zstd"].iter().any(|known| end.eq_ignore_ascii_case(known)) => {
            stem
        }
        _ => name,
    }
}

/// The extension in lower case, ignoring compression: `a.JSONL.gz` gives `jsonl`.
pub fn extension_of(name: &str) -> String {
    without_compression_suffix(name)
        .rsplit_once('.')
        .map_or("", |(_, extension)| extension)
        .to_ascii_lowercase()
}

/// `name` without its extension, ignoring compression: `a.jsonl.gz` gives `a`.
pub(crate) fn stem(name: &str) -> &str {
    let name = without_compression_suffix(name);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// Whether `path` is `suffix`, or ends with it after a slash. This is how `exclude` names a shard.
pub(crate) fn path_ends_with(path: &str, suffix: &str) -> bool {
    // A shard's path is shown without the secrets of its URL.
    let without_secrets = suffix.contains("://").then(|| super::redact_urls(suffix));
    let suffix = without_secrets.as_deref().unwrap_or(suffix).trim_start_matches("./");
    !suffix.is_empty() && path.strip_suffix(suffix).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
}

/// Whether `path`, joined to a folder, is sure to name something in or below that folder.
pub fn is_inside_folder(path: &str) -> bool {
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    let path = Path::new(path);
    path.file_name().is_some() && path.components().all(is_plain)
}

/// Whether `text` has a character that means something in a glob.
pub fn has_glob_syntax(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}
