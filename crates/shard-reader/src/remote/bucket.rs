//! One source's view of a bucket or web server: its folders, and the version of each object.
//!
//! Opening a source asks whether many names exist. There are two ways to find out: request the name itself, or
//! list its folder, where one page answers for a thousand names but the folder may have a thousand pages. We do
//! both. The first question about a folder is a plain request. Each later one fetches one more page of the
//! listing, and requests the name itself only if the listing is still unfinished. That never costs more than
//! twice the better way.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use object_store::path::Path as Key;

use super::address::{Address, Service};
use super::client::Failure;
use super::object::{Object, RemoteFile};
use super::page_cache::PageCache;
use super::process::PerProcess;
use super::queue::Queue;
use super::request::{Connection, Version};
use super::retry::ServerState;
use super::{Remote, lock};
use crate::os::Progress;
use crate::types::{EntryKind, Error, HUGGING_FACE_STATE, MANIFEST, Result, STREAMING_INDEX, redact_urls};

/// Where listing is impossible, as on a web server, a name counts as a folder if one of these lies in it.
const DATASET_FILES: [&str; 3] = [MANIFEST, STREAMING_INDEX, HUGGING_FACE_STATE];

/// How much of a folder has been listed.
#[derive(Default)]
enum Stage {
    #[default]
    Unlisted,
    /// The token of the next page.
    Partial(String),
    Complete,
    Refused(String),
}

/// What is known of a folder.
#[derive(Default)]
struct Listing {
    /// `None` for a name that was asked about, and is absent.
    entries: HashMap<String, Option<EntryKind>>,
    stage: Stage,
    /// Whether any name in it has been asked about.
    was_asked: bool,
}

/// A bucket or a web server. It displays as its address, without secrets.
pub(crate) struct Bucket {
    address: Address,
    pub(super) remote: Arc<Remote>,
    pub(super) page_cache: Arc<PageCache>,
    server: Arc<ServerState>,
    connection: PerProcess<Result<Connection, Failure>>,
    folders: Mutex<HashMap<String, Arc<Mutex<Listing>>>>,
    objects: Mutex<HashMap<Key, Arc<Object>>>,
}

impl Bucket {
    pub(super) fn new(address: Address, remote: Arc<Remote>, page_cache: Arc<PageCache>) -> Self {
        let (server, folders, objects) = Default::default();
        Self { address, remote, page_cache, server, connection: PerProcess::new(), folders, objects }
    }

    /// This process's request queue and connection, which are set up on first use.
    pub(super) fn connect(&self) -> Result<(&Arc<Queue>, &Connection), Failure> {
        let engine = self.remote.engine(&self.page_cache)?;
        let connection = self.connection.get_or_init(|| {
            Ok(Connection { client: engine.clients.get(&self.address)?, server: self.server.clone() })
        });
        Ok((&engine.queue, connection.as_ref().map_err(Failure::clone)?))
    }

    /// An object's URL, for messages.
    pub(super) fn show(&self, key: &Key) -> String {
        redact_urls(&format!("{self}/{key}"))
    }

    /// Whether the object was written after the source was opened, by the store's own clock. This catches a
    /// shard that a manifest lists, and that is replaced before its first read.
    pub(super) fn is_newer_than_source(&self, version: &Version) -> bool {
        let opened = self.server.first_date.load(Relaxed);
        self.address.service != Service::Web && opened > 0 && version.modified > opened + 1
    }

    fn key(&self, path: &Path) -> Result<Key> {
        path.to_str().and_then(|text| Key::parse(text).ok()).ok_or_else(|| {
            let problem = "is not a key: it must be UTF-8, without `..` or control characters";
            Error::unusable(format_args!("{self}{}", path.display()), problem)
        })
    }

    fn object(&self, key: Key) -> Arc<Object> {
        lock(&self.objects).entry(key).or_insert_with_key(|key| Arc::new(Object::new(key.clone()))).clone()
    }

    fn listing(&self, folder: &str) -> Arc<Mutex<Listing>> {
        lock(&self.folders).entry(folder.into()).or_default().clone()
    }

    pub fn open(self: &Arc<Self>, path: &Path) -> Result<RemoteFile> {
        let key = self.key(path)?;
        RemoteFile::open(self.clone(), self.object(key.clone()))
            .map_err(|failure| failure.at(self.show(&key)))
    }

    /// Starts fetching these bytes. Never waits, even for an object that nothing is known about.
    pub fn advise(&self, path: &Path, offset: u64, len: u64) {
        if let Ok(key) = self.key(path) {
            self.object(key).advise(self, offset..offset.saturating_add(len));
        }
    }

    pub fn list(&self, path: &Path) -> Result<Vec<(OsString, EntryKind)>> {
        let (key, progress) = (self.key(path)?, Progress::new());
        let listing = self.listing(key.as_ref());
        let mut listing = lock(&listing);
        loop {
            match &listing.stage {
                Stage::Complete => break,
                Stage::Refused(problem) => return Err(Failure::Refused(problem.clone()).at(self.show(&key))),
                _ => self
                    .fetch_next_page(key.as_ref(), &mut listing)
                    .map_err(|failure| failure.at(self.show(&key)))?,
            }
            progress.report(|| format!("listing {}: {} names", self.show(&key), listing.entries.len()));
        }
        Ok(listing.entries.iter().filter_map(|(name, kind)| Some((name.into(), (*kind)?))).collect())
    }

