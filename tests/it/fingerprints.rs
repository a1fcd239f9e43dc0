//! What a resume tells apart, and what it takes for the same data.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::{Value, json};
use tokenfeed::build::{BuildOptions, Builder};
use tokenfeed::{Checkpoint, Config, Dtype, Input, Loader, Shard, Stream, Tokens};

use crate::support::{counting, refused, small, take, with};

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn config(&self, name: &str) -> Config {
        Config::builder().path(self.path(name)).seq_len(4).cache_dir(self.path("cache")).build()
    }

    fn jsonl(&self, name: &str, records: impl IntoIterator<Item = Value>) -> Config {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(
            self.path(name),
            records.into_iter().map(|record| format!("{record}\n")).collect::<String>(),
        )
        .unwrap();
        self.config(name)
    }

    fn ids(&self, name: &str, ids: &[i64]) -> Config {
        self.jsonl(name, [json!({ "input_ids": ids })])
    }

    /// Converts `from` shard for shard.
    fn build(&self, from: &str, to: &str, dtype: Dtype) -> Config {
        let mut options = BuildOptions::default();
        options.input_format = Some(tokenfeed::build::InputFormat::Tokens);
        options.out_dtype = Some(dtype);
        Builder::new(self.path(to), &options).files(&[self.path(from)]).unwrap();
        self.config(to)
    }

    /// Makes a built dataset's manifest like the first release's.
    fn forget_wide_fingerprints(&self, name: &str) {
        let path = self.path(name).join("tokenfeed.json");
        fs::write(&path, fs::read_to_string(&path).unwrap().replace("wide_fingerprint", "unknown")).unwrap();
    }
}

/// By way of its bytes.
fn saved(config: &Config) -> Checkpoint {
    Checkpoint::from_bytes(&Stream::open(config).unwrap().checkpoint(1).unwrap().to_bytes()).unwrap()
}

#[track_caller]
fn resumes(from: &Config, to: &Config) {
    Stream::resume(to, &saved(from)).unwrap();
}

/// Five rows of a shared prompt, three tokens of their own, a shared end, and padding.
fn padded_rows(row_len: i64, prompt: i64, own: i64, padding: i64) -> Vec<i64> {
    let token = |at: i64| match at % row_len - prompt {
        ..0 => 100 + at % row_len % 5000,
        0..3 => own + at / row_len,
        3..8 => 7 + at % row_len % 5,
        _ => padding,
    };
    (0..5 * row_len).map(token).collect()
}

#[test]
fn rows_that_share_a_prompt_and_padding_are_told_apart_however_long_both_are() {
    for (row_len, prompt) in
        [(256, 70), (2048, 900), (8192, 300), (8192, 8000), (32_768, 10_000), (131_072, 40_000)]
    {
        for padding in [-100, 0] {
            let rows = |own| Tokens::from(padded_rows(row_len, prompt, own, padding));
            let [a, b] = [20, 30].map(|own| Config::new(rows(own).with_row_len(row_len as u64)));
            refused(Stream::resume(&b, &saved(&a)), &["memory holds other tokens"]);
            resumes(&a, &a);
            let [a, b] = [20, 30].map(|own| with(&Config::new(rows(own)), "seq_len=4"));
            refused(Stream::resume(&b, &saved(&a)), &["memory holds other tokens"]);
        }
    }
}

#[test]
fn padded_rows_are_told_apart_and_recognised_in_every_pair_of_forms() {
    let folder = Folder::new();
    let forms = |name: &str, own| {
        let file = format!("{name}.jsonl");
        let plain = folder.ids(&file, &padded_rows(2048, 900, own, 0));
        let narrow = folder.build(&file, &format!("{name}-u16"), Dtype::U16);
        [with(&narrow, "format=npy"), plain, narrow, folder.build(&file, &format!("{name}-i32"), Dtype::I32)]
    };
    let (a, b) = (forms("a", 20), forms("b", 30));
    for from in &a {
        a.iter().for_each(|to| resumes(from, to));
        b.iter().for_each(|to| refused(Stream::resume(to, &saved(from)), &["holds other tokens"]));
    }
    folder.forget_wide_fingerprints("a-u16");
    folder.forget_wide_fingerprints("b-u16");
    for from in &a {
        resumes(from, &a[2]);
        refused(Stream::resume(&b[2], &saved(from)), &["holds other tokens"]);
    }
}

