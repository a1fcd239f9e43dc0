//! What earlier releases stored still opens and continues. `tests/fixtures/README.md` describes the files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use tokenfeed::Checkpoint;

use crate::{entries, repository, stdout};

/// One line of a transcript: a command, and what the release printed for it.
#[derive(Deserialize)]
struct Recorded {
    command: String,
    #[serde(flatten)]
    output: Output,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Output {
    Text(String),
    Json(Vec<Value>),
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in entries(from) {
        let copy = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_folder(&path, &copy);
        } else {
            fs::copy(&path, copy).unwrap();
        }
    }
}

/// Objects may have gained fields since they were recorded. Everything else must be equal.
fn assert_keeps(recorded: &Value, now: &Value, location: &str) {
    match (recorded, now) {
        (Value::Object(recorded), Value::Object(now)) => {
            for (key, value) in recorded {
                let found = now.get(key).unwrap_or_else(|| panic!("{location}.{key} is missing"));
                assert_keeps(value, found, &format!("{location}.{key}"));
            }
        }
        (Value::Array(recorded), Value::Array(now)) if recorded.len() == now.len() => {
            for (index, (value, found)) in recorded.iter().zip(now).enumerate() {
                assert_keeps(value, found, &format!("{location}[{index}]"));
            }
        }
        _ => assert!(recorded == now, "{location} was {recorded} and is now {now}"),
    }
}

fn replay(transcript: &Path, folder: &Path) {
    for line in fs::read_to_string(transcript).unwrap().lines() {
        let Recorded { command, output } = serde_json::from_str(line).unwrap();
        let printed = stdout(folder, &command);
        let location = format!("{}\n$ {command}\noutput", transcript.display());
        match output {
            Output::Text(text) => assert_eq!(printed, text, "{location}"),
            Output::Json(values) => {
                let now = serde_json::Deserializer::from_str(&printed).into_iter::<Value>();
                assert_keeps(&values.into(), &now.map(Result::unwrap).collect(), &location);
            }
        }
    }
}

/// Replays every transcript in each release's folder `kind`, in a copy of that release's fixtures.
fn replay_all(kind: &str) {
    let mut replayed = 0;
    for release in entries(&repository().join("tests/fixtures")).iter().filter(|path| path.is_dir()) {
        let copy = tempfile::tempdir().unwrap();
        copy_folder(release, copy.path());
        for path in entries(&release.join(kind)) {
            if path.extension().is_some_and(|extension| extension == "transcript") {
                replay(&path, copy.path());
                replayed += 1;
            }
        }
    }
    assert!(replayed > 0, "found no transcripts of {kind}");
}

#[test]
fn stored_checkpoints_continue_with_the_same_batches_and_remember_their_history() {
    replay_all("checkpoints");
}

#[test]
fn stored_datasets_verify_give_the_same_tokens_and_take_an_append() {
    replay_all("datasets");
}

#[test]
fn stopped_builds_keep_their_finished_shards_and_end_with_the_same_bytes() {
    replay_all("builds");
}

/// The ids of each source, in the order in which the lines of a dump give them.
fn ids_by_source(dump: &str, source_count: usize) -> BTreeMap<String, Vec<Value>> {
    let mut ids = BTreeMap::<_, Vec<_>>::new();
    for step in dump.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        // A row that an excluded shard has made padding has no source.
        let source = if source_count == 1 { String::new() } else { step["sources"][0].to_string() };
        ids.entry(source).or_default().extend(step["ids"][0].as_array().unwrap().iter().cloned());
    }
    ids
}

#[test]
fn checkpoints_of_format_1_can_change_their_length_and_go_on_with_the_same_tokens() {
    let mut changed = 0;
    let release = repository().join("tests/fixtures/65c3eda");
    let copy = tempfile::tempdir().unwrap();
    copy_folder(&release, copy.path());
    for path in entries(&release.join("checkpoints")) {
        let Ok(transcript) = fs::read_to_string(path.with_extension("transcript")) else { continue };
        let Ok(saved) = Checkpoint::load(&path) else { continue };
        let mut commands =
            transcript.lines().map(|line| serde_json::from_str::<Recorded>(line).unwrap().command);
        let dump = commands
            .find(|command| command.starts_with("tokenfeed dump") && command.contains("--checkpoint"))
            .unwrap();
        let seq_len: usize = saved.settings()["seq_len"].to_string().parse().unwrap();
        let [short, long] = [seq_len, 3 * seq_len].map(|seq_len| {
            saved.save(copy.path().join("longer.ckpt")).unwrap();
            let flags =
                "--checkpoint longer.ckpt --allow-change --batch-size 1 --world-size 1 --rank 0 --steps 30";
            ids_by_source(
                &stdout(copy.path(), &format!("{dump} {flags} --seq-len {seq_len}")),
                saved.sources().count(),
            )
        });
        assert!(!short.is_empty());
        for (source, short) in &short {
            let common = short.len().min(long[source].len());
            assert_eq!(short[..common], long[source][..common], "{}", path.display());
        }
        changed += 1;
    }
    assert!(changed >= 24, "{changed}");
}