    /// Adds the next page to a listing, if it has one.
    fn fetch_next_page(&self, folder: &str, listing: &mut Listing) -> Result<(), Failure> {
        let token = match &listing.stage {
            Stage::Unlisted => None,
            Stage::Partial(token) => Some(token.clone()),
            Stage::Complete | Stage::Refused(_) => return Ok(()),
        };
        let (queue, connection) = self.connect()?;
        let (connection, asked, sent) = (connection.clone(), folder.to_string(), token.clone());
        let page = match queue.run(async move { connection.list(&asked, sent).await.map(Arc::new) }) {
            Err(Failure::Refused(problem)) => {
                listing.stage = Stage::Refused(problem);
                return Ok(());
            }
            page => page?,
        };
        // Some tools mark a folder with an empty object, named as it is or with a slash after.
        let name = |key: &Key| key.filename().filter(|_| key.as_ref() != folder).map(String::from);
        for meta in &page.result.objects {
            let Some(name) = name(&meta.location) else { continue };
            self.object(meta.location.clone()).version.get_or_init(|| Version::of(&self.address, meta));
            let kind = listing.entries.entry(name).or_default();
            if meta.size > 0 || kind.is_none() {
                *kind = Some(EntryKind::File);
            }
        }
        for key in &page.result.common_prefixes {
            let is_object = lock(&self.objects)
                .get(key)
                .and_then(|object| object.version.get())
                .is_some_and(|version| version.size > 0);
            listing
                .entries
                .extend(name(key).filter(|_| !is_object).map(|name| (name, Some(EntryKind::Folder))));
        }
        listing.stage = match page.page_token.clone().filter(|next| !next.is_empty()) {
            Some(next) if Some(&next) == token.as_ref() => {
                return Err(Failure::Other(
                    "the server repeats a page of its listing; name the files".into(),
                ));
            }
            Some(next) => Stage::Partial(next),
            None => Stage::Complete,
        };
        Ok(())
    }

    /// What lies at `path`. A name that is no object is a folder if anything lies below it.
    pub fn kind(&self, path: &Path) -> Result<Option<EntryKind>> {
        let key = self.key(path)?;
        self.kind_of(&key).map_err(|failure| failure.at(self.show(&key)))
    }

    fn kind_of(&self, key: &Key) -> Result<Option<EntryKind>, Failure> {
        if key.as_ref().is_empty() {
            return Ok(Some(EntryKind::Folder));
        }
        let (folder, name) = key.as_ref().rsplit_once('/').unwrap_or(("", key.as_ref()));
        let shared = self.listing(folder);
        let mut listing = lock(&shared);
        if !listing.entries.contains_key(name) && std::mem::replace(&mut listing.was_asked, true) {
            self.fetch_next_page(folder, &mut listing)?;
        }
        match listing.entries.get(name) {
            Some(&kind) => return Ok(kind),
            None if matches!(listing.stage, Stage::Complete) => return Ok(None),
            None => drop(listing),
        }
        let kind = self.probe(key)?;
        lock(&shared).entries.insert(name.into(), kind);
        Ok(kind)
    }

    /// Finds out what `key` is by requesting it, and failing that by looking below it.
    fn probe(&self, key: &Key) -> Result<Option<EntryKind>, Failure> {
        // Once something has been read, other names are mostly guesses at the files beside it.
        let has_succeeded = self.server.has_succeeded.load(Relaxed);
        let (size, refusal) = match self.object(key.clone()).pin(self) {
            Ok(version) if version.size > 0 => return Ok(Some(EntryKind::File)),
            Ok(_) => (Some(0), None),
            Err(Failure::Missing) => (None, None),
            Err(refusal @ Failure::Refused(_)) => (None, Some(refusal)),
            Err(failure) => return Err(failure),
        };
        let shared = self.listing(key.as_ref());
        let mut below = lock(&shared);
        while below.entries.is_empty() && matches!(below.stage, Stage::Unlisted | Stage::Partial(_)) {
            self.fetch_next_page(key.as_ref(), &mut below)?;
        }
        if below.entries.values().any(Option::is_some) {
            return Ok(Some(EntryKind::Folder));
        } else if size.is_some() {
            return Ok(Some(EntryKind::File));
        }
        let is_listed = !matches!(below.stage, Stage::Refused(_));
        let is_file_name = key.extension().is_some_and(|end| end.starts_with(char::is_alphabetic));
        if !(is_listed || has_succeeded && is_file_name) {
            for name in DATASET_FILES {
                match self.object(key.clone().join(name)).pin(self) {
                    Ok(_) => return Ok(Some(EntryKind::Folder)),
                    Err(Failure::Missing | Failure::Refused(_)) => {}
                    Err(failure) => return Err(failure),
                }
            }
        }
        let refusal = match &below.stage {
            Stage::Refused(problem) if self.address.service != Service::Web && refusal.is_none() => {
                Some(Failure::Refused(format!("names no object, and cannot be listed: {problem}")))
            }
            _ => refusal,
        };
        // A store that hides its listing may also refuse what is absent.
        refusal.filter(|_| !has_succeeded).map_or(Ok(None), Err)
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
