//! Decoded shards leave the cache, and are decoded again when they are read.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use shard_reader::internal::{Scratch, Wanted, identify};
use shard_reader::{Source, Store};

use crate::files;
use crate::support::{Random, Site, as_child, gzip, says, visit, warnings_of, wide};

/// The size of each decoded shard in the cache.
fn decoded(site: &Site) -> Vec<u64> {
    let is_decoded = |name: &str| name.starts_with("tokens") || name.starts_with("inflated");
    let entries =
        site.cached().into_iter().filter(|path| is_decoded(path.file_name().unwrap().to_str().unwrap()));
    entries.filter_map(|path| Some(fs::metadata(path).ok()?.len())).collect()
}

/// Text files of 1,000 tokens each, and all their tokens.
fn text_shards(site: &Site, count: usize) -> Vec<u16> {
    let shards: Vec<_> = (0..count).map(|seed| vec![Random(seed as u64).tokens(1000)]).collect();
    files::text(&site.data, &shards);
    shards.concat().concat()
}

#[test]
fn a_new_entry_replaces_the_one_that_it_supersedes_but_not_that_of_other_settings() {
    let mut site = Site::new();
    let path = site.write("a.jsonl", "{\"input_ids\": [1, 2], \"other\": [3]}\n");
    let files = |site: &Site| fs::read_dir(site.root().join("cache")).unwrap().count();
    let (before, count) = (site.open(), files(&site));
    for mode in [0o600, 0o640, 0o644] {
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        assert_eq!((site.tokens(), files(&site)), (vec![1, 2], count));
    }
    site.options.column = Some("other".into());
    assert_eq!((site.tokens(), decoded(&site).len()), (vec![3], 2));
    assert_eq!(visit(&before, 0, 2, &mut Scratch::default()).unwrap(), [1, 2]);
}

#[test]
fn a_later_start_decodes_only_the_shard_that_it_reads() {
    fn masked_jsonl(folder: &Path, shards: &[Vec<Vec<u16>>]) {
        let line = |ids: &Vec<u16>| {
            let mask: Vec<_> = ids.iter().map(|id| id % 2).collect();
            format!("{{\"input_ids\": {ids:?}, \"loss_mask\": {mask:?}}}\n").into_bytes()
        };
        files::each(folder, "s#.jsonl", shards, |documents| documents.iter().flat_map(line).collect());
    }
    fn compressed(write: files::Writer, folder: &Path, shards: &[Vec<Vec<u16>>]) {
        write(folder, shards);
        let _ = fs::remove_file(folder.join("index.json"));
        for path in Vec::from_iter(fs::read_dir(folder).unwrap().map(|file| file.unwrap().path())) {
            fs::write(path.with_added_extension("gz"), gzip(&fs::read(&path).unwrap())).unwrap();
            fs::remove_file(path).unwrap();
        }
    }
    let writers: [files::Writer; _] = [
        files::text,
        masked_jsonl,
        |folder, shards| compressed(files::raw, folder, shards),
        |folder, shards| compressed(files::npy, folder, shards),
        |folder, shards| compressed(files::mds, folder, shards),
        #[cfg(all(feature = "arrow", feature = "parquet"))]
        |folder, shards| {
            files::each(folder, "s#.arrow.gz", shards, |documents| {
                gzip(&crate::arrow_files::stream(&crate::arrow_files::batch(documents), 50))
            })
        },
    ];
    let shards = [1, 2, 3].map(|seed| Random(seed).documents(400));
    let stored = shards.concat().concat();
    for (number, write) in writers.into_iter().enumerate() {
        let mut site = Site::new();
        write(&site.data, &shards);
        site.options.range = "100..".parse().unwrap();
        let start = |site: &Site| {
            let source = site.open();
            let wanted = Wanted { boundaries: true, ..Wanted::default() };
            (
                identify(&source, source.range(), wanted, |part, evidence| (part, evidence)).unwrap().shards,
                source,
            )
        };
        let (identity, _) = start(&site);
        assert_eq!(decoded(&site).len(), 3, "{number}");
        site.store.decoded_cache_size = Some(0);
        site.open();
        site.store.decoded_cache_size = None;

        let (later_identity, source) = start(&site);
        assert_eq!((later_identity, decoded(&site).len()), (identity, 0), "{number}");
        let mut last = [0; 50];
        source.read(source.token_count() - 50, &mut last).unwrap();
        assert_eq!(
            (last.to_vec(), decoded(&site).len()),
            (wide(&stored[stored.len() - 50..]), 1),
            "{number}"
        );
    }
}

