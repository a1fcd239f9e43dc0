//! CSV with a header line, as programs and spreadsheets write it.
//!
//! The separator is the one under which a line near the top names the wanted column. A row may
//! have up to 64 MiB and 65,536 fields.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use csv_core::{ReadRecordResult, ReaderBuilder};

use shard_reader::internal::Warnings;

use super::quotes::badly_quoted_cells;
use super::stream::{Stream, utf8};
use super::{Reader, check_kept, unreadable};
use crate::error::{Error, Result, list};
use crate::options::BuildOptions;
use crate::record::{Chunk, Entry, MAX_RECORD_BYTES, RecordOrigin, Texts, kept_fields};
use crate::spelling::Spelling;

const SEPARATORS: &[u8] = b",\t;|";
const MAX_FIELDS: usize = 1 << 16;
/// Rows above the header, such as a title, that are passed over.
const MAX_TITLE_ROWS: usize = 10;

pub(crate) struct CsvReader {
    name: String,
    stream: Stream,
    rows: Rows,
    header: Header,
    /// The rows below it so far.
    rows_read: u64,
    /// The columns to keep, and the field of each.
    kept: Vec<String>,
    kept_fields: Vec<Option<usize>>,
    /// Whether the column's name leaves open that it holds ids, until a row shows that it does not.
    may_hold_ids: bool,
    /// Lines that a stray quote had swallowed, to be read again before the rest of the stream.
    unread: VecDeque<u8>,
    warnings: Warnings,
}

struct Header {
    separator: u8,
    /// Rows above it.
    above: usize,
    column: usize,
    /// Fields up to the last that has a name.
    fields: usize,
    /// Whether its line ends in CRLF, in which case line ends inside fields are read as LF.
    crlf: bool,
    /// Whether a space follows the separator before the column's name, and so belongs to no text.
    is_spaced: bool,
}

/// The parser, and the row that it read last.
struct Rows {
    parser: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    fields: usize,
    /// Where the row starts.
    line: u64,
    /// The row as it was written.
    raw: Vec<u8>,
}

impl Rows {
    fn new(separator: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(separator).build();
        Self { parser, bytes: vec![0; 1 << 10], ends: vec![0; 16], fields: 0, line: 1, raw: Vec::new() }
    }

    /// Reads a row; `false` at the end.
    fn advance(&mut self, input: &mut impl BufRead) -> io::Result<bool> {
        // Blank lines are passed here, so that the row's own line is known.
        while let Some(&byte @ (b'\r' | b'\n')) = input.fill_buf()?.first() {
            self.parser.set_line(self.parser.line() + u64::from(byte == b'\n'));
            input.consume(1);
        }
        (self.line, self.fields) = (self.parser.line(), 0);
        self.raw.clear();
        let (mut used, mut closing) = (0, false);
        loop {
            let available = input.fill_buf()?;
            // A last line end closes the last row, unless a quote is still open.
            let at_end = available.is_empty();
            let feed = if at_end && !closing { b"\n" } else { available };
            let (result, read, written, ended) =
                self.parser.read_record(feed, &mut self.bytes[used..], &mut self.ends[self.fields..]);
            closing |= at_end && read > 0;
            let taken = if at_end { 0 } else { read };
            self.raw.extend(&available[..taken]);
            input.consume(taken);
            used += written;
            self.fields += ended;
            match result {
                ReadRecordResult::Record => return Ok(true),
                ReadRecordResult::End => return Ok(false),
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull if used < MAX_RECORD_BYTES => self.bytes.resize(used * 2, 0),
                ReadRecordResult::OutputEndsFull if self.fields < MAX_FIELDS => {
                    self.ends.resize(self.fields * 2, 0)
                }
                _ => {
                    return Err(io::Error::new(
                        io::ErrorKind::Unsupported,
                        format!(
                            "the row at line {} is past the limits of {} MiB and {MAX_FIELDS} fields; \
                             is a quote left open?",
                            self.line,
                            MAX_RECORD_BYTES >> 20
                        ),
                    ));
                }
            }
        }
    }

