//! Masks that apply without having been named.

use shard_reader::internal::{ListedSource, SavedSource};
use shard_reader::{Dtype, verify};

use crate::files;
use crate::support::{Site, mask, warnings_of};

const IDS: [i32; 5] = [5, 6, 7, 8, 0];
type Column<'a> = (&'a str, [i32; 5]);

/// One record with `input_ids` and these columns, in every format that has columns.
fn sites(masks: &[Column<'_>]) -> Vec<Site> {
    let mut columns = [&[("input_ids", IDS)], masks].concat();
    columns.sort();
    let join = |part: &dyn Fn(&Column<'_>) -> String| columns.iter().map(part).collect::<Vec<_>>().join(", ");
    let (lines, mds) = (Site::new(), Site::new());
    lines.write("a.jsonl", format!("{{{}}}\n", join(&|(name, values)| format!("{name:?}: {values:?}"))));
    let settings = format!(
        r#""column_names": [{}], "column_encodings": [{}], "column_sizes": [{}]"#,
        join(&|(name, _)| format!("{name:?}")),
        join(&|_| "\"ndarray:int32\"".into()),
        join(&|_| "null".into()),
    );
    let array = |(_, values): &Column<'_>| files::mds_array(5, values.map(i32::to_le_bytes).as_flattened());
    let sample = files::mds_sample(&columns.iter().map(array).collect::<Vec<_>>());
    files::mds_with(&mds.data, &[vec![vec![]]], &settings, |_| sample.clone());
    #[cfg(all(feature = "arrow", feature = "parquet"))]
    let tables = crate::columnar::sites(
        columns.iter().map(|(name, values)| (*name, crate::columnar::lists(&[values]))).collect(),
    );
    #[cfg(not(all(feature = "arrow", feature = "parquet")))]
    let tables = [];
    [lines, mds].into_iter().chain(tables).collect()
}

#[test]
fn each_usual_column_applies_and_all_that_are_present_apply_together() {
    for name in ["attention_mask", "completion_mask", "assistant_masks", "loss_mask"] {
        for site in sites(&[(name, [0, 0, 1, 1, 0])]) {
            assert_eq!(mask(&site.open()).unwrap(), [0, 0, 1, 1, 0], "{name}");
            assert_eq!(site.warnings(), [""; 0]);
        }
    }
    let columns = [
        ("labels", [-100, 6, 7, 8, 0]),
        ("attention_mask", [1, 1, 1, 1, 0]),
        ("completion_mask", [1, 0, 1, 1, 1]),
    ];
    for mut site in sites(&columns) {
        assert_eq!(mask(&site.open()).unwrap(), [0, 0, 1, 1, 0]);
        for (setting, flags) in
            [("labels", [0, 1, 1, 1, 1]), ("completion_mask", [1, 0, 1, 1, 1]), ("none", [1; 5])]
        {
            site.options.mask = vec![setting.into()];
            assert_eq!(mask(&site.open()).unwrap(), flags, "{setting}");
        }
    }
}

#[test]
fn an_attention_mask_that_hides_nothing_is_no_mask() {
    for site in sites(&[("attention_mask", [1; 5])]) {
        assert!(!site.open().has_mask());
    }
}

#[test]
fn a_run_that_began_without_them_goes_on_without_and_is_warned() {
    for (name, flags, warned) in [("completion_mask", [0, 0, 1, 1, 1], 1), ("attention_mask", [1; 5], 0)] {
        for site in sites(&[(name, flags)]) {
            let (store, saved) =
                (site.store(), SavedSource { applies_only_labels: true, ..Default::default() });
            let source = ListedSource::new(&site.options, &saved, &store).unwrap().open().unwrap();
            assert!(!source.has_mask());
            let warnings = warnings_of(&store);
            assert_eq!(warnings.len(), warned, "{warnings:?}");
            assert!(
                warnings.iter().all(|warning| warning.starts_with("mask-ignored") && warning.contains(name))
            );
        }
    }
}

#[test]
fn verify_warns_if_no_token_is_trained_on() {
    for (flags, warned) in [([0; 5], true), ([0, 0, 0, 1, 0], false)] {
        for site in sites(&[("loss_mask", flags)]) {
            let store = site.store();
            assert!(verify(&site.options, &store, None).unwrap().problems.is_empty());
            assert_eq!(warnings_of(&store).concat().starts_with("nothing-trained"), warned);
        }
    }
}

#[test]
fn olmo_s_mask_files_are_the_mask_and_never_tokens() {
    let mut site = Site::new();
    site.options.default_dtype = Some(Dtype::U32);
    for (part, ids, flags) in [(0, [5u32, 6, 7, 8], [0, 0, 1, 1]), (1, [9, 10, 11, 12], [1; 4])] {
        site.write(&format!("token_ids_part_000{part}.npy"), ids.map(u32::to_le_bytes).as_flattened());
        site.write(&format!("labels_mask_part_000{part}.npy"), flags);
    }
    for path in [".", "*.npy", "token_ids*"] {
        assert_eq!(site.pick(path).tokens(), [5, 6, 7, 8, 9, 10, 11, 12]);
        assert_eq!(mask(&site.open()).unwrap(), [0, 0, 1, 1, 1, 1, 1, 1]);
        assert_eq!(site.warnings(), [""; 0]);
    }
    site.pick("labels_mask_part_0001.npy").refuses(&["labels_mask_part_0001.npy", "token_ids"]);
}
