//! A mapped file that changes under a running loader.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use tokenfeed::{Checkpoint, Config, Io, Loader, Order, Stream};

use crate::support::{counting, first_ids, refused, small, with};

/// Longer than the loader waits between two checks.
const A_WHILE: Duration = Duration::from_millis(1100);

/// A step takes 8 tokens, so `shard_1.bin` is first read by step 12, and only for the target of its last row.
fn run() -> (tempfile::TempDir, Config, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let data = counting(&folder.path().join("data"), 1, &[104, 200, 97]);
    let config = small().path(&data).order(Order::Sequential).io(Io::Mmap).workers(0).build();
    (folder, config, data.join("shard_1.bin"))
}

fn overwrite(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&vec![0; file.metadata().unwrap().len() as usize], 0).unwrap();
    // The clock may not have ticked since the file was made.
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

#[test]
fn a_slow_trainer_gets_the_error_at_its_next_step_even_for_a_file_that_it_is_not_reading() {
    let changes: [fn(&Path); 2] = [overwrite, |path| fs::remove_file(path).unwrap()];
    let mut runs = Vec::new();
    for (change, keys) in
        changes.into_iter().flat_map(|change| [(change, "workers=0"), (change, "workers=2 prefetch=1")])
    {
        let (folder, config, path) = run();
        let mut loader = Loader::open(&with(&config, keys)).unwrap();
        first_ids(&mut loader, 40);
        assert_eq!(loader.checkpoint().step(), 40);
        change(&path);
        runs.push((folder, loader));
    }
    sleep(A_WHILE);
    for (folder, mut loader) in runs {
        refused(loader.next().unwrap(), &["shard_1.bin", "after it was opened"]);
        assert!(loader.next().is_none());
        // Every step so far was right.
        loader.checkpoint().save(folder.path().join("saved")).unwrap();
        assert_eq!(loader.checkpoint().step(), 40);
        loader.seek(40).unwrap();
        refused(loader.next().unwrap(), &["shard_1.bin"]);
    }
}

#[test]
fn no_checkpoint_lies_past_a_wrong_step() {
    let (folder, config, path) = run();
    let (mut loader, file) = (Loader::open(&config).unwrap(), folder.path().join("saved"));
    first_ids(&mut loader, 55);
    loader.checkpoint().save(&file).unwrap();
    overwrite(&path);
    // In the second epoch, step 62 is the first to read that shard. The clock may stop the loader before it.
    let batches: Vec<_> = loader.by_ref().take(8).map_while(Result::ok).collect();
    let Some(wrong) = batches.get(7) else { return assert_eq!(loader.checkpoint().step(), loader.step()) };
    assert_eq!((wrong.step(), wrong.targets_slice()[7]), (62, 0));

    for checkpoint in [wrong.checkpoint(), loader.checkpoint()] {
        assert_eq!(Checkpoint::from_bytes(&checkpoint.to_bytes()).unwrap().step(), 62);
        refused(checkpoint.save(&file), &["not saved", "shard_1.bin"]);
        refused(serde_json::to_string(&checkpoint), &["shard_1.bin"]);
    }
    refused(loader.stream().checkpoint(63), &["shard_1.bin"]);
    refused(loader.next().unwrap(), &["shard_1.bin"]);
    assert_eq!(Checkpoint::load(&file).unwrap().step(), 55);
    assert_eq!(loader.warnings().iter().map(|warning| warning.kind()).collect::<Vec<_>>(), ["file-changed"]);
    batches[6].checkpoint().save(&file).unwrap();
}

#[test]
fn a_run_that_ends_before_the_next_check_still_fails() {
    let (_folder, config, path) = run();
    let mut loader = Loader::open(&with(&config, "epochs=1")).unwrap();
    first_ids(&mut loader, 20);
    overwrite(&path);
    refused(loader.collect::<Result<Vec<_>, _>>(), &["shard_1.bin"]);
}

#[test]
fn random_access_notices_a_changed_mask() {
    let (folder, config, _) = run();
    fs::create_dir(folder.path().join("masks")).unwrap();
    for (number, size) in [104, 200, 97].into_iter().enumerate() {
        fs::write(folder.path().join(format!("masks/{number}.bin")), vec![1; size]).unwrap();
    }
    let stream =
        Stream::open(&with(&config, &format!("mask={}/masks/*.bin", folder.path().display()))).unwrap();
    stream.batch(0).unwrap();
    overwrite(&folder.path().join("masks/0.bin"));
    sleep(A_WHILE);
    refused(stream.sample(1), &["masks/0.bin", "after it was opened"]);
    refused(stream.checkpoint(1), &["masks/0.bin"]);
}
