//! JSON Lines: an object a line, with text or ids under one key.
//!
//! The reading thread only finds line ends; workers parse. A line may have up to 64 MiB.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, BufRead, Read};
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};

use super::stream::{BOM, Stream, utf8};
use super::{Reader, mask_flags, unreadable};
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
}

impl JsonlReader {
    pub fn new(name: &str, stream: Stream, columns: &Arc<JsonColumns>) -> Self {
        Self { name: name.to_owned(), stream, columns: Arc::clone(columns), too_long: false }
    }

    fn read_lines(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4);
        self.stream.reader().take(CHUNK_BYTES as u64).read_to_end(&mut bytes)?;
        let last_line = memchr::memrchr(b'\n', &bytes).map_or(0, |at| at + 1);
        if bytes.len() == CHUNK_BYTES && last_line < bytes.len() {
            let room = MAX_RECORD_BYTES - (bytes.len() - last_line);
            if self.stream.read_line(&mut bytes, room)? == room && !bytes.ends_with(b"\n") {
                bytes.truncate(last_line);
                bytes.shrink_to_fit();
                self.stream.reader().skip_until(b'\n')?;
                self.too_long = true;
            }
        }
        Ok(bytes)
    }
}

impl Reader for JsonlReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        if std::mem::take(&mut self.too_long) {
            let problem = format!("it is longer than the limit of {} MiB", MAX_RECORD_BYTES >> 20);
            let entries = vec![Entry::Bad { number: 1, problem }];
            return Ok(Some(Chunk::Ids(Encoded { entries, lines: 1, ..Encoded::default() })));
        }
        let bytes = self.read_lines().map_err(|error| unreadable(&self.name, &error))?;
        let columns = Arc::clone(&self.columns);
        Ok((!bytes.is_empty() || self.too_long).then_some(Chunk::JsonLines { bytes, columns }))
    }

    fn bytes_read(&self) -> u64 {
        self.stream.bytes_read()
    }
}

/// Each line of `bytes`; `None` for a blank one.
pub(crate) fn lines(mut bytes: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let line;
        (line, bytes) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(bytes.len(), |at| at + 1));
        // Files joined with `cat` keep their BOMs.
        let content = line.strip_prefix(BOM).unwrap_or(line).trim_ascii_end();
        (!line.is_empty()).then_some((!content.is_empty()).then_some(content))
    })
}

/// Whether the first line that is not blank starts a JSON object.
pub(crate) fn looks_like(head: &[u8]) -> bool {
    lines(head).flatten().next().is_some_and(|line| {
        let parsed = serde_json::from_slice::<IgnoredAny>(line);
        // The head may end inside the line.
        let is_cut = |error: serde_json::Error| error.is_eof() && line.len() > 1 << 10;
        line.trim_ascii_start().starts_with(b"{") && parsed.map_or_else(is_cut, |_| true)
    })
}

/// Decides from the first good line which keys to read. `None` if there is no line at all.
pub(crate) fn columns(
    name: &str,
    stream: &mut Stream,
    options: &BuildOptions,
) -> Result<Option<JsonColumns>> {
    let head = stream.head().trim_ascii();
    if head.starts_with(b"[") && !head[1..].trim_ascii_start().first().is_some_and(u8::is_ascii_digit) {
        let problem = "it holds one JSON array, not an object a line; convert it with: jq -c '.[]'";
        return Err(Error::input(name, problem));
    }
    let wanted = options.column.as_deref().map_or(vec!["text", "input_ids"], |column| vec![column]);
    let (mut seen, mut found) = (Vec::new(), None);
    while found.is_none() && seen.len() < CHUNK_BYTES {
        let start = seen.len();
        if stream.read_line(&mut seen, MAX_RECORD_BYTES).map_err(|error| unreadable(name, &error))? == 0 {
            break;
        }
        let object = lines(&seen[start..]).flatten().next().and_then(|line| object(line).ok());
        found = object.and_then(|object| {
            let value =
                wanted.iter().find(|key| object.get(**key).is_some_and(|v| v.is_string() || v.is_array()))?;
            let holds_ids = object[*value].as_array().is_some_and(|ids| ids.iter().all(Value::is_number));
            let mask = match &options.source.mask[..] {
                _ if !holds_ids => None,
                [] => (*value != "labels" && object.contains_key("labels")).then(|| "labels".to_owned()),
                [first, ..] => (first != "none").then(|| first.clone()),
            };
            let has_ids_too = !holds_ids && object.contains_key("input_ids");
            Some(JsonColumns {
                value: (*value).to_owned(),
                holds_ids,
                has_ids_too,
                mask,
                spelling: options.spelling,
            })
        });
    }
    let is_empty = seen.trim_ascii().is_empty() && seen.len() < CHUNK_BYTES;
    stream.unread(seen);
    // With no good line in sight, the lines are reported one by one as they are read.
    let fallback = || JsonColumns {
        value: wanted[0].to_owned(),
        holds_ids: false,
        has_ids_too: false,
        mask: None,
        spelling: options.spelling,
    };
    Ok((!is_empty).then(|| found.unwrap_or_else(fallback)))
}

