//! Fetches a model's tokenizer files from the Hugging Face hub, through its usual cache.
//!
//! A cached copy is used without asking the hub, so that the parts of one build, and a build that
//! goes on after a stop, all use one tokenizer. All of its files come from one commit.

mod client;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use shard_reader::internal::{HubEnvironment, Warnings, as_url, redact_urls};

use self::client::{Answer, Client};
use crate::error::Result;

const TOKENIZER: &str = "tokenizer.json";
/// The files beside it in which `transformers` looks for special tokens. The first matters most.
const SETTINGS: [&str; 4] =
    ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json"];

/// The hub, and its cache on this machine.
pub(super) struct Hub {
    client: Client,
    cache: PathBuf,
    /// The variable that forbids requests, if one does.
    offline_by: Option<&'static str>,
    warnings: Warnings,
}

impl Hub {
    pub fn from_env(warnings: Warnings) -> Self {
        let HubEnvironment { endpoint, token, cache, offline_by } = HubEnvironment::read();
        Self { client: Client::new(&endpoint, token), cache, offline_by, warnings }
    }
}

pub(super) struct Model<'a> {
    name: &'a str,
    revision: &'a str,
}

impl<'a> Model<'a> {
    /// Reads `model`, `owner/model` or either with `@revision`; `None` for what can only be a path.
    pub fn named(spec: &'a str) -> Option<Self> {
        let (name, revision) = spec.split_once('@').unwrap_or((spec, "main"));
        let is_file = |text: &str| text.to_lowercase().ends_with(".json");
        let is_model = name.splitn(2, '/').all(is_word) && revision.split('/').all(is_word);
        (is_model && !is_file(name) && !is_file(revision)).then_some(Self { name, revision })
    }

    /// The path of the model's `tokenizer.json` in the cache, downloaded if it is not there. Beside it lie those
    /// of the [`SETTINGS`] that its commit has.
    pub fn fetch(&self, hub: &Hub) -> Result<PathBuf, String> {
        self.snapshot(hub)
            .map(|snapshot| snapshot.path(TOKENIZER))
            .map_err(|problem| format!("it is not a local file, and {problem}"))
    }

    /// Downloads one more `file` of the commit that `tokenizer` is from, and puts it beside that, if the commit has it.
    pub fn fetch_beside(&self, hub: &Hub, tokenizer: &Path, file: &'static str) -> Result<(), String> {
        let commit =
            tokenizer.parent().and_then(Path::file_name).map(|name| name.to_string_lossy().into_owned());
        let snapshot = Snapshot::new(self, hub, commit);
        if hub.offline_by.is_none() && !snapshot.download(snapshot.unknown(&[file]))? {
            return Err(format!(
                "the hub no longer has the cached commit, so {file} cannot be fetched; name a revision"
            ));
        }
        Ok(())
    }

    fn snapshot(&'a self, hub: &'a Hub) -> Result<Snapshot<'a>, String> {
        if let Some(url) = as_url(&hub.cache) {
            let url = redact_urls(&url);
            return Err(format!(
                "the hub's cache is the URL {url}; set HF_HOME and HF_HUB_CACHE to local folders"
            ));
        }
        let reference = self.folder(hub).join("refs").join(self.revision);
        let known = fs::read_to_string(&reference).ok().filter(|commit| is_word(commit.trim()));
        let cached = [known, None]
            .into_iter()
            .map(|commit| Snapshot::new(self, hub, commit))
            .find(|snapshot| snapshot.path(TOKENIZER).exists());
        if let Some(cached) = cached
            && cached.complete_cached()?
        {
            return Ok(cached);
        }
        if let Some(variable) = hub.offline_by {
            return Err(format!(
                "is not in {}, and {variable} forbids a download; unset that, or give the path of a tokenizer.json",
                hub.cache.display()
            ));
        }
        let Answer { bytes, commit } = self.get(hub, self.revision, TOKENIZER)?;
        let bytes = bytes.ok_or("the hub has no such model with a tokenizer.json; check the name")?;
        if serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_err() {
            return Err(not_json(TOKENIZER));
        }
        let snapshot = Snapshot::new(self, hub, commit);
        keep(&snapshot.path(TOKENIZER), &bytes)?;
        if !snapshot.complete()? {
            return Err("the model changed on the hub during the download; try again".into());
        }
        if snapshot.commit != self.revision {
            keep(&reference, snapshot.commit.as_bytes())?;
        }
        Ok(snapshot)
    }

    fn folder(&self, hub: &Hub) -> PathBuf {
        hub.cache.join(format!("models--{}", self.name.replace('/', "--")))
    }

    fn get(&self, hub: &Hub, revision: &str, file: &str) -> Result<Answer, String> {
        hub.client.get(self.name, revision, file, &hub.warnings)
    }
}

