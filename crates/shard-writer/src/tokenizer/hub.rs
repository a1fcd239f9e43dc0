//! Fetches a model's tokenizer files from the Hugging Face hub, through its usual cache.
//!
//! A cached copy is used without asking the hub, so that the parts of one build, and a build that
//! goes on after a stop, all use one tokenizer.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use backon::{BlockingRetryable, ExponentialBuilder};
use shard_reader::internal::user_cache_home;
use ureq::tls::{RootCerts, TlsConfig};

use super::file::MAX_FILE_BYTES;
use crate::error::Result;

const TOKENIZER: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(3);
const MAX_REDIRECTS: usize = 5;

/// Where the hub and its cache are, by the variables that Hugging Face's own clients read.
pub(super) struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    offline: bool,
}

pub(super) struct Model<'a> {
    name: &'a str,
    revision: &'a str,
}

struct Download {
    bytes: Vec<u8>,
    commit: Option<String>,
}

impl Hub {
    pub fn from_env() -> Self {
        let var = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| var(name).map(PathBuf::from);
        let default_home = || user_cache_home().unwrap_or_else(env::temp_dir).join("huggingface");
        let home = path("HF_HOME").unwrap_or_else(default_home);
        let saved_token = || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        Self {
            endpoint: var("HF_ENDPOINT")
                .unwrap_or("https://huggingface.co".into())
                .trim_end_matches('/')
                .into(),
            cache: path("HF_HUB_CACHE").unwrap_or(home.join("hub")),
            token: var("HF_TOKEN").or_else(saved_token).map(|token| token.trim().to_owned()),
            offline: var("HF_HUB_OFFLINE")
                .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str())),
        }
    }

    /// The file at `url`, or `None` if there is none. A busy server or a broken connection is tried again.
    fn get(&self, url: &str) -> Result<Option<Download>, String> {
        #[allow(deprecated, reason = "the provider that replaces ring takes minutes to compile")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("tokenfeed/", env!("CARGO_PKG_VERSION")))
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(15)))
            .timeout_global(Some(Duration::from_secs(300)));
        let agent = config.build().new_agent();
        let may_pass = |error: &_| matches!(error, ureq::Error::StatusCode(429 | 500..) | ureq::Error::Io(_));
        match (|| self.follow(&agent, url)).retry(RETRIES).sleep(std::thread::sleep).when(may_pass).call() {
            Ok(download) => Ok(Some(download)),
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            Err(ureq::Error::StatusCode(code @ (401 | 403))) => Err(format!(
                "it is not a local file, and the hub answered {code}; check the name, and for a private or gated \
                 model set HF_TOKEN to a token that has access"
            )),
            Err(error) => Err(format!(
                "it is not a local file, and downloading it failed ({error}); check the network and HF_ENDPOINT, \
                 or give the path of a tokenizer.json"
            )),
        }
    }

    /// Redirects are followed here, since only the hub's own answer names the commit, and only the
    /// hub may see the token.
    fn follow(&self, agent: &ureq::Agent, url: &str) -> Result<Download, ureq::Error> {
        let (mut url, mut commit) = (url.to_owned(), None);
        for _ in 0..=MAX_REDIRECTS {
            let mut request = agent.get(&url);
            if let Some(token) = self.token.as_ref().filter(|_| origin(&url) == origin(&self.endpoint)) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let mut response = request.call()?;
            let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
            commit = commit.or(header("x-repo-commit").filter(|commit| is_commit(commit)));
            url = match header("location").filter(|_| response.status().is_redirection()) {
                Some(path) if path.starts_with('/') => format!("{}{path}", origin(&url)),
                Some(elsewhere) => elsewhere,
                None => {
                    let bytes = response.body_mut().with_config().limit(MAX_FILE_BYTES).read_to_vec()?;
                    return Ok(Download { bytes, commit });
                }
            };
        }
        Err(ureq::Error::TooManyRedirects)
    }
}

