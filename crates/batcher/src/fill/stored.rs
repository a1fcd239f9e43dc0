//! Looks at tokens in the type that they are stored in. That is quicker than looking at the wider ids.

use std::ops::Range;

use shard_reader::internal::Piece;

use crate::fill::cpu::Cpu;

/// An unsigned integer that is stored in `WIDTH` bytes. A signed token is handled as the one with the same bits.
pub(super) trait Stored<const WIDTH: usize>: Copy + Default + Ord + Into<u64> {
    fn load(bytes: [u8; WIDTH]) -> Self;
    /// The low bits of `value`.
    fn truncate(value: i64) -> Self;
}

macro_rules! stored {
    ($($type:ty),+) => {$(
        impl Stored<{ size_of::<$type>() }> for $type {
            #[inline(always)]
            fn load(bytes: [u8; size_of::<$type>()]) -> Self {
                Self::from_le_bytes(bytes)
            }

            #[inline(always)]
            fn truncate(value: i64) -> Self {
                value as Self
            }
        }
    )+};
}

stored!(u8, u16, u32, u64);

/// Overwrites `runs` with each run of consecutive tokens in `piece` that equal `wanted`. It is fastest when runs are
/// few.
pub(super) fn find_runs(cpu: Cpu, piece: Piece<'_>, wanted: i64, runs: &mut Vec<Range<usize>>) {
    runs.clear();
    if piece.dtype.value_range().contains(&wanted) {
        cpu.run(
            #[inline(always)]
            || match piece.dtype.size() {
                1 => runs_of(piece.bytes, u8::truncate(wanted), runs),
                2 => runs_of(piece.bytes, u16::truncate(wanted), runs),
                4 => runs_of(piece.bytes, u32::truncate(wanted), runs),
                _ => runs_of(piece.bytes, u64::truncate(wanted), runs),
            },
        );
    }
}

#[inline(always)]
fn runs_of<S: Stored<WIDTH>, const WIDTH: usize>(bytes: &[u8], wanted: S, runs: &mut Vec<Range<usize>>) {
    const CHUNK: usize = u32::BITS as usize;
    let (chunks, rest) = bytes.as_chunks::<WIDTH>().0.as_chunks::<CHUNK>();
    for (number, chunk) in chunks.iter().enumerate() {
        // Most chunks have no match, and both loops are vectorised.
        if chunk.iter().fold(false, |any, &token| any | (S::load(token) == wanted)) {
            add_runs(number * CHUNK, matches(chunk, wanted), runs);
        }
    }
    add_runs(chunks.len() * CHUNK, matches(rest, wanted), runs);
}

/// A bit for each of up to 32 `tokens`, which is set if it equals `wanted`.
#[inline(always)]
fn matches<S: Stored<WIDTH>, const WIDTH: usize>(tokens: &[[u8; WIDTH]], wanted: S) -> u32 {
    let mut bits = 0;
    for (bit, &token) in tokens.iter().enumerate() {
        bits |= u32::from(S::load(token) == wanted) << bit;
    }
    bits
}

/// Adds the runs of set `bits`, whose lowest stands for the token `first`.
#[inline]
fn add_runs(first: usize, mut bits: u32, runs: &mut Vec<Range<usize>>) {
    while bits != 0 {
        let start = bits.trailing_zeros();
        let end = start + (bits >> start).trailing_ones();
        bits &= u32::MAX.unbounded_shl(end);
        match runs.last_mut() {
            Some(last) if last.end == first + start as usize => last.end = first + end as usize,
            _ => runs.push(first + start as usize..first + end as usize),
        }
    }
}

#[cfg(test)]
mod tests {
    use shard_reader::Dtype;

    use super::*;
    use crate::order::stir;

    #[test]
    fn the_runs_are_those_of_a_plain_scan() {
        let mut runs = Vec::new();
        for (len, dtype) in
            (0..140).flat_map(|len| [Dtype::I8, Dtype::I16, Dtype::I32, Dtype::I64].map(|dtype| (len, dtype)))
        {
            let token =
                |at: usize| if stir(len as u64, (at / (1 + len % 40)) as u64) >> 63 == 0 { -100 } else { 7 };
            let tokens: Vec<i64> = (0..len).map(token).collect();
            let bytes: Vec<u8> =
                tokens.iter().flat_map(|token| token.to_le_bytes().into_iter().take(dtype.size())).collect();
            let starts = (0..len).filter(|&at| tokens[at] == -100 && (at == 0 || tokens[at - 1] != -100));
            let expected: Vec<_> = starts
                .map(|start| start..(start..len).find(|&at| tokens[at] != -100).unwrap_or(len))
                .collect();
            for cpu in Cpu::all() {
                find_runs(cpu, Piece { bytes: &bytes, dtype }, -100, &mut runs);
                assert_eq!(runs, expected, "{cpu:?} {dtype} {len}");
            }
        }
        // 156 has the bits of -100, but no `i8` equals it.
        find_runs(Cpu::detect(), Piece { bytes: &[156], dtype: Dtype::I8 }, 156, &mut runs);
        assert_eq!(runs, []);
    }
}
