//! The one table of keys, which files, flags and keyword arguments all go through.

use std::path::{Path, PathBuf};

use toml::Value;

use super::value::{Parsed, bytes, flag, float, integer, list, path, text, word};
use crate::{Error, Input, Result, Settings, SourceSettings};

/// A key of the config, described for a front end such as a command line.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Key {
    /// Its name in the file.
    pub name: &'static str,
    /// One line about it.
    pub help: &'static str,
    /// Whether it belongs to a source.
    pub is_of_source: bool,
    /// Whether it takes a list.
    pub is_list: bool,
}

pub(super) struct Entry<T> {
    name: &'static str,
    help: &'static str,
    set: fn(&mut T, &Value) -> Parsed<()>,
}

macro_rules! table {
    ($value:ident; $($name:ident = $parse:expr, $help:literal;)+) => {
        &[$(Entry {
            name: stringify!($name),
            help: $help,
            set: |target, $value| $parse.map(|parsed| target.$name = parsed),
        },)+]
    };
}

pub(super) const RUN: &[Entry<Settings>] = table! { v;
    seq_len = integer(v).map(Some), "Ids in a row";
    batch_size = integer(v).map(Some), "Rows in a batch, per rank [default: 1]";
    seed = integer(v), "Keys the shuffle and the mixture [default: 0]";
    order = word(v), "global, sequential, partitioned or block [default: global]";
    shuffle_shards = flag(v).map(Some), "Whether `partitioned` shuffles the shard list: true or false [default: true]";
    partitions = integer(v).map(Some), "Stretches of `partitioned` and `block` [default: workers x ranks; ranks]";
    run_length = integer(v).map(Some), "Consecutive positions that go to one stretch [default: batch_size]";
    block_size = integer(v).map(Some), "Samples in a block of `block` [default: 2^20 ids' worth]";
    window_blocks = integer(v).map(Some), "Blocks that `block` mixes at a time [default: 32]";
    rank = integer(v), "This data-parallel replica, from 0 [default: 0]";
    world_size = integer(v).map(Some), "The number of data-parallel replicas [default: 1]";
    epochs = integer(v).map(Some), "End before any source would start another pass";
    max_tokens = integer(v).map(Some), "End after this many ids, over all ranks";
    tail = word(v), "drop or pad the last partial step and sample [default: drop]";
    pad_id = integer(v), "The id of a padded place [default: 0]";
    ignore_index = integer(v).map(Some), "The target that does not count [default: -100; 2^32-1 for u32]";
    vocab_size = integer(v).map(Some), "Refuse tokens at or past this";
    extras = list(v, word), "Any of position_ids, segment_ids, cu_seqlens, loss_mask, labels";
    mask_across_documents = flag(v), "Ignore targets that begin a new document";
    workers = integer(v).map(Some), "Threads that fill batches; 0 uses the calling thread [default: 2]";
    prefetch = integer(v).map(Some), "Batches that each worker keeps ready [default: as many as fit 3.5 MiB]";
    io = word(v), "mmap, read or auto [default: auto]";
    max_open_shards = integer(v).map(Some), "The most files and maps open at a time";
    cache_dir = path(v).map(Some), "For decoded shards, indexes and remote data [default: ~/.cache/tokenfeed]";
    cache_size = bytes(v).map(Some), "Bounds the cache of remote data, such as 20GiB";
};

pub(super) const SOURCE: &[Entry<SourceSettings>] = table! { v;
    name = text(v).map(Some), "The source's name [default: data]";
    path = list(v, |v| path(v).map(Input::Path)), "Files, folders, globs or URLs";
    weight = float(v).map(Some), "Its share of the samples";
    range = word(v), "The part to use, in tokens or percent: ..99%, 99%.., ..5000000";
    exclude = list(v, text), "Shards never to open";
    format = word(v).map(Some), "The files' format, where it should not be detected";
    dtype = word(v).map(Some), "u8, u16, u32, i32 or i64, for files that do not say";
    column = text(v).map(Some), "The column of ids [default: input_ids]";
    mask = list(v, text), "A column or files that tell which tokens are trained on, or none";
    row_len = integer(v).map(Some), "Tokens in a stored row, for files that do not say";
    eos_id = integer(v).map(Some), "The token that ends a document";
    bos_id = integer(v).map(Some), "The token that starts a document";
    layout = word(v).map(Some), "packed, rows, documents or best-fit [default: rows if stored so, else packed]";
    stride = integer(v).map(Some), "Tokens between `packed` samples [default: seq_len]";
    long_documents = word(v).map(Some), "split, truncate or drop [default: split]";
};

