//! JSON as a template sees it.

use minijinja::Value;
use minijinja::value::ValueKind;
use serde::de::{Error as _, MapAccess};
use serde_json::de::StrRead;
use serde_json::value::RawValue;
use shard_reader::internal::json_lines::{self, Fields};

/// How deep lists and objects may lie in each other.
pub(super) const MAX_DEPTH: usize = 64;

/// Parses JSON as Python does: keys keep their order, and numbers are exact. `serde_json` may round a float's last digit
/// in another way, which would show in the text.
pub(super) fn parse(json: &str) -> serde_json::Result<Value> {
    convert(serde_json::from_str(json)?, 0)
}

pub(super) fn convert(json: &RawValue, depth: usize) -> serde_json::Result<Value> {
    let text = json.get();
    let inner = |json| convert(json, depth + 1);
    Ok(match text.as_bytes()[0] {
        _ if depth > MAX_DEPTH => {
            return Err(serde_json::Error::custom(format!("it is nested over {MAX_DEPTH} deep")));
        }
        b'{' => {
            let pairs = members(text)?.into_iter().map(|(key, json)| Ok((key, inner(json)?)));
            Value::from_pairs(pairs.collect::<serde_json::Result<Vec<_>>>()?)
        }
        b'[' => serde_json::from_str::<Vec<_>>(text)?
            .into_iter()
            .map(inner)
            .collect::<Result<Vec<_>, _>>()?
            .into(),
        b'"' => serde_json::from_str::<String>(text)?.into(),
        b'n' => Value::from(()),
        b't' | b'f' => (text == "true").into(),
        _ => {
            let integer =
                text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<i128>().map(Value::from));
            integer.or_else(|_| text.parse::<f64>().map(Value::from)).map_err(serde_json::Error::custom)?
        }
    })
}

/// The keys of an object in order, each with its value as JSON text.
pub(super) fn members(object: &str) -> serde_json::Result<Vec<(String, &RawValue)>> {
    struct Members<'a>(Vec<(String, &'a RawValue)>);

    impl<'a> Fields<'a> for Members<'a> {
        fn read<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error> {
            self.0.push((key.to_owned(), map.next_value()?));
            Ok(true)
        }
    }

    let mut members = Members(Vec::new());
    json_lines::read_fields(StrRead::new(object), &mut members).map(|()| members.0)
}

/// The keys and values of a map. Anything else has none.
pub(super) fn pairs(map: &Value) -> impl Iterator<Item = (Value, Value)> + use<> {
    map.as_object()
        .filter(|_| map.kind() == ValueKind::Map)
        .and_then(|map| map.try_iter_pairs())
        .into_iter()
        .flatten()
}

/// The items of a list. Anything else has none.
pub(super) fn items(list: &Value) -> impl Iterator<Item = Value> + use<> {
    list.try_iter().ok().filter(|_| list.kind() == ValueKind::Seq).into_iter().flatten()
}

/// The value under `key`, unless that is absent or null.
pub(super) fn get(map: &Value, key: &str) -> Option<Value> {
    map.get_attr(key).ok().filter(|value| !value.is_undefined() && !value.is_none())
}

/// `map` with `value` under `key`. A key that it already has keeps its place.
pub(super) fn with(map: &Value, key: &str, value: Value) -> Value {
    Value::from_pairs(pairs(map).chain([(key.into(), value)]))
}

/// `value` with `change` applied to every text in it, and with `in_keys` to the keys of its maps too.
pub(super) fn map_texts(value: &Value, in_keys: bool, change: &dyn Fn(&str) -> String) -> Value {
    let inner = |value: Value| map_texts(&value, in_keys, change);
    match (value.kind(), value.as_str()) {
        (_, Some(text)) => change(text).into(),
        (ValueKind::Seq, _) => items(value).map(inner).collect(),
        (ValueKind::Map, _) => Value::from_pairs(
            pairs(value).map(|(key, value)| (if in_keys { inner(key) } else { key }, inner(value))),
        ),
        _ => value.clone(),
    }
}

/// Calls `visit` with every text in `value`, keys included.
pub(super) fn for_each_text(value: &Value, visit: &mut dyn FnMut(&str)) {
    match value.as_str() {
        Some(text) => visit(text),
        None => items(value)
            .chain(pairs(value).flat_map(<[Value; 2]>::from))
            .for_each(|inner| for_each_text(&inner, visit)),
    }
}
