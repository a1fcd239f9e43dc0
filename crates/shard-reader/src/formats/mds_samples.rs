//! Finds one column's integers in each sample of an MDS shard.

use std::sync::Arc;

use super::framed::Frame;
use super::{Context, stream};
use crate::column::{OffsetTable, records_fit};
use crate::storage::{CachedArray, OpenFile, cache_key};
use crate::types::{Dtype, Error, Result};

/// The table of a shard of this size or more is kept in the cache. A smaller one is made each time.
const CACHED_FROM: u64 = 1 << 20;
/// A type byte, a shape byte, and up to 63 dimensions.
const MAX_ARRAY_HEADER: u64 = 2 + 63 * 8;

/// How a column's values hold integers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Encoding {
    /// `bytes`: bare integers, of a type that nothing records.
    Bytes,
    /// `ndarray:TYPE:SHAPE`: bare integers, always this many.
    Row(Dtype, u64),
    /// `ndarray:TYPE` or `ndarray`: a header with the shape, and with the type if that is not given here, and
    /// then the integers.
    Array(Option<Dtype>),
}

impl Encoding {
    pub fn parse(text: &str) -> Option<Self> {
        match text.split(':').collect::<Vec<_>>()[..] {
            ["bytes"] => Some(Self::Bytes),
            ["ndarray"] => Some(Self::Array(None)),
            ["ndarray", dtype] => Some(Self::Array(Some(dtype.parse().ok()?))),
            ["ndarray", dtype, shape] => {
                let len = shape
                    .split(',')
                    .try_fold(1u64, |len, size| len.checked_mul(size.trim().parse().ok()?))?;
                Some(Self::Row(dtype.parse().ok()?, len))
            }
            _ => None,
        }
    }
}

/// A pass over the samples of a shard that finds one column's integers.
pub(super) struct SampleScan<'a> {
    pub file: &'a OpenFile,
    pub frame: Frame,
    pub sizes: &'a [Option<u32>],
    pub column: usize,
    pub encoding: Encoding,
    /// The type of bare bytes.
    pub dtype: Dtype,
}

