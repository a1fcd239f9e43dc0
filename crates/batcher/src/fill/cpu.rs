//! What depends on the CPU: its vector width. All `unsafe` code of this crate is here.
//!
//! A hot loop is written once, as plain Rust, and compiled for each vector width. The widest that the CPU
//! has is chosen at run time, so an ordinary build is as fast as one with `target-cpu=native`. On aarch64,
//! NEON is part of the baseline, so there is only one width.

#![allow(unsafe_code)]

pub(super) const CACHE_LINE: usize = 64;

/// A vector width that this CPU is known to have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cpu(Level);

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
    pub fn all() -> impl Iterator<Item = Self> {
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

    /// Runs `body`, compiled for this width. `body` and everything that it calls must be `#[inline(always)]`.
    /// Whatever is not inlined is compiled for the baseline.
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
}
