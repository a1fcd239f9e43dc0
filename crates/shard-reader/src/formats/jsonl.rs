//! JSON Lines: one object a line, whose list of ids is one document.

use std::borrow::Cow;
use std::fmt;
use std::io::BufRead;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::columns::{self, Holds, LABELS};
use super::decode::{self, Sink};
use super::{Context, stream};
use crate::shard::{MaskKind, ShardSpec};
use crate::storage::OpenFile;
use crate::types::{Error, Format, Result};

const MAX_LINE: u64 = 256 << 20;

pub(super) fn describe(file: &OpenFile, context: &Context<'_>) -> Result<ShardSpec> {
    decode::cached(file, Format::Jsonl, columns::settings(context), context, |sink| {
        parse(file, sink, context)
    })
}

/// The keys to read. The first line decides them.
struct Keys {
    ids: String,
    mask: Option<(String, MaskKind)>,
    /// Whether a `labels` list that appears only on a later line would have been the mask.
    watches_labels: bool,
}

fn parse(file: &OpenFile, sink: &mut Sink<'_>, context: &Context<'_>) -> Result<()> {
    let mut input = stream::text(file, Some(context))?;
    let (mut buffer, mut ids, mut mask, mut keys) = (Vec::new(), Vec::new(), Vec::new(), None);
    for number in 1.. {
        let refuse = |problem: String| Error::line(file, number, problem);
        if !next_line(&mut input, &mut buffer).map_err(|cause| stream::failure(file, cause))? {
            break;
        } else if buffer.len() as u64 > MAX_LINE {
            return Err(refuse(format!(
                "is longer than the limit of {MAX_LINE} bytes; write one document a line"
            )));
        }
        // Joining files leaves their byte order marks at the start of lines.
        let line = buffer.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&buffer).trim_ascii();
        if line.is_empty() {
            continue;
        }
        let broken = |cause: serde_json::Error| {
            let cause = cause.to_string().replace(" at line 1 column ", " at column ");
            refuse(format!(
                "is not one JSON object with a list of ids: {cause:.200}; correct or remove the line"
            ))
        };
        let keys = match &mut keys {
            Some(keys) => keys,
            none => none.insert(choose(file, &tolerantly(line, lists).map_err(broken)?, context)?),
        };
        let found = tolerantly(line, |line| {
            let mut parser = serde_json::Deserializer::from_slice(line);
            let found = parser.deserialize_map(Record { keys, ids: &mut ids, mask: &mut mask })?;
            parser.end().map(|()| found)
        });
        match (found.map_err(broken)?, &keys.mask) {
            ((false, _), _) => {
                return Err(refuse(format!("has no {:?}; correct or remove the line", keys.ids)));
            }
            ((_, false), Some((name, _))) => {
                return Err(refuse(format!(
                    "has no {name:?}, as earlier lines do; add it, or set mask = \"none\""
                )));
            }
            ((_, true), None) => {
                return Err(refuse(
                    "has \"labels\", but earlier lines do not; add them, or set mask = \"none\"".into(),
                ));
            }
            (_, Some(_)) if mask.len() != ids.len() => {
                return Err(refuse(columns::uneven(mask.len(), ids.len())));
            }
            (_, Some((_, kind))) => sink.mask(format_args!("{file}, line {number}"), *kind, &mask, &ids)?,
            (_, None) => {}
        }
        sink.tokens(&ids)?;
        sink.end_document()?;
    }
    Ok(())
}

/// Reads a line that ends with LF, CRLF or CR, and says whether there was one.
fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> std::io::Result<bool> {
    line.clear();
    while line.len() as u64 <= MAX_LINE {
        let available = input.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', available);
        let taken = end.map_or(available.len(), |end| end + 1);
        line.extend(&available[..taken]);
        input.consume(taken);
        if end.is_some() || taken == 0 {
            break;
        }
    }
    if line.ends_with(b"\r") && input.fill_buf()?.starts_with(b"\n") {
        input.consume(1);
    }
    Ok(!line.is_empty())
}

