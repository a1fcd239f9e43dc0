//! Where the hub and its cache are, by the variables that Hugging Face's own client reads.

use std::path::PathBuf;
use std::{env, fs};

use shard_reader::internal::{Warnings, expand_home, user_cache_home};

use super::Hub;
use super::client::Client;

impl Hub {
    pub fn from_env(warnings: Warnings) -> Self {
        let path = |name| variable(name).map(|path| expand_home(expand_variables(&path).as_ref()));
        let default_home = || user_cache_home().unwrap_or_else(env::temp_dir).join("huggingface");
        let home: PathBuf = path("HF_HOME").unwrap_or_else(default_home);
        let saved_token = || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let token = variable("HF_TOKEN").or(variable("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token);
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        // The first of them that is set decides.
        let offline = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
            .into_iter()
            .find_map(|name| Some((name, variable(name)?.to_lowercase())))
            .filter(|(_, value)| ["1", "true", "yes", "on"].contains(&value.as_str()));
        Self {
            client: Client::new(&endpoint, token.as_deref()),
            cache: path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).unwrap_or(home.join("hub")),
            offline_by: offline.map(|(name, _)| name),
            warnings,
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Replaces `$NAME` and `${NAME}` where that variable is set, as Python's `os.path.expandvars` does.
fn expand_variables(text: &str) -> String {
    let expand = |part: &str| {
        let name_len = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len());
        let braced = part.strip_prefix('{').and_then(|part| part.split_once('}'));
        let (name, rest) = braced.unwrap_or(part.split_at(name_len));
        env::var(name).map_or_else(|_| format!("${part}"), |value| value + rest)
    };
    let mut parts = text.split('$');
    let first = parts.next().unwrap_or_default();
    parts.fold(first.to_owned(), |expanded, part| expanded + &expand(part))
}
