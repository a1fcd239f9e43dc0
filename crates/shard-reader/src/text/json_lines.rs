//! JSON Lines: finding the lines, and parsing one as Python may have written it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, Read};

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::BOM;
use super::json_array::AsLines;

/// Whole lines, read together so that another thread can parse them.
pub struct Block {
    /// The lines, with their ends. Empty at the end of the input.
    pub bytes: Vec<u8>,
    /// Whether the line after these is over the limit. The input then stands somewhere inside it.
    pub is_before_long_line: bool,
}

/// Reads `block_bytes`, and on to the end of the line, if that has at most `max_line_bytes`.
pub fn read_block(input: &mut impl BufRead, block_bytes: usize, max_line_bytes: usize) -> io::Result<Block> {
    let mut bytes = Vec::with_capacity(block_bytes + block_bytes / 4);
    input.by_ref().take(block_bytes as u64).read_to_end(&mut bytes)?;
    let last_line = memchr::memrchr(b'\n', &bytes).map_or(0, |at| at + 1);
    let mut is_before_long_line = false;
    if bytes.len() == block_bytes && last_line < bytes.len() {
        let room = max_line_bytes - (bytes.len() - last_line);
        if input.by_ref().take(room as u64).read_until(b'\n', &mut bytes)? == room && !bytes.ends_with(b"\n")
        {
            bytes.truncate(last_line);
            bytes.shrink_to_fit();
            is_before_long_line = true;
        }
    }
    Ok(Block { bytes, is_before_long_line })
}

/// Each line of `bytes` without its end, or `None` for a blank one.
///
/// A lone CR also ends a line if it follows a closing brace. Anywhere else it is white space, as in JSON.
pub fn lines(mut bytes: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let is_end = |&at: &usize| {
            bytes[at] == b'\n' || bytes.get(at + 1) != Some(&b'\n') && bytes[..at].ends_with(b"}")
        };
        let end = memchr::memchr2_iter(b'\n', b'\r', bytes).find(is_end);
        let line;
        (line, bytes) = bytes.split_at(end.map_or(bytes.len(), |at| at + 1));
        // Joining files with `cat` leaves their byte order marks at the start of lines.
        let content = line.strip_prefix(BOM).unwrap_or(line).trim_ascii_end();
        (!line.is_empty()).then_some((!content.is_empty()).then_some(content))
    })
}

/// Whether the first bytes of a file are those of JSON Lines, rather than of other text that begins with a brace.
pub fn is_json_lines(head: &[u8]) -> bool {
    let is_object = |line: &[u8]| keys(line).is_ok();
    let mut lines = lines(head).flatten();
    let Some(first) = lines.next() else { return false };
    let inside = first.trim_ascii_start().strip_prefix(b"{");
    let begins_with_key = inside.is_some_and(|inside| inside.trim_ascii_start().starts_with(b"\""));
    let second = lines.next();
    // `split -b` and `tail -c` leave only the end of the first record.
    let is_end_of_record = first.trim_ascii_end().ends_with(b"}")
        && second.is_some_and(|line| keys(line).is_ok_and(|keys| !keys.is_empty()));
    // A first line that does not parse may be damaged, or may go on past the end of the head.
    is_object(first) || is_end_of_record || begins_with_key && second.map_or(first.len() >= 512, is_object)
}

/// Whether the first bytes of a file are those of a JSON array of objects, rather than of prose.
pub fn is_array_of_records(head: &[u8]) -> bool {
    let mut converted = Vec::new();
    let result = AsLines::new(head).read_to_end(&mut converted);
    let is_json = result.map_or_else(|error| error.kind() == io::ErrorKind::UnexpectedEof, |_| true);
    is_json && head.trim_ascii_start().starts_with(b"[") && is_json_lines(&converted)
}

/// Whether [`Peeked::into_json_lines`](super::Peeked::into_json_lines) would change a file that begins so. Its lines
/// then count records, not lines of the file.
pub fn needs_conversion(head: &[u8]) -> bool {
    super::json_array::needs_conversion(head)
}

/// The value under `name`. A name such as `doc.body` that is no key itself goes into the object under `doc`.
pub fn lookup(keys: &BTreeMap<String, Box<RawValue>>, name: &str) -> Option<Box<RawValue>> {
    keys.get(name).cloned().or_else(|| {
        let (first, rest) = name.split_once('.')?;
        lookup(&self::keys(keys.get(first)?.get().as_bytes()).ok()?, rest)
    })
}

/// Each key of the object on a line, with its value as JSON text.
pub fn keys(line: &[u8]) -> Result<BTreeMap<String, Box<RawValue>>, String> {
    parse(line, |line| serde_json::from_str(&String::from_utf8_lossy(line)))
}

/// Reads some of the values of an object, without building the rest.
pub trait Fields<'a> {
    /// Reads the value of `key` from `map` if it is wanted, and says whether it did. A line may be parsed twice.
    fn read<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error>;
}

/// Gives `fields` each key of the object in `json`, which must be strict JSON. See [`parse`].
pub fn read_fields<'a>(
    json: impl serde_json::de::Read<'a>,
    fields: &mut impl Fields<'a>,
) -> serde_json::Result<()> {
    #[derive(Deserialize)]
    struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

    struct Object<'f, F>(&'f mut F);

    impl<'a, F: Fields<'a>> Visitor<'a> for Object<'_, F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
            while let Some(Key(key)) = map.next_key()? {
                if !self.0.read(&key, &mut map)? {
                    map.next_value::<IgnoredAny>()?;
                }
            }
            Ok(())
        }
    }

    let mut parser = serde_json::Deserializer::new(json);
    parser.deserialize_map(Object(fields))?;
    parser.end()
}

/// Calls `parser` on a line. If that fails, it is called again without what Python writes but JSON forbids: `NaN`
/// and `Infinity` become `null`, and half of a surrogate pair becomes U+FFFD. The error says what is wrong with the line.
pub fn parse<T>(line: &[u8], mut parser: impl FnMut(&[u8]) -> serde_json::Result<T>) -> Result<T, String> {
    parser(line).or_else(|_| parser(&made_strict(line))).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        match error.is_data() {
            true => format!("it has the wrong kind of value at character {} ({cause:.200})", error.column()),
            false => format!(
                "it has broken JSON at character {} ({cause}), and must be one whole object",
                error.column()
            ),
        }
    })
}

/// The UTF-16 unit of a `\uXXXX` escape at the start of `text`.
fn escaped_unit(text: &[u8]) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(text.strip_prefix(b"\\u")?.get(..4)?).ok()?, 16).ok()
}

fn made_strict(line: &[u8]) -> Vec<u8> {
    let (mut strict, mut rest, mut in_string) = (Vec::new(), line, false);
    while let Some(&byte) = rest.first() {
        let word =
            ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| rest.starts_with(word.as_bytes()));
        let len = match word {
            Some(word) if !in_string => {
                strict.extend(b"null");
                rest = &rest[word.len()..];
                continue;
            }
            _ if let Some(unit @ 0xD800..0xE000) = escaped_unit(rest) => {
                let is_pair = unit < 0xDC00 && matches!(escaped_unit(&rest[6..]), Some(0xDC00..0xE000));
                let len = if is_pair { 12 } else { 6 };
                strict.extend(if is_pair { &rest[..len] } else { b"\\ufffd" });
                rest = &rest[len..];
                continue;
            }
            // An escape is taken whole, so that `\"` does not end the string.
            _ if byte == b'\\' => rest.len().min(2),
            _ => 1,
        };
        strict.extend(&rest[..len]);
        in_string ^= byte == b'"';
        rest = &rest[len..];
    }
    strict
}
