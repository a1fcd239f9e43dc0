//! Masks that lie in files of their own, with one value for each token of a shard.

use std::fmt::Display;

use super::detect::is_named_text;
use super::{Context, npy, open, text, unsupported_kind};
use crate::shard::{DefaultMasks, Mask, MaskKind, ShardSpec};
use crate::storage::{Location, Neighbours};
use crate::types::{Dtype, Error, Format, Result, extension_of};

/// OLMo's fine-tuning data has `labels_mask_part_0000.npy` beside each `token_ids_part_0000.npy`.
const OLMO_MASK: &str = "labels_mask";

pub(crate) fn is_olmo_mask(name: &str) -> bool {
    name.starts_with(OLMO_MASK) && extension_of(name) == "npy"
}

/// Gives a shard of OLMo's the mask that lies beside it, unless the settings say otherwise.
pub(super) fn add_olmo_mask(
    mut shard: ShardSpec,
    location: &Location,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<ShardSpec> {
    if context.options.mask.is_empty()
        && !context.applies_only_labels
        && let Some(part) = location.name().strip_prefix("token_ids")
        && let Some(mask) = neighbours.find(location.folder(), &format!("{OLMO_MASK}{part}"))?
    {
        shard.mask = Some(mask_file(&mask, location, shard.count, MaskKind::Flags, context)?);
        shard.default_masks = DefaultMasks::OLMO;
    }
    Ok(shard)
}

/// The mask in `location`, for the `count` tokens of `shard`.
pub(crate) fn mask_file(
    location: &Location,
    shard: impl Display,
    count: u64,
    kind: MaskKind,
    context: &Context<'_>,
) -> Result<Box<Mask>> {
    let values = describe(location, count, context)?;
    if values.count != count {
        let problem = format!(
            "has {} mask values for the {count} tokens of {shard}; a mask needs one for each token",
            values.count
        );
        return Err(Error::unusable(location, problem));
    }
    Ok(Mask::boxed(values.tokens, kind))
}

fn describe(location: &Location, count: u64, context: &Context<'_>) -> Result<ShardSpec> {
    let (file, head) = open(location)?;
    if let Some(problem) = unsupported_kind(&location.name(), &head) {
        return Err(Error::unusable(location, problem));
    }
    if head.starts_with(npy::MAGIC) {
        return npy::describe_array(&file, &npy::Header::read(&file, &head)?, context);
    }
    if is_named_text(&location.name()) {
        return text::describe(&file, context);
    }
    // The shard's count gives a raw mask its width.
    let width = if count > 0 && file.size() % count == 0 { file.size() / count } else { 1 };
    let dtype = Dtype::of(width, true).unwrap_or(Dtype::U8);
    ShardSpec::flat(Format::Raw, &file, 0, dtype, file.size() / dtype.width())
}
