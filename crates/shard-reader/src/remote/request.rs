//! The three requests that reading needs, each retried while the fault may pass.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use http::StatusCode;
use object_store::list::{PaginatedListOptions, PaginatedListResult};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta};
use xxhash_rust::xxh3::xxh3_128;

use super::address::{Address, Service};
use super::client::{Client, Failure};
use super::ring::PAGE;
use super::wire::{Answer, Note};

/// Most faults are one bad connection, so the first retry comes soon.
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// A site that has never answered is more likely misspelt than busy.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
/// A request that has failed for this long is worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(5);

/// One state of an object.
pub(super) struct Version {
    pub size: u64,
    tag: Option<String>,
    /// In seconds, or 0 if the server does not say.
    pub modified: i64,
    /// Differs for any other object or content.
    pub key: u128,
}

fn tag(meta: &ObjectMeta) -> Option<&str> {
    // Listings and headers disagree about quotes.
    meta.e_tag
        .as_deref()
        .map(|tag| tag.trim_start_matches("W/").trim_matches('"'))
        .filter(|tag| !tag.is_empty())
}

impl Version {
    pub fn of(address: &Address, meta: &ObjectMeta) -> Arc<Self> {
        let (size, tag, modified) = (meta.size, tag(meta), meta.last_modified.timestamp());
        let mark = match (tag, modified) {
            (Some(tag), _) => tag.into(),
            // Nothing would show a change, so nothing cached by another run may be trusted.
            (None, 0) => RandomState::new().hash_one(std::process::id()).to_string(),
            (None, _) => modified.to_string(),
        };
        let name = format!("{:?}", (address.to_string(), &address.query, meta.location.as_ref(), size, mark));
        Arc::new(Self { size, tag: tag.map(String::from), modified, key: xxh3_128(name.as_bytes()) })
    }

    fn is(&self, meta: &ObjectMeta) -> bool {
        let is_same = self.tag.as_deref().zip(tag(meta)).map(|(before, now)| before == now);
        self.size == meta.size && is_same.unwrap_or(self.modified == meta.last_modified.timestamp())
    }
}

/// What a site has learnt about its server.
#[derive(Default)]
pub(super) struct Contact {
    /// Whether any request has succeeded, which shows that the address and the keys are right.
    pub has_succeeded: AtomicBool,
    /// The server's clock at its first answer, or 0.
    pub first_date: AtomicI64,
    has_warned: AtomicBool,
}

/// A site's way to its server.
#[derive(Clone)]
pub(super) struct Link {
    pub client: Arc<Client>,
    pub contact: Arc<Contact>,
}

/// Why one attempt failed.
enum Fault {
    Store(object_store::Error),
    Short,
    Final(Failure),
}

impl From<object_store::Error> for Fault {
    fn from(error: object_store::Error) -> Self {
        Self::Store(error)
    }
}

impl Link {
    /// An object's version and first page. One request gives both, and a signed URL allows no `HEAD`.
    pub async fn first_page(&self, key: &Path) -> Result<(Arc<Version>, Vec<u8>), Failure> {
        let (address, mut retries) = (&self.client.address, Retries::new(self, key.as_ref()));
        loop {
            let (note, mut bytes, mut found) = (Note::default(), Vec::new(), None);
            let accept = |meta: &ObjectMeta| Ok(found.insert(Version::of(address, meta)).size.min(PAGE));
            let result = self.get(key, 0..PAGE, &note, &mut bytes, accept).await;
            let answer = note.answer();
            let is_page = answer.is_web_page && answer.status.is_some_and(|status| status.is_success());
            match (result, found) {
                // What web servers show for a folder, and some for any name at all.
                _ if is_page && address.service == Service::Web && is_markup(&bytes) => {
                    return Err(Failure::Missing);
                }
                (Ok(()), Some(version)) => return Ok(retries.succeed(&answer, (version, bytes))),
                _ if answer.status == Some(StatusCode::RANGE_NOT_SATISFIABLE) => {
                    let empty = Version { size: 0, tag: None, modified: 0, key: 0 };
                    return Ok(retries.succeed(&answer, (Arc::new(empty), Vec::new())));
                }
                (result, _) => retries.wait(result.err().unwrap_or(Fault::Short), &answer).await?,
            }
        }
    }

