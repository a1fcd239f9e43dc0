//! Arrow IPC streams and files. Only their metadata is parsed: the tokens are addressed where they lie,
//! unless the buffers are compressed, the mask holds bits or floats, or the rows are packed.

use std::io::Read;
use std::sync::Arc;

use arrow_ipc::CompressionType;

use super::arrow_layout::{Batch, Ipc, Items, List, Span};
use super::decode::{self, Lists, Sink, check_fits};
use super::stream;
use super::{Context, HEAD, WantedColumns, columns};
use crate::column::{Column, OffsetTable, records_fit};
use crate::shard::{DocumentIndex, Mask, MaskColumn, MaskKind, Rule, ShardSpec};
use crate::storage::{CacheKind, DataFile, OpenFile};
use crate::text::Codec;
use crate::types::{Dtype, Error, Format, Result};

/// The layout of a file of this size or more is kept in the cache, and so is that of a decompressed copy. Any other
/// is parsed each time.
const CACHED_FROM: u64 = 64 << 20;
/// The most that one compressed buffer may hold.
const MAX_BUFFER: u64 = 2 << 30;

/// Stands in for the layout of a file that cannot be read in place.
const MUST_DECODE: [u64; 1] = [0];

/// Where the buffers of one column of one record batch lie. The cache holds these fields in this order.
#[derive(Clone, Copy)]
struct Buffers {
    rows: u64,
    values: u64,
    values_at: u64,
    /// The byte offset of the list offsets, less the first, so that there is one end for each row.
    ends_at: u64,
    /// The first list offset, which the ends count from.
    first_offset: u64,
}

impl Buffers {
    fn to_array(self) -> [u64; 5] {
        [self.rows, self.values, self.values_at, self.ends_at, self.first_offset]
    }

    fn from_array(&[rows, values, values_at, ends_at, first_offset]: &[u64; 5]) -> Self {
        Self { rows, values, values_at, ends_at, first_offset }
    }
}

/// The columns to read.
#[derive(Clone, Copy)]
struct Table<'a> {
    file: &'a OpenFile,
    ids: List,
    dtype: Dtype,
    masks: &'a [(List, MaskKind)],
    lengths: Option<List>,
}

pub(super) fn describe(file: &OpenFile, head: &[u8], context: &Context<'_>) -> Result<ShardSpec> {
    let (_, mut fields) = Ipc::open(file, head)?;
    let wanted = WantedColumns::of(context);
    fields.retain(|(name, .., is_nested)| !is_nested || wanted.names(name));
    let names: Vec<_> = fields.iter().map(|(name, holds, ..)| (&**name, *holds)).collect();
    let chosen = columns::choose(file, &names, context)?;
    let list = |column: usize| fields[column].2;
    let Some((ids, dtype)) = list(chosen.ids).and_then(|ids| Some((ids, ids.dtype()?))) else {
        return Err(Error::unusable(
            file,
            format!("column {:?} holds flags, not ids; set column", names[chosen.ids].0),
        ));
    };
    context.check_dtype(file, dtype)?;
    let masks: Vec<_> =
        chosen.masks.iter().filter_map(|&(column, kind)| Some((list(column)?, kind))).collect();
    let lengths = chosen.lengths.and_then(list);
    let table = Table { file, ids, dtype, masks: &masks, lengths };
    let is_cached = file.size() >= CACHED_FROM || file.is_decoded_copy();
    let name = is_cached.then(|| file.entry_name(CacheKind::Arrow, &chosen));
    let layout = context.store.cached_array(
        name.as_ref(),
        |layout| table.is_possible(layout),
        |out| out.write(&Table { file: file.for_scan()?, ..table }.layout()?),
    )?;
    let default_masks = chosen.default_masks;
    let shard = match table.parse_layout(&layout) {
        Some(columns) => table.in_place(&columns)?,
        None => decode::cached(file, Format::Arrow, &chosen, context, move |file, sink| {
            sink.default_masks = default_masks;
            Table { file, ids, dtype, masks: &masks, lengths }.decode(sink)
        })?,
    };
    Ok(ShardSpec { dtype, row_len: ids.row_len, default_masks, ..shard })
}

