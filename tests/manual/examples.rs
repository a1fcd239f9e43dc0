//! Each `snippet!` is a code block of a page. The code around it supplies what the page leaves to the reader.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use tokenfeed::BoxError;
use tokenfeed::ndarray::ArrayView2;
use tokenfeed_snippets::snippet;

type Outcome = Result<(), BoxError>;

/// Runs `test` in a folder whose `data/train` holds 200 samples of 1,024 tokens, which count up from 0.
///
/// The pages use relative paths, and all threads share the working directory, so these tests take turns.
fn in_a_folder_with_data(test: impl FnOnce() -> Outcome) -> Outcome {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = tempfile::tempdir()?;
    env::set_current_dir(&folder)?;
    let ids: Vec<u32> = (0..200 * 1024 + 1).collect();
    tokenfeed::build::Builder::new("data/train", &Default::default()).documents([ids])?;
    test()
}

/// Checks a batch of that data, and returns its first id.
fn first_id(ids: ArrayView2<i64>, targets: ArrayView2<i64>) -> i64 {
    assert_eq!((ids.dim(), targets[[31, 1023]]), ((32, 1024), ids[[31, 1023]] + 1));
    ids[[0, 0]]
}

#[test]
fn the_readme_s_loop_resumes_from_its_last_checkpoint_after_a_crash() -> Outcome {
    // The loop is endless, so each run ends when its trainer crashes.
    let crash_after = |steps: usize| {
        let mut seen = Vec::new();
        let mut train = |ids: ArrayView2<i64>, targets: ArrayView2<i64>| {
            seen.push(first_id(ids, targets));
            if seen.len() == steps {
                resume_unwind(Box::new("crash"));
            }
        };
        let run = || -> Outcome {
            snippet!("README.md", 1 of 1);
            Ok(())
        };
        let outcome = catch_unwind(AssertUnwindSafe(run));
        assert!(outcome.is_err() && seen.len() == steps, "{outcome:?}");
        seen
    };
    in_a_folder_with_data(|| {
        let (first_run, second_run) = (crash_after(110), crash_after(10));
        assert_eq!(second_run, first_run[100..]);
        assert_ne!(second_run, first_run[..10]);
        Ok(())
    })
}

#[test]
fn the_rust_page_s_loader_and_stream_give_the_same_batches() -> Outcome {
    in_a_folder_with_data(|| {
        let (rank, world_size, mut seen) = (1, 2, Vec::new());
        let mut train = |ids: ArrayView2<i64>, targets: ArrayView2<i64>| seen.push(first_id(ids, targets));
        snippet!("docs/rust.md", 1 of 4);
        snippet!("docs/rust.md", 2 of 4);
        assert_eq!(seen.len(), 200 / (2 * 32));
        assert_eq!((batch.ids()[[0, 0]], rows[0].offset), (seen[2], Some(seen[2] as u64)));

        let first_ids = std::sync::Mutex::new([0; 2]);
        let train_on = |rank: usize, mut loader: Loader| {
            loader.next().unwrap().map(|batch| first_ids.lock().unwrap()[rank] = batch.ids()[[0, 0]])
        };
        snippet!("docs/rust.md", 3 of 4);
        let [other, own] = *first_ids.lock().unwrap();
        assert!(own == seen[0] && other != own);
        Ok(())
    })
}

#[test]
fn the_rust_page_s_transform_fills_in_the_middle_the_same_way_at_any_batch_size() -> Outcome {
    use tokenfeed::{Config, Extra, Layout, Loader};
    const PREFIX: i64 = 101;
    const SUFFIX: i64 = 102;
    const MIDDLE: i64 = 103;
    let rows = |batch_size: usize| -> Result<Vec<Vec<i64>>, tokenfeed::BoxError> {
        let config =
            Config::builder().path(Vec::from_iter(1..=12u8).repeat(80)).eos_id(12).layout(Layout::BestFit);
        let config = config.seq_len(24).batch_size(batch_size).epochs(1).extras([Extra::PositionIds]).build();
        snippet!("docs/rust.md", 4 of 4);
        let mut documents = Vec::new();
        for batch in loader {
            let batch = batch?;
            for (ids, targets) in batch.ids_slice().chunks(12).zip(batch.targets_slice().chunks(12)) {
                assert_eq!(targets, [&ids[1..], &[-100]].concat());
                documents.push(ids.to_vec());
            }
        }
        Ok(documents)
    };
    let documents = rows(4)?;
    assert_eq!(documents, rows(5)?);
    let changed = Vec::from_iter(documents.iter().filter(|ids| ids[0] == PREFIX));
    assert!((25..55).contains(&changed.len()));
    for ids in changed {
        let parts = Vec::from_iter(ids[1..11].split(|id| [SUFFIX, MIDDLE].contains(id)));
        assert_eq!(([parts[0], parts[2], parts[1]].concat(), ids[11]), ((1..=8).collect(), 12));
    }
    Ok(())
}

#[test]
fn the_checkpoints_page_resumes_just_after_its_batch() -> Outcome {
    use tokenfeed::{Checkpoint, Config, Loader};
    in_a_folder_with_data(|| {
        let config = Config::builder().path("data/train").seq_len(8).build();
        let batch = Loader::open(&config)?.nth(4).unwrap()?;
        snippet!("docs/checkpoints.md", 1 of 1);
        assert_eq!(loader.step(), 5);
        Ok(())
    })
}

#[test]
fn the_building_page_builds_from_files_and_from_an_iterator() -> Outcome {
    in_a_folder_with_data(|| {
        let tokenizer = r#"{"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"},
            "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "<|endoftext|>": 1}}}"#;
        fs::write("tokenizer.json", tokenizer)?;
        fs::create_dir("corpus")?;
        fs::write("corpus/a.txt", "three short words")?;
        snippet!("docs/building.md", 1 of 1);
        for (folder, documents) in [("data/web", 1), ("data/small", 2)] {
            let config = tokenfeed::Config::builder().path(folder).build();
            assert_eq!(tokenfeed::report::inspect(&config, false)?.documents, Some(documents));
        }
        Ok(())
    })
}

/// The page's other example is for `tokenfeed-cifar`, which this crate does not depend on.
#[test]
fn the_pool_example_reads_each_file_once_an_epoch() -> Outcome {
    in_a_folder_with_data(|| {
        let paths: Vec<_> = (0..5u8).map(|number| number.to_string().into()).collect();
        (0..5u8).try_for_each(|number| fs::write(number.to_string(), [number]))?;
        let (seed, start, mut seen) = (7, 5, Vec::new());
        let mut train = |item: &[u8]| seen.push(item[0]);
        // The loop is endless, so the trainer crashes at the end of the second epoch.
        let save = |next: u64| {
            if next == 10 {
                resume_unwind(Box::new("crash"));
            }
        };
        let run = || -> Outcome {
            snippet!("docs/other-data.md", 1 of 2);
            Ok(())
        };
        assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
        seen.sort();
        assert_eq!(seen, [0, 1, 2, 3, 4]);
        Ok(())
    })
}
