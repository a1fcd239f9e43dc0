//! A real process, killed at random moments.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use tokenfeed::Checkpoint;

use crate::support::Sandbox;

#[test]
fn fifty_sigkills_leave_the_uninterrupted_stream() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut below = |bound: u64| random.next_u64() % bound;
    for order in ["global", "partitioned"] {
        let sandbox = Sandbox::new();
        let run = format!("dump data --dtype u16 --seq-len 8 --batch-size 3 --order {order} --partitions 4");
        let mut kept: Vec<String> = Vec::new();
        for _ in 0..50 {
            let flags = format!("--checkpoint c --checkpoint-every {} --workers {}", 1 + below(3), below(5));
            let mut child =
                sandbox.command(&format!("{run} {flags}")).stdout(Stdio::piped()).spawn().unwrap();
            let (mut output, mut text) = (BufReader::new(child.stdout.take().unwrap()), String::new());
            // Sometimes while it starts, mostly while it prints and saves.
            (0..below(8)).for_each(|_| assert!(output.read_line(&mut text).unwrap() > 0));
            std::thread::sleep(Duration::from_micros(below(4000)));
            child.kill().unwrap();
            assert_eq!(child.wait().unwrap().signal(), Some(9));
            output.read_to_string(&mut text).unwrap();

            // As a trainer does, keep what the checkpoint covers. All of that must have been printed.
            let saved = if sandbox.path("c").exists() {
                Checkpoint::load(sandbox.path("c")).unwrap().step() as usize
            } else {
                0
            };
            kept.extend(text.lines().take(saved - kept.len()).map(str::to_owned));
            assert_eq!(kept.len(), saved);
        }
        assert!(kept.len() > 50, "the run should cross epochs");
        assert_eq!(kept, sandbox.text(&format!("{run} --steps {}", kept.len())).lines().collect::<Vec<_>>());
    }
}
