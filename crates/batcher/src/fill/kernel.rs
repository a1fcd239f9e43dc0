//! The innermost loops. Each is written once and compiled for every vector width, and the widest that
//! the CPU has is chosen at run time, so that a plain build is as fast as a `target-cpu` one.
//!
//! NEON is part of the aarch64 baseline, so there the baseline build is the vector build.

#![allow(unsafe_code)]

use shard_reader::{Dtype, Piece};

use crate::Element;

const LINE: usize = 64;
const PAGE: usize = 4096;

/// A vector width that this CPU is known to have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpu(Level);

#[derive(Clone, Copy, Debug)]
enum Level {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Cpu {
    /// Every width that this CPU has, the widest last.
    fn all() -> impl Iterator<Item = Self> {
        [
            Some(Level::Baseline),
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx2").then_some(Level::Avx2),
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vl"))
            .then_some(Level::Avx512),
        ]
        .into_iter()
        .flatten()
        .map(Self)
    }

    pub fn detect() -> Self {
        Self::all().last().unwrap_or(Self(Level::Baseline))
    }

    /// Runs `body` compiled for this width. It has to be `#[inline(always)]`, and so has all that it calls.
    #[inline(always)]
    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2")]
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
        fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        match self.0 {
            Level::Baseline => body(),
            // SAFETY: only `all` makes this level, after detecting the feature.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2(body) },
            // SAFETY: only `all` makes this level, after detecting all three features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512(body) },
        }
    }

    /// Writes all but the last of each row's tokens to `ids`, and all but the first to `targets`, row after
    /// row. Returns the largest token, or `u64::MAX` if one is negative: they are copied as unsigned.
    #[inline]
    pub fn widen<T: Element>(
        self,
        dtype: Dtype,
        stretches: &[Stretch<'_>],
        ids: &mut [T],
        targets: &mut [T],
    ) -> u64 {
        macro_rules! run {
            ($type:ty, $($size:literal),+) => {
                self.run(
                    #[inline(always)]
                    || widen::<$type, T, $($size),+>(stretches, ids, targets),
                )
            };
        }
        let largest = match dtype.size() {
            1 => run!(u8, 1, 64, 16),
            2 => run!(u16, 2, 32, 16),
            4 => run!(u32, 4, 16, 16),
            _ => run!(u64, 8, 8, 8),
        };
        if is_signed(dtype) && largest >> (8 * dtype.size() - 1) != 0 { u64::MAX } else { largest }
    }
}

fn is_signed(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64)
}

/// A row's tokens, or a part of them: at least one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stretch<'a> {
    pub bytes: &'a [u8],
    /// For each line read, a line from this address on is prefetched: spreading the requests out like
    /// this is faster than prefetching a whole row at once.
    pub ahead: usize,
    /// Whether it goes on with the row of the stretch before.
    pub joins_previous: bool,
}

