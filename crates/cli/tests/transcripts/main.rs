//! Runs recorded shell commands with today's binary, and compares what they print with the record.

mod fixtures;
mod manual;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The paths in a folder, sorted.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// A bash in `folder` that finds the binary as `tokenfeed`, keeps its caches in that folder, and downloads nothing.
fn bash(folder: &Path, script: &str) -> Command {
    let binaries = Path::new(env!("CARGO_BIN_EXE_tokenfeed")).parent().unwrap();
    let mut command = Command::new("bash");
    command.args(["-o", "pipefail", "-c", script]).current_dir(folder).env_clear();
    command.env("PATH", format!("{}:{}", binaries.display(), env::var("PATH").unwrap()));
    command.env("XDG_CACHE_HOME", folder.join(".cache")).env("HF_HUB_OFFLINE", "1").env("LC_ALL", "C");
    command
}

/// What a script prints to stdout. It must succeed.
fn stdout(folder: &Path, script: &str) -> String {
    let output = bash(folder, &format!("set -e; {script}")).output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
