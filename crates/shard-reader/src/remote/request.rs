//! The three requests that reading needs: the first page of an object, a range of it, and a page of a listing.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;

use futures_util::StreamExt;
use http::StatusCode;
use object_store::list::{PaginatedListOptions, PaginatedListResult};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta};
use xxhash_rust::xxh3::xxh3_128;

use super::address::{Address, Service};
use super::client::{Client, Failure};
use super::page_cache::PAGE;
use super::response::ResponseSlot;
use super::retry::{AttemptError, Retries, ServerState};
use crate::types::Result;

/// One version of an object. A source reads only the version that it saw first.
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
        let Address { query, spelling, .. } = address;
        let name =
            format!("{:?}", (address.to_string(), query, spelling, meta.location.as_ref(), size, mark));
        Arc::new(Self { size, tag: tag.map(String::from), modified, key: xxh3_128(name.as_bytes()) })
    }

    /// Whether this could not be told from other content of the same size.
    pub fn is_unmarked(&self) -> bool {
        self.size > 0 && self.tag.is_none() && self.modified == 0
    }

    fn is(&self, meta: &ObjectMeta) -> bool {
        let is_same = self.tag.as_deref().zip(tag(meta)).map(|(before, now)| before == now);
        self.size == meta.size && is_same.unwrap_or(self.modified == meta.last_modified.timestamp())
    }
}

/// The client for a bucket, with what is known about its server.
#[derive(Clone)]
pub(super) struct Connection {
    pub client: Arc<Client>,
    pub server: Arc<ServerState>,
}

impl Connection {
    fn retries<'a>(&'a self, key: &'a str) -> Retries<'a> {
        Retries::new(&self.client, &self.server, key)
    }

    /// An object's version and first page. One request gives both, and a signed URL allows no `HEAD`.
    pub async fn first_page(&self, key: &Path) -> Result<(Arc<Version>, Vec<u8>), Failure> {
        let (address, mut retries) = (&self.client.address, self.retries(key.as_ref()));
        loop {
            let (slot, mut bytes, mut found) = (ResponseSlot::default(), Vec::new(), None);
            let accept = |meta: &ObjectMeta| Ok(found.insert(Version::of(address, meta)).size.min(PAGE));
            let result = self.get(key, 0..PAGE, &slot, &mut bytes, accept).await;
            let info = slot.info();
            let is_page = info.is_web_page && info.status.is_some_and(|status| status.is_success());
            match (result, found) {
                // What web servers show for a folder, and some for any name at all.
                _ if is_page && address.service == Service::Web && is_markup(&bytes) => {
                    return Err(Failure::Missing);
                }
                (Ok(()), Some(version)) => return Ok(retries.succeed(&info, (version, bytes))),
                _ if info.status == Some(StatusCode::RANGE_NOT_SATISFIABLE) => {
                    let empty = Version { size: 0, tag: None, modified: 0, key: 0 };
                    return Ok(retries.succeed(&info, (Arc::new(empty), Vec::new())));
                }
                (result, _) => retries.wait(result.err().unwrap_or(AttemptError::Short), &info).await?,
            }
        }
    }

    /// The bytes in `range`, from that version alone. A body that is cut goes on where it stopped.
    pub async fn read(&self, key: &Path, version: &Version, range: Range<u64>) -> Result<Vec<u8>, Failure> {
        const REPLACED: Failure = Failure::Changed("modified or replaced");
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        let mut retries = self.retries(key.as_ref());
        loop {
            let (slot, rest) = (ResponseSlot::default(), range.start + bytes.len() as u64..range.end);
            let accept = |meta: &ObjectMeta| if version.is(meta) { Ok(range.end) } else { Err(REPLACED) };
            let result = self.get(key, rest.clone(), &slot, &mut bytes, accept).await;
            let info = slot.info();
            let Err(error) = result else { return Ok(retries.succeed(&info, bytes)) };
            if info.status == Some(StatusCode::RANGE_NOT_SATISFIABLE) {
                return Err(Failure::Changed("truncated"));
            } else if range.start + bytes.len() as u64 >= rest.start + PAGE {
                // The attempt made progress, so the time allowed for retries starts again.
                retries = self.retries(key.as_ref());
            }
            retries.wait(error, &info).await.map_err(|failure| match failure {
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
        slot: &ResponseSlot,
        bytes: &mut Vec<u8>,
        accept: impl FnOnce(&ObjectMeta) -> Result<u64, Failure>,
    ) -> Result<(), AttemptError> {
        let options = GetOptions {
            range: Some(range.clone().into()),
            extensions: slot.attached(),
            ..Default::default()
        };
        let response = self.client.objects.get_opts(key, options).await?;
        let end = accept(&response.meta).map_err(AttemptError::Final)?;
        let (full, mut body) = (bytes.len() + (end - range.start) as usize, response.into_stream());
        while let Some(chunk) = body.next().await {
            match chunk {
                Ok(chunk) if bytes.len() + chunk.len() <= full => bytes.extend_from_slice(&chunk),
                Ok(_) => {
                    return Err(AttemptError::Final(Failure::Other(
                        "the server sent more than it was asked for".into(),
                    )));
                }
                Err(_) if bytes.len() == full => break,
                Err(error) => return Err(error.into()),
            }
        }
        if bytes.len() == full { Ok(()) } else { Err(AttemptError::Short) }
    }

    /// One page of what lies directly in the folder `key`.
    pub async fn list(&self, key: &str, page_token: Option<String>) -> Result<PaginatedListResult, Failure> {
        let Some(listings) = &self.client.listings else {
            let problem = "names no file, and a web server cannot be listed; \
                           name the files, or a folder with a tokenfeed.json";
            return Err(Failure::Refused(problem.into()));
        };
        let (prefix, mut retries) = ((!key.is_empty()).then(|| format!("{key}/")), self.retries(key));
        loop {
            let slot = ResponseSlot::default();
            let options = PaginatedListOptions {
                delimiter: Some("/".into()),
                page_token: page_token.clone(),
                extensions: slot.attached(),
                ..Default::default()
            };
            match listings.list_paginated(prefix.as_deref(), options).await {
                Ok(page) => return Ok(retries.succeed(&slot.info(), page)),
                Err(error) => retries.wait(error.into(), &slot.info()).await?,
            }
        }
    }
}

/// Whether a body that is labelled HTML may be so. Some servers give every file that label.
fn is_markup(start: &[u8]) -> bool {
    start.is_empty() || start.trim_ascii_start().starts_with(b"<") && !start.contains(&0)
}
