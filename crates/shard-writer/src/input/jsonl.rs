//! JSON Lines: an object a line, with text or ids under one key.
//!
//! The reading thread only finds line ends; workers parse. A line may have up to 64 MiB.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::MapAccess;
use serde_json::de::StrRead;
use serde_json::value::RawValue;
use shard_reader::internal::json_lines::{self, Block, Fields};
use shard_reader::internal::{IdLine, IdLines, WantedColumns, WantedMask};

use super::inspect::is_named_like_ids;
use super::stream::{Stream, utf8};
use super::{Reader, unreadable};
use crate::error::{Error, Result, list};
use crate::options::BuildOptions;
use crate::record::{CHUNK_BYTES, Chunk, Encoded, Entry, JsonColumns, MAX_RECORD_BYTES};
use crate::spelling::Spelling;

pub(crate) struct JsonlReader {
    name: String,
    stream: Stream,
    columns: Arc<JsonColumns>,
    /// A line past the limit follows the chunk that was last returned.
    too_long: bool,
    skips_bad: bool,
    has_ended: bool,
}

impl JsonlReader {
    pub fn new(name: &str, stream: Stream, columns: &Arc<JsonColumns>, options: &BuildOptions) -> Self {
        Self {
            name: name.to_owned(),
            stream,
            columns: Arc::clone(columns),
            too_long: false,
            skips_bad: options.skip_bad,
            has_ended: false,
        }
    }
}

impl Reader for JsonlReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        if std::mem::take(&mut self.too_long) {
            let problem = format!("it is longer than the limit of {} MiB", MAX_RECORD_BYTES >> 20);
            let entries = vec![Entry::Bad { number: 1, problem }];
            return Ok(Some(Chunk::Ids(Encoded { entries, lines: 1, ..Encoded::default() })));
        }
        if self.has_ended {
            return Ok(None);
        }
        let failed = |error| unreadable(&self.name, &error);
        let Block { bytes, is_before_long_line } =
            json_lines::read_block(self.stream.reader(), CHUNK_BYTES, MAX_RECORD_BYTES).map_err(failed)?;
        if is_before_long_line {
            self.too_long = true;
            // The line may be endless. Unless it is to be skipped, the build stops at it anyway.
            self.has_ended = !self.skips_bad;
            if self.skips_bad {
                self.stream.reader().skip_until(b'\n').map_err(failed)?;
            }
        }
        let columns = Arc::clone(&self.columns);
        Ok((!bytes.is_empty() || self.too_long).then_some(Chunk::JsonLines { bytes, columns }))
    }

    fn bytes_read(&self) -> u64 {
        self.stream.bytes_read()
    }
}

/// Decides from the first good line which keys to read. `None` if there is no line at all.
pub(crate) fn columns(
    name: &str,
    stream: &mut Stream,
    options: &BuildOptions,
) -> Result<Option<JsonColumns>> {
    let (mut seen, mut found) = (Vec::new(), None);
    while found.is_none() && seen.len() < CHUNK_BYTES {
        let start = seen.len();
        if stream.read_line(&mut seen, MAX_RECORD_BYTES).map_err(|error| unreadable(name, &error))? == 0 {
            break;
        }
        let keys =
            json_lines::lines(&seen[start..]).flatten().next().and_then(|line| json_lines::keys(line).ok());
        found = keys.and_then(|keys| choose(&keys, options));
    }
    if let Some(Ok(JsonColumns::Ids(parser))) = &mut found
        && parser.has_mask()
        && parser.default_masks().is_empty()
    {
        stream
            .reader()
            .take(CHUNK_BYTES as u64)
            .read_to_end(&mut seen)
            .map_err(|error| unreadable(name, &error))?;
        parser.decide_mask_kind(&seen);
    }
    let is_empty = seen.trim_ascii().is_empty() && seen.len() < CHUNK_BYTES;
    stream.unread(seen);
    match found {
        Some(found) => found.map(Some).map_err(|problem| Error::input(name, problem)),
        None if is_empty => Ok(None),
        // With no good line in sight, the lines are reported one by one as they are read.
        None => Ok(Some(text_column(options, false))),
    }
}

