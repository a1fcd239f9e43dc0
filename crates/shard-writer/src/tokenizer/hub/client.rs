//! Downloads one file from the hub: redirects, retries, and the token.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use shard_reader::internal::{Warnings, hub_pause, is_commit, redact_urls};
use shard_reader::manifest::MAX_TOKENIZER_BYTES;
use ureq::http::{HeaderMap, Response};
use ureq::tls::{RootCerts, TlsConfig};

use crate::error::Result;

/// The pauses for a hub that says it is busy, 16 seconds in all.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(6);
/// A hub that does not answer at all is more likely out of reach than busy.
const MAX_CONNECTION_RETRIES: usize = 3;
/// How long to wait for one file in all. The hub counts requests in windows of five minutes.
const MAX_WAIT: Duration = Duration::from_secs(330);
/// A pause of this length is worth a warning.
const LONG_PAUSE: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;

pub(super) struct Client {
    agent: ureq::Agent,
    endpoint: String,
    token: Option<String>,
}

/// What the hub said about a file.
pub(super) struct Answer {
    /// `None` if there is no such file.
    pub bytes: Option<Vec<u8>>,
    /// The commit that the answer is about, if the hub named it.
    pub commit: Option<String>,
}

impl Client {
    pub fn new(endpoint: &str, token: Option<String>) -> Self {
        #[allow(deprecated, reason = "the provider that replaces ring takes minutes to compile")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("tokenfeed/", env!("CARGO_PKG_VERSION")))
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(15)))
            .timeout_global(Some(Duration::from_secs(300)));
        Self { agent: config.build().new_agent(), endpoint: endpoint.into(), token }
    }

    /// Asks for a file of a model at a revision. A busy server or a broken connection is tried again.
    pub fn get(
        &self,
        model: &str,
        revision: &str,
        file: &str,
        warnings: &Warnings,
    ) -> Result<Answer, String> {
        let url = format!("{}/{model}/resolve/{}/{file}", self.endpoint, revision.replace('/', "%2F"));
        let (mut pauses, mut waited) = (BACKOFF.build().enumerate(), Duration::ZERO);
        loop {
            let (response, commit) = match self.follow(&url) {
                Ok(answered) => answered,
                Err(error) => match (&error, pauses.next()) {
                    (ureq::Error::Io(_), Some((..MAX_CONNECTION_RETRIES, pause))) => {
                        std::thread::sleep(pause);
                        continue;
                    }
                    _ => return Err(failed(file, error)),
                },
            };
            let status = response.status().as_u16();
            let asked = match status {
                200 => return Ok(Answer { bytes: Some(response.into_body()), commit }),
                404 => return Ok(Answer { bytes: None, commit }),
                401 | 403 => {
                    return Err(format!(
                        "the hub answered {status} for {file}; check the name, and for a private or gated model set \
                         HF_TOKEN to a token that has access"
                    ));
                }
                429 | 500.. => asked_pause(response.headers()),
                _ => return Err(failed(file, ureq::Error::StatusCode(status))),
            };
            let busy = format!("the hub is busy or limits requests (it answered {status} for {file})");
            let pause = pauses.next().map(|(_, pause)| pause.max(asked));
            let Some(pause) = pause.filter(|&pause| pause <= MAX_WAIT - waited) else {
                return Err(format!("{busy}; try again later, or give the path of a tokenizer.json"));
            };
            if pause >= LONG_PAUSE {
                warnings.give_once("hub-busy", format!("{model}: {busy}; waiting {} s", pause.as_secs()));
            }
            std::thread::sleep(pause);
            waited += pause;
        }
    }

    /// The response at the end of any redirects, and the commit. Redirects are followed here, since only the hub's
    /// own answer names the commit, and only the hub may see the token.
    fn follow(&self, url: &str) -> Result<(Response<Vec<u8>>, Option<String>), ureq::Error> {
        let (mut url, mut commit) = (url.to_owned(), None);
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.agent.get(&url);
            if let Some(token) = self.token.as_ref().filter(|_| origin(&url) == origin(&self.endpoint)) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let (head, mut body) = request.call()?.into_parts();
            let named = header(&head.headers, "x-repo-commit").filter(|commit| is_commit(commit));
            commit = commit.or(named.map(String::from));
            url = match header(&head.headers, "location").filter(|_| head.status.is_redirection()) {
                Some(path) if path.starts_with('/') => format!("{}{path}", origin(&url)),
                Some(elsewhere) => elsewhere.into(),
                None if head.status.is_success() => {
                    let bytes = body.with_config().limit(MAX_TOKENIZER_BYTES).read_to_vec()?;
                    return Ok((Response::from_parts(head, bytes), commit));
                }
                None => return Ok((Response::from_parts(head, Vec::new()), commit)),
            };
        }
        Err(ureq::Error::TooManyRedirects)
    }
}

fn failed(file: &str, error: ureq::Error) -> String {
    format!(
        "downloading {file} failed ({}); check the network and HF_ENDPOINT, or give the path of a tokenizer.json",
        redact_urls(&error.to_string())
    )
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// How long the hub asks us to wait.
fn asked_pause(headers: &HeaderMap) -> Duration {
    let given = header(headers, "retry-after").and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(given.or_else(|| hub_pause(header(headers, "ratelimit")?)).unwrap_or(0))
}

/// The scheme and host of `url`.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(at, _)| &url[..at])
}
