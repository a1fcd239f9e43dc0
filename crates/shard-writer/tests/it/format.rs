//! The files of a dataset are permanent: only optional files and keys can be added without a new format version.

use shard_reader::internal::{fingerprints, tokenizer};
use shard_writer::{Builder, Document, Tokenizer};

use crate::common::{Place, Stored, assert_names, options};

const MANIFEST: &str = include_str!("golden/tokenfeed.json");

fn golden() -> Place {
    let place = Place::new();
    let options = options(|options| {
        (options.tokenizer, options.shard_tokens) = (Some(Tokenizer::bytes()), Some(4));
        (options.eos_id, options.out_dtype) = (Some(256), Some(shard_reader::Dtype::U16));
    });
    let masked = |ids: &[i64], mask: &[i64]| Document::Masked { ids: ids.into(), mask: mask.into() };
    let documents = [masked(&[1, 2, 256], &[0, 1, 1]), masked(&[3, 256], &[0, 1])];
    Builder::new(place.at("out"), &options).documents(documents).unwrap();
    place
}

#[test]
fn a_dataset_has_exactly_these_bytes() {
    let npy = |count: usize, data: &[u8]| {
        let header = format!("{{'descr': '<u2', 'fortran_order': False, 'shape': ({count},), }}");
        [b"\x93NUMPY\x01\0\x76\0", format!("{header:117}\n").as_bytes(), data].concat()
    };
    let origins = |line: &str| [line.as_bytes(), b"\n", &(line.len() as u64 + 1).to_le_bytes()].concat();
    let expected = [
        ("index/shard-00000.ends", 3u64.to_le_bytes().into()),
        ("index/shard-00000.mask", vec![0, 1, 1, 0]),
        ("index/shard-00000.origins", origins(r#"{"files":[[null,2]],"records":[1,2]}"#)),
        ("index/shard-00001.ends", 1u64.to_le_bytes().into()),
        ("index/shard-00001.mask", vec![1]),
        ("index/shard-00001.origins", origins(r#"{"files":[[null,1]],"records":[2]}"#)),
        ("shard-00000.npy", npy(4, &[1, 0, 2, 0, 0, 1, 3, 0])),
        ("shard-00001.npy", npy(1, &[0, 1])),
        ("tokenfeed.json", MANIFEST.into()),
    ];
    let files = golden().files("out");
    assert_eq!(String::from_utf8_lossy(&files["tokenfeed.json"]), MANIFEST);
    assert_eq!(files, expected.map(|(name, bytes)| (name.to_owned(), bytes)).into());
}

#[test]
fn a_dataset_loads_with_no_settings_by_its_folder_its_manifest_or_a_glob() {
    let place = golden();
    for path in ["out", "out/tokenfeed.json", "out/*.npy", "out/*", "out/**/*.npy", "out/**"] {
        let source = place.open(path, |_| ()).unwrap();
        assert_eq!(
            (source.eos_id(), tokenizer(&source).unwrap().name.clone()),
            (Some(256), "bytes".into()),
            "{path}"
        );
        assert_eq!(Stored::of(&source), place.read("out"), "{path}");
    }
    let through_manifest =
        fingerprints(&place.open("out", |source| source.mask = vec!["none".into()]).unwrap(), 0..5);
    std::fs::remove_file(place.at("out/tokenfeed.json")).unwrap();
    let bare = place.open("out", |_| ()).unwrap();
    assert_eq!(Stored::of(&bare).tokens, [1, 2, 256, 3, 256]);
    assert!(fingerprints(&bare, 0..5).unwrap() == through_manifest.unwrap());
}

#[test]
fn a_missing_or_resized_file_is_named_at_once_and_a_changed_one_by_verify() {
    for (name, bytes) in golden().files("out").into_iter().filter(|(name, _)| name != "tokenfeed.json") {
        let (place, path) = (golden(), format!("out/{name}"));
        let mut changed = bytes.clone();
        *changed.last_mut().unwrap() ^= 1;
        place.write(&path, changed);
        let (options, store) = place.source("out");
        let problems = shard_reader::verify(&options, &store, None).unwrap().problems;
        assert!(problems.len() == 1 && problems[0].to_string().contains(&name), "{problems:?}");

        place.write(&path, &bytes[1..]);
        if name.ends_with(".origins") {
            // Training does not read them.
            assert_eq!(Stored::of(&place.open("out", |_| ()).unwrap()).tokens, [1, 2, 256, 3, 256]);
            continue;
        }
        assert_names(place.open("out", |_| ()), &[&name, "bytes"]);
        std::fs::remove_file(place.at(&path)).unwrap();
        assert_names(place.open("out", |_| ()), &[&name, "no such file"]);
    }
}

#[test]
fn opening_reads_no_shard_and_a_foreign_header_shows_at_the_first_read() {
    let place = golden();
    let mut bytes = place.files("out").remove("shard-00001.npy").unwrap();
    bytes[22] = b'i';
    place.write("out/shard-00001.npy", bytes);
    let source = place.open("out", |_| ()).unwrap();
    fingerprints(&source, 0..5).unwrap();
    assert_names(source.read(4, &mut [0]), &["shard-00001.npy", "header"]);
}

#[test]
fn a_manifest_that_is_newer_or_contradicts_itself_is_refused() {
    let place = golden();
    let cases = [
        ("{\"version\": 2, \"shards\": \"elsewhere\"}".to_owned(), "upgrade tokenfeed"),
        (MANIFEST.replace("\"version\": 1", "\"version\": 2"), "upgrade tokenfeed"),
        (MANIFEST.replace("\"tokens\": 5", "\"tokens\": 6"), "add up to 5"),
        (MANIFEST.replace("shard-00001.npy", "../shard-00001.npy"), "not inside its folder"),
        (String::new(), "not a whole manifest"),
    ];
    for (manifest, problem) in cases {
        place.write("out/tokenfeed.json", manifest);
        assert_names(place.open("out", |_| ()), &["tokenfeed.json", problem]);
    }
    place.write(
        "out/tokenfeed.json",
        MANIFEST.replace("\"version\": 1", "\"added_later\": [], \"version\": 1"),
    );
    assert_eq!(place.read("out").tokens.len(), 5);
}
