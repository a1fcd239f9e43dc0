//! Opens each listed file with the reader that it needs, and gives a part its share of them.

use std::ops::Range;
use std::path::{Path, PathBuf};

use shard_reader::internal::{DefaultMasks, Warnings, extension_of};

use super::feed::{Feed, InputName, Item};
use super::file::InputFile;
use super::inspect::{Inspected, inspect, is_numbers};
use super::jsonl::JsonlReader;
use super::listing::Listing;
use super::stream::Stream;
use super::text::TextReader;
use super::{Reader, tokens, unreadable};
use crate::error::{Error, Result, list};
use crate::options::{BuildOptions, InputFormat, Part};
use crate::record::{Chunk, Content, Encoded, Entry, JsonColumns, RecordKind};
use crate::report::Events;
use crate::tokenizer::Tokenizer;

/// Lists `inputs`, finds out what they hold from the first that holds anything, and returns this part's share.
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
        return tokens::open(inputs, cache, options, &events.warnings);
    }
    // If the input turns out to be tokens, the loader lists it again and gives warnings of its own.
    let warnings = Warnings::default();
    let listing = Listing::new(inputs, out, cache, options, &warnings, &events.warnings)?;
    if listing.has_tokens {
        return tokens::open(inputs, cache, options, &events.warnings);
    }
    // A stream can be opened only once, so what was opened here is kept for reading.
    let mut inspected = Vec::new();
    for file in &listing.files {
        inspected.push(inspect(file, true, options, &events.warnings)?);
        if !matches!(inspected.last(), Some(Inspected::Empty)) {
            break;
        }
    }
    let kind = match inspected.last() {
        Some(Inspected::Tokens) => return tokens::open(inputs, cache, options, &events.warnings),
        // Ids behind a URL go through the loader's reader, which is all that the first release had for a URL.
        Some(first)
            if listing.files[0].remote.is_some()
                && format.is_none()
                && first.may_hold_ids()
                && options.keep.is_empty() =>
        {
            return tokens::open(inputs, cache, options, &events.warnings);
        }
        Some(Inspected::Text(stream)) if format.is_none() && is_numbers(stream.head()) => {
            let as_ids = options.spelling.set("format", "text");
            events.note(format!(
                "the input is read as text, but holds only numbers; if they are ids, pass {as_ids}"
            ))?;
            RecordKind::Text
        }
        None | Some(Inspected::Empty) if options.chat.is_some() => RecordKind::Chat,
        first => first.map_or(RecordKind::Text, Inspected::kind),
    };
    check_source_options(options, kind)?;
    events.warnings.take_from(&warnings);
    let has_ids_too = match inspected.last() {
        Some(Inspected::JsonLines(_, columns)) => {
            matches!(**columns, JsonColumns::Text { has_ids_too: true, .. })
        }
        Some(Inspected::Table(reader, ..)) => reader.has_ids_too(),
        _ => false,
    };
    if has_ids_too && options.column.is_none() {
        let column = options.spelling.set("column", "input_ids");
        events.note(format!("tokenizing the column \"text\"; to store the ids beside it, pass {column}"))?;
    }
    let default_masks = inspected.last().map(Inspected::default_masks).unwrap_or_default();
    if !listing.clutter.is_empty() {
        let names = list(listing.clutter.iter().map(|path| path.display()));
        events.note(format!("left out as not data (name a file to read it): {names}"))?;
    }

    let is_table = |file: &&InputFile| file.named_format().is_some_and(|format| format != InputFormat::Text);
    if kind == RecordKind::Text && format.is_none() && listing.files.iter().any(|file| is_table(&file)) {
        let plain: Vec<_> = listing
            .files
            .iter()
            .filter(|file| file.named_format() == Some(InputFormat::Text) || is_script(&file.name()))
            .map(InputFile::name)
            .collect();
        if !plain.is_empty() {
            events.note(format!("reading as plain text, beside files of records: {}", list(plain)))?;
        }
    }

    let digest = if options.part.is_some() { listing.digest() } else { 0 };
    let total = listing.files.iter().filter_map(|file| file.size).sum();
    let has_shards = kind.holds_ids()
        && options.shard_tokens.is_none()
        && listing.files.iter().all(|file| file.size.is_some());
    let share = options.part.unwrap_or(Part::WHOLE).share(total);
    let (mut items, mut inspected, mut start) = (Vec::new(), inspected.into_iter(), 0);
    for file in listing.files {
        let (opened, size) = (inspected.next(), file.size.unwrap_or(0));
        // `whole` and `share` count bytes over all the files. `mine` is what they have in common, in this file.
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
        let (tokenizer, warnings) = (tokenizer.clone(), events.warnings.clone());
        let open = move || {
            let opened = opened.map_or_else(|| inspect(&file, false, options, &warnings), Ok)?;
            check_kind(&file, &opened, kind, default_masks)?;
            let byte_range = (mine != (0..size) && !mine.is_empty()).then_some(mine);
            let (reader, name) = reader(&file, opened, byte_range, has_middle, options, &tokenizer)?;
            Ok((if has_shards { Box::new(OneShard { reader, has_ended: false }) } else { reader }, name))
        };
        items.push(Item { identity, bytes, open: Box::new(open) });
    }
    Ok((Content { has_shards, default_masks, ..Content::of(kind) }, Feed::new(items, digest)))
}

