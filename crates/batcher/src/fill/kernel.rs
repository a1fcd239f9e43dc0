//! The innermost loops. Each is written once and compiled for every vector width, and the widest that
//! the CPU has is chosen at run time, so that a plain build is as fast as a `target-cpu` one.
//!
//! NEON is part of the aarch64 baseline, so there the baseline build is the vector build.

#![allow(unsafe_code)]

use shard_reader::{Dtype, Piece};

use crate::Element;

const LINE: usize = 64;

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

    /// Writes all but the last of the tokens in `piece` to `ids`, and all but the first to `targets`.
    ///
    /// For each line read, a line from the address `ahead` on is prefetched: spreading the requests out
    /// like this is faster than prefetching a whole row at once.
    #[inline]
    pub fn widen<T: Element>(
        self,
        piece: &Piece<'_>,
        ids: &mut [T],
        targets: &mut [T],
        ahead: usize,
    ) -> Widened {
        let bytes = piece.bytes;
        let mut widened = match piece.dtype.size() {
            1 => self.run(
                #[inline(always)]
                || widen::<u8, T, 1, 64>(bytes, ids, targets, ahead),
            ),
            2 => self.run(
                #[inline(always)]
                || widen::<u16, T, 2, 32>(bytes, ids, targets, ahead),
            ),
            4 => self.run(
                #[inline(always)]
                || widen::<u32, T, 4, 16>(bytes, ids, targets, ahead),
            ),
            _ => self.run(
                #[inline(always)]
                || widen::<u64, T, 8, 8>(bytes, ids, targets, ahead),
            ),
        };
        if is_signed(piece.dtype) && widened.largest >> (8 * piece.dtype.size() - 1) != 0 {
            widened.largest = u64::MAX;
        }
        widened
    }
}

fn is_signed(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64)
}

/// What [`Cpu::widen`] saw. The tokens were read as unsigned, so they are right only if none is negative.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Widened {
    pub first: u64,
    pub last: u64,
    /// `u64::MAX` if a token is negative.
    pub largest: u64,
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

/// `N` tokens of `W` bytes make a cache line.
#[inline(always)]
fn widen<S: Stored<W>, T: Element, const W: usize, const N: usize>(
    bytes: &[u8],
    ids: &mut [T],
    targets: &mut [T],
    mut ahead: usize,
) -> Widened {
    let tokens = bytes.as_chunks::<W>().0;
    let pairs = tokens.len() - 1;
    let (id_tokens, id_rest) = tokens[..pairs].as_chunks::<N>();
    // If the compiler sees that the two overlap, it loads once and shuffles, which is slower.
    let (target_tokens, target_rest) = std::hint::black_box(&tokens[1..]).as_chunks::<N>();
    let (id_lines, ids) = ids[..pairs].as_chunks_mut::<N>();
    let (target_lines, targets) = targets[..pairs].as_chunks_mut::<N>();

    let mut largest = [S::default(); N];
    for ((id_tokens, target_tokens), (ids, targets)) in
        id_tokens.iter().zip(target_tokens).zip(id_lines.iter_mut().zip(target_lines))
    {
        prefetch(ahead);
        ahead = ahead.wrapping_add(LINE);
        // Copies, so that the compiler need not fear that the stores change them.
        let (id_tokens, target_tokens) = (*id_tokens, *target_tokens);
        for i in 0..N {
            ids[i] = T::wrap(S::load(id_tokens[i]).into());
        }
        for i in 0..N {
            targets[i] = T::wrap(S::load(target_tokens[i]).into());
        }
        for i in 0..N {
            largest[i] = largest[i].max(S::load(id_tokens[i]));
        }
    }
    // A row seldom starts on a line, so it reaches into one more.
    prefetch(ahead);
    let last = S::load(tokens[pairs]);
    let mut largest = largest.into_iter().fold(last, S::max);
    for ((&id_token, &target_token), (id, target)) in
        id_rest.iter().zip(target_rest).zip(ids.iter_mut().zip(targets))
    {
        (*id, *target) = (T::wrap(S::load(id_token).into()), T::wrap(S::load(target_token).into()));
        largest = largest.max(S::load(id_token));
    }
    Widened { first: S::load(tokens[0]).into(), last: last.into(), largest: largest.into() }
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

    fn check<T: Element>(cpu: Cpu, piece: &Piece<'_>) {
        let mut tokens = Vec::new();
        decode(piece, &mut tokens);
        let pairs = tokens.len() - 1;
        // One place more than needed, which must stay as it is.
        let (mut ids, mut targets) = (vec![T::wrap(77); pairs + 1], vec![T::wrap(77); pairs + 1]);
        let widened = cpu.widen(piece, &mut ids, &mut targets, 0);
        if tokens.iter().any(|&token| token < 0) {
            return assert!(widened.largest >= 1 << 63);
        }
        let expected = |tokens: &[i64]| -> Vec<T> {
            tokens.iter().chain([&77]).map(|&token| T::wrap(token as u64)).collect()
        };
        assert_eq!(
            (ids, targets),
            (expected(&tokens[..pairs]), expected(&tokens[1..])),
            "{cpu:?} {}",
            piece.dtype
        );
        let largest = *tokens.iter().max().unwrap() as u64;
        assert_eq!(widened, Widened { first: tokens[0] as u64, last: tokens[pairs] as u64, largest });
    }

    #[test]
    fn every_width_equals_the_scalar_twin_at_every_length_and_alignment() {
        use Dtype::*;
        for dtype in [U8, I8, U16, I16, U32, I32, U64, I64] {
            for (len, shift) in (1..=140).flat_map(|len| (0..8).map(move |shift| (len, shift))) {
                let mut bytes: Vec<u8> = (0..shift + len * dtype.size())
                    .map(|i| (stir(i as u64, len as u64) >> 57) as u8)
                    .collect();
                if shift % 2 == 1 {
                    // The top bit of one token: a sign, or a large value.
                    bytes[shift + (stir(len as u64, shift as u64) as usize % len + 1) * dtype.size() - 1] |=
                        0x80;
                }
                let piece = Piece { bytes: &bytes[shift..], dtype };
                for cpu in Cpu::all() {
                    check::<i64>(cpu, &piece);
                    check::<i32>(cpu, &piece);
                    check::<u32>(cpu, &piece);
                }
            }
        }
    }
}
