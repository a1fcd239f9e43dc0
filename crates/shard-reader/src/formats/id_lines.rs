//! Parses the ids and the mask on one line of JSON Lines, for the loader and for `build` alike.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::de::SliceRead;
use serde_json::value::RawValue;

use super::columns::{self, Holds, WantedColumns, WantedMask};
use super::packed_rows::SEQ_LENGTHS;
use crate::shard::{DefaultMasks, MaskEvidence, MaskKind};
use crate::text::json_lines::{self, Fields};

/// The keys to read from each line of one file. Its first line decides them.
#[derive(Clone, Debug)]
pub struct IdLines {
    ids: String,
    masks: Vec<(String, MaskKind)>,
    default_masks: DefaultMasks,
    has_lengths: bool,
    /// The keys under which a list is an error, because it would have been a mask had the first line had it.
    refused: Vec<&'static str>,
}

/// The values on one line. Reusing it saves allocations.
#[derive(Debug, Default)]
pub struct IdLine {
    /// The tokens.
    pub ids: Vec<i64>,
    masks: Vec<Vec<i64>>,
    /// Its `seq_lengths`.
    pub(super) lengths: Vec<i64>,
}

impl IdLines {
    /// Chooses among the [`keys`](json_lines::keys) of the first line. The error says what to set.
    pub fn new(keys: &BTreeMap<String, Box<RawValue>>, wanted: WantedColumns<'_>) -> Result<Self, String> {
        let nested: BTreeMap<_, _> = wanted
            .all_names()
            .filter(|name| !keys.contains_key(*name))
            .filter_map(|name| Some((name.to_owned(), json_lines::lookup(keys, name)?)))
            .collect();
        let columns: Vec<_> = keys
            .iter()
            .chain(&nested)
            .map(|(key, value)| match holds(value) {
                // Any list is taken for the ids or their lengths, so that a bad value in it is reported with its line.
                Holds::List if key == wanted.ids_name() || key == SEQ_LENGTHS => (&**key, Holds::Integers),
                // Some tools write a mask as 1.0 and 0.0.
                Holds::List if key.contains("mask") => (&**key, Holds::Integers),
                holds => (&**key, holds),
            })
            .collect();
        let chosen = columns::choose_wanted(&columns, wanted)?;
        let defaults =
            if let WantedMask::Default(defaults) = wanted.mask { defaults } else { DefaultMasks::default() };
        let is_absent = |name: &&str| !columns.contains(&(name, Holds::Integers));
        Ok(Self {
            ids: columns[chosen.ids].0.into(),
            masks: chosen.masks.iter().map(|&(mask, kind)| (columns[mask].0.into(), kind)).collect(),
            default_masks: chosen.default_masks,
            has_lengths: chosen.lengths.is_some(),
            refused: defaults.iter().map(|(_, name, _)| name).filter(is_absent).collect(),
        })
    }

    /// Whether the ids or a mask lie in the object under `key`, as `doc.ids` does under `doc`.
    fn has_name_inside(&self, key: &str) -> bool {
        let mut names = self.masks.iter().map(|(name, _)| name).chain([&self.ids]);
        names.any(|name| name.strip_prefix(key).is_some_and(|rest| rest.starts_with('.')))
    }

    /// Whether the lines have a mask.
    pub fn has_mask(&self) -> bool {
        !self.masks.is_empty()
    }

    /// Whether the lines have `seq_lengths`, and so hold several documents each.
    pub fn has_lengths(&self) -> bool {
        self.has_lengths
    }

    /// The masks that apply without having been named.
    pub fn default_masks(&self) -> DefaultMasks {
        self.default_masks
    }

