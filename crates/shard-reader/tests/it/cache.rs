//! The cache is shared safely, and never stale.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use shard_reader::internal::{CacheKind, EntryName, Scratch};
use shard_reader::{Io, Result, Source, Store, Warning};
use xxhash_rust::xxh3::xxh3_64;

use crate::files;
use crate::support::{Random, Site, as_child, ends, says, tokens, visit, wide};

/// The one array that these tests keep in the cache. `build` is called if it is not there.
fn array(store: &Store, mut build: impl FnMut() -> Result<Vec<u64>>) -> Result<Vec<u64>> {
    let name = EntryName::new(CacheKind::Ones, "test", (), 7);
    Ok(store.cached_array(Some(&name), |_| true, |out| out.write(&build()?))?.to_vec())
}

#[test]
fn an_edited_file_is_decoded_again_even_with_its_size_and_time_restored() {
    let site = Site::new();
    let path = site.write("a.txt", "0 0 0");
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    for token in 1..10 {
        site.write("a.txt", format!("1 {token} 3"));
        fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
        assert_eq!(site.tokens(), [1, token, 3]);
    }
    assert_eq!(fs::read_dir(&site.data).unwrap().count(), 1, "nothing is written beside the data");
}

#[test]
fn a_sound_entry_is_reused_and_a_damaged_one_rebuilt() {
    // The second size is past the one from which an unchanged entry is not checksummed again.
    for len in [10, 600_000] {
        let (site, mut builds) = (Site::new(), 0);
        let words: Vec<u64> = (0..len).collect();
        let mut load = || {
            let build = || Ok(words.clone()).inspect(|_| builds += 1);
            assert!(array(&site.store(), build).unwrap() == words);
            builds
        };
        assert_eq!(load(), 1);
        std::thread::sleep(Duration::from_millis(30));
        assert_eq!((load(), load()), (1, 1));
        let entry = site.cached().remove(0);
        let whole = fs::read(&entry).unwrap();
        let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
        let damaged =
            [flipped(9), flipped(whole.len() - 1), flipped(whole.len() - 40), whole[8..].into(), Vec::new()];
        for (builds, bytes) in (2..).zip(damaged) {
            fs::write(&entry, bytes).unwrap();
            std::thread::sleep(Duration::from_millis(30));
            assert_eq!(load(), builds);
        }
    }
}

#[test]
fn eight_processes_that_start_together_build_once_and_agree() {
    let shards = [500, 900, 3].map(|count| Random(4).documents(count));
    if let Some((root, options, store)) = as_child() {
        let store = Store::new(&store).unwrap();
        assert_eq!(
            tokens(&Source::open(&options, &store).unwrap()).unwrap(),
            wide(&shards.concat().concat())
        );
        let build = || {
            fs::File::options()
                .create(true)
                .append(true)
                .open(root.join("builds"))
                .unwrap()
                .write_all(b".")
                .unwrap();
            std::thread::sleep(Duration::from_millis(200));
            Ok(vec![1, 2, 3])
        };
        return assert_eq!(array(&store, build).unwrap(), [1, 2, 3]);
    }
    let site = Site::new();
    files::jsonl(&site.data, &shards);
    let start =
        |_| site.child("cache::eight_processes_that_start_together_build_once_and_agree").spawn().unwrap();
    for mut child in (0..8).map(start).collect::<Vec<_>>() {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(fs::read(site.root().join("builds")).unwrap(), b".");
    assert_eq!(site.cached().len(), 4);
}

#[test]
fn a_process_killed_while_it_decodes_leaves_nothing_that_is_trusted_or_blocks_others() {
    if let Some((_, options, store)) = as_child() {
        Source::open(&options, &Store::new(&store).unwrap()).unwrap();
        return;
    }
    let site = Site::new();
    site.write("a.txt", "1 2 3 4\n".repeat(1 << 19));
    let partial = || {
        let entries = fs::read_dir(site.root().join("cache")).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.path().extension().is_some_and(|end| end == "partial"))
            .any(|entry| entry.metadata().is_ok_and(|file| file.size() > 0))
    };
    // The child may finish before the kill lands.
    for _ in 0..50 {
        let mut child = site
            .child("cache::a_process_killed_while_it_decodes_leaves_nothing_that_is_trusted_or_blocks_others")
            .spawn()
            .unwrap();
        while !partial() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        child.kill().unwrap();
        child.wait().unwrap();
        if partial() {
            break;
        }
        fs::remove_dir_all(site.root().join("cache")).unwrap();
    }
    assert!(partial() && site.cached().is_empty());
    assert!(site.tokens() == [1, 2, 3, 4].repeat(1 << 19));
    assert!(!partial());
}