/// The first and the last token of `piece`, as unsigned.
pub(crate) fn ends(piece: &Piece<'_>) -> [u64; 2] {
    let (bytes, size) = (piece.bytes, piece.dtype.size());
    [&bytes[..size], &bytes[bytes.len() - size..]]
        .map(|token| token.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// An unsigned integer of `W` bytes.
trait Stored<const W: usize>: Copy + Default + Ord + Into<u64> {
    fn load(bytes: [u8; W]) -> Self;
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

/// `N` tokens of `W` bytes make a cache line. They are widened `G` at a time, which fit the registers: the
/// loop is bound by its stores, so each spill shows.
#[inline(always)]
fn widen<S: Stored<W>, T: Element, const W: usize, const N: usize, const G: usize>(
    stretches: &[Stretch<'_>],
    all_ids: &mut [T],
    all_targets: &mut [T],
) -> u64 {
    let (mut at, mut last, mut largest) = (0, S::default(), S::default());
    let mut lanes = [S::default(); G];
    for &Stretch { bytes, mut ahead, joins_previous } in stretches {
        let tokens = bytes.as_chunks::<W>().0;
        if joins_previous {
            (all_ids[at], all_targets[at]) = (T::wrap(last.into()), T::wrap(S::load(tokens[0]).into()));
            at += 1;
        }
        let pairs = tokens.len() - 1;
        let (ids, targets) = (&mut all_ids[at..][..pairs], &mut all_targets[at..][..pairs]);
        // If the compiler sees that the two overlap, it loads once and shuffles, which is slower.
        let (id_tokens, target_tokens) = (&tokens[..pairs], std::hint::black_box(&tokens[1..]));

        let from = id_tokens.as_chunks::<N>().0.iter().zip(target_tokens.as_chunks::<N>().0);
        let to = ids.as_chunks_mut::<N>().0.iter_mut().zip(targets.as_chunks_mut::<N>().0);
        for ((id_tokens, target_tokens), (ids, targets)) in from.zip(to) {
            prefetch(ahead);
            ahead = ahead.wrapping_add(LINE);
            for i in 0..N / G {
                group::<S, T, W, G>(i * G, id_tokens, target_tokens, ids, targets);
                // Only this loop may touch the lanes, or the compiler stops keeping them in one vector.
                let id_tokens = &id_tokens.as_chunks::<G>().0[i];
                lanes = std::array::from_fn(|lane| lanes[lane].max(S::load(id_tokens[lane])));
            }
        }
        // A row seldom starts on a line, so it reaches into one more.
        prefetch(ahead);
        if pairs >= G {
            // The last group overlaps the one before, which is quicker than ending one by one.
            let mut done = pairs / N * N;
            while done < pairs {
                group::<S, T, W, G>(done.min(pairs - G), id_tokens, target_tokens, ids, targets);
                done += G;
            }
        } else {
            (0..pairs).for_each(|i| group::<S, T, W, 1>(i, id_tokens, target_tokens, ids, targets));
        }
        for &token in &tokens[pairs / N * N..] {
            largest = largest.max(S::load(token));
        }
        (at, last) = (at + pairs, S::load(tokens[pairs]));
    }
    lanes.into_iter().fold(largest, S::max).into()
}

/// Widens the `G` pairs from `at` on.
#[inline(always)]
fn group<S: Stored<W>, T: Element, const W: usize, const G: usize>(
    at: usize,
    id_tokens: &[[u8; W]],
    target_tokens: &[[u8; W]],
    ids: &mut [T],
    targets: &mut [T],
) {
    store::<S, T, W, G>(&id_tokens[at..][..G], &mut ids[at..][..G]);
    store::<S, T, W, G>(&target_tokens[at..][..G], &mut targets[at..][..G]);
}

/// All are loaded first, so that the compiler need not fear that the stores change them.
#[inline(always)]
fn store<S: Stored<W>, T: Element, const W: usize, const G: usize>(tokens: &[[u8; W]], out: &mut [T]) {
    let mut wide = [T::default(); G];
    for i in 0..G {
        wide[i] = T::wrap(S::load(tokens[i]).into());
    }
    out.copy_from_slice(&wide);
}

/// Has the CPU look up the pages of each address and so many bytes from it. A random row misses the TLB, and a
/// lone prefetch that does so stalls the copy for a third of its time. Those of many rows together overlap.
#[inline(always)]
pub(crate) fn touch_pages(rows: impl Iterator<Item = (usize, usize)> + Clone) {
    // A row's later pages are mostly in the line of the page table that its first one fetches.
    rows.clone().for_each(|(address, _)| prefetch(address));
    for (address, bytes) in rows {
        (1..=bytes / PAGE).for_each(|page| prefetch(address + page * PAGE - 1));
        prefetch(address + bytes - 1);
    }
}

#[inline(always)]
fn prefetch(address: usize) {
    // SAFETY: a prefetch is a hint. It changes no state that a program can see, and never faults,
    // whatever the address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// Appends the tokens of `piece` with their signs: the scalar twin of [`Cpu::widen`], for spans that hold
/// padding or a bad token. A `u64` past `i64::MAX` turns negative.
#[inline(always)]
pub(crate) fn decode(piece: &Piece<'_>, tokens: &mut Vec<i64>) {
    macro_rules! extend {
        ($type:ty) => {
            tokens.extend(piece.bytes.as_chunks().0.iter().map(|&bytes| <$type>::from_le_bytes(bytes) as i64))
        };
    }
    match (piece.dtype.size(), is_signed(piece.dtype)) {
        (1, false) => extend!(u8),
        (1, true) => extend!(i8),
        (2, false) => extend!(u16),
        (2, true) => extend!(i16),
        (4, false) => extend!(u32),
        (4, true) => extend!(i32),
        _ => extend!(i64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::permutation::stir;

    /// Every slice ends where its allocation does, so that valgrind sees a step past it.
    fn check<T: Element>(cpu: Cpu, piece: &Piece<'_>, tokens: &[i64], shift: usize) {
        let pairs = tokens.len() - 1;
        let (mut ids, mut targets) =
            (vec![T::wrap(77); shift + 2 * pairs], vec![T::wrap(77); shift + 2 * pairs]);
        // Twice: whole, and then in two parts.
        let (front, back) = piece.bytes.split_at((pairs / 3 + 1) * piece.dtype.size());
        let rows: Vec<_> = [(piece.bytes, 0, false), (front, usize::MAX, false), (back, 1, true)]
            .into_iter()
            .filter(|(bytes, ..)| !bytes.is_empty())
            .map(|(bytes, ahead, joins_previous)| Stretch { bytes, ahead, joins_previous })
            .collect();
        let largest = cpu.widen(piece.dtype, &rows, &mut ids[shift..], &mut targets[shift..]);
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
        assert_eq!(ends(piece), [tokens[0] as u64, tokens[pairs] as u64]);
    }

    /// Past two whole lines and a ragged end for every type, from `shifts` places in a line.
    fn check_all(shifts: usize) {
        use Dtype::*;
        for dtype in [U8, I8, U16, I16, U32, I32, U64, I64] {
            let size = dtype.size();
            for (len, shift) in
                (1..=3 * LINE / size + 1).flat_map(|len| (0..shifts).map(move |shift| (len, shift)))
            {
                let random = |salt: usize| stir(salt as u64, (len * LINE + shift) as u64) >> 57;
                let mut bytes: Box<[u8]> = (0..shift + len * size).map(|i| random(i) as u8).collect();
                if (len + shift) % 2 == 1 {
                    // The top bit of one token: a sign, or a large value.
                    bytes[shift + (random(len) as usize * len / 128 + 1) * size - 1] |= 0x80;
                }
                let (piece, mut tokens) = (Piece { bytes: &bytes[shift..], dtype }, Vec::new());
                decode(&piece, &mut tokens);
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
        check_all(if cfg!(debug_assertions) { 8 } else { LINE });
    }
}
