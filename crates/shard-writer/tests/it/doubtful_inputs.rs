//! Inputs that could be misread: each is read right, refused, or warned about.

use shard_writer::{BuildOptions, Builder};

use crate::common::{Place, assert_names, jsonl, options, texts_of};

const AB: [&str; 2] = ["alpha", "beta"];
const NONE: [&str; 0] = [];

fn defaults() -> BuildOptions {
    BuildOptions::default()
}

/// Builds `inputs`, and returns the documents and the warnings, each as its kind and its message.
#[track_caller]
fn build(place: &Place, inputs: &[&str], options: &BuildOptions) -> (Vec<String>, Vec<String>) {
    let inputs: Vec<_> = inputs.iter().map(|input| place.at(input)).collect();
    let summary =
        Builder::new(place.at("out"), options).files(&inputs).map_err(|error| error.to_string()).unwrap();
    let texts = place.read("out").texts();
    std::fs::remove_dir_all(place.at("out")).unwrap();
    (texts, summary.warnings.iter().map(|warning| format!("{}: {warning}", warning.kind())).collect())
}

#[track_caller]
fn assert_one(warnings: &[String], words: &[&str]) {
    let has_words = |warning: &String| words.iter().all(|word| warning.contains(word));
    assert!(matches!(warnings, [only] if has_words(only)), "{warnings:?} should have {words:?}");
}

/// A folder `in` whose files each hold their own name as one document.
fn folder(names: &str) -> Place {
    let place = Place::new();
    for name in names.split(' ') {
        place
            .write(&format!("in/{name}"), if name.contains(".jsonl") { jsonl(&[name]) } else { name.into() });
    }
    place
}

#[test]
fn a_container_is_refused_but_prose_that_begins_alike_is_read() {
    let wet = "WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 5\r\n\r\nalpha\r\n\r\n";
    for name in ["a.warc.wet", "a.txt", "a"] {
        assert_names(texts_of(name, wet, &defaults()), &[name, "WARC"]);
    }
    for prose in [
        "WARC/1.0 is a format.\n",
        "BZh91AY&SY begins bzip2.",
        "PK is a person.",
        "[1] A note.",
        "{braces} open",
    ] {
        assert_eq!(texts_of("a", prose, &defaults()).unwrap(), [prose]);
    }
}

#[test]
fn json_is_read_in_the_forms_that_programs_write() {
    let forms = [
        r#"[{"text": "alpha"}, {"text": "beta"}]"#,
        "[\n  {\n    \"text\": \"alpha\"\n  },\n  {\n    \"text\": \"beta\"\n  }\n]\n",
        "{\"text\": \"alpha\", \"score\": NaN}\n{\"text\": \"beta\", \"score\": Infinity}\n",
    ];
    for (form, name) in forms.iter().flat_map(|form| ["a.json", "a.jsonl", "a"].map(|name| (form, name))) {
        assert_eq!(texts_of(name, form, &defaults()).unwrap(), AB, "{name}: {form}");
    }
    let surrogates = r#"{"text": "a\ud83d b\udc00 \ud83e\udd80 \\ud83d"}"#;
    assert_eq!(texts_of("a.jsonl", surrogates, &defaults()).unwrap(), ["a\u{FFFD} b\u{FFFD} 🦀 \\ud83d"]);
    let nested = "{\"doc\": {\"body\": \"alpha\"}}\n{\"doc.body\": \"beta\"}\n";
    assert_eq!(texts_of("a.jsonl", nested, &options(|o| o.column = Some("doc.body".into()))).unwrap(), AB);
}

#[test]
fn json_lines_with_a_broken_first_line_or_a_misleading_name_do_not_pass_for_prose() {
    let place = Place::new();
    place.write("cut", format!("ext\": \"lost\"}}\n{}", jsonl(&AB)));
    assert_eq!(build(&place, &["cut"], &options(|options| options.skip_bad = true)).0, AB);
    assert_names(place.build("cut", "out", &defaults()), &["cut", "line 1"]);
    place.write("a.txt", jsonl(&AB));
    assert_one(&build(&place, &["a.txt"], &defaults()).1, &["json-as-text", "a.txt"]);
}

