//! Where the Hugging Face hub and its cache are, by the variables that its own client reads.

use std::path::PathBuf;
use std::{env, fs};

use super::{expand_home, user_cache_home};

/// The settings for downloads of datasets and tokenizers. It holds a secret, and has no `Debug`.
pub struct HubEnvironment {
    /// The hub's address, with no slash at its end.
    pub endpoint: String,
    /// The access token, which only that address may see.
    pub token: Option<String>,
    /// The folder of downloaded models.
    pub cache: PathBuf,
    /// The variable that forbids requests, if one does.
    pub offline_by: Option<&'static str>,
}

impl HubEnvironment {
    /// Reads the variables, and a saved login.
    pub fn read() -> Self {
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
            endpoint: endpoint.trim_end_matches('/').into(),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
            cache: path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).unwrap_or(home.join("hub")),
            offline_by: offline.map(|(name, _)| name),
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