impl SampleScan<'_> {
    /// The length and byte offset of the column's integers in each sample, and their type.
    pub fn table(&self, context: &Context<'_>) -> Result<(Arc<OffsetTable>, Dtype)> {
        let table_and_type = if self.file.size() < CACHED_FROM {
            CachedArray::from(self.build()?)
        } else {
            let dtype = matches!(self.encoding, Encoding::Bytes).then_some(self.dtype);
            let key = cache_key(self.file.content_key(), (self.sizes, self.column, self.encoding, dtype));
            context.store.cached_array(
                "mds",
                key,
                |table_and_type| self.is_possible(table_and_type),
                || self.build(),
            )?
        };
        let dtype = table_and_type.last().and_then(|&code| array_type(code as u8)).unwrap_or(self.dtype);
        Ok((Arc::new(OffsetTable::new(table_and_type)), dtype))
    }

    /// Whether a table from the cache could be that of this shard.
    fn is_possible(&self, table_and_type: &[u64]) -> bool {
        let parsed = table_and_type
            .split_last()
            .and_then(|(&code, table)| array_type(code as u8).zip(OffsetTable::parse(table)));
        parsed.is_some_and(|(dtype, runs)| {
            runs.len() as u64 == self.frame.records && records_fit(runs, dtype.width(), self.file.size())
        })
    }

    /// The table of runs, and after it the integers' type, as an array's type byte.
    fn build(&self) -> Result<Vec<u64>> {
        let file = self.file;
        let offsets = file.bytes_at(4, self.frame.table_end - 4)?;
        let offsets = offsets.as_chunks().0.iter().map(|offset| u64::from(u32::from_le_bytes(*offset)));
        let mut window = Window { file, start: 0, bytes: Vec::new() };
        let (mut runs, mut common) = (Vec::new(), None);
        for (sample, (start, end)) in offsets.clone().zip(offsets.skip(1)).enumerate() {
            let bad = |problem: &str| Error::damaged(file, format!("sample {sample} {problem}"));
            let (at, size) =
                self.value(&mut window, start, end)?.ok_or_else(|| bad("is not as long as its columns"))?;
            let (dtype, header, len) = match self.encoding {
                Encoding::Bytes if size % self.dtype.width() != 0 => {
                    let problem = format!(
                        "sample {sample} has {size} bytes, not a whole number of {} tokens; check dtype",
                        self.dtype
                    );
                    return Err(Error::unusable(file, problem));
                }
                Encoding::Bytes => (self.dtype, 0, size / self.dtype.width()),
                Encoding::Row(dtype, len) => (dtype, 0, len),
                Encoding::Array(dtype) => array_header(window.get(at, size.min(MAX_ARRAY_HEADER))?, dtype)
                    .ok_or_else(|| bad("is not an array of integers"))?,
            };
            if len.checked_mul(dtype.width()) != Some(size - header) {
                return Err(bad("is not as long as its shape"));
            } else if *common.get_or_insert(dtype) != dtype {
                return Err(Error::unusable(
                    file,
                    format!(
                        "sample {sample} holds {dtype}, unlike those before it; write them all in one type"
                    ),
                ));
            }
            runs.push((len, at + header));
        }
        let mut table_and_type = OffsetTable::table(runs);
        table_and_type.extend(
            (0..=65).find(|&code| array_type(code) == Some(common.unwrap_or(self.dtype))).map(u64::from),
        );
        Ok(table_and_type)
    }

    /// The offset and size of the column's value in the sample that spans these bytes.
    fn value(&self, window: &mut Window<'_>, start: u64, end: u64) -> Result<Option<(u64, u64)>> {
        let variable = self.sizes.iter().filter(|size| size.is_none()).count() as u64;
        let fixed: u64 = self.sizes.iter().flatten().map(|&size| u64::from(size)).sum();
        let Some(rest) = end.checked_sub(start + 4 * variable + fixed).filter(|_| end <= self.file.size())
        else {
            return Ok(None);
        };
        // The size of a lone variable column follows from the offsets, so the samples need not be read.
        let lone = (rest as u32).to_le_bytes();
        let mut stated =
            if variable > 1 { window.get(start, 4 * variable)? } else { &lone }.as_chunks().0.iter();
        let (mut at, mut found) = (start + 4 * variable, None);
        for (column, size) in self.sizes.iter().enumerate() {
            let size =
                u64::from(size.or_else(|| stated.next().map(|size| u32::from_le_bytes(*size))).unwrap_or(0));
            if column == self.column {
                found = Some((at, size));
            }
            at += size;
        }
        Ok(found.filter(|_| at == end))
    }
}

/// The type that Mosaic's type byte stands for: the width in bits, plus 1 if it is signed.
fn array_type(code: u8) -> Option<Dtype> {
    Dtype::of((code / 8).into(), code % 8 == 1).filter(|_| code % 8 <= 1)
}

/// The type, the size of the header, and the number of integers after it.
fn array_header(bytes: &[u8], dtype: Option<Dtype>) -> Option<(Dtype, u64, u64)> {
    let (dtype, mut at) = match dtype {
        Some(dtype) => (dtype, 0),
        None => (array_type(*bytes.first()?)?, 1),
    };
    let shape = *bytes.get(at)?;
    let (width, mut len) = (1 << (shape & 3), 1u64);
    at += 1;
    for _ in 0..shape >> 2 {
        let mut size = [0; 8];
        size[..width].copy_from_slice(bytes.get(at..at + width)?);
        len = len.checked_mul(u64::from_le_bytes(size))?;
        at += width;
    }
    Some((dtype, at as u64, len))
}

/// Serves many small reads at rising offsets with few large ones.
struct Window<'a> {
    file: &'a OpenFile,
    start: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    fn get(&mut self, offset: u64, len: u64) -> Result<&[u8]> {
        if offset < self.start || offset + len > self.start + self.bytes.len() as u64 {
            let ahead = self.file.size().saturating_sub(offset).min(stream::CHUNK as u64);
            self.file.check_holds(offset, len)?;
            self.start = offset;
            self.bytes.resize(ahead.max(len) as usize, 0);
            self.file.read_at(offset, &mut self.bytes)?;
        }
        Ok(&self.bytes[(offset - self.start) as usize..][..len as usize])
    }
}