#[test]
fn the_bound_is_kept_by_evicting_what_was_used_least_recently() {
    let mut site = Site::new();
    let stored = text_shards(&site, 10);
    site.store.decoded_cache_size = Some(7000);
    let store = site.store();
    let source = Source::open(&site.options, &store).unwrap();
    let read = |shard: usize| {
        let tokens = visit(&source, 1000 * shard as u64, 1000, &mut Scratch::default()).unwrap();
        assert!(tokens == stored[1000 * shard..][..1000]);
        // Three entries fit, and no evicted one is held open.
        assert!(decoded(&site).len() <= 3 && store.open_shards() <= 3);
        // File times advance in ticks.
        std::thread::sleep(Duration::from_millis(15));
    };
    (0..10).for_each(read);
    let kept = site.cached();
    [8, 7, 9].into_iter().for_each(read);
    assert_eq!((site.cached(), warnings_of(&store).len()), (kept, 0));

    (0..30).for_each(|turn| read(turn % 10));
    assert!(matches!(&warnings_of(&store)[..], [only] if only.starts_with("decoded-cache-too-small")));
}

#[test]
fn processes_that_evict_each_other_s_shards_all_read_the_stored_tokens() {
    if let Some((_, options, mut store)) = as_child() {
        store.decoded_cache_size = Some(5000);
        let source = Source::open(&options, &Store::new(&store).unwrap()).unwrap();
        let stored: Vec<_> = (0..8).flat_map(|seed| Random(seed).tokens(1000)).collect();
        let read = |seed| {
            let mut random = Random(seed + u64::from(std::process::id()));
            for start in (0..150).map(|_| random.below(7900)) {
                assert!(
                    visit(&source, start as u64, 100, &mut Scratch::default()).unwrap()
                        == stored[start..][..100]
                );
            }
        };
        return std::thread::scope(|scope| (0..2).for_each(|seed| _ = scope.spawn(move || read(seed))));
    }
    let site = Site::new();
    text_shards(&site, 8);
    let test = "eviction::processes_that_evict_each_other_s_shards_all_read_the_stored_tokens";
    for mut child in Vec::from_iter((0..4).map(|_| site.child(test).spawn().unwrap())) {
        assert!(child.wait().unwrap().success());
    }
    assert!(decoded(&site).iter().sum::<u64>() <= 5000);
}

#[test]
fn a_file_that_changed_after_its_copy_was_evicted_is_not_decoded_in_its_place() {
    for restores_time in [false, true] {
        let mut site = Site::new();
        site.store.decoded_cache_size = Some(0);
        let path = site.write("a.txt", "1 2 3");
        let (source, modified) = (site.open(), fs::metadata(&path).unwrap().modified().unwrap());
        site.write("a.txt", "1 9 3");
        if restores_time {
            fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
        }
        says(visit(&source, 0, 3, &mut Scratch::default()), &["a.txt", "was modified"]);
        assert_eq!(site.tokens(), [1, 9, 3]);
    }
}

#[test]
fn a_wait_for_another_process_s_lock_can_be_cancelled() {
    let mut site = Site::new();
    site.store.decoded_cache_size = Some(0);
    site.write("a.txt", "1 2 3");
    let source = site.open();
    let mut files = fs::read_dir(site.root().join("cache")).unwrap().map(|file| file.unwrap().path());
    let lock = fs::File::open(files.find(|path| path.extension().is_some_and(|end| end == "lock")).unwrap())
        .unwrap();
    lock.lock().unwrap();

    let cancel = Arc::new(AtomicBool::new(false));
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| visit(&source, 0, 3, &mut Scratch::with_cancel(cancel.clone())));
        std::thread::sleep(Duration::from_millis(50));
        assert!(!reader.is_finished());
        cancel.store(true, Relaxed);
        says(reader.join().unwrap(), &["cancelled"]);
    });
    lock.unlock().unwrap();
    assert_eq!(visit(&source, 0, 3, &mut Scratch::default()).unwrap(), [1, 2, 3]);
}