#[test]
fn a_stray_quote_is_refused_with_its_line_and_costs_only_that_row() {
    let tables = [
        ("a.tsv", "id\ttext\n1\talpha\n2\t\"open\n3\tbeta\n"),
        ("a.tsv", "id\ttext\n1\talpha\n2\t\"Hello,\" she said\n3\tbeta\n"),
        ("a.csv", "id,text\n1,alpha\n2,\"say \\\"hi\\\" now\"\n3,beta\n"),
        ("a.csv", "id,text\r\n1,alpha\r\n\"2,lost\r\n3,beta\r\n"),
    ];
    for (name, table) in tables {
        assert_names(texts_of(name, table, &defaults()), &[name, "line 3", "quote"]);
        assert_eq!(
            texts_of(name, table, &options(|options| options.skip_bad = true)).unwrap(),
            AB,
            "{table}"
        );
    }
}

#[test]
fn sound_quoting_is_read_as_written_with_a_warning_only_if_it_joins_whole_rows() {
    let place = Place::new();
    place.write("a.csv", "id,text\n1,\"a, \"\"b\"\"\nc\"\n2,5\" of rain\n");
    assert_eq!(
        build(&place, &["a.csv"], &defaults()),
        (vec!["a, \"b\"\nc".into(), "5\" of rain".into()], vec![])
    );
    place.write("a.tsv", "id\ttext\n1\t\"open\n2\tclosed\"\n");
    assert_one(&build(&place, &["a.tsv"], &defaults()).1, &["joined-rows", "line 2"]);
}

#[test]
fn splits_are_found_at_any_depth_but_not_in_source_code() {
    for names in ["en/train.jsonl en/test.jsonl", "a/train/0.jsonl a/validation/0.jsonl"] {
        assert_names(folder(names).build("in", "out", &defaults()), &["several splits", "train"]);
    }
    for name in ["dev.jsonl", "eval.jsonl"] {
        let (_, warnings) = build(&folder(&format!("train.jsonl {name}")), &["in"], &defaults());
        assert_one(&warnings, &["mixed-splits", name]);
    }
    assert_eq!(
        build(&folder("test.py train.py"), &["in"], &defaults()),
        (vec!["test.py".into(), "train.py".into()], vec![])
    );
}

#[test]
fn a_file_that_is_read_twice_or_missing_from_a_series_is_named() {
    let place = folder("s0.jsonl s1.jsonl s3.jsonl");
    for input in ["in", "in/*.jsonl"] {
        assert_one(&build(&place, &[input], &defaults()).1, &["missing-files", "s2.jsonl"]);
    }
    assert_eq!(
        build(&place, &["in/s{0,3}.jsonl"], &defaults()),
        (vec!["s0.jsonl".into(), "s3.jsonl".into()], vec![])
    );
    assert_names(place.build("in/s{0,22}.jsonl", "out", &defaults()), &["s22.jsonl"]);
    assert_one(
        &build(&place, &["in/s0.jsonl", "in/s0.jsonl"], &defaults()).1,
        &["duplicate-file", "s0.jsonl"],
    );
    assert_one(
        &build(&folder("a.jsonl a.jsonl.gz"), &["in"], &defaults()).1,
        &["duplicate-file", "a.jsonl.gz"],
    );
    assert_eq!(
        build(&folder("r[12]/a.jsonl r1/b.jsonl"), &["in/r[12]/*.jsonl"], &defaults()).0,
        ["r[12]/a.jsonl"]
    );
}

#[test]
fn what_tools_leave_beside_records_is_no_document() {
    let place =
        folder("a.jsonl MD5SUMS job.log _metadata _SUCCESS _committed_123 .a.jsonl.crc _temporary/b.jsonl");
    place.write("in/stats.json", r#"{"documents": 1}"#);
    let (texts, warnings) = build(&place, &["in"], &defaults());
    assert_eq!(texts, ["a.jsonl"]);
    assert_eq!(warnings, NONE);
    assert_eq!(
        build(&folder("a.log b.log"), &["in"], &defaults()).0,
        ["a.log", "b.log"],
        "here logs are the data"
    );
}

#[test]
fn a_dataset_dict_with_one_split_is_that_split() {
    let place = folder("train/a.jsonl");
    place.write("in/dataset_dict.json", r#"{"splits": ["train"]}"#);
    assert_eq!(build(&place, &["in"], &defaults()), (vec!["train/a.jsonl".into()], vec![]));
}

#[test]
fn ids_under_a_name_of_their_own_are_found_beside_other_text_as_by_the_loader() {
    let place = Place::new();
    place.write("a.jsonl", "{\"id\": \"first\", \"tokens\": [4, 5]}\n");
    place.build("a.jsonl", "out", &defaults()).unwrap();
    assert_eq!(place.read("out").tokens, [4, 5]);
}
