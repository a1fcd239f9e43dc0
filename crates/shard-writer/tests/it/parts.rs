use shard_writer::{BuildOptions, Builder, Existing, Part, Result, ShardFormat, Summary};

use crate::common::{Change, Place, Random, assert_names, jsonl, options};
use crate::inputs::gzip;

fn part(place: &Place, input: &str, options: &BuildOptions, number: u32, count: u32) -> Result<Summary> {
    let mut options = options.clone();
    options.part = Some(Part::new(number, count).unwrap());
    place.build(input, "out", &options)
}

fn join(place: &Place, existing: Existing) -> Result<Summary> {
    Builder::new(place.at("out"), &options(|options| options.existing = existing)).join()
}

#[test]
fn joined_parts_hold_the_documents_of_one_build_however_many_they_are() {
    let (place, mut random) = (Place::new(), Random::new(1));
    let texts: Vec<_> = (0..60).map(|n| random.text(n % 9)).collect();
    place.write("in/1.jsonl", jsonl(&texts[..40]));
    place.write("in/2.jsonl", "");
    place.write("in/3.jsonl.gz", gzip(jsonl(&texts[40..]).as_bytes()));
    place.write("in/4.txt", "plain text");
    place.write("in/5.csv", "text\na\nb\n");
    place.build("in", "tokens", &options(|options| options.shard_tokens = Some(50))).unwrap();
    let cases: [(&str, Change); 5] = [
        ("in", |_| ()),
        ("tokens", |_| ()),
        ("tokens", |options| options.row_len = Some(9)),
        ("tokens", |options| options.out_format = ShardFormat::Megatron),
        ("tokens", |options| options.source.range = "10%..77%".parse().unwrap()),
    ];
    for (case, (input, change)) in cases.into_iter().enumerate() {
        let (mut options, name) = (options(change), format!("whole{case}"));
        let (summary, whole) = (place.build(input, &name, &options).unwrap(), place.read(&name));
        options.existing = Existing::Overwrite;
        for count in [1, 2, 3, 7, 40] {
            let shares: Vec<_> =
                (1..=count).rev().map(|k| part(&place, input, &options, k, count).unwrap().tokens).collect();
            assert!(count < 3 || shares.iter().all(|&tokens| tokens <= summary.tokens * 2 / 3), "{shares:?}");
            let (joined, stored) = (join(&place, Existing::Overwrite).unwrap(), place.read("out"));
            assert_eq!(
                (&stored.tokens, &stored.ends),
                (&whole.tokens, &whole.ends),
                "case {case} in {count}"
            );
            assert_eq!(
                (joined.documents, joined.empty_documents),
                (summary.documents, summary.empty_documents)
            );
            assert!(!place.at("out/tokenfeed.tmp").exists());
        }
    }
}

#[test]
fn joining_is_refused_until_every_part_is_finished_with_the_same_command() {
    let (place, plain) = (Place::new(), options(|_| ()));
    place.write("in.jsonl", jsonl(&["one", "two", "six", "ten"]));
    place.write("other.jsonl", jsonl(&["one", "two", "six", "ten"]));
    assert_names(join(&place, Existing::Refuse), &["no parts"]);
    _ = [1, 3].map(|number| part(&place, "in.jsonl", &plain, number, 4).unwrap());
    assert_names(join(&place, Existing::Refuse), &["missing or unfinished: 2, 4"]);
    assert_names(place.open("out", |_| ()), &["unfinished build", "--join"]);

    part(&place, "in.jsonl", &options(|options| options.bos_id = Some(1)), 2, 4).unwrap();
    part(&place, "other.jsonl", &plain, 4, 4).unwrap();
    assert_names(join(&place, Existing::Refuse), &["bos_id is none in part 1 and 1 in part 2"]);
    part(&place, "in.jsonl", &options(|options| options.existing = Existing::Overwrite), 2, 4).unwrap();
    assert_names(join(&place, Existing::Refuse), &["part 4 was given other input"]);
    part(&place, "in.jsonl", &plain, 4, 4).unwrap();

    std::fs::remove_file(place.at("out/tokenfeed.tmp/part-3-of-4/00000.tokens.tmp")).unwrap();
    assert_names(join(&place, Existing::Refuse), &["missing or unfinished: 3"]);
    let again = [1, 3].map(|number| part(&place, "in.jsonl", &plain, number, 4).unwrap().resumed_shards);
    assert_eq!(again, [1, 0]);
    join(&place, Existing::Refuse).unwrap();
    assert_eq!(place.read("out").texts(), ["one", "two", "six", "ten"]);
}

#[test]
fn a_part_gives_a_bad_lines_number_in_the_whole_file() {
    let place = Place::new();
    place.write("in.jsonl", jsonl(&["text"; 99]) + "broken\n");
    assert_names(part(&place, "in.jsonl", &options(|_| ()), 3, 3), &["in.jsonl: line 100:"]);
}

#[test]
fn parts_count_from_one() {
    for wrong in ["0/4", "5/4", "4", "1/0", "a/b"] {
        assert_names(wrong.parse::<Part>(), &["part", "K/N"]);
    }
}
