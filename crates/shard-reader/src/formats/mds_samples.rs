//! Finds one column's integers in each sample of an MDS shard.
//!
//! An array's length is in a header before it, so finding them all means reading the whole shard. For a shard behind a
//! URL the lengths are *presumed* instead, from the sizes of the samples, and each header is checked when its sample is
//! read.

use std::sync::Arc;

use super::framed::Frame;
use super::{Context, stream};
use crate::column::{Column, OffsetTable, RecordHeader, records_fit};
use crate::storage::{CacheKind, DataFile, OpenFile};
use crate::types::{Dtype, Error, Result};

/// The table of a shard of this size or more is kept in the cache, and so is that of a decompressed copy. Any other
/// is made each time.
const CACHED_FROM: u64 = 1 << 20;
/// A type byte, a shape byte, and up to 63 dimensions.
const MAX_ARRAY_HEADER: u64 = 2 + 63 * 8;
/// Set beside the type byte at the end of a table whose lengths are presumed.
const IS_PRESUMED: u64 = 1 << 8;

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
    /// If the lengths may be presumed, the type of each column that has no fixed size. All of them must be arrays, which
    /// are equally long in any one sample.
    pub presumable: Option<&'a [Dtype]>,
}

impl SampleScan<'_> {
    /// The column, and the length and byte offset of its integers in each sample.
    pub fn locate(&self, data: Arc<DataFile>, context: &Context<'_>) -> Result<(Column, Arc<OffsetTable>)> {
        let is_cached = self.file.size() >= CACHED_FROM || self.file.is_decoded_copy();
        let dtype = matches!(self.encoding, Encoding::Bytes).then_some(self.dtype);
        let settings = (self.sizes, self.column, self.encoding, dtype, self.presumable);
        let table_and_type = context.store.cached_array(
            is_cached.then(|| self.file.entry_name(CacheKind::Mds, settings)).as_ref(),
            |table_and_type| self.is_possible(table_and_type),
            |out| out.write(&self.presume()?.map_or_else(|| self.build(), Ok)?),
        )?;
        let code = table_and_type.last().copied().unwrap_or(0);
        let (runs, dtype) =
            (Arc::new(OffsetTable::new(table_and_type)), array_type(code as u8).unwrap_or(self.dtype));
        let column = if code & IS_PRESUMED == 0 {
            Column::in_records(data, &runs, dtype)
        } else {
            Column::in_presumed_records(data, &runs, dtype, flat_header)
        };
        Ok((column, runs))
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
        let file = self.file.for_scan()?;
        let mut window = Window { file, start: 0, bytes: Vec::new() };
        let (mut runs, mut common) = (Vec::new(), None);
        for (sample, (start, end)) in self.samples(file)?.into_iter().enumerate() {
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
        Ok(table_and_type(runs, common.unwrap_or(self.dtype), 0))
    }

    /// The same from the sizes of the samples alone. `None` if one of them fits no flat arrays, or if the first, the
    /// middle or the last sample shows the presumption to be wrong.
    fn presume(&self) -> Result<Option<Vec<u64>>> {
        let (Some(types), Encoding::Array(Some(dtype))) = (self.presumable, self.encoding) else {
            return Ok(None);
        };
        let (before, arrays) = (&self.sizes[..self.column], types.len() as u64);
        let earlier_types = &types[..before.iter().filter(|size| size.is_none()).count()];
        let fixed = |sizes: &[Option<u32>]| {
            4 * arrays + sizes.iter().flatten().map(|&size| u64::from(size)).sum::<u64>()
        };
        let size_of = |types: &[Dtype], len: u64| {
            types.iter().map(|dtype| flat_header(len).1 as u64 + len * dtype.width()).sum::<u64>()
        };
        let run = |(start, end): (u64, u64)| {
            let size = end.checked_sub(start + fixed(self.sizes)).filter(|_| end <= self.file.size())?;
            // The size grows with the length, so at most one of the three sizes of a header fits.
            let width: u64 = types.iter().map(|dtype| dtype.width()).sum();
            let mut lengths =
                [2, 3, 5].into_iter().map(|header| size.saturating_sub(header * arrays) / width);
            let len = lengths.find(|&len| size_of(types, len) == size)?;
            Some((len, start + fixed(before) + size_of(earlier_types, len) + flat_header(len).1 as u64))
        };
        let Some(runs) = self.samples(self.file)?.into_iter().map(run).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        for &(len, at) in [runs.first(), runs.get(runs.len() / 2), runs.last()].into_iter().flatten() {
            let (header, size) = flat_header(len);
            if self.file.bytes_at(at - size as u64, size as u64)? != header[..size] {
                return Ok(None);
            }
        }
        Ok(Some(table_and_type(runs, dtype, IS_PRESUMED)))
    }

    /// The byte at which each sample starts and ends.
    fn samples(&self, file: &OpenFile) -> Result<Vec<(u64, u64)>> {
        let offsets = file.bytes_at(4, self.frame.table_end - 4)?;
        let offsets = offsets.as_chunks().0.iter().map(|offset| u64::from(u32::from_le_bytes(*offset)));
        Ok(offsets.clone().zip(offsets.skip(1)).collect())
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

fn table_and_type(runs: Vec<(u64, u64)>, dtype: Dtype, flags: u64) -> Vec<u64> {
    let mut table = OffsetTable::table(runs);
    table.extend((0..=65).find(|&code| array_type(code) == Some(dtype)).map(|code| u64::from(code) | flags));
    table
}

/// The header that Mosaic writes for a one-dimensional array of a stated type: a byte with the number of dimensions and
/// the width of the length, and the length in as few of 1, 2 or 4 bytes as hold it.
fn flat_header(len: u64) -> RecordHeader {
    let log_width = u64::from(len >= 1 << 8) + u64::from(len >= 1 << 16);
    ((len << 8 | 1 << 2 | log_width).to_le_bytes(), 1 + (1 << log_width))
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
