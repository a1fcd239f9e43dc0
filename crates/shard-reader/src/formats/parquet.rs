//! Parquet, decoded once into the cache.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::columns::{self, Chosen, Holds};
use super::decode::{self, Lists, Sink, check_fits};
use super::nested::ColumnPath;
use super::{Context, WantedColumns};
use crate::shard::ShardSpec;
use crate::storage::OpenFile;
use crate::types::{Dtype, Error, Format, Result};

/// Rows decoded at a time.
const BATCH_ROWS: usize = 256;

/// A file as the Parquet library wants it. It reads onward from `offset`.
#[derive(Clone)]
struct Chunks {
    file: Arc<OpenFile>,
    offset: u64,
}

impl Chunks {
    fn metadata(&self) -> Result<ArrowReaderMetadata> {
        catch_panic(&self.file, || ArrowReaderMetadata::load(self, Default::default()))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.file.size()
    }
}

impl Read for Chunks {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.file.reader(self.offset).read(out).inspect(|&read| self.offset += read as u64)
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<Self>;

    fn get_read(&self, offset: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(Self { file: self.file.clone(), offset }))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        self.file
            .bytes_at(start, len as u64)
            .map(Bytes::from)
            .map_err(|cause| ParquetError::External(cause.into()))
    }
}

fn unreadable(file: &OpenFile, cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    // The library has no error of its own for a codec that was left out.
    if let Some((_, codec)) = cause.split_once("Disabled feature at compile time: ") {
        return Error::unusable(
            file,
            format!("is compressed with {codec}; write it again with snappy, zstd, gzip, brotli or lz4"),
        );
    }
    Error::damaged(file, format!("cannot be read as Parquet: {cause:.300}"))
}

/// Runs library code, which on some damaged files panics rather than fails.
fn catch_panic<T, E: std::fmt::Display>(file: &OpenFile, call: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|cause| unreadable(file, cause)),
        Err(_) => Err(unreadable(file, "its pages contradict its metadata")),
    }
}

fn integer(item: &DataType) -> Option<Dtype> {
    item.is_integer().then(|| Dtype::of(item.primitive_width()? as u64, item.is_signed_integer()))?
}

/// A list's item type, and its width if that is fixed.
fn list(column: &DataType) -> Option<(&DataType, Option<u64>)> {
    match column {
        DataType::List(item) | DataType::LargeList(item) => Some((item.data_type(), None)),
        DataType::FixedSizeList(item, len @ 1..) => Some((item.data_type(), Some(*len as u64))),
        _ => None,
    }
}

pub(super) fn describe(file: OpenFile, context: &Context<'_>) -> Result<ShardSpec> {
    let chunks = Chunks { file: Arc::new(file), offset: 0 };
    let file = &*chunks.file;
    if file.size() < 12 || file.bytes_at(file.size() - 4, 4)? != b"PAR1" {
        return Err(Error::damaged(file, "does not end with a Parquet footer, so it is cut short"));
    }
    let metadata = chunks.metadata()?;
    let fields = metadata.schema().fields();
    let nested = WantedColumns::of(context).all_names().filter(|name| fields.find(name).is_none());
    let all_names = fields.iter().map(|field| &**field.name()).chain(nested);
    let (names, paths): (Vec<_>, Vec<_>) =
        all_names.filter_map(|name| Some((name, ColumnPath::find(fields, name)?))).unzip();
    let holds = |column: &DataType| match list(column) {
        Some((DataType::Float32 | DataType::Float64, _)) => Holds::Floats,
        list => Holds::new(
            column.is_nested(),
            list.is_some_and(|(item, _)| item.is_integer() || *item == DataType::Boolean),
        ),
    };
    let names: Vec<_> = names.into_iter().zip(paths.iter().map(|path| holds(&path.data_type))).collect();
    let chosen = columns::choose(file, &names, context)?;
    let Some((dtype, row_len)) =
        list(&paths[chosen.ids].data_type).and_then(|(item, row_len)| Some((integer(item)?, row_len)))
    else {
        return Err(Error::unusable(
            file,
            format!("column {:?} holds flags, not ids; set column", names[chosen.ids].0),
        ));
    };
    context.check_dtype(file, dtype)?;
    let settings = format!("{chosen:?} {paths:?}");
    let shard = decode::cached(file, Format::Parquet, settings, context, move |file, sink| {
        decode(&Chunks { file: file.clone(), offset: 0 }, &paths, &chosen, row_len.is_none(), sink)
    })?;
    Ok(ShardSpec { dtype, row_len, ..shard })
}

