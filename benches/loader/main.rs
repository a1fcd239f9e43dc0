//! The loader beside the machine's limit: `cargo bench --bench loader [limit] [shapes] [mixture] [shards]`.

#![allow(unsafe_code)]

mod limit;

use std::fs::File;
use std::path::Path;

use limit::limit;
use memmap2::{Mmap, MmapOptions};
use tokenfeed::{Extra, Loader, Order};
use tokenfeed_benches::*;

const TOKENS: usize = 256 << 20;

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
