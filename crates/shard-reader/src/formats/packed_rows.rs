//! Rows that TRL has packed. Each holds several documents, and its column `seq_lengths` has their lengths.

use std::fmt::Display;

use crate::types::Warnings;

pub(super) const SEQ_LENGTHS: &str = "seq_lengths";

/// Where each document ends in a row of `len` ids. The error says what is wrong with the row.
pub(super) fn document_ends(lengths: &[i64], len: usize) -> Result<impl Iterator<Item = u64>, String> {
    let sum = lengths.iter().try_fold(0usize, |sum, &length| sum.checked_add(length.try_into().ok()?));
    if sum != Some(len) {
        return Err(format!("has {len} ids, which its {SEQ_LENGTHS} do not add up to"));
    }
    Ok(lengths.iter().scan(0, |end, &length| {
        *end += length as u64;
        Some(*end)
    }))
}

/// Warns that the rows of `path` are read as one document each, although they have `seq_lengths`.
pub fn warn_of_packed_rows(path: impl Display, warnings: &Warnings) {
    let message = format!(
        "{path}: by {SEQ_LENGTHS} its rows hold several documents, but each row is taken as one, so they attend to each \
         other; start a new run on the Parquet, Arrow or JSON Lines files themselves, or use the data from before packing"
    );
    warnings.add("packed-rows", message);
}
