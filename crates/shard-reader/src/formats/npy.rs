//! NumPy arrays of integers: header versions 1 to 3, either byte order, either memory order.

use super::Context;
use super::decode::{self, Sink, check_fits};
use crate::shard::ShardSpec;
use crate::storage::OpenFile;
use crate::types::{Dtype, Error, Format, Result};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses headers past 10,000 bytes.
const MAX_HEADER: u64 = 64 << 10;
/// Values rearranged at a time.
const BLOCK: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub dtype: Dtype,
    /// The byte at which the data starts.
    pub offset: u64,
    pub count: u64,
    pub row_len: Option<u64>,
    pub is_big_endian: bool,
    pub is_fortran: bool,
    is_bool: bool,
}

/// The text that follows `key` in a Python dictionary.
fn field<'a>(dictionary: &'a str, key: &str) -> Option<&'a str> {
    let after =
        ['\'', '"'].iter().find_map(|quote| dictionary.split_once(&format!("{quote}{key}{quote}")))?.1;
    Some(after.trim_start().strip_prefix(':')?.trim_start())
}

fn shape(dictionary: &str) -> Option<Vec<u64>> {
    let inside = field(dictionary, "shape")?.strip_prefix('(')?.split_once(')')?.0.trim();
    // Python 2 wrote long integers with an `L`.
    inside.split_terminator(',').map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
}

/// The most bytes that the file can have, by the shape and the width in its header.
pub(super) fn declared_size(head: &[u8]) -> Option<u64> {
    let text = String::from_utf8_lossy(head.strip_prefix(MAGIC)?);
    let descr = field(&text, "descr")?.trim_start_matches(|c: char| !c.is_ascii_digit());
    let width = descr.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    Some(shape(&text)?.into_iter().fold(width, u64::saturating_mul).saturating_add(12 + MAX_HEADER))
}

impl Header {
    /// Parses the header, given the file's first bytes, and checks it against the file's size.
    pub fn read(file: &OpenFile, head: &[u8]) -> Result<Self> {
        let (start, len) = match head.strip_prefix(MAGIC) {
            Some(&[1, _, a, b, ..]) => (10, u16::from_le_bytes([a, b]).into()),
            Some(&[2 | 3, _, a, b, c, d, ..]) => (12, u64::from(u32::from_le_bytes([a, b, c, d]))),
            _ => return Err(Error::damaged(file, "does not begin like a .npy file of version 1, 2 or 3")),
        };
        if len > MAX_HEADER {
            return Err(Error::damaged(
                file,
                format!("its header claims {len} bytes, past the limit of {MAX_HEADER}"),
            ));
        }
        let offset = start + len;
        let bytes = head
            .get(start as usize..offset as usize)
            .map_or_else(|| file.bytes_at(start, len), |bytes| Ok(bytes.into()))?;
        let text = String::from_utf8_lossy(&bytes);
        let unreadable = |key| Error::damaged(file, format!("its header has no readable '{key}'"));

        let descr = field(&text, "descr").ok_or_else(|| unreadable("descr"))?;
        let descr = descr
            .strip_prefix(['\'', '"'])
            .and_then(|rest| rest.split(['\'', '"']).next())
            .unwrap_or("records");
        let dtype = match descr.trim_start_matches(['<', '>', '|', '=']).as_bytes() {
            b"b1" => Some(Dtype::U8),
            &[kind @ (b'i' | b'u'), width @ b'1'..=b'8'] => Dtype::of((width - b'0').into(), kind == b'i'),
            _ => None,
        };
        let dtype = dtype.ok_or_else(|| not_integers(file, descr))?;
        let is_fortran = match field(&text, "fortran_order") {
            Some(value) if value.starts_with("True") => true,
            Some(value) if value.starts_with("False") => false,
            _ => return Err(unreadable("fortran_order")),
        };
        let (count, row_len) = match shape(&text).ok_or_else(|| unreadable("shape"))?[..] {
            [count] => (count, None),
            [rows, row_len] => (rows.saturating_mul(row_len), Some(row_len).filter(|&len| len > 0)),
            ref other => {
                let problem = format!("has {} dimensions; save it flat, or as rows in two", other.len());
                return Err(Error::unusable(file, problem));
            }
        };
        let held = file.size() - offset;
        if count.checked_mul(dtype.width()) != Some(held) {
            let problem =
                format!("its header declares {count} tokens of {dtype}, but {held} bytes follow it");
            return Err(Error::damaged(file, problem));
        }
        Ok(Self {
            dtype,
            offset,
            count,
            row_len,
            is_big_endian: descr.starts_with('>') && dtype.size() > 1,
            is_fortran: is_fortran && row_len.is_some(),
            is_bool: descr.ends_with("b1"),
        })
    }

    fn values(&self, file: &OpenFile, at: u64, out: &mut [i64]) -> Result<()> {
        let width = self.dtype.width();
        let mut bytes = file.bytes_at(self.offset + at * width, out.len() as u64 * width)?;
        if self.is_big_endian {
            bytes.chunks_mut(width as usize).for_each(<[u8]>::reverse);
        }
        check_fits(file, self.dtype, &bytes)?;
        self.dtype.widen(&bytes, out);
        Ok(())
    }

    /// Gives the values row by row, whatever their order in the file.
    fn rearrange(&self, file: &OpenFile, sink: &mut Sink<'_>) -> Result<()> {
        let columns = self.row_len.filter(|_| self.is_fortran).unwrap_or(1);
        let (rows, step) = (self.count / columns, (BLOCK / columns).max(1));
        for first in (0..rows).step_by(step as usize) {
            let height = step.min(rows - first) as usize;
            let (mut block, mut column) = (vec![0; height * columns as usize], vec![0; height]);
            for across in 0..columns {
                self.values(file, across * rows + first, &mut column)?;
                let places = block[across as usize..].iter_mut().step_by(columns as usize);
                places.zip(&column).for_each(|(place, value)| *place = *value);
            }
            sink.tokens(&block)?;
            sink.progress(first, rows);
        }
        Ok(())
    }
}

fn not_integers(file: &OpenFile, descr: &str) -> Error {
    let kind = if descr.contains('f') { "floats" } else { "values" };
    Error::unusable(
        file,
        format!("holds {kind} of type {descr:.20}, not integers; save token ids with an integer dtype"),
    )
}

pub(super) fn describe(file: &OpenFile, head: &[u8], context: &Context<'_>) -> Result<ShardSpec> {
    let header = Header::read(file, head)?;
    if header.is_bool {
        return Err(not_integers(file, "bool"));
    }
    context.check_dtype(file, header.dtype)?;
    describe_array(file, &header, context)
}

pub(super) fn describe_array(file: &OpenFile, header: &Header, context: &Context<'_>) -> Result<ShardSpec> {
    let shard = if header.is_big_endian || header.is_fortran {
        let header = *header;
        decode::cached(file, Format::Npy, (), context, move |file, sink| header.rearrange(file, sink))?
    } else {
        ShardSpec::flat(Format::Npy, file, header.offset, header.dtype, header.count)?
    };
    Ok(ShardSpec { row_len: header.row_len, dtype: header.dtype, ..shard })
}
