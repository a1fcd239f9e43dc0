//! Compares the loader with the fastest loop that this machine can run.
//!
//! `cargo bench --bench loader [limit] [shapes] [types] [idle] [mixture] [shards]`.

#![allow(unsafe_code)]

mod limit;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use limit::limit;
use memmap2::{Mmap, MmapOptions};
use tokenfeed::{Dtype, Extra, Format, Loader, Order};
use tokenfeed_benches::*;

const TOKENS: usize = 256 << 20;

fn against_the_limit(path: &Path, map: &Mmap, shape: (usize, usize), rounds: usize) -> Result {
    println!("{shape:?} i64, global order, 256 Mi u16 tokens in the page cache");
    let config = usual().path(path).batch_size(shape.0).seq_len(shape.1);
    let mut cases = vec![limit(map, shape, 2), loader_case("2 workers", &config.clone().build())?];
    for prefetch in [1, 2, 4, 16] {
        cases.push(loader_case(
            &format!("  prefetch = {prefetch}"),
            &config.clone().prefetch(prefetch).build(),
        )?);
    }
    compare(rounds, cases)?;
    compare(rounds, vec![limit(map, shape, 1), loader_case("workers = 0", &config.workers(0).build())?])
}

/// Compares the same tokens, stored in each type.
fn each_type(folder: &Path, map: &Mmap) -> Result {
    println!("each stored type to i64, with 2 workers");
    let case = |dtype: Dtype| {
        let path = folder.join(format!("{dtype}.bin"));
        let mut file = File::create(&path)?;
        for tokens in bytemuck::cast_slice::<u8, u16>(map).chunks(1 << 20) {
            let bytes = tokens
                .iter()
                .flat_map(|&token| u64::from(token).to_le_bytes().into_iter().take(dtype.size()));
            file.write_all(&bytes.collect::<Vec<_>>())?;
        }
        file.sync_all()?;
        loader_case(&dtype.to_string(), &usual().path(path).dtype(dtype).format(Format::Raw).build())
    };
    let types = [Dtype::U16, Dtype::U8, Dtype::U32, Dtype::I32, Dtype::I64];
    compare(11, types.map(case).into_iter().collect::<Result<_>>()?)
}

/// The CPU time of this process's threads so far.
fn cpu_time() -> Result<Duration> {
    let of_thread = |thread: std::io::Result<std::fs::DirEntry>| -> Result<Duration> {
        let stats = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(Duration::from_nanos(stats.split(' ').next().unwrap_or_default().parse()?))
    };
    std::fs::read_dir("/proc/self/task")?.map(of_thread).sum()
}

fn under_a_slow_trainer(path: &Path) -> Result {
    println!("the CPU that the process uses, with 2 workers, while the trainer sleeps through each step");
    let mut loader = Loader::open(&usual().path(path).build())?;
    speed(&mut loader, Duration::from_secs(1))?;
    for (step, steps) in [(1, 2000), (10, 200), (100, 20), (2000, 1)] {
        std::thread::sleep(TURN);
        let (started, before) = (Instant::now(), cpu_time()?);
        for batch in loader.by_ref().take(steps) {
            let _held = batch?;
            std::thread::sleep(Duration::from_millis(step));
        }
        let share = (cpu_time()? - before).div_duration_f64(started.elapsed());
        println!("  {step:>4} ms a step: {:.2}% of one core", 100.0 * share);
    }
    Ok(())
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
        against_the_limit(&path, &map, SHAPE, 31)?;
        println!("each order, with 2 workers");
        let order = |order: Order| {
            loader_case(&order.to_string(), &usual().path(path.as_path()).order(order).build())
        };
        let orders = [Order::Global, Order::Sequential, Order::Partitioned, Order::Block];
        compare(11, orders.into_iter().map(order).collect::<Result<_>>()?)?;
    }
    if is_chosen("shapes") {
        for shape in [(8, 128), (4, 32_768), (512, 2048)] {
            against_the_limit(&path, &map, shape, 11)?;
        }
    }
    if is_chosen("types") {
        each_type(folder.path(), &map)?;
    }
    if is_chosen("idle") {
        under_a_slow_trainer(&path)?;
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
        compare(31, cases)?;
    }
    if is_chosen("shards") {
        println!("as many tokens in 1,000 shards");
        let shards = folder.path().join("shards");
        std::fs::create_dir(&shards)?;
        (0..1000).try_for_each(|i| write_tokens(&shards.join(format!("{i}.bin")), TOKENS / 1000, i))?;
        compare(31, vec![one_file()?, loader_case("1,000 shards", &usual().path(shards).build())?])?;
    }
    Ok(())
}
