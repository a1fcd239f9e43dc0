//! Chooses what to read of a Parquet or Arrow file, and reads a column of text. Columns of ids are left to `shard_reader`.

use std::collections::BTreeSet;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Schema};
use shard_reader::internal::{ColumnPath, Warnings};

use super::file::InputFile;
use super::inspect::is_named_like_ids;
use super::table::{Batches, Table};
use super::table_json::{JsonRows, text_value};
use super::{Reader, check_kept, jsonl};
use crate::chat::{RECORD_KEYS, has_chat_keys};
use crate::error::{Error, Result, list};
use crate::options::{BuildOptions, InputFormat};
use crate::record::{Chunk, Entry, JsonColumns, RecordKind, RecordOrigin, Texts};

/// The distinct texts of a batch, and which of them each row has.
type Dictionary = (ArrayRef, Vec<usize>);

/// The reader for a table, and what its rows hold. `None` if they hold ids.
pub(super) fn open(
    file: &InputFile,
    format: InputFormat,
    is_first: bool,
    options: &BuildOptions,
    warnings: &Warnings,
) -> Result<Option<(Box<dyn Reader>, RecordKind)>> {
    let (name, table) = (file.name(), Table::open(file, format)?);
    let schema = table.schema();
    let find = |column: &str| ColumnPath::find(schema.fields(), column);
    let has_ids_too = find("input_ids").is_some();
    let chat_keys: Vec<_> = RECORD_KEYS.into_iter().chain(options.column.as_deref()).collect();

    let (columns, keys) = match options.chat.is_none().then(|| text_column(&name, &schema, options, warnings))
    {
        None => (JsonColumns::Chat, chat_keys),
        Some(Ok(None)) => return Ok(None),
        Some(Ok(Some(mut column))) if options.keep.is_empty() => {
            // The batches have only that column.
            let batches = table.read(vec![std::mem::take(&mut column.root)])?;
            let reader =
                ColumnReader { batches, column, current: None, next_row: 0, rows_read: 0, has_ids_too };
            return Ok(Some((Box::new(reader), RecordKind::Text)));
        }
        Some(Ok(Some(_))) => {
            (jsonl::text_column(options, has_ids_too), vec![options.column.as_deref().unwrap_or("text")])
        }
        Some(Err(_)) if has_chat_keys(|key| find(key).is_some()) => {
            let is_text = |key: &str| {
                options.column.is_none() && find(key).is_some_and(|found| is_text(&found.data_type))
            };
            let columns =
                jsonl::without_chat(is_text, options).map_err(|problem| Error::input(&name, problem))?;
            (columns, vec!["prompt", "completion"])
        }
        Some(Err(error)) => return Err(error),
    };
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
    check_kept(&name, &names, |kept| !is_first || find(kept).is_some(), options)?;
    let roots = |keys: &mut dyn Iterator<Item = &str>| {
        keys.filter_map(|key| Some(find(key)?.root)).collect::<BTreeSet<_>>()
    };
    let (own, kept) = (roots(&mut keys.into_iter()), roots(&mut options.keep.iter().map(String::as_str)));
    if own.is_empty() {
        let (names, column) =
            (list(names.iter().map(|name| format!("{name:?}"))), options.spelling.name("column"));
        return Err(Error::input(
            name,
            format!("it has no column of chats; pick one of {names} with {column}"),
        ));
    }
    let all: Vec<_> = own.union(&kept).copied().collect();
    let (drops_nulls, kind) = (all.iter().map(|root| own.contains(root)).collect(), columns.kind());
    Ok(Some((Box::new(JsonRows::new(table.read(all)?, drops_nulls, columns)), kind)))
}

struct ColumnReader {
    batches: Batches,
    column: ColumnPath,
    current: Option<(ArrayRef, Option<Dictionary>)>,
    next_row: usize,
    rows_read: u64,
    has_ids_too: bool,
}

impl ColumnReader {
    /// Moves to a batch with rows left; `false` at the end.
    fn fill(&mut self) -> Result<bool> {
        while self.current.as_ref().is_none_or(|(array, _)| self.next_row == array.len()) {
            let Some(batch) = self.batches.next()? else {
                return Ok(false);
            };
            let array = self.column.descend(batch.column(self.column.root));
            let array = array.ok_or_else(|| {
                Error::input(&self.batches.name, "its data contradicts its schema; copy it again")
            })?;
            let dictionary = array.as_any_dictionary_opt().filter(|words| !words.values().is_empty());
            let dictionary = dictionary.map(|words| (words.values().clone(), words.normalized_keys()));
            (self.current, self.next_row) = (Some((array, dictionary)), 0);
        }
        Ok(true)
    }
}

fn is_text(data: &DataType) -> bool {
    use DataType::{Binary, BinaryView, Dictionary, LargeBinary, LargeUtf8, Utf8, Utf8View};
    matches!(data, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView)
        || matches!(data, Dictionary(_, values) if is_text(values))
}

/// The column of text. `None` if the file holds ids instead.
fn text_column(
    name: &str,
    schema: &Schema,
    options: &BuildOptions,
    warnings: &Warnings,
) -> Result<Option<ColumnPath>> {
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

impl Reader for ColumnReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let mut texts = Texts::default();
        while !texts.is_full() && self.fill()? {
            let Some((array, dictionary)) = &self.current else { break };
            let text = match dictionary {
                Some((words, keys)) if array.is_valid(self.next_row) => {
                    text_value(words, keys[self.next_row])
                }
                _ => text_value(array, self.next_row),
            };
            self.next_row += 1;
            self.rows_read += 1;
            match text {
                Ok(text) => texts.push(text, RecordOrigin::new(self.rows_read, None)),
                Err(problem) => texts.entries.push(Entry::Bad { number: self.rows_read, problem }),
            }
        }
        Ok(texts.into_chunk())
    }

    fn has_ids_too(&self) -> bool {
        self.has_ids_too
    }

    fn bytes_read(&self) -> u64 {
        self.batches.bytes_read(self.rows_read)
    }
}
