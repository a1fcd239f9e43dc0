//! `tokenfeed cache`, and a command that waits for the cache.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::Sandbox;

/// The name of the file that each entry was made from, and its state.
fn states(sandbox: &Sandbox) -> Vec<String> {
    let describe = |entry: &Value| {
        let file = entry["made_from"].as_str().and_then(|path| path.rsplit('/').next()).unwrap_or("-");
        format!("{file} {}", entry["state"].as_str().unwrap())
    };
    let mut states =
        Vec::from_iter(sandbox.json("cache --json")["entries"].as_array().unwrap().iter().map(describe));
    states.sort();
    states
}

#[test]
fn prune_removes_what_is_stale_then_what_is_old_and_never_another_program_s_files() {
    let sandbox = Sandbox::new();
    assert!(sandbox.text("cache").ends_with("tokenfeed: 0 B in 0 entries\n"));
    for name in ["a.txt", "b.txt", "c.txt"] {
        sandbox.write(name, "1 2 3 4\n".repeat(100));
        sandbox.text(&format!("cat {name}"));
    }
    fs::remove_file(sandbox.path("a.txt")).unwrap();
    let of_first_release = format!("cache/tokenfeed/tokens-{}", "0".repeat(32));
    for name in [&of_first_release, "cache/tokenfeed/tokens-of-mine.txt", "cache/tokenfeed/notes"] {
        sandbox.write(name, "12345");
    }
    assert_eq!(states(&sandbox), ["- superseded", "a.txt orphaned", "b.txt ready", "c.txt ready"]);
    assert!(sandbox.text("cache list").contains("`tokenfeed cache prune` would remove"));

    assert_eq!(sandbox.json("cache prune --json")["removed_entries"], 2);
    assert_eq!(states(&sandbox), ["b.txt ready", "c.txt ready"]);
    let removed = sandbox.json("cache prune --decoded-cache-size 1KiB --json");
    assert_eq!(removed, json!({"removed_entries": 1, "removed_bytes": 880}));
    assert_eq!(states(&sandbox), ["b.txt evicted", "c.txt ready"]);
    assert_eq!(sandbox.text("cat b.txt"), "1\n2\n3\n4\n".repeat(100));

    assert!(sandbox.text("cache prune --all --cache-dir cache/tokenfeed").ends_with("in 2 entries\n"));
    assert_eq!(fs::read_dir(sandbox.path("cache/tokenfeed")).unwrap().count(), 2);
    sandbox.fails("cache prune --decoded-cache-size lots", 2, &["20GiB"]);
    sandbox.fails("cache --cache-dir b.txt", 1, &["b.txt", "cache_dir"]);
}

#[test]
fn a_wait_for_a_lock_says_so_and_ends_at_a_signal() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "1 2 3 4 5 6");
    sandbox.text("inspect a.txt --decoded-cache-size 0");
    let mut files = fs::read_dir(sandbox.path("cache/tokenfeed")).unwrap().map(|file| file.unwrap().path());
    let lock = fs::File::open(files.find(|path| path.extension().is_some_and(|end| end == "lock")).unwrap())
        .unwrap();
    lock.lock().unwrap();
    sandbox.text("cache prune --all");
    assert_eq!(states(&sandbox), ["a.txt building"]);

    for line in ["cat a.txt", "dump a.txt --seq-len 2 --checkpoint run.ckpt"] {
        let mut child = sandbox.command(line).stderr(Stdio::piped()).spawn().unwrap();
        let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
        let note = notes.next().unwrap().unwrap();
        assert!(note.starts_with("note: waiting for another process") && note.contains("a.txt"), "{note}");
        sandbox.shell(&format!("kill -TERM {}", child.id()));
        let status = child.wait().unwrap();
        assert!(status.signal() == Some(15) || status.code() == Some(143), "{line}: {status}");
    }
}
