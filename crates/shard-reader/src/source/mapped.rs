//! Tables that lead from a shard's number straight to its mapped bytes.
//!
//! Under a shuffle each row is in another shard. Reaching its map through the shard's description follows several
//! pointers, and with thousands of shards each of them misses the CPU's cache. An entry here has 32 bytes, and is set
//! the first time that its file is found mapped. Arrays that are not back to back in a map never get one.

use std::sync::OnceLock;

use super::Source;
use crate::os::MappedSlice;
use crate::shard::{DocumentIndex, MaskColumn, ShardSpec};
use crate::types::Dtype;

/// An entry for each shard, or none at all if no shard has such an array.
type Table = Box<[OnceLock<MappedSlice>]>;

pub(super) struct MappedArrays {
    /// The type of all the tokens in `tokens`.
    pub dtype: Dtype,
    tokens: Table,
    flags: Table,
    ends: Table,
}

impl MappedArrays {
    pub fn new(specs: &[ShardSpec]) -> Self {
        let table = |has_array: fn(&ShardSpec) -> bool| {
            let len = if specs.iter().any(has_array) { specs.len() } else { 0 };
            std::iter::repeat_with(OnceLock::new).take(len).collect()
        };
        let first = specs.iter().find(|spec| spec.count > 0 && !spec.is_hole());
        Self {
            dtype: first.map_or(Dtype::U16, |spec| spec.tokens.dtype),
            tokens: table(|spec| spec.tokens.flat_file().is_some()),
            flags: table(|spec| spec.mask.is_some()),
            ends: table(|spec| spec.index.is_some()),
        }
    }
}

#[inline(always)]
fn entry(table: &Table, shard: usize, find: impl FnOnce() -> Option<MappedSlice>) -> Option<&[u8]> {
    #[cold]
    fn set(
        entry: &OnceLock<MappedSlice>,
        find: impl FnOnce() -> Option<MappedSlice>,
    ) -> Option<&MappedSlice> {
        find().map(|found| entry.get_or_init(|| found))
    }
    let entry = table.get(shard)?;
    entry.get().or_else(|| set(entry, find)).map(MappedSlice::bytes)
}

impl Source {
    /// A shard's tokens, in the type [`MappedArrays::dtype`].
    #[inline(always)]
    pub(super) fn mapped_tokens(&self, shard: usize) -> Option<&[u8]> {
        entry(&self.mapped.tokens, shard, || {
            let ShardSpec { tokens, count, .. } = &self.specs[shard];
            (tokens.dtype == self.mapped.dtype).then(|| tokens.mapped_slice(*count))?
        })
    }

    /// A shard's mask, if it is one byte for each token, in which 0 and 1 are flags.
    #[inline(always)]
    pub(super) fn mapped_flags(&self, shard: usize) -> Option<&[u8]> {
        entry(&self.mapped.flags, shard, || {
            let spec = &self.specs[shard];
            let [column @ MaskColumn { values, .. }] = &spec.mask.as_ref()?.columns[..] else { return None };
            column.has_byte_flags().then(|| values.mapped_slice(spec.count))?
        })
    }

    /// The ends of a shard's documents, if they are stored as they are, in 8 bytes each.
    #[inline(always)]
    pub(super) fn mapped_ends(&self, shard: usize) -> Option<&[[u8; 8]]> {
        let bytes = entry(&self.mapped.ends, shard, || match self.specs[shard].index.as_deref()? {
            DocumentIndex::Stored { values, documents, rule: None } if values.dtype.size() == 8 => {
                values.mapped_slice(*documents)
            }
            _ => None,
        });
        Some(bytes?.as_chunks().0)
    }
}