    /// The bytes in `range`, from that version alone. A body that is cut goes on where it stopped.
    pub async fn read(&self, key: &Path, version: &Version, range: Range<u64>) -> Result<Vec<u8>, Failure> {
        const REPLACED: Failure = Failure::Changed("modified or replaced");
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        let mut retries = Retries::new(self, key.as_ref());
        loop {
            let (note, rest) = (Note::default(), range.start + bytes.len() as u64..range.end);
            let accept = |meta: &ObjectMeta| if version.is(meta) { Ok(range.end) } else { Err(REPLACED) };
            let result = self.get(key, rest.clone(), &note, &mut bytes, accept).await;
            let answer = note.answer();
            let Err(fault) = result else { return Ok(retries.succeed(&answer, bytes)) };
            if answer.status == Some(StatusCode::RANGE_NOT_SATISFIABLE) {
                return Err(Failure::Changed("truncated"));
            } else if range.start + bytes.len() as u64 >= rest.start + PAGE {
                retries = Retries::new(self, key.as_ref());
            }
            retries.wait(fault, &answer).await.map_err(|failure| match failure {
                Failure::Missing => Failure::Changed("deleted"),
                other => other,
            })?;
        }
    }

    /// Appends the bytes of one attempt to `bytes`. `accept` sees the object first, and says where they end.
    async fn get(
        &self,
        key: &Path,
        range: Range<u64>,
        note: &Note,
        bytes: &mut Vec<u8>,
        accept: impl FnOnce(&ObjectMeta) -> Result<u64, Failure>,
    ) -> Result<(), Fault> {
        let options = GetOptions {
            range: Some(range.clone().into()),
            extensions: note.attached(),
            ..Default::default()
        };
        let response = self.client.objects.get_opts(key, options).await?;
        let end = accept(&response.meta).map_err(Fault::Final)?;
        let (full, mut body) = (bytes.len() + (end - range.start) as usize, response.into_stream());
        while let Some(chunk) = body.next().await {
            match chunk {
                Ok(chunk) if bytes.len() + chunk.len() <= full => bytes.extend_from_slice(&chunk),
                Ok(_) => {
                    return Err(Fault::Final(Failure::Other(
                        "the server sent more than it was asked for".into(),
                    )));
                }
                Err(_) if bytes.len() == full => break,
                Err(error) => return Err(error.into()),
            }
        }
        if bytes.len() == full { Ok(()) } else { Err(Fault::Short) }
    }

    /// One page of what lies directly in the folder `key`.
    pub async fn list(&self, key: &str, page_token: Option<String>) -> Result<PaginatedListResult, Failure> {
        let Some(listings) = &self.client.listings else {
            let problem = "names no file, and a web server cannot be listed; \
                           name the files, or a folder with a tokenfeed.json";
            return Err(Failure::Refused(problem.into()));
        };
        let (prefix, mut retries) = ((!key.is_empty()).then(|| format!("{key}/")), Retries::new(self, key));
        loop {
            let note = Note::default();
            let options = PaginatedListOptions {
                delimiter: Some("/".into()),
                page_token: page_token.clone(),
                extensions: note.attached(),
                ..Default::default()
            };
            match listings.list_paginated(prefix.as_deref(), options).await {
                Ok(page) => return Ok(retries.succeed(&note.answer(), page)),
                Err(error) => retries.wait(error.into(), &note.answer()).await?,
            }
        }
    }
}

/// Whether a body that is labelled HTML may be so. Some servers give every file that label.
fn is_markup(start: &[u8]) -> bool {
    start.is_empty() || start.trim_ascii_start().starts_with(b"<") && !start.contains(&0)
}

/// The failed attempts at one request.
struct Retries<'a> {
    link: &'a Link,
    key: &'a str,
    start: Instant,
    count: u32,
}

impl<'a> Retries<'a> {
    fn new(link: &'a Link, key: &'a str) -> Self {
        Self { link, key, start: Instant::now(), count: 0 }
    }

    fn succeed<T>(&self, answer: &Answer, value: T) -> T {
        let contact = &self.link.contact;
        contact.has_succeeded.store(true, Relaxed);
        contact.has_warned.fetch_and(self.start.elapsed() < WARN_AFTER, Relaxed);
        let _ = contact.first_date.compare_exchange(0, answer.date.unwrap_or(0), Relaxed, Relaxed);
        value
    }

