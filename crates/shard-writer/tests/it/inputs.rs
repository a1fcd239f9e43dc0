use std::io::Write;
use std::ops::ControlFlow;

use shard_writer::{BuildOptions, Builder, Event, Split};

use crate::common::{Place, Random, assert_names, jsonl, options, texts_of};

const TEXTS: [&str; 3] = ["first, \"quoted\"", "two\nlines; 🦀", "third"];
const CSV: &str = "id,text\n1,\"first, \"\"quoted\"\"\"\n2,\"two\nlines; 🦀\"\n3,third\n";

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn split(split: Split) -> BuildOptions {
    options(|options| options.split = split)
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let blocks = TEXTS.join("\n\n") + "\n";
    for (name, clean) in [("a.jsonl", &*jsonl(&TEXTS)), ("a.CSV", CSV), ("a.Txt", &blocks)] {
        let (with_bom, crlf) = (format!("\u{FEFF}{clean}"), clean.replace('\n', "\r\n"));
        let (front, back) = clean.as_bytes().split_at(9);
        let variants = [
            ("clean", clean.into()),
            ("BOM", with_bom.clone().into_bytes()),
            ("CRLF", crlf.clone().into_bytes()),
            ("CR", clean.replace('\n', "\r").into_bytes()),
            ("no last line end", clean.trim_end().into()),
            ("blank lines", format!("\n{clean}\n\n").into_bytes()),
            ("UTF-16LE", utf16(&format!("\u{FEFF}{crlf}"), u16::to_le_bytes)),
            ("UTF-16BE", utf16(&with_bom, u16::to_be_bytes)),
            ("UTF-16 without a BOM", utf16(clean, u16::to_le_bytes)),
            ("gzip in two members", [gzip(front), gzip(back)].concat()),
            ("zstd in two frames", [front, back].map(|half| zstd::encode_all(half, 1).unwrap()).concat()),
        ];
        for (variant, bytes) in variants {
            assert_eq!(texts_of(name, bytes, &split(Split::Block)).unwrap(), TEXTS, "{name}: {variant}");
        }
    }
    assert_eq!(texts_of("a.JSONL.GZ", gzip(jsonl(&TEXTS).as_bytes()), &options(|_| ())).unwrap(), TEXTS);
    assert_eq!(texts_of("no extension", jsonl(&TEXTS), &options(|_| ())).unwrap(), TEXTS);
}

#[test]
fn csv_is_read_with_any_separator_and_as_spreadsheets_write_it() {
    let tables = [
        "id;text\n1;a,b\n2;c\n",
        "text\tid\na,b\t1\nc\t2\n",
        "id|text|x\n1|a,b|\n2|c|\n",
        "id, text\n1,\" a,b\"\n2, c\n",
        "sep=;\nid;text\n1;a,b\n2;c\n",
        "My corpus,,\n,,\nid, Text ,\n1,\"a,b\",\n,,\n2,c,\n",
        "\"text\"\n\"a,b\"\n\"c\"",
    ];
    for table in tables {
        assert_eq!(texts_of("a.csv", table, &options(|_| ())).unwrap(), ["a,b", "c"], "{table:?}");
    }
    assert_eq!(texts_of("a.csv", "text\n\" \n\"\n", &options(|_| ())).unwrap(), [" \n"]);
    let kept =
        texts_of("a.csv", "body\n\"a\r\nb\"\n", &options(|options| options.column = Some("body".into())));
    assert_eq!(kept.unwrap(), ["a\r\nb"]);
}

#[test]
fn plain_text_gives_a_document_per_file_line_or_block() {
    let text = "a\nb\n \n\nc\n";
    assert_eq!(texts_of("a.txt", text, &split(Split::File)).unwrap(), [text]);
    assert_eq!(texts_of("a.txt", text, &split(Split::Line)).unwrap(), ["a", "b", " ", "c"]);
    assert_eq!(texts_of("a.txt", text, &split(Split::Block)).unwrap(), ["a\nb", "c"]);
}

#[test]
fn long_lines_and_documents_come_through_whole() {
    let long = Random::new(2).text(200_000).replace('\n', "é");
    // The second line's CRLF straddles the length at which lines are read in pieces.
    let lines = [format!("  {long}  "), "x".repeat((256 << 10) - 1), "end".into()];
    let saved = utf16(&format!("\u{FEFF}{}", lines.join("\r\n")), u16::to_le_bytes);
    assert!(texts_of("a.txt", &saved, &split(Split::Line)).unwrap() == lines);
    assert!(texts_of("a.txt", &saved, &options(|o| o.strip = true)).unwrap() == [lines.join("\n").trim()]);
    assert!(texts_of("a.jsonl", jsonl(&lines), &options(|_| ())).unwrap() == lines);
}

