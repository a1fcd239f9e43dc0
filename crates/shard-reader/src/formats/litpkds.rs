//! The packed files of lit-gpt and TinyLlama: a header of 24 bytes, then the tokens.

use super::{Context, integer_at, megatron};
use crate::shard::ShardSpec;
use crate::storage::OpenFile;
use crate::types::{Dtype, Error, Format, Result};

/// The magic, and the version as a `u64`. Megatron's type code and the number of tokens, a `u64`, follow.
pub(super) const MAGIC: &[u8] = b"LITPKDS\x01\0\0\0\0\0\0\0";
const HEADER: u64 = 24;

/// The type and the number of the tokens.
fn header(head: &[u8]) -> Option<(Dtype, u64)> {
    let code = *head.strip_prefix(MAGIC)?.first()?;
    Some((megatron::dtype_of(code)?, integer_at::<8>(head, 16)?))
}

/// The size of the file, by its header.
pub(super) fn declared_size(head: &[u8]) -> Option<u64> {
    header(head).map(|(dtype, count)| count.saturating_mul(dtype.width()).saturating_add(HEADER))
}

pub(super) fn describe(file: &OpenFile, head: &[u8], context: &Context<'_>) -> Result<ShardSpec> {
    let Some((dtype, count)) = header(head) else {
        return Err(Error::damaged(
            file,
            "does not begin like a LITPKDS file of version 1 that holds integers",
        ));
    };
    if declared_size(head) != Some(file.size()) {
        let problem = format!(
            "its header declares {count} tokens of {dtype}, but {} bytes follow it",
            file.size() - HEADER
        );
        return Err(Error::damaged(file, problem));
    }
    context.check_dtype(file, dtype)?;
    ShardSpec::flat(Format::Litpkds, file, HEADER, dtype, count)
}
