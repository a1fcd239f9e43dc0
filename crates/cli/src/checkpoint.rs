//! Shows what a checkpoint holds, for `inspect` and `demo`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tokenfeed::Checkpoint;
use tokenfeed::report::Value;

use crate::output::{count, plain, say, table};

/// Whether the file starts like a checkpoint. The extension `.ckpt` counts too, so that a checkpoint with a
/// damaged start gets the right error.
pub fn is_checkpoint(path: &Path) -> bool {
    let has_magic = || {
        let mut start = [0; Checkpoint::MAGIC.len()];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == *Checkpoint::MAGIC
    };
    path.is_file() && (path.extension().is_some_and(|extension| extension == "ckpt") || has_magic())
}

fn settings_json(settings: &BTreeMap<String, Value>) -> serde_json::Value {
    let value = |value: &Value| match *value {
        Value::Flag(flag) => json!(flag),
        Value::Number(number) => json!(serde_json::Number::from_i128(number)),
        _ => json!(value.to_string()),
    };
    settings.iter().map(|(name, setting)| (name.clone(), value(setting))).collect()
}

pub fn to_json(checkpoint: &Checkpoint) -> serde_json::Value {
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

pub fn print(checkpoint: &Checkpoint) -> Result<()> {
    let list = |settings: &BTreeMap<String, Value>| {
        settings.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    };
    say!("next step {}, at position {}", checkpoint.step(), checkpoint.position())?;
    say!("{}\n", plain(&list(checkpoint.settings())))?;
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
    let cursors = checkpoint.workers().iter().enumerate().map(|(worker, cursor)| {
        [
            worker.to_string(),
            count(cursor.position),
            cursor.source.clone(),
            cursor.epoch.to_string(),
            cursor.shard.clone(),
            count(cursor.offset),
        ]
    });
    Ok(table([">worker", ">position", "source", ">epoch", "shard", ">offset"], cursors)?)
}
