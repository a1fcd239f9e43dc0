//! Bad settings and data get an error with the setting or file, the cause and the fix.

use std::path::Path;

use tokenfeed::{Config, Loader, Phase};

use crate::support::{counting, refused, small, take, with};

#[test]
fn settings_that_cannot_work_are_refused_at_open() {
    let config = small().path((0..100u16).collect::<Vec<_>>()).build();
    let cases: &[(&str, &[&str])] = &[
        ("seq_len=0", &["seq_len", "1 or more"]),
        ("batch_size=0", &["batch_size", "1 or more"]),
        ("stride=0", &["stride", "1 or more"]),
        ("world_size=0", &["world_size", "1 or more"]),
        ("prefetch=0", &["prefetch", "1 or more"]),
        ("epochs=0", &["epochs", "1 or more"]),
        ("order=block block_size=0", &["block_size"]),
        ("order=partitioned partitions=0", &["partitions"]),
        ("max_open_shards=0", &["max_open_shards"]),
        ("rank=2 world_size=2", &["rank", "world_size is 2"]),
        ("workers=1000000", &["workers", "1024"]),
        ("batch_size=1e12", &["batch_size", "limit"]),
        ("batch_size=2e9", &["batch_size and seq_len", "lower"]),
        ("batch_size=1e6 workers=1000 prefetch=4000", &["prefetch", "memory"]),
        ("seq_len=100", &["100 tokens", "no sample", "seq_len 100"]),
        ("max_tokens=3", &["max_tokens", "raise"]),
        ("batch_size=25 epochs=1", &["no step", "tail = \"pad\""]),
        ("range=..101", &["range", "101"]),
        ("pad_id=100 vocab_size=100", &["pad_id", "vocab_size"]),
        ("layout=rows", &["layout", "row_len"]),
        ("row_len=10", &["seq_len", "9 ids", "truncate"]),
        ("layout=documents", &["layout", "eos_id"]),
        ("layout=best-fit", &["layout", "eos_id"]),
        ("mask_across_documents=true", &["mask_across_documents", "eos_id"]),
        ("extras=cu_seqlens", &["cu_seqlens", "eos_id"]),
        ("layout=documents eos_id=50 long_documents=drop", &["no sample", "long_documents"]),
        ("weight=-1", &["weight", "-1"]),
        ("weight=NaN", &["weight", "NaN"]),
        ("weight=0", &["weight", "zero"]),
    ];
    cases.iter().for_each(|(keys, words)| refused(Loader::open(&with(&config, keys)), words));
    refused(Loader::<u32>::open_as(&with(&config, "ignore_index=-1")), &["ignore_index", "u32"]);
    refused(Loader::open(&Config::new(vec![1u8, 2, 3])), &["seq_len", "unset"]);
    refused(Loader::open(&small().build()), &["source"]);
}

#[test]
fn a_wrong_mixture_is_refused() {
    let tokens = |count: u16| (0..count).collect::<Vec<_>>();
    let one = || small().weighted("a", tokens(50), 1.0);
    let two = || one().weighted("b", tokens(60), 1.0);
    let phase = |at, second| Phase::new(at, [("a", 1.0), (second, 1.0)]);
    refused(Loader::open(&one().weighted("a", tokens(60), 1.0).build()), &["two sources", "\"a\""]);
    refused(Loader::open(&one().path(tokens(60)).build()), &["name of source 2"]);
    refused(Loader::open(&one().weighted("b", tokens(4), 1.0).build()), &["\"b\"", "no sample"]);
    refused(Loader::open(&two().phase(phase(8, "c")).build()), &["phase 1", "\"c\""]);
    refused(Loader::open(&two().phase(phase(8, "a")).build()), &["phase 1", "leave out", "\"b\""]);
    refused(
        Loader::open(&two().phase(phase(8, "b")).phase(phase(8, "b")).build()),
        &["phase 2", "out of order"],
    );
    refused(
        Loader::open(&two().phase(Phase::new(8, [("a", 0.0), ("b", 0.0)])).build()),
        &["phase 1", "zero"],
    );
    let mut config = two().build();
    config.sources[1].weight = None;
    refused(Loader::open(&config), &["weight of source \"b\"", "or none"]);
}

#[test]
fn a_bad_token_is_an_error_at_its_step_with_the_file_and_offset() {
    for (token, keys, word) in
        [(-7i64, "", "negative"), (5000, "vocab_size=5000", "vocab_size"), (1 << 31, "", "i32")]
    {
        let folder = tempfile::tempdir().unwrap();
        let mut tokens: Vec<i64> = (1000..1100).collect();
        std::fs::write(folder.path().join("a.bin"), bytemuck::cast_slice(&tokens)).unwrap();
        tokens[42] = token;
        std::fs::write(folder.path().join("b.bin"), bytemuck::cast_slice(&tokens)).unwrap();
        let config =
            with(&small().path(folder.path()).build(), &format!("dtype=i64 order=sequential {keys}"));
        let results: Vec<_> = Loader::<i32>::open_as(&config).unwrap().collect();
        assert_eq!(results.len(), 18);
        refused(results.into_iter().last().unwrap(), &["b.bin", "offset 42", &token.to_string(), word]);
    }
}

