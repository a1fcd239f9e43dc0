//! The names of the cache's files.
//!
//! | File | Content |
//! |---|---|
//! | `KIND-SLOT-KEY` | An entry |
//! | `KIND-SLOT-KEY.checked` | The size and times that a large entry had when its checksum last held |
//! | `KIND-SLOT-KEY.summary` | What opening a source needs of a decoded entry |
//! | `KIND-SLOT-KEY.RANDOM.partial` | An entry or a summary that is being written |
//! | `KIND-SLOT.lock` | The lock that its builders take. Its modification time is the entry's last use. |
//!
//! The *slot* is a hash of the path that the entry was made from and of the settings that shaped it. The *key* covers
//! what that file held too. So an entry is superseded by a later one of the same slot.

use std::fmt::{Debug, Display};

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

pub(super) const STAMP: &str = "checked";
pub(super) const SUMMARY: &str = "summary";
pub(super) const PARTIAL: &str = "partial";
pub(super) const LOCK: &str = "lock";

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum CacheKind {
    /// The tokens, mask and document ends of a shard in text, JSON Lines, Parquet or the like.
    Tokens,
    /// A decompressed copy of a file.
    Inflated,
    /// Where the documents of a source end.
    Documents,
    /// The index of the layout `documents` or `best-fit`.
    Packing,
    /// Where the tokens of an MDS shard lie.
    Mds,
    /// Where those of an Arrow file lie.
    Arrow,
    /// The document ends in a Dolma `.csv.gz`.
    Dolma,
    /// Whether a mask is all ones.
    Ones,
}

impl CacheKind {
    /// Whether it counts toward `decoded_cache_size`.
    pub fn is_decoded(self) -> bool {
        matches!(self, Self::Tokens | Self::Inflated)
    }
}

/// Identifies one entry.
#[derive(Clone, Debug)]
pub struct EntryName {
    pub(super) kind: CacheKind,
    /// The file that it is made from, or the first of them.
    pub(super) origin: String,
    slot: u64,
    pub(super) key: u128,
}

impl EntryName {
    /// `content` must change whenever what `origin` holds does.
    pub fn new(kind: CacheKind, origin: impl Display, settings: impl Debug, content: u128) -> Self {
        let origin = origin.to_string();
        let slot = xxh3_64(format!("{origin} {settings:?}").as_bytes());
        Self { kind, origin, slot, key: cache_key(content, settings) }
    }

    /// The name of an entry that is made from this one, with further `settings`.
    pub fn derived(&self, kind: CacheKind, settings: impl Debug, content: u128) -> Self {
        Self {
            key: cache_key(content, &settings),
            ..Self::new(kind, &self.origin, (self.slot, &settings), 0)
        }
    }

    pub(super) fn file_name(&self) -> String {
        format!("{}-{:016x}-{:032x}", self.kind, self.slot, self.key)
    }

    pub(super) fn lock_name(&self) -> String {
        format!("{}-{:016x}.{LOCK}", self.kind, self.slot)
    }
}

/// Joins a file's key with the settings that shape what is derived from it.
pub(crate) fn cache_key(content: u128, settings: impl Debug) -> u128 {
    xxh3_128(format!("{content:x} {settings:?}").as_bytes())
}

/// The parts of the name of one of the cache's files.
pub(super) struct FileName<'a> {
    pub kind: CacheKind,
    /// `KIND-SLOT`. The first release had no slots, and its names are `KIND-KEY`.
    pub slot: Option<&'a str>,
    /// All before the first dot.
    pub stem: &'a str,
    /// All after the last dot. An entry has none.
    pub extension: Option<&'a str>,
}

impl<'a> FileName<'a> {
    /// `None` for a file that tokenfeed did not make.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (stem, extension) = (name.split('.').next()?, name.rsplit_once('.').map(|(_, last)| last));
        let (kind, hashes) = stem.split_once('-')?;
        let is_hash =
            |text: &str, len| text.len() == len && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let slot = match hashes.split_once('-') {
            Some((slot, key)) if is_hash(slot, 16) && is_hash(key, 32) => Some(&stem[..stem.len() - 33]),
            None if is_hash(hashes, 16) && extension == Some(LOCK) => Some(stem),
            None if is_hash(hashes, 32) => None,
            _ => return None,
        };
        let is_known = extension.is_none_or(|extension| [STAMP, SUMMARY, PARTIAL, LOCK].contains(&extension));
        is_known.then_some(Self { kind: kind.parse().ok()?, slot, stem, extension })
    }
}
