//! Each document leads back to its file and record, whatever the build went through.

use std::ops::ControlFlow;

use serde_json::{Value, json};
use shard_reader::internal::OriginReader;
use shard_writer::{BuildOptions, Builder, Document, Event, Existing, Part, ShardFormat, Split};

use crate::common::{Place, Random, assert_names, options};

/// The file, the record and the fields.
type Origin = (Option<String>, Option<u64>, Value);

/// The origin of each document or row, having checked that its first, middle and last token all give it.
fn origins(place: &Place, out: &str) -> Vec<Origin> {
    let (stored, source, mut reader) =
        (place.read(out), place.open(out, |_| ()).unwrap(), OriginReader::default());
    let rows = |len: u64| (1..=stored.tokens.len() as u64 / len).map(|row| row * len).collect();
    let ends: Vec<u64> = stored.row_len.map(rows).or(stored.ends.clone()).unwrap();
    let mut origin = |token| {
        let found = reader.at(&source, token).unwrap();
        (
            found.file,
            found.record,
            found.fields.map_or(Value::Null, |json| serde_json::from_str(&json).unwrap()),
        )
    };
    let of_document = |(&start, &end): (&u64, &u64)| {
        let first = origin(start);
        assert_eq!([origin((start + end) / 2), origin(end - 1)], [first.clone(), first.clone()]);
        first
    };
    [0].iter().chain(&ends).zip(&ends).map(of_document).collect()
}

fn at(file: &str, record: u64, fields: Value) -> Origin {
    (Some(file.into()), Some(record), fields)
}

fn keeping(columns: &[&str]) -> BuildOptions {
    options(|options| options.keep = columns.iter().map(|&column| column.into()).collect())
}

/// Writes files with blank, empty and bad lines among their documents, and gives the origins of those.
fn write_random_files(place: &Place, random: &mut Random) -> Vec<Origin> {
    let mut expected = Vec::new();
    for name in ["a.jsonl", "b/empty.jsonl", "b/z.jsonl"] {
        let mut text = String::new();
        for line in 1..=if name.contains("empty") { 0 } else { 300 + random.below(300) as u64 } {
            let (id, words) = (format!("{name}#{line}"), 1 + random.below(400));
            text += &match random.below(8) {
                0 => String::new(),
                1 => json!({"text": "", "id": id}).to_string(),
                2 => "{\"text\": ".into(),
                _ => {
                    expected.push(at(name, line, json!({ "id": id })));
                    json!({"text": random.text(words), "id": id}).to_string()
                }
            };
            text.push('\n');
        }
        place.write(&format!("in/{name}"), text);
    }
    expected
}

#[test]
fn origins_stay_right_through_skipped_records_parts_stops_appends_and_converting() {
    for seed in 0..8 {
        let (place, random) = (Place::new(), &mut Random::new(seed));
        let expected = write_random_files(&place, random);
        let mut options = keeping(&["id"]);
        (options.skip_bad, options.shard_tokens) = (true, Some(20_000 + random.below(200_000) as u64));
        options.row_len = (seed % 4 == 1).then_some(700);
        options.out_format = if seed % 4 == 2 { ShardFormat::Megatron } else { ShardFormat::Npy };

        place.build("in", "whole", &options).unwrap();
        assert_eq!(origins(&place, "whole"), expected, "seed {seed}");

        let is_late = |event| matches!(event, Event::Progress(done) if done.tokens > 250_000);
        let stop = |event| if is_late(event) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        assert!(Builder::new(place.at("stopped"), &options).on_event(stop).files(&[place.at("in")]).is_err());
        assert!(place.build("in", "stopped", &options).unwrap().resumed_shards > 0);
        assert!(place.files("stopped") == place.files("whole"), "seed {seed}");

        options.existing = Existing::Append;
        for number in 1..=5 {
            options.part = Some(Part::new(number, 5).unwrap());
            place.build("in", "whole", &options).unwrap();
        }
        Builder::new(place.at("whole"), &options).join().unwrap();
        assert_eq!(origins(&place, "whole"), [&expected[..], &expected].concat(), "seed {seed}");

        place
            .build("stopped", "converted", &crate::common::options(|o| o.shard_tokens = Some(33_333)))
            .unwrap();
        assert_eq!(origins(&place, "converted"), expected, "seed {seed}");
    }
}

