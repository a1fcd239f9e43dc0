//! The copy loop, which widens stored tokens into ids and targets in one pass.
//!
//! It does not check tokens one by one. It returns the largest, and the caller takes a slower path if that
//! is out of range. Small changes here can stop the compiler from vectorising, so measure any change with
//! `cargo bench --bench loader`.

use shard_reader::Dtype;
use shard_reader::internal::Piece;

use crate::element::Element;
use crate::fill::cpu::{CACHE_LINE, Cpu, prefetch};

/// The stored bytes of a row, or of a part of a row. It holds at least one token.
#[derive(Clone, Copy, Default)]
pub(super) struct RowPart<'a> {
    pub bytes: &'a [u8],
    /// For each cache line that is read, one line from this address on is prefetched. Spreading the requests
    /// out like this is faster than prefetching a whole row at once.
    pub prefetch_from: usize,
    /// Whether it continues the row of the part before it.
    pub continues_row: bool,
}

/// For each row, appends all its tokens but the last to `ids`, and all but the first to `targets`.
///
/// Returns the largest token, or `u64::MAX` if one is negative. Tokens are copied as if they were unsigned,
/// so in that case the output is wrong.
#[inline]
pub(super) fn widen<T: Element>(
    cpu: Cpu,
    dtype: Dtype,
    parts: &[RowPart<'_>],
    ids: &mut [T],
    targets: &mut [T],
) -> u64 {
    macro_rules! widen_as {
        ($stored:ty, width = $width:literal, per_line = $per_line:literal, group = $group:literal) => {
            cpu.run(
                #[inline(always)]
                || widen_parts::<$stored, T, $width, $per_line, $group>(parts, ids, targets),
            )
        };
    }
    let largest = match dtype.size() {
        1 => widen_as!(u8, width = 1, per_line = 64, group = 16),
        2 => widen_as!(u16, width = 2, per_line = 32, group = 16),
        4 => widen_as!(u32, width = 4, per_line = 16, group = 16),
        _ => widen_as!(u64, width = 8, per_line = 8, group = 8),
    };
    let has_top_bit = largest >> (8 * dtype.size() - 1) != 0;
    if is_signed(dtype) && has_top_bit { u64::MAX } else { largest }
}

fn is_signed(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64)
}

/// The first and the last token of `piece`, read as unsigned.
pub(super) fn first_and_last(piece: &Piece<'_>) -> [u64; 2] {
    let (bytes, size) = (piece.bytes, piece.dtype.size());
    let little_endian =
        |token: &[u8]| token.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
    [little_endian(&bytes[..size]), little_endian(&bytes[bytes.len() - size..])]
}

/// An unsigned integer that is stored in `WIDTH` bytes.
trait Stored<const WIDTH: usize>: Copy + Default + Ord + Into<u64> {
    fn load(bytes: [u8; WIDTH]) -> Self;
}

macro_rules! stored {
    ($($type:ty),+) => {$(
        impl Stored<{ size_of::<$type>() }> for $type {
            #[inline(always)]
            fn load(bytes: [u8; size_of::<$type>()]) -> Self {
                Self::from_le_bytes(bytes)
            }
        }
    )+};
}

stored!(u8, u16, u32, u64);

/// [`widen`] for one stored type, of which `PER_LINE` tokens fill a cache line.
///
/// Tokens are widened `GROUP` at a time, which is as many as fit in the registers. The loop is limited by
/// its stores, so spilling a register to memory would slow it down.
#[inline(always)]
fn widen_parts<
    S: Stored<WIDTH>,
    T: Element,
    const WIDTH: usize,
    const PER_LINE: usize,
    const GROUP: usize,
