//! The machine's limit: the least work that any loader has to do. Each core prefetches random rows of a
//! map that is already in memory, and widens them into one reused batch, with no queue, shuffle or check.
//!
//! On x86 it is written in intrinsics, since a limit that the compiler failed to vectorise would flatter
//! the loader. For the same reason, each turn tries prefetching to both the first and the second level of
//! the cache, and reports the faster.

use std::hint::black_box;
use std::time::Instant;

use tokenfeed_benches::{Case, Random, Result, TURN};

/// The 32 `u16` tokens of one cache line, widened.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Wide([i64; 32]);

/// `(batch_size, seq_len)`.
type Shape = (usize, usize);

#[inline(always)]
fn bare_loop<const TO_L1: bool>(
    tokens: &[u16],
    (rows, seq_len): Shape,
    seed: u64,
    widen: impl Fn(&[u16; 32], &mut Wide),
) -> f64 {
    let mut random = Random(seed);
    let mut row =
        || &tokens[random.below((tokens.len() / seq_len - 1) as u64) as usize * seq_len..][..seq_len + 1];
    // The rows that have been prefetched and not yet copied. Together they hold about 1,024 tokens.
    let mut coming: std::collections::VecDeque<_> = (0..1024usize.div_ceil(seq_len)).map(|_| row()).collect();
    let mut ids = vec![Wide([0; 32]); rows * seq_len / 32];
    let mut targets = ids.clone();
    let (started, mut done) = (Instant::now(), 0);
    while started.elapsed() < TURN {
        for (ids, targets) in ids.chunks_exact_mut(seq_len / 32).zip(targets.chunks_exact_mut(seq_len / 32)) {
            let later = row();
            let now = coming.pop_front().unwrap_or(later);
            coming.push_back(later);
            let from = now.as_chunks().0.iter().zip(now[1..].as_chunks().0);
            for (i, ((id_tokens, target_tokens), (ids, targets))) in
                from.zip(ids.iter_mut().zip(targets)).enumerate()
            {
                prefetch::<TO_L1>(later.as_ptr().wrapping_add(32 * i));
                widen(id_tokens, ids);
                widen(target_tokens, targets);
            }
            prefetch::<TO_L1>(later.as_ptr().wrapping_add(seq_len));
        }
        black_box((&mut ids, &mut targets));
        done += rows * seq_len;
    }
    done as f64 / started.elapsed().as_secs_f64()
}

#[inline(always)]
fn prefetch<const TO_L1: bool>(token: *const u16) {
    // SAFETY: a prefetch is a hint that never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if TO_L1 {
            _mm_prefetch::<_MM_HINT_T0>(token.cast())
        } else {
            _mm_prefetch::<_MM_HINT_T1>(token.cast())
        }
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        if TO_L1 {
            std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) token, options(nostack, preserves_flags));
        } else {
            std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) token, options(nostack, preserves_flags));
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn avx512<const TO_L1: bool>(tokens: &[u16], shape: Shape, seed: u64) -> f64 {
    use std::arch::x86_64::{_mm_loadu_si128, _mm512_cvtepu16_epi64, _mm512_store_si512};
    bare_loop::<TO_L1>(tokens, shape, seed, |from, to| {
        for (from, to) in from.as_chunks::<8>().0.iter().zip(to.0.as_chunks_mut::<8>().0) {
            // SAFETY: both chunks are as large as the access, and `Wide` is aligned to 64 bytes.
            unsafe {
                _mm512_store_si512(
                    to.as_mut_ptr().cast(),
                    _mm512_cvtepu16_epi64(_mm_loadu_si128(from.as_ptr().cast())),
                )
            }
        }
    })
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn avx2<const TO_L1: bool>(tokens: &[u16], shape: Shape, seed: u64) -> f64 {
    use std::arch::x86_64::{_mm_loadu_si64, _mm256_cvtepu16_epi64, _mm256_store_si256};
    bare_loop::<TO_L1>(tokens, shape, seed, |from, to| {
        for (from, to) in from.as_chunks::<4>().0.iter().zip(to.0.as_chunks_mut::<4>().0) {
            // SAFETY: both chunks are as large as the access, and `Wide` is aligned to 64 bytes.
            unsafe {
                _mm256_store_si256(
                    to.as_mut_ptr().cast(),
                    _mm256_cvtepu16_epi64(_mm_loadu_si64(from.as_ptr().cast())),
                )
            }
        }
    })
}

fn widest<const TO_L1: bool>(tokens: &[u16], shape: Shape, seed: u64) -> f64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        // SAFETY: just detected.
        return unsafe { avx512::<TO_L1>(tokens, shape, seed) };
    } else if is_x86_feature_detected!("avx2") {
        // SAFETY: just detected.
        return unsafe { avx2::<TO_L1>(tokens, shape, seed) };
    }
    bare_loop::<TO_L1>(tokens, shape, seed, |from, to| to.0 = from.map(i64::from))
}

pub fn limit(bytes: &[u8], shape: Shape, threads: u64) -> Case<'_> {
    let mut seed = 0;
    let mut turn = move |run: fn(&[u16], Shape, u64) -> f64| -> Result<f64> {
        seed += threads;
        std::thread::scope(|scope| {
            let spawn = |i| scope.spawn(move || run(bytemuck::cast_slice(bytes), shape, seed + i));
            let threads: Vec<_> = (0..threads).map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().map_err(|_| "the loop panicked".into())).sum()
        })
    };
    (
        format!("the limit on {threads} core(s)"),
        Box::new(move || Ok(turn(widest::<true>)?.max(turn(widest::<false>)?))),
    )
}