/// The files in the cache whose names end so.
fn files_ending(site: &Site, end: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(site.root().join("cache")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == end)).collect()
}

#[test]
fn a_builder_that_is_overtaken_uses_the_other_s_entry_and_leaves_it_in_place() {
    for is_damaged in [false, true] {
        let site = Site::new();
        let load = |build: &mut dyn FnMut()| {
            let build = || Ok(vec![1, 2, 3]).inspect(|_| build());
            assert_eq!(array(&site.store(), build).unwrap(), [1, 2, 3]);
        };
        if is_damaged {
            load(&mut || {});
            fs::write(&site.cached()[0], [0; 64]).unwrap();
        }
        let (inode, mut first) = (|| fs::metadata(&site.cached()[0]).unwrap().ino(), 0);
        load(&mut || {
            // A lock on a deleted file excludes nobody.
            fs::remove_file(&files_ending(&site, "lock")[0]).unwrap();
            load(&mut || assert_eq!(files_ending(&site, "partial").len(), 2));
            first = inode();
        });
        assert_eq!((inode(), files_ending(&site, "partial").len()), (first, 0));
    }
}

#[test]
fn what_a_killed_builder_left_long_ago_is_removed_before_the_next_one_needs_the_space() {
    let build = |store: Store, build: &dyn Fn()| array(&store, || Ok(vec![1]).inspect(|_| build())).unwrap();
    if let Some((_, _, store)) = as_child() {
        build(Store::new(&store).unwrap(), &|| std::process::exit(9));
    }
    let site = Site::new();
    let test = "cache::what_a_killed_builder_left_long_ago_is_removed_before_the_next_one_needs_the_space";
    (0..3).for_each(|_| assert_eq!(site.child(test).status().unwrap().code(), Some(9)));
    let left = files_ending(&site, "partial");
    // One is old, one is recent, and one may belong to a builder that has nothing to write yet.
    for (path, (bytes, hours)) in left.iter().zip([("x", 1), ("x", 0), ("", 1)]) {
        let mut file = fs::File::create(path).unwrap();
        file.write_all(bytes.as_bytes()).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_hours(hours)).unwrap();
    }
    build(site.store(), &|| assert!(left.iter().map(|path| path.exists()).eq([false, true, true])));
    assert!(files_ending(&site, "partial").is_empty());
}

#[test]
fn an_entry_that_is_replaced_by_an_equal_one_or_by_a_damaged_one_is_read_on() {
    for (io, is_open) in [(Io::Read, true), (Io::Read, false), (Io::Mmap, true), (Io::Mmap, false)] {
        let mut site = Site::new();
        site.store.io = io;
        site.write("a.txt", "1 2 3");
        let (source, unread) = (site.open(), site.open());
        let read = |source| visit(source, 0, 3, &mut Scratch::default());
        if is_open {
            assert_eq!(read(&source).unwrap(), [1, 2, 3]);
        }
        let entry = site.cached().remove(0);
        fs::rename(site.write("copy", fs::read(&entry).unwrap()), &entry).unwrap();
        assert_eq!(read(&source).unwrap(), [1, 2, 3]);

        let damaged = [&[9], &fs::read(&entry).unwrap()[1..]].concat();
        fs::rename(site.write("copy", damaged), &entry).unwrap();
        assert_eq!(read(&unread).unwrap(), [1, 2, 3]);
    }
}

#[test]
fn a_damaged_entry_gets_a_warning() {
    let site = Site::new();
    site.write("a.txt", "1 2");
    site.open();
    fs::write(&site.cached()[0], [0; 64]).unwrap();
    let store = site.store();
    assert_eq!(tokens(&Source::open(&site.options, &store).unwrap()).unwrap(), [1, 2]);
    assert_eq!(Vec::from_iter(store.warnings.given(0).iter().map(Warning::kind)), ["cache-damaged"]);
}