/// The source's keys from `format` on, which may also stand at the top of a file as defaults.
pub(super) const DEFAULTS: &[Entry<SourceSettings>] = SOURCE.split_at(5).1;

pub(super) fn all() -> impl Iterator<Item = Key> {
    let key = |name, help, is_of_source| Key {
        name,
        help,
        is_of_source,
        is_list: matches!(name, "extras" | "path" | "exclude" | "mask"),
    };
    RUN.iter()
        .map(move |entry| key(entry.name, entry.help, false))
        .chain(SOURCE.iter().map(move |entry| key(entry.name, entry.help, true)))
}

/// Sets `key` if `table` has it.
pub(super) fn apply<T>(table: &[Entry<T>], target: &mut T, key: &str, value: &Value) -> Option<Result<()>> {
    let entry = table.iter().find(|entry| entry.name == key)?;
    // Some parsers already begin with the key.
    let trim =
        |problem: String| problem.strip_prefix(&format!("{key}: ")).map_or(problem.clone(), str::to_owned);
    Some((entry.set)(target, value).map_err(|problem| setting(key, trim(problem))))
}

pub(super) fn setting(key: &str, problem: impl Into<String>) -> Error {
    Error::Setting { setting: key.to_owned(), problem: problem.into() }
}

pub(super) fn unknown(key: &str, known: impl Iterator<Item = &'static str>) -> Error {
    if key == "allow_change" {
        return setting(
            key,
            "is an argument of one resume (--allow-change), since as a key it would disarm every later restart; remove it",
        );
    }
    let typed: String = key.to_lowercase().replace('-', "_").chars().take(64).collect();
    let nearness = |name: &&str| {
        strsim::jaro_winkler(&typed, name) + strsim::normalized_damerau_levenshtein(&typed, name)
    };
    let nearest = known.max_by(|a, b| nearness(a).total_cmp(&nearness(b))).unwrap_or_default();
    setting(key, format!("is not a known key; did you mean {nearest}?"))
}

pub(super) fn override_key(settings: &mut Settings, key: &str, value: &Value) -> Result<()> {
    if let Some(result) = apply(RUN, settings, key, value) {
        return result;
    }
    let not_known = || Err(unknown(key, all().map(|key| key.name).chain(["source", "phase"])));
    apply(SOURCE, &mut SourceSettings::default(), key, value).unwrap_or_else(not_known)?;
    if settings.sources.is_empty() {
        settings.sources.push(SourceSettings::default());
    }
    for source in &mut settings.sources {
        apply(SOURCE, source, key, value).transpose()?;
        if source.base_dir.is_some() {
            escape_base_dir(source, key);
        }
    }
    Ok(())
}

/// Makes the paths just set under `key` mean what they do in the working directory.
fn escape_base_dir(source: &mut SourceSettings, key: &str) {
    let absolute = |path: &Path| -> PathBuf {
        let is_url = path.to_string_lossy().contains("://");
        std::path::absolute(path).ok().filter(|_| !is_url).unwrap_or_else(|| path.to_owned())
    };
    if key == "path" {
        for input in &mut source.path {
            if let Input::Path(path) = input {
                *path = absolute(path);
            }
        }
    } else if key == "mask" {
        // A bare word is a column, or `none`.
        for mask in
            source.mask.iter_mut().filter(|mask| mask.contains(['/', '*']) || Path::new(mask).exists())
        {
            *mask = absolute(Path::new(mask)).to_string_lossy().into_owned();
        }
    }
}
