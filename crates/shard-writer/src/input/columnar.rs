//! Text in a column of a Parquet or Arrow file. Columns of ids are left to `shard_reader`.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use shard_reader::internal::{ColumnPath, Warnings};

use super::Reader;
use super::inspect::is_named_like_ids;
use super::stream::utf8;
use crate::error::{Error, Result, list};
use crate::options::{BuildOptions, InputFormat};
use crate::record::{CHUNK_BYTES, Chunk, Entry, Texts};

type Failure = Box<dyn std::error::Error>;
/// The distinct texts of a batch, and which of them each row has.
type Dictionary = (ArrayRef, Vec<usize>);

/// What closes a whole Arrow stream. One that was cut between batches would still parse.
const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];

pub(crate) struct ColumnReader {
    name: String,
    batches: Box<dyn RecordBatchReader>,
    column: ColumnPath,
    current: Option<(ArrayRef, Option<Dictionary>)>,
    next_row: usize,
    rows_read: u64,
    size: u64,
    rows: Option<u64>,
    /// Shares its position with the reader's own handle.
    file: File,
    has_ids_too: bool,
}

impl ColumnReader {
    /// Opens the column of text; `None` if the file holds ids instead.
    pub fn open(
        path: &Path,
        format: InputFormat,
        options: &BuildOptions,
        warnings: &Warnings,
    ) -> Result<Option<Self>> {
        let name = path.display().to_string();
        let mut file = catch_panic(&name, || Ok(File::open(path)?))?;
        let size = catch_panic(&name, || Ok(file.metadata()?.len()))?;
        let has_ids_too;
        let (batches, column, rows): (Box<dyn RecordBatchReader>, _, _) = if format == InputFormat::Parquet {
            let builder =
                catch_panic(&name, || Ok(ParquetRecordBatchReaderBuilder::try_new(file.try_clone()?)?))?;
            let Some(column) = text_column(&name, builder.schema(), options, warnings)? else {
                return Ok(None);
            };
            has_ids_too = builder.schema().index_of("input_ids").is_ok();
            let rows = builder.metadata().file_metadata().num_rows().max(1) as u64;
            let bytes =
                builder.metadata().row_groups().iter().map(|group| group.total_byte_size().max(0) as u64);
            // Rows may be whole books, so a batch is sized by bytes.
            let row_bytes = (bytes.fold(0, u64::saturating_add) / rows).max(1);
            let batch_rows = (CHUNK_BYTES as u64 / row_bytes).clamp(1, 1024) as usize;
            let only = ProjectionMask::roots(builder.parquet_schema(), [column.root]);
            let batches = catch_panic(&name, || {
                Ok(builder.with_projection(only).with_batch_size(batch_rows).build()?)
            })?;
            // The batches now have only that column.
            let mut column = column;
            column.root = 0;
            (Box::new(batches), column, Some(rows))
        } else {
            let batches = catch_panic(&name, || open_arrow(&mut file))?;
            let Some(column) = text_column(&name, &batches.schema(), options, warnings)? else {
                return Ok(None);
            };
            has_ids_too = batches.schema().index_of("input_ids").is_ok();
            (batches, column, None)
        };
        Ok(Some(Self {
            name,
            batches,
            column,
            current: None,
            next_row: 0,
            rows_read: 0,
            size,
            rows,
            file,
            has_ids_too,
        }))
    }

    /// Moves to a batch with rows left; `false` at the end.
    fn fill(&mut self) -> Result<bool> {
        while self.current.as_ref().is_none_or(|(array, _)| self.next_row == array.len()) {
            let Some(batch) = catch_panic(&self.name, || Ok(self.batches.next().transpose()?))? else {
                return Ok(false);
            };
            let array = self.column.descend(batch.column(self.column.root));
            let array = array
                .ok_or_else(|| Error::input(&self.name, "its data contradicts its schema; copy it again"))?;
            let dictionary = array.as_any_dictionary_opt().filter(|words| !words.values().is_empty());
            let dictionary = dictionary.map(|words| (words.values().clone(), words.normalized_keys()));
            (self.current, self.next_row) = (Some((array, dictionary)), 0);
        }
        Ok(true)
    }
}

