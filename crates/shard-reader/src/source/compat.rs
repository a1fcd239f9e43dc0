//! The hidden methods that the batcher calls until it uses the views of `internal`.
#![allow(missing_docs)]

use std::ops::Range;

use super::{Documents, ListedSource, Place, ShardFingerprint, Source, TokenAccess};
use crate::column::{Piece, Scratch};
use crate::shard::Boundaries;
use crate::storage::{CachedArray, Store};
use crate::types::{Dtype, Result, TokenizerId};

pub(super) fn judge(listed: &ListedSource<'_>) -> Result<Vec<String>> {
    if listed.unmatched_excludes.iter().any(|name| !listed.context.options.shared_excludes.contains(name)) {
        super::check_excludes(std::slice::from_ref(listed))?;
    }
    Ok(listed.unmatched_excludes.clone())
}

#[doc(hidden)]
impl Source {
    pub fn path(&self, shard: usize) -> String {
        self.shards[shard].to_string()
    }
    pub fn tokenizer(&self) -> Option<TokenizerId> {
        super::tokenizer(self).cloned()
    }
    pub fn edges(&self) -> Option<Boundaries> {
        Documents::of(self).map(Documents::boundaries)
    }
    pub fn unmatched_excludes(&self) -> &[String] {
        &self.unmatched
    }
    pub fn place(&self, token: u64) -> Place {
        TokenAccess::of(self).place(token)
    }
    pub fn address(&self, place: Place) -> usize {
        TokenAccess::of(self).address(place)
    }
    pub fn in_place<'a>(
        &'a self,
        place: Place,
        len: usize,
        scratch: &'a Scratch,
    ) -> Option<(Dtype, impl Iterator<Item = &'a [u8]>)> {
        TokenAccess::of(self).in_place(place, len, scratch)
    }
    pub fn visit(
        &self,
        place: Place,
        len: usize,
        scratch: &mut Scratch,
        f: impl FnMut(Piece<'_>),
    ) -> Result<()> {
        TokenAccess::of(self).visit(place, len, scratch, f)
    }
    pub fn read_mask(&self, start: u64, out: &mut [u8], scratch: &mut Scratch) -> Result<()> {
        TokenAccess::of(self).read_mask(start, out, scratch)
    }
    pub fn is_cold(&self, token: u64) -> bool {
        TokenAccess::of(self).is_cold(token)
    }
    pub fn advise(&self, tokens: Range<u64>) {
        TokenAccess::of(self).advise(tokens)
    }
    pub fn advise_starts(&self, tokens: Range<u64>) {
        Documents::of(self).into_iter().for_each(|documents| documents.advise(tokens.clone()))
    }
    pub fn indexed_starts(
        &self,
        tokens: Range<u64>,
        out: &mut Vec<u64>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        Documents::of(self).map_or(Ok(()), |documents| documents.indexed_starts(tokens, out, scratch))
    }
    pub fn document_ends(&self) -> Result<Option<CachedArray>> {
        Documents::of(self).map(Documents::ends).transpose()
    }
    pub fn fingerprint(&self, tokens: Range<u64>) -> Result<Vec<ShardFingerprint>> {
        super::fingerprints(self, tokens)
    }
}

#[doc(hidden)]
impl Store {
    pub fn checked_words(
        &self,
        kind: &str,
        key: u128,
        is_sound: impl Fn(&[u64]) -> bool,
        build: impl FnOnce() -> Result<Vec<u64>>,
    ) -> Result<CachedArray> {
        self.cached_array(kind, key, is_sound, build)
    }
}
