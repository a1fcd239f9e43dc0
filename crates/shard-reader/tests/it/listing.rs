//! Which files a path means, in which order, and under which names.

use std::fs;

use shard_reader::Source;
use shard_reader::internal::{ListedSource, SavedSource, fingerprints};

use crate::support::{Site, says, tokens};

/// Files of one token each: the first holds 0, the next 1.
fn site(names: &[&str]) -> Site {
    let site = Site::new();
    for (token, name) in (0..).zip(names) {
        site.write(name, [token, 0]);
    }
    site
}

fn names(source: &Source) -> Vec<&str> {
    source.shards().iter().map(|shard| shard.name()).collect()
}

#[test]
fn shards_are_joined_in_natural_order() {
    let order = [
        "A.bin",
        "a.bin",
        "a1.bin",
        "a02.bin",
        "a2.bin",
        "a2x.bin",
        "a10.bin",
        "a99999999999999999999999.bin",
        "a_1.bin",
        "b.bin",
    ];
    let mut site = site(&order);
    assert_eq!(names(&site.open()), order);
    assert_eq!(names(&site.pick("*.bin").open()), order);
    site.options.path = vec!["b.bin".into(), vec![77u16].into(), "a1.bin".into()];
    assert_eq!(site.tokens(), [9, 77, 2], "a list keeps its order");
}

#[test]
fn clutter_is_skipped_but_a_shard_with_an_odd_name_is_not() {
    let mut site = site(&[
        "s0.bin",
        "s1.BIN",
        "s2.dat",
        "._s0.bin",
        "README",
        "meta.pkl",
        "s3.bin.tmp",
        "s0.txt",
        "s0.bin~",
        "_SUCCESS",
        "below/s4.bin",
    ]);
    site.write("counts.txt", "1 2 3 4 5");
    site.write("config.json", "{\n\"input_ids\": 1}");
    assert_eq!(site.tokens(), [0, 1, 2]);
    assert_eq!(site.pick("*").tokens(), [0, 1, 2]);
    assert_eq!(site.pick("*.tmp").tokens(), [6], "a glob that spells an extension is taken as written");
}

#[test]
fn globs_cross_folders_only_when_asked_and_shared_names_grow() {
    let mut site = site(&["p2/s.bin", "p10/deep/s.bin", "p10/s.bin", "top.bin"]);
    assert_eq!(site.pick("*.bin").tokens(), [3]);
    assert_eq!(names(&site.pick("p*/*.bin").open()), ["p2/s.bin", "p10/s.bin"]);
    assert_eq!(site.pick("**/*.bin").tokens(), [0, 1, 2, 3]);
    assert_eq!(site.pick("{top,p2/s}.bin").tokens(), [0, 3]);
    assert_eq!(site.pick("p*").tokens(), [0, 2], "a glob may match folders");
}

#[test]
fn brackets_in_a_real_name_or_in_the_base_folder_are_not_a_glob() {
    let mut site = site(&["run[1]/a[b].bin", "run1/ab.bin"]);
    assert_eq!(site.pick("run[1]/a[b].bin").tokens(), [0]);
    assert_eq!(site.pick("run[1]/*.bin").tokens(), [0]);
    site.options.base_dir = Some(site.data.join("run[1]"));
    assert_eq!(site.pick("*.bin").tokens(), [0]);
}

#[test]
fn mixed_splits_are_refused_with_globs_that_each_work() {
    let mut mixed = site(&["web_train_1.bin", "web_train_2.bin", "web_val_0.bin", "web_validation_0.bin"]);
    let Err(shard_reader::Error::MixedSplits { choices, .. }) = mixed.try_open() else {
        panic!("not refused")
    };
    let picked: Vec<_> = choices.iter().map(|glob| mixed.pick(glob).tokens()).collect();
    assert_eq!(picked, [vec![0, 1], vec![2], vec![3]]);
    assert_eq!(mixed.pick("*.bin").tokens().len(), 4);
    site(&["train.bin", "val.bin"]).refuses(&["train*.bin", "val*.bin"]);
    site(&["train/a.bin", "test/a.bin"]).refuses(&["data/train", "data/test"]);
    assert_eq!(site(&["pretrain.bin", "interval.bin", "train.bin", "latest.bin"]).tokens().len(), 4);
}

#[test]
fn paths_with_no_shards_say_what_to_do() {
    let mut site = site(&["README.md"]);
    site.refuses(&["data", "holds no shards"]);
    site.pick("absent").refuses(&["absent", "no such file"]);
    site.pick("*.npy").refuses(&["*.npy", "nothing matches"]);
    site.pick("").refuses(&["path", "empty"]);
    site.write("below/a.bin", [0, 0]);
    site.pick(".").refuses(&["data/below"]);
    std::os::unix::fs::symlink("nowhere", site.data.join("link.bin")).unwrap();
    site.refuses(&["link.bin", "no such file"]);
    site.write("a.bin", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 10\n");
    site.pick("a.bin").refuses(&["a.bin", "git lfs pull"]);
}

#[test]
fn a_name_that_exists_is_no_pattern() {
    let mut site = Site::new();
    for (name, token) in
        [("x{1,2}/a.bin", 1), ("x{1,2}/b.bin", 2), ("x1/a.bin", 3), ("r[12]/a.bin", 4), ("r1/a.bin", 5)]
    {
        site.write(name, [token, 0]);
    }
    for (pattern, tokens) in [
        ("x{1,2}/*.bin", &[1, 2][..]),
        ("x{1,2}/{b,c}*", &[2]),
        ("r[12]/*", &[4]),
        ("{x1/a,r1/a}.bin", &[5, 3]),
    ] {
        site.options.path = vec![site.data.join(pattern).into()];
        assert_eq!(site.tokens(), tokens, "{pattern}");
    }
}

#[test]
fn an_excluded_shard_is_left_out_unless_a_checkpoint_knows_it() {
    let mut site = site(&["s1.bin", "s2.bin", "s10.bin", "s12.bin"]);
    site.write("s2.bin", [1]);
    site.options.exclude = vec!["s2.bin".into()];
    assert_eq!(site.tokens(), [0, 2, 3]);
    site.options.exclude = vec!["2.bin".into()];
    site.refuses(&["exclude", "\"2.bin\""]);

    site.options.exclude = vec!["data/s2.bin".into()];
    let known =
        SavedSource { shards: vec![("s1.bin".into(), 1), ("s2.bin".into(), 5)], ..Default::default() };
    for _ in ["damaged", "deleted"] {
        let source = ListedSource::new(&site.options, &known, &site.store()).unwrap().open().unwrap();
        let layout: Vec<_> =
            source.shards().iter().map(|shard| (shard.name(), shard.start(), shard.is_excluded())).collect();
        assert_eq!(
            layout,
            [("s1.bin", 0, false), ("s2.bin", 1, true), ("s10.bin", 6, false), ("s12.bin", 7, false)]
        );
        says(tokens(&source), &["s2.bin", "excluded"]);
        assert_eq!(fingerprints(&source, 0..8).unwrap()[1].hash, 0);
        assert_eq!(source.vocab_size(0..8).unwrap(), 4);
        let _ = fs::remove_file(site.data.join("s2.bin"));
    }
}

#[cfg(not(feature = "remote"))]
#[test]
fn a_url_names_the_feature_that_it_needs_and_none_of_its_secrets() {
    let mut site = Site::new();
    site.pick("https://user:hunter2@127.0.0.1/a.bin?signature=hunter2");
    site.refuses(&["https://127.0.0.1/a.bin: ", "feature `remote`"]);
}