impl<'a> Model<'a> {
    /// Reads `model`, `owner/model` or either with `@revision`; `None` for what can only be a path.
    pub fn named(spec: &'a str) -> Option<Self> {
        let (name, revision) = spec.split_once('@').unwrap_or((spec, "main"));
        let is_word = |word: &str| {
            !word.is_empty()
                && !word.starts_with('.')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_name = name.splitn(2, '/').all(is_word) && !name.to_lowercase().ends_with(".json");
        (is_name && is_word(revision)).then_some(Self { name, revision })
    }

    /// The path of the model's `tokenizer.json` in the cache, downloaded if it is not there.
    pub fn fetch(&self, hub: &Hub) -> Result<PathBuf, String> {
        let folder = hub.cache.join(format!("models--{}", self.name.replace('/', "--")));
        let reference = folder.join("refs").join(self.revision);
        let url = |file| format!("{}/{}/resolve/{}/{file}", hub.endpoint, self.name, self.revision);
        let keep = |path: &Path, bytes: &[u8]| {
            store(path, bytes).map_err(|error| {
                format!(
                    "cannot write {}: {error}; set HF_HOME to a folder that can be written",
                    path.display()
                )
            })
        };
        let in_cache =
            |kind: &str, commit: &str, file: &str| folder.join(kind).join(commit.trim()).join(file);
        let mut commit = fs::read_to_string(&reference).unwrap_or(self.revision.to_owned());
        if !in_cache("snapshots", &commit, TOKENIZER).exists() {
            if hub.offline {
                return Err(format!(
                    "it is not a local file and is not in {}, and HF_HUB_OFFLINE forbids a download; unset that, \
                     or give the path of a tokenizer.json",
                    hub.cache.display()
                ));
            }
            let missing =
                "it is not a local file, and the hub has no such model with a tokenizer.json; check the name";
            let tokenizer = hub.get(&url(TOKENIZER))?.ok_or(missing)?;
            if serde_json::from_slice::<serde::de::IgnoredAny>(&tokenizer.bytes).is_err() {
                return Err("the hub's answer is not JSON; is a proxy or a login page in the way?".into());
            }
            commit = tokenizer.commit.unwrap_or(commit);
            keep(&in_cache("snapshots", &commit, TOKENIZER), &tokenizer.bytes)?;
            if commit != self.revision {
                keep(&reference, commit.as_bytes())?;
            }
        }
        // The settings name the end token, and other programs cache a tokenizer without them.
        let [settings, absence] = ["snapshots", ".no_exist"].map(|kind| in_cache(kind, &commit, SETTINGS));
        if !hub.offline && !settings.exists() && !absence.exists() {
            let offline =
                |error| format!("{error}, or set HF_HUB_OFFLINE=1 to use the cached copy without {SETTINGS}");
            match hub.get(&url(SETTINGS)).map_err(offline)? {
                Some(download) => keep(&settings, &download.bytes)?,
                None => keep(&absence, &[])?,
            }
        }
        Ok(in_cache("snapshots", &commit, TOKENIZER))
    }
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The scheme and host of `url`.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(at, _)| &url[..at])
}

/// Writes a whole file or none, since many processes may share the cache.
fn store(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    checkpoint::durable::replace(path, folder, bytes)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

    /// Answers one request with each `(status and headers, body)`, and returns the requests.
    fn serve(answers: Vec<(String, &'static str)>) -> (String, thread::JoinHandle<Vec<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let answer = move |(head, body): (String, &str)| {
            let mut socket = listener.accept().unwrap().0;
            let lines =
                BufReader::new(&socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let request = lines.collect::<Vec<_>>().join("\n");
            let length = body.len();
            write!(socket, "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
                .unwrap();
            request
        };
        (address, thread::spawn(|| answers.into_iter().map(answer).collect()))
    }

    fn hub(endpoint: String, cache: &Path) -> Hub {
        Hub { endpoint, cache: cache.to_owned(), token: Some("secret".into()), offline: false }
    }

    #[test]
    fn a_download_is_retried_redirected_and_cached_and_only_the_hub_sees_the_token() {
        let cache = tempfile::tempdir().unwrap();
        let (elsewhere, storage) = serve(vec![("200 OK".into(), "{\"model\": {}}")]);
        let (endpoint, server) = serve(vec![
            ("503 Busy".into(), ""),
            (format!("302 Found\r\nx-repo-commit: {COMMIT}\r\nlocation: {elsewhere}/blob"), ""),
            ("404 Not Found".into(), ""),
        ]);
        let (model, hub) = (Model::named("owner/model").unwrap(), hub(endpoint, cache.path()));
        let path = model.fetch(&hub).unwrap();

        assert_eq!(
            path,
            cache.path().join(format!("models--owner--model/snapshots/{COMMIT}/tokenizer.json"))
        );
        assert_eq!(fs::read_to_string(&path).unwrap(), "{\"model\": {}}");
        let requests = server.join().unwrap();
        assert!(requests[0].starts_with("GET /owner/model/resolve/main/tokenizer.json"));
        assert!(requests.iter().all(|request| request.contains("Bearer secret")));
        assert!(!storage.join().unwrap()[0].contains("secret"));
        assert_eq!(model.fetch(&hub).unwrap(), path);

        // As another program would have cached it.
        fs::remove_dir_all(cache.path().join("models--owner--model/.no_exist")).unwrap();
        let (endpoint, _server) = serve(vec![("200 OK".into(), "{}")]);
        assert_eq!(model.fetch(&Hub { endpoint, ..hub }).unwrap(), path);
        assert!(path.with_file_name(SETTINGS).exists());
    }

    #[test]
    fn each_refusal_names_its_remedy_and_caches_nothing() {
        let cache = tempfile::tempdir().unwrap();
        let model = Model::named("model@v1").unwrap();
        for (status, body, remedy) in
            [("401 No", "", "HF_TOKEN"), ("404 No", "", "name"), ("200 OK", "<html>", "proxy")]
        {
            let (endpoint, _server) = serve(vec![(status.into(), body)]);
            let error = model.fetch(&hub(endpoint, cache.path())).unwrap_err();
            assert!(error.contains(remedy) && !error.contains("secret"), "{error}");
        }
        let offline = Hub { offline: true, ..hub(String::new(), cache.path()) };
        assert!(model.fetch(&offline).unwrap_err().contains("HF_HUB_OFFLINE"));
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_mistyped_path_is_not_taken_for_a_model() {
        for path in
            ["tokenizer.json", "models/tokenizer.JSON", "./gpt2", "/gpt2", "a/b/c", "a/..", "a@../b", ""]
        {
            assert!(Model::named(path).is_none(), "{path}");
        }
    }
}
