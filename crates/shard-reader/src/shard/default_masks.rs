//! The masks that apply without being named: the columns that Hugging Face's tools write, and OLMo's files.

use std::fmt;

use super::MaskKind;

const MASKS: [(&str, MaskKind); 6] = [
    ("labels", MaskKind::Labels),
    ("attention_mask", MaskKind::Segments),
    ("completion_mask", MaskKind::Flags),
    ("assistant_masks", MaskKind::Flags),
    ("loss_mask", MaskKind::Flags),
    ("labels_mask", MaskKind::Flags),
];

/// A set of default masks. A token is trained on only if all of them say so. It displays as their names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DefaultMasks(pub(crate) u8);

impl DefaultMasks {
    /// The only one that the first release applied.
    pub const LABELS: Self = Self(1);
    /// A tokenizer's mask of padding. It is often all ones.
    pub const ATTENTION: Self = Self(2);
    /// All that are columns.
    pub const COLUMNS: Self = Self(0b1_1111);
    /// The files that OLMo keeps beside its shards.
    pub(crate) const OLMO: Self = Self(1 << 5);

    /// Each mask of the set by itself, with its name and what its values mean.
    pub fn iter(self) -> impl Iterator<Item = (Self, &'static str, MaskKind)> {
        let all = (0..).zip(MASKS).map(|(bit, (name, kind))| (Self(1 << bit), name, kind));
        all.filter(move |(one, ..)| self.0 & one.0 != 0)
    }

    /// Whether the set has no mask.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The masks in either set.
    #[must_use]
    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The masks of this set that are not in the other.
    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether the data would have no mask but for these, as in the first release.
    ///
    /// Such a mask counts as none for as long as it is all ones. A column of ones is common, and must not change a
    /// stream's identity or what a build can store.
    pub fn are_optional(self) -> bool {
        !self.is_empty() && self.0 & Self::LABELS.0 == 0
    }
}

impl fmt::Display for DefaultMasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(|(_, name, _)| name).collect::<Vec<_>>().join(" and "))
    }
}
