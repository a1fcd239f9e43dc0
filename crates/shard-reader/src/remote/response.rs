//! A layer under `object_store` that records what the server answered.
//!
//! That crate's errors do not expose the HTTP status, and they quote whole URLs and bodies, in which stores echo
//! keys and signatures. So retries and messages are built from the [`ResponseInfo`] recorded here instead.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::{self, HeaderMap, HeaderValue};
use http::{Extensions, StatusCode, Uri};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

use super::lock;
use super::spelling::Spelling;
use crate::types::{Result, hub_pause};

/// What the server answered to one request.
#[derive(Clone, Default)]
pub(super) struct ResponseInfo {
    /// False if it got no further than asking for credentials.
    pub was_sent: bool,
    pub status: Option<StatusCode>,
    /// The store's word for an error, such as `NoSuchBucket`.
    pub code: Option<String>,
    /// The server's clock, in seconds.
    pub date: Option<i64>,
    pub retry_after: Option<Duration>,
    /// Where the bucket is, by the server's account.
    pub region: Option<String>,
    pub is_web_page: bool,
}

/// Is attached to a request as an HTTP extension, and filled in when the response arrives.
#[derive(Clone, Default)]
pub(super) struct ResponseSlot(Arc<Mutex<ResponseInfo>>);

impl ResponseSlot {
    pub fn attached(&self) -> Extensions {
        let mut extensions = Extensions::new();
        extensions.insert(self.clone());
        extensions
    }

    pub fn info(&self) -> ResponseInfo {
        lock(&self.0).clone()
    }
}

/// Makes clients that fill in [`ResponseSlot`]s.
#[derive(Debug, Default)]
pub(super) struct Connector {
    /// Connections to use, rather than new ones.
    pub shared: Option<HttpClient>,
    pub authorization: Option<HeaderValue>,
    pub spelling: Spelling,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let inner = self.shared.clone().map_or_else(|| connect(options), Ok)?;
        let (authorization, spelling) = (self.authorization.clone(), self.spelling.clone());
        Ok(HttpClient::new(RecordingService { inner, authorization, spelling }))
    }
}

pub(super) fn connect(options: &ClientOptions) -> object_store::Result<HttpClient> {
    install_ciphers();
    ReqwestConnector::default().connect(options)
}

/// A provider that the program has installed stays.
pub(super) fn install_ciphers() {
    #[allow(deprecated, reason = "the provider that replaces ring takes minutes to compile")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

#[derive(Debug)]
struct RecordingService {
    inner: HttpClient,
    authorization: Option<HeaderValue>,
    spelling: Spelling,
}

#[async_trait::async_trait]
impl HttpService for RecordingService {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Some(slot) = request.extensions_mut().remove::<ResponseSlot>() else {
            return self.inner.execute(request).await;
        };
        lock(&slot.0).was_sent = true;
        request.headers_mut().extend(self.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        if let Some(path) = self.spelling.restore(request.uri().path()) {
            *request.uri_mut() = with_path(request.uri(), path)
                .map_err(|cause| HttpError::new(HttpErrorKind::Unknown, cause))?;
        }
        let last_asked =
            text(request.headers(), "range").and_then(|range| range.strip_prefix("bytes=0-")?.parse().ok());
        let (mut head, mut body) = self.inner.execute(request).await?.into_parts();
        if let Some(last_asked) = last_asked {
            accept_whole(&mut head, last_asked);
        }
        if head.status == StatusCode::PARTIAL_CONTENT {
            // A chunked response has no length, and its range states one anyway.
            head.headers.entry(header::CONTENT_LENGTH).or_insert(0.into());
        }
        let headers = &head.headers;
        *lock(&slot.0) = ResponseInfo {
            was_sent: true,
            status: Some(head.status),
            code: text(headers, "x-error-code").and_then(word),
            date: time(headers, "date"),
            retry_after: retry_after(headers).map(Duration::from_secs),
            region: text(headers, "x-amz-bucket-region").and_then(word),
            is_web_page: text(headers, "content-type").is_some_and(|kind| kind.starts_with("text/html")),
        };
        if !head.status.is_success() {
            let bytes = std::mem::replace(&mut body, Vec::new().into()).bytes().await.unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            if let Some(code) = text.split_once("<Code>").and_then(|(_, rest)| word(rest.split('<').next()?))
            {
                lock(&slot.0).code = Some(code);
            }
        }
        Ok(HttpResponse::from_parts(head, body))
    }
}

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn time(headers: &HeaderMap, name: &str) -> Option<i64> {
    Some(chrono::DateTime::parse_from_rfc2822(text(headers, name)?).ok()?.timestamp())
}

/// How many seconds the server asks us to wait. It gives that number, a time by its own clock, or a rate limit.
fn retry_after(headers: &HeaderMap) -> Option<u64> {
    let until_then = || (time(headers, "retry-after")? - time(headers, "date")?).try_into().ok();
    let given = text(headers, "retry-after").and_then(|seconds| seconds.parse().ok());
    given.or_else(until_then).or_else(|| hub_pause(text(headers, "ratelimit")?))
}

fn with_path(uri: &Uri, path: String) -> http::Result<Uri> {
    let path_and_query = uri.query().iter().fold(path, |path, query| format!("{path}?{query}"));
    http::uri::Builder::from(uri.clone()).path_and_query(path_and_query).build()
}

fn word(text: &str) -> Option<String> {
    (text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'))
        .then(|| text.into())
}

/// A server may answer a range that covers the whole object as if none had been asked for.
fn accept_whole(head: &mut http::response::Parts, last_asked: u64) {
    let size = text(&head.headers, "content-length").and_then(|size| size.parse::<u64>().ok());
    let Some(size) = size.filter(|&size| head.status == StatusCode::OK && size <= last_asked + 1) else {
        return;
    };
    if size == 0 {
        head.status = StatusCode::RANGE_NOT_SATISFIABLE;
    } else if let Ok(range) = format!("bytes 0-{}/{size}", size - 1).try_into() {
        head.status = StatusCode::PARTIAL_CONTENT;
        head.headers.insert(header::CONTENT_RANGE, range);
    }
}
