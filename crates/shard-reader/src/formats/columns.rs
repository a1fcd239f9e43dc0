//! Picks the column of ids, and the column of the mask, in formats that have columns.

use std::fmt::Display;

use super::Context;
use super::packed_rows::{SEQ_LENGTHS, warn_of_packed_rows};
use crate::shard::{DefaultMasks, MaskKind};
use crate::types::{Error, Result};

const IDS: &str = "input_ids";
/// How many names an error lists.
const SHOWN: usize = 20;

/// What a column holds in each record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holds {
    /// A list of integers or of flags.
    Integers,
    /// A list of 32-bit or 64-bit floats, which can be a mask but not the ids.
    #[cfg_attr(not(any(feature = "arrow", feature = "parquet")), allow(dead_code))]
    Floats,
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
#[derive(Clone, Debug)]
pub(super) struct Chosen {
    pub ids: usize,
    pub masks: Vec<(usize, MaskKind)>,
    /// Which of `masks` apply by default.
    pub default_masks: DefaultMasks,
    /// The column `seq_lengths`.
    pub lengths: Option<usize>,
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
    /// Those of these that there are.
    Default(DefaultMasks),
    /// This one, which must exist.
    Named(&'a str),
    /// None: masks are turned off, or lie in files of their own.
    Off,
}

impl<'a> WantedMask<'a> {
    /// What the `mask` setting asks for, if it names no files.
    pub fn of(setting: &'a [String]) -> Self {
        match setting.first() {
            None => Self::Default(DefaultMasks::COLUMNS),
            Some(name) if name == "none" => Self::Off,
            Some(name) => Self::Named(name),
        }
    }
}

/// [`WantedColumns`] that outlive the settings, for a file that is decoded later.
pub(super) struct OwnedColumns {
    ids: Option<String>,
    /// The name of the mask, or else which others apply.
    mask: Result<String, WantedMask<'static>>,
}

impl OwnedColumns {
    pub fn wanted(&self) -> WantedColumns<'_> {
        let mask = self.mask.as_deref().map_or_else(|&unnamed| unnamed, WantedMask::Named);
        WantedColumns { ids: self.ids.as_deref(), mask }
    }
}

impl<'a> WantedColumns<'a> {
    pub(super) fn into_owned(self) -> OwnedColumns {
        let mask = match self.mask {
            WantedMask::Named(name) => Ok(name.into()),
            WantedMask::Default(masks) => Err(WantedMask::Default(masks)),
            WantedMask::Off => Err(WantedMask::Off),
        };
        OwnedColumns { ids: self.ids.map(String::from), mask }
    }

    pub(super) fn of(context: &'a Context<'_>) -> Self {
        let options = context.options;
        let mask = match WantedMask::of(&options.mask) {
            _ if context.names_mask_files() => WantedMask::Off,
            WantedMask::Default(_) if context.applies_only_labels => {
                WantedMask::Default(DefaultMasks::LABELS)
            }
            mask => mask,
        };
        Self { ids: options.column.as_deref(), mask }
    }

    /// Whether the settings name this column. A field inside a struct counts as a column only then.
    #[cfg(any(feature = "arrow", feature = "parquet"))]
    pub(super) fn names(self, column: &str) -> bool {
        self.all_names().any(|name| name == column)
    }

    /// The columns that the settings name.
    pub(super) fn all_names(self) -> impl Iterator<Item = &'a str> {
        self.ids.into_iter().chain(if let WantedMask::Named(name) = self.mask { Some(name) } else { None })
    }

    pub(super) fn ids_name(self) -> &'a str {
        self.ids.unwrap_or(IDS)
    }
}

/// Chooses among the `columns` of the file at `path`, by their names and what they hold.
pub(super) fn choose(path: impl Display, columns: &[(&str, Holds)], context: &Context<'_>) -> Result<Chosen> {
    let chosen = choose_wanted(columns, WantedColumns::of(context));
    let mut chosen = chosen.map_err(|problem| Error::unusable(&path, problem))?;
    if chosen.lengths.take_if(|_| context.keeps_rows_whole).is_some() {
        warn_of_packed_rows(path, &context.store.warnings);
    }
    Ok(chosen)
}

