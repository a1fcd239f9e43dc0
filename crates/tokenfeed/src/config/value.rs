//! Parses one value. It may have a type, as in a config file, or be text, as in a flag.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use toml::Value;

use crate::{DocumentList, Holdout};

/// The error says what is wrong with the value. The caller adds the name of the key.
pub(super) type Parsed<T> = Result<T, String>;

fn expected(what: &str, value: &Value) -> String {
    let found = match value {
        Value::String(text) => format!("{text:?}"),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(flag) => flag.to_string(),
        other => format!("of type {}", other.type_str()),
    };
    format!("is {found}; give {what}")
}

/// Parses a whole number as every key of the config does, so that `1000`, `1_000` and `1e3` are the same.
///
/// The error reads like `is "ten"; give a whole number`, and is meant to follow the name of the flag.
#[doc(hidden)]
pub fn parse_whole_number<T: TryFrom<i128>>(text: &str) -> Result<T, String> {
    integer(&Value::from(text))
}

/// A file may give it as text too, because TOML's own integers stop at 2^63.
pub(super) fn integer<T: TryFrom<i128>>(value: &Value) -> Parsed<T> {
    let number = match value {
        Value::Integer(number) => Some(i128::from(*number)),
        Value::Float(number) => float_to_integer(*number),
        Value::String(text) => text_to_integer(text),
        _ => None,
    };
    let number = number.ok_or_else(|| expected("a whole number", value))?;
    T::try_from(number).map_err(|_| {
        let is_unsigned = T::try_from(-1).is_err();
        let what = if number < 0 && is_unsigned {
            "a number that is not negative"
        } else {
            "a number that fits in 64 bits"
        };
        expected(what, value)
    })
}

fn text_to_integer(text: &str) -> Option<i128> {
    let text = text.trim().replace('_', "");
    // Only a number with an exponent is read as a float. "1.000" is refused, since it may mean a thousand.
    if text.contains(['e', 'E']) { float_to_integer(text.parse().ok()?) } else { text.parse().ok() }
}

fn float_to_integer(number: f64) -> Option<i128> {
    (number.fract() == 0.0 && number.abs() < 1e30).then_some(number as i128)
}

pub(super) fn float(value: &Value) -> Parsed<f64> {
    let number = match value {
        Value::Float(number) => Some(*number),
        Value::Integer(number) => Some(*number as f64),
        Value::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    number.ok_or_else(|| expected("a number", value))
}

pub(super) fn flag(value: &Value) -> Parsed<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok()).ok_or_else(|| expected("true or false", value))
}

pub(super) fn text(value: &Value) -> Parsed<String> {
    value.as_str().map(str::to_owned).ok_or_else(|| expected("text, in quotes", value))
}

/// Text that its own type parses, such as the name of an order, or a range.
pub(super) fn choice<T: FromStr<Err: Display>>(value: &Value) -> Parsed<T> {
    text(value)?.parse().map_err(|error: T::Err| error.to_string())
}

/// The items of a list. A single value counts as a list of one.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub(super) fn list<T>(value: &Value, parse_item: impl Fn(&Value) -> Parsed<T>) -> Parsed<Vec<T>> {
    items(value).iter().map(parse_item).collect()
}

/// A number of tokens, or a percentage.
pub(super) fn holdout(value: &Value) -> Parsed<Holdout> {
    let holdout = integer::<u64>(value).map(Holdout::from).or_else(|_| choice(value));
    holdout.map_err(|_| {
        expected("a percentage up to 100 in quotes, such as \"1%\", or a number of tokens", value)
    })
}

/// A list of numbers, or one path.
pub(super) fn documents(value: &Value) -> Parsed<DocumentList> {
    match items(value) {
        [file @ Value::String(text)] if text_to_integer(text).is_none() => path(file).map(DocumentList::File),
        _ => list(value, integer).map(DocumentList::Numbers),
    }
}

/// A number of bytes, with or without a unit.
pub(super) fn bytes(value: &Value) -> Parsed<u64> {
    let bytes = integer(value).ok().or_else(|| bytes_with_unit(value.as_str()?));
    bytes.ok_or_else(|| expected("a number of bytes, such as \"20GiB\"", value))
}

/// Parses a size as a config file does. The error has the form of [`parse_whole_number`]'s.
#[doc(hidden)]
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    bytes(&Value::from(text))
}

/// `MB` is 1000² bytes, while `MiB` and a bare `M` are 1024².
fn bytes_with_unit(text: &str) -> Option<u64> {
    /// The first letter of each unit, at the index of its power.
    const PREFIXES: &str = "bkmgt";
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|letter| PREFIXES.contains(letter))?);
    let (prefix, suffix) = unit.split_at(1);
    let base: f64 = match suffix {
        "" | "ib" => 1024.0,
        "b" => 1000.0,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * base.powi(PREFIXES.find(prefix)? as i32);
    (0.0..1e19).contains(&bytes).then_some(bytes as u64)
}

/// A leading `~` stands for the home folder.
pub(super) fn path(value: &Value) -> Parsed<PathBuf> {
    let text = text(value)?;
    if text.is_empty() {
        return Err(expected("a path", value));
    }
    Ok(checkpoint::paths::expand_home(text.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_may_have_underscores_or_an_exponent_but_no_bare_point() {
        for text in ["1500", " 1_500 ", "+1500", "1.5e3", "15E2"] {
            assert_eq!(parse_whole_number::<u64>(text), Ok(1500), "{text}");
        }
        assert_eq!(parse_whole_number::<u64>("18_446_744_073_709_551_615"), Ok(u64::MAX));
        for (text, fix) in [
            ("1.500", "whole number"),
            ("1e-3", "whole number"),
            ("ten", "whole number"),
            ("-1", "not negative"),
            ("2e19", "64 bits"),
        ] {
            let problem = parse_whole_number::<u64>(text).unwrap_err();
            assert!(problem.contains(text) && problem.contains(fix), "{problem}");
        }
    }

    #[test]
    fn units_of_bytes_are_binary_unless_they_end_in_a_plain_b() {
        let sizes =
            ["500MB", "2 GiB", "2g", "1.5k", "7b", "1e3"].map(|text| bytes(&Value::from(text)).unwrap());
        assert_eq!(sizes, [500_000_000, 2 << 30, 2 << 30, 1536, 7, 1000]);
    }
}
