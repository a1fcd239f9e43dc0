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

/// The mask column that the settings ask for, and whether a file must have it.
fn wanted_mask<'a>(context: &'a Context<'_>) -> Option<(&'a str, bool)> {
    match &context.options.mask[..] {
        [] => Some((LABELS, false)),
        [name] if name != "none" && !context.names_mask_files() => Some((name, true)),
        _ => None,
    }
}

/// All that [`choose`] depends on besides the file, for cache keys.
pub(super) fn settings(context: &Context<'_>) -> String {
    format!("{:?} {:?}", context.options.column, wanted_mask(context))
}

pub(super) fn ids_name<'a>(context: &'a Context<'_>) -> &'a str {
    context.options.column.as_deref().unwrap_or(IDS)
}

/// Chooses among `columns`, by their names and what they hold.
pub(super) fn choose(path: impl Display, columns: &[(&str, Holds)], context: &Context<'_>) -> Result<Chosen> {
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
        Error::unusable(&path, format!("{problem}; {fix}"))
    };
    let lacks =
        |name: &str, setting| refuse(format!("has no column {name:?} that holds lists of integers"), setting);

    let mask = match wanted_mask(context) {
        Some((name, true)) => Some(position(name).ok_or_else(|| lacks(name, "mask"))?),
        Some((name, false)) if columns.contains(&(name, Holds::List)) => {
            let problem = format!(
                "its column {name:?} holds lists, but not of integers; correct it, or set mask = \"none\""
            );
            return Err(Error::unusable(&path, problem));
        }
        Some((name, false)) => position(name),
        None => None,
    };
    let mut others =
        (0..columns.len()).filter(|&column| columns[column].1 == Holds::Integers && Some(column) != mask);
    let name = ids_name(context);
    let is_named = context.options.column.is_some() || columns.iter().any(|column| column.0 == IDS);
    let ids = match (position(name), others.next(), others.next()) {
        (Some(named), ..) => named,
        (None, Some(only), None) if !is_named && !columns[only].0.ends_with("mask") => only,
        _ => return Err(lacks(name, "column")),
    };
    let kind = |mask: usize| if columns[mask].0 == LABELS { MaskKind::Labels } else { MaskKind::Unknown };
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
