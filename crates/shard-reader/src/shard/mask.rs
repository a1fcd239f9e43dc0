//! What a stored loss mask means: which tokens are trained on.
//!
//! Masks come in two forms. *Flags* are ones and zeros. *Labels* repeat the token's id where it is trained on,
//! and are -100 where it is not. A mask that the user names may be either, so each value is read by itself:
//!
//! | Value | Trained on |
//! |---|---|
//! | 1, or the token's own id | yes |
//! | 0 or -100 | no |
//! | anything else | an error |
//!
//! That leaves one case open: a 0 under the token 0 is "no" as a flag and "yes" as a label. It is decided by the
//! first value in the file that can only be one of the two.

use crate::column::Column;
use crate::types::{PADDING, Result};

/// How a mask's values are to be understood. In all of them -100 means "not trained on".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaskKind {
    /// Only flags, as in a format's own mask file.
    Flags,
    /// Only labels, as in a column named `labels`.
    Labels,
    /// Flags, in which any positive number counts as 1. Tools that pack rows number the documents in
    /// `attention_mask`.
    Segments,
    /// Flags or labels, as in a column or file that the user named.
    Either {
        /// Whether a 0 under the token 0 is a label. [`MaskKind::given`] decides it.
        zero_is_label: bool,
    },
}

impl MaskKind {
    /// A mask that the user named, before any of it has been looked at.
    pub const NAMED: Self = Self::Either { zero_is_label: false };

    /// The kind, given what the start of the mask has shown.
    #[must_use]
    pub fn given(self, evidence: MaskEvidence) -> Self {
        match self {
            // With no telling value at all, -100 speaks for labels.
            Self::Either { .. } => {
                Self::Either { zero_is_label: evidence.holds_labels.unwrap_or(evidence.has_padding) }
            }
            known => known,
        }
    }

    /// Whether a 0 or a 1 is a flag whatever the token is.
    pub(crate) fn takes_flags(self) -> bool {
        matches!(self, Self::Flags | Self::Segments | Self::NAMED)
    }

    pub(crate) fn allows_labels(self) -> bool {
        matches!(self, Self::Labels | Self::Either { .. })
    }

    /// Whether [`apply`](Self::apply) needs the ids to understand these values.
    pub(crate) fn needs_ids(self, values: &[i64]) -> bool {
        let are_flags =
            || values.iter().fold(true, |all, &value| all & (value as u64 <= 1 || value == PADDING));
        self.allows_labels() && !(self.takes_flags() && are_flags())
    }

    /// Clears the flag in `out` of each token that the stored `values` say is not trained on. So to combine several
    /// masks, start from ones and apply each.
    ///
    /// `ids` may be empty where they are not needed. The error says which value is wrong, counting from `offset`.
    pub fn apply(self, values: &[i64], ids: &[i64], offset: u64, out: &mut [u8]) -> Result<(), String> {
        let (allows_flags, allows_labels) = (self != Self::Labels, self.allows_labels() && !ids.is_empty());
        let largest_flag = if self == Self::Segments { i64::MAX as u64 } else { 1 };
        let zero_is_label = !self.takes_flags();
        // No branches, so that the loops vectorise.
        let is_trained =
            |value: i64, id: i64| (value != PADDING) & ((value != 0) | (zero_is_label & (id == 0)));
        let is_valid = |value: i64, id: i64| {
            (value == PADDING)
                | (allows_flags & (value as u64 <= largest_flag))
                | (allows_labels & (value == id))
        };
        let ids = if allows_labels { ids } else { values };
        let pairs = || values.iter().copied().zip(ids.iter().copied());
        for (flag, (value, id)) in out.iter_mut().zip(pairs()) {
            *flag &= u8::from(is_trained(value, id));
        }
        if pairs().fold(true, |all, (value, id)| all & is_valid(value, id)) {
            return Ok(());
        }
        let wrong = (offset..).zip(pairs()).find(|&(_, (value, id))| !is_valid(value, id));
        wrong.map_or(Ok(()), |(offset, (value, id))| {
            Err(match allows_labels {
                true => format!(
                    "the label at offset {offset} is {value}, but the id there is {id}; labels must be unshifted, \
                     each the id or -100, so correct them or set mask = \"none\""
                ),
                false => format!("its mask holds zeros and ones, but has {value} at offset {offset}; correct it, or set mask = \"none\""),
            })
        })
    }
}

/// What the values at the start of a mask have shown about its form.
#[derive(Clone, Copy, Debug, Default)]
pub struct MaskEvidence {
    holds_labels: Option<bool>,
    has_padding: bool,
}

impl MaskEvidence {
    /// Looks at the next values of the mask, with their ids.
    pub fn observe(&mut self, values: &[i64], ids: &[i64]) {
        if self.is_conclusive() {
            return;
        }
        self.has_padding |= values.contains(&PADDING);
        self.holds_labels = values.iter().zip(ids).find_map(|(&value, &id)| match value {
            0 | 1 => (value != id).then_some(false),
            PADDING => None,
            _ => Some(true),
        });
    }

    /// Whether no later value can change the answer.
    pub fn is_conclusive(self) -> bool {
        self.holds_labels.is_some()
    }
}

/// A shard's mask. A token is trained on if all its columns say so.
pub(crate) struct Mask {
    pub columns: Vec<MaskColumn>,
    /// The fingerprint of all the flags, where it is known already.
    pub fingerprint: Option<u64>,
}

pub(crate) struct MaskColumn {
    /// One for each token.
    pub values: Column,
    pub kind: MaskKind,
}

impl Mask {
    /// A mask of one column.
    pub fn boxed(values: Column, kind: MaskKind) -> Box<Self> {
        Box::new(Self { columns: vec![MaskColumn { values, kind }], fingerprint: None })
    }

    /// `None` for no columns.
    pub fn of(columns: Vec<MaskColumn>) -> Option<Box<Self>> {
        (!columns.is_empty()).then(|| Box::new(Self { columns, fingerprint: None }))
    }
}

impl MaskColumn {
    /// Whether each value is one byte, and is a flag if it is 0 or 1.
    pub fn has_byte_flags(&self) -> bool {
        self.kind.takes_flags() && self.values.dtype.size() == 1
    }

    /// Reads the start of a named mask for `count` `tokens`, until it shows its form. That is usually at once.
    pub fn decide_kind(&mut self, tokens: &Column, count: u64) -> Result<()> {
        if self.kind != MaskKind::NAMED {
            return Ok(());
        }
        let (values, tokens) = (self.values.reader()?, tokens.reader()?);
        let (mut evidence, mut at) = (MaskEvidence::default(), 0);
        while at < count && !evidence.is_conclusive() {
            let len = at.clamp(64, 32 << 10).min(count - at) as usize;
            let (mut some_values, mut ids) = (vec![0; len], vec![0; len]);
            values.read(at, &mut some_values)?;
            tokens.read(at, &mut ids)?;
            evidence.observe(&some_values, &ids);
            at += len as u64;
        }
        self.kind = self.kind.given(evidence);
        Ok(())
    }
}
