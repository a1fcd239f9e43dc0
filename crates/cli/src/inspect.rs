//! `tokenfeed inspect`: what data, a config or a checkpoint holds.

use anyhow::Result;
use tokenfeed::report::{SourceSummary, Summary, inspect};
use tokenfeed::{Checkpoint, checkpoint_report};

use crate::checkpoint;
use crate::output::{self, count, or_dash, plain, say, table};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    /// Read every token: for the targets that count, vocab_size, documents that end in eos_id, and stored padding
    #[arg(long)]
    scan: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let path = &self.target.target;
        if checkpoint_report::is_checkpoint(path) {
            let saved = Checkpoint::load(path)?;
            return if self.json {
                output::json(&checkpoint_report::to_json(&saved))
            } else {
                checkpoint::print(&saved)
            };
        }
        let summary = inspect(&self.target.config()?, self.scan)?;
        if self.json { output::json(&summary) } else { print_summary(&summary) }
    }
}

fn print_summary(summary: &Summary) -> Result<()> {
    let number = |number: Option<u64>| or_dash(number.map(count));
    let percent = |share: Option<f64>| or_dash(share.map(|share| format!("{:.2}%", 100.0 * share)));
    let rows = summary.sources.iter().map(|source| {
        [
            source.name.clone(),
            format!("{} {}", source.format, source.dtype),
            source.layout.clone(),
            count(source.shards as u64),
            count(source.tokens),
            number(source.documents),
            number(source.samples),
            number(source.dropped_tokens),
            percent(source.padding),
        ]
    });
    let total = (summary.sources.len() > 1).then(|| {
        [
            "total".into(),
            String::new(),
            String::new(),
            count(summary.shards as u64),
            count(summary.tokens),
            number(summary.documents),
            number(summary.samples),
            number(summary.dropped_tokens),
            percent(summary.padding),
        ]
    });
    let headings = [
        "source",
        "format",
        "layout",
        ">shards",
        ">tokens",
        ">documents",
        ">samples",
        ">dropped tokens",
        ">padding",
    ];
    table(headings, rows.chain(total))?;
    say!()?;
    for source in summary.sources.iter().filter(|source| source.holdout_tokens > 0) {
        say!("{} has a holdout of {} tokens", plain(&source.name), count(source.holdout_tokens))?;
    }
    if let Some(size) = summary.vocab_size {
        print_training(&summary.sources)?;
        say!("vocab_size {size} (the largest token + 1)")?;
    }
    match summary.seq_len.zip(summary.stream_id.as_ref()) {
        Some((seq_len, id)) => say!("seq_len {seq_len}, stream_id {id}")?,
        None => say!("Give --seq-len to count samples.")?,
    }
    Ok(())
}

/// What a scan has found to be trained on.
fn print_training(sources: &[SourceSummary]) -> Result<()> {
    let rows = sources.iter().map(|source| {
        [
            source.name.clone(),
            or_dash(source.trained_tokens.map(count)),
            or_dash(source.untrained_samples.map(count)),
            or_dash(source.bos_id),
            or_dash(source.eos_id),
        ]
    });
    table(["source", ">trained tokens", ">untrained samples", ">start token", ">end token"], rows)?;
    Ok(say!()?)
}
