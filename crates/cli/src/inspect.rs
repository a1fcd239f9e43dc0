//! `tokenfeed inspect`: what data, a config or a checkpoint holds.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tokenfeed::Checkpoint;
use tokenfeed::report::{Summary, Value, inspect};

use crate::output::{self, count, or_dash, say, table};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    /// Read every token: for vocab_size, documents that end in eos_id, and padding in stored rows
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
        if is_checkpoint(&self.target.target) {
            let checkpoint = Checkpoint::load(&self.target.target)?;
            return if self.json {
                output::json(&checkpoint_json(&checkpoint))
            } else {
                print_checkpoint(&checkpoint)
            };
        }
        let summary = inspect(&self.target.config()?, self.scan)?;
        if self.json { output::json(&summary) } else { print_summary(&summary) }
    }
}

/// By its magic number; or by its name, so that one with a damaged start gets the right error.
fn is_checkpoint(path: &Path) -> bool {
    let mut start = [0; 8];
    path.is_file()
        && (path.extension().is_some_and(|extension| extension == "ckpt")
            || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == *Checkpoint::MAGIC)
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
    table(
        [
            "source",
            "format",
            "layout",
            ">shards",
            ">tokens",
            ">documents",
            ">samples",
            ">dropped tokens",
            ">padding",
        ],
        rows.chain(total),
    )?;
    say!()?;
    if let Some(size) = summary.vocab_size {
        say!("vocab_size {size} (the largest token + 1)")?;
    }
    Ok(match summary.seq_len.zip(summary.stream_id.as_ref()) {
        Some((seq_len, id)) => say!("seq_len {seq_len}, stream_id {id}"),
        None => say!("Give --seq-len to count samples."),
    }?)
}

fn settings_json(settings: &BTreeMap<String, Value>) -> serde_json::Value {
    let value = |value: &Value| match *value {
        Value::Flag(flag) => json!(flag),
        Value::Number(number) => json!(serde_json::Number::from_i128(number)),
        _ => json!(value.to_string()),
    };
    settings.iter().map(|(name, setting)| (name.clone(), value(setting))).collect()
}

fn checkpoint_json(checkpoint: &Checkpoint) -> serde_json::Value {
    let sources = checkpoint.sources().map(|source| {
        json!({
            "name": source.name,
            "position": source.position,
            "epoch": source.position / source.samples.max(1),
            "samples": source.samples,
            "shards": source.shards,
            "tokens": source.tokens,
            "removed": source.removed,
            "settings": settings_json(source.settings),
        })
    });
    json!({
        "step": checkpoint.step(),
        "position": checkpoint.position(),
        "workers": checkpoint.workers(),
        "sources": sources.collect::<Vec<_>>(),
        "settings": settings_json(checkpoint.settings()),
    })
}

fn print_checkpoint(checkpoint: &Checkpoint) -> Result<()> {
    let list = |settings: &BTreeMap<String, Value>| {
        settings.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    };
    say!(
        "next step {}, at position {}\n{}\n",
        checkpoint.step(),
        checkpoint.position(),
        output::plain(&list(checkpoint.settings()))
    )?;
    let sources = checkpoint.sources().map(|source| {
        let name = format!("{}{}", source.name, if source.removed { " (removed)" } else { "" });
        [
            name,
            count(source.position),
            format!("{:.3}", source.position as f64 / source.samples as f64),
            list(source.settings),
        ]
    });
    table(["source", ">position", ">epochs", "settings"], sources)?;
    say!()?;
    print_cursors(checkpoint)
}

pub fn print_cursors(checkpoint: &Checkpoint) -> Result<()> {
    let cursors = checkpoint.workers().iter().enumerate().map(|(worker, at)| {
        [
            worker.to_string(),
            count(at.position),
            at.source.clone(),
            at.epoch.to_string(),
            at.shard.clone(),
            count(at.offset),
        ]
    });
    Ok(table([">worker", ">position", "source", ">epoch", "shard", ">offset"], cursors)?)
}
