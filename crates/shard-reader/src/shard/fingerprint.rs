//! A cheap way to tell whether a shard still holds the same tokens: a hash of three small samples.

use std::io;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::types::{Dtype, Result};

/// The first, middle and last 64 values of `part`. In a shorter part, each of the three is all of it.
fn probe<T: Clone + Default, E>(
    part: Range<u64>,
    mut read: impl FnMut(u64, &mut [T]) -> Result<(), E>,
) -> Result<Vec<T>, E> {
    let len = (part.end - part.start).min(64);
    let slack = part.end - part.start - len;
    let mut values = vec![T::default(); 3 * len as usize];
    for (skip, out) in [0, slack / 2, slack].into_iter().zip(values.chunks_mut(len.max(1) as usize)) {
        read(part.start + skip, out)?;
    }
    Ok(values)
}

/// The xxh3-64 of a [`probe`], as little-endian bytes: `i64` for tokens, `u8` for a mask's flags.
///
/// Checkpoints and manifests store it. Changing it is a format change.
pub(crate) fn fingerprint<T: bytemuck::Pod + Default, E>(
    part: Range<u64>,
    read: impl FnMut(u64, &mut [T]) -> Result<(), E>,
) -> Result<u64, E> {
    Ok(xxh3_64(bytemuck::cast_slice(&probe(part, read)?)))
}

/// The fingerprint of a whole file of `count` tokens of `dtype`, or with no `dtype` of as many mask flags.
/// `read` fills its buffer from a byte offset into them.
pub fn fingerprint_of_bytes(
    dtype: Option<Dtype>,
    count: u64,
    mut read: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
) -> io::Result<u64> {
    let Some(dtype) = dtype else { return fingerprint(0..count, read) };
    fingerprint(0..count, |at, out: &mut [i64]| {
        let mut bytes = vec![0; out.len() * dtype.size()];
        read(at * dtype.width(), &mut bytes)?;
        dtype.widen(&bytes, out);
        Ok(())
    })
}