    /// Each mask of a line that [`parse`](Self::parse) has read, with what its values mean.
    pub fn masks<'a>(&'a self, line: &'a IdLine) -> impl Iterator<Item = (MaskKind, &'a [i64])> {
        self.masks.iter().zip(&line.masks).map(|((_, kind), values)| (*kind, &values[..]))
    }

    /// Settles the form of a named mask from a file's first lines, for a caller that turns each line into flags by
    /// itself.
    pub fn decide_mask_kind(&mut self, first_lines: &[u8]) {
        let (mut evidence, mut line) = (MaskEvidence::default(), IdLine::default());
        for text in json_lines::lines(first_lines).flatten() {
            if self.has_mask() && !evidence.is_conclusive() && self.parse(text, &mut line).is_ok() {
                evidence.observe(&line.masks[0], &line.ids);
            }
        }
        self.masks.iter_mut().for_each(|(_, kind)| *kind = kind.given(evidence));
    }

    /// Reads a line's ids, and a value for each from every mask. The error says what is wrong with the line.
    pub fn parse(&self, text: &[u8], line: &mut IdLine) -> Result<(), String> {
        const IGNORE: &str = "(mask = \"none\" ignores masks)";
        line.masks.resize_with(self.masks.len(), Vec::new);
        line.lengths.clear();
        let mut found = Found { keys: self, line, has_ids: false, masks_seen: 0, refused: None };
        json_lines::parse(text, |json| json_lines::read_fields(SliceRead::new(json), &mut found))?;
        if !found.has_ids {
            return Err(format!("it has no {:?}", self.ids));
        } else if let Some(name) = found.refused {
            return Err(format!("it has {name:?}, but earlier lines do not {IGNORE}"));
        }
        for (number, (name, _)) in self.masks.iter().enumerate() {
            let (values, ids) = (found.line.masks[number].len(), found.line.ids.len());
            if found.masks_seen & 1 << number == 0 {
                return Err(format!("it has no {name:?}, but earlier lines do {IGNORE}"));
            } else if values != ids {
                return Err(format!("it has {values} mask values for {ids} ids in {name:?} {IGNORE}"));
            }
        }
        Ok(())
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
    line: &'a mut IdLine,
    has_ids: bool,
    /// A bit for each of the masks.
    masks_seen: u32,
    refused: Option<&'static str>,
}

impl<'de> Fields<'de> for Found<'_> {
    fn read<M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error> {
        if key == self.keys.ids {
            map.next_value_seed(List::<false>(&mut self.line.ids))?;
            self.has_ids = true;
        } else if let Some(number) = self.keys.masks.iter().position(|(name, _)| key == name) {
            map.next_value_seed(List::<true>(&mut self.line.masks[number]))?;
            self.masks_seen |= 1 << number;
        } else if self.keys.has_lengths && key == SEQ_LENGTHS {
            // Lengths that cannot be read stay empty, which only a caller that uses them refuses.
            self.line.lengths =
                serde_json::from_str(map.next_value::<&RawValue>()?.get()).unwrap_or_default();
        } else if let Some(&name) = self.keys.refused.iter().find(|&&name| key == name) {
            if map.next_value::<&RawValue>()?.get().starts_with('[') {
                self.refused = Some(name);
            }
        } else if self.keys.has_name_inside(key) {
            let object = BTreeMap::from([(key.to_owned(), map.next_value::<Box<RawValue>>()?)]);
            if let Some(ids) = json_lines::lookup(&object, &self.keys.ids) {
                List::<false>(&mut self.line.ids).deserialize(&*ids).map_err(de::Error::custom)?;
                self.has_ids = true;
            }
            for (number, (name, _)) in self.keys.masks.iter().enumerate() {
                if let Some(mask) = json_lines::lookup(&object, name) {
                    List::<true>(&mut self.line.masks[number])
                        .deserialize(&*mask)
                        .map_err(de::Error::custom)?;
                    self.masks_seen |= 1 << number;
                }
            }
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

/// A whole number, or `true` or `false`.
struct Flag(i64);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let whole = value.as_f64().and_then(columns::whole_number);
        let flag = value.as_i64().or(value.as_bool().map(i64::from)).or(whole);
        flag.map(Self).ok_or_else(|| de::Error::custom("a mask value is not a whole number"))
    }
}
