//! The frame that MDS shards and litdata chunks share: a count `n`, `n + 1` offsets, then records.

use super::stream;
use super::{Context, integer_at, read_integer};
use crate::storage::{Location, OpenFile};
use crate::text::Codec;
use crate::types::{Error, Format, Result};

/// The offsets have 32 bits.
pub(super) const MAX_SIZE: u64 = u32::MAX as u64;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub records: u64,
    /// The byte after the offsets.
    pub table_end: u64,
    /// The byte at which the first record starts.
    pub first: u64,
}

impl Frame {
    /// Reads the count, and checks the first and last offset against the file's size.
    pub fn read(file: &OpenFile) -> Result<Self> {
        let (records, first) = (read_integer::<4>(file, 0)?, read_integer::<4>(file, 4)?);
        let table_end = 4 * (records + 2);
        let last = read_integer::<4>(file, table_end - 4)?;
        if !(table_end..=last).contains(&first) || last != file.size() {
            return Err(Error::damaged(
                file,
                format!("its records span bytes {first} to {last}, but it has {}", file.size()),
            ));
        }
        Ok(Self { records, table_end, first })
    }
}

/// The format of a framed file that no index lists. MDS has JSON between the offsets and the first record,
/// and litdata has nothing there.
pub(super) fn recognise(file: &OpenFile, head: &[u8]) -> Option<Format> {
    let (table_end, first) = (4 * (integer_at::<4>(head, 0)? + 2), integer_at::<4>(head, 4)?);
    if table_end == 8 || !(table_end..file.size()).contains(&first) {
        return None;
    }
    let frame = Frame::read(file).ok()?;
    if frame.first == table_end {
        return Some(Format::Litdata);
    }
    (file.bytes_at(table_end, 2).ok()? == b"{\"").then_some(Format::Mds)
}

/// Opens a shard, through the cache if it is compressed. Its content may have at most `max_size` bytes.
pub(super) fn open(
    location: &Location,
    codec: Option<&str>,
    max_size: u64,
    context: &Context<'_>,
) -> Result<OpenFile> {
    let (mut file, head) = super::open(location)?;
    if let Some(codec) = codec {
        if !matches!(codec.split(':').next(), Some("zstd" | "gz")) {
            return Err(Error::unusable(
                &file,
                format!("is compressed with {codec:?}; decompress it, or use zstd or gz"),
            ));
        } else if Codec::of(&head).is_none() {
            return Err(Error::damaged(
                &file,
                format!("does not begin like a file compressed with {codec:?}"),
            ));
        }
        file = stream::inflate(&file, max_size.min(MAX_SIZE), context)?;
    }
    Ok(file)
}

/// The error for a shard that has not the size that its index declares.
pub(super) fn wrong_size(file: &OpenFile, declared: u64) -> Error {
    Error::damaged(file, format!("has {} bytes, but index.json declares {declared}", file.size()))
}
