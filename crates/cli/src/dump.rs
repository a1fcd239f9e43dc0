//! `tokenfeed dump`: batches as JSON lines, with a checkpoint to resume from.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tokenfeed::durable::folder_of;
use tokenfeed::ndarray::ArrayViewD;
use tokenfeed::{Batch, Checkpoint, Config, Element, Loader, Stream, paths, redact_urls, with_typed};

use crate::flags::{self, OutputDtypeFlag};
use crate::saver::Saver;
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this many steps [default: at the stream's end]
    #[arg(long, value_name = "N", value_parser = flags::count)]
    steps: Option<u64>,
    /// First skip this many steps
    #[arg(long, value_name = "N", value_parser = flags::count, default_value_t = 0)]
    skip: u64,
    /// Resume from this file if it exists, and save to it at the end or on SIGINT or SIGTERM
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Also save after every N steps
    #[arg(long, value_name = "N", value_parser = flags::positive_count, requires = "checkpoint")]
    checkpoint_every: Option<NonZeroU64>,
    /// At this resume, accept a change such as new weights, sources, bans or seq_len
    #[arg(long)]
    allow_change: bool,
    #[command(flatten)]
    dtype: OutputDtypeFlag,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let stream = self.stream(&self.target.config()?)?;
        with_typed!(self.dtype.output_dtype.cast(&stream)?.start()?, loader => self.dump(loader, &stream))
    }

    /// Resumes from the checkpoint if there is one, and otherwise starts a new run.
    fn stream(&self, config: &Config) -> Result<Stream> {
        let Some(path) = &self.checkpoint else { return Ok(Stream::open(config)?) };
        let shown = paths::show(path);
        let context = || format!("{shown}: cannot look for the checkpoint");
        let path = paths::local(path).with_context(context)?;
        if !path.try_exists().with_context(context)? {
            // Its target may lie on a disk that is not mounted, and hold the run's real state.
            let problem =
                "is a symbolic link to a file that does not exist; restore that file, or remove the link";
            ensure!(!path.is_symlink(), "{shown}: {problem} to start a new run");
            let problem = "cannot save the checkpoint, since its folder does not exist; create it";
            ensure!(folder_of(&path).is_dir(), "{shown}: {problem}");
            return Ok(Stream::open(config)?);
        }
        let resume = if self.allow_change { Stream::resume_with_change } else { Stream::resume };
        resume(config, &Checkpoint::load(path)?).context(shown)
    }

    fn dump<T: Element>(&self, mut loader: Loader<T>, stream: &Stream) -> Result<()> {
        if self.skip > 0 {
            let end = stream.steps().unwrap_or(u64::MAX);
            loader.seek(loader.step().saturating_add(self.skip).min(end))?;
        }
        let start = |path| Saver::start(stream.clone(), path, loader.step());
        let saver = self.checkpoint.clone().map(start).transpose()?;
        let save = || saver.iter().try_for_each(|saver| saver.save());
        let (mut line, mut out) = (Vec::new(), io::stdout().lock());
        for done in 1..=self.steps.unwrap_or(u64::MAX) {
            let batch = match loader.next() {
                None => break,
                Some(Ok(batch)) => batch,
                Some(Err(error)) => {
                    // The lines so far have been printed, so a resume has to start at the step that failed.
                    if done > 1 {
                        save()?;
                    }
                    return Err(error.into());
                }
            };
            line.clear();
            write_line(&mut line, &batch)?;
            let mut print =
                || out.write_all(&line).and_then(|()| out.flush()).context("cannot write to stdout");
            match &saver {
                Some(saver) => saver.count(batch.step(), print)?,
                None => print()?,
            }
            if self.checkpoint_every.is_some_and(|every| done % every == 0) {
                save()?;
            }
        }
        save()?;
        Ok(stream.check_files_before(loader.step())?)
    }
}

/// The JSON is written directly, because a `serde_json::Value` would hold every token as a separate value.
fn write_line<T: Element>(line: &mut Vec<u8>, batch: &Batch<T>) -> Result<()> {
    write!(line, r#"{{"step":{},"position":{}"#, batch.step(), batch.position())?;
    write!(line, r#","update":{},"ends_update":{}"#, batch.update(), batch.ends_update())?;
    for (name, array) in batch.arrays() {
        write!(line, r#","{name}":"#)?;
        write_array(line, array.to_i64().view());
        // Two fields are not arrays of numbers. Each follows the array that it goes with.
        if name == "targets" {
            let sources: Vec<_> = batch.sources().map(|name| name.map(redact_urls)).collect();
            write!(line, r#","sources":{}"#, serde_json::to_string(&sources)?)?;
        } else if let ("cu_seqlens", Some(max_seqlen)) = (name, batch.max_seqlen()) {
            write!(line, r#","max_seqlen":{max_seqlen}"#)?;
        }
    }
    line.extend(b"}\n");
    Ok(())
}

/// Writes an array of any number of dimensions as nested lists.
fn write_array(line: &mut Vec<u8>, array: ArrayViewD<'_, i64>) {
    line.push(b'[');
    if array.ndim() > 1 {
        for row in array.outer_iter() {
            write_array(line, row);
            line.push(b',');
        }
    } else {
        let mut digits = itoa::Buffer::new();
        for &value in &array {
            line.extend_from_slice(digits.format(value).as_bytes());
            line.push(b',');
        }
    }
    line.pop_if(|last| *last == b',');
    line.push(b']');
}
