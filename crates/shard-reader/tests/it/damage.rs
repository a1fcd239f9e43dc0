//! No truncation or changed byte makes a parser panic, hang or allocate much.

use std::fs;

use shard_reader::internal::{Documents, Scratch, fingerprints};
use shard_reader::{Io, Result, Source, verify};

use crate::formats::writers;
use crate::support::{Random, Site, largest_allocation, mask, tokens};

/// The files are a few kilobytes, and the parsers' own buffers are at most this.
const LARGEST: usize = 1 << 20;

fn read_everything(source: &Source) -> Result<()> {
    let count = source.token_count();
    // Each goes on whether or not another fails.
    let results = [
        tokens(source).map(drop),
        mask(source).map(drop),
        fingerprints(source, count / 3..count).map(drop),
        Documents::of(source).map(Documents::ends).transpose().map(drop),
        (0..count).step_by(97).try_for_each(|start| {
            let Some(documents) = Documents::of(source) else { return Ok(()) };
            documents.indexed_starts(start..start + 50, &mut Vec::new(), &mut Scratch::default())
        }),
    ];
    results.into_iter().collect()
}

fn damage(whole: &[u8], random: &mut Random) -> Vec<u8> {
    let mut bytes = whole.to_vec();
    if random.below(5) == 0 {
        bytes.truncate(random.below(whole.len()));
        return bytes;
    }
    for _ in 0..=random.below(3) {
        // Headers and footers are where lengths lie.
        let near = random.below(whole.len().min(160));
        let at = [near, whole.len() - 1 - near, random.below(whole.len())][random.below(3)];
        match random.below(4) {
            0 => bytes[at] ^= 1 << random.below(8),
            1 => bytes[at] = b"0123456789,-{}[]\"'\n"[random.below(19)],
            2 => bytes[at] = random.below(256) as u8,
            _ => bytes[at..whole.len().min(at + 1 + random.below(8))].fill([0, 0x7f, 0xff][random.below(3)]),
        }
    }
    bytes
}

/// `DAMAGE_ROUNDS` makes the search longer.
#[test]
fn damaged_files_give_an_error_or_tokens_but_never_a_panic_or_a_large_allocation() {
    let rounds = std::env::var("DAMAGE_ROUNDS").map_or(120, |rounds| rounds.parse().unwrap());
    // Parquet's parser is its library's.
    let ours = writers().into_iter().filter(|(name, ..)| *name != "parquet");
    std::thread::scope(|scope| {
        for (seed, (name, _, write)) in (0..).zip(ours) {
            scope.spawn(move || {
                let (mut site, mut random) = (Site::new(), Random(seed));
                write(&site.data, &[random.documents(40)]);
                let mut paths: Vec<_> =
                    fs::read_dir(&site.data).unwrap().map(|entry| entry.unwrap().path()).collect();
                paths.sort();
                let mut refused = 0;
                for round in 0..rounds {
                    let path = &paths[round % paths.len()];
                    let whole = fs::read(path).unwrap();
                    fs::write(path, damage(&whole, &mut random)).unwrap();
                    site.store.io = [Io::Mmap, Io::Read][random.below(2)];
                    let largest = largest_allocation(|| {
                        let read = site.try_open().and_then(|source| read_everything(&source));
                        let report = verify(&site.options, &site.store(), None);
                        if let Err(error) = read {
                            assert!(
                                error.to_string().contains(site.data.to_str().unwrap()),
                                "{name}: {error}"
                            );
                            assert!(
                                !report.is_ok_and(|report| report.problems.is_empty()),
                                "verify missed {error}"
                            );
                            refused += 1;
                        }
                    });
                    assert!(largest <= LARGEST, "{name}, round {round}: allocated {largest} bytes");
                    fs::write(path, whole).unwrap();
                }
                assert!(refused > 0, "{name}: no damage was noticed");
            });
        }
    });
}