impl Table<'_> {
    fn for_each_batch(&self, f: impl FnMut(&Batch<'_>) -> Result<()>) -> Result<()> {
        Ipc::open(self.file, &self.file.head(HEAD)?)?.0.for_each_batch(f)
    }

    /// The column of ids, and then those of the masks.
    fn lists_to_read(&self) -> impl Iterator<Item = List> {
        [self.ids].into_iter().chain(self.masks.iter().map(|(mask, _)| *mask))
    }

    /// For each batch, the [`Buffers`] of each column to read. Or else [`MUST_DECODE`].
    fn layout(&self) -> Result<Vec<u64>> {
        let mut layout = Vec::new();
        let mut in_place = self.lengths.is_none() && self.lists_to_read().all(|list| list.dtype().is_some());
        self.for_each_batch(|batch| {
            in_place &= batch.compression.is_none();
            if !in_place {
                return Ok(());
            }
            let ids = self.locate(batch, self.ids)?;
            layout.extend(ids.to_array());
            for &(mask, _) in self.masks {
                let mask = self.locate(batch, mask)?;
                if mask.values != ids.values {
                    let problem = columns::uneven(mask.values as usize, ids.values as usize);
                    return Err(Error::unusable(self.file, format!("a batch {problem}")));
                }
                layout.extend(mask.to_array());
            }
            Ok(())
        })?;
        Ok(if in_place { layout } else { MUST_DECODE.into() })
    }

    /// For each column to read, its buffers in each batch. `None` for [`MUST_DECODE`].
    fn parse_layout(&self, layout: &[u64]) -> Option<Vec<Vec<Buffers>>> {
        let ((all, rest), count) = (layout.as_chunks(), 1 + self.masks.len());
        let column = |at| all.iter().skip(at).step_by(count).map(Buffers::from_array).collect();
        (rest.is_empty() && all.len() % count == 0).then(|| (0..count).map(column).collect())
    }

    /// Whether a layout from the cache lies inside this file.
    fn is_possible(&self, layout: &[u64]) -> bool {
        let Some(columns) = self.parse_layout(layout) else { return layout == MUST_DECODE };
        let (ids, size) = (&columns[0], self.file.size());
        let values_fit = |(list, column): (List, &Vec<Buffers>)| {
            let runs = column.iter().map(|batch| (batch.values, batch.values_at));
            column.iter().zip(ids).all(|(batch, ids)| batch.values == ids.values)
                && list.dtype().is_some_and(|dtype| records_fit(runs, dtype.width(), size))
        };
        let ends = ids.iter().map(|batch| (batch.rows, batch.ends_at));
        self.lists_to_read().zip(&columns).all(values_fit)
            && (self.ids.row_len.is_some() || records_fit(ends, self.ids.offsets.width(), size))
    }

    fn locate(&self, batch: &Batch<'_>, list: List) -> Result<Buffers> {
        let (offsets, values) = batch.buffers(list)?;
        let (step, width) = (list.offsets.width(), list.dtype().map_or(1, Dtype::width));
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
        Ok(Buffers {
            rows: batch.rows,
            values: last - first,
            values_at: values.start + first * width,
            ends_at: offsets.start + step,
            first_offset: first,
        })
    }

    fn short_buffer(&self) -> Error {
        Error::damaged(self.file, "a record batch has fewer values than its lists need")
    }

    fn in_place(&self, columns: &[Vec<Buffers>]) -> Result<ShardSpec> {
        let (data, ids) = (DataFile::of(self.file), &columns[0]);
        // A column with one record for each batch, and its length.
        let column = |batches: &[Buffers], record: fn(&Buffers) -> (u64, u64), dtype| {
            let records = Arc::new(OffsetTable::new(OffsetTable::table(batches.iter().map(record))));
            (Column::in_records(data.clone(), &records, dtype), records.total())
        };
        let values = |batch: &Buffers| (batch.values, batch.values_at);
        let index = self.ids.row_len.is_none().then(|| {
            // What turns a batch's list offsets into ends that count from the start of the file.
            let shifts = ids.iter().scan(0u64, |tokens_before, batch| {
                let shift = tokens_before.wrapping_sub(batch.first_offset);
                *tokens_before += batch.values;
                Some((batch.rows, shift))
            });
            let (ends, rows) = column(ids, |batch| (batch.rows, batch.ends_at), self.ids.offsets);
            DocumentIndex::derived(ends, rows, Rule::Batches(OffsetTable::new(OffsetTable::table(shifts))))
        });
        let masks = self.masks.iter().zip(&columns[1..]).filter_map(|(&(mask, kind), batches)| {
            Some(MaskColumn { values: column(batches, values, mask.dtype()?).0, kind })
        });
        let (tokens, count) = column(ids, values, self.dtype);
        let mask = Mask::of(masks.collect());
        Ok(ShardSpec { index, mask, ..ShardSpec::in_file(Format::Arrow, self.file, tokens, count)? })
    }

    fn decode(&self, sink: &mut Sink<'_>) -> Result<()> {
        self.for_each_batch(|batch| {
            sink.progress(batch.body.start, self.file.size());
            let masks = self.masks.iter().map(|&(mask, kind)| Ok((kind, self.lists(batch, mask)?)));
            let masks = masks.collect::<Result<Vec<_>>>()?;
            let lengths = self.lengths.map(|lengths| self.lists(batch, lengths)).transpose()?;
            sink.lists(&self.lists(batch, self.ids)?, &masks, lengths, self.ids.row_len.is_none())
        })
    }

    /// One column of one batch, decoded.
    fn lists(&self, batch: &Batch<'_>, list: List) -> Result<Lists> {
        let (offsets, values) = batch.buffers(list)?;
        let rows = batch.rows as usize;
        if let Some(row_len) = list.row_len.map(|len| len as usize) {
            let values = self.values(batch, values, list.items, rows.saturating_mul(row_len))?;
            return Ok(Lists { ends: (1..=rows).map(|row| row * row_len).collect(), values });
        }
        let offsets = if rows == 0 {
            vec![0]
        } else {
            self.values(batch, offsets, Items::Integers(list.offsets), rows + 1)?
        };
        let offsets: Vec<usize> = offsets.into_iter().map(|offset| offset as usize).collect();
        if !offsets.is_sorted() {
            return Err(self.short_buffer());
        }
        let mut values = self.values(batch, values, list.items, offsets[rows])?;
        values.drain(..offsets[0]);
        Ok(Lists { ends: offsets[1..].iter().map(|end| end - offsets[0]).collect(), values })
    }

    /// The first `count` values of a buffer.
    fn values(&self, batch: &Batch<'_>, span: Span, items: Items, count: usize) -> Result<Vec<i64>> {
        let size = match items {
            Items::Integers(dtype) => count.saturating_mul(dtype.size()),
            Items::Floats(width) => count.saturating_mul(width),
            Items::Bits => count.div_ceil(8),
        };
        let bytes = self.buffer(batch, span, size as u64)?;
        let bytes = bytes.get(..size).ok_or_else(|| self.short_buffer())?;
        let mut values = Vec::new();
        values.try_reserve_exact(count).map_err(|_| {
            Error::unusable(
                self.file,
                format!("a record batch of {count} values does not fit in memory; write smaller batches"),
            )
        })?;
        match items {
            Items::Integers(dtype) => {
                check_fits(self.file, dtype, bytes)?;
                values.resize(count, 0);
                dtype.widen(bytes, &mut values);
            }
            Items::Floats(width) => values = columns::float_mask(self.file, width, bytes)?,
            Items::Bits => values.extend((0..count).map(|bit| i64::from(bytes[bit / 8] >> (bit % 8) & 1))),
        }
        Ok(values)
    }

    /// A buffer's bytes. No more than `needed` of them are decompressed.
    fn buffer(&self, batch: &Batch<'_>, span: Span, needed: u64) -> Result<Vec<u8>> {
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
        decoder
            .take(len.min(needed))
            .read_to_end(&mut bytes)
            .map_err(|cause| stream::failure(self.file, cause))?;
        Ok(bytes)
    }
}
