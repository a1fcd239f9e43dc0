//! What a run knows about a source without reading its data. Checkpoints hold all of it.

use std::sync::Arc;

use shard_reader::internal::Evidence;

use crate::layout::DocumentsFingerprint;
use crate::mixture::{SourceSizes, fraction_of};
use crate::settings::SampleSettings;
use crate::settings::limits::MAX_LOOKUP;
use crate::source::BanHistory;

/// Enough about a source to recognise its data at a resume, and to order its samples once the data is gone.
#[derive(Clone, Debug)]
pub(crate) struct SourceRecord {
    pub name: String,
    /// Whether it was removed from the config at a resume.
    pub is_removed: bool,
    /// The samples in one epoch.
    pub samples: u64,
    pub settings: SampleSettings,
    /// Present under the layouts `documents` and `best-fit`.
    pub documents: Option<DocumentsFingerprint>,
    /// The shards that have tokens inside the range. Within this crate, a shard's number is its index here.
    /// It stays a `Vec`, because making an `Arc<[_]>` of one would hold the records twice.
    pub shards: Arc<Vec<ShardRecord>>,
    /// The name and the token count of each other shard that has tokens.
    pub shards_outside: Vec<(String, u64)>,
    /// Whether it joined the run in the first release, which applied no default mask but `labels`, and no `seq_lengths`.
    pub applies_only_labels: bool,
    /// Whether a mask is read, even one that `settings` counts as none because it looks like all ones.
    pub reads_mask: bool,
    pub max_epochs: Option<f64>,
    pub bans: BanHistory,
    /// Of the tokens that are banned now. Their documents have the same numbers only while the boundaries stay the same.
    pub banned_tokens_hash: u64,
}

impl SourceRecord {
    /// The slots in one epoch.
    pub fn epoch_slots(&self) -> u128 {
        u128::from(self.samples) * self.settings.sample_len as u128
    }

    /// The most slots that `max_epochs` lets it give.
    pub fn max_slots(&self) -> Option<u128> {
        self.max_epochs.map(|epochs| fraction_of(self.epoch_slots(), epochs))
    }

    /// How many samples lie before `slot` of the source's whole sequence, and that slot's index in its sample.
    #[inline]
    pub fn locate_slot(&self, slot: u128) -> (u64, usize) {
        let sample_len = self.settings.sample_len as u128;
        let samples = slot / sample_len;
        (samples.min(MAX_LOOKUP.into()) as u64, (slot - samples * sample_len) as usize)
    }
}

/// The part of one shard that lies inside its source's range.
#[derive(Clone, Debug)]
pub(crate) struct ShardRecord {
    /// Used for `exclude` and in messages. It does not identify the data, so files may be renamed.
    pub name: String,
    /// The tokens in the whole shard.
    pub tokens: u64,
    /// Where the part starts in the shard.
    pub offset: u64,
    /// The tokens in the part.
    pub used_tokens: u64,
    /// The samples that start in the part.
    pub samples: u64,
    /// A hash of a few tokens of the part.
    pub fingerprint: u64,
    /// A hash of the mask of those tokens.
    pub mask_fingerprint: Option<u64>,
    /// Further hashes, which only a resume compares. Checkpoint format 1 has none.
    pub evidence: Evidence,
}

/// Looks up `name` in `records`, which must be sorted by name.
pub(crate) fn find_record<'a>(records: &'a [SourceRecord], name: &str) -> Option<&'a SourceRecord> {
    records.binary_search_by(|record| record.name.as_str().cmp(name)).ok().map(|index| &records[index])
}

/// The slots in one epoch of each source that has not been removed.
pub(crate) fn sizes<'a>(records: impl IntoIterator<Item = &'a SourceRecord>) -> SourceSizes<'a> {
    let in_use = records.into_iter().filter(|record| !record.is_removed);
    in_use.map(|record| (record.name.as_str(), record.epoch_slots())).collect()
}
