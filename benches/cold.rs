//! Reading a file that is not in the page cache, and how well each order mixes.
//!
//! `cargo bench --bench cold [disk] [mixing]`.

#![allow(unsafe_code)]

use std::collections::HashSet;
use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::path::Path;
use std::time::Instant;

use tokenfeed::{ConfigBuilder, Io, Loader, Order, Stream};
use tokenfeed_benches::*;

const TOKENS: usize = 1 << 30;
/// How many steps of random rows are measured. They touch under 2% of the file, so that it stays cold.
const RANDOM_STEPS: usize = 500;

/// A case that evicts the file and then times `read`, which returns the tokens it got, start-up included.
fn cold<'a>(name: &str, path: &'a Path, mut read: impl FnMut() -> Result<usize> + 'a) -> Case<'a> {
    let run = move || {
        evict(path)?;
        let started = Instant::now();
        Ok(read()? as f64 / started.elapsed().as_secs_f64())
    };
    (name.to_owned(), Box::new(run))
}

fn loader<'a>(name: &str, path: &'a Path, config: ConfigBuilder, steps: usize) -> Case<'a> {
    let mut config = config.path(path).epochs(1).build();
    cold(name, path, move || {
        config.seed += 1;
        Loader::open(&config)?.take(steps).map(|batch| Ok(batch?.ids_slice().len())).sum()
    })
}

fn disk(folder: &Path) -> Result {
    let path = &folder.join("tokens.bin");
    write_tokens(path, TOKENS, 0)?;
    let (rows, seq_len) = SHAPE;

    println!("{RANDOM_STEPS} steps of random rows from a cold file of 1 Gi u16 tokens");
    let (mut random, mut ids) = (Random(0), vec![0i64; seq_len + 1]);
    let plain_map = cold("a plain loop over a memory map", path, move || {
        // SAFETY: the file is this process's own, and nothing writes to it any more.
        let map = unsafe { memmap2::Mmap::map(&File::open(path)?)? };
        for _ in 0..RANDOM_STEPS * rows {
            let row = &bytemuck::cast_slice::<u8, u16>(&map)
                [random.below((TOKENS / seq_len - 1) as u64) as usize * seq_len..];
            ids.iter_mut().zip(row).for_each(|(id, &token)| *id = token.into());
            black_box(&mut ids);
        }
        Ok(RANDOM_STEPS * rows * seq_len)
    });
    let reads = loader("global, io = read", path, usual().io(Io::Read), RANDOM_STEPS);
    compare(3, vec![plain_map, loader("global", path, usual(), RANDOM_STEPS), reads])?;

    println!("the whole of it");
    let mut buffer = vec![0; 1 << 20];
    let sequential = cold("a sequential read", path, move || {
        let mut file = File::open(path)?;
        while file.read(&mut buffer)? > 0 {}
        Ok(TOKENS)
    });
    let whole = |order: Order| loader(&order.to_string(), path, usual().order(order), usize::MAX);
    compare(3, vec![sequential, whole(Order::Block), whole(Order::Partitioned)])
}

/// How well each order mixes, which does not depend on the machine.
fn mixing(folder: &Path) -> Result {
    (0..256).try_for_each(|i| File::create(folder.join(format!("{i}.bin")))?.set_len(128 << 20))?;
    println!("distinct shards and blocks of 2^20 tokens in a step, from 256 shards of 64 Mi tokens");
    let orders = [Order::Global, Order::Block, Order::Partitioned];
    for (order, world_size) in [1, 8].into_iter().flat_map(|size| orders.map(|order| (order, size))) {
        let open =
            |rank| Stream::open(&usual().path(folder).order(order).world_size(world_size).rank(rank).build());
        let streams = (0..world_size).map(open).collect::<tokenfeed::Result<Vec<_>>>()?;
        let (mut shards, mut blocks) = (0, 0);
        for step in (0..50).map(|i| 997 * i) {
            let rows = streams
                .iter()
                .map(|stream| stream.explain(step))
                .collect::<tokenfeed::Result<Vec<_>>>()?
                .concat();
            shards += rows.iter().map(|row| &row.shard).collect::<HashSet<_>>().len();
            blocks += rows
                .iter()
                .map(|row| (&row.shard, row.offset.map(|offset| offset >> 20)))
                .collect::<HashSet<_>>()
                .len();
        }
        println!(
            "  {order:<12} {world_size} x 32 rows: {:>6.1} shards {:>6.1} blocks",
            shards as f64 / 50.0,
            blocks as f64 / 50.0
        );
    }
    Ok(())
}

fn main() -> Result {
    if is_chosen("disk") {
        disk(folder()?.path())?;
    }
    if is_chosen("mixing") { mixing(folder()?.path()) } else { Ok(()) }
}
