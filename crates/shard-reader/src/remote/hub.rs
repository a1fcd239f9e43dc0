//! Makes a dataset on the Hugging Face hub look like a web server that can be listed.
//!
//! It sends the requests of the hub's own client, `huggingface_hub`:
//!
//! | Request | Gives |
//! |---|---|
//! | `GET /api/datasets/NAME/revision/REVISION` | The commit, which all later requests name |
//! | `GET /api/datasets/NAME/tree/COMMIT/FOLDER` | A page of a listing, with a `Link` to the next |
//! | `HEAD /datasets/NAME/resolve/COMMIT/FILE` | A redirect to a signed address, which serves the file's bytes |
//!
//! The hub limits the last kind, so a signed address is used until it is refused. A response that is no success is
//! passed up as it is, and `retry` decides what to do about it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::{self, HeaderValue};
use http::{Method, StatusCode};
use object_store::client::{HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{ListResult, ObjectMeta};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex as AsyncMutex, OnceCell};
use url::Url;

use super::lock;
use super::repository::Repository;
use super::response::text;
use crate::types::{is_commit, next_link};

/// The address that `object_store` is given. Only the path and the headers of its requests are used.
pub(super) const STAND_IN_URL: &str = "https://hub.invalid";
const MAX_REDIRECTS: usize = 5;

/// Why no answer could be given.
enum Unanswered {
    Refusal(Box<HttpResponse>),
    Failure(HttpError),
}

impl From<HttpError> for Unanswered {
    fn from(error: HttpError) -> Self {
        Self::Failure(error)
    }
}

/// Attached to a request, it asks for a page of a folder's listing in place of a file.
#[derive(Clone)]
struct WantedPage {
    folder: String,
    /// The link from the page before.
    link: Option<String>,
}

#[derive(Default)]
struct File {
    /// The hash of its content, from a listing or from the hub's redirect. It stands in for the storage's own ETag.
    tag: std::sync::OnceLock<String>,
    /// Where its bytes are. The lock is held while that is being resolved.
    address: AsyncMutex<Option<Url>>,
}

/// One revision of one dataset. Clones share what they have learnt.
#[derive(Clone)]
pub(super) struct Hub(Arc<State>);

struct State {
    /// It follows no redirect.
    http: HttpClient,
    endpoint: Url,
    authorization: Option<HeaderValue>,
    repository: Repository,
    commit: OnceCell<String>,
    files: Mutex<HashMap<String, Arc<File>>>,
}

impl Hub {
    pub fn new(
        repository: Repository,
        endpoint: &str,
        token: Option<&str>,
        timeout: Duration,
    ) -> Result<Self, String> {
        let endpoint =
            Url::parse(endpoint).ok().filter(is_web).ok_or("HF_ENDPOINT is not an https:// address")?;
        let authorization = token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
        let mut authorization = authorization.map_err(|_| "HF_TOKEN has characters that no token has")?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        let client = reqwest::Client::builder()
            .user_agent(concat!("tokenfeed/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .http1_only()
            .timeout(timeout);
        let http = HttpClient::new(client.build().map_err(|cause| cause.to_string())?);
        let (commit, files) = Default::default();
        Ok(Self(Arc::new(State { http, endpoint, authorization, repository, commit, files })))
    }

    fn file(&self, key: &str) -> Arc<File> {
        lock(&self.0.files).entry(key.into()).or_default().clone()
    }

    fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.0.endpoint.origin()
    }

    /// The address on the hub of `before`, the dataset's name, and `after`. Each item is one segment of the path.
    fn url<'a>(&self, before: &[&str], after: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.0.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(before).extend(self.0.repository.name.split('/')).extend(after);
        }
        url
    }

    /// Sends one request, with the token only if it goes to the hub itself.
    async fn send(
        &self,
        method: Method,
        url: &Url,
        range: Option<&HeaderValue>,
    ) -> Result<HttpResponse, HttpError> {
        let request = http::Request::builder().method(method).uri(url.as_str()).body(Vec::new().into());
        let mut request: HttpRequest =
            request.map_err(|_| not_understood("names an address that is not valid"))?;
        let token = self.0.authorization.clone().filter(|_| self.is_own(url));
        request.headers_mut().extend(token.map(|token| (header::AUTHORIZATION, token)));
        request.headers_mut().extend(range.map(|range| (header::RANGE, range.clone())));
        self.0.http.execute(request).await
    }

    /// Follows redirects, as from a dataset that was renamed, and gives the address that answered.
    async fn get(&self, mut url: Url, range: Option<&HeaderValue>) -> Result<(Url, HttpResponse), HttpError> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(Method::GET, &url, range).await?;
            let Some(next) = redirect(&url, &response) else { return Ok((url, response)) };
            url = next;
        }
        Err(not_understood("redirects without end"))
    }

    async fn commit(&self) -> Result<&str, Unanswered> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let pin = || async {
            let url = self.url(&["api", "datasets"], ["revision", &self.0.repository.revision]);
            let Revision { sha } = json(success(self.get(url, None).await?.1)?).await?;
            let sha = is_commit(&sha).then_some(sha).ok_or_else(|| not_understood("names no commit"))?;
            tracing::debug!(dataset = self.0.repository.name, commit = sha, "pinned a commit");
            Ok::<_, Unanswered>(sha)
        };
        Ok(self.0.commit.get_or_try_init(pin).await?)
    }

    async fn page(&self, WantedPage { folder, link }: WantedPage) -> Result<HttpResponse, Unanswered> {
        let segments = ["tree", self.commit().await?].into_iter().chain(folder.split_terminator('/'));
        let first = self.url(&["api", "datasets"], segments);
        let url = link.as_deref().map_or(Ok(first.clone()), |link| first.join(link));
        let (_, response) =
            self.get(url.map_err(|_| not_understood("has a broken link to its next page"))?, None).await?;
        // The commit exists, so it is the folder that does not.
        let is_absent = response.status() == StatusCode::NOT_FOUND && link.is_none();
        Ok(if is_absent { HttpResponse::new(b"[]".to_vec().into()) } else { response })
    }

    /// Where the bytes of a file are: on the hub itself for a small one, and else at a signed address.
    async fn resolve(&self, key: &str, file: &File) -> Result<Url, Unanswered> {
        let commit = self.commit().await?;
        let mut url = self.url(&["datasets"], ["resolve", commit].into_iter().chain(key.split('/')));
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(Method::HEAD, &url, None).await?;
            let (next, linked) = (redirect(&url, &response), text(response.headers(), "x-linked-etag"));
            let tag = linked
                .or(text(response.headers(), "etag").filter(|_| next.is_none()))
                .unwrap_or(commit)
                .to_owned();
            let address = match next {
                Some(next) if self.is_own(&next) && linked.is_none() => {
                    url = next;
                    continue;
                }
                Some(next) => next,
                None => success(response).map(|_| url)?,
            };
            file.tag.get_or_init(|| tag);
            return Ok(address);
        }
        Err(not_understood("redirects without end").into())
    }

    async fn read(&self, key: &str, range: Option<&HeaderValue>) -> Result<HttpResponse, Unanswered> {
        let (file, mut expired) = (self.file(key), None);
        loop {
            let address = {
                let mut known = file.address.lock().await;
                // Another request may have renewed it meanwhile.
                match known.clone().filter(|known| Some(known) != expired.as_ref()) {
                    Some(address) => address,
                    None => known.insert(self.resolve(key, &file).await?).clone(),
                }
            };
            let (_, mut response) = self.get(address.clone(), range).await?;
            if matches!(response.status().as_u16(), 400 | 401 | 403 | 410)
                && expired.replace(address).is_none()
            {
                continue;
            }
            let tag = file.tag.get().and_then(|tag| HeaderValue::try_from(tag).ok());
            response.headers_mut().remove(header::ETAG);
            response.headers_mut().extend(tag.map(|tag| (header::ETAG, tag)));
            response.headers_mut().remove(header::LAST_MODIFIED);
            return Ok(response);
        }
    }
}