/// Parses a line, and if that fails, again with the `NaN` and `Infinity` that Python writes made `null`.
fn tolerantly<T>(
    line: &[u8],
    mut parse: impl FnMut(&[u8]) -> serde_json::Result<T>,
) -> serde_json::Result<T> {
    parse(line).or_else(|error| {
        let (mut strict, mut rest, mut in_string) = (Vec::new(), line, false);
        while let Some(&byte) = rest.first() {
            let word = ["NaN", "Infinity", "-Infinity"]
                .into_iter()
                .find(|word| !in_string && rest.starts_with(word.as_bytes()));
            let len = word.map_or(if byte == b'\\' { rest.len().min(2) } else { 1 }, str::len);
            strict.extend(if word.is_some() { b"null" } else { &rest[..len] });
            in_string ^= byte == b'"';
            rest = &rest[len..];
        }
        parse(&strict).map_err(|_| error)
    })
}

/// Each key of an object, and what its value begins like.
fn lists(line: &[u8]) -> serde_json::Result<Vec<(String, Holds)>> {
    let line = String::from_utf8_lossy(line);
    let values: std::collections::BTreeMap<String, &RawValue> = serde_json::from_str(&line)?;
    let holds = |value: &RawValue| {
        let first =
            value.get().strip_prefix('[').and_then(|inside| inside.split([',', ']']).next()).map(str::trim);
        let is_integer = |first: &str| ["", "true", "false"].contains(&first) || first.parse::<i64>().is_ok();
        Holds::new(first.is_some(), first.is_some_and(is_integer))
    };
    Ok(values.into_iter().map(|(key, value)| (key, holds(value))).collect())
}

fn choose(file: &OpenFile, lists: &[(String, Holds)], context: &Context<'_>) -> Result<Keys> {
    // Any list is taken for the ids, so that a bad value in it is reported with its line.
    let is_ids = |key: &str, holds| holds == Holds::List && key == columns::ids_name(context);
    let columns: Vec<_> = lists
        .iter()
        .map(|(key, holds)| (&**key, if is_ids(key, *holds) { Holds::Integers } else { *holds }))
        .collect();
    let chosen = columns::choose(file, &columns, context)?;
    Ok(Keys {
        ids: columns[chosen.ids].0.into(),
        mask: chosen.mask.map(|(mask, kind)| (columns[mask].0.into(), kind)),
        watches_labels: context.options.mask.is_empty() && chosen.mask.is_none(),
    })
}

/// Reads one object into the buffers, and says whether it had the ids and the mask.
struct Record<'a> {
    keys: &'a Keys,
    ids: &'a mut Vec<i64>,
    mask: &'a mut Vec<i64>,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Record<'_> {
    type Value = (bool, bool);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut has_ids, mut has_mask) = (false, false);
        while let Some(Key(key)) = map.next_key()? {
            if key == self.keys.ids {
                map.next_value_seed(List::<false>(self.ids))?;
                has_ids = true;
            } else if self.keys.mask.as_ref().is_some_and(|(name, _)| key == *name) {
                map.next_value_seed(List::<true>(self.mask))?;
                has_mask = true;
            } else if key == LABELS && self.keys.watches_labels {
                has_mask |= map.next_value::<&RawValue>()?.get().starts_with('[');
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok((has_ids, has_mask))
    }
}

/// Reads a list of integers into a buffer. With `FLAGS`, `true` and `false` count as 1 and 0.
struct List<'a, const FLAGS: bool>(&'a mut Vec<i64>);

impl<'de, const FLAGS: bool> DeserializeSeed<'de> for List<'_, FLAGS> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de, const FLAGS: bool> Visitor<'de> for List<'_, FLAGS> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of integers")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.0.clear();
        while let Some(value) =
            if FLAGS { list.next_element()?.map(|Flag(flag)| flag) } else { list.next_element()? }
        {
            self.0.push(value);
        }
        Ok(())
    }
}

struct Flag(i64);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let flag = value.as_i64().or(value.as_bool().map(i64::from));
        flag.map(Self).ok_or_else(|| de::Error::custom("a mask value is not an integer"))
    }
}
