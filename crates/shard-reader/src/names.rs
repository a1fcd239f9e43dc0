//! What file names say: their order, their splits, and which are not shards.

use std::cmp::Ordering;

/// Orders names as people do, `chunk_2` before `chunk_10`, with ties broken by bytes.
///
/// Checkpoints rely on this order. Changing it is a format change.
pub(crate) fn natural(a: &str, b: &str) -> Ordering {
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

/// `name` without the suffix of a compressed file.
pub(crate) fn uncompressed(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((stem, end)) if ["gz", "zst", "zstd"].iter().any(|known| end.eq_ignore_ascii_case(known)) => {
            stem
        }
        _ => name,
    }
}

/// The extension in lower case, looking past that of a compressed file.
pub(crate) fn extension(name: &str) -> String {
    uncompressed(name).rsplit_once('.').map_or("", |(_, extension)| extension).to_ascii_lowercase()
}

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
    let extension = extension(name);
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

/// A glob for each split, if `names` hold `train` beside `val`, `valid`, `validation` or `test`.
pub(crate) fn mixed_splits<'a>(
    names: impl Iterator<Item = std::borrow::Cow<'a, str>>,
) -> Option<Vec<String>> {
    const SPLITS: [&str; 5] = ["train", "val", "valid", "validation", "test"];
    // For each split, its word as it is spelt and the first name that has it.
    let mut found: [Option<(String, String)>; 5] = Default::default();
    let mut in_every_name = [true; 5];
    for name in names {
        for (split, known) in SPLITS.iter().enumerate() {
            match name.split(|c: char| !c.is_alphabetic()).find(|word| word.eq_ignore_ascii_case(known)) {
                Some(word) => _ = found[split].get_or_insert_with(|| (word.into(), name.to_string())),
                None => in_every_name[split] = false,
            }
        }
    }
    // A word in every name, as in `test_corpus_train_0.bin`, tells no file from another.
    for (split, _) in found.iter_mut().zip(in_every_name).filter(|(_, everywhere)| *everywhere) {
        *split = None;
    }
    let glob = |(word, name): &(String, String)| {
        let (before, after) = name.split_once(word.as_str()).unwrap_or_default();
        let extension = after.rfind('.').map_or("", |dot| &after[dot..]);
        let before = if before.is_empty() { "" } else { "*" };
        // `val*` would also match `validation`.
        match after
            .chars()
            .next()
            .filter(|_| found.iter().flatten().any(|(other, _)| other != word && other.starts_with(word)))
        {
            Some(_) if after == extension => format!("{before}{word}{extension}"),
            Some(next) => format!("{before}{word}{next}*{extension}"),
            None => format!("{before}{word}*{extension}"),
        }
    };
    (found[0].is_some() && found[1..].iter().any(Option::is_some))
        .then(|| found.iter().flatten().map(glob).collect())
}
