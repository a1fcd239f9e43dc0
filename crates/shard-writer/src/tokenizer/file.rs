//! Finds and reads a `tokenizer.json`, with what a manifest records about it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;
use shard_reader::internal::{TokenizerFiles, TokenizerId, Warnings, without_bom};
use shard_reader::manifest::{MAX_TOKENIZER_BYTES, TOKENIZER_FILES};
use xxhash_rust::xxh3::Xxh3;

use super::doubts::doubts;
use super::engine::Engine;
use super::roles::Roles;
use super::settings::Settings;
use super::vocabulary::Vocabulary;
use super::{Added, Loaded};
use crate::error::Result;
use crate::paths::expand_home;

/// With `as_first_release`, it matches added tokens as that release did. See [`Added::is_corrected`].
pub(super) fn load(spec: &str, as_first_release: bool) -> Result<Loaded, String> {
    let download_warnings = Warnings::default();
    let path = locate(spec, &download_warnings)?;
    let [main, settings @ ..] = TOKENIZER_FILES;
    let mut files =
        TokenizerFiles { path: path.display().to_string(), contents: [(main, read_bytes(&path)?)].into() };
    for name in settings {
        files.contents.extend(read_if_there(&path.with_file_name(name))?.map(|bytes| (name, bytes)));
    }
    let loaded = parse(spec, files, as_first_release)?;
    Ok(Loaded { download_warnings: download_warnings.given(0), local_path: Some(path), ..loaded })
}

pub(super) fn parse(name: &str, files: TokenizerFiles, as_first_release: bool) -> Result<Loaded, String> {
    let path = &files.path;
    let mut config: Value = serde_json::from_slice(&files.contents[TOKENIZER_FILES[0]]).map_err(|error| {
        format!("{path} is not JSON ({error}); give the model's tokenizer.json, not a SentencePiece or tiktoken file")
    })?;
    if !config["model"].is_object() {
        return Err(format!("{path} has no `model`, so it is not a tokenizer.json"));
    }
    let identity = TokenizerId { name: name.to_owned(), digest: digest(&config) };
    let (mut vocabulary, settings) = (Vocabulary::of(&config)?, Settings::of(&files)?);
    let mut corrected = BTreeSet::new();
    for token in &settings.numbered {
        if settings.has_flags() || vocabulary.added_token(&token.content).is_none() {
            corrected.extend(vocabulary.add(token.clone())?);
        }
    }
    // Before the step below, which invents an id for a special token that no file lists.
    let roles = Roles::of(&config, &settings, &vocabulary);
    for token in settings.special_tokens() {
        if vocabulary.added_token(&token.content).is_none() {
            corrected.extend(vocabulary.add(token)?);
        }
    }
    let doubts = doubts(&config, &settings, &vocabulary);
    if !as_first_release {
        config["added_tokens"] = vocabulary.added.values().map(|token| serde_json::json!(token)).collect();
    }
    let engine = Engine::new(config, as_first_release)?;
    let added = vocabulary.added.into_iter().map(|(id, token)| {
        let is_corrected = corrected.contains(&id)
            || token.single_word
            || engine.has_metaspace() && token.normalized == Some(true);
        (
            id,
            Added {
                text: token.content,
                is_special: token.special,
                is_corrected: is_corrected && !as_first_release,
            },
        )
    });
    Ok(Loaded {
        identity,
        vocab_size: vocabulary.size,
        ids: vocabulary.ids,
        added: added.collect(),
        start: roles.start,
        eos_id: roles.end,
        doubt_about_end: roles.doubt_about_end,
        doubts,
        download_warnings: Vec::new(),
        token_variables: settings.token_variables(),
        chat_template: settings.chat_template(),
        files: Some(files),
        local_path: None,
        wants_special_tokens_as_text: settings.flag("split_special_tokens") == Some(true),
        engine: Some(engine),
    })
}

#[cfg_attr(not(feature = "hub"), allow(unused_variables))]
fn locate(spec: &str, warnings: &Warnings) -> Result<PathBuf, String> {
    let path = expand_home(Path::new(spec));
    if path.is_dir() {
        return Ok(path.join("tokenizer.json"));
    }
    if path.exists() {
        return Ok(path);
    }
    #[cfg(feature = "hub")]
    if let Some(model) = super::hub::Model::named(spec) {
        return model.fetch(&super::hub::Hub::from_env(warnings.clone()));
    }
    Err("there is no such file; give `bytes`, a tokenizer.json or a Hugging Face name such as \
         openai-community/gpt2"
        .into())
}

/// A file beside the `tokenizer.json` at `path`, which `spec` was found at. For a model on the hub it is downloaded now.
#[cfg_attr(not(feature = "hub"), allow(unused_variables))]
pub(super) fn read_beside(spec: &str, path: &Path, name: &'static str) -> Result<Option<Vec<u8>>, String> {
    #[cfg(feature = "hub")]
    if let Some(model) = super::hub::Model::named(spec).filter(|_| !expand_home(Path::new(spec)).exists()) {
        model.fetch_beside(&super::hub::Hub::from_env(Warnings::default()), path, name)?;
    }
    read_if_there(&path.with_file_name(name))
}

fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>, String> {
    let is_absent = path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    (!is_absent).then(|| read_bytes(path)).transpose()
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let cannot = |error| format!("cannot read {}: {error}", path.display());
    let size = fs::metadata(path).map_err(cannot)?.len();
    if size > MAX_TOKENIZER_BYTES {
        return Err(format!("{} has {size} bytes, and the limit is {MAX_TOKENIZER_BYTES}", path.display()));
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| without_bom(file).read_to_end(&mut bytes)).map_err(cannot)?;
    Ok(bytes)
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
