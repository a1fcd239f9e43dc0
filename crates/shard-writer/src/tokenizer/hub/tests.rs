//! Tests against a hub on loopback. `tests/object_storage/test_hub.py` covers the environment variables.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::*;

const OLD: &str = "0000000000000000000000000000000000000000";
const NEW: &str = "1111111111111111111111111111111111111111";

/// A status with any headers, and a body.
type Reply = (String, String);

struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
    cache: tempfile::TempDir,
}

impl Server {
    /// Answers each request for `/o/m/resolve/REVISION/FILE` with `reply(REVISION, FILE)`.
    fn new(mut reply: impl FnMut(&str, &str) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::default());
        let server = Self { url, requests, cache: tempfile::tempdir().unwrap() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let lines = BufReader::new(&socket).lines().map(Result::unwrap);
                let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                let path = request.split(' ').nth(1).unwrap().strip_prefix("/o/m/resolve/").unwrap();
                let (revision, file) = path.split_once('/').unwrap();
                let (head, body) = reply(revision, file);
                requests.lock().unwrap().push(request);
                let len = body.len();
                let _ = write!(
                    socket,
                    "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {len}\r\n\r\n{body}"
                );
            }
        });
        server
    }

    fn hub(&self) -> Hub {
        let (client, cache) = (Client::new(&self.url, Some("secret".into())), self.cache.path().into());
        Hub { client, cache, offline_by: None, warnings: Warnings::default() }
    }

    /// Caches these files of the old commit as `main`, as another program would.
    fn cache_old(&self, files: &[&str]) {
        let folder = self.cache.path().join("models--o--m");
        keep(&folder.join("refs/main"), OLD.as_bytes()).unwrap();
        for name in files {
            keep(&folder.join("snapshots").join(OLD).join(name), file(OLD, name).1.as_bytes()).unwrap();
        }
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn status(head: &str) -> Reply {
    (head.into(), String::new())
}

/// A file of a commit, which holds that commit's name. No commit has `added_tokens.json`.
fn file(commit: &str, name: &str) -> Reply {
    let status = if name == "added_tokens.json" { "404 No" } else { "200 OK" };
    (format!("{status}\r\nx-repo-commit: {commit}"), format!("{{\"commit\": \"{commit}\"}}"))
}

/// A hub on which every branch has moved from the old commit to the new one.
fn moved(revision: &str, name: &str) -> Reply {
    file(if revision == OLD { OLD } else { NEW }, name)
}

fn fetch(spec: &str, hub: &Hub) -> Result<PathBuf, String> {
    Model::named(spec).unwrap().fetch(hub)
}

#[track_caller]
fn holds_all_of(commit: &str, tokenizer: &Path) {
    for name in ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"] {
        assert_eq!(
            fs::read_to_string(tokenizer.with_file_name(name)).unwrap(),
            file(commit, name).1,
            "{name}"
        );
    }
    assert!(!tokenizer.with_file_name("added_tokens.json").exists());
}

fn kinds(hub: &Hub) -> Vec<&'static str> {
    hub.warnings.given(0).iter().map(|warning| warning.kind()).collect()
}

#[test]
fn a_download_is_retried_redirected_and_cached_and_only_the_hub_sees_the_token() {
    let (storage, mut is_busy) = (Server::new(|_, name| ("200 OK".into(), file(NEW, name).1)), true);
    let redirect =
        format!("302 Found\r\nx-repo-commit: {NEW}\r\nlocation: {}/o/m/resolve/a/blob", storage.url);
    let server = Server::new(move |revision, name| match name {
        _ if std::mem::take(&mut is_busy) => status("503 Busy"),
        TOKENIZER => status(&redirect),
        _ => moved(revision, name),
    });
    let hub = server.hub();
    let path = fetch("o/m", &hub).unwrap();
    assert_eq!(path, server.cache.path().join(format!("models--o--m/snapshots/{NEW}/tokenizer.json")));
    holds_all_of(NEW, &path);
    let requests = server.take_requests();
    assert!(requests.len() == 6 && requests.iter().all(|request| request.contains("Bearer secret")));
    assert!(!storage.take_requests()[0].contains("secret"));

    assert_eq!(fetch("o/m", &hub).unwrap(), path);
    assert_eq!(fetch(&format!("o/m@{NEW}"), &hub).unwrap(), path);
    assert!(server.take_requests().is_empty() && kinds(&hub).is_empty());
}

#[test]
fn a_cached_tokenizer_gets_the_settings_of_its_own_commit() {
    let server = Server::new(moved);
    server.cache_old(&[TOKENIZER]);
    holds_all_of(OLD, &fetch("o/m", &server.hub()).unwrap());
}

