//! What a build reports: its warnings, and what is trained on.

use std::fs;
use std::ops::ControlFlow;

use serde_json::{Value, json};
use shard_writer::{BuildOptions, Builder, Document, Event, Existing, Part, Result, Summary, Warning};
use xxhash_rust::xxh3::xxh3_64;

use crate::common::{Place, Random, assert_names, options};

/// The result of a build into `out`, and its events.
pub struct Report {
    pub result: Result<Summary>,
    pub warnings: Vec<Warning>,
    pub notes: Vec<String>,
}

pub fn report(
    place: &Place,
    options: &BuildOptions,
    run: impl FnOnce(Builder<'_>) -> Result<Summary>,
) -> Report {
    let (mut warnings, mut notes) = (Vec::new(), Vec::new());
    let result = run(Builder::new(place.at("out"), options).on_event(|event| {
        match event {
            Event::Warning(warning) => warnings.push(warning),
            Event::Note(note) => notes.push(note),
            _ => {}
        }
        ControlFlow::Continue(())
    }));
    assert!(result.iter().all(|summary| summary.warnings == warnings));
    Report { result, warnings, notes }
}

impl Report {
    pub fn kinds(&self) -> Vec<&'static str> {
        self.warnings.iter().map(Warning::kind).collect()
    }

    #[track_caller]
    pub fn assert_warns(&self, kind: &str, words: &[&str]) {
        assert_eq!(self.kinds(), [kind], "{:?}", self.result);
        assert_names(Err::<(), _>(&self.warnings[0]), words);
    }
}

pub fn manifest(place: &Place) -> Value {
    serde_json::from_slice(&fs::read(place.at("out/tokenfeed.json")).unwrap()).unwrap()
}

/// Takes all that the first release did not write out of the journal in `folder`.
pub fn as_first_release(place: &Place, folder: &str) {
    fn strip(value: &mut Value) {
        const NEW: &str =
            "added_tokens mask_is_optional applies_default_masks targets findings --special-tokens";
        let Value::Object(fields) = value else { return };
        fields.retain(|key, _| !NEW.split(' ').any(|new| new == key));
        fields.entry("--mask").and_modify(|mask| *mask = json!("[]"));
        fields.values_mut().for_each(strip);
    }
    let journal = format!("out/tokenfeed.tmp/{folder}/journal.log");
    let rewrite = |line: &str| {
        let mut value = serde_json::from_str(line.split_once(' ').unwrap().1).unwrap();
        strip(&mut value);
        format!("{:016x} {value}\n", xxh3_64(value.to_string().as_bytes()))
    };
    place.write(
        &journal,
        fs::read_to_string(place.at(&journal)).unwrap().lines().map(rewrite).collect::<String>(),
    );
}

#[test]
fn the_targets_are_those_of_a_plain_count_however_the_build_is_cut_into_parts() {
    for seed in 0..12 {
        let (place, mut random) = (Place::new(), Random::new(seed));
        let mut document = || {
            let ids: Vec<i64> = (0..random.below(7)).map(|_| [5, 6, 7, -100][random.below(4)]).collect();
            (ids.iter().map(|_| i64::from(random.below(3) == 0)).collect::<Vec<_>>(), ids)
        };
        let documents: Vec<_> = (0..15).map(|_| document()).collect();
        let targets = documents
            .iter()
            .map(|(mask, ids)| (1..ids.len()).filter(|&at| mask[at] == 1 && ids[at] != -100).count() as u64);
        let expected =
            (Some(targets.clone().sum()), Some(targets.filter(|&count| count == 0).count() as u64));
        let counted = |summary: Summary| (summary.trained_tokens, summary.untrained_documents);

        let rows = documents.iter().cloned().map(|(mask, ids)| Document::Masked { ids, mask });
        let short_shards = options(|o| o.shard_tokens = Some(2));
        assert_eq!(counted(Builder::new(place.at("in"), &short_shards).documents(rows).unwrap()), expected);
        // These parts begin and end inside documents.
        for number in 1..=20 {
            place.build("in", "out", &options(|o| o.part = Some(Part::new(number, 20).unwrap()))).unwrap();
        }
        assert_eq!(counted(Builder::new(place.at("out"), &short_shards).join().unwrap()), expected, "{seed}");
    }
}

#[test]
fn rows_count_neither_their_padding_nor_what_is_cut_and_the_summary_names_the_special_tokens() {
    let rows = options(|o| (o.row_len, o.bos_id) = (Some(5), Some(1)));
    let summary = Builder::new(Place::new().at("out"), &rows).documents(["a", "abcdefg"]).unwrap();
    assert_eq!((summary.trained_tokens, summary.bos_id, summary.eos_id), (Some(2 + 4), Some(1), Some(256)));
}