#[test]
fn a_bad_line_stops_the_build_with_its_file_and_line_or_is_skipped_and_reported() {
    let many = jsonl(&vec!["x".repeat(100); 5000]).into_bytes();
    type Bytes<'a> = &'a [u8];
    let cases: [(_, Bytes, Bytes, u64, _); 9] = [
        ("a.jsonl", &many, b"{\"text\": \"cut\n", 5001, "broken JSON"),
        ("a.jsonl", b"", b"{\"body\": \"b\"}\n", 1, "no column \"text\", only \"body\""),
        ("a.jsonl", b"{\"text\": \"a\"}\n\n", b"{\"text\": null}\n", 3, "null"),
        ("a.jsonl", b"{\"text\": \"a\"}\n", b"{\"text\": \"\xE9\"}\n", 2, "UTF-8"),
        ("a.jsonl", b"{\"text\": \"a\"}\n", b"{\"text\": \"a\"} {}\n", 2, "broken JSON"),
        ("a.txt", b"a\n\n", b"caf\xE9\n", 3, "UTF-8"),
        ("a.csv", b"id,text\r\n1,\"a\r\nb\"\r\n\r\n", b"2,caf\xE9\r\n", 5, "UTF-8"),
        ("a.csv", b"id,text\n1,a\n", b"2,no,quotes\n", 3, "3 fields"),
        ("a.csv", b"id,text\n1,a\n", b"2\n", 3, "1 fields"),
    ];
    for (name, before, bad, line, problem) in cases {
        let after: &[u8] = match name {
            "a.jsonl" => b"{\"text\": \"z\"}\n",
            "a.csv" => b"9,z\n",
            _ => b"z\n",
        };
        let place = Place::new();
        let input = place.write(name, [before, bad, after].concat());
        assert_names(
            place.build(name, "out", &split(Split::Line)),
            &[name, &format!("line {line}:"), problem],
        );
        assert!(!place.at("out").exists());

        let (lenient, mut skipped) = (options(|o| (o.skip_bad, o.split) = (true, Split::Line)), Vec::new());
        let note = |event| {
            skipped.extend(if let Event::Skipped(record) = event { Some(record.number) } else { None });
            ControlFlow::Continue(())
        };
        let summary = Builder::new(place.at("out"), &lenient).on_event(note).files(&[input]).unwrap();
        assert_eq!((summary.bad_records, skipped), (1, vec![line]));
        assert!(place.read("out").texts() == texts_of(name, [before, after].concat(), &lenient).unwrap());
    }
}

