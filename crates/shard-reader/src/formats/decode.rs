//! Decodes a file that cannot be read at an offset into a cache entry that can.
//!
//! The entry holds the tokens in the narrowest of `u16`, `i32` and `i64` that fits, the mask, the document
//! ends, and a footer of five `u64`: the tokens' width, their count, the mask's length, the number of documents,
//! and the set of default masks.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::sync::Arc;

use super::Context;
use crate::column::Column;
use crate::os::percent;
use crate::shard::{
    DefaultMasks, DocumentIndex, Mask, MaskEvidence, MaskKind, ShardSpec, fingerprint, wide_mask_fingerprint,
};
use crate::storage::{Cache, CacheKind, CacheWriter, DataFile, OpenFile};
use crate::types::{Dtype, Error, Format, Result};

/// Part of every key. Raise it when the same file and settings would give another entry.
const LAYOUT_VERSION: u32 = 2;

/// What decoding assumes about the part of the file that it has not seen yet. If the data proves it wrong,
/// decoding starts again with a better guess.
#[derive(Clone, Copy)]
struct Guess {
    dtype: Dtype,
    /// What to take a mask for that the user named.
    named_mask: MaskKind,
}

/// The rows of one column of a table.
#[cfg(any(feature = "arrow", feature = "parquet"))]
pub(super) struct Lists {
    /// Where each row ends in `values`.
    pub ends: Vec<usize>,
    pub values: Vec<i64>,
}

/// Where a decoder puts what it finds.
pub(super) struct Sink<'a> {
    out: &'a mut CacheWriter,
    file: &'a OpenFile,
    pub cache: &'a Cache,
    guess: Guess,
    /// Set when the data proves `guess` wrong.
    better: Option<Guess>,
    /// What a named mask has shown so far.
    evidence: MaskEvidence,
    /// The decoder sets this, if the mask is made of default ones.
    pub default_masks: DefaultMasks,
    /// Whether any token so far is not trained on.
    masks_any: bool,
    count: u64,
    narrowed: Vec<u8>,
    /// The mask and the ends wait in temporary files, since they follow all the tokens in the entry.
    mask: Option<BufWriter<File>>,
    ends: Option<BufWriter<File>>,
}

