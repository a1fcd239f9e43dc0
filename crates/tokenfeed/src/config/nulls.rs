//! Reads a table of keys from any serde format. JSON and YAML have values that TOML lacks: `null`, and integers from 2^63 on.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use toml::{Table, Value};

type Keys = BTreeMap<String, Option<AnyValue>>;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list has null as an item; remove it")]
enum AnyValue {
    Keys(Keys),
    List(Vec<AnyValue>),
    Plain(Value),
    Large(u64),
}

/// A key whose value is `null` is left out.
pub(super) fn table_without_nulls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Table, D::Error> {
    Keys::deserialize(deserializer).map(to_table)
}

fn to_table(keys: Keys) -> Table {
    keys.into_iter().filter_map(|(key, value)| Some((key, to_value(value?)))).collect()
}

fn to_value(value: AnyValue) -> Value {
    match value {
        AnyValue::Keys(keys) => to_table(keys).into(),
        AnyValue::List(items) => Value::Array(items.into_iter().map(to_value).collect()),
        AnyValue::Plain(value) => value,
        AnyValue::Large(number) => number.to_string().into(),
    }
}
