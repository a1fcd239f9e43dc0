//! JSON Lines: an object a line, with text or ids under one key, or with a chat.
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
use shard_reader::internal::{IdLines, WantedColumns, WantedMask};

use super::inspect::is_named_like_ids;
use super::stream::{Stream, utf8};
use super::{Reader, check_kept, needs_chat, unreadable};
use crate::chat::has_chat_keys;
use crate::error::{Error, Result, list};
use crate::options::BuildOptions;
use crate::record::{CHUNK_BYTES, Chunk, JsonColumns, MAX_RECORD_BYTES, kept_fields};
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
            return Ok(Some(Chunk::bad_line(problem)));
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
    is_first: bool,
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
    let has_named_mask = |parser: &IdLines| parser.has_mask() && parser.default_masks().is_empty();
    let checks_kept = is_first && !options.keep.is_empty() && matches!(found, Some(Ok(_)));
    if checks_kept || matches!(&found, Some(Ok(JsonColumns::Ids(parser))) if has_named_mask(parser)) {
        stream
            .reader()
            .take(CHUNK_BYTES as u64)
            .read_to_end(&mut seen)
            .map_err(|error| unreadable(name, &error))?;
    }
    if let Some(Ok(JsonColumns::Ids(parser))) = &mut found
        && has_named_mask(parser)
    {
        parser.decide_mask_kind(&seen);
    }
    if checks_kept {
        let records: Vec<_> =
            json_lines::lines(&seen).flatten().filter_map(|line| json_lines::keys(line).ok()).collect();
        let has = |kept: &str| records.iter().any(|keys| json_lines::lookup(keys, kept).is_some());
        check_kept(
            name,
            &records.iter().take(1).flat_map(|keys| keys.keys().cloned()).collect::<Vec<_>>(),
            has,
            options,
        )?;
    }
    let is_empty = seen.trim_ascii().is_empty() && seen.len() < CHUNK_BYTES;
    stream.unread(seen);
    match found {
        Some(found) => found.map(Some).map_err(|problem| Error::input(name, problem)),
        None if is_empty => Ok(None),
        // With no good line in sight, the lines are reported one by one as they are read.
        None if options.chat.is_some() => Ok(Some(JsonColumns::Chat)),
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
    let has = |key: &str| json_lines::lookup(keys, key).is_some_and(|value| value.get() != "null");
    let is_messages = |key: &str| {
        json_lines::lookup(keys, key)
            .is_some_and(|value| json_lines::is_array_of_records(value.get().as_bytes()))
    };
    if options.chat.is_some() {
        Some(Ok(JsonColumns::Chat))
    } else if is_text(key) {
        Some(Ok(text_column(options, keys.contains_key("input_ids"))))
    } else if is_ids(key) {
        Some(ids(Some(key)))
    } else if options.column.is_some() {
        is_messages(key).then(|| Err(needs_chat(options)))
    } else if is_ids("input_ids") {
        Some(ids(None))
    } else if let Some(found) = has_chat_keys(has).then(|| without_chat(is_text, options))
        && !keys.keys().any(|key| is_ids(key) && is_named_like_ids(key))
    {
        Some(found)
    } else {
        // The loader takes a line's only list of integers. Beside text under another key, that may be a guess.
        let is_sure = keys.keys().any(|key| is_ids(key) && is_named_like_ids(key))
            || !keys.keys().any(|key| is_text(key));
        ids(None).ok().filter(|_| is_sure && !keys.contains_key(key)).map(Ok)
    }
}

/// What to read of records in the shape of chats, in a build that is not of chats.
pub(super) fn without_chat(
    is_text: impl Fn(&str) -> bool,
    options: &BuildOptions,
) -> Result<JsonColumns, String> {
    if is_text("prompt") && is_text("completion") {
        Ok(JsonColumns::Completion)
    } else {
        Err(needs_chat(options))
    }
}

pub(super) fn text_column(options: &BuildOptions, has_ids_too: bool) -> JsonColumns {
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

/// The columns `names` of a line that is known to be sound.
pub(crate) fn kept(line: &[u8], names: &[String]) -> Option<Box<RawValue>> {
    let keys = (!names.is_empty()).then(|| json_lines::keys(line).unwrap_or_default())?;
    kept_fields(names, |index| json_lines::lookup(&keys, &names[index]).map(|value| value.get().to_owned()))
}