#[test]
fn checksums_notice_one_token_or_flag_that_no_sample_holds() {
    let folder = Folder::new();
    let build = |name: &str, token: i64, flag: u8| {
        let (mut ids, mut mask): (Vec<_>, Vec<_>) = (0..60_000).map(|at| (at, u8::from(at % 9 > 0))).unzip();
        (ids[15_001], mask[15_001]) = (token, flag);
        folder.jsonl(&format!("{name}.jsonl"), [json!({ "input_ids": ids, "loss_mask": mask })]);
        folder.build(&format!("{name}.jsonl"), name, Dtype::U16)
    };
    let original = saved(&build("a", 5, 1));
    Stream::resume(&build("same", 5, 1), &original).unwrap();
    refused(Stream::resume(&build("token", 6, 1), &original), &["shard-00000.npy holds other tokens"]);
    refused(Stream::resume(&build("flag", 5, 0), &original), &["the mask of shard-00000.npy has changed"]);
}

#[test]
fn data_that_differs_only_in_its_mask_is_told_apart() {
    let folder = Folder::new();
    for (len, prompts) in [(300, [100, 110]), (4000, [900, 1000]), (30_000, [9000, 9500])] {
        let [a, b] = prompts.map(|prompt| {
            let labels: Vec<_> = (0..len).map(|at| if at < prompt { -100 } else { at }).collect();
            let record = json!({ "input_ids": Vec::from_iter(0..len), "labels": labels });
            folder.jsonl(&format!("{prompt}.jsonl"), vec![record; 3])
        });
        refused(Stream::resume(&b, &saved(&a)), &["the mask of"]);
        let built = folder.build(&format!("{}.jsonl", prompts[1]), &format!("built-{len}"), Dtype::U32);
        refused(Stream::resume(&built, &saved(&a)), &["the mask of"]);
        resumes(&b, &built);
    }
}

#[test]
fn an_optional_mask_that_looks_like_ones_counts_as_none_and_survives_a_conversion() {
    let folder = Folder::new();
    let record = |len: usize, zero: Option<usize>| {
        let mask: Vec<_> = (0..len).map(|at| u8::from(Some(at) != zero)).collect();
        [json!({ "input_ids": Vec::from_iter((0..len).map(|at| at % 999)), "attention_mask": mask })]
    };
    let id = |config: &Config| Stream::open(config).unwrap().stream_id();
    // No window of the sample reaches this zero, as if the shard were remote and had not been scanned.
    let unseen = folder.jsonl("unseen.jsonl", record(200_000, Some(20_000)));
    assert_eq!(id(&unseen), id(&with(&unseen, "mask=none")));
    let built = folder.build("unseen.jsonl", "built", Dtype::U16);
    resumes(&unseen, &built);
    resumes(&built, &unseen);

    folder.jsonl("some/0.jsonl", record(500, None));
    folder.jsonl("some/1.jsonl", record(500, Some(300)));
    let some = folder.config("some");
    assert_ne!(id(&some), id(&with(&some, "mask=none")));
    refused(Stream::resume(&with(&some, "mask=none"), &saved(&some)), &["mask", "was true"]);
    for converted in [with(&some, "mask=attention_mask"), folder.build("some", "some-built", Dtype::U16)] {
        resumes(&some, &converted);
        resumes(&converted, &some);
    }
    Stream::resume_with_change(&with(&some, "exclude=1.jsonl"), &saved(&some)).unwrap();
}

#[test]
fn a_run_of_the_first_release_goes_on_without_the_masks_that_it_did_not_apply() {
    let folder = Folder::new();
    let record = json!({ "input_ids": [11, 12, 13, 14], "completion_mask": [0, 0, 1, 1] });
    let config = with(&folder.jsonl("chat.jsonl", [record]), "layout=documents");
    assert_eq!(take(&mut Loader::open(&config).unwrap(), 1)[0].targets, [-100, 13, 14, -100]);

    let mut bytes = include_bytes!("../golden/format-1-unmasked.ckpt").to_vec();
    for format in [1, 2, 2] {
        assert_eq!(bytes[8], format);
        let mut loader = Loader::resume(&config, &Checkpoint::from_bytes(&bytes).unwrap()).unwrap();
        assert_eq!(take(&mut loader, 1)[0].targets, [12, 13, 14, -100]);
        let [warning] = &loader.warnings()[..] else { panic!("{:?}", loader.warnings()) };
        assert!(warning.kind() == "mask-ignored" && warning.to_string().contains("completion_mask"));
        bytes = loader.checkpoint().to_bytes();
    }
}

