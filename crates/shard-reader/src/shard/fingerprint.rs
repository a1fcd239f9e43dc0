//! Cheap ways to tell whether a shard still holds the same tokens: hashes of a few small samples.
//!
//! Both hashes depend on the values alone, and not on the format or the type that stores them. Checkpoints and
//! manifests store them, so changing either is a format change.

use std::io;
use std::ops::Range;

use bytemuck::Pod;
use xxhash_rust::xxh3::xxh3_64;

use crate::types::{Dtype, Result};

const WINDOW: u64 = 64;
/// The plain fingerprint covers every value of a part this short, so a manifest states no wide one for it.
pub const FINGERPRINTED_WHOLE: u64 = 3 * WINDOW;
/// A part of up to this many values is its own wide sample.
const SAMPLED_WHOLE: u64 = 4096;
/// Three windows of this many tokens lie in the pages that recognising a file reads anyway.
const SHORT_WINDOW: u64 = 256;
const LONG_WINDOW: u64 = 8192;
const LONGEST_WINDOW: u64 = 1 << 17;
/// This many equal values in a row are taken for padding.
const PADDING_RUN: u64 = 16;

/// The wide fingerprint of a mask whose sampled flags are all ones, and of no mask at all.
pub(crate) const MASKS_NOTHING: u64 = 1;

/// The first, middle and last `len` values of `part`. In a shorter part, each of the three is all of it.
fn windows<T: Clone + Default, E>(
    part: &Range<u64>,
    len: u64,
    mut read: impl FnMut(u64, &mut [T]) -> Result<(), E>,
) -> Result<Vec<T>, E> {
    let len = (part.end - part.start).min(len);
    let slack = part.end - part.start - len;
    let mut values = vec![T::default(); 3 * len as usize];
    for (skip, out) in [0, slack / 2, slack].into_iter().zip(values.chunks_mut(len.max(1) as usize)) {
        read(part.start + skip, out)?;
    }
    Ok(values)
}

/// The xxh3-64 of three [`windows`] of 64, as little-endian bytes: `i64` for tokens, `u8` for a mask's flags.
/// The `stream_id` is made of these.
pub(crate) fn fingerprint<T: Pod + Default, E>(
    part: Range<u64>,
    read: impl FnMut(u64, &mut [T]) -> Result<(), E>,
) -> Result<u64, E> {
    Ok(xxh3_64(bytemuck::cast_slice(&windows(&part, WINDOW, read)?)))
}

/// A sample that reaches past the prompt and the padding that all rows of a dataset may share.
///
/// Ordinary text gives three short windows. If they show padding, the windows are long enough to hold whole rows.
/// While more than half of the last one is padding, a window of four times its length follows.
fn wide_sample<T: Clone + Default + PartialEq, E>(
    part: Range<u64>,
    mut read: impl FnMut(u64, &mut [T]) -> Result<(), E>,
) -> Result<Vec<T>, E> {
    let count = part.end - part.start;
    if count <= SAMPLED_WHOLE {
        let mut values = vec![T::default(); count as usize];
        if count > 0 {
            read(part.start, &mut values)?;
        }
        return Ok(values);
    }
    let mut values = windows(&part, SHORT_WINDOW, &mut read)?;
    if longest_run(&values) < PADDING_RUN {
        return Ok(values);
    }
    values = windows(&part, LONG_WINDOW, &mut read)?;
    let (mut len, longest) = (LONG_WINDOW, count.min(LONGEST_WINDOW));
    while len < longest && longest_run(&values[values.len() - len as usize..]) > len / 2 {
        let start = values.len();
        len = longest.min(4 * len);
        values.resize(start + len as usize, T::default());
        read(part.end - len, &mut values[start..])?;
    }
    Ok(values)
}

fn longest_run<T: PartialEq>(values: &[T]) -> u64 {
    values.chunk_by(T::eq).map(<[T]>::len).max().unwrap_or(0) as u64
}

/// The xxh3-64 of the [`wide_sample`] of tokens, or of the flags that say where documents start.
pub(crate) fn wide_fingerprint<T: Pod + Default + PartialEq, E>(
    part: Range<u64>,
    read: impl FnMut(u64, &mut [T]) -> Result<(), E>,
) -> Result<u64, E> {
    Ok(xxh3_64(bytemuck::cast_slice(&wide_sample(part, read)?)))
}

/// The same of a mask's flags, or [`MASKS_NOTHING`].
pub(crate) fn wide_mask_fingerprint<E>(
    part: Range<u64>,
    read: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
) -> Result<u64, E> {
    let flags = wide_sample(part, read)?;
    Ok(if flags.contains(&0) { xxh3_64(&flags) } else { MASKS_NOTHING })
}

/// The fingerprint of a mask of `count` flags that are all ones.
pub fn fingerprint_of_ones(count: u64) -> u64 {
    xxh3_64(&[1; 3 * WINDOW as usize][..3 * count.min(WINDOW) as usize])
}

/// The fingerprint and the wide fingerprint of a whole file of `count` tokens of `dtype`, or with no `dtype` of as
/// many mask flags. `read` fills its buffer from a byte offset into them.
pub fn fingerprint_of_bytes(
    dtype: Option<Dtype>,
    count: u64,
    mut read: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
) -> io::Result<[u64; 2]> {
    let Some(dtype) = dtype else {
        return Ok([fingerprint(0..count, &mut read)?, wide_mask_fingerprint(0..count, read)?]);
    };
    let mut read = |at, out: &mut [i64]| {
        let mut bytes = vec![0; out.len() * dtype.size()];
        read(at * dtype.width(), &mut bytes).map(|()| _ = dtype.widen(&bytes, out))
    };
    Ok([fingerprint(0..count, &mut read)?, wide_fingerprint(0..count, read)?])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ranges that are read of a million tokens.
    fn reads(token: impl Fn(u64) -> u64) -> Vec<(u64, usize)> {
        let mut reads = Vec::new();
        let read = |at, out: &mut [u64]| {
            reads.push((at, out.len()));
            (at..).zip(out).for_each(|(at, out)| *out = token(at));
            Ok::<_, ()>(())
        };
        wide_sample(0..1_000_000, read).unwrap();
        reads
    }

    #[test]
    fn the_wide_sample_grows_only_with_padding_and_up_to_a_limit() {
        let short = [(0, 256), (499_872, 256), (999_744, 256)];
        let long = [(0, 8192), (495_904, 8192), (991_808, 8192)];
        assert_eq!(reads(|at| at), short);
        assert_eq!(reads(|at| if at % 1000 < 900 { at } else { 0 }), [short, long].concat());
        assert_eq!(reads(|_| 0), [&short[..], &long, &[(967_232, 32_768), (868_928, 131_072)]].concat());
    }
}