fn is_script(name: &str) -> bool {
    ["py", "sh", "ipynb"].contains(&&*extension_of(name))
}

/// Refuses settings that only token files have, rather than pass over them.
fn check_source_options(options: &BuildOptions, kind: RecordKind) -> Result<()> {
    let source = &options.source;
    let given = [
        ("range", source.range != Default::default()),
        ("exclude", !source.exclude.is_empty()),
        ("mask", !kind.holds_ids() && source.mask.iter().any(|mask| mask != "none")),
    ];
    match given.into_iter().find(|(_, is_given)| *is_given) {
        Some((option, _)) => Err(Error::option(option, "it applies to token files, which this input is not")),
        None => Ok(()),
    }
}

fn check_kind(
    file: &InputFile,
    opened: &Inspected,
    kind: RecordKind,
    first_masks: DefaultMasks,
) -> Result<()> {
    // A file with no `attention_mask` is like one with no padding.
    let plain = |kind, masks| if masks == DefaultMasks::ATTENTION { RecordKind::Ids } else { kind };
    let found = match opened {
        Inspected::Tokens => "binary data or tokens".to_owned(),
        Inspected::Empty => return Ok(()),
        _ if plain(opened.kind(), opened.default_masks()) == plain(kind, first_masks) => return Ok(()),
        _ => opened.kind().to_string(),
    };
    let problem = format!(
        "it holds {found}, but the first input holds {kind}; leave it out by naming the others with a glob"
    );
    Err(Error::input(file.name(), problem))
}

/// Reads the `byte_range` of a file that is this part's, or all of it.
fn reader(
    file: &InputFile,
    opened: Inspected,
    byte_range: Option<Range<u64>>,
    has_middle: bool,
    options: &BuildOptions,
    tokenizer: &Tokenizer,
) -> Result<(Box<dyn Reader>, InputName)> {
    let name = file.name();
    let named = |unit| InputName::new(&name, unit, file.origin.clone());
    Ok(match (opened, byte_range) {
        // Its lines are numbered by reading all those before them, which is too much for a remote file.
        (Inspected::JsonLines(stream, columns), Some(byte_range))
            if stream.is_plain && file.remote.is_none() =>
        {
            let (lines, lines_before) =
                Stream::lines_in(&file.path, byte_range).map_err(|error| unreadable(&name, &error))?;
            let mut named = named("line");
            named.lines_before = lines_before;
            (Box::new(JsonlReader::new(&name, lines, &columns, options)), named)
        }
        (Inspected::JsonLines(stream, columns), _) if has_middle => {
            let named = named(stream.unit);
            (Box::new(JsonlReader::new(&name, stream, &columns, options)), named)
        }
        (Inspected::Text(stream), _) if has_middle => {
            (Box::new(TextReader::new(&name, stream, options, tokenizer)), named("line"))
        }
        (Inspected::Table(reader, unit, _), _) if has_middle => (reader, named(unit)),
        _ => (Box::new(Nothing), named("line")),
    })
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
            Some(Chunk::Ids(Encoded { entries: vec![Entry::ShardEnd], ..Encoded::default() }))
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
