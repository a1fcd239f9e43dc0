//! What a checkpoint records about a source, to know it again at a resume.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Documents, Source};
use crate::os;
use crate::shard::{
    Boundaries, DocumentIndex, Evidence, Hashes, MASKS_NOTHING, fingerprint, wide_fingerprint,
    wide_mask_fingerprint,
};
use crate::types::{Error, Result, TokenizerId};

/// Where it is costly, document boundaries are sampled in only this many shards. That is enough to notice another
/// `eos_id`, or indexes that were made by another rule.
const COSTLY_BOUNDARY_SAMPLES: usize = 16;

/// Identifies the part of one shard that lies inside a range, whatever the shard's format or name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShardFingerprint {
    /// The index in [`Source::shards`].
    pub shard: usize,
    /// Where the part starts in the shard.
    pub offset: u64,
    /// How many tokens the part has.
    pub tokens: u64,
    /// The xxh3-64 of the part's first, middle and last 64 tokens as little-endian `i64`. It is 0 for an
    /// excluded shard.
    pub hash: u64,
    /// The same of their mask, at one byte a token.
    pub mask_hash: Option<u64>,
}

/// One fingerprint for each shard that has tokens inside `tokens`, taken of those tokens alone. So a file that
/// has grown, but is limited to its old length by `range`, keeps its fingerprint. So does a file that is
/// converted to another format.
pub fn fingerprints(source: &Source, tokens: Range<u64>) -> Result<Vec<ShardFingerprint>> {
    let parts: Vec<_> = source.parts(tokens).collect();
    let mut all = Vec::with_capacity(parts.len());
    os::try_parallel_extend(&mut all, parts, source.store.threads(), |_, (shard, part)| {
        let is_whole = part == (0..source.specs[shard].count);
        shard_fingerprint(source, shard, part, is_whole)
    })?;
    Ok(all)
}

/// What [`identify`] is to read, beyond what it always does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    /// Whether to sample where documents start.
    pub boundaries: bool,
    /// The length of the stored rows, if each is a sample. A boundary between two rows then makes no difference.
    pub row_len: Option<u64>,
    /// Whether to sample a shard whose manifest states no wide fingerprint. Otherwise it is not opened.
    pub unstated_samples: bool,
}

/// All that a checkpoint records of a source's content.
#[derive(Clone, Debug)]
pub struct Identity<R> {
    /// For each shard with tokens inside the range.
    pub shards: Vec<R>,
    /// Whether the source has a mask that counts.
    pub has_mask: bool,
}

/// The [`fingerprints`] of `tokens`, each with further evidence. `record` turns the two into what the caller keeps, so
/// that a source of many shards has only one such list in memory.
///
/// An [optional](crate::shard::DefaultMasks::are_optional) mask whose sampled flags are all ones counts as none.
/// Only a local shard is scanned to see whether all its flags are, and the identity must not depend on that.
pub fn identify<R: Send>(
    source: &Source,
    tokens: Range<u64>,
    wanted: Wanted,
    record: impl Fn(ShardFingerprint, Evidence) -> R + Sync,
) -> Result<Identity<R>> {
    let parts: Vec<_> = source.parts(tokens).collect();
    let spacing = parts.len().div_ceil(COSTLY_BOUNDARY_SAMPLES);
    let (mut shards, has_mask_hash) = (Vec::with_capacity(parts.len()), AtomicBool::new(false));
    os::try_parallel_extend(&mut shards, parts, source.store.threads(), |number, (shard, part)| {
        let spec = &source.specs[shard];
        let is_whole = part == (0..spec.count);
        let mut fingerprint = shard_fingerprint(source, shard, part.clone(), is_whole)?;
        if spec.is_hole() {
            return Ok(record(fingerprint, Evidence::default()));
        }
        let mut evidence = content_evidence(source, shard, part.clone(), wanted.unstated_samples)?;
        if !wanted.boundaries {
            evidence.boundaries = Hashes::default();
        } else if number % spacing == 0 || has_index_at_hand(source, shard) {
            evidence.boundaries.sample = sample_boundaries(source, shard, part, wanted.row_len)?;
        }
        if spec.default_masks.are_optional() && evidence.mask.sample == MASKS_NOTHING {
            fingerprint.mask_hash = None;
        }
        has_mask_hash.fetch_or(fingerprint.mask_hash.is_some(), Relaxed);
        Ok(record(fingerprint, evidence))
    })?;
    let has_mask = has_mask_hash.into_inner()
        || (source.has_mask
            && source.specs.iter().any(|spec| spec.mask.is_some() && !spec.default_masks.are_optional()));
    Ok(Identity { shards, has_mask })
}

