//! Arrow IPC streams and files. Only their metadata is parsed: the tokens are addressed where they lie,
//! unless the buffers are compressed or the mask is packed into bits.

use std::io::Read;
use std::sync::Arc;

use arrow_ipc::CompressionType;

use super::arrow_layout::{Batch, Ipc, List, Span};
use super::decode::{self, Sink};
use super::stream;
use super::{Context, columns};
use crate::column::{Column, OffsetTable, records_fit};
use crate::shard::{DocumentIndex, Mask, MaskKind, Rule, ShardSpec};
use crate::storage::{CachedArray, DataFile, OpenFile, cache_key};
use crate::text::Codec;
use crate::types::{Dtype, Error, Format, Result};

/// The layout of a file of this size or more is kept in the cache. A smaller one is parsed each time.
const CACHED_FROM: u64 = 64 << 20;
/// The most that one compressed buffer may hold.
const MAX_BUFFER: u64 = 2 << 30;

/// Stands in for the layout of a file that cannot be read in place.
const MUST_DECODE: [u64; 1] = [0];

/// Where the buffers of one record batch lie. The cache holds these fields in this order.
#[derive(Clone, Copy)]
struct BatchLayout {
    rows: u64,
    tokens: u64,
    tokens_at: u64,
    mask_at: u64,
    /// The byte offset of the list offsets, less the first, so that there is one end for each row.
    ends_at: u64,
    /// The first list offset, which the ends count from.
    first_offset: u64,
}

impl BatchLayout {
    fn to_array(self) -> [u64; 6] {
        [self.rows, self.tokens, self.tokens_at, self.mask_at, self.ends_at, self.first_offset]
    }

    /// `None` for [`MUST_DECODE`].
    fn parse(layout: &[u64]) -> Option<Vec<Self>> {
        let (batches, []) = layout.as_chunks() else { return None };
        let batch = |&[rows, tokens, tokens_at, mask_at, ends_at, first_offset]: &[u64; 6]| Self {
            rows,
            tokens,
            tokens_at,
            mask_at,
            ends_at,
            first_offset,
        };
        Some(batches.iter().map(batch).collect())
    }
}

/// The columns to read.
struct Table<'a> {
    file: &'a OpenFile,
    ipc: Ipc<'a>,
    ids: List,
    dtype: Dtype,
    mask: Option<(List, MaskKind)>,
}

pub(super) fn describe(file: &OpenFile, head: &[u8], context: &Context<'_>) -> Result<ShardSpec> {
    let (ipc, fields) = Ipc::open(file, head)?;
    let names: Vec<_> = fields.iter().map(|(name, holds, _)| (&**name, *holds)).collect();
    let chosen = columns::choose(file, &names, context)?;
    let list = |column: usize| fields[column].2;
    let Some((ids, dtype)) = list(chosen.ids).and_then(|ids| Some((ids, ids.dtype?))) else {
        return Err(Error::unusable(
            file,
            format!("column {:?} holds flags, not ids; set column", names[chosen.ids].0),
        ));
    };
    context.check_dtype(file, dtype)?;
    let mask = chosen.mask.and_then(|(column, kind)| Some((list(column)?, kind)));
    let table = Table { file, ipc, ids, dtype, mask };
    let layout = if file.size() < CACHED_FROM {
        CachedArray::from(table.layout()?)
    } else {
        let key = cache_key(file.content_key(), chosen);
        context.store.cached_array("arrow", key, |layout| table.is_possible(layout), || table.layout())?
    };
    let shard = match BatchLayout::parse(&layout) {
        Some(batches) => table.in_place(&batches)?,
        None => decode::cached(file, Format::Arrow, chosen, context, |sink| table.decode(sink))?,
    };
    Ok(ShardSpec { dtype, row_len: ids.row_len, ..shard })
}