    fn field(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    fn all(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.fields).map(|index| self.field(index))
    }

    /// The field that names `column`: exactly, or else but for case, spaces and quotes.
    fn position(&self, column: &str) -> Option<usize> {
        let loosely = |name: &[u8]| {
            String::from_utf8_lossy(name).trim().trim_matches('"').to_lowercase() == column.to_lowercase()
        };
        self.all().position(|name| name == column.as_bytes()).or_else(|| self.all().position(loosely))
    }

    /// Fields up to the last that holds something. Spreadsheets pad rows with empty ones.
    fn filled(&self) -> usize {
        (0..self.fields).rfind(|&index| !self.field(index).trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }
}

impl Header {
    fn find(head: &[u8], column: &str) -> Option<Self> {
        let candidates = SEPARATORS.iter().filter_map(|&separator| Self::find_with(head, column, separator));
        // The highest such line, split into the most fields; the comma, where that is one field.
        candidates.min_by_key(|header| (header.above, std::cmp::Reverse(header.fields)))
    }

    fn find_with(head: &[u8], column: &str, separator: u8) -> Option<Self> {
        let (mut rows, mut rest) = (Rows::new(separator), head);
        for above in 0..=MAX_TITLE_ROWS {
            if !rows.advance(&mut rest).ok()? {
                break;
            }
            if let Some(found) = rows.position(column) {
                let (is_exact, column) = (rows.field(found) == column.as_bytes(), found);
                let crlf = head[..head.len() - rest.len()].ends_with(b"\r");
                let is_spaced = !is_exact && column > 0 && rows.field(column).starts_with(b" ");
                return Some(Self { separator, above, column, fields: rows.filled(), crlf, is_spaced });
            }
        }
        None
    }
}

impl CsvReader {
    pub fn new(
        name: &str,
        mut stream: Stream,
        is_first: bool,
        options: &BuildOptions,
        warnings: &Warnings,
    ) -> Result<Self> {
        let column = options.column.as_deref().unwrap_or("text");
        let header = match Header::find(stream.head(), column) {
            Some(header) => header,
            None if stream.head().trim_ascii().is_empty() => Header {
                separator: b',',
                above: usize::MAX,
                column: 0,
                fields: 1,
                crlf: false,
                is_spaced: false,
            },
            None => return Err(Error::input(name, no_such_column(stream.head(), column, options.spelling))),
        };
        let mut rows = Rows::new(header.separator);
        for _ in 0..=header.above {
            if !rows.advance(stream.reader()).map_err(|error| unreadable(name, &error))? {
                break;
            }
        }
        let columns: Vec<_> = rows.all().map(|name| String::from_utf8_lossy(name).into_owned()).collect();
        check_kept(
            name,
            &columns,
            |kept| !is_first || columns.is_empty() || rows.position(kept).is_some(),
            options,
        )?;
        Ok(Self {
            name: name.to_owned(),
            rows_read: 0,
            kept: options.keep.clone(),
            kept_fields: options.keep.iter().map(|kept| rows.position(kept)).collect(),
            stream,
            rows,
            header,
            may_hold_ids: column != "text",
            unread: VecDeque::new(),
            warnings: warnings.clone(),
        })
    }

    /// Reads a row; `false` at the end.
    fn advance(&mut self) -> Result<bool> {
        let mut input = (&mut self.unread).chain(self.stream.reader());
        self.rows.advance(&mut input).map_err(|error| unreadable(&self.name, &error))
    }