#[test]
fn a_record_is_the_line_where_a_document_starts_or_its_row() {
    let long = "word ".repeat(200_000);
    let cases = [
        ("a.txt", "one\n\n\ntwo\nmore\n".to_owned(), Split::File, vec![1]),
        ("a.txt", "one\n\n\ntwo\nmore\n".into(), Split::Line, vec![1, 4, 5]),
        ("a.txt", format!("\none\n\n\n{long}\nmore\n\nlast"), Split::Block, vec![2, 5, 8]),
        ("a.csv", "Title\nid,text\n1,\"two\nlines\"\n\n2,\n3,three\n".into(), Split::File, vec![1, 3]),
        ("a.json", r#"[{"text": "one"}, {"text": ""}, {"text": "three"}]"#.into(), Split::File, vec![1, 3]),
        ("a.jsonl", "{\"input_ids\": [1]}\n\n{\"input_ids\": [2, 3]}".into(), Split::File, vec![1, 3]),
    ];
    for (name, text, split, records) in cases {
        let place = Place::new();
        place.write(&format!("deep/{name}"), text);
        let options = options(|options| (options.split, options.shard_tokens) = (split, Some(300_000)));
        place.build(&format!("deep/{name}"), "out", &options).unwrap();
        assert_eq!(
            origins(&place, "out"),
            Vec::from_iter(records.iter().map(|&record| at(name, record, Value::Null)))
        );
    }
}

#[test]
fn kept_fields_stay_as_they_are_and_a_column_that_no_record_has_is_refused() {
    let place = Place::new();
    let big =
        r#"{"text": "a", "id": 123456789012345678901234567890, "meta": {"url": "https://h/?q=\u001b"}}"#;
    place.write("a.jsonl", format!("{{\"text\": \"b\"}}\n{big}"));
    place.build("a.jsonl", "out", &keeping(&["id", "meta.url"])).unwrap();
    let source = place.open("out", |_| ()).unwrap();
    let fields = [0, 2].map(|token| OriginReader::default().at(&source, token).unwrap().fields.unwrap());
    let second = r#"{"id":123456789012345678901234567890,"meta.url":"https://h/?q=\u001b"}"#;
    assert_eq!(fields, [r#"{"id":null,"meta.url":null}"#, second]);

    place.write("a.csv", "ID;text\n007;a\n");
    place.build("a.csv", "csv", &keeping(&["id"])).unwrap();
    assert_eq!(origins(&place, "csv"), [at("a.csv", 1, json!({"id": "007"}))]);

    place.write("a.txt", "a");
    for input in ["a.jsonl", "a.csv", "a.txt", "out"] {
        assert_names(place.build(input, "no", &keeping(&["uri"])), &["keep"]);
    }
}

#[test]
fn the_documents_of_an_iterator_are_numbered_and_cost_a_few_bytes_each() {
    let (place, plain) = (Place::new(), options(|_| ()));
    Builder::new(place.at("out"), &plain)
        .documents((0..3000).map(|i| if i % 3 == 0 { "" } else { "a" }))
        .unwrap();
    let expected =
        (1..=3000).filter(|number| number % 3 != 1).map(|number| (None, Some(number), Value::Null));
    assert_eq!(origins(&place, "out"), Vec::from_iter(expected));
    assert!(place.files("out")["index/shard-00000.origins"].len() < 2000 * 6);

    let records =
        ["{\n\"text\": \"a\", \"id\": [7]}", "{\"text\": \"b\"}"].map(|json| Document::Json(json.into()));
    Builder::new(place.at("json"), &keeping(&["id"])).documents(records).unwrap();
    assert_eq!(
        origins(&place, "json"),
        [(None, Some(1), json!({"id": [7]})), (None, Some(2), json!({"id": null}))]
    );
}

#[test]
fn damaged_origins_are_an_error_that_names_their_file() {
    let place = Place::new();
    Builder::new(place.at("out"), &options(|_| ())).documents(["a", "b"]).unwrap();
    let whole = place.files("out")["index/shard-00000.origins"].clone();
    for len in 0..whole.len() {
        place.write("out/index/shard-00000.origins", &whole[..len]);
        assert_names(
            OriginReader::default().at(&place.open("out", |_| ()).unwrap(), 0),
            &["shard-00000.origins"],
        );
    }
    let (source, store) = place.source("out");
    assert!(
        shard_reader::verify(&source, &store, None).unwrap().problems[0].to_string().contains(".origins")
    );
}

#[cfg(feature = "columnar")]
#[test]
fn the_rows_of_a_table_keep_their_numbers_and_their_values() {
    use std::sync::Arc;

    use arrow_array::types::Int32Type;
    use arrow_array::{
        ArrayRef, Date32Array, Float64Array, ListArray, RecordBatch, StringArray, UInt64Array,
    };

    let columns: [(_, ArrayRef); 4] = [
        ("id", Arc::new(UInt64Array::from(vec![1, u64::MAX]))),
        ("text", Arc::new(StringArray::from(vec![None, Some("a\n")]))),
        ("score", Arc::new(Float64Array::from(vec![None, Some(0.1)]))),
        ("day", Arc::new(Date32Array::from(vec![0, 365]))),
    ];
    for file in crate::columnar::encodings(&RecordBatch::try_from_iter(columns).unwrap()) {
        let place = Place::new();
        place.write("t", file);
        for (out, columns) in [("plain", &[][..]), ("kept", &["day", "id", "score"])] {
            let mut options = keeping(columns);
            options.skip_bad = true;
            place.build("t", out, &options).unwrap();
            let fields = if columns.is_empty() {
                Value::Null
            } else {
                json!({"day": "1971-01-01", "id": u64::MAX, "score": 0.1})
            };
            assert_eq!(origins(&place, out), [at("t", 2, fields.clone()), at("t", 4, fields)]);
            assert_eq!(place.read(out).texts(), ["a\n"; 2]);
        }
    }

    let ids: ArrayRef =
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(3), Some(4)])]));
    let place = Place::new();
    place.write(
        "t.parquet",
        &crate::columnar::encodings(&RecordBatch::try_from_iter([("input_ids", ids)]).unwrap())[0],
    );
    place.build("t.parquet", "out", &options(|_| ())).unwrap();
    assert_eq!(origins(&place, "out"), [at("t.parquet", 1, Value::Null), at("t.parquet", 2, Value::Null)]);
}

