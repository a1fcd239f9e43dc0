//! Arrow IPC streams and files. Only their metadata is parsed: the tokens are addressed where they lie,
//! unless the buffers are compressed or the mask is packed into bits.

use std::io::Read;
use std::sync::Arc;

use arrow_ipc::CompressionType;

use super::arrow_layout::{Batch, Ipc, List, Span};
use super::decode::{self, Sink};
use super::stream::{self, Codec};
use super::{Context, columns};
use crate::column::Column;
use crate::index::{Index, Rule};
use crate::mask::{Mask, MaskKind};
use crate::pool::DataFile;
use crate::runs::Runs;
use crate::spec::ShardSpec;
use crate::storage::Opened;
use crate::{Dtype, Error, Format, Result, Words, cache, records};

/// A smaller file's batches are found again each time.
const CACHED_FROM: u64 = 64 << 20;
/// The most that one compressed buffer may hold.
const MAX_BUFFER: u64 = 2 << 30;

/// The columns to read.
struct Table<'a> {
    file: &'a Opened,
    ipc: Ipc<'a>,
    ids: List,
    dtype: Dtype,
    mask: Option<(List, MaskKind)>,
}

pub(super) fn describe(file: &Opened, head: &[u8], context: &Context<'_>) -> Result<ShardSpec> {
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
    let places = if file.size() < CACHED_FROM {
        Words::from(table.places()?)
    } else {
        let key = cache::key(file.content_key(), chosen);
        context.store.checked_words("arrow", key, |words| table.could_give(words), || table.places())?
    };
    let shard = match places.as_chunks() {
        (places, []) => table.in_place(places)?,
        _ => decode::cached(file, Format::Arrow, chosen, context, |sink| table.decode(sink))?,
    };
    Ok(ShardSpec { dtype, row_len: ids.row_len, ..shard })
}

impl Table<'_> {
    /// Six words for each batch: its rows and tokens; the byte offsets of its tokens, its mask and its
    /// list ends; and its first list offset. One word alone if the file must be decoded.
    fn places(&self) -> Result<Vec<u64>> {
        let (mut words, mut in_place) = (Vec::new(), self.mask.is_none_or(|(mask, _)| mask.dtype.is_some()));
        self.ipc.for_each_batch(|batch| {
            in_place &= batch.compression.is_none();
            if in_place {
                let (ids, mask) = (
                    self.place(batch, self.ids)?,
                    self.mask.map(|(mask, _)| self.place(batch, mask)).transpose()?,
                );
                if let Some([count, ..]) = mask.filter(|mask| mask[0] != ids[0]) {
                    return Err(Error::unusable(
                        self.file,
                        format!("a batch {}", columns::uneven(count as usize, ids[0] as usize)),
                    ));
                }
                let [count, tokens, ends, first] = ids;
                words.extend([batch.rows, count, tokens, mask.map_or(0, |mask| mask[1]), ends, first]);
            }
            Ok(())
        })?;
        Ok(if in_place { words } else { vec![0] })
    }

    /// Whether `words` are [`places`](Self::places) inside this file.
    fn could_give(&self, words: &[u64]) -> bool {
        let (places, []) = words.as_chunks::<6>() else { return words == [0] };
        let fit = |len: usize, offset: usize, dtype: Dtype| {
            records::fit(
                places.iter().map(|place| (place[len], place[offset])),
                dtype.width(),
                self.file.size(),
            )
        };
        fit(1, 2, self.dtype)
            && self.mask.is_none_or(|(mask, _)| mask.dtype.is_some_and(|dtype| fit(1, 3, dtype)))
            && (self.ids.row_len.is_some() || fit(0, 4, self.ids.offsets))
    }

    /// One column of one batch: its count of values, the byte offsets of those and of its list ends, and
    /// its first list offset.
    fn place(&self, batch: &Batch<'_>, list: List) -> Result<[u64; 4]> {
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
        Ok([last - first, values.start + first * width, offsets.start + step, first])
    }

    fn short_buffer(&self) -> Error {
        Error::damaged(self.file, "a record batch has fewer values than its lists need")
    }

    fn in_place(&self, places: &[[u64; 6]]) -> Result<ShardSpec> {
        let data = DataFile::of(self.file);
        let runs = |len: usize, value: usize| {
            Arc::new(Runs::new(Runs::table(places.iter().map(|place| (place[len], place[value])))))
        };
        let column = |runs: &Arc<Runs>, dtype| Column::in_records(data.clone(), runs, dtype);
        let index = self.ids.row_len.is_none().then(|| {
            let shifts = places.iter().scan(0u64, |before, &[rows, count, .., first]| {
                let shift = before.wrapping_sub(first);
                *before += count;
                Some((rows, shift))
            });
            let rows = runs(0, 4);
            Index::derived(
                column(&rows, self.ids.offsets),
                rows.total(),
                Rule::Batches(Runs::new(Runs::table(shifts))),
            )
        });
        let tokens = runs(1, 2);
        Ok(ShardSpec {
            index,
            mask: self
                .mask
                .and_then(|(mask, kind)| Some(Mask::boxed(column(&runs(1, 3), mask.dtype?), kind))),
            ..ShardSpec::in_file(Format::Arrow, self.file, column(&tokens, self.dtype), tokens.total())?
        })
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
            _ => Codec::Zstd.decoder(self.file, packed)?,
        };
        let mut bytes = Vec::new();
        decoder.take(len).read_to_end(&mut bytes).map_err(|cause| stream::failure(self.file, cause))?;
        Ok(bytes)
    }
}
