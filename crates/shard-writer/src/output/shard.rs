//! The files of one shard while it is written: tokens, document ends, mask and origins.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::ops::BitOr;
use std::path::Path;

use crossbeam_channel::Sender;
use shard_reader::Dtype;
use shard_reader::internal::FINGERPRINTED_WHOLE;
use shard_reader::manifest::{FileEntry, IndexEntry, MaskEntry, ShardEntry, ShardFormat};

use super::file::ChecksummedFile;
use super::origins::OriginWriter;
use super::{Task, headers};
use crate::error::{Result, Writing};
use crate::recipe::Recipe;
use crate::record::RecordOrigin;

/// A token as a tokenizer or a source of ids gives it.
pub(crate) trait Token: Copy + Default + BitOr<Output = Self> + Into<i64> {}
impl Token for u32 {}
impl Token for i64 {}

/// A token outside the output type.
pub(super) struct DoesNotFit(pub i64);

pub(super) struct ShardFiles<'a> {
    recipe: &'a Recipe,
    tokens: ChecksummedFile,
    ends: Option<ChecksummedFile>,
    mask: Option<ChecksummedFile>,
    origins: Option<OriginWriter>,
    documents: u64,
    /// Where the last document ended.
    last_end: u64,
    /// Whether any token so far is not trained on.
    masks_any: bool,
}

impl<'a> ShardFiles<'a> {
    pub fn create(recipe: &'a Recipe, folder: &Path, number: u64, syncer: Sender<Task>) -> Result<Self> {
        // No staged name looks like a shard's, whatever glob a user tries.
        let create = |kind: &str, skip| {
            ChecksummedFile::create(folder.join(format!("{number:05}.{kind}.tmp")), skip, &syncer)
        };
        Ok(Self {
            recipe,
            tokens: create("tokens", recipe.shard_format.header_bytes())?,
            ends: recipe.indexed.then(|| create("ends", 0)).transpose()?,
            mask: recipe.masked.then(|| create("mask", 0)).transpose()?,
            origins: recipe.has_origins.then(|| create("origins", 0)).transpose()?.map(OriginWriter::new),
            documents: 0,
            last_end: 0,
            masks_any: false,
        })
    }

    pub fn push<T: Token>(&mut self, tokens: &[T], flags: &[u8]) -> Result<Result<(), DoesNotFit>> {
        if let Err(error) = narrow(tokens, self.recipe.dtype, &mut self.tokens.buffer) {
            return Ok(Err(error));
        }
        self.tokens.flush_if_full()?;
        if let Some(mask) = &mut self.mask {
            self.masks_any |= flags.contains(&0);
            mask.buffer.extend_from_slice(flags);
            mask.buffer.extend(std::iter::repeat_n(1, tokens.len() - flags.len()));
            mask.flush_if_full()?;
        }
        Ok(Ok(()))
    }

    pub fn end_document(&mut self, end: u64, origin: RecordOrigin) -> Result<()> {
        self.last_end = end;
        if let Some(origins) = &mut self.origins {
            origins.push(origin)?;
        }
        let Some(ends) = &mut self.ends else { return Ok(()) };
        self.documents += 1;
        ends.buffer.extend_from_slice(&end.to_le_bytes());
        ends.flush_if_full()
    }

    /// `unfinished` is the origin of any tokens after the last document's end.
    pub fn finish(mut self, count: u64, unfinished: &RecordOrigin) -> Result<ShardEntry> {
        if let Some(origins) = self.origins.as_mut().filter(|_| count > self.last_end) {
            origins.push(unfinished.clone())?;
        }
        let (recipe, documents) = (self.recipe, self.documents);
        for file in [Some(&mut self.tokens), self.ends.as_mut(), self.mask.as_mut()].into_iter().flatten() {
            file.flush().writing(&file.path)?;
        }
        let header = headers::header(recipe, count);
        let tokens = &mut self.tokens;
        tokens.file.rewind().and_then(|()| tokens.file.write_all(&header)).writing(&tokens.path)?;
        let [fingerprint, wide] = tokens.fingerprints(header.len() as u64, Some(recipe.dtype), count)?;
        let is_long = count > FINGERPRINTED_WHOLE;
        let is_megatron = recipe.shard_format == ShardFormat::Megatron;
        let megatron_index = is_megatron.then(|| self.write_megatron_index(count)).transpose()?.map(Box::new);
        let index = self.ends.map(ChecksummedFile::close).transpose()?;
        let mask = match self.mask.filter(|_| self.masks_any || !recipe.mask_is_optional) {
            Some(mut mask) => Some((mask.fingerprints(0, None, count)?, mask.close()?)),
            None => None,
        };
        let (file, checksum) = self.tokens.close()?;
        Ok(ShardEntry {
            file,
            tokens: count,
            checksum,
            fingerprint,
            wide_fingerprint: is_long.then_some(wide),
            index: index.map(|(file, checksum)| IndexEntry { file, documents, checksum }),
            mask: mask.map(|([fingerprint, wide], (file, checksum))| {
                Box::new(MaskEntry { file, checksum, fingerprint, wide_fingerprint: is_long.then_some(wide) })
            }),
            megatron_index,
            origins: self.origins.map(OriginWriter::finish).transpose()?.map(Box::new),
        })
    }

    fn write_megatron_index(&self, count: u64) -> Result<FileEntry> {
        let path = self.tokens.path.with_extension("idx.tmp");
        let ends = || -> io::Result<Box<dyn Iterator<Item = io::Result<u64>>>> {
            let Some(ends) = &self.ends else {
                // Each row is a document, and tokens with no boundaries are one.
                let step = self.recipe.row_len.unwrap_or(count).max(1);
                return Ok(Box::new((1..=count / step).map(move |row| Ok(row * step))));
            };
            let mut reader = BufReader::new(File::open(&ends.path)?);
            Ok(Box::new((0..self.documents).map(move |_| {
                let mut end = [0; 8];
                reader.read_exact(&mut end).map(|()| u64::from_le_bytes(end))
            })))
        };
        let mut out = ChecksummedFile::create(path.clone(), 0, &self.tokens.syncer)?;
        let written =
            headers::write_megatron_index(&mut out, self.recipe.dtype, ends).and_then(|()| out.flush());
        let bytes = written.and_then(|()| out.file.stream_position()).writing(&path)?;
        out.close().map(|(file, checksum)| FileEntry { file, bytes, checksum })
    }
}

/// Appends tokens as little-endian `dtype`.
fn narrow<T: Token>(tokens: &[T], dtype: Dtype, out: &mut Vec<u8>) -> Result<(), DoesNotFit> {
    fn run<T: Token, const WIDTH: usize>(tokens: &[T], out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + tokens.len() * WIDTH, 0);
        for (bytes, &token) in out[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(tokens) {
            bytes.copy_from_slice(&token.into().to_le_bytes()[..WIDTH]);
        }
    }
    let range = dtype.value_range();
    // If the bits of all the tokens together fit, each token does. That pass vectorises, and the search does not.
    let bits = tokens.iter().fold(T::default(), |bits, &token| bits | token).into();
    if !(0..=*range.end()).contains(&bits)
        && let Some(token) = tokens.iter().map(|&token| token.into()).find(|token| !range.contains(token))
    {
        return Err(DoesNotFit(token));
    }
    match dtype.size() {
        1 => run::<T, 1>(tokens, out),
        2 => run::<T, 2>(tokens, out),
        4 => run::<T, 4>(tokens, out),
        _ => run::<T, 8>(tokens, out),
    }
    Ok(())
}
