//! What a checkpoint records about a source, to know it again at a resume.

use std::ops::Range;

use super::Source;
use crate::os;
use crate::shard::fingerprint;
use crate::types::{Result, TokenizerId};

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
