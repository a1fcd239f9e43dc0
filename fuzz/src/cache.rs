//! Reads through a cache entry that has been changed and given a valid checksum.
//!
//! Most kinds of entry are made only for large files. So the files are fixed, and an input is a byte that
//! picks them, a byte of words to cut from the entry's end, and patches to the entry.

use std::path::{Path, PathBuf};

use shard_reader::{Dtype, Io, Source};
use tokenfeed::{Config, Layout, Order, Stream};
use xxhash_rust::xxh3::xxh3_64;

use crate::files::{self, bytes, mds_array, mds_sample};
use crate::shard_seeds::documents;
use crate::{Target, arrow_seeds, folder, shards};

/// An `i16` that numbers a word, from the end if it is negative, and a `u64` to add to that.
const PATCH: usize = 10;
/// The length, key, magic number and checksum.
const TRAILER: usize = 40;

/// Reads the data in a folder, and says whether it could.
type Read = fn(&Path) -> bool;

struct Cached {
    data: PathBuf,
    read: Read,
    name: String,
    entry: Vec<u8>,
}

fn cached(kind: &str, read: Read, make: impl FnOnce(&Path)) -> Cached {
    let (data, cache) = (folder::empty(kind), folder::empty("cache"));
    make(&data);
    assert!(read(&data), "{kind}");
    let is_entry = |name: &str| name.starts_with(kind) && !name.contains('.');
    let (name, entry) = folder::read(&cache).into_iter().find(|(name, _)| is_entry(name)).expect(kind);
    Cached { data, read, name, entry }
}

fn open(data: &Path) -> shard_reader::Result<Source> {
    let mut options = folder::source(data);
    options.default_dtype = Some(Dtype::U16);
    Source::open(&options, &folder::store(Io::Mmap, None))
}

fn read_all(data: &Path) -> bool {
    open(data).is_ok_and(|source| match source.token_count() {
        ..100_000 => shards::read_all(&source).is_ok(),
        // The files are large enough for that to be possible.
        count => source.read(count - 5, &mut [0; 5]).is_ok(),
    })
}

fn read_batches(data: &Path, layout: Layout, seq_len: usize) -> bool {
    let config = Config::builder().path(data).layout(layout).seq_len(seq_len).batch_size(64).epochs(1);
    let config =
        config.order(Order::Sequential).tail(tokenfeed::Tail::Pad).cache_dir(folder::at("cache")).build();
    Stream::open(&config).is_ok_and(|stream| {
        let last = stream.steps().unwrap() - 1;
        [0, last].into_iter().all(|step| stream.batch(step).is_ok() && stream.explain(step).is_ok())
    })
}

pub fn target() -> Target {
    let all = [
        cached("tokens", read_all, |data| {
            folder::write(
                data,
                "s.jsonl",
                "{\"input_ids\": [1, 2, 3, 4], \"labels\": [1, 2, 3, -100]}\n".repeat(4),
            )
        }),
        cached("mds", read_all, |data| {
            let columns = r#""column_names":["a","b"],"column_encodings":["str","ndarray:uint16"],"column_sizes":[null,null]"#;
            let sample = |ids: &[u16]| mds_sample(&[vec![b'x'; 1 << 17], mds_array(ids.len(), &bytes(ids))]);
            files::mds_with(data, &[documents(9)], columns, sample);
        }),
        cached("arrow", read_all, |data| folder::write(data, "s.arrow", arrow_seeds::padded(64 << 20))),
        cached("dolma", read_all, |data| {
            folder::write(data, "s.npy", bytes(&documents(2).concat()));
            folder::write(data, "s.csv.gz", format!("0,3,{}\n3,3\n3,9\n", "x".repeat(256 << 10)));
        }),
        cached(
            "documents",
            |data| read_batches(data, Layout::Documents, 16),
            |data| files::datatrove(data, &[[documents(9), vec![vec![1; 4 << 20]], documents(9)].concat()]),
        ),
        cached(
            "packing",
            |data| read_batches(data, Layout::BestFit, 4),
            |data| files::datatrove(data, &[[documents(20), vec![vec![]; 1 << 16], documents(20)].concat()]),
        ),
    ];
    Target {
        seeds: (0..all.len() as u8).map(|number| [&[number, 0][..], &[0; 2 * PATCH]].concat()).collect(),
        run: Box::new(move |input| match input {
            [number, cut, patches @ ..] => run(&all[*number as usize % all.len()], *cut, patches),
            _ => false,
        }),
    }
}

fn run(cached: &Cached, cut: u8, patches: &[u8]) -> bool {
    let (content, trailer) = cached.entry.split_at(cached.entry.len() - TRAILER);
    let mut content = content[..content.len().saturating_sub(8 * usize::from(cut))].to_vec();
    let words = content.as_chunks_mut::<8>().0;
    for [low, high, change @ ..] in patches.as_chunks::<PATCH>().0 {
        if let Some(at) =
            isize::from(i16::from_le_bytes([*low, *high])).checked_rem_euclid(words.len() as isize)
        {
            let word = &mut words[at as usize];
            *word = u64::from_le_bytes(*word).wrapping_add(u64::from_le_bytes(*change)).to_le_bytes();
        }
    }
    let (len, checksum) = ((content.len() as u64).to_le_bytes(), xxh3_64(&content).to_le_bytes());
    folder::write(
        &folder::empty("cache"),
        &cached.name,
        [&content, &len[..], &trailer[8..32], &checksum].concat(),
    );
    (cached.read)(&cached.data)
}
