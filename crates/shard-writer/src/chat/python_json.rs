//! The filter `tojson`, which prints what Python's `json.dumps` does. Every space in that is a token that the model knows.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};

use super::values::{MAX_DEPTH, pairs};
use crate::record::MAX_RECORD_BYTES;
use crate::tokenizer::ESCAPE;

const MAX_INDENT: usize = 1024;

struct Style {
    indent: Option<String>,
    after_item: String,
    after_key: String,
    sort_keys: bool,
    ensure_ascii: bool,
}

/// It has the arguments that it has in `transformers`, where the first is `ensure_ascii`.
pub(super) fn tojson(value: &Value, first: Option<Value>, keywords: Kwargs) -> Result<String, Error> {
    let argument =
        |name| keywords.get::<Option<Value>>(name).map(|value| value.filter(|value| !value.is_none()));
    let indent = argument("indent")?.map(|indent| match indent.as_usize() {
        Some(spaces) => " ".repeat(spaces.min(MAX_INDENT)),
        None => indent.to_string(),
    });
    let [after_item, after_key] = match argument("separators")? {
        Some(pair) => [pair.get_item_by_index(0)?, pair.get_item_by_index(1)?].map(|text| text.to_string()),
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let sort_keys = argument("sort_keys")?.is_some_and(|flag| flag.is_true());
    let ensure_ascii = argument("ensure_ascii")?.or(first).is_some_and(|flag| flag.is_true());
    keywords.assert_all_used()?;
    let mut out = String::new();
    Style { indent, after_item, after_key, sort_keys, ensure_ascii }.write(value, 0, &mut out).map(|()| out)
}

/// A value that was parsed from JSON, without spaces.
pub(super) fn compact(value: &Value) -> String {
    let style = Style {
        indent: None,
        after_item: ",".into(),
        after_key: ":".into(),
        sort_keys: false,
        ensure_ascii: false,
    };
    let mut out = String::new();
    style.write(value, 0, &mut out).map(|()| out).unwrap_or_default()
}

impl Style {
    fn write(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        let refuse = |problem: String| Err(Error::new(ErrorKind::InvalidOperation, problem));
        match value.kind() {
            _ if depth > 2 * MAX_DEPTH || out.len() > 2 * MAX_RECORD_BYTES => {
                return refuse("the JSON is too large".into());
            }
            ValueKind::None => *out += "null",
            ValueKind::Bool => *out += if value.is_true() { "true" } else { "false" },
            ValueKind::Number if value.is_integer() => *out += &value.to_string(),
            ValueKind::Number => *out += &float(f64::try_from(value.clone())?),
            ValueKind::String => self.write_text(value.as_str().unwrap_or_default(), out),
            ValueKind::Seq | ValueKind::Iterable => {
                self.write_items(['[', ']'], &mut value.try_iter()?.map(|item| (None, item)), depth, out)?;
            }
            ValueKind::Map => {
                let mut pairs: Vec<_> = pairs(value).map(|(key, value)| (Some(key), value)).collect();
                if self.sort_keys {
                    pairs.sort_by(|a, b| a.0.cmp(&b.0));
                }
                self.write_items(['{', '}'], &mut pairs.into_iter(), depth, out)?;
            }
            other => return refuse(format!("a value that is {other} cannot be written as JSON")),
        }
        Ok(())
    }

    fn write_items(
        &self,
        [open, close]: [char; 2],
        items: &mut dyn Iterator<Item = (Option<Value>, Value)>,
        depth: usize,
        out: &mut String,
    ) -> Result<(), Error> {
        let new_line = |depth, out: &mut String| {
            if let Some(indent) = &self.indent {
                out.extend(["\n"].into_iter().chain(std::iter::repeat_n(&**indent, depth)));
            }
        };
        out.push(open);
        let mut is_empty = true;
        for (key, value) in items {
            if !std::mem::take(&mut is_empty) {
                *out += &self.after_item;
            }
            new_line(depth + 1, out);
            if let Some(key) = key {
                self.write_text(&key.as_str().map_or_else(|| compact(&key), String::from), out);
                *out += &self.after_key;
            }
            self.write(&value, depth + 1, out)?;
        }
        if !is_empty {
            new_line(depth, out);
        }
        out.push(close);
        Ok(())
    }

    fn write_text(&self, text: &str, out: &mut String) {
        let json = serde_json::to_string(text).expect("a text is valid JSON");
        if !self.ensure_ascii {
            return *out += &json;
        }
        for letter in json.chars() {
            if letter <= '~' || letter == ESCAPE {
                out.push(letter);
            } else {
                letter.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(out, "\\u{unit:04x}"));
            }
        }
    }
}

/// Rust and Python both switch to an exponent below 1e-4 and from 1e16 on, but Python gives it a sign and two digits.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}").replace("inf", "Infinity");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