fn decode(
    chunks: &Chunks,
    paths: &[ColumnPath],
    chosen: &Chosen,
    are_documents: bool,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let (file, metadata) = (&*chunks.file, chunks.metadata()?);
    sink.default_masks = chosen.default_masks;
    let columns =
        [chosen.ids].into_iter().chain(chosen.masks.iter().map(|(mask, _)| *mask)).chain(chosen.lengths);
    let wanted: BTreeSet<usize> = columns.map(|column| paths[column].root).collect();
    let mut batches = catch_panic(file, || {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks.clone(), metadata.clone());
        builder
            .with_projection(ProjectionMask::roots(metadata.parquet_schema(), wanted.iter().copied()))
            .with_batch_size(BATCH_ROWS)
            .build()
    })?;
    let (mut done, total) = (0, metadata.metadata().file_metadata().num_rows() as u64);
    while let Some(batch) = catch_panic(file, || batches.next().transpose())? {
        let column = |number: usize| {
            // A batch has only the wanted columns, in the file's order.
            let (path, roots) = (&paths[number], batch.columns());
            let array = path.descend(&roots[wanted.range(..path.root).count()]);
            array.and_then(|array| lists(file, &array)).ok_or_else(|| columns::has_nulls(file))?
        };
        let masks =
            chosen.masks.iter().map(|&(mask, kind)| Ok((kind, column(mask)?))).collect::<Result<Vec<_>>>()?;
        sink.lists(&column(chosen.ids)?, &masks, chosen.lengths.map(column).transpose()?, are_documents)?;
        done += batch.num_rows() as u64;
        sink.progress(done, total);
    }
    if done != total {
        return Err(Error::damaged(
            file,
            format!("its footer declares {total} rows, but its pages hold {done}"),
        ));
    }
    Ok(())
}

/// `None` if any row or value is null.
fn lists(file: &OpenFile, column: &dyn Array) -> Option<Result<Lists>> {
    let (offsets, items): (Vec<usize>, _) = if let Some(lists) = column.as_list_opt::<i32>() {
        (lists.offsets().iter().map(|&offset| offset as usize).collect(), lists.values())
    } else if let Some(lists) = column.as_list_opt::<i64>() {
        (lists.offsets().iter().map(|&offset| offset as usize).collect(), lists.values())
    } else {
        let rows = column.as_fixed_size_list_opt()?;
        ((0..=rows.len()).map(|row| row * rows.value_length() as usize).collect(), rows.values())
    };
    let items = items.slice(offsets[0], offsets[column.len()] - offsets[0]);
    if column.null_count() + items.null_count() > 0 {
        return None;
    }
    let ends = offsets[1..].iter().map(|end| end - offsets[0]).collect();
    if let Some(flags) = items.as_boolean_opt() {
        return Some(Ok(Lists { ends, values: flags.values().iter().map(i64::from).collect() }));
    }
    let (width, data) = (items.data_type().primitive_width()?, items.to_data());
    let bytes = &data.buffers()[0][data.offset() * width..][..items.len() * width];
    let values = match integer(items.data_type()) {
        None => columns::float_mask(file, width, bytes),
        Some(dtype) => check_fits(file, dtype, bytes).map(|()| {
            let mut values = vec![0; items.len()];
            dtype.widen(bytes, &mut values);
            values
        }),
    };
    Some(values.map(|values| Lists { ends, values }))
}