#[test]
fn what_lies_past_the_token_limit_is_never_an_error() {
    let input = jsonl(&["abc"]) + "broken\n";
    assert_eq!(
        texts_of("a.jsonl", input, &options(|options| options.token_limit = Some(4))).unwrap(),
        ["abc"]
    );
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_remedy_even_under_skip_bad() {
    let packed = gzip(Random::new(3).text(5000).as_bytes());
    let cases: [(&str, &[u8], &str); 8] = [
        ("a.txt.gz", &packed[..packed.len() - 20], "cut short"),
        ("a.txt.xz", b"\xFD7zXZ\0\0\0", "xzcat"),
        ("a.json", b"[\n {\"text\": \"a\"},\n", "cut short"),
        ("a.csv", b"id;body\n1;a\n", "\"id\", \"body\""),
        ("a.jsonl", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.bin", b"\x01\0\x02\0", "dtype"),
        ("a.parquet", b"PAR1\x15\0", "a.parquet"),
        ("a.xlsx", b"PK\x03\x04\0\0", "CSV"),
    ];
    for (name, bytes, remedy) in cases {
        assert_names(texts_of(name, bytes, &options(|options| options.skip_bad = true)), &[name, remedy]);
    }
    assert_names(texts_of("a.csv", "text\na\n\"b\nc\n", &options(|_| ())), &["line 3", "never closed"]);
    let ids = options(|options| options.column = Some("ids".into()));
    assert_names(texts_of("a.csv", "ids\n\"[1, 2]\"\n", &ids), &["a.csv", "JSON Lines"]);
    assert_names(Place::new().build("nowhere.txt", "out", &options(|_| ())), &["nowhere.txt"]);
}

#[test]
fn a_folder_is_read_in_natural_order_without_its_clutter_or_the_output() {
    let place = Place::new();
    for name in ["10.txt", "2.txt", "sub/1.txt", "README.md", ".hidden", "3.txt.tmp"] {
        place.write(&format!("in/{name}"), name);
    }
    let overwrite = options(|options| options.existing = shard_writer::Existing::Overwrite);
    for _ in 0..2 {
        place.build("in", "in/out", &overwrite).unwrap();
        assert_eq!(place.read("in/out").texts(), ["2.txt", "10.txt", "sub/1.txt"]);
    }
    place.build("in/*.txt", "out", &overwrite).unwrap();
    assert_eq!(place.read("out").texts(), ["2.txt", "10.txt"]);

    _ = ["splits/train.jsonl", "splits/val.jsonl"].map(|name| place.write(name, jsonl(&["a"])));
    assert_names(place.build("splits", "out", &overwrite), &["several splits"]);
    place.write("in/z.jsonl", "{\"input_ids\": [1]}");
    assert_names(place.build("in", "in/out", &overwrite), &["z.jsonl", "ids"]);
}

#[test]
fn json_lines_are_read_as_the_loader_reads_them() {
    let texts = |bytes: &str, name| texts_of(name, bytes, &options(|_| ())).unwrap();
    let with_nan = "{\"text\": \"a NaN\", \"score\": NaN}\n{\"loss\": -Infinity, \"text\": \"b\"}\n";
    for name in ["a.jsonl", "no extension"] {
        assert_eq!(texts(with_nan, name), ["a NaN", "b"]);
        assert_eq!(texts("{\"text\":\r\"a\"}\r{\"text\": \"b\"}\n", name), ["a", "b"]);
    }
    for prose in ["{\"a\": 1} is JSON.\nThis is not.\n", "{\n\"a\": 1\n}\n"] {
        assert_eq!(texts(prose, "no extension"), [prose]);
    }
    let chinese = "字".repeat(50);
    let saved = utf16(&jsonl(&[&chinese]), u16::to_le_bytes);
    assert_eq!(texts_of("a.jsonl", saved, &options(|_| ())).unwrap(), [chinese]);

    let place = Place::new();
    place.write("class.jsonl", "{\"tokens\": [4, 5], \"labels\": 1}\n");
    place.build("class.jsonl", "class", &options(|_| ())).unwrap();
    assert_eq!((place.read("class").tokens, place.read("class").mask), (vec![4, 5], None));
    place.write("late.jsonl", "{\"input_ids\": [4]}\n{\"input_ids\": [5], \"labels\": [-100]}\n");
    assert_names(place.build("late.jsonl", "late", &options(|_| ())), &["line 2", "earlier lines do not"]);
    place.write("tags.jsonl", "{\"body\": \"words\", \"tags\": [1]}\n");
    assert_names(place.build("tags.jsonl", "tags", &options(|_| ())), &["no column \"text\""]);
}

#[test]
fn a_named_mask_is_stored_as_the_loader_reads_it() {
    let cases: [(&[i64], &[i64], &[u8]); 3] = [
        (&[5, 6, 7, 8, 9], &[0, 1, -100, 0, 9], &[0, 1, 0, 0, 1]),
        (&[0, 5, 0, 6], &[0, 5, 0, -100], &[1, 1, 1, 0]),
        (&[0, 5, 0, 6], &[0, 1, 0, 0], &[0, 1, 0, 0]),
    ];
    for (ids, values, flags) in cases {
        let place = Place::new();
        let line = |(id, value)| format!("{{\"input_ids\": [{id}], \"m\": [{value}]}}\n");
        place.write("a.jsonl", ids.iter().zip(values).map(line).collect::<String>());
        place.build("a.jsonl", "lines", &options(|options| options.source.mask = vec!["m".into()])).unwrap();
        let document = shard_writer::Document::Masked { ids: ids.into(), mask: values.into() };
        shard_writer::Builder::new(place.at("document"), &options(|_| ())).documents([document]).unwrap();
        for out in ["lines", "document"] {
            assert_eq!(place.read(out).mask.as_deref(), Some(flags), "{out}: {values:?}");
        }
    }
}

#[test]
fn globs_mean_what_they_mean_to_the_loader() {
    let place = Place::new();
    for (name, text) in
        [("r[12]/a.txt", "a"), ("r1/a.txt", "b"), ("r1/b.txt", "c"), ("r1/c.txt", "d"), ("x{1,2}/a.txt", "e")]
    {
        place.write(name, text);
    }
    for (number, (pattern, expected)) in
        [("r[12]/*.txt", "a"), ("r1/{c,a}.txt", "bd"), ("x{1,2}/*", "e"), ("r1/**", "bcd")]
            .into_iter()
            .enumerate()
    {
        let out = format!("out{number}");
        place.build(pattern, &out, &options(|options| options.eos_count = Some(0))).unwrap();
        assert_eq!(place.read(&out).tokens, expected.bytes().map(i64::from).collect::<Vec<_>>(), "{pattern}");
    }
}

#[test]
fn json_lines_of_ids_keep_their_labels_as_the_mask() {
    let place = Place::new();
    place.write(
        "a.jsonl",
        "{\"input_ids\": [4, 5], \"labels\": [-100, 5]}\n{\"labels\": [1], \"input_ids\": [1]}\n",
    );
    place.build("a.jsonl", "out", &options(|_| ())).unwrap();
    let stored = place.read("out");
    assert_eq!((stored.documents(), stored.mask.as_deref()), (vec![&[4, 5][..], &[1]], Some(&[0, 1, 1][..])));

    place.write("b.jsonl", "{\"input_ids\": [4, 5], \"labels\": [5, 6]}\n");
    assert_names(place.build("b.jsonl", "shifted", &options(|_| ())), &["line 1", "unshifted"]);
    place.build("b.jsonl", "bare", &options(|options| options.source.mask = vec!["none".into()])).unwrap();
    assert_eq!(place.read("bare").mask, None);
}
