//! The description of one shard that every format produces. Making one need not touch a file.

use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::column::{Backing, Column};
use crate::index::Index;
use crate::mask::{Mask, MaskKind};
use crate::pool::DataFile;
use crate::storage::Opened;
use crate::{Dtype, Format, Result, Shard, Tokens};

/// The stored token that pads its own place.
pub(crate) const PADDING: i64 = -100;

/// A check that only `verify` has time for, such as a checksum of the whole file.
pub(crate) type Audit = Box<dyn Fn(&ShardSpec) -> Result<()> + Send + Sync>;

pub(crate) struct ShardSpec {
    pub tokens: Column,
    pub count: u64,
    pub format: Format,
    /// The type that the file states. A decoded copy may store a narrower one.
    pub dtype: Dtype,
    pub row_len: Option<u64>,
    pub index: Option<Box<Index>>,
    pub mask: Option<Box<Mask>>,
    /// The [`print`] of all the tokens, where it is known already.
    pub print: Option<u64>,
    pub audit: Option<Audit>,
}

impl ShardSpec {
    pub fn new(format: Format, tokens: Column, count: u64) -> Self {
        Self {
            dtype: tokens.dtype,
            tokens,
            count,
            format,
            row_len: None,
            index: None,
            mask: None,
            print: None,
            audit: None,
        }
    }

    /// A shard in a file that is open now, which makes this the cheap moment to take its print.
    pub fn in_file(format: Format, file: &Opened, tokens: Column, count: u64) -> Result<Self> {
        let print = print(0..count, |at, out| tokens.read_from(file, at, out))?;
        Ok(Self { print: Some(print), ..Self::new(format, tokens, count) })
    }

    /// `count` tokens back to back from byte `offset` on.
    pub fn flat(format: Format, file: &Opened, offset: u64, dtype: Dtype, count: u64) -> Result<Self> {
        file.check_holds(offset, count.saturating_mul(dtype.width()))?;
        Self::in_file(format, file, Column::flat(DataFile::of(file), offset, dtype), count)
    }

    pub fn memory(tokens: &Tokens) -> Self {
        Self {
            row_len: tokens.row_len,
            ..Self::new(Format::Memory, Column::memory(tokens.clone()), tokens.count())
        }
    }

    pub fn custom(shard: &Arc<dyn Shard>) -> Self {
        let column = |shard| Column::new(Backing::Custom(shard), Dtype::I64);
        let mask = || Mask::boxed(column(Arc::new(CustomMask(shard.clone()))), MaskKind::Flags);
        Self {
            row_len: shard.row_len(),
            index: shard
                .document_ends()
                .map(|ends| Index::stored(Column::memory(ends.to_vec().into()), ends.len() as u64)),
            mask: shard.has_mask().then(mask),
            ..Self::new(Format::Custom, column(shard.clone()), shard.token_count())
        }
    }

    pub fn hole(path: &str, count: u64) -> Self {
        Self::new(Format::Raw, Column::new(Backing::Hole(path.into()), Dtype::U8), count)
    }

    pub fn is_hole(&self) -> bool {
        matches!(self.tokens.backing, Backing::Hole(_))
    }

    /// How many files reading this shard may keep open.
    pub fn file_count(&self) -> usize {
        let tokens = self.tokens.file();
        let is_other = |file: &Arc<DataFile>| tokens.is_none_or(|tokens| !Arc::ptr_eq(tokens, file));
        let mask = self.mask.as_ref().and_then(|mask| mask.values.file()).is_some_and(is_other);
        let index = self.index.as_ref().and_then(|index| index.file()).is_some_and(is_other);
        usize::from(tokens.is_some()) + usize::from(mask) + usize::from(index)
    }
}

/// A user's mask, as a column.
struct CustomMask(Arc<dyn Shard>);

impl Shard for CustomMask {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn token_count(&self) -> u64 {
        self.0.token_count()
    }

    fn read(&self, offset: u64, out: &mut [i64]) -> std::io::Result<()> {
        let mut flags = [0; 1024];
        for (at, out) in (offset..).step_by(flags.len()).zip(out.chunks_mut(flags.len())) {
            self.0.read_mask(at, &mut flags[..out.len()])?;
            Dtype::U8.widen(&flags, out);
        }
        Ok(())
    }
}

/// The first, middle and last 64 values of `part`. In a shorter part, each of the three is all of it.
pub(crate) fn probe<T: Clone + Default>(
    part: Range<u64>,
    mut read: impl FnMut(u64, &mut [T]) -> Result<()>,
) -> Result<Vec<T>> {
    let len = (part.end - part.start).min(64);
    let slack = part.end - part.start - len;
    let mut values = vec![T::default(); 3 * len as usize];
    for (skip, out) in [0, slack / 2, slack].into_iter().zip(values.chunks_mut(len.max(1) as usize)) {
        read(part.start + skip, out)?;
    }
    Ok(values)
}

/// The xxh3-64 of a [`probe`], as little-endian bytes: `i64` for tokens, `u8` for a mask's flags.
///
/// Checkpoints and manifests store it. Changing it is a format change.
pub(crate) fn print<T: bytemuck::Pod + Default>(
    part: Range<u64>,
    read: impl FnMut(u64, &mut [T]) -> Result<()>,
) -> Result<u64> {
    Ok(xxh3_64(bytemuck::cast_slice(&probe(part, read)?)))
}
