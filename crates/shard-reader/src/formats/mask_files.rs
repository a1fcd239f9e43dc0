//! Masks that lie in files of their own, with one value for each token of a shard.

use std::fmt::Display;

use super::detect::is_named_text;
use super::{Context, npy, open, text};
use crate::shard::{Mask, MaskKind, ShardSpec};
use crate::storage::Location;
use crate::types::{Dtype, Error, Format, Result};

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
