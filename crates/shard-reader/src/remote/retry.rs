//! Decides whether a failed request is tried again, when, and what the user is told if it is not.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use http::StatusCode;

use super::address::{Address, Service};
use super::client::{Client, Failure};
use super::response::ResponseInfo;
use super::warnings::Kind;
use crate::types::{Result, redact_urls};

/// Most failures are one bad connection, so the first retry comes soon. Jitter makes each pause up to twice
/// as long, which keeps the ranks of a job from all coming back at once.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(7))
    .with_factor(3.0)
    .with_max_delay(Duration::from_secs(7))
    .with_jitter()
    .without_max_times();
/// A server that has never answered is more likely misspelt than busy.
const FIRST_RETRY_TIMEOUT: Duration = Duration::from_secs(10);
/// A request that failures hold up for this long is worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(5);

/// What one source has learnt about a server.
#[derive(Default)]
pub(super) struct ServerState {
    /// Whether any request has succeeded, which shows that the address and the keys are right.
    pub has_succeeded: AtomicBool,
    /// Whether it has answered at all, if only to say that it is busy.
    has_answered: AtomicBool,
    /// The server's clock at its first response, or 0.
    pub first_date: AtomicI64,
    /// Whether the user has been told of the present outage.
    is_reported: AtomicBool,
}

/// Why one attempt failed.
pub(super) enum AttemptError {
    Store(object_store::Error),
    /// The body ended early.
    Short,
    /// Trying again would not help.
    Final(Failure),
}

impl From<object_store::Error> for AttemptError {
    fn from(error: object_store::Error) -> Self {
        Self::Store(error)
    }
}

/// The failed attempts at one request.
pub(super) struct Retries<'a> {
    client: &'a Client,
    server: &'a ServerState,
    key: &'a str,
    start: Instant,
    count: u32,
    pauses: ExponentialBackoff,
}

impl<'a> Retries<'a> {
    pub fn new(client: &'a Client, server: &'a ServerState, key: &'a str) -> Self {
        Self { client, server, key, start: Instant::now(), count: 0, pauses: BACKOFF.build() }
    }

    /// Records that the request has succeeded, and passes `value` through.
    pub fn succeed<T>(&self, info: &ResponseInfo, value: T) -> T {
        let server = self.server;
        server.has_succeeded.store(true, Relaxed);
        server.is_reported.fetch_and(self.start.elapsed() < WARN_AFTER, Relaxed);
        let _ = server.first_date.compare_exchange(0, info.date.unwrap_or(0), Relaxed, Relaxed);
        value
    }

    /// Waits until the next attempt is due, unless there is to be none.
    pub async fn wait(&mut self, error: AttemptError, info: &ResponseInfo) -> Result<(), Failure> {
        let (client, server) = (self.client, self.server);
        let (address, key) = (&client.address, self.key);
        let cause = transient_cause(address, error, info)?;
        // A 200 that cannot be understood comes from something other than a store.
        server.has_answered.fetch_or(info.status.is_some_and(|status| status != StatusCode::OK), Relaxed);
        let is_there = server.has_succeeded.load(Relaxed) || server.has_answered.load(Relaxed);
        let retry_timeout =
            if is_there { client.retry_timeout } else { client.retry_timeout.min(FIRST_RETRY_TIMEOUT) };
        let (spent, attempts) = (self.start.elapsed(), self.count + 1);
        // An attempt that timed out has used up the time, but still deserves a second.
        if spent >= retry_timeout && (self.count > 0 || retry_timeout.is_zero()) {
            let hint = match (info.was_sent, is_there) {
                (false, _) => address.access_hint(),
                (true, false) => "check the address, the endpoint and the network",
                (true, true) => "start or resume the run once it is back, or raise TOKENFEED_RETRY_SECONDS",
            };
            let seconds = spent.as_secs_f64();
            return Err(Failure::Other(format!(
                "{cause}, in the last of {attempts} attempts over {seconds:.1} s; {hint}"
            )));
        }
        let path = redact_urls(&format!("{address}/{key}"));
        let pause = self.pauses.next().unwrap_or_default().max(info.retry_after.unwrap_or_default());
        // The coming pause counts too, since the attempt after it may be the one that succeeds.
        if spent.saturating_add(pause) >= WARN_AFTER && !server.is_reported.swap(true, Relaxed) {
            let message = format!("{path}: {cause}; still trying");
            if !client.warnings.give(Kind::ServerFailing, &message) {
                tracing::info!(target: "tokenfeed::progress", "{message}");
            }
        }
        tracing::debug!(%path, attempts, cause, "retrying a request");
        tokio::time::sleep(pause.min(retry_timeout.saturating_sub(spent))).await;
        self.count = attempts;
        Ok(())
    }
}

/// Describes an error that may go away on a retry. Any other is returned as the failure of the request.
fn transient_cause(address: &Address, error: AttemptError, info: &ResponseInfo) -> Result<String, Failure> {
    let fail = |problem: String| Err(Failure::Other(problem));
    let error = match error {
        AttemptError::Final(failure) => return Err(failure),
        AttemptError::Short => return Ok("the answer was cut short".into()),
        AttemptError::Store(error) => error,
    };
    if let Some(status) = info.status.filter(|status| !status.is_success()) {
        let code = info.code.as_deref();
        let said = format!(
            "the server answered {status}{}",
            code.map(|code| format!(" ({code})")).unwrap_or_default()
        );
        return match (status.as_u16(), code, &info.region) {
            (408 | 429 | 500 | 502.., ..) | (_, Some("RequestTimeout"), _) => Ok(said),
            (_, Some("NoSuchBucket" | "ContainerNotFound"), _) => {
                fail(format!("{said}; check the bucket's name"))
            }
            // These are not `Refused`, which would make a file beside a shard, such as its index, count as absent.
            (_, Some("ExpiredToken" | "TokenRefreshRequired" | "InvalidToken"), _) => {
                fail(format!("{said}; {}", address.renewal_hint()))
            }
            (_, Some("RequestTimeTooSkewed"), _) => fail(format!("{said}; correct this machine's clock")),
            (_, Some("RevisionNotFound"), _) => fail(format!("{said}; check the revision after the @")),
            (401 | 403, ..) | (_, Some("RepoNotFound"), _) if address.service == Service::Hub => {
                fail(format!("{said}; {}", address.access_hint()))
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
        _ if !info.was_sent => Ok(format!("found no credentials: {cause}")),
        _ if info.status == Some(StatusCode::OK) && is_range_refusal(&error, &cause) => {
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
