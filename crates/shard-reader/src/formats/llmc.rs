//! llm.c and modded-nanogpt: a header of 256 `i32`, then the tokens.

use super::{Context, integer_at};
use crate::shard::ShardSpec;
use crate::storage::OpenFile;
use crate::types::{Dtype, Error, Format, Result};

const HEADER: u64 = 1024;
/// Each magic number, with its version and type.
const KINDS: [(u64, u64, Dtype); 2] = [(20240520, 1, Dtype::U16), (20240801, 7, Dtype::U32)];

pub(super) fn has_magic(head: &[u8]) -> bool {
    KINDS.iter().any(|kind| integer_at::<4>(head, 0) == Some(kind.0))
}

/// The size of the file, by its header.
pub(super) fn declared_size(head: &[u8]) -> Option<u64> {
    let (.., dtype) = KINDS.iter().find(|kind| integer_at::<4>(head, 0) == Some(kind.0))?;
    Some(HEADER + integer_at::<4>(head, 8)? * dtype.width())
}

pub(super) fn describe(file: &OpenFile, head: &[u8], context: &Context<'_>) -> Result<ShardSpec> {
    file.check_holds(0, HEADER)?;
    let [magic, version, count] = [0, 4, 8].map(|at| integer_at::<4>(head, at).unwrap_or(0));
    let Some(&(.., dtype)) = KINDS.iter().find(|kind| (kind.0, kind.1) == (magic, version)) else {
        return Err(Error::damaged(
            file,
            format!("magic number {magic} with version {version} is not an llm.c shard's"),
        ));
    };
    let held = file.size() - HEADER;
    if count * dtype.width() != held {
        return Err(Error::damaged(
            file,
            format!("its header declares {count} tokens of {dtype}, but {held} bytes follow it"),
        ));
    }
    context.check_dtype(file, dtype)?;
    ShardSpec::flat(Format::Llmc, file, HEADER, dtype, count)
}