/// The files of one commit in the cache.
struct Snapshot<'a> {
    model: &'a Model<'a>,
    hub: &'a Hub,
    /// The revision stands in for it, if a mirror names no commit.
    commit: String,
}

impl<'a> Snapshot<'a> {
    fn new(model: &'a Model<'a>, hub: &'a Hub, commit: Option<String>) -> Self {
        Self { model, hub, commit: commit.as_deref().map_or(model.revision, str::trim).into() }
    }

    fn path(&self, file: &str) -> PathBuf {
        self.model.folder(self.hub).join("snapshots").join(&self.commit).join(file)
    }

    /// The empty file that records that the commit has no such `file`.
    fn absence(&self, file: &str) -> PathBuf {
        self.model.folder(self.hub).join(".no_exist").join(&self.commit).join(file)
    }

    /// Those of `files` about which the cache knows nothing. Other programs cache a tokenizer without its settings.
    fn unknown(&self, files: &[&'static str]) -> Vec<&'static str> {
        files
            .iter()
            .copied()
            .filter(|file| !self.path(file).exists() && !self.absence(file).exists())
            .collect()
    }

    /// Downloads the unknown settings files. False if the hub no longer serves this commit.
    fn complete(&self) -> Result<bool, String> {
        self.download(self.unknown(&SETTINGS))
    }

    fn download(&self, files: Vec<&str>) -> Result<bool, String> {
        let Self { model, hub, commit } = self;
        for file in files {
            let mut answer = model.get(hub, commit, file)?;
            // If it names no commit, it may be the commit that is absent: some mirrors serve only branches.
            if answer.bytes.is_none() && answer.commit.is_none() && commit != model.revision {
                answer = model.get(hub, model.revision, file)?;
                if answer.commit.is_some_and(|named| named != *commit) {
                    return Ok(false);
                }
            }
            match answer.bytes {
                // These files are not parsed here, since Python writes `Infinity` in them.
                Some(bytes) if file.ends_with(".json") && bytes.trim_ascii_start().starts_with(b"<") => {
                    return Err(not_json(file));
                }
                Some(bytes) => keep(&self.path(file), &bytes)?,
                None => keep(&self.absence(file), &[])?,
            }
        }
        Ok(true)
    }

    /// Like [`complete`](Self::complete), for a tokenizer that was already cached. That must stay usable on a
    /// machine with no network, or from a cache that cannot be written.
    fn complete_cached(&self) -> Result<bool, String> {
        let completed = if self.hub.offline_by.is_some() { Ok(true) } else { self.complete() };
        let (name, unknown) = (self.model.name, self.unknown(&SETTINGS));
        let cause = match (completed, self.hub.offline_by, unknown.contains(&SETTINGS[0])) {
            (Err(problem), _, true) => {
                return Err(format!("{problem}, or set HF_HUB_OFFLINE=1 to use the cached copy without it"));
            }
            (Err(problem), _, false) => problem,
            (_, Some(variable), true) => format!("{variable} forbids a download; unset it once"),
            (completed, ..) => return completed,
        };
        let unknown = unknown.join(", ");
        let message =
            format!("{name}: the cached copy lacks {unknown}, which may name special tokens, and {cause}");
        self.hub.warnings.give_once("tokenizer-files-missing", message);
        Ok(true)
    }
}

/// Whether `word` can be one part of a name or a revision, and so of a path in the cache.
fn is_word(word: &str) -> bool {
    !word.is_empty()
        && !word.starts_with('.')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn not_json(file: &str) -> String {
    format!("the hub's {file} is not JSON; check whether a proxy or a login page is in the way")
}

/// Writes a whole file or none, since many processes may share the cache.
fn keep(path: &Path, bytes: &[u8]) -> Result<(), String> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).and_then(|()| checkpoint::durable::replace(path, folder, bytes)).map_err(
        |error| format!("{} cannot be written: {error}; set HF_HOME to a folder that can be", path.display()),
    )
}
