//! Opens each listed file with the reader that it needs, and gives a part its share of them.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::csv::CsvReader;
use super::feed::{Feed, Item, Origin};
use super::jsonl::{self, JsonlReader};
use super::listing::{InputFile, Listing};
use super::stream::Stream;
use super::text::TextReader;
use super::{Content, Reader, tokens, unreadable};
use crate::builder::Events;
use crate::chunk::{Batch, Chunk, Entry, JsonColumns};
use crate::error::list;
use crate::{BuildOptions, Error, InputFormat, Part, Result, Tokenizer};

/// A file that has been looked into.
enum Opened {
    Empty,
    /// For `shard_reader` to read.
    Tokens,
    Text(Stream),
    JsonLines(Stream, Arc<JsonColumns>),
    Table(Box<dyn Reader>, &'static str),
}

impl Opened {
    /// Whether it holds ids, and whether they are masked.
    fn kind(&self) -> (bool, bool) {
        match self {
            Self::JsonLines(_, columns) => (columns.holds_ids, columns.mask.is_some()),
            _ => (matches!(self, Self::Tokens), false),
        }
    }
}

pub(crate) fn open<'a>(
    inputs: &[PathBuf],
    out: &Path,
    cache: &Path,
    options: &'a BuildOptions,
    tokenizer: &Tokenizer,
    events: &mut Events<'_>,
) -> Result<(Content, Feed<'a>)> {
    let says_tokens = options.source.format.is_some() || options.source.dtype.is_some();
    let format = options.input_format.or(says_tokens.then_some(InputFormat::Tokens));
    if format == Some(InputFormat::Tokens) {
        return tokens::open(inputs, cache, options);
    }
    let listing = Listing::new(inputs, out, format)?;
    if listing.has_tokens {
        return tokens::open(inputs, cache, options);
    }
    // A stream can be opened only once, so what was opened here is kept for reading.
    let mut looked_into = Vec::new();
    for file in &listing.files {
        looked_into.push(look_into(file, options)?);
        if !matches!(looked_into.last(), Some(Opened::Empty)) {
            break;
        }
    }
    let kind = match looked_into.last() {
        Some(Opened::Tokens) => return tokens::open(inputs, cache, options),
        Some(Opened::Text(stream)) if format.is_none() && is_numbers(stream.head()) => {
            events.note(
                "the input is read as text, but holds only numbers; if they are ids, pass --format text",
            )?;
            (false, false)
        }
        first => first.map_or((false, false), Opened::kind),
    };
    check_source_options(options, kind)?;
    let has_ids_too = match looked_into.last() {
        Some(Opened::JsonLines(_, columns)) => columns.has_ids_too,
        Some(Opened::Table(reader, _)) => reader.has_ids_too(),
        _ => false,
    };
    if has_ids_too && options.column.is_none() {
        events.note("tokenizing the column \"text\"; to store the ids beside it, pass --column input_ids")?;
    }
    if !listing.clutter.is_empty() {
        let names = list(listing.clutter.iter().map(|path| path.display()));
        events.note(format!("left out as not data (name a file to read it): {names}"))?;
    }

    let digest = if options.part.is_some() { listing.digest() } else { 0 };
    let total = listing.files.iter().filter_map(|file| file.size).sum();
    let has_shards =
        kind.0 && options.shard_tokens.is_none() && listing.files.iter().all(|file| file.size.is_some());
    let share = options.part.unwrap_or(Part::WHOLE).share(total);
    let (mut items, mut looked_into, mut start) = (Vec::new(), looked_into.into_iter(), 0);
    for file in listing.files {
        let (opened, size) = (looked_into.next(), file.size.unwrap_or(0));
        let whole = start..start + size;
        start = whole.end;
        let mine =
            share.start.max(whole.start) - whole.start..share.end.min(whole.end).saturating_sub(whole.start);
        // A file that is not split goes to the part that has its middle.
        let middle = (whole.start + size / 2).min(total.saturating_sub(1));
        let has_middle = options.part.is_none() || total == 0 || share.contains(&middle);
        let mine = if has_shards && has_middle { 0..size } else { mine };
        if !has_middle && (has_shards || mine.is_empty()) {
            continue;
        }
        let (identity, bytes) = (file.identity, file.size.map(|_| mine.end.saturating_sub(mine.start)));
        let tokenizer = tokenizer.clone();
        let open = move || {
            let opened = opened.map_or_else(|| look_into(&file, options), Ok)?;
            check_kind(&file, &opened, kind)?;
            let stretch = (mine != (0..size) && !mine.is_empty()).then_some(mine);
            let (reader, origin) = reader(&file, opened, stretch, has_middle, options, &tokenizer)?;
            Ok((if has_shards { Box::new(OneShard { reader, has_ended: false }) } else { reader }, origin))
        };
        items.push(Item { identity, bytes, open: Box::new(open) });
    }
    Ok((
        if kind.0 { Content { has_shards, ..Content::ids(kind.1) } } else { Content::default() },
        Feed::new(items, digest),
    ))
}

/// Refuses settings that only token files have, rather than pass over them.
fn check_source_options(options: &BuildOptions, (holds_ids, _): (bool, bool)) -> Result<()> {
    let source = &options.source;
    let given = [
        ("--range", source.range != Default::default()),
        ("--exclude", !source.exclude.is_empty()),
        ("--mask", !holds_ids && source.mask.iter().any(|mask| mask != "none")),
    ];
    match given.into_iter().find(|(_, is_given)| *is_given) {
        Some((option, _)) => Err(Error::option(option, "it applies to token files, which this input is not")),
        None => Ok(()),
    }
}

