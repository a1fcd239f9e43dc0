//! Picks the column of ids, and the column of the mask, in formats that have columns.

use std::fmt::Display;

use super::Context;
use crate::shard::MaskKind;
use crate::types::{Error, Result};

const IDS: &str = "input_ids";
pub(super) const LABELS: &str = "labels";
/// How many names an error lists.
const SHOWN: usize = 20;

/// What a column holds in each record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holds {
    /// A list of integers or of flags.
    Integers,
    /// A list of something else.
    List,
    /// One value. As `labels`, that is a class and not a mask.
    Other,
}

impl Holds {
    pub fn new(is_list: bool, of_integers: bool) -> Self {
        match (is_list, of_integers) {
            (_, true) => Self::Integers,
            (true, false) => Self::List,
            (false, false) => Self::Other,
        }
    }
}

/// Positions among a file's columns.
#[derive(Clone, Copy, Debug)]
pub(super) struct Chosen {
    pub ids: usize,
    pub mask: Option<(usize, MaskKind)>,
}

/// The columns that the settings ask for.
#[derive(Clone, Copy, Debug)]
pub struct WantedColumns<'a> {
    /// The column of ids. By default `input_ids`, or the only column of integers.
    pub ids: Option<&'a str>,
    /// The column of the mask.
    pub mask: WantedMask<'a>,
}

/// Which column holds the loss mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WantedMask<'a> {
    /// `labels`, if there is one.
    Default,
    /// This one, which must exist.
    Named(&'a str),
    /// None: masks are turned off, or lie in files of their own.
    Off,
}

impl<'a> WantedMask<'a> {
    /// What the `mask` setting asks for, if it names no files.
    pub fn of(setting: &'a [String]) -> Self {
        match setting.first() {
            None => Self::Default,
            Some(name) if name == "none" => Self::Off,
            Some(name) => Self::Named(name),
        }
    }
}

impl<'a> WantedColumns<'a> {
    pub(super) fn of(context: &'a Context<'_>) -> Self {
        let options = context.options;
        let mask = if context.names_mask_files() { WantedMask::Off } else { WantedMask::of(&options.mask) };
        Self { ids: options.column.as_deref(), mask }
    }

    pub(super) fn ids_name(self) -> &'a str {
        self.ids.unwrap_or(IDS)
    }
}

/// Chooses among the `columns` of the file at `path`, by their names and what they hold.
pub(super) fn choose(path: impl Display, columns: &[(&str, Holds)], context: &Context<'_>) -> Result<Chosen> {
    choose_wanted(columns, WantedColumns::of(context)).map_err(|problem| Error::unusable(path, problem))
}

/// The error says what is wrong and what to set.
pub(super) fn choose_wanted(columns: &[(&str, Holds)], wanted: WantedColumns<'_>) -> Result<Chosen, String> {
    let position = |name: &str| columns.iter().position(|column| *column == (name, Holds::Integers));
    let refuse = |problem: String, setting: &str| {
        let names = |usable: bool| {
            let names = columns.iter().filter(|column| (column.1 == Holds::Integers) == usable).take(SHOWN);
            names.map(|column| format!("{:?}", column.0)).collect::<Vec<_>>().join(", ")
        };
        let fix = match names(true) {
            usable if usable.is_empty() => {
                format!("it has only [{}], so tokenize it with `tokenfeed build`", names(false))
            }
            usable => format!("set {setting} to one of {usable}"),
        };
        format!("{problem}; {fix}")
    };
    let lacks =
        |name: &str, setting| refuse(format!("has no column {name:?} that holds lists of integers"), setting);

    let mask = match wanted.mask {
        WantedMask::Named(name) => Some(position(name).ok_or_else(|| lacks(name, "mask"))?),
        WantedMask::Default if columns.contains(&(LABELS, Holds::List)) => {
            return Err(format!(
                "its column {LABELS:?} holds lists, but not of integers; correct it, or set mask = \"none\""
            ));
        }
        WantedMask::Default => position(LABELS),
        WantedMask::Off => None,
    };
    let mut others =
        (0..columns.len()).filter(|&column| columns[column].1 == Holds::Integers && Some(column) != mask);
    let name = wanted.ids_name();
    let is_named = wanted.ids.is_some() || columns.iter().any(|column| column.0 == IDS);
    let ids = match (position(name), others.next(), others.next()) {
        (Some(named), ..) => named,
        (None, Some(only), None) if !is_named && !columns[only].0.ends_with("mask") => only,
        _ => return Err(lacks(name, "column")),
    };
    let kind = |mask: usize| if columns[mask].0 == LABELS { MaskKind::Labels } else { MaskKind::NAMED };
    Ok(Chosen { ids, mask: mask.filter(|&mask| mask != ids).map(|mask| (mask, kind(mask))) })
}

/// The message for a record whose mask and ids differ in length.
pub(super) fn uneven(mask: usize, ids: usize) -> String {
    format!(
        "has {mask} mask values for {ids} ids; a mask needs one for each, so correct it or set mask = \"none\""
    )
}

#[cfg(any(feature = "arrow", feature = "parquet"))]
pub(super) fn has_nulls(path: impl Display) -> Error {
    Error::unusable(path, "its ids or mask hold nulls; filter those rows out")
}
