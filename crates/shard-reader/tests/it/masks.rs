//! Masks in files beside the shards.

use shard_reader::internal::fingerprints;
use shard_reader::{Dtype, Format};

use crate::files;
use crate::support::{Site, mask, says};

fn site() -> Site {
    let mut site = Site::new();
    files::raw(&site.data, &[vec![vec![5, 0, 7]], vec![vec![8, 9]]]);
    site.options.mask = vec!["masks".into()];
    site
}

fn ints(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[test]
fn a_mask_file_may_hold_flags_or_labels_of_any_width() {
    let npy = |descr, data: &[u8]| files::npy_bytes(descr, false, &format!("{},", data.len()), data);
    let forms = [
        ("bin", vec![0, 1, 1], vec![1, 0]),
        ("bin", ints(&[0, 1, 1]), ints(&[1, 0])),
        ("bin", ints(&[-100, 0, 7]), ints(&[8, -100])),
        ("npy", npy("|b1", &[0, 1, 1]), npy("|u1", &[1, 0])),
        ("txt", b"-100 0 7".into(), b"8 -100".into()),
    ];
    let mut prints = Vec::new();
    for (extension, first, second) in forms {
        let site = site();
        site.write(&format!("masks/m0.{extension}"), first);
        site.write(&format!("masks/m1.{extension}"), second);
        assert_eq!(mask(&site.open()).unwrap(), [0, 1, 1, 1, 0]);
        prints.push(fingerprints(&site.open(), 0..5).unwrap());
    }
    assert!(prints.iter().all(|print| *print == prints[0] && print[0].mask_hash.is_some()));
}

/// The flags that a named mask gives, which must be the same from a file beside raw tokens and from JSON Lines,
/// as one shard and as two.
fn flags_of(ids: &[i32], values: &[i32]) -> Vec<u8> {
    let mut results = Vec::new();
    for shard_len in [ids.len(), ids.len().div_ceil(2)] {
        let (mut raw, mut lines) = (Site::new(), Site::new());
        (raw.options.dtype, raw.options.format) = (Some(Dtype::I32), Some(Format::Raw));
        (raw.options.mask, lines.options.mask) = (vec!["masks".into()], vec!["m".into()]);
        for (number, (ids, values)) in ids.chunks(shard_len).zip(values.chunks(shard_len)).enumerate() {
            raw.write(&format!("s{number}.bin"), ints(ids));
            raw.write(&format!("masks/m{number}.bin"), ints(values));
            let line = |(id, value)| format!("{{\"input_ids\": [{id}], \"m\": [{value}]}}\n");
            lines.write(&format!("s{number}.jsonl"), ids.iter().zip(values).map(line).collect::<String>());
        }
        results.extend([raw, lines].map(|site| mask(&site.open()).unwrap()));
    }
    assert!(results.iter().all(|flags| *flags == results[0]), "{results:?}");
    results.remove(0)
}

#[test]
fn a_named_mask_means_the_same_at_any_offset_in_any_format_and_sharding() {
    assert_eq!(flags_of(&[5, 6, 7, 8, 9, 10], &[0, 1, -100, 0, 9, 1]), [0, 1, 0, 0, 1, 1]);
    let ids = vec![7; 40_000];
    for (at, value, flag) in [(17_000, 0, 0), (17_000, -100, 0), (39_000, 7, 1)] {
        let (mut values, mut flags) = (vec![1; ids.len()], vec![1; ids.len()]);
        (values[0], flags[0], values[at], flags[at]) = (-100, 0, value, flag);
        assert!(flags_of(&ids, &values) == flags);
    }
}

#[test]
fn a_zero_under_the_token_zero_is_a_label_among_labels_and_a_flag_among_flags() {
    assert_eq!(flags_of(&[0, 5, 0, 0, 6, 0], &[0, 5, 0, 0, -100, 0]), [1, 1, 1, 1, 0, 1]);
    assert_eq!(flags_of(&[0, 5, 0, 0, 6, 0], &[0, 1, 0, 0, 0, 1]), [0, 1, 0, 0, 0, 1]);
}

#[test]
fn masks_in_the_shards_own_folder_are_not_shards_and_follow_their_shards_out() {
    let mut site = site();
    site.write("s0_mask.bin", [0, 1, 1]);
    site.write("s1_mask.bin", [1, 0]);
    site.options.mask = vec!["*_mask.bin".into()];
    assert_eq!((site.tokens(), mask(&site.open()).unwrap()), (vec![5, 0, 7, 8, 9], vec![0, 1, 1, 1, 0]));
    site.options.exclude = vec!["s0.bin".into()];
    assert_eq!(mask(&site.open()).unwrap(), [1, 0]);
}

#[test]
fn a_mask_that_does_not_match_its_shards_is_refused() {
    let site = site();
    site.refuses(&["s0.bin", "\"masks\"", "no such column or file"]);
    site.write("masks/m0.bin", [0, 1, 1]);
    site.refuses(&["mask", "1 files for 2 shards"]);
    site.write("masks/m1.bin", [0, 1, 1]);
    site.refuses(&["m1.bin", "3 mask values", "2 tokens", "s1.bin"]);
    site.write("masks/m1.bin", ints(&[9, -100]));
    says(mask(&site.open()), &["s1.bin", "offset 0 is 9", "unshifted"]);
}

#[test]
fn a_datatrove_loss_file_is_the_mask_unless_turned_off_and_is_missed_when_absent() {
    let mut site = Site::new();
    files::datatrove(&site.data, &[vec![vec![5, 6]], vec![vec![7]]]);
    site.write("s0.ds.loss", [0, 1]);
    site.refuses(&["s1.ds", "no mask", "s0.ds"]);
    site.write("s1.ds.loss", [0]);
    assert_eq!(mask(&site.open()).unwrap(), [0, 1, 0]);
    site.options.mask = vec!["none".into()];
    assert!(!site.open().has_mask());
}