#[cfg(feature = "tokenizers")]
#[test]
fn a_dataset_keeps_a_copy_of_its_tokenizer_and_of_no_other() {
    use shard_writer::Tokenizer;

    use crate::tokenizers::{gpt2, load};

    let place = Place::new();
    place.write("a.txt", "the the");
    let stored = |out| Tokenizer::stored_in(&place.open(out, |_| ()).unwrap());
    for config in [gpt2(false), gpt2(true)] {
        let tokenizer = load(&place, &config).unwrap();
        let options = options(|options| {
            (options.tokenizer, options.existing) = (Some(tokenizer.clone()), Existing::Overwrite)
        });
        place.build("a.txt", "out", &options).unwrap();
        std::fs::remove_dir_all(place.at("model")).unwrap();
        assert_eq!(stored("out").unwrap().unwrap().digest(), tokenizer.digest());
    }
    let copies: Vec<_> = place.files("out").into_keys().filter(|name| name.contains("tokenizer")).collect();
    assert_eq!(copies.len(), 1);

    place.build("out", "converted", &options(|_| ())).unwrap();
    assert_eq!(stored("converted").unwrap().unwrap().decode(&[259]).unwrap(), " the");
    place.write(&format!("out/{}", copies[0]), gpt2(false).to_string());
    assert_names(stored("out"), &[&copies[0], "changed"]);
}