/// The string under `key`, or what is wrong with the line.
pub(crate) fn text<'a>(line: &'a [u8], columns: &JsonColumns) -> Result<Cow<'a, str>, String> {
    let key = &*columns.value;
    match pick::<Text<'a>>(utf8(line)?, [Some(key), None]) {
        Ok([Some(Text(text)), _]) => Ok(text),
        _ => Err(diagnose(line, key, columns.spelling, "text", Value::is_string)
            .unwrap_or("it cannot be read".into())),
    }
}

/// The ids of a line, and their mask if there is to be one.
pub(crate) fn ids(line: &[u8], columns: &JsonColumns) -> Result<(Vec<i64>, Vec<u8>), String> {
    let keys = [Some(columns.value.as_str()), columns.mask.as_deref()];
    match (pick::<Vec<i64>>(utf8(line)?, keys), &columns.mask) {
        (Ok([Some(ids), _]), None) => Ok((ids, Vec::new())),
        (Ok([Some(ids), Some(values)]), Some(key)) => mask_flags(&ids, &values, key).map(|mask| (ids, mask)),
        _ => {
            let is_ids = |value: &Value| value.as_array().is_some_and(|ids| ids.iter().all(Value::is_i64));
            let problem = keys
                .iter()
                .flatten()
                .find_map(|key| diagnose(line, key, columns.spelling, "a list of integers", is_ids));
            Err(problem.unwrap_or("it cannot be read".into()))
        }
    }
}

fn object(line: &[u8]) -> Result<Map<String, Value>, String> {
    match serde_json::from_slice(line) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(other) => Err(format!("it is {}, not a JSON object", kind(&other))),
        Err(error) => {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            Err(format!(
                "broken JSON at character {} ({cause}); each line must be one whole object",
                error.column()
            ))
        }
    }
}

/// Parses a bad line again, slowly, to say what is wrong with it.
fn diagnose(
    line: &[u8],
    key: &str,
    spelling: Spelling,
    expected: &str,
    fits: fn(&Value) -> bool,
) -> Option<String> {
    let object = match object(line) {
        Ok(object) => object,
        Err(problem) => return Some(problem),
    };
    match object.get(key) {
        None => {
            let keys = list(object.keys().map(|key| format!("{key:?}")));
            Some(format!("it has no column {key:?}, only {keys} ({} picks another)", spelling.name("column")))
        }
        Some(value) => (!fits(value)).then(|| format!("{key:?} is {}, not {expected}", kind(value))),
    }
}

fn kind(value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::String(_) => "text".into(),
        Value::Object(_) => "an object".into(),
        Value::Array(items) => match items.iter().find(|item| !item.is_i64()) {
            Some(item) => format!("a list that holds {}", kind(item)),
            None => "a list of integers".into(),
        },
    }
}

/// The values under two keys of an object, passing over the rest without building it.
fn pick<'a, T: Deserialize<'a>>(
    line: &'a str,
    keys: [Option<&str>; 2],
) -> serde_json::Result<[Option<T>; 2]> {
    let mut parser = serde_json::Deserializer::from_str(line);
    let values = Pick { keys, value: PhantomData }.deserialize(&mut parser)?;
    parser.end()?;
    Ok(values)
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Pick<'k, T> {
    keys: [Option<&'k str>; 2],
    value: PhantomData<T>,
}

impl<'a, T: Deserialize<'a>> DeserializeSeed<'a> for Pick<'_, T> {
    type Value = [Option<T>; 2];

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'a, T: Deserialize<'a>> Visitor<'a> for Pick<'_, T> {
    type Value = [Option<T>; 2];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut values = [None, None];
        while let Some(Text(key)) = map.next_key()? {
            match self.keys.iter().position(|wanted| *wanted == Some(&*key)) {
                Some(slot) => values[slot] = Some(map.next_value()?),
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(values)
    }
}