/// What to read, if a line has text or ids under its `keys`.
fn choose(
    keys: &BTreeMap<String, Box<RawValue>>,
    options: &BuildOptions,
) -> Option<Result<JsonColumns, String>> {
    let is_text = |key: &str| json_lines::lookup(keys, key).is_some_and(|value| value.get().starts_with('"'));
    let is_ids = |key: &str| {
        json_lines::lookup(keys, key)
            .is_some_and(|value| serde_json::from_str::<Vec<i64>>(value.get()).is_ok())
    };
    let ids = |ids| {
        IdLines::new(keys, WantedColumns { ids, mask: WantedMask::of(&options.source.mask) })
            .map(JsonColumns::Ids)
    };
    let key = options.column.as_deref().unwrap_or("text");
    if is_text(key) {
        Some(Ok(text_column(options, keys.contains_key("input_ids"))))
    } else if is_ids(key) {
        Some(ids(Some(key)))
    } else if options.column.is_some() {
        None
    } else if is_ids("input_ids") {
        Some(ids(None))
    } else {
        // The loader takes a line's only list of integers. Beside text under another key, that may be a guess.
        let is_sure = keys.keys().any(|key| is_ids(key) && is_named_like_ids(key))
            || !keys.keys().any(|key| is_text(key));
        ids(None).ok().filter(|_| is_sure && !keys.contains_key(key)).map(Ok)
    }
}

fn text_column(options: &BuildOptions, has_ids_too: bool) -> JsonColumns {
    let key = options.column.clone().unwrap_or("text".into());
    JsonColumns::Text { key, has_ids_too, spelling: options.spelling }
}

/// The string under `key`, or what is wrong with the line.
pub(crate) fn text<'a>(line: &'a [u8], key: &str, spelling: Spelling) -> Result<Cow<'a, str>, String> {
    #[derive(Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

    struct TextField<'k, 'a> {
        key: &'k str,
        text: Option<Cow<'a, str>>,
    }

    impl<'a> Fields<'a> for TextField<'_, 'a> {
        fn read<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error> {
            if key == self.key {
                self.text = Some(map.next_value::<Text<'a>>()?.0);
            }
            Ok(key == self.key)
        }
    }

    let mut field = TextField { key, text: None };
    if let (Ok(()), Some(text)) = (json_lines::read_fields(StrRead::new(utf8(line)?), &mut field), field.text)
    {
        return Ok(text);
    }
    // The slow way, which tolerates more and says what is wrong.
    let keys = json_lines::keys(line)?;
    let Some(value) = json_lines::lookup(&keys, key) else {
        let keys = list(keys.keys().map(|key| format!("{key:?}")));
        return Err(format!(
            "it has no column {key:?}, only {keys} ({} picks another)",
            spelling.name("column")
        ));
    };
    if !value.get().starts_with('"') {
        return Err(format!("{key:?} is {:.40}, not text", value.get()));
    }
    json_lines::parse(value.get().as_bytes(), |text| serde_json::from_slice(text)).map(Cow::Owned)
}

/// The ids and masks on whole lines.
pub(crate) fn ids(bytes: &[u8], parser: &IdLines) -> Encoded {
    let mut encoded = Encoded::default();
    let mut values = IdLine::default();
    for line in json_lines::lines(bytes) {
        encoded.lines += 1;
        let Some(line) = line else { continue };
        let parsed = parser.parse(line, &mut values);
        if let Err(problem) = parsed.and_then(|()| encoded.push_ids(&values.ids, parser.masks(&values))) {
            encoded.entries.push(Entry::Bad { number: encoded.lines, problem });
        }
    }
    encoded
}
