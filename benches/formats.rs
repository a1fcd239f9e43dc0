//! The same tokens through the loader in every format that is read in place, as ratios to raw.
//!
//! `cargo bench -p tokenfeed-benches --bench formats --features arrow`. Name formats after `--` to run
//! only those.

#[cfg(feature = "arrow")]
#[path = "../crates/shard-reader/tests/it/arrow_files.rs"]
mod arrow_files;
#[path = "../crates/shard-reader/tests/it/files.rs"]
mod files;

use std::fs::{self, File};
use std::io::{Read, Write};

use tokenfeed_benches::{EOS, Random, Result, compare, folder, is_chosen, loader_case, usual};

/// With documents of 1 to 2,000 tokens, each shard has about 32 Mi.
const DOCUMENTS: usize = 33_500;
const SHARDS: usize = 4;

fn main() -> Result {
    let mut random = Random(1);
    let mut document = |_| (0..=random.below(2000)).map(|_| random.below(EOS.into()) as u16).collect();
    let shards: Vec<Vec<Vec<u16>>> =
        (0..SHARDS).map(|_| (0..DOCUMENTS).map(&mut document).collect()).collect();

    // A second copy of raw shows how much two equal cases differ.
    let mut formats = vec![("raw", files::raw as files::Writer), ("raw again", files::raw)];
    let in_place = files::ALL.into_iter().filter(|(name, ..)| !["raw", "text", "jsonl"].contains(name));
    formats.extend(in_place.map(|(name, _, write)| (name, write)));
    formats.push(("mds-packed", mds_packed));
    #[cfg(feature = "arrow")]
    formats.push(("arrow", |folder, shards| arrow_files::arrow_in(1000, folder, shards)));
    formats.retain(|(name, _)| name.starts_with("raw") || is_chosen(name));

    let (root, mut copies) = (folder()?, Vec::new());
    for (name, write) in &formats {
        let folder = root.path().join(name);
        fs::create_dir(&folder)?;
        write(&folder, &shards);
        for entry in fs::read_dir(&folder)?.collect::<Vec<_>>() {
            let path = entry?.path();
            let written = File::open(&path)?;
            fs::remove_file(&path)?;
            copies.push((written, File::create(&path)?));
        }
    }
    copy_in_turns(copies)?;
    // Writing back to the disk would take time from the loaders.
    rustix::fs::sync();

    println!("128 Mi u16 tokens in the page cache, global order, [32, 1024] i64");
    for workers in [2, 0] {
        println!("workers = {workers}");
        let case = |(name, _): &(&str, _)| {
            let config =
                usual().path(root.path().join(name)).cache_dir(root.path().join("cache")).workers(workers);
            loader_case(name, &config.build())
        };
        compare(21, formats.iter().map(case).collect::<Result<_>>()?)?;
    }
    Ok(())
}

/// MDS as it is usually written for pretraining: samples of one length.
fn mds_packed(folder: &std::path::Path, shards: &[Vec<Vec<u16>>]) {
    let pack = |documents: &Vec<Vec<u16>>| documents.concat().chunks_exact(2048).map(Vec::from).collect();
    files::mds(folder, &shards.iter().map(pack).collect::<Vec<_>>());
}

/// Gives every file the same mix of memory pages. Otherwise the first ones get the huge pages, which
/// matters more than the format does.
fn copy_in_turns(mut copies: Vec<(File, File)>) -> Result {
    let mut chunk = vec![0; 64 << 10];
    while !copies.is_empty() {
        for at in (0..copies.len()).rev() {
            let (from, to) = &mut copies[at];
            match from.read(&mut chunk)? {
                0 => drop(copies.swap_remove(at)),
                read => to.write_all(&chunk[..read])?,
            }
        }
    }
    Ok(())
}
