//! The one table of keys. Config files, flags and Python's keyword arguments all go through it.

use std::sync::LazyLock;

use toml::{Table, Value};

use super::spelling::ToValue;
use super::value::{Parsed, bytes, choice, documents, flag, float, holdout, integer, list, path, text};
use crate::{Error, Extra, Input, Result, Settings, SourceSettings};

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

/// A key that sets the field of the same name in a `T`.
struct Entry<T> {
    name: &'static str,
    help: fn() -> &'static str,
    set: fn(&mut T, &Value) -> Parsed<()>,
    /// The value in the first `T`, unless the second has the same.
    get_if_differs: fn(&T, &T) -> Option<Parsed<Value>>,
}

/// Makes an [`Entry`] from each line `field = how to parse $value, help;`.
macro_rules! table {
    ($value:ident; $($name:ident = $parse:expr, $help:expr;)+) => {
        &[$(Entry {
            name: stringify!($name),
            help: || $help,
            set: |target, $value| $parse.map(|parsed| target.$name = parsed),
            get_if_differs: |own, other| (own.$name != other.$name).then(|| own.$name.to_value()),
        },)+]
    };
}

/// The keys of the whole run.
const RUN: &[Entry<Settings>] = table! { v;
    seq_len = integer(v).map(Some), "Ids in a row";
    batch_size = integer(v).map(Some), "Rows in a batch, per rank [default: 1]";
    global_batch_size = integer(v).map(Some), "Rows in an update, over all ranks [default: those of one step]";
    split = choice(v), "train, or validation for the sources' holdouts [default: train]";
    seed = integer(v), "The seed of the shuffle and the mixture [default: 0]";
    order = choice(v), "global, sequential, partitioned or block [default: global]";
    shuffle_shards = flag(v).map(Some), "Whether `partitioned` shuffles the shard list: true or false [default: true]";
    partitions = integer(v).map(Some), "Parts that an epoch is read in [default: workers x ranks for `partitioned`, ranks for `block`]";
    run_length = integer(v).map(Some), "Consecutive samples from one partition [default: as many as fill a batch]";
    block_size = integer(v).map(Some), "Samples in a block of `block` [default: as many as hold 2^20 ids]";
    window_blocks = integer(v).map(Some), "Blocks that `block` shuffles together [default: 32]";
    rank = integer(v), "This data-parallel replica, from 0 [default: 0]";
    world_size = integer(v).map(Some), "The number of data-parallel replicas [default: 1]";
    epochs = integer(v).map(Some), "End before any source would begin more than this many epochs";
    max_tokens = integer(v).map(Some), "End after this many ids, over all ranks";
    tail = choice(v), "drop or pad the last partial step and sample [default: drop]";
    pad_id = integer(v), "The id that padding has [default: 0]";
    ignore_index = integer(v).map(Some), "The target that the loss should ignore [default: -100; 2^32-1 for u32]";
    vocab_size = integer(v).map(Some), "Refuse tokens that are this large or larger";
    extras = list(v, choice), &EXTRAS_HELP;
    mask_across_documents = flag(v), "Ignore targets that begin a new document";
    workers = integer(v).map(Some), "Threads that fill batches; 0 uses the calling thread [default: 2]";
    prefetch = integer(v).map(Some), "Batches that each worker keeps ready [default: as many as fit 3.5 MiB]";
    io = choice(v), "mmap, read or auto [default: auto]";
    max_open_shards = integer(v).map(Some), "The most files and maps open at a time";
    cache_dir = path(v).map(Some), "The folder for decoded shards, indexes and remote data [default: ~/.cache/tokenfeed]";
    cache_size = bytes(v).map(Some), "The most remote data to keep in the cache, such as 20GiB";
    decoded_cache_size = bytes(v).map(Some), "The most decoded shards to keep in the cache, such as 500GiB [default: all]";
};

/// The keys that belong to one source alone.
const SOURCE_ONLY: &[Entry<SourceSettings>] = table! { v;
    name = text(v).map(Some), "The source's name [default: data]";
    path = list(v, |v| path(v).map(Input::Path)), "Files, folders, globs or URLs";
    weight = float(v).map(Some), "Its share of the rows";
    max_epochs = float(v).map(Some), "Pause it before it would pass this many epochs, such as 2.5";
    range = choice(v), "The part to use, in tokens or percent: ..99%, 99%.., ..5000000";
    exclude = list(v, text), "Shards never to open";
    exclude_documents = documents(v).map(Some), "Documents that become padding: their numbers, or a file with one on each line";
};

/// The keys of a source that may also stand at the top of a file, as the default for every source.
const SOURCE_OR_DEFAULT: &[Entry<SourceSettings>] = table! { v;
    format = choice(v).map(Some), "The format of the files [default: detected]";
    dtype = choice(v).map(Some), "u8, i8, u16, i16, u32, i32, u64 or i64, for files that do not say";
    column = text(v).map(Some), "The column of ids [default: input_ids]";
    mask = list(v, text), "A column or files that tell which tokens are trained on, or none";
    row_len = integer(v).map(Some), "Tokens in a stored row, for files that do not say";
    eos_id = integer(v).map(Some), "The token that ends a document";
    bos_id = integer(v).map(Some), "The token that starts a document";
    layout = choice(v).map(Some), "packed, rows, documents or best-fit [default: rows if stored so, else packed]";
    sample_len = integer(v).map(Some), "Ids in a sample [default: the seq_len at which the source joined the run]";
    stride = integer(v).map(Some), "Tokens between the starts of `packed` samples [default: sample_len]";
    long_documents = choice(v).map(Some), "split, truncate or drop [default: split]";
    max_documents = integer(v).map(Some), "The most documents in a sample, which gives cu_seqlens a fixed length";
    document_alignment = integer(v).map(Some), "Pad each document to a multiple of this many slots";
    holdout = holdout(v).map(Some), "The end of its range to keep for validation, such as 1% or a number of tokens";
};

