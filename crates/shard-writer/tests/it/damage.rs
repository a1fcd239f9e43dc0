//! No damaged input makes a parser panic or allocate much, and each limit holds.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::Value;
use shard_writer::{Builder, Event, Split};
use xxhash_rust::xxh3::xxh3_64;

use crate::common::{Place, Random, assert_names, jsonl, options, texts_of};
use crate::inputs::{gzip, utf16};

static LARGEST: AtomicUsize = AtomicUsize::new(0);
/// Held by tests that measure allocations, and by those that make large ones.
static MEASURING: Mutex<()> = Mutex::new(());

struct Watched;

// SAFETY: every call is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.fetch_max(layout.size(), Relaxed);
        // SAFETY: the caller's promise is ours.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is ours.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// Calls `check` with damaged copies of `clean`, and wants some to pass and some to fail.
fn survives(clean: &[u8], rounds: u64, mut check: impl FnMut(&[u8]) -> bool) {
    let _measuring = MEASURING.lock();
    LARGEST.store(0, Relaxed);
    assert!(check(clean));
    let mut refused = 0;
    for seed in 0..rounds {
        let (mut random, mut bytes) = (Random::new(seed), clean.to_vec());
        for _ in 0..=random.below(3) {
            const TELLING: &[u8] = b"\0\xFF\"\n\r,{}[]\\9-";
            let at = random.below(bytes.len());
            bytes[at] =
                if seed % 2 == 0 { TELLING[random.below(TELLING.len())] } else { random.below(256) as u8 };
        }
        bytes.truncate(if seed % 3 == 0 { random.below(bytes.len()) } else { usize::MAX });
        refused += u64::from(!check(&bytes));
    }
    assert!(refused > 0, "the damage was never noticed");
    assert!(LARGEST.load(Relaxed) < 32 << 20, "{} bytes were allocated at once", LARGEST.load(Relaxed));
}

#[test]
fn damaged_text_is_read_or_refused() {
    let lines = jsonl(&["one \"é\"", "two\n🦀"]);
    let inputs = [
        ("a.jsonl", lines.clone().into_bytes()),
        (
            "a.jsonl",
            b"{\"input_ids\": [1, 22], \"labels\": [-100, 22]}\n{\"input_ids\": [], \"labels\": []}\n".into(),
        ),
        ("a.csv", "id;text\r\n1;\"a;\"\"é\r\nb\"\r\n2;🦀\r\n".into()),
        ("a.txt", "one é\r\n\r\ntwo 🦀\nthree".into()),
        ("a.txt", utf16("\u{FEFF}one é\r\n\r\ntwo 🦀🦀", u16::to_le_bytes)),
        ("a.jsonl.gz", gzip(lines.as_bytes())),
        ("a.jsonl.zst", zstd::encode_all(lines.as_bytes(), 1).unwrap()),
    ];
    for (name, clean) in inputs {
        let mut round = 0;
        survives(&clean, 150, |bytes| {
            round += 1;
            let split = [Split::File, Split::Line, Split::Block][round % 3];
            let place = Place::new();
            place.write(name, bytes);
            let built =
                place.build(name, "out", &options(|o| (o.split, o.skip_bad) = (split, round % 4 == 0)));
            assert_eq!(built.is_ok(), place.open("out", |_| ()).is_ok());
            built.is_ok()
        });
    }
}

#[test]
fn a_damaged_manifest_is_refused_or_gives_the_same_tokens() {
    let place = Place::new();
    Builder::new(place.at("out"), &options(|options| options.shard_tokens = Some(7)))
        .documents(["some", "texts"])
        .unwrap();
    let tokens = place.read("out").tokens;
    survives(&place.files("out")["tokenfeed.json"], 1500, |bytes| {
        place.write("out/tokenfeed.json", bytes);
        let Ok(source) = place.open("out", |_| ()) else { return false };
        let mut read = vec![0; source.token_count() as usize];
        source.read(0, &mut read).inspect(|()| assert_eq!(read, tokens)).is_ok()
    });
}

