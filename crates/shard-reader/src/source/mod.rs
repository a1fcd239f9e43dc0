//! Shards joined into one sequence of tokens.
//!
//! `open` makes a [`Source`], and this file has its public methods. `access`, `documents` and `identity` are the
//! views through which tokenfeed's other crates read it; see [`internal`](crate::internal).

mod access;
mod changes;
mod document_ends;
mod document_scan;
mod documents;
mod exclude;
mod identity;
mod join;
mod mapped;
mod masks;
mod open;
mod origins;
mod scan;
mod stored_tokenizer;
mod verify;

use std::fmt;
use std::ops::Range;

pub use access::{Place, TokenAccess};
pub use changes::FileChange;
pub use document_ends::DocumentEnds;
pub use documents::Documents;
pub use exclude::check_excludes;
pub use identity::{Identity, ShardFingerprint, Wanted, fingerprints, identify, tokenizer};
pub use masks::default_masks;
pub use open::{ListedSource, SavedSource};
pub use origins::OriginReader;
pub use stored_tokenizer::{TokenizerFiles, stored_tokenizer};
pub use verify::{Report, verify};

use crate::column::{OffsetTable, Scratch};
use crate::formats::DatasetInfo;
use crate::shard::{DefaultMasks, ShardSpec};
use crate::storage::{Location, SourceFiles, Store};
use crate::types::{Dtype, Error, Format, Result, TokenRange};

/// One shard's place in its source.
#[derive(Clone, Debug)]
pub struct ShardInfo {
    name: Box<str>,
    location: Option<Location>,
    /// Which of the inputs it came from.
    input: u32,
    start: u64,
    count: u64,
    is_excluded: bool,
}

impl ShardInfo {
    /// The file's name. If two shards of a source share one, the path below their common folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The offset of the shard's first token in the source.
    #[inline]
    pub fn start(&self) -> u64 {
        self.start
    }

    /// How many tokens the shard holds.
    #[inline]
    pub fn token_count(&self) -> u64 {
        self.count
    }

    /// Whether the shard was excluded in the middle of a run. It is then a hole: it keeps its place in the
    /// source, but cannot be read.
    #[inline]
    pub fn is_excluded(&self) -> bool {
        self.is_excluded
    }
}

/// The shard's whole path.
impl fmt::Display for ShardInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => location.fmt(f),
            None => self.name.fmt(f),
        }
    }
}

/// Shards joined into one sequence of tokens, which any number of threads may read.
///
/// Every offset counts from the start of the whole source, never from the start of [`range`](Self::range).
pub struct Source {
    specs: Vec<ShardSpec>,
    shards: Vec<ShardInfo>,
    /// Finds the shard that holds a token.
    shard_table: OffsetTable,
    mapped: mapped::MappedArrays,
    files: SourceFiles,
    store: Store,
    count: u64,
    range: Range<u64>,
    range_setting: TokenRange,
    format: Format,
    dtype: Dtype,
    row_len: Option<u64>,
    info: DatasetInfo,
    is_indexed: bool,
    has_mask: bool,
}

impl Source {
    /// The tokens in the whole source.
    #[inline]
    pub fn token_count(&self) -> u64 {
        self.count
    }

    /// The `range` option, resolved to the token.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// The shards in order, empty and excluded ones included.
    #[inline]
    pub fn shards(&self) -> &[ShardInfo] {
        &self.shards
    }

    /// The format of the first shard that has tokens.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The type of the stored tokens: the widest, if shards differ.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The width of the rows, if the source holds rows.
    pub fn row_len(&self) -> Option<u64> {
        self.row_len
    }

    /// The `eos_id` option, else the manifest's.
    pub fn eos_id(&self) -> Option<u64> {
        self.info.eos_id
    }

    /// The `bos_id` option, else the manifest's.
    pub fn bos_id(&self) -> Option<u64> {
        self.info.bos_id
    }

    /// The masks that apply without having been named.
    pub(crate) fn default_masks(&self) -> DefaultMasks {
        self.specs.iter().fold(DefaultMasks::default(), |all, spec| all.with(spec.default_masks))
    }

    /// Whether a mask says which tokens are trained on.
    #[inline]
    pub fn has_mask(&self) -> bool {
        self.has_mask
    }

    #[cold]
    fn past_the_end(&self) -> Error {
        Error::setting(
            "range",
            format!("a read reaches past the end of the source, which has {} tokens", self.count),
        )
    }

    /// The range of `len` tokens from `start`, if the source has them.
    fn check_inside(&self, start: u64, len: usize) -> Result<Range<u64>> {
        let end = start.checked_add(len as u64).filter(|&end| end <= self.count);
        end.map(|end| start..end).ok_or_else(|| self.past_the_end())
    }

    /// Each shard with tokens inside `tokens`, and the offsets of those tokens in it.
    fn parts(&self, tokens: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        let (start, end) = (tokens.start, tokens.end.min(self.count));
        let first = if start < end { TokenAccess::of(self).place(start).shard } else { self.shards.len() };
        let shards = (first..).zip(&self.shards[first..]).take_while(move |(_, shard)| shard.start < end);
        shards.filter(|(_, shard)| shard.count > 0).map(move |(index, shard)| {
            (index, start.saturating_sub(shard.start)..shard.count.min(end - shard.start))
        })
    }

    /// `tokens` in parts that each lie in one shard, and are short enough to share out among threads.
    fn scan_parts(&self, tokens: Range<u64>) -> Vec<(usize, Range<u64>)> {
        const MAX_TOKENS: u64 = 16 << 20;
        let split = |(shard, part): (usize, Range<u64>)| {
            let step = if self.specs[shard].is_hole() { part.end } else { MAX_TOKENS };
            part.clone().step_by(step as usize).map(move |start| (shard, start..part.end.min(start + step)))
        };
        self.parts(tokens).flat_map(split).collect()
    }

    /// Fills `out` with the tokens from `start` on.
    pub fn read(&self, start: u64, mut out: &mut [i64]) -> Result<()> {
        let mut scratch = Scratch::default();
        for (shard, part) in self.parts(self.check_inside(start, out.len())?) {
            let (front, rest) = out.split_at_mut((part.end - part.start) as usize);
            self.specs[shard].tokens.read(&self.files, part.start, front, &mut scratch)?;
            if self.specs[shard].tokens.dtype == Dtype::U64 {
                for (offset, _) in (part.start..).zip(&*front).filter(|&(_, &token)| token == i64::MAX) {
                    let stored = TokenAccess::of(self).huge_token(Place { shard, offset });
                    if let Some(stored) = stored.filter(|&stored| stored > i64::MAX as u64) {
                        return Err(Error::too_large(&self.shards[shard], stored, Some(offset)));
                    }
                }
            }
            out = rest;
        }
        Ok(())
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("format", &self.format)
            .field("dtype", &self.dtype)
            .field("shards", &self.shards.len())
            .field("tokens", &self.count)
            .finish_non_exhaustive()
    }
}
