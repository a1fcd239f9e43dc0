//! One source's view of a bucket or web server: its folders, and the version of each object.
//!
//! Opening a source asks about many names. A page of a listing answers for a thousand of them, but a folder
//! may have a thousand pages. So each question after a folder's first takes one more page, and asks for the
//! name itself only while the listing is unfinished. That never costs over twice the better way.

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
use super::process::PerProcess;
use super::queue::Queue;
use super::request::{Contact, Link, Version};
use super::ring::Ring;
use super::{Remote, lock};
use crate::storage::Kind;
use crate::work::Progress;
use crate::{Error, Result};

/// The files that show a folder to be one where it cannot be listed.
const INDEXES: [&str; 3] = [crate::manifest::FILE_NAME, "index.json", "state.json"];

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
    entries: HashMap<String, Option<Kind>>,
    stage: Stage,
    was_asked: bool,
}

pub(crate) struct Site {
    address: Address,
    remote: Arc<Remote>,
    pub(super) ring: Arc<Ring>,
    contact: Arc<Contact>,
    link: PerProcess<Result<Link, Failure>>,
    folders: Mutex<HashMap<String, Arc<Mutex<Listing>>>>,
    objects: Mutex<HashMap<Key, Arc<Object>>>,
}

impl Site {
    pub(super) fn new(address: Address, remote: Arc<Remote>, ring: Arc<Ring>) -> Self {
        let (contact, folders, objects) = Default::default();
        Self { address, remote, ring, contact, link: PerProcess::new(), folders, objects }
    }

    pub(super) fn reach(&self) -> Result<(&Arc<Queue>, &Link), Failure> {
        let engine = self.remote.engine(&self.ring)?;
        let link = self.link.get_or_init(|| {
            Ok(Link { client: engine.clients.get(&self.address)?, contact: self.contact.clone() })
        });
        Ok((&engine.queue, link.as_ref().map_err(Failure::clone)?))
    }

    pub(super) fn show(&self, key: &Key) -> String {
        format!("{self}/{key}")
    }

    /// Whether the object was written after the source was opened, by the store's own clock. This catches a
    /// shard that a manifest lists, and that is replaced before its first read.
    pub(super) fn is_newer_than_source(&self, version: &Version) -> bool {
        let opened = self.contact.first_date.load(Relaxed);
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

    pub fn list(&self, path: &Path) -> Result<Vec<(OsString, Kind)>> {
        let (key, progress) = (self.key(path)?, Progress::new());
        let listing = self.listing(key.as_ref());
        let mut listing = lock(&listing);
        loop {
            match &listing.stage {
                Stage::Complete => break,
                Stage::Refused(problem) => return Err(Failure::Refused(problem.clone()).at(self.show(&key))),
                _ => self
                    .turn_page(key.as_ref(), &mut listing)
                    .map_err(|failure| failure.at(self.show(&key)))?,
            }
            progress.report(|| format!("listing {}: {} names", self.show(&key), listing.entries.len()));
        }
        Ok(listing.entries.iter().filter_map(|(name, kind)| Some((name.into(), (*kind)?))).collect())
    }

    /// Adds the next page to a listing, if it has one.
    fn turn_page(&self, folder: &str, listing: &mut Listing) -> Result<(), Failure> {
        let token = match &listing.stage {
            Stage::Unlisted => None,
            Stage::Partial(token) => Some(token.clone()),
            Stage::Complete | Stage::Refused(_) => return Ok(()),
        };
        let (queue, link) = self.reach()?;
        let (link, asked, sent) = (link.clone(), folder.to_string(), token.clone());
        let page = match queue.run(async move { link.list(&asked, sent).await.map(Arc::new) }) {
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
                *kind = Some(Kind::File);
            }
        }
        for key in &page.result.common_prefixes {
            let is_object = lock(&self.objects)
                .get(key)
                .and_then(|object| object.version.get())
                .is_some_and(|version| version.size > 0);
            listing.entries.extend(name(key).filter(|_| !is_object).map(|name| (name, Some(Kind::Folder))));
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
    pub fn kind(&self, path: &Path) -> Result<Option<Kind>> {
        let key = self.key(path)?;
        self.kind_of(&key).map_err(|failure| failure.at(self.show(&key)))
    }

    fn kind_of(&self, key: &Key) -> Result<Option<Kind>, Failure> {
        if key.as_ref().is_empty() {
            return Ok(Some(Kind::Folder));
        }
        let (folder, name) = key.as_ref().rsplit_once('/').unwrap_or(("", key.as_ref()));
        let shared = self.listing(folder);
        let mut listing = lock(&shared);
        if !listing.entries.contains_key(name) && std::mem::replace(&mut listing.was_asked, true) {
            self.turn_page(folder, &mut listing)?;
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

    fn probe(&self, key: &Key) -> Result<Option<Kind>, Failure> {
        // Once something has been read, other names are mostly guesses at the files beside it.
        let is_proven = self.contact.has_succeeded.load(Relaxed);
        let (size, refusal) = match self.object(key.clone()).pin(self) {
            Ok(version) if version.size > 0 => return Ok(Some(Kind::File)),
            Ok(_) => (Some(0), None),
            Err(Failure::Missing) => (None, None),
            Err(refusal @ Failure::Refused(_)) => (None, Some(refusal)),
            Err(failure) => return Err(failure),
        };
        let shared = self.listing(key.as_ref());
        let mut below = lock(&shared);
        while below.entries.is_empty() && matches!(below.stage, Stage::Unlisted | Stage::Partial(_)) {
            self.turn_page(key.as_ref(), &mut below)?;
        }
        if below.entries.values().any(Option::is_some) {
            return Ok(Some(Kind::Folder));
        } else if size.is_some() {
            return Ok(Some(Kind::File));
        }
        let is_listed = !matches!(below.stage, Stage::Refused(_));
        let is_file_name = key.extension().is_some_and(|end| end.starts_with(char::is_alphabetic));
        if !(is_listed || is_proven && is_file_name) {
            for name in INDEXES {
                match self.object(key.clone().join(name)).pin(self) {
                    Ok(_) => return Ok(Some(Kind::Folder)),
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
        refusal.filter(|_| !is_proven).map_or(Ok(None), Err)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
