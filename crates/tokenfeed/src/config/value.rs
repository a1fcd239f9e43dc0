//! Reads one value, whether it is typed, as in a file, or text, as in a flag.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use toml::Value;

/// The error says what is wrong with the value; the caller names the key.
pub(super) type Parsed<T> = Result<T, String>;

fn wrong<T>(value: &Value, expected: &str) -> Parsed<T> {
    let found = match value {
        Value::String(text) => format!("{text:?}"),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(flag) => flag.to_string(),
        other => format!("of type {}", other.type_str()),
    };
    Err(format!("is {found}; give {expected}"))
}

/// Also takes `3e9` and `1_000`, and text, since TOML's own integers stop at 2^63.
pub(super) fn integer<T: TryFrom<i128>>(value: &Value) -> Parsed<T> {
    let whole = |number: f64| (number.fract() == 0.0 && number.abs() < 1e30).then_some(number as i128);
    let number = match value {
        Value::Integer(number) => Some(i128::from(*number)),
        Value::Float(number) => whole(*number),
        Value::String(text) => {
            let text = text.trim().replace('_', "");
            // Not "1.000", which may be meant as a thousand.
            text.parse().ok().or_else(|| whole(text.parse().ok().filter(|_| text.contains(['e', 'E']))?))
        }
        _ => None,
    };
    match number.map(|number| (number, T::try_from(number))) {
        Some((_, Ok(number))) => Ok(number),
        Some((..0, _)) if T::try_from(-1).is_err() => wrong(value, "a number that is not negative"),
        Some(_) => wrong(value, "a number that fits in 64 bits"),
        None => wrong(value, "a whole number"),
    }
}

pub(super) fn float(value: &Value) -> Parsed<f64> {
    let number = value.as_float().or(value.as_integer().map(|number| number as f64));
    number.or_else(|| value.as_str()?.trim().parse().ok()).map_or_else(|| wrong(value, "a number"), Ok)
}

pub(super) fn flag(value: &Value) -> Parsed<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok()).map_or_else(|| wrong(value, "true or false"), Ok)
}

pub(super) fn text(value: &Value) -> Parsed<String> {
    value.as_str().map_or_else(|| wrong(value, "text, in quotes"), |text| Ok(text.to_owned()))
}

/// One of an enum's names, or a range.
pub(super) fn word<T: FromStr<Err: Display>>(value: &Value) -> Parsed<T> {
    text(value)?.parse().map_err(|error: T::Err| error.to_string())
}

/// A lone value is a list of one.
pub(super) fn list<T>(value: &Value, item: impl Fn(&Value) -> Parsed<T>) -> Parsed<Vec<T>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(item).collect()
}

/// Bytes, perhaps with a unit: `500MB`, `2 GiB`.
pub(super) fn bytes(value: &Value) -> Parsed<u64> {
    let with_unit = || {
        let text = value.as_str()?.trim().to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(['k', 'm', 'g', 't', 'b'])?);
        let power = "bkmgt".find(&unit[..1])? as i32;
        let base: f64 = match &unit[1..] {
            "" | "ib" => 1024.0,
            "b" => 1000.0,
            _ => return None,
        };
        let bytes = number.trim().parse::<f64>().ok()? * base.powi(power);
        (0.0..1e19).contains(&bytes).then_some(bytes as u64)
    };
    integer(value)
        .ok()
        .or_else(with_unit)
        .map_or_else(|| wrong(value, "a number of bytes, such as \"20GiB\""), Ok)
}

/// With a leading `~` as the home folder.
pub(super) fn path(value: &Value) -> Parsed<PathBuf> {
    let text = text(value)?;
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        _ if text.is_empty() => wrong(value, "a path"),
        (Some(rest), Some(home)) => Ok(home.join(rest)),
        _ => Ok(text.into()),
    }
}

/// Splits a flag's value at commas, but not at those inside a glob's braces or an existing file's name.
pub(super) fn split_list(text: &str) -> Value {
    let (mut depth, is_file) = (0, Path::new(text).exists());
    let items = text.split(|letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        letter == ',' && depth == 0 && !is_file
    });
    Value::Array(items.map(str::trim).filter(|item| !item.is_empty()).map(Value::from).collect())
}