#[test]
fn work_that_the_first_release_did_not_count_leaves_the_targets_unknown() {
    let place = Place::new();
    place.write("in.jsonl", "{\"text\": \"abc\"}\n".repeat(4));
    let part =
        |number| place.build("in.jsonl", "out", &options(|o| o.part = Part::new(number, 2).ok())).unwrap();
    part(1);
    as_first_release(&place, "part-1-of-2");
    assert_eq!((part(1).trained_tokens, part(2).trained_tokens), (None, Some(6)));
    let joined = Builder::new(place.at("out"), &options(|_| ())).join().unwrap();
    assert_eq!((joined.tokens, joined.trained_tokens, joined.untrained_documents), (16, None, None));
}

#[test]
fn a_build_that_trains_on_nothing_gets_a_warning() {
    for (mask, row_len, warns) in
        [([0, 0, 0], None, true), ([0, 0, 1], Some(2), true), ([0, 0, 1], None, false)]
    {
        let document = Document::Masked { ids: vec![5, 6, 7], mask: mask.into() };
        let report =
            report(&Place::new(), &options(|o| o.row_len = row_len), |builder| builder.documents([document]));
        assert_eq!(report.kinds() == ["nothing-trained"], warns, "{mask:?}");
    }
}

#[test]
fn appending_the_same_documents_again_gets_a_warning() {
    let (place, options) =
        (Place::new(), options(|o| (o.existing, o.shard_tokens) = (Existing::Append, Some(4))));
    let append = |text| report(&place, &options, |builder| builder.documents([text]));
    assert!(append("abcd").kinds().is_empty());
    // Its last shard is the same lone end token.
    assert!(append("efgh").kinds().is_empty());
    append("abcd").assert_warns("appended-twice", &["shard-00004.npy repeats shard-00000.npy"]);
}

#[test]
fn an_append_keeps_unknown_fields_at_every_level_also_when_its_last_step_is_stopped() {
    let (place, options) = (Place::new(), options(|o| o.existing = Existing::Append));
    place.write("in.txt", "new");
    Builder::new(place.at("out"), &options).documents(["old"]).unwrap();
    let mut fields = manifest(&place);
    for level in ["", "/tokenizer", "/shards/0", "/shards/0/index"] {
        fields.pointer_mut(level).unwrap()["note"] = json!({"tokens": level});
    }
    let huge = "123456789012345678901234567890";
    place.write(
        "out/tokenfeed.json",
        fields.to_string().replacen('{', &format!("\u{feff}{{\"huge\": {huge}, "), 1),
    );
    fs::create_dir(place.at("out/shard-00001.npy")).unwrap();
    place.build("in.txt", "out", &options).unwrap_err();
    fs::remove_dir(place.at("out/shard-00001.npy")).unwrap();
    let steps = fs::read(place.at("out/tokenfeed.tmp/publishing.tmp")).unwrap();
    for _ in 0..2 {
        // The second time, the stop came after the manifest was written.
        place.write("out/tokenfeed.tmp/publishing.tmp", &steps);
        place.build("in.txt", "out", &options).unwrap();
        assert_eq!(place.read("out").texts(), ["old", "new"]);
        let now = manifest(&place);
        assert!(
            [&now["note"], &now["tokenizer"], &now["shards"][0]]
                == [&fields["note"], &fields["tokenizer"], &fields["shards"][0]]
        );
        assert!(fs::read_to_string(place.at("out/tokenfeed.json")).unwrap().contains(huge));
    }
}

#[test]
fn texts_that_are_paths_get_a_warning_also_if_the_build_fails() {
    let place = Place::new();
    let file = place.write("my notes", "text").to_str().unwrap().to_owned();
    let options = options(|o| o.existing = Existing::Overwrite);
    let build = |texts: &[&str]| report(&place, &options, |builder| builder.documents(texts.iter().copied()));
    build(&[&file, "data/*.jsonl.gz"]).assert_warns("texts-are-paths", &["my notes", "Builder::files"]);
    build(&["https://me:PASS@host/a.jsonl?sig=SECRET"])
        .assert_warns("texts-are-paths", &["\"https://host/a.jsonl\""]);
    for ordinary in [&["src", "tests"][..], &["README.md", "is a file"], &["see a.txt"], &["/"]] {
        assert!(build(ordinary).kinds().is_empty(), "{ordinary:?}");
    }
    let failed = report(&place, &options, |builder| builder.try_documents([Ok("a.txt"), Err("stop")]));
    assert!(failed.result.is_err() && failed.kinds() == ["texts-are-paths"]);
}

#[test]
fn a_negative_id_that_the_loader_would_refuse_is_refused() {
    let place = Place::new();
    place.write("in.jsonl", "{\"input_ids\": [1, -100]}\n{\"input_ids\": [2, -1]}\n");
    assert_names(place.build("in.jsonl", "out", &options(|_| ())), &["line 2", "id -1"]);
    place.build("in.jsonl", "out", &options(|o| o.skip_bad = true)).unwrap();
    assert_eq!(place.read("out").tokens, [1, -100]);
    place.write("in.bin", [1i16, -7].map(i16::to_le_bytes).concat());
    let raw = options(|o| o.source.dtype = Some(shard_reader::Dtype::I16));
    assert_names(place.build("in.bin", "raw", &raw), &["in.bin", "id -7"]);
}
