//! Integers back to back. Nothing records their type, so it is never guessed, but a few small probes
//! catch a type that the data plainly contradicts.

use super::Context;
use crate::shard::ShardSpec;
use crate::storage::OpenFile;
use crate::types::{Dtype, Error, Format, Result};

const PROBE_BYTES: u64 = 1024;
/// A sample with fewer non-zero values than this is no evidence about the type.
const EVIDENCE: usize = 24;

pub(super) fn describe(file: &OpenFile, format: Format, context: &Context<'_>) -> Result<ShardSpec> {
    let Some(dtype) = context.dtype() else {
        return Err(Error::DtypeNeeded { path: file.to_string(), looks_like: looks_like(&sample(file)?) });
    };
    if context.options.format != Some(Format::Raw) {
        check_plausible(file, &sample(file)?, dtype, Format::Raw)?;
    }
    ShardSpec::flat(format, file, 0, dtype, whole_tokens(file, dtype)?)
}

fn whole_tokens(file: &OpenFile, dtype: Dtype) -> Result<u64> {
    if !file.size().is_multiple_of(dtype.width()) {
        let size = file.size();
        let problem = format!(
            "its {size} bytes are not a whole number of {dtype} tokens; check dtype, or copy the file again"
        );
        return Err(Error::unusable(file, problem));
    }
    Ok(file.size() / dtype.width())
}

/// Bytes from the start, middle and end, each part beginning on a token of any width.
pub(super) fn sample(file: &OpenFile) -> Result<Vec<u8>> {
    if file.size() <= 3 * PROBE_BYTES {
        return file.head(file.size());
    }
    let last = file.size() - PROBE_BYTES;
    let parts = [0, last / 2, last].into_iter().map(|offset| file.bytes_at(offset / 8 * 8, PROBE_BYTES));
    Ok(parts.collect::<Result<Vec<_>>>()?.concat())
}

/// Refuses a type that `sample` contradicts. Naming `format` is how the user overrules that.
pub(super) fn check_plausible(file: &OpenFile, sample: &[u8], given: Dtype, format: Format) -> Result<()> {
    match wider(sample, given.size()).or_else(|| narrower(sample, given.size())) {
        Some(looks_like) => {
            Err(Error::DtypeContradicted { path: file.to_string(), given, looks_like, format })
        }
        None => Ok(()),
    }
}

/// The best guess at the sample's type, for the error that asks for `dtype`.
pub(super) fn looks_like(sample: &[u8]) -> Option<Dtype> {
    let is_ascii = sample.iter().filter(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()).count()
        * 10
        > sample.len() * 9;
    let fallback = if is_ascii || sample.len() % 2 == 1 { Dtype::U8 } else { Dtype::U16 };
    wider(sample, 2).or_else(|| sample.iter().any(|&byte| byte != 0).then_some(fallback))
}

/// The sample's signed values of `width` bytes, less the zeros, which fit any type.
fn values(sample: &[u8], width: usize) -> Vec<i64> {
    let mut values = vec![0; sample.len() / width];
    if let Some(dtype) = Dtype::of(width as u64, true) {
        dtype.widen(sample, &mut values);
    }
    values.retain(|&value| value != 0);
    values
}

/// The wider type that the sample plainly has, if any. The `u32` tokens `7 9` read as `u16` give `7 0 9 0`:
/// every other value is zero or nearly so.
fn wider(sample: &[u8], width: usize) -> Option<Dtype> {
    let candidates = [(Dtype::I64, 1 << 32), (Dtype::U32, 1 << 20), (Dtype::U16, 1 << 9)];
    candidates.into_iter().filter(|(dtype, _)| dtype.size() > width).find_map(|(dtype, limit)| {
        let mut values = values(sample, dtype.size());
        let is_padded = values.contains(&-100);
        values.retain(|&value| value != -100 && value != -1);
        if values.len() < EVIDENCE || !values.iter().all(|value| (0..limit).contains(value)) {
            return None;
        }
        // Small tokens of the narrow type also join into small wide ones, but their low parts stay small.
        let low = (1 << (8 * width)) - 1;
        let is_plain = values.iter().all(|&value| value <= low)
            || values.iter().filter(|&&value| value & low >= 16).count() * 4 > values.len() * 3;
        is_plain.then_some(if is_padded && dtype == Dtype::U32 { Dtype::I32 } else { dtype })
    })
}

/// The narrower type that the sample plainly has, if any. The `u16` tokens `7 900` read as `u32` give
/// 58,982,407: far past any vocabulary, and with an upper half that varies as much as the lower half does.
/// Large tokens that merely count upward have a steady upper half, and pass.
fn narrower(sample: &[u8], width: usize) -> Option<Dtype> {
    if width < 4 {
        return None;
    }
    let bits = 4 * width as u32;
    let halves = |value: i64| ((value >> bits) & ((1 << bits) - 1), value & ((1 << bits) - 1));
    let mut values = values(sample, width);
    values.retain(|value| !(-100..0).contains(value));
    let share = |test: &dyn Fn(&[i64]) -> bool| {
        values.windows(2).filter(|pair| test(pair)).count() * 100 / values.len()
    };
    let is_plain = values.len() >= EVIDENCE
        && share(&|pair| pair[0].unsigned_abs() >= 1 << 21) > 50
        && share(&|pair| halves(pair[0]).0 != halves(pair[1]).0) > 50
        && share(&|pair| halves(pair[0]).0 >= halves(pair[0]).1) >= 35;
    is_plain.then(|| wider(sample, 2).filter(|dtype| dtype.size() < width).unwrap_or(Dtype::U16))
}