#[test]
fn a_damaged_journal_never_gives_other_bytes() {
    let (place, options) = (Place::new(), options(|options| options.shard_tokens = Some(4)));
    place.write("in.jsonl", jsonl(&["some", "texts"]));
    place.build("in.jsonl", "whole", &options).unwrap();
    let mut part = options.clone();
    part.part = Some("1/1".parse().unwrap());
    place.build("in.jsonl", "stopped", &part).unwrap();
    let (whole, stopped) = (place.files("whole"), place.files("stopped"));
    let journal = "tokenfeed.tmp/part-1-of-1/journal.log";
    survives(&stopped[journal], 200, |bytes| {
        stopped.iter().for_each(|(name, bytes)| _ = place.write(&format!("out/{name}"), bytes));
        place.write(&format!("out/{journal}"), bytes);
        let resumed = place.build("in.jsonl", "out", &part).unwrap().resumed_shards;
        Builder::new(place.at("out"), &options).join().unwrap();
        assert!(place.files("out") == whole);
        std::fs::remove_dir_all(place.at("out")).unwrap();
        resumed == 3
    });
}

#[test]
fn a_journal_line_that_cannot_be_right_is_done_again_though_its_checksum_holds() {
    let (place, options) = (Place::new(), options(|o| (o.shard_tokens, o.token_limit) = (Some(4), Some(10))));
    place.write("in.jsonl", jsonl(&["some", "texts"]));
    place.build("in.jsonl", "whole", &options).unwrap();
    let stop =
        |event| if matches!(event, Event::Progress(at) if at.tokens > 0) { Break(()) } else { Continue(()) };
    Builder::new(place.at("stopped"), &options).on_event(stop).files(&[place.at("in.jsonl")]).unwrap_err();
    let (stopped, journal) = (place.files("stopped"), "tokenfeed.tmp/whole/journal.log");
    let outside = place.write("outside.tokens.tmp", &stopped["tokenfeed.tmp/whole/00001.tokens.tmp"]);
    let changes: [(&str, Value, u64); _] = [
        ("/mark/lines", 0.into(), 2),
        ("/mark/lines", u64::MAX.into(), 1),
        ("/mark/shaping/counts/tokens", 11.into(), 1),
        ("/mark/shaping/counts/documents", u64::MAX.into(), 1),
        ("/mark/shaping/length", u64::MAX.into(), 1),
        ("/mark/filling/shard", u64::MAX.into(), 1),
        ("/entry/tokens", ((1u64 << 63) + 4).into(), 1),
        ("/entry/index/documents", ((1u64 << 61) + 1).into(), 1),
        ("/entry/index", Value::Null, 1),
        ("/entry/file", "../../../outside.tokens.tmp".into(), 1),
    ];
    for (field, value, resumed) in changes {
        let lines: Vec<_> = str::from_utf8(&stopped[journal]).unwrap().lines().collect();
        let mut second: Value = serde_json::from_str(&lines[2][17..]).unwrap();
        *second["shard"].pointer_mut(field).unwrap() = value;
        let second = format!("{:016x} {second}", xxh3_64(second.to_string().as_bytes()));
        stopped.iter().for_each(|(name, bytes)| _ = place.write(&format!("out/{name}"), bytes));
        place.write(&format!("out/{journal}"), [lines[0], lines[1], &second].join("\n"));
        assert_eq!(place.build("in.jsonl", "out", &options).unwrap().resumed_shards, resumed, "{field}");
        assert!(place.files("out") == place.files("whole") && outside.exists(), "{field}");
        std::fs::remove_dir_all(place.at("out")).unwrap();
    }
}

#[test]
fn a_record_past_the_limit_is_refused() {
    let _measuring = MEASURING.lock();
    let lines = format!(
        "{{\"text\": \"a\"}}\n{{\"text\": \"{}\"}}\n{{\"text\": \"b\"}}\nbroken",
        "x".repeat(64 << 20)
    );
    assert_names(texts_of("a.jsonl", &lines, &options(|_| ())), &["line 2", "64 MiB"]);
    assert_eq!(texts_of("a.jsonl", &lines, &options(|options| options.skip_bad = true)).unwrap(), ["a", "b"]);
    let wide = format!("text\n{}\n", ",".repeat(70_000));
    assert_names(texts_of("a.csv", wide, &options(|_| ())), &["line 2", "65536 fields"]);
}

#[test]
fn a_manifest_cannot_name_a_file_outside_its_folder() {
    let place = Place::new();
    Builder::new(place.at("out"), &options(|_| ())).documents(["some", "texts"]).unwrap();
    let files = place.files("out");
    let outside = place.write("outside.ends", &files["index/shard-00000.ends"]).display().to_string();
    for name in [outside.clone(), format!("index/{outside}"), "index/../../outside.ends".into()] {
        let manifest = str::from_utf8(&files["tokenfeed.json"]).unwrap();
        place.write("out/tokenfeed.json", manifest.replace("index/shard-00000.ends", &name));
        assert_names(place.open("out", |_| ()), &[place.at("out/").to_str().unwrap(), "outside.ends"]);
    }
}
