//! Stands in for object storage in a build without it. A URL is refused, so no bucket or file can exist.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::os::CacheFolder;
use crate::types::{EntryKind, Error, Result, Warnings, redact_urls};

pub(crate) struct Remote;

impl Remote {
    pub fn new(_: CacheFolder, _cache_size: Option<u64>, _: Warnings) -> Self {
        Self
    }
}

#[derive(Default)]
pub(crate) struct Buckets(());

impl Buckets {
    pub fn find(&self, url: &str, _: &Arc<Remote>) -> Result<(Arc<Bucket>, PathBuf)> {
        Err(Error::FeatureNeeded { path: redact_urls(url), feature: "remote" })
    }
}

pub(crate) enum Bucket {}

impl Bucket {
    pub fn kind(&self, _: &Path) -> Result<Option<EntryKind>> {
        match *self {}
    }

    pub fn list(&self, _: &Path) -> Result<Vec<(OsString, EntryKind)>> {
        match *self {}
    }

    pub fn open(&self, _: &Path) -> Result<RemoteFile> {
        match *self {}
    }

    pub fn advise(&self, _: &Path, _offset: u64, _len: u64) {}
}

impl fmt::Display for Bucket {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

pub(crate) enum RemoteFile {}

impl RemoteFile {
    pub fn size(&self) -> u64 {
        match *self {}
    }

    pub fn content_key(&self) -> u128 {
        match *self {}
    }

    pub fn read_at(&self, _offset: u64, _: &mut [u8]) -> Result<()> {
        match *self {}
    }

    pub fn expect_probes(&self) {}
}
