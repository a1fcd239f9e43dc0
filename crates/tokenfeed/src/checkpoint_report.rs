//! Recognises a checkpoint file and describes it as JSON, for `inspect` on the command line and in Python.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use checkpoint::{Checkpoint, Value, paths};
use serde_json::json;

/// Whether the file starts like a checkpoint. The extension `.ckpt` counts too, so that a checkpoint with a
/// damaged start gets the right error.
pub fn is_checkpoint(path: &Path) -> bool {
    let path = &paths::expand_home(path);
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

/// The fields that the manual lists.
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
        "update": checkpoint.update(),
        "position": checkpoint.position(),
        "workers": checkpoint.workers(),
        "sources": sources.collect::<Vec<_>>(),
        "settings": settings_json(checkpoint.settings()),
        // The rest is worth showing even for a checkpoint that cannot be resumed.
        "history": batcher::history(checkpoint).ok(),
    })
}
