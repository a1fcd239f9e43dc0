//! The settings whose value is one of a few names. Files, flags and checkpoints all use these names.

use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray, VariantNames};

fn unknown<T: VariantNames>(name: &str) -> String {
    format!("{name:?} is not known; use one of {}", T::VARIANTS.join(", "))
}

/// How a source's tokens are cut into samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case", parse_err_ty = String, parse_err_fn = unknown::<Self>)]
#[non_exhaustive]
pub enum Layout {
    /// A sample is `sample_len + 1` consecutive tokens, and a new one starts every `stride` tokens.
    Packed,
    /// A sample is one stored row.
    Rows,
    /// A sample is one document, padded.
    Documents,
    /// A sample is several whole documents, chosen to leave little padding.
    BestFit,
}

/// The order in which a source's samples are delivered. Each epoch holds each sample once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case", parse_err_ty = String, parse_err_fn = unknown::<Self>)]
#[non_exhaustive]
pub enum Order {
    /// All samples are shuffled, anew in each epoch.
    #[default]
    Global,
    /// File order.
    Sequential,
    /// The list of shards is shuffled, and each worker reads its own part of it from front to back.
    Partitioned,
    /// Blocks of neighbouring samples are shuffled, and then the samples within a window of a few blocks.
    /// It suits cold disks and object storage.
    Block,
}

/// What happens to the last partial step, and to the tokens after the last whole sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case", parse_err_ty = String, parse_err_fn = unknown::<Self>)]
#[non_exhaustive]
pub enum Tail {
    /// They are left out.
    #[default]
    Drop,
    /// They are padded, as evaluation needs.
    Pad,
}

/// What happens to a document or stored row that is longer than `sample_len`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case", parse_err_ty = String, parse_err_fn = unknown::<Self>)]
#[non_exhaustive]
pub enum LongDocuments {
    /// It is cut into pieces of `sample_len`.
    #[default]
    Split,
    /// Only its start is kept.
    Truncate,
    /// It is left out.
    Drop,
}

/// Which part of the sources a run delivers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case", parse_err_ty = String, parse_err_fn = unknown::<Self>)]
#[non_exhaustive]
pub enum Split {
    /// All but their holdouts.
    #[default]
    Train,
    /// Each holdout exactly once, in order of the sources' names and in file order.
    Validation,
}

/// An array that a batch can carry beside its ids and targets.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Display,
    EnumString,
    VariantNames,
    EnumCount,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "snake_case", parse_err_ty = String, parse_err_fn = unknown::<Self>)]
#[non_exhaustive]
pub enum Extra {
    /// Counts up from 0 within each document, and within each run of padding. It restarts in every row.
    PositionIds,
    /// Numbers the documents of each row from 1. Padding is 0.
    SegmentIds,
    /// The indexes in the flattened batch where `position_ids` is 0, followed by the batch's length, as
    /// FlashAttention takes them. It comes with `max_seqlen`. If every source has `max_documents`, it repeats its last
    /// value up to a fixed length.
    CuSeqlens,
    /// 1 where the target counts, else 0.
    LossMask,
    /// The targets, for models that shift them by themselves: `labels[j] = targets[j-1]`.
    Labels,
    /// For each row, the place of its source among all in the config, in order of name. It is -1 for a row of padding.
    SourceIds,
}

impl Extra {
    /// The name of every extra, for front ends.
    #[doc(hidden)]
    pub const NAMES: &[&str] = <Self as VariantNames>::VARIANTS;

    /// Whether it is computed from the boundaries between documents.
    pub(crate) fn needs_boundaries(self) -> bool {
        match self {
            Self::PositionIds | Self::SegmentIds | Self::CuSeqlens => true,
            Self::LossMask | Self::Labels | Self::SourceIds => false,
        }
    }
}