    /// Fails if a stray quote has changed the text, or has joined several lines into this row. All but the first
    /// line are then read again.
    fn check_quotes(&mut self) -> Result<(), String> {
        let (row, separator) = (self.rows.raw.trim_ascii_end(), self.header.separator);
        let bad = badly_quoted_cells(row, separator);
        let line_end = memchr::memchr(b'\n', row);
        if bad.contains(&self.header.column) || !bad.is_empty() && line_end.is_some() {
            let line = self.rows.line;
            self.rows.raw[line_end.unwrap_or(row.len())..]
                .iter()
                .rev()
                .for_each(|&byte| self.unread.push_front(byte));
            self.rows.parser.reset();
            self.rows.parser.set_line(line);
            return Err("a quote opens a cell here and is never closed at its end; a cell that begins with a quote must \
                        end with one, and have those inside it doubled".into());
        }
        // Tab-separated files are often written with no quoting at all.
        let is_row = |line: &[u8]| line.split(|&byte| byte == b'\t').count() == self.header.fields;
        if separator == b'\t'
            && self.header.fields > 1
            && line_end.is_some()
            && row.split(|&byte| byte == b'\n').all(is_row)
        {
            let message = format!(
                "{}: line {}: quotes join several lines into one row, though each looks like a row by itself; if the \
                 quotes are part of the text, save the file as JSON Lines",
                self.name, self.rows.line
            );
            self.warnings.add("joined-rows", message);
        }
        Ok(())
    }

    fn origin(&self) -> RecordOrigin {
        let value = |index: usize| {
            let field = self.rows.field(self.kept_fields[index].filter(|&field| field < self.rows.fields)?);
            serde_json::to_string(&String::from_utf8_lossy(field)).ok()
        };
        RecordOrigin::new(self.rows_read, kept_fields(&self.kept, value))
    }

    fn text(&self) -> Result<&str, String> {
        let (rows, header) = (&self.rows, &self.header);
        if rows.filled() > header.fields || rows.fields <= header.column {
            return Err(format!(
                "it has {} fields where the header has {}, and text that holds {:?} or a line end needs quotes",
                rows.fields, header.fields, header.separator as char
            ));
        }
        match rows.field(header.column) {
            [b' ', b'"', ..] if header.is_spaced => {
                Err("a space before a quote leaves open where the text ends".into())
            }
            [b' ', text @ ..] if header.is_spaced => utf8(text),
            text => utf8(text),
        }
    }
}

fn is_list_of_ids(field: &str) -> bool {
    serde_json::from_str::<Vec<i64>>(field).is_ok_and(|ids| ids.len() > 1)
}

fn no_such_column(head: &[u8], column: &str, spelling: Spelling) -> String {
    let names = SEPARATORS.iter().rev().map(|&separator| {
        let mut rows = Rows::new(separator);
        let found = rows.advance(&mut &head[..]).unwrap_or(false);
        let shorten = |name| String::from_utf8_lossy(name).chars().take(40).collect::<String>();
        rows.all().filter(|_| found).map(|name| format!("{:?}", shorten(name))).collect::<Vec<_>>()
    });
    let names = list(names.max_by_key(Vec::len).unwrap_or_default());
    let option = spelling.name("column");
    format!("line 1: it has no column {column:?}, only {names}; pick one with {option}, or add a header line")
}

impl Reader for CsvReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let mut texts = Texts::default();
        while !texts.is_full() && self.advance()? {
            self.rows_read += 1;
            if let Err(problem) = self.check_quotes() {
                texts.entries.push(Entry::Bad { number: self.rows.line, problem });
                continue;
            }
            if std::mem::take(&mut self.may_hold_ids) && self.text().is_ok_and(is_list_of_ids) {
                let problem = "the column holds lists of ids, and CSV is read only as text; save them as JSON Lines or Parquet";
                return Err(Error::input(&self.name, problem));
            }
            match self.text() {
                // A line of spaces between rows.
                _ if self.rows.fields < self.header.fields && self.rows.filled() == 0 => {
                    texts.push("", self.origin())
                }
                Ok(text) if self.header.crlf && text.contains('\r') => {
                    texts.push(&text.replace("\r\n", "\n"), self.origin())
                }
                Ok(text) => texts.push(text, self.origin()),
                Err(problem) => texts.entries.push(Entry::Bad { number: self.rows.line, problem }),
            }
        }
        Ok(texts.into_chunk())
    }

    fn bytes_read(&self) -> u64 {
        self.stream.bytes_read()
    }
}