#[test]
fn a_branch_that_moves_during_the_download_mixes_no_commits() {
    let server =
        Server::new(|revision, name| if name == TOKENIZER { file(OLD, name) } else { moved(revision, name) });
    holds_all_of(OLD, &fetch("o/m", &server.hub()).unwrap());
}

#[test]
fn a_cached_commit_that_is_no_longer_served_is_replaced_whole() {
    let server =
        Server::new(|revision, name| if revision == "main" { file(NEW, name) } else { status("404 No") });
    server.cache_old(&[TOKENIZER]);
    for _ in 0..2 {
        holds_all_of(NEW, &fetch("o/m", &server.hub()).unwrap());
    }
    assert!(!server.cache.path().join("models--o--m/.no_exist").join(OLD).exists());
}

#[test]
fn files_of_a_mirror_that_names_no_commit_are_not_filed_under_a_cached_one() {
    let server = Server::new(|_, name| {
        let (head, body) = file(NEW, name);
        (head.lines().next().unwrap().into(), body)
    });
    server.cache_old(&["config.json"]);
    let path = fetch("o/m", &server.hub()).unwrap();
    holds_all_of(NEW, &path);
    server.take_requests();
    assert_eq!((fetch("o/m", &server.hub()).unwrap(), server.take_requests().len()), (path, 0));
}

#[test]
fn a_revision_may_hold_slashes() {
    let server = Server::new(moved);
    holds_all_of(NEW, &fetch("o/m@refs/pr/1", &server.hub()).unwrap());
    assert!(server.take_requests()[0].starts_with("GET /o/m/resolve/refs%2Fpr%2F1/tokenizer.json "));
    assert_eq!(fs::read_to_string(server.cache.path().join("models--o--m/refs/refs/pr/1")).unwrap(), NEW);
}

#[test]
fn a_request_waits_for_as_long_as_the_hub_asks() {
    for asks in ["retry-after: 1", "ratelimit: \"resolvers\";r=0;t=1"] {
        let mut first = None;
        let server = Server::new(move |revision, name| match first {
            None => {
                first = Some(Instant::now());
                status(&format!("429 Wait\r\n{asks}"))
            }
            Some(first) if first.elapsed() < Duration::from_secs(1) => status("403 Too soon"),
            Some(_) => moved(revision, name),
        });
        holds_all_of(NEW, &fetch("o/m", &server.hub()).unwrap());
    }
}

#[test]
fn a_cached_copy_is_used_with_a_warning_if_its_settings_cannot_be_completed() {
    let server = Server::new(|_, _| status("403 No"));
    server.cache_old(&[TOKENIZER]);
    assert!(fetch("o/m", &server.hub()).unwrap_err().contains("HF_HUB_OFFLINE=1"));
    let offline = || Hub { offline_by: Some("HF_HUB_OFFLINE"), ..server.hub() };
    for (hub, files, is_doubtful) in [(offline(), 0, true), (offline(), 1, false), (server.hub(), 1, true)] {
        server.cache_old(&SETTINGS[..files]);
        assert!(fetch("o/m", &hub).unwrap().ends_with(format!("{OLD}/tokenizer.json")));
        assert_eq!(kinds(&hub), Vec::from_iter(is_doubtful.then_some("tokenizer-files-missing")));
    }
}

#[test]
fn each_refusal_names_its_remedy_and_caches_nothing() {
    for (head, body, remedy) in [
        ("401 No", "", "HF_TOKEN"),
        ("404 No", "", "name"),
        ("200 OK", "<html>", "proxy"),
        ("429 No\r\nretry-after: 18446744073709551615", "", "try again later"),
    ] {
        let server = Server::new(move |_, _| (head.into(), body.into()));
        let error = fetch("o/m@v1", &server.hub()).unwrap_err();
        assert!(error.contains(remedy) && !error.contains("secret"), "{error}");
        assert_eq!(fs::read_dir(server.cache.path()).unwrap().count(), 0);
    }
}

#[test]
fn a_login_page_is_not_cached_as_settings() {
    let mut page = Some(("200 OK".into(), "\n<html>".into()));
    let server = Server::new(move |revision, name| {
        page.take_if(|_| name != TOKENIZER).unwrap_or(moved(revision, name))
    });
    assert!(fetch("o/m", &server.hub()).unwrap_err().contains("proxy"));
    holds_all_of(NEW, &fetch("o/m", &server.hub()).unwrap());
}

#[test]
fn a_mistyped_path_is_not_taken_for_a_model() {
    let paths = ["tokenizer.json", "models/tokenizer.JSON", "./gpt2", "/gpt2", "a/b/c", "a/..", ""];
    for path in paths.into_iter().chain(["a@../b", "a@/b", "a@b//c", "run@2/tokenizer.json"]) {
        assert!(Model::named(path).is_none(), "{path}");
    }
}