>(
    parts: &[RowPart<'_>],
    all_ids: &mut [T],
    all_targets: &mut [T],
) -> u64 {
    let mut written = 0;
    let mut last_token = S::default();
    let mut largest = S::default();
    let mut largest_in_lane = [S::default(); GROUP];
    for &RowPart { bytes, mut prefetch_from, continues_row } in parts {
        let tokens = bytes.as_chunks::<WIDTH>().0;
        if continues_row {
            // This pair has its id in the previous part, and its target in this one.
            all_ids[written] = T::wrap(last_token.into());
            all_targets[written] = T::wrap(S::load(tokens[0]).into());
            written += 1;
        }
        let pairs = tokens.len() - 1;
        let (ids, targets) = (&mut all_ids[written..][..pairs], &mut all_targets[written..][..pairs]);
        // `black_box` hides that the two slices overlap. Otherwise the compiler loads the tokens once and
        // shuffles them, which is slower than loading them twice.
        let (id_tokens, target_tokens) = (&tokens[..pairs], std::hint::black_box(&tokens[1..]));

        let lines_in =
            id_tokens.as_chunks::<PER_LINE>().0.iter().zip(target_tokens.as_chunks::<PER_LINE>().0);
        let lines_out =
            ids.as_chunks_mut::<PER_LINE>().0.iter_mut().zip(targets.as_chunks_mut::<PER_LINE>().0);
        for ((id_tokens, target_tokens), (ids, targets)) in lines_in.zip(lines_out) {
            prefetch(prefetch_from);
            prefetch_from = prefetch_from.wrapping_add(CACHE_LINE);
            for i in 0..PER_LINE / GROUP {
                widen_pairs::<S, T, WIDTH, GROUP>(i * GROUP, id_tokens, target_tokens, ids, targets);
                // Only this loop may update the lanes, or the compiler stops keeping them in one vector.
                let group = &id_tokens.as_chunks::<GROUP>().0[i];
                largest_in_lane = std::array::from_fn(|lane| largest_in_lane[lane].max(S::load(group[lane])));
            }
        }
        // A row seldom starts on a cache line, so it reaches into one more.
        prefetch(prefetch_from);

        let in_whole_lines = pairs / PER_LINE * PER_LINE;
        if pairs >= GROUP {
            // The last group overlaps the one before it, which is quicker than finishing one pair at a time.
            let mut done = in_whole_lines;
            while done < pairs {
                let start = done.min(pairs - GROUP);
                widen_pairs::<S, T, WIDTH, GROUP>(start, id_tokens, target_tokens, ids, targets);
                done += GROUP;
            }
        } else {
            (0..pairs).for_each(|i| widen_pairs::<S, T, WIDTH, 1>(i, id_tokens, target_tokens, ids, targets));
        }
        for &token in &tokens[in_whole_lines..] {
            largest = largest.max(S::load(token));
        }
        written += pairs;
        last_token = S::load(tokens[pairs]);
    }
    largest_in_lane.into_iter().fold(largest, S::max).into()
}

/// Widens `COUNT` ids and their targets, from index `start` on.
#[inline(always)]
fn widen_pairs<S: Stored<WIDTH>, T: Element, const WIDTH: usize, const COUNT: usize>(
    start: usize,
    id_tokens: &[[u8; WIDTH]],
    target_tokens: &[[u8; WIDTH]],
    ids: &mut [T],
    targets: &mut [T],
) {
    widen_tokens::<S, T, WIDTH, COUNT>(&id_tokens[start..][..COUNT], &mut ids[start..][..COUNT]);
    widen_tokens::<S, T, WIDTH, COUNT>(&target_tokens[start..][..COUNT], &mut targets[start..][..COUNT]);
}

/// Loads all tokens before it stores any. Otherwise the compiler must assume that a store may change a token
/// that is still to be loaded, and cannot vectorise.
#[inline(always)]
fn widen_tokens<S: Stored<WIDTH>, T: Element, const WIDTH: usize, const COUNT: usize>(
    tokens: &[[u8; WIDTH]],
    out: &mut [T],
) {
    let mut wide = [T::default(); COUNT];
    for i in 0..COUNT {
        wide[i] = T::wrap(S::load(tokens[i]).into());
    }
    out.copy_from_slice(&wide);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::stir;

    /// Every slice ends where its allocation does, so that valgrind notices any access past its end.
    fn check<T: Element>(cpu: Cpu, piece: &Piece<'_>, tokens: &[i64], shift: usize) {
        let pairs = tokens.len() - 1;
        let (mut ids, mut targets) =
            (vec![T::wrap(77); shift + 2 * pairs], vec![T::wrap(77); shift + 2 * pairs]);
        // The row is copied twice: once whole, and once in two parts.
        let (front, back) = piece.bytes.split_at((pairs / 3 + 1) * piece.dtype.size());
        let rows: Vec<_> = [(piece.bytes, 0, false), (front, usize::MAX, false), (back, 1, true)]
            .into_iter()
            .filter(|(bytes, ..)| !bytes.is_empty())
            .map(|(bytes, prefetch_from, continues_row)| RowPart { bytes, prefetch_from, continues_row })
            .collect();
        let largest = widen(cpu, piece.dtype, &rows, &mut ids[shift..], &mut targets[shift..]);
        if tokens.iter().any(|&token| token < 0) {
            return assert!(largest >= 1 << 63);
        }
        let expected = |tokens: &[i64]| -> Vec<T> {
            [&vec![77; shift], tokens, tokens]
                .concat()
                .into_iter()
                .map(|token| T::wrap(token as u64))
                .collect()
        };
        assert_eq!(
            (ids, targets),
            (expected(&tokens[..pairs]), expected(&tokens[1..])),
            "{cpu:?} {}",
            piece.dtype
        );
        assert_eq!(largest, *tokens.iter().max().unwrap() as u64);
        assert_eq!(first_and_last(piece), [tokens[0] as u64, tokens[pairs] as u64]);
    }

    /// Checks every type at every length up to three cache lines, starting at `shifts` offsets within a line.
    fn check_all(shifts: usize) {
        use Dtype::*;
        for dtype in [U8, I8, U16, I16, U32, I32, U64, I64] {
            let size = dtype.size();
            for (len, shift) in
                (1..=3 * CACHE_LINE / size + 1).flat_map(|len| (0..shifts).map(move |shift| (len, shift)))
            {
                let random = |salt: usize| stir(salt as u64, (len * CACHE_LINE + shift) as u64) >> 57;
                let mut bytes: Box<[u8]> = (0..shift + len * size).map(|i| random(i) as u8).collect();
                if (len + shift) % 2 == 1 {
                    // Set the top bit of one token, which makes it negative or large.
                    bytes[shift + (random(len) as usize * len / 128 + 1) * size - 1] |= 0x80;
                }
                let piece = Piece { bytes: &bytes[shift..], dtype };
                let decode = |token: &[u8]| {
                    let sign = if is_signed(dtype) && token[size - 1] >= 0x80 { -1 } else { 0 };
                    token.iter().rev().fold(sign, |value: i64, &byte| value << 8 | i64::from(byte))
                };
                let tokens: Vec<i64> = piece.bytes.chunks(size).map(decode).collect();
                for cpu in Cpu::all() {
                    check::<i64>(cpu, &piece, &tokens, shift % 8);
                    check::<i32>(cpu, &piece, &tokens, shift % 16);
                    check::<u32>(cpu, &piece, &tokens, shift % 16);
                }
            }
        }
    }

    #[test]
    fn every_width_equals_the_scalar_twin_at_every_length_and_alignment() {
        check_all(if cfg!(debug_assertions) { 8 } else { CACHE_LINE });
    }
}