#[test]
fn the_default_cache_is_in_the_user_s_cache_folder() {
    if let Some((_, options, _)) = as_child() {
        Source::open(&options, &Store::new(&Default::default()).unwrap()).unwrap();
        return;
    }
    let site = Site::new();
    site.write("a.txt", "1 2");
    for (xdg, expected) in [(site.root().join("xdg"), "xdg/tokenfeed"), ("".into(), "home/.cache/tokenfeed")]
    {
        let mut child = site.child("cache::the_default_cache_is_in_the_user_s_cache_folder");
        assert!(
            child
                .env("XDG_CACHE_HOME", xdg)
                .env("HOME", site.root().join("home"))
                .status()
                .unwrap()
                .success()
        );
        assert!(site.root().join(expected).is_dir());
    }
}

#[test]
fn a_cache_that_cannot_be_written_matters_only_when_it_is_needed() {
    let mut site = Site::new();
    site.store.cache_dir = Some(site.write("a.bin", [1, 0]).join("below a file"));
    assert_eq!(site.tokens(), [1]);
    site.write("b.txt", "1 2");
    site.pick("b.txt").refuses(&["below a file", "cache_dir"]);
    says(array(&site.store(), || Ok(vec![1])), &["cache_dir"]);
}

/// Changes words at both ends of the entry of this kind, and repairs its checksum. Each time the entry must
/// be built again.
fn rebuilds_what_cannot_be_right(site: &Site, kind: &str, words: &[isize]) {
    let read = || {
        let source = site.open();
        let mut last = [0; 5];
        source.read(source.token_count() - 5, &mut last).unwrap();
        (last, ends(&source))
    };
    let expected = read();
    let is_wanted = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(kind);
    let entry = site.cached().into_iter().find(is_wanted).unwrap();
    let whole = fs::read(&entry).unwrap();
    let (content, trailer) = whole.split_at(whole.len() - 40);
    let changed = words.iter().map(|word| {
        let mut content = content.to_vec();
        let at = (8 * word).rem_euclid(content.len() as isize) as usize;
        content[at..at + 8].fill(0xfe);
        content
    });
    for content in changed.chain([content[..content.len() - 8].into(), content[..8].into()]) {
        let (len, checksum) = (content.len().to_le_bytes(), xxh3_64(&content).to_le_bytes());
        fs::write(&entry, [&content, &len[..], &trailer[8..32], &checksum].concat()).unwrap();
        assert_eq!(read(), expected);
        assert!(fs::read(&entry).unwrap() == whole, "{kind} was not rebuilt");
    }
}

#[test]
fn an_entry_that_cannot_be_right_is_rebuilt_though_its_checksum_holds() {
    fn dolma(folder: &Path, shards: &[Vec<Vec<u16>>]) {
        files::each(folder, "s#.npy", shards, |documents| files::bytes(&documents.concat()));
        fs::write(folder.join("s0.csv.gz"), format!("0,2,{}\n2,8\n", "x".repeat(256 << 10))).unwrap();
    }
    #[cfg(all(feature = "arrow", feature = "parquet"))]
    fn arrow(folder: &Path, shards: &[Vec<Vec<u16>>]) {
        let ids = crate::arrow_files::batch(&shards[0]).column(1).clone();
        let text = std::sync::Arc::new(arrow_array::StringArray::from(vec!["x".repeat(22 << 20); 3]));
        let table =
            arrow_array::RecordBatch::try_from_iter([("text", text as _), ("input_ids", ids)]).unwrap();
        fs::write(folder.join("s.arrow"), crate::arrow_files::stream(&table, 3)).unwrap();
    }
    let large = |tokens| [vec![vec![1, 2], vec![3; tokens], vec![4, 5, 6]]];
    let cases: [(&str, files::Writer, usize, &[isize]); _] = [
        ("tokens", files::jsonl, 3, &[-5, -4, -3, -2, -1]),
        ("mds", files::mds, 1 << 19, &[0, 1, 2, 3, 4, 7, 8, -2, -1]),
        ("documents", files::datatrove, 4 << 20, &[0, -1]),
        ("dolma", dolma, 3, &[0, -1]),
        #[cfg(all(feature = "arrow", feature = "parquet"))]
        ("arrow", arrow, 3, &[0, 1, 2, 3]),
    ];
    for (kind, write, tokens, words) in cases {
        let site = Site::new();
        write(&site.data, &large(tokens));
        rebuilds_what_cannot_be_right(&site, kind, words);
    }
}
