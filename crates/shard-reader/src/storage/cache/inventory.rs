//! Lists what a cache folder holds, and removes some of it. Files that tokenfeed did not make are left alone.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::bound::evict_down_to;
use super::lock::ABANDONED_AFTER;
use super::name::{FileName, LOCK, PARTIAL, SUMMARY};
use crate::os::CacheFolder;
use crate::types::{Error, Result};

/// The cache of remote data, which is one file.
const REMOTE: &str = "remote.ring";

/// Whether an [`Item`] can still serve a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// It can.
    Ready,
    /// Only its summary is left. A run that reads its tokens decodes them again.
    Evicted,
    /// A process is writing it.
    Building,
    /// The process that was writing it was killed, or failed.
    Unfinished,
    /// A later entry was made from the same path with the same settings, or an older tokenfeed made this one.
    Superseded,
    /// The local file that it was made from no longer exists.
    Orphaned,
}

impl State {
    /// Whether no run will use it again.
    pub fn is_stale(self) -> bool {
        matches!(self, Self::Unfinished | Self::Superseded | Self::Orphaned)
    }
}

/// An entry together with the files that belong to it, or the cache of remote data.
#[derive(Clone, Debug)]
pub struct Item {
    /// The entry's file name.
    pub name: String,
    /// What it holds.
    pub kind: String,
    /// The file that it was made from, or the first of them.
    pub origin: Option<String>,
    /// The size of its files.
    pub bytes: u64,
    /// When a run last opened it.
    pub last_used: SystemTime,
    /// Whether it can still serve a run.
    pub state: State,
    files: Vec<PathBuf>,
}

/// What [`Inventory::prune`] removes besides the stale items.
#[derive(Clone, Copy, Debug)]
pub enum Prune {
    /// Nothing.
    Stale,
    /// Decoded shards, least recently used first, until those that remain have at most this many bytes.
    DownTo(u64),
    /// All that is not being written.
    All,
}

/// The items in a cache folder.
#[derive(Debug)]
pub struct Inventory {
    /// The folder, which need not exist.
    pub folder: PathBuf,
    /// Most recently used first.
    pub items: Vec<Item>,
}

/// The files whose names share a stem, each with its extension.
type Files = Vec<(PathBuf, Option<String>, Metadata)>;

impl Inventory {
    /// Lists `cache_dir`, or the default cache.
    pub fn of(cache_dir: Option<&Path>) -> Result<Self> {
        let cache = CacheFolder::new(cache_dir)?;
        let list = |folder: &Path| Ok(Self { folder: folder.into(), items: list(folder)? });
        cache.path().and_then(list).map_err(|cause| cache.error(cause))
    }

    /// Removes items, and gives the size of each.
    pub fn prune(self, what: Prune) -> Result<Vec<u64>> {
        let is_unwanted = |item: &&Item| {
            item.state.is_stale() || matches!(what, Prune::All) && item.state != State::Building
        };
        let mut removed = Vec::new();
        for item in self.items.iter().filter(is_unwanted) {
            for path in &item.files {
                fs::remove_file(path)
                    .or_else(ignore_missing)
                    .map_err(|cause| Error::Cache { path: path.display().to_string(), cause })?;
            }
            removed.push(item.bytes);
        }
        if let Prune::DownTo(limit) = what {
            removed.extend(evict_down_to(&self.folder, limit, None));
        }
        Ok(removed)
    }
}

fn ignore_missing<T: Default>(cause: io::Error) -> io::Result<T> {
    if cause.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(cause) }
}

fn list(folder: &Path) -> io::Result<Vec<Item>> {
    // For each slot, its entries by name. An entry of the first release is a slot of its own.
    let mut slots: HashMap<String, BTreeMap<String, Files>> = HashMap::new();
    let mut items = Vec::new();
    for file in fs::read_dir(folder).map(Some).or_else(ignore_missing)?.into_iter().flatten() {
        let file = file?;
        let (name, Some(metadata)) = (file.file_name(), file.metadata().ok().filter(Metadata::is_file))
        else {
            continue;
        };
        if name == REMOTE {
            items.push(remote_item(file.path(), &metadata)?);
        } else if let Some(FileName { slot, stem, extension, .. }) = name.to_str().and_then(FileName::parse) {
            let files = slots.entry(slot.unwrap_or(stem).into()).or_default().entry(stem.into()).or_default();
            files.push((file.path(), extension.map(String::from), metadata));
        }
    }
    for (slot, entries) in slots {
        items.extend(items_of_slot(&folder.join(&slot).with_extension(LOCK), &slot, entries));
    }
    items.sort_by(|a, b| (b.last_used, &a.name).cmp(&(a.last_used, &b.name)));
    Ok(items)
}

fn remote_item(path: PathBuf, metadata: &Metadata) -> io::Result<Item> {
    Ok(Item {
        name: REMOTE.into(),
        kind: "remote".into(),
        origin: None,
        // The file is sparse until it has filled.
        bytes: metadata.len().min(512 * metadata.blocks()),
        last_used: metadata.modified()?,
        state: State::Ready,
        files: vec![path],
    })
}

fn items_of_slot(lock: &Path, slot: &str, mut entries: BTreeMap<String, Files>) -> Vec<Item> {
    let modified = |files: &Files| files.iter().filter_map(|(.., file)| file.modified().ok()).max();
    let lock_file = File::open(lock).ok();
    let is_locked =
        lock_file.as_ref().is_some_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)));
    let origin = lock_file.and_then(|file| BufReader::new(file).lines().next()?.ok());
    let is_gone =
        |origin: &String| origin.starts_with('/') && matches!(Path::new(origin).try_exists(), Ok(false));

    // The lock goes with the slot's newest entry.
    let of_slot = entries.remove(slot).unwrap_or_default();
    let newest =
        entries.iter().max_by_key(|(_, files)| modified(files)).map_or(slot, |(name, _)| name).to_owned();
    entries.entry(newest.clone()).or_default().extend(of_slot);

    let item = |(name, files): (String, Files)| {
        let has = |wanted: Option<&str>| files.iter().any(|(_, extension, _)| extension.as_deref() == wanted);
        let last_used = modified(&files).unwrap_or(SystemTime::UNIX_EPOCH);
        let is_of_first_release = FileName::parse(&name).is_some_and(|name| name.slot.is_none());
        // Where locks exclude nobody, only its growth shows that a partial file's builder lives.
        let may_grow = has(Some(PARTIAL)) && !last_used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
        let state = if name == newest && (is_locked || may_grow && !has(None)) {
            State::Building
        } else if name != newest || is_of_first_release {
            State::Superseded
        } else if origin.as_ref().is_some_and(is_gone) {
            State::Orphaned
        } else if has(None) {
            State::Ready
        } else if has(Some(SUMMARY)) && !has(Some(PARTIAL)) {
            State::Evicted
        } else {
            State::Unfinished
        };
        Item {
            kind: name.split('-').next().unwrap_or_default().into(),
            name,
            origin: origin.clone().filter(|_| !is_of_first_release),
            bytes: files.iter().map(|(.., file)| file.len()).sum(),
            last_used,
            state,
            files: files.into_iter().map(|(path, ..)| path).collect(),
        }
    };
    entries.into_iter().map(item).collect()
}
