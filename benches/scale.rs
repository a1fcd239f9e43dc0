//! Start-up time and memory with very large data: `cargo bench --bench scale [start] [packing] [ranks]`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use tokenfeed::{Checkpoint, Layout, Loader, Order, Stream};
use tokenfeed_benches::*;

/// What `work` returns, and the milliseconds that it took.
fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed().as_secs_f64() * 1e3))
}

fn first_batch(mut loader: Loader) -> Result<Loader> {
    loader.next().ok_or("no batch")??;
    Ok(loader)
}

fn start(folder: &Path) -> Result {
    println!("a sparse file of 10^12 tokens, with none of it cached");
    let (path, saved) = (folder.join("sparse.bin"), folder.join("loader.ckpt"));
    File::create(&path)?.set_len(2 * 10u64.pow(12))?;
    let (mut firsts, mut resumes) = (Vec::new(), Vec::new());
    for seed in 0..9 {
        let config = usual().path(path.as_path()).seed(seed).build();
        evict(&path)?;
        let (loader, time) = timed(|| first_batch(Loader::open(&config)?))?;
        firsts.push(time);
        loader.stream().checkpoint(10_000_000)?.save(&saved)?;
        drop(loader);
        evict(&path)?;
        resumes.push(timed(|| first_batch(Loader::resume(&config, &Checkpoint::load(&saved)?)?))?.1);
    }
    for (name, times) in
        [("open, to the first batch", firsts), ("resume at step ten million, to its batch", resumes)]
    {
        println!(
            "  {name}: median {:.2} ms, worst {:.2} ms",
            median(times.clone()),
            times.into_iter().fold(0.0, f64::max)
        );
    }

    let mixture = (1..=100)
        .fold(usual(), |config, i| config.weighted(i.to_string(), path.as_path(), 1.0 / f64::from(i)));
    let (plan, time) = timed(|| Ok(Stream::open(&mixture.max_tokens(10u64.pow(13)).build())?.plan()?))?;
    println!("  open 100 such sources and plan {} tokens: {time:.1} ms", plan.tokens);
    Ok(())
}

fn packing(folder: &Path) -> Result {
    const DOCUMENTS: u64 = 10_000_000;
    // A sparse datatrove file: only its index of document ends is real.
    let (path, mut random, mut end) = (folder.join("documents.ds"), Random(0), 0);
    let mut index = BufWriter::new(File::create(folder.join("documents.ds.index"))?);
    for _ in 0..DOCUMENTS {
        let bound = 64 << random.below(8);
        end += 1 + random.below(bound);
        index.write_all(&end.to_le_bytes())?;
    }
    index.flush()?;
    File::create(&path)?.set_len(2 * end)?;

    println!("best-fit of ten million documents of 1 to 8,192 tokens, at seq_len 2048");
    let config =
        usual().path(path).seq_len(2048).layout(Layout::BestFit).cache_dir(folder.join("cache")).build();
    for name in ["built", "from the cache"] {
        // This resets the peak that `VmHWM` reports.
        std::fs::write("/proc/self/clear_refs", "5")?;
        let before = memory("VmRSS")?;
        let (_, time) = timed(|| Ok(Stream::open(&config)?))?;
        println!(
            "  {name}: {:.2} s, peak {:.1} bytes a document, maps included",
            time / 1e3,
            (memory("VmHWM")? - before) / DOCUMENTS as f64
        );
    }
    println!(
        "  padding {:.4}%",
        100.0 * tokenfeed::report::inspect(&config, false)?.padding.ok_or("unknown")?
    );
    Ok(())
}

fn ranks(folder: &Path) -> Result {
    const RANKS: usize = 4096;
    let data = folder.join("huge");
    std::fs::create_dir(&data)?;
    (0..150).try_for_each(|i| File::create(data.join(format!("{i}.bin")))?.set_len(2 * 10u64.pow(11)))?;
    println!(
        "{RANKS} ranks, each opened on its own, on 150 sparse files of 15 trillion tokens, at [4, 4096]"
    );
    for order in [Order::Global, Order::Block] {
        let mut seen = HashSet::new();
        let mut count = 0;
        let mut stream_ids = HashSet::new();
        let mut times = Vec::new();
        let mut checkpoint_bytes = 0;
        for rank in 0..RANKS {
            let config = usual()
                .path(data.as_path())
                .batch_size(4)
                .seq_len(4096)
                .order(order)
                .world_size(RANKS)
                .rank(rank)
                .build();
            let (stream, time) = timed(|| {
                let stream = Stream::open(&config)?;
                stream.batch(0)?;
                Ok(stream)
            })?;
            times.push(time);
            stream_ids.insert(stream.stream_id());
            checkpoint_bytes = checkpoint_bytes.max(stream.checkpoint(200_000)?.to_bytes().len());
            // All rows of the first step are checked. For later steps, the workers' cursors give the first
            // row.
            let cursors = [1, 1000, 200_000]
                .map(|step| stream.checkpoint(step))
                .into_iter()
                .collect::<tokenfeed::Result<Vec<_>>>()?;
            let later = cursors
                .iter()
                .flat_map(Checkpoint::workers)
                .map(|cursor| (Some(cursor.shard.clone()), Some(cursor.offset)));
            for sample in stream.explain(0)?.into_iter().map(|row| (row.shard, row.offset)).chain(later) {
                count += 1;
                seen.insert(sample);
            }
        }
        let worst = times.iter().copied().fold(0.0, f64::max);
        println!("  {order}: {} distinct of {count} samples, {} stream_id", seen.len(), stream_ids.len());
        println!(
            "    to the first batch: median {:.1} ms, worst {worst:.1} ms; checkpoint {checkpoint_bytes} bytes",
            median(times)
        );
        if seen.len() != count {
            return Err("two ranks share a sample".into());
        }
    }
    Ok(())
}

fn main() -> Result {
    type Part = fn(&Path) -> Result;
    let parts: [(&str, Part); 3] = [("start", start), ("packing", packing), ("ranks", ranks)];
    parts.into_iter().filter(|(name, _)| is_chosen(name)).try_for_each(|(_, part)| part(folder()?.path()))
}