impl Sink<'_> {
    fn failed(&self, cause: io::Error) -> Error {
        self.cache.error(cause)
    }

    /// The error that makes the decoder return, so that it can run again. No user sees it.
    fn start_again(&mut self, better: Guess) -> Error {
        self.better = Some(better);
        Error::unusable(self.file, "must be decoded again")
    }

    pub fn tokens(&mut self, tokens: &[i64]) -> Result<()> {
        fn narrow<const N: usize>(tokens: &[i64], out: &mut Vec<u8>) {
            out.resize(tokens.len() * N, 0);
            for (stored, token) in out.as_chunks_mut::<N>().0.iter_mut().zip(tokens) {
                stored.copy_from_slice(&token.to_le_bytes()[..N]);
            }
        }
        let (signs, bits) = tokens
            .iter()
            .fold((0, 0), |(signs, bits), &token| (signs | token, bits | (token ^ (token >> 63))));
        let needed = match bits {
            ..=0xffff if signs >= 0 => Dtype::U16,
            ..=0x7fff_ffff => Dtype::I32,
            _ => Dtype::I64,
        };
        if needed.size() > self.guess.dtype.size() {
            return Err(self.start_again(Guess { dtype: needed, ..self.guess }));
        }
        match self.guess.dtype {
            Dtype::U16 => narrow::<2>(tokens, &mut self.narrowed),
            Dtype::I32 => narrow::<4>(tokens, &mut self.narrowed),
            _ => narrow::<8>(tokens, &mut self.narrowed),
        }
        self.count += tokens.len() as u64;
        self.out.write_all(&self.narrowed).map_err(|cause| self.failed(cause))
    }

    /// The mask of `ids`, which are given to [`tokens`](Self::tokens) next. Each column has a value for each id.
    pub fn mask<'v>(
        &mut self,
        path: impl Display,
        columns: impl IntoIterator<Item = (MaskKind, &'v [i64])>,
        ids: &[i64],
    ) -> Result<()> {
        self.narrowed.clear();
        self.narrowed.resize(ids.len(), 1);
        for (mut kind, values) in columns {
            if kind == MaskKind::NAMED {
                self.evidence.observe(values, ids);
                if self.evidence.is_conclusive() {
                    self.check_mask_guess()?;
                }
                kind = self.guess.named_mask;
            }
            kind.apply(values, ids, self.count, &mut self.narrowed)
                .map_err(|problem| Error::unusable(&path, problem))?;
        }
        self.masks_any |= self.narrowed.contains(&0);
        spill(&mut self.mask, &self.narrowed, self.cache)
    }

    fn check_mask_guess(&mut self) -> Result<()> {
        let named_mask = MaskKind::NAMED.given(self.evidence);
        if named_mask == self.guess.named_mask {
            return Ok(());
        }
        Err(self.start_again(Guess { named_mask, ..self.guess }))
    }

    /// Ends a document after that many of the tokens that are given next.
    pub fn end_document_after(&mut self, tokens: u64) -> Result<()> {
        spill(&mut self.ends, &(self.count + tokens).to_le_bytes(), self.cache)
    }

    /// Rows of ids, with their masks, and the `lengths` of their documents if they are packed.
    #[cfg(any(feature = "arrow", feature = "parquet"))]
    pub fn lists(
        &mut self,
        ids: &Lists,
        masks: &[(MaskKind, Lists)],
        lengths: Option<Lists>,
        are_documents: bool,
    ) -> Result<()> {
        let Lists { ends, values: ids } = ids;
        for (_, mask) in masks {
            if let Some(row) = mask.ends.iter().zip(ends).position(|(mask, ids)| mask != ids) {
                let start = row.checked_sub(1).map_or(0, |before| ends[before]);
                let problem = super::columns::uneven(mask.ends[row] - start, ends[row] - start);
                return Err(Error::unusable(self.file, format!("a row {problem}")));
            }
        }
        if !masks.is_empty() {
            self.mask(self.file, masks.iter().map(|(kind, mask)| (*kind, &mask.values[..])), ids)?;
        }
        if let Some(lengths) = lengths {
            let (mut start, mut first_length) = (0, 0);
            for (&end, &last_length) in ends.iter().zip(&lengths.ends) {
                let refuse = |problem| {
                    Error::unusable(self.file, format!("a row {problem}; correct or remove that column"))
                };
                let in_row = super::packed_rows::document_ends(
                    &lengths.values[first_length..last_length],
                    end - start,
                );
                in_row.map_err(refuse)?.try_for_each(|end| self.end_document_after(start as u64 + end))?;
                (start, first_length) = (end, last_length);
            }
        } else if are_documents {
            let ends: Vec<u64> = ends.iter().map(|&end| self.count + end as u64).collect();
            spill(&mut self.ends, bytemuck::cast_slice(&ends), self.cache)?;
        }
        self.tokens(ids)
    }

    pub fn progress(&self, done: u64, total: u64) {
        self.cache
            .progress
            .report(|| format!("decoding {} into the cache: {}%", self.file, percent(done, total)));
    }

    fn finish(&mut self) -> io::Result<()> {
        let mut append = |part: Option<BufWriter<File>>| {
            let Some(part) = part else { return Ok(0) };
            let mut file = part.into_inner()?;
            file.rewind()?;
            io::copy(&mut file, self.out)
        };
        let is_needless = self.default_masks.are_optional() && !self.masks_any;
        let mask_len = append(self.mask.take().filter(|_| !is_needless))?;
        let documents = append(self.ends.take())? / 8;
        let footer = [self.guess.dtype.width(), self.count, mask_len, documents, self.default_masks.0.into()];
        self.out.write_all(bytemuck::bytes_of(&footer))
    }
}

/// Refuses a `u64` that no `i64` can hold. After decoding, its true value could no longer be shown.
pub(super) fn check_fits(file: &OpenFile, dtype: Dtype, bytes: &[u8]) -> Result<()> {
    dtype.first_too_large(bytes).map_or(Ok(()), |token| Err(Error::too_large(file, token, None)))
}

