//! Rows that TRL has packed.

use shard_reader::internal::{ListedSource, SavedSource};

use crate::support::{Site, ends, warnings_of};

fn sites(lengths: [&[i32]; 2]) -> Vec<Site> {
    let (ids, lines): ([&[i32]; 2], _) = ([&[1, 2, 3, 4, 5], &[6, 7, 8]], Site::new());
    let line =
        |row: usize| format!("{{\"input_ids\": {:?}, \"seq_lengths\": {:?}}}\n", ids[row], lengths[row]);
    lines.write("a.jsonl", line(0) + &line(1));
    #[cfg(all(feature = "arrow", feature = "parquet"))]
    let tables = {
        use crate::columnar::{lists, sites};
        sites(vec![("seq_lengths", lists(&lengths)), ("input_ids", lists(&ids))])
    };
    #[cfg(not(all(feature = "arrow", feature = "parquet")))]
    let tables = [];
    [lines].into_iter().chain(tables).collect()
}

#[test]
fn their_documents_are_kept_apart_but_for_a_run_of_the_first_release() {
    for (number, site) in sites([&[2, 3], &[1, 1, 1]]).into_iter().enumerate() {
        assert_eq!((site.tokens(), ends(&site.open()).unwrap()), ((1..=8).collect(), vec![2, 5, 6, 7, 8]));
        assert_eq!(site.warnings(), [""; 0]);

        let (store, saved) = (site.store(), SavedSource { keeps_rows_whole: true, ..Default::default() });
        let source = ListedSource::new(&site.options, &saved, &store).unwrap().open().unwrap();
        assert_eq!(ends(&source).unwrap(), [5, 8]);
        assert!(number == 0 || warnings_of(&store)[0].starts_with("packed-rows"));
    }
}

#[test]
fn lengths_that_do_not_fit_their_row_are_refused() {
    for lengths in [&[1, 1][..], &[4, -1], &[]] {
        sites([&[5], lengths]).iter().for_each(|site| site.refuses(&["3 ids", "seq_lengths"]));
    }
    let site = Site::new();
    site.write("a.jsonl", r#"{"input_ids": [1, 2], "seq_lengths": [null, 1]}"#);
    site.refuses(&["line 1", "seq_lengths"]);
}
