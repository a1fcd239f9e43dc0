//! Shards joined into one run of tokens.

mod documents;
mod open;
mod scan;
mod verify;

use std::fmt;
use std::ops::Range;

pub use verify::{Report, verify};

use crate::column::{Piece, Scratch};
use crate::pool::Files;
use crate::runs::Runs;
use crate::spec::ShardSpec;
use crate::storage::Location;
use crate::{Dtype, Error, Format, Result, Store};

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

    /// Whether the shard is a hole: it keeps its place, but cannot be read.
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

/// Where a source's document edges come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edges {
    /// The format's own index.
    Index,
    /// A document ends with a run of this token.
    Eos(u64),
    /// A document begins with this token.
    Bos(u64),
}

/// What identifies the part of one shard that lies inside a range, whatever its format or name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShardPrint {
    /// The index in [`Source::shards`].
    pub shard: usize,
    /// Where the part starts in the shard.
    pub offset: u64,
    /// How many tokens the part has.
    pub tokens: u64,
    /// The xxh3-64 of the part's first, middle and last 64 tokens as little-endian `i64`; 0 for a hole.
    pub hash: u64,
    /// The same of their mask, at one byte a token.
    pub mask_hash: Option<u64>,
}

/// Where a token lies, so that the search for its shard is made once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The index in [`Source::shards`].
    pub shard: usize,
    /// Tokens from the shard's start.
    pub offset: u64,
}

/// The tokenizer that a manifest names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenizerId {
    /// What the user called it.
    pub name: String,
    /// A digest of its definition, equal for equal tokenizers.
    pub digest: String,
}

/// Shards joined into one run of tokens, which any number of threads may read.
///
/// Every offset counts from the start of the whole run, never from the start of [`range`](Self::range).
pub struct Source {
    specs: Vec<ShardSpec>,
    shards: Vec<ShardInfo>,
    runs: Runs,
    files: Files,
    store: Store,
    count: u64,
    range: Range<u64>,
    format: Format,
    dtype: Dtype,
    row_len: Option<u64>,
    facts: crate::formats::Facts,
    is_indexed: bool,
    has_mask: bool,
}

impl Source {
    /// The tokens in the whole run.
    #[inline]
    pub fn token_count(&self) -> u64 {
        self.count
    }

    /// The `range` option, resolved to the token.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// The shards in order, empty ones and holes included.
    #[inline]
    pub fn shards(&self) -> &[ShardInfo] {
        &self.shards
    }

    /// A shard's whole path, for errors.
    #[doc(hidden)]
    pub fn path(&self, shard: usize) -> String {
        self.shards[shard].to_string()
    }

    /// The format of the first shard that has tokens.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The type of the stored tokens: the widest, if shards differ.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The width of the rows, if the source holds rows. Every shard then holds whole ones.
    pub fn row_len(&self) -> Option<u64> {
        self.row_len
    }

    /// The tokenizer, if a manifest names one.
    #[doc(hidden)]
    pub fn tokenizer(&self) -> Option<TokenizerId> {
        self.facts.tokenizer.clone()
    }

    /// The `eos_id` option, else the manifest's.
    pub fn eos_id(&self) -> Option<u64> {
        self.facts.eos_id
    }

    /// The `bos_id` option, else the manifest's.
    pub fn bos_id(&self) -> Option<u64> {
        self.facts.bos_id
    }

    /// Where document edges come from: an index, else `eos_id`, else `bos_id`.
    #[doc(hidden)]
    pub fn edges(&self) -> Option<Edges> {
        let index = self.is_indexed.then_some(Edges::Index);
        index.or(self.eos_id().map(Edges::Eos)).or(self.bos_id().map(Edges::Bos))
    }

    /// Those of [`SourceOptions::shared_excludes`](crate::SourceOptions) that name none of its shards.
    #[doc(hidden)]
    pub fn unmatched_excludes(&self) -> &[String] {
        &self.facts.unmatched
    }

    /// Whether a mask says which tokens are trained on.
    #[inline]
    pub fn has_mask(&self) -> bool {
        self.has_mask
    }

    /// Finds a token, in constant time on average. The answer is never an empty shard.
    ///
    /// # Panics
    /// If `token` is not below [`token_count`](Self::token_count).
    #[inline]
    #[doc(hidden)]
    pub fn place(&self, token: u64) -> Place {
        assert!(token < self.count, "the token lies past the end of the source");
        let run = self.runs.find(token);
        Place { shard: run.value as usize, offset: token - run.start }
    }

    /// The address of that token if it is mapped now or in memory, else 0. Good only as a prefetch hint.
    #[inline]
    #[doc(hidden)]
    pub fn address(&self, place: Place) -> usize {
        let spec = self.specs.get(place.shard).filter(|spec| place.offset < spec.count);
        spec.map_or(0, |spec| spec.tokens.address(place.offset))
    }