fn open_arrow(file: &mut File) -> Result<Box<dyn RecordBatchReader>, Failure> {
    let (mut first, mut last) = ([0; 6], [0; 8]);
    file.read_exact(&mut first)?;
    file.seek(std::io::SeekFrom::End(-8))?;
    file.read_exact(&mut last)?;
    file.rewind()?;
    let reader = BufReader::new(file.try_clone()?);
    if &first == b"ARROW1" {
        Ok(Box::new(FileReader::try_new(reader, None)?))
    } else if last == END_OF_STREAM {
        Ok(Box::new(StreamReader::try_new(reader, None)?))
    } else {
        Err("it does not end as an Arrow stream does".into())
    }
}

/// The Arrow crates panic on some damaged files, where they return errors for others.
fn catch_panic<T>(name: &str, read: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
    let result =
        catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err("its structure is broken".into()));
    result.map_err(|error| {
        Error::input(name, format!("cannot read it ({error}); if it is damaged, copy it again"))
    })
}

/// The column of text. `None` if the file holds ids instead.
fn text_column(
    name: &str,
    schema: &Schema,
    options: &BuildOptions,
    warnings: &Warnings,
) -> Result<Option<ColumnPath>> {
    fn is_text(data: &DataType) -> bool {
        use DataType::{Binary, BinaryView, Dictionary, LargeBinary, LargeUtf8, Utf8, Utf8View};
        matches!(data, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView)
            || matches!(data, Dictionary(_, values) if is_text(values))
    }
    let is_ids = |data: &DataType| match data {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            item.data_type().is_integer()
        }
        _ => false,
    };
    let column = options.column.as_deref();
    let wanted = column.unwrap_or("text");
    let mut lists = schema.fields().iter().filter(|field| is_ids(field.data_type()));
    let problem = match ColumnPath::find(schema.fields(), wanted) {
        Some(found) if is_text(&found.data_type) => return Ok(Some(found)),
        Some(found) if is_ids(&found.data_type) => return Ok(None),
        Some(found) => format!("column {wanted:?} holds {}, not text or lists of ids", found.data_type),
        None if column.is_none()
            && let Some(ids) = lists.clone().next() =>
        {
            if !lists.any(|field| is_named_like_ids(field.name()))
                && let Some(text) = schema.fields().iter().find(|field| is_text(field.data_type()))
            {
                let (ids, setting) = (ids.name(), options.spelling.set("column", text.name()));
                let message = format!(
                    "{name}: has no column \"text\", so the numbers in {ids:?} are taken for token ids; to tokenize \
                     text instead, name its column, as in {setting}"
                );
                warnings.add("column-guessed", message);
            }
            return Ok(None);
        }
        None => format!("it has no column {wanted:?}"),
    };
    let names = list(schema.fields().iter().map(|field| format!("{:?}", field.name())));
    Err(Error::input(
        name,
        format!("{problem}; pick one of {names} with {}", options.spelling.name("column")),
    ))
}

fn value(array: &dyn Array, row: usize) -> Result<&str, String> {
    match array.data_type() {
        _ if array.is_null(row) => Err("its text is null".into()),
        DataType::Utf8 => Ok(array.as_string::<i32>().value(row)),
        DataType::LargeUtf8 => Ok(array.as_string::<i64>().value(row)),
        DataType::Utf8View => Ok(array.as_string_view().value(row)),
        DataType::Binary => utf8(array.as_binary::<i32>().value(row)),
        DataType::LargeBinary => utf8(array.as_binary::<i64>().value(row)),
        DataType::BinaryView => utf8(array.as_binary_view().value(row)),
        other => Err(format!("it holds {other}, not text")),
    }
}

impl Reader for ColumnReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let mut texts = Texts::default();
        while !texts.is_full() && self.fill()? {
            let Some((array, dictionary)) = &self.current else { break };
            let text = match dictionary {
                Some((words, keys)) if array.is_valid(self.next_row) => value(words, keys[self.next_row]),
                _ => value(array, self.next_row),
            };
            self.next_row += 1;
            self.rows_read += 1;
            match text {
                Ok(text) => texts.push(text),
                Err(problem) => texts.entries.push(Entry::Bad { number: self.rows_read, problem }),
            }
        }
        Ok(texts.into_chunk())
    }

    fn has_ids_too(&self) -> bool {
        self.has_ids_too
    }

    fn bytes_read(&self) -> u64 {
        let by_rows = |rows| (u128::from(self.size) * u128::from(self.rows_read) / u128::from(rows)) as u64;
        self.rows.map_or_else(|| (&self.file).stream_position().unwrap_or(0), by_rows).min(self.size)
    }
}
