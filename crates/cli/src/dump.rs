//! `tokenfeed dump`: batches as JSON lines, with a checkpoint to resume from.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tokenfeed::ndarray::ArrayView2;
use tokenfeed::{Batch, Checkpoint, Config, Element, Loader, Stream};

use crate::target::{OutputDtype, Target, with_loader};

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this many steps [default: at the stream's end]
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// First skip this many steps
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,
    /// Resume from this file if it exists, and save to it at the end
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Also save after every N steps
    #[arg(long, value_name = "N", requires = "checkpoint")]
    checkpoint_every: Option<NonZeroU64>,
    /// At this resume, accept new weights, sources added or removed, and shards excluded
    #[arg(long)]
    allow_change: bool,
    /// The type of ids and targets
    #[arg(long, value_enum, default_value_t, value_name = "TYPE")]
    output_dtype: OutputDtype,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let stream = self.stream(&self.target.config()?)?;
        with_loader!(self.output_dtype, stream, |loader| self.dump(loader))
    }

    fn stream(&self, config: &Config) -> Result<Stream> {
        let Some(path) = &self.checkpoint else { return Ok(Stream::open(config)?) };
        if !path
            .try_exists()
            .with_context(|| format!("{}: cannot look for the checkpoint", path.display()))?
        {
            let folder =
                path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            ensure!(
                folder.is_dir(),
                "{}: cannot save the checkpoint, since its folder does not exist; create it",
                path.display()
            );
            return Ok(Stream::open(config)?);
        }
        let resume = if self.allow_change { Stream::resume_with_change } else { Stream::resume };
        resume(config, &Checkpoint::load(path)?).with_context(|| path.display().to_string())
    }

    fn dump<T: Element>(&self, mut loader: Loader<T>) -> Result<()> {
        if self.skip > 0 {
            loader.seek(
                loader.step().saturating_add(self.skip).min(loader.stream().steps().unwrap_or(u64::MAX)),
            )?;
        }
        let save =
            |loader: &Loader<T>| self.checkpoint.iter().try_for_each(|path| loader.checkpoint().save(path));
        let (mut line, mut out) = (Vec::new(), io::stdout().lock());
        for done in 1..=self.steps.unwrap_or(u64::MAX) {
            let batch = match loader.next() {
                None => break,
                Some(Ok(batch)) => batch,
                Some(Err(error)) => {
                    // The lines so far are out, so a resume has to start at the step that failed.
                    if done > 1 {
                        save(&loader)?;
                    }
                    return Err(error.into());
                }
            };
            line.clear();
            write_line(&mut line, &batch)?;
            out.write_all(&line).and_then(|()| out.flush()).context("cannot write to stdout")?;
            if self.checkpoint_every.is_some_and(|every| done % every == 0) {
                save(&loader)?;
            }
        }
        Ok(save(&loader)?)
    }
}

fn write_line<T: Element>(line: &mut Vec<u8>, batch: &Batch<T>) -> Result<()> {
    write!(line, r#"{{"step":{},"position":{}"#, batch.step(), batch.position())?;
    write_array(line, "ids", Some(batch.ids()))?;
    write_array(line, "targets", Some(batch.targets()))?;
    write!(line, r#","sources":{}"#, serde_json::to_string(&batch.sources().collect::<Vec<_>>())?)?;
    write_array(line, "position_ids", batch.position_ids())?;
    write_array(line, "segment_ids", batch.segment_ids())?;
    if let Some((edges, longest)) = batch.cu_seqlens().zip(batch.max_seqlen()) {
        write!(line, r#","cu_seqlens":{},"max_seqlen":{longest}"#, serde_json::to_string(edges)?)?;
    }
    write_array(line, "loss_mask", batch.loss_mask())?;
    write_array(line, "labels", batch.labels())?;
    line.extend(b"}\n");
    Ok(())
}

fn write_array<T: Copy + Into<i64>>(
    line: &mut Vec<u8>,
    name: &str,
    array: Option<ArrayView2<'_, T>>,
) -> io::Result<()> {
    let Some(array) = array else { return Ok(()) };
    let mut digits = itoa::Buffer::new();
    write!(line, r#","{name}":"#)?;
    for (i, row) in array.rows().into_iter().enumerate() {
        line.push(if i == 0 { b'[' } else { b',' });
        for (j, &value) in row.iter().enumerate() {
            line.push(if j == 0 { b'[' } else { b',' });
            line.extend_from_slice(digits.format(value.into()).as_bytes());
        }
        line.push(b']');
    }
    line.push(b']');
    Ok(())
}