impl Table<'_> {
    /// A [`BatchLayout`] for each batch, or [`MUST_DECODE`].
    fn layout(&self) -> Result<Vec<u64>> {
        let mut layout = Vec::new();
        let mut in_place = self.mask.is_none_or(|(mask, _)| mask.dtype.is_some());
        self.ipc.for_each_batch(|batch| {
            in_place &= batch.compression.is_none();
            if !in_place {
                return Ok(());
            }
            let mut ids = self.locate(batch, self.ids)?;
            if let Some((mask, _)) = self.mask {
                let mask = self.locate(batch, mask)?;
                if mask.tokens != ids.tokens {
                    let problem = columns::uneven(mask.tokens as usize, ids.tokens as usize);
                    return Err(Error::unusable(self.file, format!("a batch {problem}")));
                }
                ids.mask_at = mask.tokens_at;
            }
            layout.extend(ids.to_array());
            Ok(())
        })?;
        Ok(if in_place { layout } else { MUST_DECODE.into() })
    }

    /// Whether a layout from the cache lies inside this file.
    fn is_possible(&self, layout: &[u64]) -> bool {
        let Some(batches) = BatchLayout::parse(layout) else { return layout == MUST_DECODE };
        let fit = |run: fn(&BatchLayout) -> (u64, u64), dtype: Dtype| {
            records_fit(batches.iter().map(run), dtype.width(), self.file.size())
        };
        let mask_fits = |dtype| fit(|batch| (batch.tokens, batch.mask_at), dtype);
        fit(|batch| (batch.tokens, batch.tokens_at), self.dtype)
            && self.mask.is_none_or(|(mask, _)| mask.dtype.is_some_and(mask_fits))
            && (self.ids.row_len.is_some() || fit(|batch| (batch.rows, batch.ends_at), self.ids.offsets))
    }

    /// Where one column of one batch lies, as if it were the ids and there were no mask.
    fn locate(&self, batch: &Batch<'_>, list: List) -> Result<BatchLayout> {
        let (offsets, values) = batch.buffers(list)?;
        let (step, width) = (list.offsets.width(), list.dtype.map_or(1, Dtype::width));
        let offset = |row: u64| {
            let mut value = [0];
            list.offsets.widen(&self.file.bytes_at(offsets.start + row * step, step)?, &mut value);
            Ok::<_, Error>(value[0] as u64)
        };
        let (first, last) = match list.row_len {
            Some(row_len) => (0, batch.rows.saturating_mul(row_len)),
            None if batch.rows == 0 => (0, 0),
            None if batch.rows < offsets.len / step => (offset(0)?, offset(batch.rows)?),
            None => return Err(self.short_buffer()),
        };
        if first > last || last > values.len / width {
            return Err(self.short_buffer());
        }
        Ok(BatchLayout {
            rows: batch.rows,
            tokens: last - first,
            tokens_at: values.start + first * width,
            mask_at: 0,
            ends_at: offsets.start + step,
            first_offset: first,
        })
    }

    fn short_buffer(&self) -> Error {
        Error::damaged(self.file, "a record batch has fewer values than its lists need")
    }

    fn in_place(&self, batches: &[BatchLayout]) -> Result<ShardSpec> {
        let data = DataFile::of(self.file);
        // A column with one record for each batch, and its length.
        let column = |record: fn(&BatchLayout) -> (u64, u64), dtype| {
            let records = Arc::new(OffsetTable::new(OffsetTable::table(batches.iter().map(record))));
            (Column::in_records(data.clone(), &records, dtype), records.total())
        };
        let index = self.ids.row_len.is_none().then(|| {
            // What turns a batch's list offsets into ends that count from the start of the file.
            let shifts = batches.iter().scan(0u64, |tokens_before, batch| {
                let shift = tokens_before.wrapping_sub(batch.first_offset);
                *tokens_before += batch.tokens;
                Some((batch.rows, shift))
            });
            let (ends, rows) = column(|batch| (batch.rows, batch.ends_at), self.ids.offsets);
            DocumentIndex::derived(ends, rows, Rule::Batches(OffsetTable::new(OffsetTable::table(shifts))))
        });
        let mask = self.mask.and_then(|(mask, kind)| {
            Some(Mask::boxed(column(|batch| (batch.tokens, batch.mask_at), mask.dtype?).0, kind))
        });
        let (tokens, count) = column(|batch| (batch.tokens, batch.tokens_at), self.dtype);
        Ok(ShardSpec { index, mask, ..ShardSpec::in_file(Format::Arrow, self.file, tokens, count)? })
    }

    fn decode(&self, sink: &mut Sink<'_>) -> Result<()> {
        self.ipc.for_each_batch(|batch| {
            sink.progress(batch.body.start, self.file.size());
            let (ends, ids) = self.lists(batch, self.ids)?;
            let mask = self
                .mask
                .map(|(mask, kind)| self.lists(batch, mask).map(|lists| (lists, kind)))
                .transpose()?;
            let mask = mask.as_ref().map(|((ends, values), kind)| (&ends[..], &values[..], *kind));
            sink.lists(&ends, &ids, mask, self.ids.row_len.is_none())
        })
    }

    /// One column of one batch: where each row ends, and the values of all of them.
    fn lists(&self, batch: &Batch<'_>, list: List) -> Result<(Vec<usize>, Vec<i64>)> {
        let (offsets, values) = batch.buffers(list)?;
        let widen = |bytes: Vec<u8>, dtype: Option<Dtype>| match dtype {
            Some(dtype) => {
                let mut values = vec![0; bytes.len() / dtype.size()];
                dtype.widen(&bytes, &mut values);
                values
            }
            None => bytes.iter().flat_map(|byte| (0..8).map(move |bit| i64::from(byte >> bit & 1))).collect(),
        };
        let (values, rows) = (widen(self.buffer(batch, values)?, list.dtype), batch.rows as usize);
        let offsets: Vec<usize> = match list.row_len {
            Some(row_len) => (0..=values.len()).step_by(row_len as usize).take(rows + 1).collect(),
            None if rows == 0 => vec![0],
            None => widen(self.buffer(batch, offsets)?, Some(list.offsets))
                .into_iter()
                .take(rows + 1)
                .map(|offset| offset as usize)
                .collect(),
        };
        if offsets.len() <= rows || !offsets.is_sorted() || offsets[rows] > values.len() {
            return Err(self.short_buffer());
        }
        Ok((
            offsets[1..].iter().map(|end| end - offsets[0]).collect(),
            values[offsets[0]..offsets[rows]].into(),
        ))
    }

    fn buffer(&self, batch: &Batch<'_>, span: Span) -> Result<Vec<u8>> {
        let stored = self.file.bytes_at(span.start, span.len)?;
        let Some((codec, (len, packed))) = batch.compression.zip(stored.split_first_chunk()) else {
            return Ok(stored);
        };
        let len = u64::from_le_bytes(*len);
        let decoder: Box<dyn Read> = match codec {
            // Compressing this buffer did not pay.
            _ if len == u64::MAX => return Ok(packed.into()),
            _ if len > MAX_BUFFER => {
                return Err(Error::damaged(
                    self.file,
                    format!("a buffer claims {len} bytes, past the limit of {MAX_BUFFER}"),
                ));
            }
            CompressionType::LZ4_FRAME => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
            _ => Codec::Zstd.decoder(packed).map_err(|cause| stream::failure(self.file, cause))?,
        };
        let mut bytes = Vec::new();
        decoder.take(len).read_to_end(&mut bytes).map_err(|cause| stream::failure(self.file, cause))?;
        Ok(bytes)
    }
}
