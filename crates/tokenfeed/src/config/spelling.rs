//! Writes one value as a config file would have it. `value` parses it back.

use std::path::PathBuf;

use toml::Value;

use super::value::Parsed;
use crate::{
    DocumentList, Dtype, Extra, Format, Holdout, Input, Io, Layout, LongDocuments, Order, Split, Tail,
    TokenRange,
};

pub(super) trait ToValue {
    /// The error says why a file cannot hold it.
    fn to_value(&self) -> Parsed<Value>;
}

macro_rules! to_value {
    ($($($type:ty),+ => |$value:ident| $convert:expr;)+) => {$($(
        impl ToValue for $type {
            fn to_value(&self) -> Parsed<Value> {
                let $value = self;
                Ok($convert)
            }
        }
    )+)+};
}

to_value! {
    bool, i64, f64 => |value| (*value).into();
    // TOML's integers stop at 2^63.
    u64, usize => |number| i64::try_from(*number).map_or_else(|_| number.to_string().into(), Value::from);
    String, Dtype, Extra, Format, Holdout, Io, Layout, LongDocuments, Order, Split, Tail, TokenRange
        => |value| value.to_string().into();
    PathBuf => |path| path.to_str().ok_or("is not valid Unicode, so a config file cannot hold it; rename it")?.into();
    Input => |input| match input {
        Input::Path(path) => path.to_value()?,
        _ => return Err("is data in memory, which a config file cannot hold; store it, and give its path".into()),
    };
    DocumentList => |list| match list {
        DocumentList::Numbers(numbers) => numbers.to_value()?,
        DocumentList::File(path) => path.to_value()?,
        _ => return Err("has a form that a config file cannot hold; give numbers or a file".into()),
    };
}

impl<T: ToValue> ToValue for Vec<T> {
    fn to_value(&self) -> Parsed<Value> {
        self.iter().map(T::to_value).collect::<Parsed<_>>().map(Value::Array)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Parsed<Value> {
        self.as_ref().ok_or("is unset")?.to_value()
    }
}
