//! Start-up time and memory with very large data: `cargo bench --bench scale [start] [packing] [ranks]`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use tokenfeed::{Checkpoint, Config, Layout, Loader, Order, Stream};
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

/// Writes a sparse file of `u16` tokens. It has real ones where the fingerprint samples it, because zeros look
/// like padding, for which the sample is widened.
fn write_sparse(path: &Path, tokens: u64) -> Result {
    const RUN: u64 = 1024;
    let (file, mut random) = (File::create(path)?, Random(tokens));
    for start in [0, (tokens - RUN) / 2, tokens - RUN] {
        let run: Vec<_> = (0..RUN).map(|_| random.below(EOS.into()) as u16).collect();
        file.write_all_at(bytemuck::cast_slice(&run), 2 * start)?;
    }
    Ok(file.sync_all()?)
}

fn start(folder: &Path) -> Result {
    println!("a sparse file of 10^12 tokens, with none of it cached");
    let (path, saved) = (folder.join("sparse.bin"), folder.join("loader.ckpt"));
    write_sparse(&path, 10u64.pow(12))?;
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

/// Writes a sparse datatrove file, of which only the index of document ends is real.
fn write_documents(path: &Path, count: u64) -> Result {
    let (mut random, mut end) = (Random(0), 0);
    let mut index = BufWriter::new(File::create(path.with_extension("ds.index"))?);
    for _ in 0..count {
        let bound = 64 << random.below(8);
        end += 1 + random.below(bound);
        index.write_all(&end.to_le_bytes())?;
    }
    index.into_inner()?.sync_all()?;
    write_sparse(path, end)
}

/// The milliseconds from opening to the first batch, and by how many MiB opening raised the resident
/// memory at most.
fn start_cost(config: &Config) -> Result<[f64; 2]> {
    // This resets the peak that `VmHWM` reports.
    std::fs::write("/proc/self/clear_refs", "5")?;
    let before = memory("VmRSS")?;
    let (stream, opening) = timed(|| Ok(Stream::open(config)?))?;
    let peak = (memory("VmHWM")? - before) / f64::from(1 << 20);
    Ok([opening + timed(|| Ok(stream.batch(0)?))?.1, peak])
}

fn packing(folder: &Path) -> Result {
    println!("best-fit of documents of 1 to 8,192 tokens at seq_len 2048, from opening to the first batch");
    println!("  documents   first start, s   its peak, MiB   later starts, ms   (peaks include maps)");
    let show = |documents: f64, [first, peak, later]: [f64; 3], note: &str| {
        println!("  {documents:<9e} {:>16.2} {peak:>15.1} {later:>18.1}   {note}", first / 1e3);
    };
    // A smaller corpus does not fill the buffers of fixed size, whose growth would be taken for that of the index.
    let [small, middle, large] = [1e7, 3e7, 1e8];
    let mut rows = Vec::new();
    for documents in [small, middle, large] {
        let path = folder.join(format!("{documents}.ds"));
        write_documents(&path, documents as u64)?;
        let config = usual().path(path).seq_len(2048).layout(Layout::BestFit).cache_dir(folder.join("cache"));
        let [first, peak] = start_cost(&config.clone().build())?;
        let later = (1..=9).map(|seed| Ok(start_cost(&config.clone().seed(seed).build())?[0]));
        rows.push([first, peak, median(later.collect::<Result<Vec<_>>>()?)]);
        show(documents, rows[rows.len() - 1], "");
    }
    // The line through the smallest size and the largest. The middle size shows how straight it is.
    let on_line = |documents: f64| {
        let beyond = (documents - small) / (large - small);
        [0, 1, 2].map(|figure| rows[0][figure] + (rows[2][figure] - rows[0][figure]).max(0.0) * beyond)
    };
    show(middle, on_line(middle), "on the line through the smallest size and the largest");
    show(1e10, on_line(1e10), "on that line");
    Ok(())
}

fn ranks(folder: &Path) -> Result {
    const RANKS: usize = 4096;
    let data = folder.join("huge");
    std::fs::create_dir(&data)?;
    (0..150).try_for_each(|i| write_sparse(&data.join(format!("{i}.bin")), 10u64.pow(11)))?;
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