/// The error says what is wrong and what to set.
pub(super) fn choose_wanted(columns: &[(&str, Holds)], wanted: WantedColumns<'_>) -> Result<Chosen, String> {
    let position = |name: &str| columns.iter().position(|column| *column == (name, Holds::Integers));
    let mask_position =
        |name: &str| position(name).or(columns.iter().position(|column| *column == (name, Holds::Floats)));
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

    let candidates = match wanted.mask {
        WantedMask::Named(name) => {
            mask_position(name).ok_or_else(|| lacks(name, "mask"))?;
            let kind = if name == "labels" { MaskKind::Labels } else { MaskKind::NAMED };
            vec![(DefaultMasks::default(), name, kind)]
        }
        WantedMask::Default(defaults) => defaults.iter().collect(),
        WantedMask::Off => Vec::new(),
    };
    // Floats in `labels` are the scores of classes.
    let is_unusable = |name: &str| {
        columns.contains(&(name, Holds::List)) || name == "labels" && columns.contains(&(name, Holds::Floats))
    };
    if let Some((_, name, _)) = candidates.iter().find(|(_, name, _)| is_unusable(name)) {
        return Err(format!(
            "its column {name:?} holds lists, but not of integers; correct it, or set mask = \"none\""
        ));
    }

    let is_mask = |name: &str| candidates.iter().any(|candidate| candidate.1 == name);
    let mut others =
        (0..columns.len()).filter(|&at| columns[at].1 == Holds::Integers && !is_mask(columns[at].0));
    let name = wanted.ids_name();
    let is_named = wanted.ids.is_some() || columns.iter().any(|column| column.0 == IDS);
    let ids = match (position(name), others.next(), others.next()) {
        (Some(named), ..) => named,
        (None, Some(only), None) if !is_named && !columns[only].0.ends_with("mask") => only,
        _ => return Err(lacks(name, "column")),
    };

    let lengths = position(SEQ_LENGTHS).filter(|_| columns[ids].0 == IDS);
    let mut chosen = Chosen { ids, masks: Vec::new(), default_masks: DefaultMasks::default(), lengths };
    for (default, name, kind) in candidates {
        // The masks that a tokenizer writes belong to `input_ids`, and may not fit another column of ids.
        let fits = columns[ids].0 == IDS || position(IDS).is_none() || !default.are_optional();
        if let Some(at) = mask_position(name).filter(|&at| at != ids && fits) {
            chosen.masks.push((at, kind));
            chosen.default_masks = chosen.default_masks.with(default);
        }
    }
    Ok(chosen)
}

/// The message for a record whose mask and ids differ in length.
pub(super) fn uneven(mask: usize, ids: usize) -> String {
    format!(
        "has {mask} mask values for {ids} ids; a mask needs one for each, so correct it or set mask = \"none\""
    )
}

/// A mask's value that is stored as a float, as PyTorch's often are. A weight such as 0.5 gives `None`.
pub(super) fn whole_number(value: f64) -> Option<i64> {
    (value.fract() == 0.0).then_some(value as i64)
}

/// The values of a mask that is stored as little-endian floats of `width` 4 or 8.
#[cfg(any(feature = "arrow", feature = "parquet"))]
pub(super) fn float_mask(path: impl Display, width: usize, bytes: &[u8]) -> Result<Vec<i64>> {
    let whole = |value: f64| {
        whole_number(value).ok_or_else(|| {
            let fix = "a token is either trained on or not, so correct it or set mask = \"none\"";
            Error::unusable(&path, format!("its mask has the value {value}; {fix}"))
        })
    };
    match width {
        4 => bytes.as_chunks().0.iter().map(|&value| whole(f32::from_le_bytes(value).into())).collect(),
        _ => bytes.as_chunks().0.iter().map(|&value| whole(f64::from_le_bytes(value))).collect(),
    }
}

#[cfg(any(feature = "arrow", feature = "parquet"))]
pub(super) fn has_nulls(path: impl Display) -> Error {
    Error::unusable(path, "its ids or mask hold nulls; filter those rows out")
}
