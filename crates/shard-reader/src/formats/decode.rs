//! Decodes a file that cannot be read at an offset into a cache entry that can.
//!
//! The entry holds the tokens in the narrowest of `u16`, `i32` and `i64` that fits, the mask, the document
//! ends, and a footer of four words: the tokens' width, their count, the mask's length and the documents.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use super::Context;
use crate::cache::{self, Writer};
use crate::column::Column;
use crate::index::Index;
use crate::mask::{Mask, MaskKind};
use crate::pool::DataFile;
use crate::spec::ShardSpec;
use crate::storage::Opened;
use crate::work::percent;
use crate::{Dtype, Error, Format, Result};

/// Where a decoder puts what it finds.
pub(super) struct Sink<'a> {
    out: &'a mut Writer,
    file: &'a Opened,
    context: &'a Context<'a>,
    dtype: Dtype,
    /// The type that a token needed, if `dtype` proved too narrow.
    needed: Option<Dtype>,
    count: u64,
    narrowed: Vec<u8>,
    mask: Option<BufWriter<File>>,
    ends: Option<BufWriter<File>>,
}

impl Sink<'_> {
    fn failed(&self, cause: io::Error) -> Error {
        self.context.store.cache.error(cause)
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
        if needed.size() > self.dtype.size() {
            self.needed = Some(needed);
            return Err(Error::unusable(self.file, format!("has tokens that need {needed}")));
        }
        match self.dtype {
            Dtype::U16 => narrow::<2>(tokens, &mut self.narrowed),
            Dtype::I32 => narrow::<4>(tokens, &mut self.narrowed),
            _ => narrow::<8>(tokens, &mut self.narrowed),
        }
        self.count += tokens.len() as u64;
        self.out.write_all(&self.narrowed).map_err(|cause| self.failed(cause))
    }

    pub fn progress(&self, done: u64, total: u64) {
        self.context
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
        let footer =
            [self.dtype.width(), self.count, append(self.mask.take())?, append(self.ends.take())? / 8];
        self.out.write_all(bytemuck::bytes_of(&footer))
    }
}

/// The shard that `decode` finds in `file`, which it is asked for only if the cache lacks it.
///
/// `settings` are all that shape the result besides the file. `decode` starts again, at most twice, when
/// it meets a token that needs a wider type.
pub(super) fn cached(
    file: &Opened,
    format: Format,
    settings: impl std::fmt::Debug,
    context: &Context<'_>,
    decode: impl Fn(&mut Sink<'_>) -> Result<()>,
) -> Result<ShardSpec> {
    let key = cache::key(file.content_key(), (format, settings));
    let entry = context.store.cache.entry("tokens", key, |out| {
        let mut dtype = Dtype::U16;
        loop {
            let mut sink = Sink {
                out,
                file,
                context,
                dtype,
                needed: None,
                count: 0,
                narrowed: Vec::new(),
                mask: None,
                ends: None,
            };
            let decoded = decode(&mut sink);
            let Some(needed) = sink.needed else {
                file.check_unchanged().and(decoded)?;
                return sink.finish().map_err(|cause| sink.failed(cause));
            };
            dtype = needed;
            sink.out.restart().map_err(|cause| sink.failed(cause))?;
        }
    })?;
    let mut footer = [0u64; 4];
    entry.read_at(entry.size().saturating_sub(32), bytemuck::bytes_of_mut(&mut footer))?;
    let [width, count, mask_len, documents] = footer;
    let dtype = Dtype::of(width, width > 2).unwrap_or(Dtype::I64);
    let data = DataFile::of(&entry);
    let column = |offset, dtype| Column::flat(data.clone(), offset, dtype);
    Ok(ShardSpec {
        mask: (mask_len > 0).then(|| Mask::boxed(column(count * width, Dtype::U8), MaskKind::Flags)),
        index: (documents > 0)
            .then(|| Index::stored(column(count * width + mask_len, Dtype::U64), documents)),
        ..ShardSpec::in_file(format, &entry, column(0, dtype), count)?
    })
}