#[test]
fn shards_of_one_token_each_are_joined_or_too_few() {
    let folder = tempfile::tempdir().unwrap();
    let config = small().path(counting(folder.path(), 1000, &[1; 5])).build();
    assert_eq!(take(&mut Loader::open(&config).unwrap(), 1)[0].targets, [1001, 1002, 1003, 1004]);
    refused(
        Loader::open(&with(&config, "seq_len=5")),
        &[folder.path().to_str().unwrap(), "5 tokens", "lower seq_len"],
    );
}

fn load(folder: &Path, bytes: impl AsRef<[u8]>) -> tokenfeed::Result<Config> {
    std::fs::write(folder.join("train.toml"), bytes).unwrap();
    Config::load(folder.join("train.toml"))
}

#[test]
fn a_wrong_config_file_names_the_key_and_the_fix() {
    let folder = tempfile::tempdir().unwrap();
    let cases: &[(&str, &[&str])] = &[
        ("seq_length = 8", &["seq_length", "did you mean seq_len?"]),
        ("batchsize = 8", &["did you mean batch_size?"]),
        ("[[sources]]\npath = 'x'", &["did you mean source?"]),
        ("[[source]]\nwieght = 1", &["wieght of source 1", "did you mean weight?"]),
        ("[[source]]\npath = 'x'\nseed = 1", &["seed", "move it above"]),
        ("path = 'x'", &["path", "[[source]]"]),
        ("allow_change = true", &["allow_change", "one resume"]),
        ("seq_len = -1", &["seq_len", "negative"]),
        ("seq_len = 1.5", &["seq_len", "whole number"]),
        ("order = 'random'", &["order", "global, sequential"]),
        ("extras = ['positions']", &["extras", "position_ids"]),
        ("[[phase]]\nweights = { a = 1 }", &["from_token of phase 1", "missing"]),
        ("seed = 1\nseq_len = = 8", &["line 2"]),
    ];
    for (text, words) in cases {
        refused(load(folder.path(), text), &[words, &["train.toml"][..]].concat());
    }
    refused(Config::load(folder.path().join("none.toml")), &["none.toml", "check the path"]);
}

#[test]
fn a_config_as_people_save_it_reads_like_a_clean_one() {
    let folder = tempfile::tempdir().unwrap();
    counting(&folder.path().join("data"), 1000, &[90]);
    let clean = "seq_len = 4\nbatch_size = 2\nworld_size = 1\ndtype = \"u16\"\n[[source]]\npath = \"data\"\n";
    let wide: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big_endian = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let texts = [
        clean.into(),
        clean.replace('\n', "\r"),
        format!("\u{feff}\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        clean.replace(' ', "\t"),
        clean.replace('\n', "\n\n \n"),
    ];
    let expected = take(&mut Loader::open(&small().path(folder.path().join("data")).build()).unwrap(), 5);
    for bytes in texts.map(String::into_bytes).into_iter().chain([wide, big_endian]) {
        assert_eq!(take(&mut Loader::open(&load(folder.path(), bytes).unwrap()).unwrap(), 5), expected);
    }
    for empty in [&b""[..], b"\xff\xfe", b"\xef\xbb\xbf"] {
        assert!(load(folder.path(), empty).unwrap().sources.is_empty());
    }
    refused(load(folder.path(), b"# caf\xe9"), &["train.toml", "not UTF-8"]);
    let json = serde_json::json!({ "seq_len": 4, "batch_size": 2, "world_size": 1, "dtype": "u16", "source": [{ "path": folder.path().join("data") }] });
    assert_eq!(
        take(&mut Loader::open(&serde_json::from_value::<Config>(json).unwrap()).unwrap(), 5),
        expected
    );
}

#[test]
fn every_shipped_config_streams() {
    let (shipped, folder) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../config"), tempfile::tempdir().unwrap());
    let tokens: Vec<u16> =
        (0..500_000u32).map(|i| if i % 300 == 0 { 50_256 } else { (i % 50_000) as u16 }).collect();
    std::fs::write(folder.path().join("tokens.bin"), bytemuck::cast_slice(&tokens)).unwrap();
    std::fs::write(
        folder.path().join("mask.bin"),
        (0..500_000).map(|i| u8::from(i % 300 > 100)).collect::<Vec<_>>(),
    )
    .unwrap();
    let paths: Vec<_> = shipped.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(paths.len() >= 4);
    for path in paths {
        let mut config = with(&Config::load(&path).unwrap(), "dtype=u16 eos_id=50256 world_size=1");
        if config.defaults.holdout.is_some() {
            config = with(&config, "holdout=50000");
        }
        for source in &mut config.sources {
            (source.path, source.column) = (vec![folder.path().join("tokens.bin").into()], None);
            source
                .mask
                .iter_mut()
                .for_each(|mask| *mask = folder.path().join("mask.bin").display().to_string());
        }
        let batch = Loader::open(&config)
            .unwrap_or_else(|error| panic!("{path:?}: {error}"))
            .next()
            .unwrap()
            .unwrap();
        assert!(batch.target_count() > 0);
    }
}
