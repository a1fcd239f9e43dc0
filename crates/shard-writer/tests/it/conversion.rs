use std::path::Path;

use serde_json::Value;
use shard_reader::internal::fingerprints;
use shard_reader::{Format, SourceOptions};
use shard_writer::{BuildOptions, Builder, ShardFormat};

use crate::common::{Place, Stored, assert_names, options};

#[test]
#[cfg(feature = "columnar")]
fn every_sample_format_converts_with_its_tokens_edges_mask_and_fingerprint() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/formats");
    let Ok(expected) = std::fs::read(samples.join("expected.json")) else {
        return eprintln!("skipped: no sample files at {}", samples.display());
    };
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    for case in expected.as_array().unwrap() {
        let (place, name, needs) = (Place::new(), &case["name"], &case["needs"]);
        let path = samples.join(case["path"].as_str().unwrap());
        let configure = |source: &mut SourceOptions| {
            source.dtype = needs["dtype"].as_str().map(|dtype| dtype.parse().unwrap());
            source.format = needs["format"].as_str().map(|format| format.parse().unwrap());
            source.mask = needs["mask"].as_str().map(String::from).into_iter().collect();
            source.column = needs["column"].as_str().map(String::from);
            source.row_len = needs["row_len"].as_u64();
        };
        let mut options = options(|options| configure(&mut options.source));
        // These files have text beside their ids.
        options.column =
            options.source.column.clone().or((case["family"] == "jsonl").then(|| "input_ids".into()));
        options.source.format = options.source.format.or((case["family"] == "text").then_some(Format::Text));
        let built = Builder::new(place.at("out"), &options).files(&[&path]);
        if !case["refuse"].is_null() {
            assert!(built.is_err(), "{name}");
            continue;
        }
        let source = place.open(&path, configure).unwrap();
        built.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(place.read("out"), Stored::of(&source), "{name}");
        let all = 0..source.token_count();
        let converted = place.open("out", |_| ()).unwrap();
        assert!(
            fingerprints(&converted, all.clone()).unwrap() == fingerprints(&source, all).unwrap(),
            "{name}"
        );
    }
}

#[test]
fn converting_there_and_back_gives_the_first_bytes() {
    let place = Place::new();
    Builder::new(place.at("npy"), &options(|o| o.shard_tokens = Some(4)))
        .documents(["one", "two", "ten"])
        .unwrap();
    for (format, read_as) in [(ShardFormat::Megatron, Format::Megatron), (ShardFormat::Llmc, Format::Llmc)] {
        let (there, back) = (format.to_string(), format!("{format}-back"));
        place.build("npy", &there, &options(|options| options.out_format = format)).unwrap();
        place.build(&there, &back, &options(|_| ())).unwrap();
        assert_eq!(place.files(&back), place.files("npy"));
        // The other tool's own files hold the tokens, without the manifest's help.
        let bare = Stored::of(
            &place.open(format!("{there}/*.bin"), |source| source.format = Some(read_as)).unwrap(),
        );
        assert_eq!(bare.tokens, place.read("npy").tokens);
    }
}

#[test]
fn token_files_can_be_resharded_cut_into_documents_or_fitted_to_rows() {
    let place = Place::new();
    place.write("in/1.bin", [1, 2, 9, 3]);
    place.write("in/2.bin", []);
    place.write("in/3.bin", [4, 9, 5]);
    let convert = |input: &str, out: &str, change: fn(&mut BuildOptions)| {
        let mut options = options(change);
        options.source.dtype = (input == "in").then_some(shard_reader::Dtype::U8);
        place.build(input, out, &options).map(|_| place.read(out))
    };
    let kept = convert("in", "kept", |_| ()).unwrap();
    assert_eq!((kept.tokens, kept.ends, kept.shards), (vec![1, 2, 9, 3, 4, 9, 5], None, vec![4, 0, 3]));
    assert_eq!(convert("in", "resharded", |o| o.shard_tokens = Some(5)).unwrap().shards, [5, 2]);
    assert_eq!(
        convert("in", "flat rows", |o| o.row_len = Some(3)).unwrap().tokens,
        [1, 2, 9, 3, 4, 9, 5, -100, -100]
    );
    let documents = convert("in", "documents", |o| o.eos_id = Some(9)).unwrap();
    assert_eq!(documents.documents(), [&[1, 2, 9][..], &[3, 4, 9], &[5]]);
    let ranged = convert("documents", "ranged", |o| o.source.range = "1..5".parse().unwrap()).unwrap();
    assert_eq!(ranged.documents(), [&[2, 9][..], &[3, 4]]);
    assert_eq!(convert("documents", "rows", |o| o.row_len = Some(2)).unwrap().tokens, [1, 2, 3, 4, 5, -100]);
    assert_eq!(convert("rows", "rows kept", |_| ()).unwrap(), place.read("rows"));
    let wider = convert("rows", "wider", |o| o.row_len = Some(3)).unwrap();
    assert_eq!(wider.tokens, [1, 2, -100, 3, 4, -100, 5, -100, -100]);
    assert_names(convert("in", "more", |o| (o.eos_id, o.eos_count) = (Some(9), Some(2))), &["eos_count"]);
}
