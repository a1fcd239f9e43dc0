//! Text to be tokenized, in every format that `build` reads.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use tokenfeed::build::{BuildOptions, Builder, Split};

use crate::tokens::Contents;
use crate::{COMPRESSIONS, tables};

const TEXTS: [&str; 3] = ["first, text", "café", "the third"];

/// Checks that building `input` gives the bytes of [`TEXTS`], each as a document that ends with 256.
fn check(input: &Path, input_format: Option<&str>) {
    let (out, mut options) = (tempfile::tempdir().unwrap(), BuildOptions::default());
    (options.split, options.input_format) = (Split::Line, input_format.map(|name| name.parse().unwrap()));
    Builder::new(out.path(), &options).files(&[input]).unwrap();
    let documents = TEXTS.map(|text| text.bytes().map(i64::from).chain([256]).collect());
    assert_eq!(Contents::of_dataset(out.path()), Contents::Documents(documents.into()));
}

/// The file is detected by its name, and read under a misleading name if its format is given.
fn check_file(format: &str, name: &str, bytes: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    for (name, input_format) in [(name, None), ("export.bin", Some(format))] {
        fs::write(folder.path().join(name), bytes).unwrap();
        check(&folder.path().join(name), input_format);
    }
}

#[test]
fn text_json_lines_and_csv_are_read_plain_and_compressed_under_each_extension() {
    let json_lines = TEXTS.map(|text| format!("{{\"text\": \"{text}\"}}\n")).concat();
    let files = [
        ("text", &["txt", "md"][..], TEXTS.join("\n")),
        ("jsonl", &["jsonl", "ndjson", "json"], json_lines),
        ("csv", &["csv"], format!("id,text\n{}", TEXTS.map(|text| format!("7,\"{text}\"\n")).concat())),
        ("csv", &["tsv"], format!("id\ttext\n{}", TEXTS.map(|text| format!("7\t{text}\n")).concat())),
    ];
    for (format, extensions, content) in files {
        for name in extensions.iter().map(|extension| format!("a.{extension}")) {
            eprintln!("{name}");
            check_file(format, &name, content.as_bytes());
            for (extension, compress) in COMPRESSIONS {
                check_file(format, &format!("{name}.{extension}"), &compress(content.as_bytes()));
            }
        }
    }
}

#[test]
fn arrow_and_parquet_are_read_with_every_codec_and_from_a_hugging_face_folder() {
    let column: ArrayRef = Arc::new(StringArray::from(TEXTS.to_vec()));
    for (format, codec, bytes) in tables::every_encoding("text", &column) {
        eprintln!("{format}: {codec}");
        check_file(format, &format!("a.{format}"), &bytes);
    }
    let folder = tempfile::tempdir().unwrap();
    tables::save_to_disk(folder.path(), "text", &column);
    check(folder.path(), None);
}