fn check_kind(file: &InputFile, opened: &Opened, kind: (bool, bool)) -> Result<()> {
    let describe = |kind| match kind {
        (false, _) => "text",
        (true, false) => "ids",
        (true, true) => "ids with a mask",
    };
    let found = match opened {
        Opened::Tokens => "binary data or tokens",
        Opened::Empty => return Ok(()),
        _ if opened.kind() == kind => return Ok(()),
        _ => describe(opened.kind()),
    };
    let problem = format!(
        "it holds {found}, but the first input holds {}; leave it out by naming the others with a glob",
        describe(kind)
    );
    Err(Error::input(file.name(), problem))
}

/// Reads the `stretch` of a file that is this part's, or all of it.
fn reader(
    file: &InputFile,
    opened: Opened,
    stretch: Option<Range<u64>>,
    has_middle: bool,
    options: &BuildOptions,
    tokenizer: &Tokenizer,
) -> Result<(Box<dyn Reader>, Origin)> {
    let name = file.name();
    let origin = Origin::new(&name, "line");
    Ok(match (opened, stretch) {
        (Opened::JsonLines(stream, columns), Some(stretch)) if stream.is_plain => {
            let (lines, start) =
                Stream::lines_in(&file.path, stretch).map_err(|error| unreadable(&name, &error))?;
            (Box::new(JsonlReader::new(&name, lines, &columns)), origin.starting_at(&file.path, start))
        }
        (Opened::JsonLines(stream, columns), _) if has_middle => {
            (Box::new(JsonlReader::new(&name, stream, &columns)), origin)
        }
        (Opened::Text(stream), _) if has_middle => {
            (Box::new(TextReader::new(&name, stream, options.split, tokenizer)), origin)
        }
        (Opened::Table(reader, unit), _) if has_middle => (reader, Origin::new(&name, unit)),
        _ => (Box::new(Nothing), origin),
    })
}

fn look_into(file: &InputFile, options: &BuildOptions) -> Result<Opened> {
    let (name, named) = (file.name(), file.named_format());
    // Tokens may begin with any bytes, even gzip's.
    if options.input_format.is_none() && named == Some(InputFormat::Tokens) {
        return Ok(Opened::Tokens);
    }
    let mut stream = Stream::open(&file.path).map_err(|error| unreadable(&name, &error))?;
    let head = stream.head();
    let by_magic = match head {
        [b'P', b'A', b'R', b'1', 0..0x20, ..] => Some(InputFormat::Parquet),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xFF, 0xFF, 0xFF, 0xFF, _, _, _, 0, ..] => {
            Some(InputFormat::Arrow)
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(InputFormat::Tokens),
        _ => None,
    };
    // A column means a table, whatever the file is called.
    let has_columns = options.column.as_ref().is_some_and(|column| named.is_none() || column != "text");
    let format = match options.input_format.or(by_magic).or(named.filter(|&named| named != InputFormat::Text))
    {
        Some(format) => format,
        None if (named.is_none() || options.column.is_some()) && jsonl::looks_like(head) => {
            InputFormat::Jsonl
        }
        None if named.is_none() && head.contains(&0) => InputFormat::Tokens,
        None if has_columns => InputFormat::Csv,
        None => InputFormat::Text,
    };
    match format {
        InputFormat::Text => Ok(Opened::Text(stream)),
        InputFormat::Jsonl => Ok(match jsonl::columns(&name, &mut stream, options)? {
            Some(columns) => Opened::JsonLines(stream, Arc::new(columns)),
            None => Opened::Empty,
        }),
        InputFormat::Csv => {
            Ok(Opened::Table(Box::new(CsvReader::new(&name, stream, options.column.as_deref())?), "line"))
        }
        _ if file.size.is_none() => Err(Error::input(
            name,
            "it holds binary data, which cannot be read from a pipe; save it to a file",
        )),
        InputFormat::Tokens => Ok(Opened::Tokens),
        _ if !stream.is_plain && by_magic.is_some() => Err(Error::input(
            name,
            "Parquet and Arrow files cannot be read while compressed as a whole; unpack it",
        )),
        #[cfg(feature = "columnar")]
        _ => Ok(match super::columnar::ColumnReader::open(&file.path, format, options.column.as_deref())? {
            Some(reader) => Opened::Table(Box::new(reader), "row"),
            None => Opened::Tokens,
        }),
        #[cfg(not(feature = "columnar"))]
        _ => Err(Error::input(
            name,
            "reading it needs the cargo feature `columnar`; build with that feature on",
        )),
    }
}

fn is_numbers(head: &[u8]) -> bool {
    head.iter().any(u8::is_ascii_digit)
        && head.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_whitespace() || b",-".contains(byte))
}

/// A file of ids, whose end is a shard's end as it is for the loader.
struct OneShard {
    reader: Box<dyn Reader>,
    has_ended: bool,
}

impl Reader for OneShard {
    fn next(&mut self) -> Result<Option<Chunk>> {
        if self.has_ended {
            return Ok(None);
        }
        Ok(self.reader.next()?.or_else(|| {
            self.has_ended = true;
            Some(Chunk::Ids(Batch { entries: vec![Entry::ShardEdge], ..Batch::default() }))
        }))
    }

    fn bytes_read(&self) -> u64 {
        self.reader.bytes_read()
    }
}

/// An input that is empty, or another part's.
struct Nothing;

impl Reader for Nothing {
    fn next(&mut self) -> Result<Option<Chunk>> {
        Ok(None)
    }

    fn bytes_read(&self) -> u64 {
        0
    }
}
