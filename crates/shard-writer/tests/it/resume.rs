use std::ops::ControlFlow;

use shard_writer::{BuildOptions, Builder, Error, Event, Existing, ShardFormat, Split};

use crate::common::{Change, Place, Random, assert_names, jsonl, options};

fn corpus(seed: u64) -> Vec<String> {
    let mut random = Random::new(seed);
    (0..1200).map(|n| random.text(n % 300)).collect()
}

/// Builds until `tokens` are stored; `None` if that finished the build.
fn stop_after(place: &Place, input: &str, options: &BuildOptions, tokens: u64) -> Option<()> {
    let stop = |event| match event {
        Event::Progress(progress) if progress.tokens >= tokens => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    let result = Builder::new(place.at("out"), options).on_event(stop).files(&[place.at(input)]);
    result.err().map(|error| assert!(matches!(error, Error::Interrupted), "{error}"))
}

fn small_shards() -> BuildOptions {
    options(|options| options.shard_tokens = Some(100_003))
}

#[test]
fn a_build_that_is_stopped_again_and_again_gives_the_bytes_of_an_unbroken_one() {
    let place = Place::new();
    place.write("in/1.jsonl", jsonl(&corpus(1)) + "broken\n");
    place.write("in/2.txt", corpus(2).join("\n"));
    place.build("in", "tokens", &options(|o| (o.skip_bad, o.shard_tokens) = (true, Some(400_000)))).unwrap();
    let cases: [(&str, Change); 5] = [
        ("in", |_| ()),
        ("in", |o| (o.split, o.row_len, o.strip) = (Split::Block, Some(200), true)),
        ("in", |o| (o.out_format, o.bos_id) = (ShardFormat::Megatron, Some(1))),
        ("in", |o| o.token_limit = Some(1_000_001)),
        ("tokens", |o| o.shard_tokens = None),
    ];
    for (input, change) in cases {
        let mut options = small_shards();
        options.skip_bad = true;
        change(&mut options);
        let whole = place.build(input, "whole", &options).unwrap();
        for tokens in [whole.tokens / 3, whole.tokens / 2, whole.tokens * 3 / 4] {
            stop_after(&place, input, &options, tokens).unwrap();
            assert_names(place.open("out", |_| ()), &["unfinished build"]);
            assert!(place.open("out/*.npy", |_| ()).is_err());
        }
        let mut resumed = place.build(input, "out", &options).unwrap();
        assert!(std::mem::take(&mut resumed.resumed_shards) > 0);
        assert_eq!(resumed, whole);
        assert!(place.files("out") == place.files("whole"));
        _ = ["out", "whole"].map(|folder| std::fs::remove_dir_all(place.at(folder)).unwrap());
    }
}

#[test]
fn the_earlier_dataset_loads_until_an_append_or_overwrite_is_whole() {
    for existing in [Existing::Append, Existing::Overwrite] {
        let (place, mut options) = (Place::new(), small_shards());
        place.write("in.jsonl", jsonl(&corpus(1)));
        Builder::new(place.at("out"), &options).documents(["old"]).unwrap();
        options.existing = existing;
        stop_after(&place, "in.jsonl", &options, 300_000).unwrap();
        assert_eq!(place.read("out").texts(), ["old"]);
        assert_eq!(place.open("out/*.npy", |_| ()).unwrap().token_count(), 4);
        let summary = place.build("in.jsonl", "out", &options).unwrap();
        let old = if existing == Existing::Append { 4 } else { 0 };
        assert!(summary.resumed_shards > 0 && place.read("out").tokens.len() as u64 == summary.tokens + old);
    }
}

#[test]
fn after_a_bad_line_is_fixed_only_its_file_is_done_again() {
    let place = Place::new();
    place.write("in/1.jsonl", jsonl(&corpus(1)));
    place.write("in/2.jsonl", jsonl(&corpus(2)) + "broken\n");
    assert_names(place.build("in", "out", &small_shards()), &["2.jsonl: line 1201"]);
    place.write("in/2.jsonl", jsonl(&corpus(3)));
    let first = place.build("in/1.jsonl", "first", &small_shards()).unwrap();
    assert_eq!(place.build("in", "out", &small_shards()).unwrap().resumed_shards, first.shards - 1);
    place.build("in", "whole", &small_shards()).unwrap();
    assert!(place.files("out") == place.files("whole"));
}

#[test]
fn unfinished_work_is_not_lost_to_a_command_with_other_settings() {
    let place = Place::new();
    place.write("in.jsonl", jsonl(&corpus(1)));
    stop_after(&place, "in.jsonl", &small_shards(), 300_000).unwrap();
    let mut other = small_shards();
    other.strip = true;
    assert_names(
        place.build("in.jsonl", "out", &other),
        &["strip is false there and true now", "Existing::Overwrite"],
    );
    other.existing = Existing::Overwrite;
    assert_eq!(place.build("in.jsonl", "out", &other).unwrap().resumed_shards, 0);
}

#[test]
fn an_iterator_goes_on_if_it_gives_the_same_documents_and_starts_anew_if_not() {
    for (seed, goes_on) in [(1, true), (2, false)] {
        let (place, options) = (Place::new(), small_shards());
        let failing = corpus(1).into_iter().map(Ok).chain([Err("the source broke")]);
        assert_names(Builder::new(place.at("out"), &options).try_documents(failing), &["the source broke"]);
        let summary = Builder::new(place.at("out"), &options).documents(corpus(seed)).unwrap();
        Builder::new(place.at("whole"), &options).documents(corpus(seed)).unwrap();
        assert_eq!(summary.resumed_shards > 0, goes_on);
        assert!(place.files("out") == place.files("whole"));
    }
}

#[test]
fn a_build_stopped_while_it_moves_shards_into_place_is_finished_by_the_same_command() {
    for existing in [Existing::Refuse, Existing::Append, Existing::Overwrite] {
        let (place, mut options) = (Place::new(), options(|options| options.shard_tokens = Some(4)));
        place.write("in.txt", "fifteen letters");
        for out in ["out", "whole"].into_iter().filter(|_| existing != Existing::Refuse) {
            Builder::new(place.at(out), &options).documents(["old"]).unwrap();
        }
        options.existing = existing;
        let whole = place.build("in.txt", "whole", &options).unwrap();
        // A folder in the way of the third shard's index stops the moves half way.
        let obstacle = place.at("out/index/shard-00002.ends");
        std::fs::create_dir_all(&obstacle).unwrap();
        assert_names(place.build("in.txt", "out", &options), &["shard-00002.ends"]);
        assert_names(place.open("out/*.npy", |_| ()), &["unfinished build"]);
        match existing {
            Existing::Refuse => assert_names(place.open("out", |_| ()), &["unfinished build"]),
            Existing::Append => assert_eq!(place.read("out").texts(), ["old"]),
            _ => assert_eq!(place.read("out").texts(), ["fifteen letters"]),
        }
        std::fs::remove_dir(obstacle).unwrap();
        assert_eq!(place.build("in.txt", "out", &options).unwrap().tokens, whole.tokens);
        assert_eq!(place.files("out"), place.files("whole"));
    }
}