/// Sets bytes aside until the tokens are all written.
fn spill(part: &mut Option<BufWriter<File>>, bytes: &[u8], cache: &Cache) -> Result<()> {
    let part = match part {
        Some(part) => part,
        none => none.insert(BufWriter::new(cache.temporary_file().map_err(|cause| cache.error(cause))?)),
    };
    part.write_all(bytes).map_err(|cause| cache.error(cause))
}

/// The shard that `decode` finds in `file`. It is called whenever the cache lacks what a read needs, which may be
/// never, or long after this has returned.
///
/// `settings` are all that shape the result besides the file.
pub(super) fn cached(
    file: &OpenFile,
    format: Format,
    settings: impl std::fmt::Debug,
    context: &Context<'_>,
    decode: impl Fn(&Arc<OpenFile>, &mut Sink<'_>) -> Result<()> + Send + Sync + 'static,
) -> Result<ShardSpec> {
    let entry = context.store.cache.decoded(
        CacheKind::Tokens,
        file,
        (LAYOUT_VERSION, format, settings),
        |entry| footer(entry).is_ok(),
        move |file, out, cache| write_entry(&file, out, cache, |sink| decode(&file, sink)),
    )?;
    let [width, count, mask_len, documents, default_masks] = footer(&entry)?;
    let dtype = Dtype::of(width, width > 2).unwrap_or(Dtype::I64);
    if mask_len > 0 {
        // A checkpoint needs these. Reading them now puts them into the summary, before the entry may be evicted.
        let read = |at, out: &mut [u8]| entry.read_at(count * width + at, out);
        fingerprint(0..count, read).and(wide_mask_fingerprint(0..count, read))?;
    }
    let data = DataFile::of(&entry);
    let column = |offset, dtype| Column::flat(data.clone(), offset, dtype);
    Ok(ShardSpec {
        mask: (mask_len > 0).then(|| Mask::boxed(column(count * width, Dtype::U8), MaskKind::Flags)),
        default_masks: DefaultMasks(default_masks as u8),
        index: (documents > 0)
            .then(|| DocumentIndex::stored(column(count * width + mask_len, Dtype::U64), documents)),
        ..ShardSpec::in_file(format, &entry, column(0, dtype), count)?
    })
}

/// `decode` starts again, at most three times, when a token needs a wider type or a named mask turns out to hold
/// labels.
fn write_entry(
    file: &OpenFile,
    out: &mut CacheWriter,
    cache: &Cache,
    decode: impl Fn(&mut Sink<'_>) -> Result<()>,
) -> Result<()> {
    let mut guess = Guess { dtype: Dtype::U16, named_mask: MaskKind::NAMED };
    loop {
        let mut sink = Sink {
            out,
            file,
            cache,
            guess,
            better: None,
            evidence: MaskEvidence::default(),
            default_masks: DefaultMasks::default(),
            masks_any: false,
            count: 0,
            narrowed: Vec::new(),
            mask: None,
            ends: None,
        };
        let decoded = decode(&mut sink).and_then(|()| sink.check_mask_guess());
        let Some(better) = sink.better else {
            file.check_unchanged().and(decoded)?;
            return sink.finish().map_err(|cause| sink.failed(cause));
        };
        guess = better;
        sink.out.restart().map_err(|cause| sink.failed(cause))?;
    }
}

/// An entry's footer, which must describe the rest.
fn footer(entry: &OpenFile) -> Result<[u64; 5]> {
    let (mut footer, size) = ([0u64; 5], entry.size().saturating_sub(40));
    entry.read_at(size, bytemuck::bytes_of_mut(&mut footer))?;
    let [width, count, mask_len, documents, default_masks] = footer.map(u128::from);
    let is_sound = matches!(width, 2 | 4 | 8)
        && default_masks <= DefaultMasks::COLUMNS.0.into()
        && (mask_len == 0 || mask_len == count)
        && count * width + mask_len + 8 * documents == size.into();
    let problem = "its decoded copy in the cache is damaged; run `tokenfeed cache prune --all`";
    is_sound.then_some(footer).ok_or_else(|| Error::unusable(entry, problem))
}