#[test]
fn other_document_boundaries_are_refused_wherever_they_shape_the_batches() {
    let folder = Folder::new();
    for len in [5, 3000, 50_000] {
        // The same tokens, with an index that cuts after each 1 or after each 2.
        let tokens: Vec<i64> =
            (1..=6 * len).map(|at| [1, 2].get((at % len) as usize).map_or(9 + at % 50, |&id| id)).collect();
        let [by_one, by_two] = [1, 2].map(|end| {
            let documents =
                tokens.split_inclusive(|&token| token == end).map(|ids| json!({ "input_ids": ids }));
            folder.jsonl(&format!("{len}-{end}.jsonl"), documents)
        });
        let built = folder.build(&format!("{len}-1.jsonl"), &format!("built-{len}"), Dtype::U16);
        let marked = |keys| with(&built, &format!("format=npy {keys}"));
        let (same, others) =
            ([by_one, built.clone(), marked("eos_id=1")], [by_two, marked("eos_id=2"), marked("bos_id=1")]);
        for keys in ["mask_across_documents=true", "extras=position_ids", "extras=cu_seqlens"] {
            for from in &same {
                let saved = saved(&with(from, keys));
                same.iter().for_each(|to| drop(Stream::resume(&with(to, keys), &saved).unwrap()));
                others.iter().for_each(|to| refused(Stream::resume(&with(to, keys), &saved), &["_id"]));
            }
        }
        others
            .iter()
            .for_each(|to| resumes(&with(&built, "extras=labels"), &with(to, "extras=position_ids")));
    }
}

#[test]
fn excluding_a_shard_outside_the_range_leaves_the_range_where_it_was() {
    for (keys, name) in [
        ("range=..70%", "shard_3.bin"),
        ("range=..60% layout=documents eos_id=250", "shard_3.bin"),
        ("range=150..", "shard_0.bin"),
        ("range=30%..75%", "shard_0.bin"),
    ] {
        let folder = Folder::new();
        let data = counting(&folder.path("data"), 0, &[100; 4]);
        let config = with(&small().path(&data).build(), keys);
        let mut whole = Loader::open(&config).unwrap();
        take(&mut whole, 3);
        let (mut checkpoint, excluding) = (whole.checkpoint(), with(&config, &format!("exclude={name}")));
        let changes: [fn(&Path); 2] =
            [|path| fs::write(path, "odd").unwrap(), |path| fs::remove_file(path).unwrap()];
        for change in changes {
            change(&data.join(name));
            let mut loader = Loader::resume(&excluding, &checkpoint).unwrap();
            assert_eq!((take(&mut loader, 5), loader.warnings()), (take(&mut whole, 5), vec![]), "{keys}");
            checkpoint = loader.checkpoint();
        }
    }
}

/// Counts the tokens that are read of it.
struct Counted(AtomicU64, fn(u64) -> i64);

impl Shard for Counted {
    fn name(&self) -> &str {
        "counted"
    }

    fn token_count(&self) -> u64 {
        1 << 40
    }

    fn read(&self, offset: u64, out: &mut [i64]) -> std::io::Result<()> {
        self.0.fetch_add(out.len() as u64, Relaxed);
        (offset..).zip(out).for_each(|(at, token)| *token = self.1(at));
        Ok(())
    }
}

#[test]
fn opening_reads_little_of_a_huge_shard_and_nothing_of_a_built_one() {
    let tokens_read = |token| {
        let shard = Arc::new(Counted(AtomicU64::new(0), token));
        Stream::open(&small().path(Input::Shard(shard.clone())).build()).unwrap();
        shard.0.load(Relaxed)
    };
    assert_eq!(tokens_read(|at| (at % 999) as i64), 3 * (64 + 256));
    assert!(tokens_read(|_| 0) < 200_000);

    let folder = Folder::new();
    let ids = padded_rows(2048, 900, 20, 0);
    folder.jsonl(
        "a.jsonl",
        [json!({ "input_ids": ids, "loss_mask": Vec::from_iter(ids.iter().map(|id| id % 2)) })],
    );
    let config = folder.build("a.jsonl", "built", Dtype::U16);
    let before = saved(&config);
    for name in ["built/shard-00000.npy", "built/index/shard-00000.mask"] {
        let size = fs::metadata(folder.path(name)).unwrap().len();
        fs::write(folder.path(name), vec![0xff; size as usize]).unwrap();
    }
    Stream::resume(&config, &before).unwrap();
    folder.forget_wide_fingerprints("built");
    resumes(&config, &config);
}
