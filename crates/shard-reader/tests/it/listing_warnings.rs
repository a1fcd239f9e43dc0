//! Paths that give other files than were probably meant.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Site, gzip};

const NONE: [&str; 0] = [];

/// Files of one token each: the first holds 0, the next 1.
fn site(names: &str) -> Site {
    let site = Site::new();
    for (token, name) in (0..).zip(names.split(' ')) {
        site.write(name, [token, 0]);
    }
    site
}

#[test]
fn a_hole_in_a_numbered_series_is_named_however_the_files_are_given() {
    let mut site = site("shard_00000.bin shard_00001.bin shard_00003.bin");
    let list = ["shard_00000.bin", "shard_00001.bin", "shard_00003.bin"];
    for path in [&["."][..], &["*.bin"], &["shard_*"], &list] {
        site.options.path = path.iter().map(|&name| name.into()).collect();
        site.warns(&["missing-files", "shard_00002.bin"]);
        assert_eq!(site.tokens(), [0, 1, 2]);
    }
    self::site("a-00000-of-00003.bin a-00001-of-00003.bin").warns(&["a-00002-of-00003.bin"]);
}

#[test]
fn files_left_out_on_purpose_are_no_gap_and_nor_are_years() {
    let mut whole = site("s0.bin s1.bin s2.bin s3.bin s4.bin");
    for pattern in ["s[0134].bin", "s{0,2,3}.bin", "s[2-4].bin", "s3.bin"] {
        assert_eq!(whole.pick(pattern).warnings(), NONE, "{pattern}");
    }
    whole.pick(".").options.exclude = vec!["s2.bin".into()];
    assert_eq!(whole.warnings(), NONE);
    for names in
        ["2019.bin 2020.bin 2022.bin", "s1.bin s2.bin s3.bin", "a-00001-of-00002.bin a-00002-of-00002.bin"]
    {
        assert_eq!(site(names).warnings(), NONE, "{names}");
    }
}

#[test]
fn a_name_in_braces_must_exist_and_a_name_that_exists_is_no_pattern() {
    let mut site = site("s0.bin s1.bin x{1,2}/a.bin x1/a.bin r[12]/a.bin r1/a.bin");
    site.pick("s{0,1,22}.bin").refuses(&["s22.bin"]);
    assert_eq!(site.pick("x{1,2}").tokens(), [2]);
    assert_eq!(site.pick("x{1,2}/*.bin").tokens(), [2]);
    assert_eq!(site.pick("r[12]/*.bin").tokens(), [4]);
}

#[test]
fn a_file_that_is_reached_twice_is_named() {
    let links: [fn(_, _) -> _; 2] = [symlink, fs::hard_link];
    let linked = site("s0.bin s1.bin");
    links[0](linked.data.join("s1.bin"), linked.data.join("latest.bin")).unwrap();
    linked.warns(&["duplicate-file", "s1.bin", "latest.bin"]);
    assert_eq!(linked.tokens(), [1, 0, 1]);

    let mut listed = site("a.bin b.bin");
    links[1](listed.data.join("a.bin"), listed.data.join("c.bin")).unwrap();
    for path in [["a.bin", "b.bin", "a.bin"], ["a.bin", "b.bin", "c.bin"], ["./a.bin", "b.bin", "a.bin"]] {
        listed.options.path = path.map(Into::into).into();
        listed.warns(&["duplicate-file", "a.bin"]);
    }

    let twins = site("a.bin");
    twins.write("a.bin.gz", gzip(&[0, 0]));
    twins.warns(&["duplicate-file", "a.bin.gz"]);
}

#[test]
fn a_broken_link_that_a_glob_would_have_entered_is_named() {
    let mut site = site("v/1/a.bin v/3/a.bin");
    symlink("nowhere", site.data.join("v/2")).unwrap();
    for pattern in ["v/*/*.bin", "v/**/*.bin"] {
        site.pick(pattern).warns(&["broken-link", "v/2"]);
        assert_eq!(site.tokens(), [0, 1]);
    }
}

#[test]
fn shards_below_a_folder_and_unfinished_downloads_are_named() {
    site("s0.bin more/s1.bin").warns(&["files-left-out", "s1.bin"]);
    site("s0.bin s1.bin.part").warns(&["files-left-out", "s1.bin.part"]);
    for names in ["s0.bin val/s0.bin", "s0.bin .cache/s1.bin", "s0.bin s0.bin.tmp README.md logs/a.log"] {
        assert_eq!(site(names).warnings(), NONE, "{names}");
    }
}

#[test]
fn evaluation_data_beside_training_data_is_refused_or_named() {
    site("train.bin test.bin").refuses(&["train*.bin"]);
    for name in ["dev.bin", "eval.bin"] {
        site(&format!("train.bin {name}")).warns(&["mixed-splits", name]);
    }
    for names in ["dev.bin prod.bin", "eval_0.bin eval_1.bin", "training.bin devices.bin"] {
        assert_eq!(site(names).warnings(), NONE, "{names}");
    }
}

#[test]
fn an_exclude_that_moves_a_range_is_named() {
    let mut site = site("s0.bin s1.bin s2.bin s3.bin s4.bin");
    site.options.exclude = vec!["s4.bin".into()];
    site.options.range = "60%..".parse().unwrap();
    site.warns(&["range-moved", "s4.bin"]);
    assert_eq!(site.open().range(), 2..4);
    site.options.range = "1..3".parse().unwrap();
    assert_eq!(site.warnings(), NONE, "these tokens lie before the excluded shard");
}