    /// The type and the bytes of `len` tokens from `place`, record by record, if they lie in one shard that
    /// is in memory or mapped. Otherwise they have to be [visited](Self::visit).
    #[inline(always)]
    #[doc(hidden)]
    pub fn in_place<'a>(
        &'a self,
        place: Place,
        len: usize,
        scratch: &'a Scratch,
    ) -> Option<(Dtype, impl Iterator<Item = &'a [u8]>)> {
        let spec =
            self.specs.get(place.shard).filter(|spec| len > 0 && place.offset + len as u64 <= spec.count)?;
        Some((spec.tokens.dtype, spec.tokens.in_place(&self.files, place.offset, len, scratch)?))
    }

    /// Calls `f` with consecutive pieces that cover `len` tokens from `place`, across shards and records.
    ///
    /// Contiguous tokens come as one piece, and a hole is an error. While all the files of the [`Store`]
    /// fit `max_open_shards`, reading a mapped one takes no lock and allocates nothing.
    #[inline]
    #[doc(hidden)]
    pub fn visit(
        &self,
        place: Place,
        len: usize,
        scratch: &mut Scratch,
        mut f: impl FnMut(Piece<'_>),
    ) -> Result<()> {
        let (Place { mut shard, mut offset }, mut left) = (place, len as u64);
        while left > 0 {
            let Some(spec) = self.specs.get(shard) else { return Err(self.past_the_end()) };
            let count = spec.count.saturating_sub(offset).min(left);
            if count > 0 {
                spec.tokens.visit(&self.files, offset, count as usize, scratch, &mut f)?;
            }
            (shard, offset, left) = (shard + 1, offset.saturating_sub(spec.count), left - count);
        }
        Ok(())
    }

    #[cold]
    fn past_the_end(&self) -> Error {
        Error::setting(
            "range",
            format!("a read reaches past the end of the source, which has {} tokens", self.count),
        )
    }

    fn check_inside(&self, start: u64, len: usize) -> Result<Range<u64>> {
        let end = start.checked_add(len as u64).filter(|&end| end <= self.count);
        end.map(|end| start..end).ok_or_else(|| self.past_the_end())
    }

    /// Each shard with tokens inside `tokens`, and the offsets of those tokens in it.
    fn parts(&self, tokens: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        let (start, end) = (tokens.start, tokens.end.min(self.count));
        let first = if start < end { self.place(start).shard } else { self.shards.len() };
        let shards = (first..).zip(&self.shards[first..]).take_while(move |(_, shard)| shard.start < end);
        shards.filter(|(_, shard)| shard.count > 0).map(move |(index, shard)| {
            (index, start.saturating_sub(shard.start)..shard.count.min(end - shard.start))
        })
    }

    /// Fills `out` with the tokens from `start` on.
    pub fn read(&self, start: u64, mut out: &mut [i64]) -> Result<()> {
        let mut scratch = Scratch::default();
        for (shard, part) in self.parts(self.check_inside(start, out.len())?) {
            let (front, rest) = out.split_at_mut((part.end - part.start) as usize);
            self.specs[shard].tokens.read(&self.files, part.start, front, &mut scratch)?;
            out = rest;
        }
        Ok(())
    }

    /// Fills `out` with a flag for each token from `start` on: 1 if it is trained on, else 0.
    #[doc(hidden)]
    pub fn read_mask(&self, start: u64, mut out: &mut [u8], scratch: &mut Scratch) -> Result<()> {
        for (shard, part) in self.parts(self.check_inside(start, out.len())?) {
            let (front, rest) = out.split_at_mut((part.end - part.start) as usize);
            self.read_shard_mask(shard, part.start, front, scratch)?;
            out = rest;
        }
        Ok(())
    }

    fn read_shard_mask(&self, shard: usize, at: u64, out: &mut [u8], scratch: &mut Scratch) -> Result<()> {
        let (spec, files, len) = (&self.specs[shard], &self.files, out.len());
        let Some(mask) = &spec.mask else {
            out.fill(1);
            return if spec.is_hole() { Err(Error::Excluded { path: self.path(shard) }) } else { Ok(()) };
        };
        if !mask.kind.needs_ids() && mask.values.dtype == Dtype::U8 {
            let mut done = 0;
            mask.values.visit(files, at, len, scratch, &mut |piece| {
                out[done..][..piece.bytes.len()].copy_from_slice(piece.bytes);
                done += piece.bytes.len();
            })?;
            // Anything but zeros and ones takes the long way, to its error.
            if out.iter().fold(0, |all, flag| all | flag) <= 1 {
                return Ok(());
            }
        }
        let (mut values, mut ids) = (std::mem::take(&mut scratch.labels), std::mem::take(&mut scratch.ids));
        values.resize(len, 0);
        ids.resize(if mask.kind.needs_ids() { len } else { 0 }, 0);
        mask.values.read(files, at, &mut values, scratch)?;
        if mask.kind.needs_ids() {
            spec.tokens.read(files, at, &mut ids, scratch)?;
        }
        let result = mask.kind.flags(&self.shards[shard], at, &values, &ids, out);
        (scratch.labels, scratch.ids) = (values, ids);
        result
    }

    /// Whether reading that token would wait for a disk or a network.
    #[doc(hidden)]
    pub fn is_cold(&self, token: u64) -> bool {
        let mut parts = self.parts(token..token.saturating_add(1));
        parts.any(|(shard, part)| self.specs[shard].tokens.is_cold(&self.files, part.start))
    }

    /// Starts fetching exactly these tokens and their mask, without waiting. Ignores holes and errors.
    #[doc(hidden)]
    pub fn advise(&self, tokens: Range<u64>) {
        for (shard, part) in self.parts(tokens) {
            let spec = &self.specs[shard];
            spec.tokens.advise(&self.files, part.clone());
            if let Some(mask) = &spec.mask {
                mask.values.advise(&self.files, part);
            }
        }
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
