//! Parses the ids and the mask on one line of JSON Lines, for the loader and for `build` alike.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::de::SliceRead;
use serde_json::value::RawValue;

use super::columns::{self, Holds, LABELS, WantedColumns, WantedMask};
use crate::shard::{MaskEvidence, MaskKind};
use crate::text::json_lines::{self, Fields};

/// The keys to read from each line of one file. Its first line decides them.
#[derive(Clone, Debug)]
pub struct IdLines {
    ids: String,
    mask: Option<(String, MaskKind)>,
    /// Whether a list under `labels` is an error, because it would have been the mask had the first line had it.
    refuses_labels: bool,
}

impl IdLines {
    /// Chooses among the [`keys`](json_lines::keys) of the first line. The error says what to set.
    pub fn new(keys: &BTreeMap<String, Box<RawValue>>, wanted: WantedColumns<'_>) -> Result<Self, String> {
        let columns: Vec<_> = keys
            .iter()
            .map(|(key, value)| match holds(value) {
                // Any list is taken for the ids, so that a bad value in it is reported with its line.
                Holds::List if key == wanted.ids_name() => (&**key, Holds::Integers),
                holds => (&**key, holds),
            })
            .collect();
        let chosen = columns::choose_wanted(&columns, wanted)?;
        Ok(Self {
            ids: columns[chosen.ids].0.into(),
            mask: chosen.mask.map(|(mask, kind)| (columns[mask].0.into(), kind)),
            refuses_labels: wanted.mask == WantedMask::Default && chosen.mask.is_none(),
        })
    }

    /// What the mask's values mean, if there is a mask.
    pub fn mask_kind(&self) -> Option<MaskKind> {
        self.mask.as_ref().map(|(_, kind)| *kind)
    }

    /// Settles the form of a named mask, for a caller that turns each line into flags by itself.
    pub fn decide_mask_kind(&mut self, evidence: MaskEvidence) {
        if let Some((_, kind)) = &mut self.mask {
            *kind = kind.given(evidence);
        }
    }

    /// Reads a line's ids and, if there is a mask, one value for each. The error says what is wrong with the line.
    pub fn parse(&self, line: &[u8], ids: &mut Vec<i64>, mask: &mut Vec<i64>) -> Result<(), String> {
        let mut found = Found { keys: self, ids, mask, has_ids: false, has_mask: false };
        json_lines::parse(line, |json| json_lines::read_fields(SliceRead::new(json), &mut found))?;
        const IGNORE: &str = "(mask = \"none\" ignores masks)";
        match (&self.mask, found.has_mask) {
            _ if !found.has_ids => Err(format!("it has no {:?}", self.ids)),
            (Some((name, _)), false) => Err(format!("it has no {name:?}, but earlier lines do {IGNORE}")),
            (None, true) => Err(format!("it has {LABELS:?}, but earlier lines do not {IGNORE}")),
            (Some(_), true) if mask.len() != ids.len() => {
                Err(format!("it has {} mask values for {} ids {IGNORE}", mask.len(), ids.len()))
            }
            _ => Ok(()),
        }
    }
}

/// What a value holds, going by how it begins.
fn holds(value: &RawValue) -> Holds {
    let first =
        value.get().strip_prefix('[').and_then(|inside| inside.split([',', ']']).next()).map(str::trim);
    let is_integer = |first: &str| ["", "true", "false"].contains(&first) || first.parse::<i64>().is_ok();
    Holds::new(first.is_some(), first.is_some_and(is_integer))
}

/// What has been read of one line.
struct Found<'a> {
    keys: &'a IdLines,
    ids: &'a mut Vec<i64>,
    mask: &'a mut Vec<i64>,
    has_ids: bool,
    has_mask: bool,
}

impl<'de> Fields<'de> for Found<'_> {
    fn read<M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error> {
        if key == self.keys.ids {
            map.next_value_seed(List::<false>(self.ids))?;
            self.has_ids = true;
        } else if self.keys.mask.as_ref().is_some_and(|(name, _)| key == name) {
            map.next_value_seed(List::<true>(self.mask))?;
            self.has_mask = true;
        } else if key == LABELS && self.keys.refuses_labels {
            self.has_mask |= map.next_value::<&RawValue>()?.get().starts_with('[');
        } else {
            return Ok(false);
        }
        Ok(true)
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

/// An integer, or `true` or `false`.
struct Flag(i64);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let flag = value.as_i64().or(value.as_bool().map(i64::from));
        flag.map(Self).ok_or_else(|| de::Error::custom("a mask value is not an integer"))
    }
}