/// What is known of part of a shard without reading it, completed by samples of its tokens and its mask.
fn content_evidence(
    source: &Source,
    shard: usize,
    part: Range<u64>,
    reads_unstated: bool,
) -> Result<Evidence> {
    let spec = &source.specs[shard];
    let is_whole = part == (0..spec.count);
    let stated = spec.stated.as_deref().filter(|_| is_whole);
    let mut evidence = stated.copied().unwrap_or_default();

    if let Some(known) = spec.wide_fingerprint.filter(|_| is_whole) {
        evidence.tokens.sample = known;
    } else if evidence.tokens.sample == 0 && (stated.is_none() || reads_unstated) {
        let tokens = spec.tokens.reader()?;
        evidence.tokens.sample = wide_fingerprint(part.clone(), |at, out| tokens.read(at, out))?;
    }

    let Some(mask) = &spec.mask else {
        return Ok(Evidence { mask: Hashes { sample: MASKS_NOTHING, ..Hashes::default() }, ..evidence });
    };
    // The `mask` setting may have replaced the manifest's mask by other files.
    let is_stated = stated.is_some() && mask.fingerprint.is_some();
    if !is_stated || (evidence.mask.sample == 0 && reads_unstated) {
        let sample = match wide_mask_fingerprint(part, source.flag_reader(shard)?) {
            // A wrong value in a mask is an error of the step that needs it, and no step may.
            Err(Error::Unusable { .. }) => 0,
            sample => sample?,
        };
        evidence.mask = Hashes { sample, ..if is_stated { evidence.mask } else { Hashes::default() } };
    }
    Ok(evidence)
}

/// Whether a search of the shard's index needs no request and no parsing, and no manifest has its checksum.
fn has_index_at_hand(source: &Source, shard: usize) -> bool {
    let spec = &source.specs[shard];
    let is_at_hand = |index: &DocumentIndex| {
        !matches!(index, DocumentIndex::Parsed { .. })
            && index.file().is_none_or(|file| !file.location().is_url())
    };
    Documents::of(source).is_some_and(|documents| documents.boundaries() == Boundaries::Index)
        && spec.stated.is_none()
        && spec.index.as_deref().is_some_and(is_at_hand)
}

/// The wide fingerprint of a flag for each token of `part`, which is 1 where a document starts after another one of
/// the part. An index and a marker token that give the same boundaries give the same hash.
fn sample_boundaries(source: &Source, shard: usize, part: Range<u64>, row_len: Option<u64>) -> Result<u64> {
    let first = source.shards[shard].start + part.start;
    wide_fingerprint(first..first + (part.end - part.start), |at, flags: &mut [u8]| {
        let Some(documents) = Documents::of(source) else { return Ok(()) };
        let starts = documents.starts_in_shard(shard, at.max(first + 1)..at + flags.len() as u64)?;
        for start in starts.into_iter().filter(|start| row_len.is_none_or(|len| start % len != 0)) {
            flags[(start - at) as usize] = 1;
        }
        Ok(())
    })
}

/// The tokenizer that gave the source's ids, if a manifest names one.
pub fn tokenizer(source: &Source) -> Option<&TokenizerId> {
    source.info.tokenizer.as_ref()
}

/// The fingerprint of part of a shard. With `use_known`, the part must be the whole shard, and a hash that its
/// manifest states or that was taken when it was opened saves reading it again.
pub(super) fn shard_fingerprint(
    source: &Source,
    shard: usize,
    part: Range<u64>,
    use_known: bool,
) -> Result<ShardFingerprint> {
    let spec = &source.specs[shard];
    let hash = match spec.fingerprint {
        _ if spec.is_hole() => 0,
        Some(known) if use_known => known,
        _ => {
            let tokens = spec.tokens.reader()?;
            fingerprint(part.clone(), |at, out| tokens.read(at, out))?
        }
    };
    let mask_hash = match spec.mask.as_ref().map(|mask| mask.fingerprint) {
        None => None,
        Some(Some(known)) if use_known => Some(known),
        Some(_) => Some(fingerprint(part.clone(), source.flag_reader(shard)?)?),
    };
    Ok(ShardFingerprint { shard, offset: part.start, tokens: part.end - part.start, hash, mask_hash })
}