const LIST_KEYS: [&str; 5] = ["extras", "path", "exclude", "exclude_documents", "mask"];

static EXTRAS_HELP: LazyLock<String> = LazyLock::new(|| format!("Any of {}", Extra::NAMES.join(", ")));

pub(super) fn all() -> impl Iterator<Item = Key> {
    fn describe<T>(entry: &Entry<T>, is_of_source: bool) -> Key {
        Key { name: entry.name, help: (entry.help)(), is_of_source, is_list: LIST_KEYS.contains(&entry.name) }
    }
    let of_source = SOURCE_ONLY.iter().chain(SOURCE_OR_DEFAULT).map(|entry| describe(entry, true));
    RUN.iter().map(|entry| describe(entry, false)).chain(of_source)
}

pub(super) fn find(name: &str) -> Option<Key> {
    all().find(|key| key.name == name)
}

/// Sets a key of the whole run, and says whether `key` is one.
pub(super) fn set_on_run(settings: &mut Settings, key: &str, value: &Value) -> Result<bool> {
    let is_of_run = set(RUN, settings, key, value)?;
    if key == "rank" {
        settings.is_rank_given = Some(true);
    }
    Ok(is_of_run)
}

/// Sets the default for every source, and says whether `key` can have one.
pub(super) fn set_default(settings: &mut Settings, key: &str, value: &Value) -> Result<bool> {
    set(SOURCE_OR_DEFAULT, &mut settings.defaults, key, value)
}

/// Sets a key of one source, and says whether `key` is one.
pub(super) fn set_on_source(source: &mut SourceSettings, key: &str, value: &Value) -> Result<bool> {
    Ok(set(SOURCE_ONLY, source, key, value)? || set(SOURCE_OR_DEFAULT, source, key, value)?)
}

fn set<T>(table: &[Entry<T>], target: &mut T, key: &str, value: &Value) -> Result<bool> {
    let Some(entry) = table.iter().find(|entry| entry.name == key) else { return Ok(false) };
    (entry.set)(target, value).map_err(|problem| {
        // The shard reader's parsers already begin their messages with the key.
        setting_error(key, problem.strip_prefix(&format!("{key}: ")).unwrap_or(&problem))
    })?;
    Ok(true)
}

/// The keys of the whole run that are set, and the defaults of the sources.
pub(super) fn of_run(settings: &Settings) -> Result<Table> {
    let mut table = get(RUN, settings)?;
    table.extend(get(SOURCE_OR_DEFAULT, &settings.defaults)?);
    if settings.is_rank_given == Some(true) {
        table.entry("rank").or_insert(0.into());
    }
    Ok(table)
}

/// The keys of one source that are set.
pub(super) fn of_source(source: &SourceSettings) -> Result<Table> {
    Ok(get(SOURCE_ONLY, source)?.into_iter().chain(get(SOURCE_OR_DEFAULT, source)?).collect())
}

fn get<T: Default>(table: &[Entry<T>], target: &T) -> Result<Table> {
    let unset = T::default();
    let key_and_value = |entry: &Entry<T>| {
        let value = (entry.get_if_differs)(target, &unset)?;
        Some(
            value
                .map(|value| (entry.name.into(), value))
                .map_err(|problem| setting_error(entry.name, problem)),
        )
    };
    table.iter().filter_map(key_and_value).collect()
}

pub(super) fn setting_error(key: &str, problem: impl Into<String>) -> Error {
    Error::Setting { setting: key.to_owned(), problem: problem.into() }
}

/// The error for a key at the top level that does not exist.
pub(super) fn unknown_at_top_level(key: &str) -> Error {
    unknown(key, all().map(|key| key.name).chain(["source", "phase", "skip"]))
}

/// The error for a key that does not exist. It suggests the most similar of the `known` keys.
pub(super) fn unknown(key: &str, known: impl Iterator<Item = &'static str>) -> Error {
    if key == "allow_change" {
        let problem = "is an argument of one resume (--allow-change), since as a key it would turn off the \
                       checks at every later restart; remove it";
        return setting_error(key, problem);
    }
    // Only the start of the key is compared, so that a huge one cannot take long.
    let typed: String = key.to_lowercase().replace('-', "_").chars().take(64).collect();
    let similarity = |name: &str| {
        strsim::jaro_winkler(&typed, name) + strsim::normalized_damerau_levenshtein(&typed, name)
    };
    let nearest = known.max_by(|a, b| similarity(a).total_cmp(&similarity(b))).unwrap_or_default();
    setting_error(key, format!("is not a known key; did you mean {nearest}?"))
}
