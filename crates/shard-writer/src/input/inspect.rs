//! Finds out what one input file holds, from its name and its first bytes.

use std::sync::Arc;

use shard_reader::internal::{
    DefaultMasks, FileType, Warnings, extension_of, json_lines, warn_of_packed_rows,
};

use super::csv::CsvReader;
use super::file::{InputFile, input_format};
use super::stream::Stream;
use super::{Reader, check_kept, jsonl, unreadable};
use crate::error::{Error, Result};
use crate::options::{BuildOptions, InputFormat};
use crate::record::{JsonColumns, RecordKind};

/// A file whose first bytes have shown what it holds.
pub(super) enum Inspected {
    Empty,
    /// For `shard_reader` to read.
    Tokens,
    Text(Stream),
    JsonLines(Stream, Arc<JsonColumns>),
    /// With what its records are called, and what they hold.
    Table(Box<dyn Reader>, &'static str, RecordKind),
}

impl Inspected {
    pub fn default_masks(&self) -> DefaultMasks {
        match self {
            Self::JsonLines(_, columns) => columns.default_masks(),
            _ => DefaultMasks::default(),
        }
    }

    pub fn kind(&self) -> RecordKind {
        match self {
            Self::JsonLines(_, columns) => columns.kind(),
            Self::Tokens => RecordKind::Ids,
            Self::Table(.., kind) => *kind,
            _ => RecordKind::Text,
        }
    }

    /// Whether it holds ids, or text that is all numbers.
    pub fn may_hold_ids(&self) -> bool {
        self.kind().holds_ids() || matches!(self, Self::Text(stream) if is_numbers(stream.head()))
    }
}

/// The input that `is_first` must have the columns to keep.
pub(super) fn inspect(
    file: &InputFile,
    is_first: bool,
    options: &BuildOptions,
    warnings: &Warnings,
) -> Result<Inspected> {
    let (name, named) = (file.name(), file.named_format());
    // Tokens may begin with any bytes, even gzip's.
    if options.input_format.is_none() && named == Some(InputFormat::Tokens) {
        return Ok(Inspected::Tokens);
    }
    let stream = file.open().map_err(|error| unreadable(&name, &error))?;
    let head = stream.head();
    let by_magic = FileType::by_head(head).map(input_format);
    // A column means a table, whatever the file is called.
    let has_columns = options.column.as_ref().is_some_and(|column| named.is_none() || column != "text");
    let format = match options.input_format.or(by_magic).or(named.filter(|&named| named != InputFormat::Text))
    {
        Some(format) => format,
        None if (named.is_none() || options.column.is_some() || options.chat.is_some())
            && is_json(&name, head, options) =>
        {
            InputFormat::Jsonl
        }
        None if named.is_none() && head.contains(&0) => InputFormat::Tokens,
        None if has_columns => InputFormat::Csv,
        None => InputFormat::Text,
    };
    match format {
        InputFormat::Text | InputFormat::Csv if options.chat.is_some() && head.trim_ascii().is_empty() => {
            Ok(Inspected::Empty)
        }
        InputFormat::Text | InputFormat::Csv if options.chat.is_some() => Err(Error::input(
            name,
            "chats are read from JSON, Parquet or Arrow, and it is none of those; save them as JSON Lines",
        )),
        InputFormat::Text => {
            check_kept(&name, &[], |_| !is_first, options)?;
            if options.input_format.is_none()
                && is_json(&name, head, options)
                && mentions_column(head, options)
            {
                let (json, text) = (
                    options.spelling.set("input_format", "jsonl"),
                    options.spelling.set("input_format", "text"),
                );
                warnings.add("json-as-text", format!("{name}: looks like JSON, but is read as plain text because of its name; pass {json} or {text}"));
            }
            Ok(Inspected::Text(stream))
        }
        InputFormat::Jsonl => {
            let mut stream = stream.into_json_lines().map_err(|error| unreadable(&name, &error))?;
            let columns = jsonl::columns(&name, &mut stream, is_first, options)?;
            if matches!(&columns, Some(JsonColumns::Ids(parser)) if parser.has_lengths()) {
                warn_of_packed_rows(&name, warnings);
            }
            Ok(columns.map_or(Inspected::Empty, |columns| Inspected::JsonLines(stream, Arc::new(columns))))
        }
        InputFormat::Csv => Ok(Inspected::Table(
            Box::new(CsvReader::new(&name, stream, is_first, options, warnings)?),
            "line",
            RecordKind::Text,
        )),
        _ if file.size.is_none() => Err(Error::input(
            name,
            "it holds binary data, which cannot be read from a pipe; save it to a file",
        )),
        InputFormat::Tokens => Ok(Inspected::Tokens),
        _ if !stream.is_plain && by_magic.is_some() => Err(Error::input(
            name,
            "Parquet and Arrow files cannot be read while compressed as a whole; unpack it",
        )),
        #[cfg(feature = "columnar")]
        _ => Ok(match super::columnar::open(file, format, is_first, options, warnings)? {
            Some((reader, kind)) => Inspected::Table(reader, "row", kind),
            None => Inspected::Tokens,
        }),
        #[cfg(not(feature = "columnar"))]
        _ => Err(Error::input(
            name,
            "reading it needs the cargo feature `columnar`; build with that feature on",
        )),
    }
}

/// Whether a column's name says that its lists of integers are tokens, rather than tags or scores.
pub(super) fn is_named_like_ids(column: &str) -> bool {
    column == "ids" || column.contains("token") || column.ends_with("input_ids")
}

pub(super) fn is_numbers(head: &[u8]) -> bool {
    head.iter().any(u8::is_ascii_digit)
        && head.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_whitespace() || b",-".contains(byte))
}

/// Whether a file that is not named like JSON holds records in JSON.
fn is_json(name: &str, head: &[u8], options: &BuildOptions) -> bool {
    // Among source code, many other kinds of file are JSON too.
    let may_be_array = extension_of(name.rsplit('/').next().unwrap_or(name)).is_empty()
        || mentions_column(head, options)
        || options.chat.is_some();
    json_lines::is_json_lines(head) || may_be_array && json_lines::is_array_of_records(head)
}

fn mentions_column(head: &[u8], options: &BuildOptions) -> bool {
    let (head, column) = (String::from_utf8_lossy(head), options.column.as_deref().unwrap_or("text"));
    [column.rsplit('.').next().unwrap_or(column), "input_ids"]
        .iter()
        .any(|key| head.contains(&format!("\"{key}\"")))
}
