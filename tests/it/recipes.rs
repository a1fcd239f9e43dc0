//! Mixtures and packing with many sources and documents.

use std::path::Path;

use tokenfeed::{Config, Extra, Layout, Loader, Stream, Tail};

use crate::support::{Random, first_ids, small, take, with};

fn mixture(weights: &[f64]) -> Config {
    let source = |i: usize| (0..41).map(|token| (100 * i + token) as u32).collect::<Vec<_>>();
    weights
        .iter()
        .enumerate()
        .fold(small(), |config, (i, &weight)| config.weighted(format!("s{i:04}"), source(i), weight))
        .build()
}

#[test]
fn each_of_1000_sources_stays_within_4_of_its_share_even_past_a_trillion() {
    let weights: Vec<_> = (0..1000).map(|i| 10f64.powf(-8.0 * f64::from(i) / 999.0)).collect();
    let total: f64 = weights.iter().sum();
    let stream = Stream::open(&with(&mixture(&weights), "batch_size=1 workers=0")).unwrap();
    let random = &mut Random::new(0);
    let far: Vec<_> = (0..300).map(|i| random.between(0, 10usize.pow(3 + i % 11)) as u64).collect();
    for position in (0..150).chain(far).chain((0..50).map(|i| 10u64.pow(12) + i)) {
        for (source, weight) in stream.checkpoint(position).unwrap().sources().zip(&weights) {
            assert!(
                (source.position as f64 - position as f64 * weight / total).abs() < 4.0,
                "{} at {position}",
                source.name
            );
        }
    }
    // Those counts are of what is really delivered.
    let count = |position| {
        stream.checkpoint(position).unwrap().sources().map(|source| source.position).collect::<Vec<_>>()
    };
    let (mut counts, mut loader) = (count(10u64.pow(12)), Loader::from_stream(stream.clone()).unwrap());
    loader.seek(10u64.pow(12)).unwrap();
    first_ids(&mut loader, 2000).iter().for_each(|id| counts[*id as usize / 100] += 1);
    assert_eq!(counts, count(10u64.pow(12) + 2000));
}

#[test]
fn no_rank_locks_onto_one_source() {
    for weights in
        [&[1.0, 1.0][..], &[3.0, 1.0], &[0.7, 0.3], &[0.6, 0.4], &[1.0, 1.0, 1.0, 1.0], &[4.0, 2.0, 1.0, 1.0]]
    {
        let ids = first_ids(&mut Loader::open(&with(&mixture(weights), "batch_size=100")).unwrap(), 200);
        // With one row a rank, rank r has the positions r, r + world_size, and so on.
        for (world_size, rank) in
            [2, 4, 5, 8, 10].into_iter().flat_map(|size| (0..size).map(move |rank| (size, rank)))
        {
            let own: Vec<_> = ids.iter().skip(rank).step_by(world_size).collect();
            for (source, weight) in (0..).zip(weights) {
                let share = own.iter().filter(|&&id| id / 100 == source).count() as f64 / own.len() as f64;
                assert!(
                    (share - weight / weights.iter().sum::<f64>()).abs() < 0.08,
                    "{weights:?}: rank {rank} of {world_size}"
                );
            }
        }
    }
}

#[test]
fn adding_a_source_leaves_the_others_own_orders() {
    let of_first = |weights| {
        let ids = first_ids(&mut Loader::open(&mixture(weights)).unwrap(), 100);
        ids.into_iter().filter(|&id| id < 100).take(35).collect::<Vec<_>>()
    };
    assert_eq!(of_first(&[1.0]), of_first(&[1.0, 2.0]));
    assert_eq!(of_first(&[1.0]), of_first(&[1.0, 2.0, 0.5]));
}

/// Documents of the given lengths. A token is its own offset plus one, and each document ends with 0.
fn documents(lengths: impl Iterator<Item = usize>) -> Vec<u32> {
    let mut tokens = Vec::new();
    for len in lengths {
        tokens.extend(tokens.len() as u32 + 1..(tokens.len() + len) as u32);
        tokens.push(0);
    }
    tokens
}

fn file_sizes(folder: &Path, sizes: &mut Vec<usize>) {
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            file_sizes(&entry.path(), sizes);
        } else if entry.path().extension().is_some_and(|extension| extension == "rs") {
            // Each item of a source file is a document.
            let text = std::fs::read_to_string(entry.path()).unwrap();
            sizes.extend(text.split_inclusive("\n}\n").map(|item| item.len() + 1));
        }
    }
}

#[test]
fn best_fit_delivers_every_token_once_cuts_no_document_that_fits_and_pads_under_one_percent() {
    let mut lengths = Vec::new();
    file_sizes(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates"), &mut lengths);
    let tokens = documents(lengths.iter().copied());
    let config = small()
        .path(tokens.clone())
        .layout(Layout::BestFit)
        .eos_id(0)
        .seq_len(2048)
        .epochs(1)
        .tail(Tail::Pad);
    let rows = take(
        &mut Loader::open(&config.batch_size(1).extras([Extra::SegmentIds]).build()).unwrap(),
        usize::MAX,
    );
    assert!((tokens.len() as f64) / (rows.len() * 2048) as f64 > 0.99);

    let (mut delivered, mut pieces) = (Vec::new(), Vec::new());
    for row in &rows {
        let slots: Vec<_> =
            row.segment_ids.iter().zip(&row.ids).filter(|(segment, _)| **segment > 0).collect();
        pieces.extend(slots.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len));
        delivered.extend(slots.iter().map(|(_, id)| **id as u32));
    }
    let sorted = |mut values: Vec<u32>| {
        values.sort();
        values
    };
    assert!(sorted(delivered) == sorted(tokens));
    let expected =
        lengths.iter().flat_map(|&len| (0..len).step_by(2048).map(move |at| (len - at).min(2048) as u32));
    assert_eq!(sorted(pieces.iter().map(|&len| len as u32).collect()), sorted(expected.collect()));
}

#[test]
fn a_cached_index_is_shared_by_ranks_and_rebuilt_when_damaged_or_stale() {
    let folder = tempfile::tempdir().unwrap();
    let (path, cache) = (folder.path().join("tokens.bin"), folder.path().join("cache"));
    let write = |seed| {
        let random = &mut Random::new(seed);
        let tokens = documents((0..70_000).map(|_| random.between(2, 9)));
        std::fs::write(&path, bytemuck::cast_slice(&tokens)).unwrap();
        tokens
    };
    let base = small().layout(Layout::BestFit).eos_id(0).seq_len(8).dtype(tokenfeed::Dtype::U32);
    let config = base.clone().path(path.clone()).cache_dir(&cache).build();
    let start = |config: &Config| take(&mut Loader::open(config).unwrap(), 200);

    write(1);
    let ranks = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| start(&config))).map(|rank| rank.join().unwrap())
    });
    assert!(ranks.iter().all(|rank| *rank == ranks[0]));

    let (mut folders, mut damaged) = (vec![cache.clone()], 0);
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            match std::fs::read(&path) {
                Ok(mut bytes) if bytes.len() > 500_000 => {
                    bytes[1000..400_000].fill(0);
                    std::fs::write(&path, bytes).unwrap();
                    damaged += 1;
                }
                _ => folders.extend(path.is_dir().then_some(path)),
            }
        }
    }
    assert!(damaged > 0);
    assert_eq!(start(&config), ranks[0]);

    let fresh = base.path(write(2)).cache_dir(folder.path().join("empty")).build();
    assert_eq!(start(&config), start(&fresh));
}
