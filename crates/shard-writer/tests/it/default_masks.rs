//! Masks that apply without being named count as none for as long as they are all ones.

use serde_json::json;
use shard_reader::Format;
use shard_reader::internal::DefaultMasks;
use shard_writer::{BuildOptions, Builder, Document, Existing, Part, ShardFormat};

use crate::common::{Place, assert_names, options};
use crate::reports::{Report, as_first_release, report};

const ONES: [u8; 3] = [1, 1, 1];
const PADDED: [u8; 3] = [1, 1, 0];

fn lines(masks: &[[u8; 3]]) -> String {
    masks
        .iter()
        .map(|mask| format!("{}\n", json!({"input_ids": [5, 6, 7], "attention_mask": mask})))
        .collect()
}

fn build(place: &Place, options: &BuildOptions) -> Report {
    report(place, options, |builder| builder.files(&[place.at("in.jsonl")]))
}

#[test]
fn a_format_without_masks_is_refused_only_once_a_token_is_masked() {
    for format in [ShardFormat::Megatron, ShardFormat::Llmc] {
        let (place, options) =
            (Place::new(), options(|o| (o.out_format, o.existing) = (format, Existing::Overwrite)));
        place.write("in.jsonl", lines(&[ONES, ONES]));
        assert!(build(&place, &options).kinds().is_empty());
        place.write("in.jsonl", lines(&[ONES, PADDED]));
        assert_names(build(&place, &options).result, &["in.jsonl", "attention_mask", "write npy"]);
        assert_eq!(place.read("out").tokens, [5, 6, 7, 5, 6, 7]);
    }
}

#[test]
fn a_mask_of_ones_gives_the_bytes_of_no_mask_also_in_padded_rows() {
    let place = Place::new();
    place.write("in.jsonl", lines(&[ONES]));
    place.write("plain/in.jsonl", "{\"input_ids\": [5, 6, 7]}");
    let options = options(|o| o.row_len = Some(5));
    let notes = build(&place, &options).notes;
    assert!(notes.len() == 1 && notes[0].contains("attention_mask"), "{notes:?}");
    place.build("plain/in.jsonl", "bare", &options).unwrap();
    assert_eq!(place.files("out"), place.files("bare"));
}

#[test]
fn it_is_appended_to_a_dataset_without_masks() {
    let (place, options) = (Place::new(), options(|o| o.existing = Existing::Append));
    place.write("in.jsonl", "{\"input_ids\": [1]}");
    build(&place, &options).result.unwrap();
    place.write("in.jsonl", lines(&[ONES]));
    assert!(build(&place, &options).kinds().is_empty());
    assert_eq!(place.read("out").mask, None);
    place.write("in.jsonl", lines(&[PADDED, ONES]));
    build(&place, &options).assert_warns("mask-differs", &["the new shards have a loss mask"]);
    assert_eq!(place.read("out").mask.unwrap(), [1, 1, 1, 1, 1, 1, 0, 1, 1, 1]);
}

#[test]
fn a_build_that_the_first_release_stopped_keeps_its_shards_and_warns_of_a_masked_token() {
    for (last, format) in
        [(ONES, None), (PADDED, None), (ONES, Some(Format::Jsonl)), (PADDED, Some(Format::Jsonl))]
    {
        let (place, mut options) =
            (Place::new(), options(|o| (o.shard_tokens, o.source.format) = (Some(3), format)));
        place.write("in.jsonl", lines(&[ONES, ONES, ONES, last]));
        // A folder in the way of the third shard stops the build.
        let obstacle = place.at("out/tokenfeed.tmp/whole/00002.tokens.tmp");
        std::fs::create_dir_all(&obstacle).unwrap();
        options.source.mask = vec!["none".into()];
        build(&place, &options).result.unwrap_err();
        std::fs::remove_dir(obstacle).unwrap();
        as_first_release(&place, "whole");

        options.source.mask.clear();
        let report = build(&place, &options);
        assert_eq!(report.kinds(), if last == ONES { vec![] } else { vec!["mask-ignored"] });
        assert_eq!(report.result.unwrap().resumed_shards, 2);
        let stored = place.read("out");
        assert_eq!((stored.tokens, stored.mask), ([5, 6, 7].repeat(4), None));
    }
}

#[test]
fn parts_of_the_first_release_are_joined_with_new_ones() {
    for (last, kinds) in [(ONES, &[][..]), (PADDED, &["mask-ignored"])] {
        let place = Place::new();
        let inputs = [place.write("1.jsonl", lines(&[ONES])), place.write("2.jsonl", lines(&[last]))];
        for (number, mask) in [(1, vec!["none".into()]), (2, vec![])] {
            let options = options(|o| (o.part, o.source.mask) = (Part::new(number, 2).ok(), mask));
            report(&place, &options, |builder| builder.files(&inputs)).result.unwrap();
        }
        as_first_release(&place, "part-1-of-2");
        assert_eq!(report(&place, &options(|_| ()), |builder| builder.join()).kinds(), kinds);
        assert_eq!(place.read("out").tokens.len(), 6);
    }
}

#[test]
fn beside_labels_it_warns_of_a_mask_that_hides_more_than_they_do() {
    for (label, kinds) in [(-100, &[][..]), (7, &["mask-ignored"])] {
        let (place, mut options) = (Place::new(), options(|o| o.shard_tokens = Some(3)));
        let line = json!({"input_ids": [5, 6, 7], "labels": [5, 6, label], "attention_mask": PADDED});
        place.write("in.jsonl", format!("{line}\n{line}\nbroken\n"));
        options.source.mask = vec!["labels".into()];
        build(&place, &options).result.unwrap_err();
        as_first_release(&place, "whole");
        (options.source.mask, options.skip_bad) = (vec![], true);
        let report = build(&place, &options);
        assert_eq!((&report.kinds()[..], report.result.unwrap().resumed_shards), (kinds, 1));
    }
}

#[test]
fn rows_of_a_build_that_the_first_release_stopped_are_known_again_despite_their_mask() {
    for (last, kinds) in [(1, &[][..]), (0, &["mask-ignored"])] {
        let (place, options) = (Place::new(), options(|o| o.shard_tokens = Some(30_000)));
        let ids = || std::iter::repeat_n(vec![5i64; 1000], 50);
        Builder::new(place.at("out"), &options)
            .try_documents(ids().map(Ok).chain([Err("stop")]))
            .unwrap_err();
        as_first_release(&place, "whole");
        let rows = ids().enumerate().map(|(number, ids)| {
            let mask = vec![if number == 49 { last } else { 1 }; ids.len()];
            Ok::<_, String>((Document::Masked { ids, mask }, DefaultMasks::ATTENTION, 0))
        });
        let report = report(&place, &options, |builder| builder.try_rows(rows));
        assert_eq!((&report.kinds()[..], report.result.unwrap().resumed_shards), (kinds, 1));
        assert_eq!(place.read("out").mask, None);
    }
}
