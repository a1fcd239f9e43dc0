//! When and where `dump` saves its checkpoint.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::support::Sandbox;

const DUMP: &str = "dump data --dtype u16 --seq-len 4";

/// A `dump` that has printed its first line, and its output after that line.
fn start(sandbox: &Sandbox, flags: &str) -> (Child, impl BufRead + use<>) {
    let mut command = sandbox.command(&format!("{DUMP} {flags}"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    (child, output)
}

fn saved_step(sandbox: &Sandbox, name: &str) -> u64 {
    sandbox.json(&format!("inspect {name} --json"))["step"].as_u64().unwrap()
}

#[test]
fn a_signal_saves_the_steps_that_were_printed_whether_or_not_the_pipe_is_full() {
    for (signal, is_read) in [(2, true), (15, true), (2, false), (15, false)] {
        let sandbox = Sandbox::new();
        let (mut child, mut output) = start(&sandbox, "--checkpoint saved");
        if !is_read {
            std::thread::sleep(Duration::from_millis(300));
        }
        Command::new("bash").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        if !is_read {
            child.wait().unwrap();
        }
        let mut rest = String::new();
        output.read_to_string(&mut rest).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(saved_step(&sandbox, "saved"), 1 + rest.lines().count() as u64);
    }
}

#[test]
fn an_overwritten_file_fails_the_dump_and_no_checkpoint_lies_past_a_wrong_step() {
    for (pause, flags) in [
        (0, "--checkpoint saved"),
        (1100, "--checkpoint saved"),
        (0, "--checkpoint saved --checkpoint-every 500"),
        (0, ""),
    ] {
        let sandbox = Sandbox::new();
        let right = sandbox.lines(&format!("{DUMP} --steps 3000"));
        // It cannot end before its output is read, since that is more than a pipe holds.
        let (child, output) = start(&sandbox, &format!("--steps 3000 {flags}"));
        let file = fs::File::options().write(true).open(sandbox.path("data/shard_2.bin")).unwrap();
        file.write_all_at(&[0; 496], 0).and_then(|()| file.set_modified(SystemTime::UNIX_EPOCH)).unwrap();
        std::thread::sleep(Duration::from_millis(pause));
        let printed: Vec<Value> =
            output.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();

        let ended = child.wait_with_output().unwrap();
        let message = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.code() == Some(1) && message.contains("shard_2.bin"), "{message}");
        let right_steps =
            1 + printed.iter().zip(&right[1..]).take_while(|(line, right)| line == right).count();
        assert!(!sandbox.path("saved").exists() || saved_step(&sandbox, "saved") <= right_steps as u64);
    }
}

#[test]
fn a_checkpoint_that_cannot_be_saved_or_found_is_refused_before_the_first_step() {
    let sandbox = Sandbox::new();
    let dump = |path| format!("{DUMP} --steps 1 --checkpoint {path}");
    symlink("unmounted/saved", sandbox.path("link")).unwrap();
    sandbox.fails(&dump("link"), 1, &["link: is a symbolic link"]);
    assert!(sandbox.path("link").is_symlink());
    sandbox.fails(&dump("s3://bucket/saved"), 1, &["is a URL"]);

    // Unlike a folder's permissions, this limit also holds for root.
    let output = sandbox.shell(&format!("trap '' XFSZ; ulimit -f 0; \"$0\" {}", dump("saved")));
    assert!(String::from_utf8_lossy(&output.stderr).contains("saved: cannot save the checkpoint"));
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
}

#[test]
fn a_tilde_is_the_home_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("home/run.toml", "seq_len = 4\nepochs = 1\n[[source]]\npath = '../data'\ndtype = 'u16'");
    let dump = "dump ~/run.toml --steps 2 --checkpoint=~/saved";
    for line in [dump, dump, "plan ~/run.toml --checkpoint=~/saved --svg=~/plan.svg", "inspect ~/saved"] {
        assert!(
            sandbox.command(line).env("HOME", sandbox.path("home")).output().unwrap().status.success(),
            "{line}"
        );
    }
    assert_eq!(saved_step(&sandbox, "home/saved"), 4);
    assert!(sandbox.path("home/plan.svg").exists() && !sandbox.path("~").exists());
}
