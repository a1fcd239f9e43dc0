//! Raw tokens with a JSON file that gives their type, count and row width.

use serde::Deserialize;

use super::{Context, json};
use crate::shard::ShardSpec;
use crate::storage::{Location, Neighbours, OpenFile};
use crate::types::{Dtype, Error, Format, Result, stem};

/// A larger JSON file of the same name is something else, such as the text itself.
const MAX_SIZE: u64 = 1 << 20;

#[derive(Deserialize)]
struct Fields {
    total_tokens: u64,
    dtype: String,
    pad_to_length: Option<u64>,
}

/// What a sidecar says.
pub(super) struct Sidecar {
    name: String,
    count: u64,
    dtype: Dtype,
    row_len: Option<u64>,
}

impl Sidecar {
    /// The size that the shard must have.
    pub fn data_bytes(&self) -> Option<u64> {
        self.count.checked_mul(self.dtype.width())
    }
}

/// The sidecar of the shard at `location`, if it has one.
pub(super) fn find(location: &Location, neighbours: &Neighbours) -> Result<Option<Sidecar>> {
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
        let fields: Fields = json::parse(&side, &text)?;
        let dtype = fields.dtype.parse().map_err(|cause| Error::unusable(&side, cause))?;
        return Ok(Some(Sidecar { name, count: fields.total_tokens, dtype, row_len: fields.pad_to_length }));
    }
    Ok(None)
}

/// The shard, if a sidecar describes it.
pub(super) fn describe(
    file: &OpenFile,
    location: &Location,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<Option<ShardSpec>> {
    let Some(sidecar) = find(location, neighbours)? else { return Ok(None) };
    let Sidecar { ref name, count, dtype, row_len } = sidecar;
    if sidecar.data_bytes() != Some(file.size()) {
        let problem =
            format!("{name} declares {count} tokens of {dtype}, but the file has {} bytes", file.size());
        return Err(Error::damaged(file, problem));
    }
    context.check_dtype(file, dtype)?;
    Ok(Some(ShardSpec { row_len, ..ShardSpec::flat(Format::Sidecar, file, 0, dtype, count)? }))
}