    /// Waits until the next attempt is due, unless there is to be none.
    async fn wait(&mut self, fault: Fault, answer: &Answer) -> Result<(), Failure> {
        let Link { client, contact } = self.link;
        let (address, key) = (&client.address, self.key);
        let cause = passing_cause(address, fault, answer)?;
        let is_proven = contact.has_succeeded.load(Relaxed);
        let patience = if is_proven { client.patience } else { client.patience.min(FIRST_PATIENCE) };
        let (spent, attempts) = (self.start.elapsed(), self.count + 1);
        // An attempt that timed out has used up the patience, but still deserves a second.
        if spent >= patience && (self.count > 0 || patience.is_zero()) {
            let hint = match (answer.was_sent, is_proven) {
                (false, _) => address.access_hint(),
                (true, false) => "check the address, the endpoint and the network",
                (true, true) => "resume from a checkpoint once it is back, or raise TOKENFEED_RETRY_SECONDS",
            };
            let seconds = spent.as_secs_f64();
            return Err(Failure::Other(format!(
                "{cause}, in the last of {attempts} attempts over {seconds:.1} s; {hint}"
            )));
        }
        if spent >= WARN_AFTER && !contact.has_warned.swap(true, Relaxed) {
            tracing::warn!("{address}/{key}: {cause}; still trying");
        }
        tracing::debug!(path = %format_args!("{address}/{key}"), attempts, cause, "retrying a request");
        // Jitter keeps the ranks of a job from all coming back at once.
        let jitter = 0.5 + (RandomState::new().hash_one(self.count) % 1024) as f64 / 1024.;
        let backoff = (FIRST_BACKOFF * 3u32.pow(self.count.min(8))).min(MAX_BACKOFF).mul_f64(jitter);
        let pause = backoff.max(answer.retry_after.unwrap_or_default()).min(patience.saturating_sub(spent));
        tokio::time::sleep(pause).await;
        self.count = attempts;
        Ok(())
    }
}

/// Describes a fault that may pass. Any other is the request's failure.
fn passing_cause(address: &Address, fault: Fault, answer: &Answer) -> Result<String, Failure> {
    let fail = |problem: String| Err(Failure::Other(problem));
    let error = match fault {
        Fault::Final(failure) => return Err(failure),
        Fault::Short => return Ok("the answer was cut short".into()),
        Fault::Store(error) => error,
    };
    if let Some(status) = answer.status.filter(|status| !status.is_success()) {
        let code = answer.code.as_deref();
        let said = format!(
            "the server answered {status}{}",
            code.map(|code| format!(" ({code})")).unwrap_or_default()
        );
        return match (status.as_u16(), code, &answer.region) {
            (408 | 429 | 500 | 502.., ..) | (_, Some("RequestTimeout"), _) => Ok(said),
            (_, Some("NoSuchBucket" | "ContainerNotFound"), _) => {
                fail(format!("{said}; check the bucket's name"))
            }
            (404 | 410, ..) => Err(Failure::Missing),
            (301 | 307, _, Some(region)) | (_, Some("AuthorizationHeaderMalformed"), Some(region)) => {
                fail(format!("{said}; set AWS_REGION={region}"))
            }
            _ => Err(Failure::Refused(format!("{said}; {}", address.access_hint()))),
        };
    }
    let mut root: &dyn std::error::Error = &error;
    while let Some(source) = root.source() {
        root = source;
    }
    let cause = address.scrub(&root.to_string());
    match error {
        object_store::Error::InvalidPath { .. } => {
            fail(format!("holds a key that is not a path: {cause}; rename it"))
        }
        _ if !answer.was_sent => Ok(format!("found no credentials: {cause}")),
        _ if answer.status == Some(StatusCode::OK) && is_range_refusal(&error, &cause) => {
            fail("the server does not serve ranges of bytes; use one that does, or download the file".into())
        }
        _ if cause.contains("scheme is not allowed") && address.service != Service::Web => fail(format!(
            "the endpoint is not https; set {}_ALLOW_HTTP=true to use it",
            address.variable_prefix()
        )),
        _ if cause.contains("certificate") => {
            fail(format!("{cause}; if you trust its issuer, name it in SSL_CERT_FILE"))
        }
        _ => Ok(format!("the request failed: {cause}")),
    }
}

fn is_range_refusal(error: &object_store::Error, cause: &str) -> bool {
    matches!(error, object_store::Error::NotSupported { .. }) || cause.contains("non-partial")
}
