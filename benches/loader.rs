//! The loader beside the machine's limit: `cargo bench --bench loader [limit] [shapes] [mixture] [shards]`.

#![allow(unsafe_code)]

use std::fs::File;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use memmap2::{Mmap, MmapOptions};
use tokenfeed::{Extra, Loader, Order};
use tokenfeed_benches::*;

const TOKENS: usize = 256 << 20;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([i64; 8]);

/// The limit on one core: random rows, prefetched and widened into one reused batch, with no queue.
#[inline(always)]
fn bare_loop(tokens: &[u16], (rows, seq_len): (usize, usize), seed: u64) -> f64 {
    let mut random = Random(seed);
    let mut row =
        || &tokens[random.below((tokens.len() / seq_len - 1) as u64) as usize * seq_len..][..seq_len + 1];
    let mut ids = vec![Line([0; 8]); rows * seq_len / 8];
    let mut targets = ids.clone();
    let (started, mut next, mut done) = (Instant::now(), row(), 0);
    while started.elapsed() < TURN {
        for (ids, targets) in ids.chunks_exact_mut(seq_len / 8).zip(targets.chunks_exact_mut(seq_len / 8)) {
            let now = std::mem::replace(&mut next, row());
            let from = now.as_chunks::<32>().0.iter().zip(now[1..].as_chunks::<32>().0);
            let to = ids.as_chunks_mut::<4>().0.iter_mut().zip(targets.as_chunks_mut::<4>().0);
            for (i, ((&id_tokens, &target_tokens), (ids, targets))) in from.zip(to).enumerate() {
                prefetch(next.as_ptr().wrapping_add(32 * i));
                (0..32).for_each(|j| ids[j / 8].0[j % 8] = id_tokens[j].into());
                (0..32).for_each(|j| targets[j / 8].0[j % 8] = target_tokens[j].into());
            }
            prefetch(next.as_ptr().wrapping_add(seq_len));
        }
        black_box((&mut ids, &mut targets));
        done += rows * seq_len;
    }
    done as f64 / started.elapsed().as_secs_f64()
}

#[inline(always)]
fn prefetch(token: *const u16) {
    // SAFETY: a prefetch is a hint that never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(token.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) token, options(nostack, preserves_flags));
    }
}

fn widest_loop(tokens: &[u16], shape: (usize, usize), seed: u64) -> f64 {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw")]
        fn avx512(tokens: &[u16], shape: (usize, usize), seed: u64) -> f64 {
            bare_loop(tokens, shape, seed)
        }
        #[target_feature(enable = "avx2")]
        fn avx2(tokens: &[u16], shape: (usize, usize), seed: u64) -> f64 {
            bare_loop(tokens, shape, seed)
        }
        if is_x86_feature_detected!("avx512bw") {
            // SAFETY: just detected, and it implies `avx512f`.
            return unsafe { avx512(tokens, shape, seed) };
        } else if is_x86_feature_detected!("avx2") {
            // SAFETY: just detected.
            return unsafe { avx2(tokens, shape, seed) };
        }
    }
    bare_loop(tokens, shape, seed)
}

fn limit(map: &Mmap, shape: (usize, usize), threads: u64) -> Case<'_> {
    let mut seed = 0;
    let run = move || {
        seed += threads;
        std::thread::scope(|scope| {
            let spawn = |i| scope.spawn(move || widest_loop(bytemuck::cast_slice(map), shape, seed + i));
            (0..threads)
                .map(spawn)
                .collect::<Vec<_>>()
                .into_iter()
                .map(|thread| thread.join().map_err(|_| "it panicked".into()))
                .sum()
        })
    };
    (format!("the limit on {threads} core(s)"), Box::new(run))
}

fn against_the_limit(path: &Path, map: &Mmap, shape: (usize, usize), rounds: usize) -> Result {
    println!("{shape:?} i64, global order, 256 Mi u16 tokens in the page cache");
    let config = usual().path(path).batch_size(shape.0).seq_len(shape.1);
    compare(rounds, vec![limit(map, shape, 2), loader_case("2 workers", &config.clone().build())?])?;
    compare(rounds, vec![limit(map, shape, 1), loader_case("workers = 0", &config.workers(0).build())?])
}

fn main() -> Result {
    let folder = folder()?;
    let path = folder.path().join("tokens.bin");
    write_tokens(&path, TOKENS, 0)?;
    // SAFETY: the file is this process's own, and nothing writes to it any more.
    let map = unsafe { MmapOptions::new().populate().map(&File::open(&path)?)? };
    let one_file = || loader_case("one file", &usual().path(path.as_path()).build());

    if is_chosen("limit") {
        let mut loader = Loader::open(&usual().path(path.as_path()).build())?;
        speed(&mut loader, 5 * TURN)?;
        println!(
            "heap of the whole process with 2 workers running: {:.1} MiB",
            memory("RssAnon")? / 1048576.0
        );
        drop(loader);
        against_the_limit(&path, &map, SHAPE, 11)?;
        println!("each order, with 2 workers");
        let order = |order: Order| {
            loader_case(&order.to_string(), &usual().path(path.as_path()).order(order).build())
        };
        compare(
            5,
            [Order::Global, Order::Sequential, Order::Partitioned, Order::Block]
                .map(order)
                .into_iter()
                .collect::<Result<_>>()?,
        )?;
    }
    if is_chosen("shapes") {
        [(8, 128), (4, 32_768), (512, 2048)]
            .into_iter()
            .try_for_each(|shape| against_the_limit(&path, &map, shape, 5))?;
    }
    if is_chosen("mixture") {
        println!("100 sources with weights 1/1 to 1/100, with as many tokens in all");
        let mut mixture = usual().eos_id(EOS.into());
        for i in 1..=100 {
            let path = folder.path().join(format!("source_{i}.bin"));
            write_tokens(&path, TOKENS / 100, i)?;
            mixture = mixture.weighted(i.to_string(), path, 1.0 / i as f64);
        }
        let with_extras = mixture.clone().extras([Extra::PositionIds, Extra::CuSeqlens]);
        let cases = vec![
            one_file()?,
            loader_case("100 sources", &mixture.build())?,
            loader_case("100 sources, position_ids and cu_seqlens", &with_extras.build())?,
        ];
        compare(11, cases)?;
    }
    if is_chosen("shards") {
        println!("as many tokens in 1,000 shards");
        let shards = folder.path().join("shards");
        std::fs::create_dir(&shards)?;
        (0..1000).try_for_each(|i| write_tokens(&shards.join(format!("{i}.bin")), TOKENS / 1000, i))?;
        compare(11, vec![one_file()?, loader_case("1,000 shards", &usual().path(shards).build())?])?;
    }
    Ok(())
}
