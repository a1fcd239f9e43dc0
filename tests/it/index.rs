//! The index of `best-fit` in the cache.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tokenfeed::{Config, Layout, Loader, Order, Stream};

use crate::support::{Random, refused, rows, small, take};

/// Three shards with enough documents and tokens that both their ends and their packing are cached.
fn large(folder: &Path) -> Config {
    let random = &mut Random::new(0);
    for shard in 0..3 {
        let document = |_| (0..random.between(1, 120) as u16).rev();
        let tokens: Vec<u16> = (0..25_000).flat_map(document).collect();
        fs::write(folder.join(format!("{shard}.bin")), bytemuck::cast_slice(&tokens)).unwrap();
    }
    let config =
        small().path(folder.join("*.bin")).eos_id(0).layout(Layout::BestFit).order(Order::Sequential);
    config.seq_len(64).epochs(1).cache_dir(folder.join("cache")).build()
}

fn entry(folder: &Path, kind: &str) -> PathBuf {
    let mut files = fs::read_dir(folder.join("cache")).unwrap().map(|file| file.unwrap().path());
    let is_entry = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(kind);
    files.find(|path| is_entry(path) && path.extension().is_none()).unwrap()
}

#[test]
fn damage_is_noticed_where_it_is_first_used_and_a_resume_mends_it() {
    let folder = tempfile::tempdir().unwrap();
    let config = large(folder.path());
    let sound = Stream::open(&config).unwrap();
    let last = sound.steps().unwrap() - 1;
    let expected = [0, last].map(|step| rows(&sound.batch(step).unwrap()));
    for kind in ["packing", "documents"] {
        // A write after the entry was opened stands for a fault of the disk, which changes no file time.
        let (stream, path) = (Stream::open(&config).unwrap(), entry(folder.path(), kind));
        fs::File::options().write(true).open(&path).unwrap().write_all_at(&[0xff], 8 * 70_000 + 3).unwrap();
        assert_eq!(rows(&stream.batch(0).unwrap()), expected[0]);
        let checkpoint = stream.checkpoint(last).unwrap();
        refused(stream.batch(last), &[path.to_str().unwrap(), "damaged", "resume"]);
        assert_eq!(take(&mut Loader::resume(&config, &checkpoint).unwrap(), 1), expected[1]);
    }
}

#[test]
fn a_changed_file_leaves_one_index_and_a_range_indexes_only_its_part() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = large(folder.path());
    let size = |kind| fs::metadata(entry(folder.path(), kind)).unwrap().len();
    let files = || fs::read_dir(folder.path().join("cache")).unwrap().count();
    config.sources[0].range = "..97%".parse().unwrap();
    Stream::open(&config).unwrap();
    let before = files();
    assert!((8 * 72_000..8 * 73_500).contains(&size("documents")), "{}", size("documents"));

    fs::File::options().write(true).open(folder.path().join("0.bin")).unwrap().set_len(2_900_000).unwrap();
    Stream::open(&config).unwrap();
    assert_eq!(files(), before);
}
