//! Keeps the decoded entries within `decoded_cache_size`, by evicting those that were used least recently.
//!
//! Processes share no state but the folder. Each lists it after it has decoded something, and removes entries until
//! the rest fit. Summaries and indexes stay.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::EntryName;
use super::name::{FileName, LOCK, STAMP};

/// Listing a large folder after each small shard would be slow. So the next listing waits for this many times as
/// long as the last one took, unless the entries that were added meanwhile reach this fraction of the bound.
const LISTING_RATIO: u32 = 16;

pub(super) struct Bound {
    bytes: u64,
    /// The size of all the decoded copies that this loader's sources have, in the cache or not.
    wanted: AtomicU64,
    listing: Mutex<Listing>,
}

#[derive(Default)]
struct Listing {
    /// When the next is due. `None` before the first.
    due: Option<Instant>,
    /// The bytes that this process has decoded since the last.
    added: u64,
    /// Whether this process has evicted with no entry spared, and has decoded nothing since.
    is_enforced: bool,
}

impl Bound {
    pub fn new(bytes: u64) -> Self {
        Self { bytes, wanted: AtomicU64::new(0), listing: Mutex::default() }
    }

    pub fn add_wanted(&self, bytes: u64) {
        self.wanted.fetch_add(bytes, Relaxed);
    }

    pub fn remove_wanted(&self, bytes: u64) {
        self.wanted.fetch_sub(bytes, Relaxed);
    }

    pub fn holds_all_wanted(&self) -> bool {
        self.wanted.load(Relaxed) <= self.bytes
    }

    /// Evicts other entries than the `new` one, which has just been decoded and has `bytes`.
    pub fn make_room_for(&self, folder: &Path, new: &EntryName, bytes: u64) {
        let mut listing = self.listing.lock();
        listing.added += bytes;
        listing.is_enforced = false;
        let is_due = listing.due.is_none_or(|due| due <= Instant::now());
        if is_due || listing.added >= self.bytes / u64::from(LISTING_RATIO) {
            self.evict(&mut listing, folder, Some(&new.file_name()));
        }
    }

    /// Evicts, unless this process has done so and has decoded nothing since.
    pub fn enforce(&self, folder: &Path) {
        let mut listing = self.listing.lock();
        if !listing.is_enforced {
            self.evict(&mut listing, folder, None);
        }
    }

    fn evict(&self, listing: &mut Listing, folder: &Path, kept: Option<&str>) {
        let started = Instant::now();
        evict_down_to(folder, self.bytes, kept);
        let due = Some(started + LISTING_RATIO * started.elapsed());
        *listing = Listing { due, added: 0, is_enforced: kept.is_none() };
    }
}

/// Removes decoded entries other than `kept`, least recently used first, until they have at most `limit` bytes in all.
/// Gives the size of each one removed.
pub(super) fn evict_down_to(folder: &Path, limit: u64, kept: Option<&str>) -> Vec<u64> {
    let describe = |file: fs::DirEntry| -> Option<(SystemTime, PathBuf, u64)> {
        let name = file.file_name();
        let name = FileName::parse(name.to_str()?)
            .filter(|name| name.kind.is_decoded() && name.extension.is_none())?;
        let (lock, entry) = (folder.join(name.slot?).with_extension(LOCK), file.metadata().ok()?);
        let last_used = fs::metadata(lock).as_ref().unwrap_or(&entry).modified().ok()?;
        Some((last_used, file.path(), entry.len()))
    };
    let mut entries: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(describe).collect();
    entries.sort_unstable();
    let (mut total, mut removed) = (entries.iter().map(|&(.., len)| len).sum::<u64>(), Vec::new());
    for (_, path, len) in entries {
        if total > limit && kept.is_none_or(|kept| !path.ends_with(kept)) {
            // If this fails, another process has most likely removed it.
            removed.extend(fs::remove_file(&path).is_ok().then_some(len));
            let _ = fs::remove_file(path.with_extension(STAMP));
            total -= len;
        }
    }
    removed
}