#[async_trait::async_trait]
impl HttpService for Hub {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let wanted = request.extensions_mut().remove();
        let key = percent_decode_str(request.uri().path().trim_start_matches('/')).decode_utf8_lossy();
        let answer = match wanted {
            Some(page) => self.page(page).await,
            None => self.read(&key, request.headers().get(header::RANGE)).await,
        };
        answer.or_else(|unanswered| match unanswered {
            Unanswered::Refusal(response) => Ok(*response),
            Unanswered::Failure(error) => Err(error),
        })
    }
}

impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hub").field(&self.0.repository.name).finish()
    }
}

/// Lists the folders of a dataset.
pub(super) struct HubListings {
    pub hub: Hub,
    /// The same hub, behind the layer that records responses.
    pub client: HttpClient,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    size: u64,
    oid: Option<String>,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

#[async_trait::async_trait]
impl PaginatedListStore for HubListings {
    async fn list_paginated(
        &self,
        prefix: Option<&str>,
        options: PaginatedListOptions,
    ) -> object_store::Result<PaginatedListResult> {
        let failed = |error: HttpError| object_store::Error::Generic { store: "hub", source: error.into() };
        let mut request = HttpRequest::new(Vec::new().into());
        *request.extensions_mut() = options.extensions;
        request
            .extensions_mut()
            .insert(WantedPage { folder: prefix.unwrap_or("").into(), link: options.page_token });
        let response = self.client.execute(request).await.map_err(failed)?;
        let page_token = text(response.headers(), "link").and_then(next_link);

        let mut result =
            ListResult { common_prefixes: Vec::new(), objects: Vec::new(), extensions: Default::default() };
        for Entry { kind, path, size, oid, lfs } in json::<Vec<Entry>>(response).await.map_err(failed)? {
            let location = Key::parse(&path)?;
            if kind == "directory" {
                result.common_prefixes.push(location);
                continue;
            }
            let tag =
                lfs.map(|large| large.oid).or(oid).or(self.hub.0.commit.get().cloned()).unwrap_or_default();
            let e_tag = Some(self.hub.file(&path).tag.get_or_init(|| tag).clone());
            result.objects.push(ObjectMeta {
                location,
                last_modified: Default::default(),
                size,
                e_tag,
                version: None,
            });
        }
        Ok(PaginatedListResult { result, page_token })
    }
}

fn is_web(url: &Url) -> bool {
    ["http", "https"].contains(&url.scheme())
}

fn redirect(from: &Url, response: &HttpResponse) -> Option<Url> {
    let location = text(response.headers(), "location").filter(|_| response.status().is_redirection())?;
    from.join(location).ok().filter(is_web)
}

fn success(response: HttpResponse) -> Result<HttpResponse, Unanswered> {
    if response.status().is_success() { Ok(response) } else { Err(Unanswered::Refusal(response.into())) }
}

async fn json<T: DeserializeOwned>(response: HttpResponse) -> Result<T, HttpError> {
    serde_json::from_slice(&response.into_body().bytes().await?)
        .map_err(|_| not_understood("is not the JSON that it should be"))
}

fn not_understood(problem: &str) -> HttpError {
    HttpError::new(HttpErrorKind::Decode, std::io::Error::other(format!("the hub's answer {problem}")))
}
