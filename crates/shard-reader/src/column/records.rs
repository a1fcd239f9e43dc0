//! Where the integers of a column lie when other bytes come between them.

use std::ops::Range;
use std::sync::Arc;

use super::OffsetTable;

pub(crate) enum Records {
    /// Records of `len` integers, the first at byte `first` and each `stride` bytes after the one before.
    /// Packed samples are usually laid out like this. Finding one is then arithmetic, with no cache miss.
    Even { first: u64, len: u64, stride: u64 },
    /// Records of any length. The table's values are their byte offsets.
    Listed(Arc<OffsetTable>),
    /// The same, where the lengths and offsets were presumed without reading the records. They are right if each
    /// record follows the header that the function gives for its length, so a read checks that.
    Presumed(Arc<OffsetTable>, fn(u64) -> RecordHeader),
}

/// A few bytes, and how many of them count.
pub(crate) type RecordHeader = ([u8; 8], usize);

/// A position among records.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    record: u64,
    /// The byte offset.
    pub offset: u64,
    /// How many integers follow without a gap.
    pub available: u64,
}

impl Cursor {
    /// A position in a column that has no gaps.
    #[inline]
    pub fn flat(offset: u64) -> Self {
        Self { record: 0, offset, available: u64::MAX }
    }
}

impl Records {
    /// The layout of `runs`, which hold integers of `width` bytes and are not all empty. `None` if they
    /// leave no gap.
    pub fn of(runs: &Arc<OffsetTable>, width: u64) -> Option<Self> {
        let (first, all) = (runs.find(0).value, || 0..runs.count());
        if all().all(|run| runs.len_of(run) == 0 || runs.value_of(run) == first + runs.start_of(run) * width)
        {
            return None;
        }
        let (len, stride) = (runs.len_of(0), runs.value_of(1).saturating_sub(first));
        let is_even = |run: u64| {
            (runs.start_of(run), runs.value_of(run) as u128)
                == (run * len, first as u128 + run as u128 * stride as u128)
                && runs.len_of(run) <= len
        };
        Some(if len > 0 && all().all(is_even) {
            Self::Even { first, len, stride }
        } else {
            Self::Listed(runs.clone())
        })
    }

    #[inline(always)]
    pub fn find(&self, at: u64, width: u64) -> Cursor {
        match *self {
            Self::Even { first, len, stride } => {
                let (record, inside) = (at / len, at % len);
                Cursor { record, offset: first + record * stride + inside * width, available: len - inside }
            }
            Self::Listed(ref runs) | Self::Presumed(ref runs, _) => {
                let run = runs.find(at);
                Cursor {
                    record: run.number,
                    offset: run.value + (at - run.start) * width,
                    available: run.end - at,
                }
            }
        }
    }

    /// The number, the byte offset and the presumed header of each record that holds some of `integers`. There are
    /// none unless the records are [presumed](Self::Presumed).
    pub fn presumed_headers(&self, integers: Range<u64>) -> impl Iterator<Item = (u64, u64, RecordHeader)> {
        let presumed =
            if let Self::Presumed(runs, header_of) = self { Some((runs, header_of)) } else { None };
        presumed.filter(|_| !integers.is_empty()).into_iter().flat_map(move |(runs, header_of)| {
            (runs.find(integers.start).number..=runs.find(integers.end - 1).number).map(|record| {
                let header = header_of(runs.len_of(record));
                (record, runs.value_of(record).saturating_sub(header.1 as u64), header)
            })
        })
    }

    /// The start of the record after that of `cursor`. There must be one; it may be empty.
    #[inline]
    pub fn after(&self, cursor: Cursor) -> Cursor {
        let record = cursor.record + 1;
        match *self {
            Self::Even { first, len, stride } => {
                Cursor { record, offset: first + record * stride, available: len }
            }
            Self::Listed(ref runs) | Self::Presumed(ref runs, _) => {
                Cursor { record, offset: runs.value_of(record), available: runs.len_of(record) }
            }
        }
    }
}

/// Whether runs of integers of `width` bytes, each a length and a byte offset, fit a file of `size` bytes.
pub(crate) fn records_fit(runs: impl IntoIterator<Item = (u64, u64)>, width: u64, size: u64) -> bool {
    let take = |room: u64, (len, offset): (u64, u64)| {
        let bytes = len.checked_mul(width)?;
        room.checked_sub(bytes).filter(|_| offset <= size - bytes)
    };
    runs.into_iter().try_fold(size, take).is_some()
}
