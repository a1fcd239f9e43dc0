//! `tokenfeed demo`: shows an exact resume in a few seconds, with no data and no network.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokenfeed::build::{BuildOptions, Builder};
use tokenfeed::{Checkpoint, Config, Loader};

use crate::bench::Trainer;
use crate::output::{count, rounded, say};

/// Real text that every copy of the program has: some of its own source.
const TEXTS: [&str; 8] = [
    include_str!("bench.rs"),
    include_str!("demo.rs"),
    include_str!("dump.rs"),
    include_str!("explain.rs"),
    include_str!("inspect.rs"),
    include_str!("lib.rs"),
    include_str!("output.rs"),
    include_str!("target.rs"),
];
const SETTINGS: &str = "--seq-len 128 --batch-size 4 --order partitioned --seed 7 --world-size 1";
const STEPS: usize = 200;
const KILL_AFTER: usize = 30;

pub fn run(program: &[OsString]) -> Result<()> {
    let folder =
        tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR to a writable one")?;
    let (data, checkpoint) = (folder.path().join("shards"), folder.path().join("loader.ckpt"));

    let mut options = BuildOptions::default();
    options.shard_tokens = Some(4096);
    Builder::new(&data, &options).documents(TEXTS.iter().flat_map(|text| text.split_inclusive("\n\n")))?;
    let summary = tokenfeed::report::inspect(&Config::new(data.clone()), false)?;
    say!(
        "1. Built {} shards of {} byte tokens from tokenfeed's own source.\n",
        summary.shards,
        count(summary.tokens)
    )?;

    let dump = |workers, checkpoint, lines| dump_and_kill(program, &data, workers, checkpoint, lines);
    let expected = dump(2, None, STEPS)?;
    say!("2. Streamed {STEPS} steps of [4, 128], with 2 workers that partition the shards.\n")?;

    let mut lines = dump(2, Some(&checkpoint), KILL_AFTER)?;
    let saved = Checkpoint::load(&checkpoint)?;
    say!(
        "3. Ran it again, and killed the process with SIGKILL. Its checkpoint of {} bytes is at step {}:\n",
        saved.to_bytes().len(),
        saved.step()
    )?;
    crate::checkpoint::print_cursors(&saved)?;

    // Steps after the last checkpoint are lost, just as a trainer's updates would be.
    lines.truncate(saved.step() as usize);
    let kept = lines.len();
    lines.extend(dump(5, Some(&checkpoint), STEPS.saturating_sub(kept))?);
    ensure!(lines == expected, "the resumed stream differs from the uninterrupted one; please report this");
    say!("\n4. Resumed with 5 workers. All {STEPS} steps are identical to the uninterrupted run's.\n")?;

    let config = Config::builder().path(data).seq_len(1024).batch_size(32).world_size(1).build();
    let trainer = Trainer { max_steps: u64::MAX, max_time: Duration::from_secs(1), step_time: None };
    let report = trainer.measure(Loader::open(&config)?, Instant::now())?;
    let speed = rounded(report.tokens_per_second);
    say!("5. Shuffled [32, 1024] batches of this small, cached data come at {speed} tokens a second.\n")?;
    say!("On your own text:\n  tokenfeed build text.jsonl --out data --tokenizer openai-community/gpt2")?;
    Ok(say!("  tokenfeed bench data --seq-len 1024 --batch-size 32")?)
}

/// Runs `dump` in another process, kills it once it has printed `at_least` lines, and returns those lines.
///
/// The process runs ahead of our reading, so a checkpoint that it saves may lie past them. If it started a
/// new checkpoint, every complete line that it printed is therefore returned.
fn dump_and_kill(
    program: &[OsString],
    data: &Path,
    workers: usize,
    checkpoint: Option<&Path>,
    at_least: usize,
) -> Result<Vec<String>> {
    let (executable, arguments) =
        program.split_first().context("the demo needs the command that runs tokenfeed")?;
    let mut command = Command::new(executable);
    command
        .args(arguments)
        .arg("dump")
        .arg(data)
        .args(SETTINGS.split(' '))
        .args(["--workers", &workers.to_string()]);
    let starts_checkpoint = checkpoint.is_some_and(|path| !path.exists());
    if let Some(path) = checkpoint {
        command.args(["--checkpoint-every", "5", "--checkpoint"]).arg(path);
    }
    let mut child = command.stdout(Stdio::piped()).spawn().context("cannot start tokenfeed again")?;
    let mut output =
        BufReader::new(child.stdout.take().context("it has no output")?).lines().map_while(Result::ok);
    let mut lines: Vec<_> = output.by_ref().take(at_least).collect();
    child.kill()?;
    child.wait()?;
    ensure!(lines.len() == at_least, "the reader stopped early, with the error above");
    lines.extend(output.filter(|line| starts_checkpoint && line.ends_with('}')));
    Ok(lines)
}
