//! Raw tokens with a JSON file that gives their type, count and row width.

use serde::Deserialize;

use super::{Context, json};
use crate::shard::ShardSpec;
use crate::storage::{Location, Neighbours, OpenFile};
use crate::types::{Dtype, Error, Format, Result, stem};

/// A larger JSON file of the same name is something else, such as the text itself.
const MAX_SIZE: u64 = 1 << 20;

#[derive(Deserialize)]
struct Sidecar {
    total_tokens: u64,
    dtype: String,
    pad_to_length: Option<u64>,
}

/// The shard, if a sidecar describes it.
pub(super) fn describe(
    file: &OpenFile,
    location: &Location,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<Option<ShardSpec>> {
    let name = location.name();
    for (name, is_surely_ours) in
        [(format!("metadata_{}.json", stem(&name)), true), (format!("{}.json", stem(&name)), false)]
    {
        let Some(found) = neighbours.find(location.folder(), &name)? else { continue };
        let (side, _) = super::open(&found)?;
        if side.size() > MAX_SIZE {
            continue;
        }
        let text = json::read(&side)?;
        let is_ours = json::mentions(&text, "total_tokens") && json::mentions(&text, "dtype");
        if !is_ours && (!is_surely_ours || json::parse::<serde::de::IgnoredAny>(&side, &text).is_ok()) {
            continue;
        }
        let sidecar: Sidecar = json::parse(&side, &text)?;
        let dtype: Dtype = sidecar.dtype.parse().map_err(|cause| Error::unusable(&side, cause))?;
        let (count, size) = (sidecar.total_tokens, file.size());
        if count.checked_mul(dtype.width()) != Some(size) {
            return Err(Error::damaged(
                file,
                format!("{name} declares {count} tokens of {dtype}, but the file has {size} bytes"),
            ));
        }
        context.check_dtype(file, dtype)?;
        return Ok(Some(ShardSpec {
            row_len: sidecar.pad_to_length,
            ..ShardSpec::flat(Format::Sidecar, file, 0, dtype, count)?
        }));
    }
    Ok(None)
}
