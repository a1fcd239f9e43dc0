//! Shows what a checkpoint holds, for `inspect` and `demo`.

use std::collections::BTreeMap;

use anyhow::Result;
use tokenfeed::Checkpoint;
use tokenfeed::report::{Value, history};

use crate::output::{count, plain, say, table};

pub fn print(checkpoint: &Checkpoint) -> Result<()> {
    let list = |settings: &BTreeMap<String, Value>| {
        settings.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    };
    say!(
        "next step {}, in update {}, at position {}",
        checkpoint.step(),
        checkpoint.update(),
        checkpoint.position()
    )?;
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
    print_cursors(checkpoint)?;
    say!()?;
    let events = history(checkpoint)?
        .into_iter()
        .map(|event| [count(event.update), count(event.step), event.description]);
    Ok(table([">update", ">step", "history"], events)?)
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
