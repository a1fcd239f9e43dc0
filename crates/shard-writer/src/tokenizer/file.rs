//! Finds and reads a `tokenizer.json`, with what a manifest records about it.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;
use shard_reader::internal::{TokenizerId, without_bom};
use xxhash_rust::xxh3::Xxh3;

use super::Loaded;
use super::engine::Engine;
use crate::error::Result;

/// The largest tokenizer file that is read. Those of 250,000 tokens are about 35 MB.
pub(super) const MAX_FILE_BYTES: u64 = 256 << 20;
/// The largest id that a vocabulary may hold, since the engine keeps tables by id.
const MAX_ID: u64 = 1 << 24;

/// End-of-text tokens of well-known families, for files that do not name theirs.
const USUAL_EOS: [&str; 8] =
    ["<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "</s>", "<eos>", "<EOS>", "[EOS]", "[SEP]"];

pub(super) fn load(spec: &str) -> Result<Loaded, String> {
    let path = locate(spec)?;
    let config = read_json(&path)?;
    if !config["model"].is_object() {
        return Err(format!("{} has no `model`, so it is not a tokenizer.json", path.display()));
    }
    let digest = digest(&config);
    let vocab_size = vocab_size(&config)?;
    // The settings beside the file may name another end token than the usual one, as chat models do.
    let named = ["tokenizer_config.json", "special_tokens_map.json"].iter().find_map(|name| {
        let token = read_json(&path.with_file_name(name)).ok()?.get_mut("eos_token")?.take();
        id_of(&config, token.as_str().or(token["content"].as_str())?)
    });
    let eos_id = named
        .or_else(|| id_of(&config, config["role_to_token"]["eos_token"].as_str()?))
        .or_else(|| USUAL_EOS.iter().find_map(|token| id_of(&config, token)));
    let engine = Engine::new(config)?;
    let identity = TokenizerId { name: spec.to_owned(), digest };
    Ok(Loaded { identity, vocab_size, eos_id, engine: Some(engine) })
}

fn locate(spec: &str) -> Result<PathBuf, String> {
    let path = Path::new(spec);
    if path.is_dir() {
        return Ok(path.join("tokenizer.json"));
    }
    if path.exists() {
        return Ok(path.to_owned());
    }
    #[cfg(feature = "hub")]
    if let Some(model) = super::hub::Model::named(spec) {
        return model.fetch(&super::hub::Hub::from_env());
    }
    Err("there is no such file; give `bytes`, a tokenizer.json or a Hugging Face name such as \
         openai-community/gpt2"
        .into())
}

fn read_json(path: &Path) -> Result<Value, String> {
    let cannot = |error| format!("cannot read {}: {error}", path.display());
    let size = fs::metadata(path).map_err(cannot)?.len();
    if size > MAX_FILE_BYTES {
        return Err(format!("{} has {size} bytes, and the limit is {MAX_FILE_BYTES}", path.display()));
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| without_bom(file).read_to_end(&mut bytes)).map_err(cannot)?;
    serde_json::from_slice(&bytes).map_err(|error| {
        format!(
            "{} is not JSON ({error}); give the model's tokenizer.json, not a SentencePiece or tiktoken file",
            path.display()
        )
    })
}

fn added_tokens(config: &Value) -> &[Value] {
    config["added_tokens"].as_array().map_or(&[], Vec::as_slice)
}

fn id_of(config: &Value, token: &str) -> Option<u32> {
    let added = added_tokens(config).iter().find(|added| added["content"] == token);
    let id = match (added, &config["model"]["vocab"]) {
        (Some(added), _) => added["id"].as_u64()?,
        (None, Value::Array(scored)) => scored.iter().position(|piece| piece[0] == token)? as u64,
        (None, vocab) => vocab[token].as_u64()?,
    };
    id.try_into().ok()
}

fn vocab_size(config: &Value) -> Result<u64, String> {
    let in_model = match &config["model"]["vocab"] {
        Value::Array(scored) => (scored.len() as u64).checked_sub(1),
        Value::Object(ids) => ids.values().filter_map(Value::as_u64).max(),
        _ => None,
    };
    match added_tokens(config).iter().filter_map(|added| added["id"].as_u64()).chain(in_model).max() {
        Some(id) if id <= MAX_ID => Ok(id + 1),
        Some(id) => Err(format!("it holds the id {id}, and the limit is {MAX_ID}")),
        None => Err("its vocabulary is empty".into()),
    }
}

/// Hashes the sections that decide ids. Manifests store the result, so this must never change.
fn digest(config: &Value) -> String {
    fn feed(hash: &mut Xxh3, value: &Value) {
        match value {
            Value::Object(map) => {
                let mut fields: Vec<_> = map.iter().filter(|(_, value)| !value.is_null()).collect();
                fields.sort_unstable_by_key(|(key, _)| *key);
                hash.update(b"{");
                for (key, value) in fields {
                    text(hash, key);
                    feed(hash, value);
                }
                hash.update(b"}");
            }
            Value::Array(items) => {
                hash.update(b"[");
                items.iter().for_each(|item| feed(hash, item));
                hash.update(b"]");
            }
            Value::String(string) => text(hash, string),
            // Scores go in at single precision, on which all parsers of their digits agree.
            Value::Number(number) => hash.update(&(number.as_f64().unwrap_or(0.0) as f32).to_le_bytes()),
            Value::Bool(flag) => hash.update(&[u8::from(*flag)]),
            Value::Null => hash.update(b"n"),
        }
    }
    fn text(hash: &mut Xxh3, string: &str) {
        hash.update(&(string.len() as u64).to_le_bytes());
        hash.update(string.as_bytes());
    }
    let mut hash = Xxh3::new();
    for section in ["added_tokens", "normalizer", "pre_tokenizer", "model"] {
        feed(&mut hash, &config[section]);
    }
    format!("{:016x}", hash.digest())
}
