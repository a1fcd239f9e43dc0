//! Reading one object: from the cache if its bytes are there, else from whichever request brings them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use object_store::path::Path;

use super::bucket::Bucket;
use super::client::Failure;
use super::lock;
use super::page_cache::PAGE;
use super::process::PerProcess;
use super::queue::{FetchTarget, Queue};
use super::request::Version;
use super::warnings::Kind;
use crate::types::Result;

/// Formats look at about this many bytes on each side of a file's middle, and at each end.
const PROBE: u64 = 1536;
/// Consecutive reads count as a sequential scan, and are read ahead of, once they cover this many bytes.
const SCAN_FROM: u64 = 16 << 10;
const MAX_SCAN_AHEAD: u64 = 32 << 20;

/// An object that a source knows of.
pub(super) struct Object {
    key: Path,
    /// Only reading threads set this, never a background thread, so a fork cannot leave it half set.
    pub version: OnceLock<Arc<Version>>,
    /// Whether its readers announce what they will read. Otherwise read-ahead has to be guessed.
    is_advised: AtomicBool,
    target: PerProcess<Arc<FetchTarget>>,
}

impl Object {
    pub fn new(key: Path) -> Self {
        Self { key, version: OnceLock::new(), is_advised: false.into(), target: PerProcess::new() }
    }

    fn connect<'a>(&'a self, bucket: &'a Bucket) -> Result<(&'a Arc<Queue>, &'a Arc<FetchTarget>), Failure> {
        let (queue, connection) = bucket.connect()?;
        let new = || Arc::new(FetchTarget::new(connection.clone(), self.key.clone(), self.version.clone()));
        Ok((queue, self.target.get_or_init(new)))
    }

    /// The version that the source reads. Asks for it, unless a listing or an earlier request has told.
    pub fn pin(&self, bucket: &Bucket) -> Result<Arc<Version>, Failure> {
        if let Some(version) = self.version.get() {
            return Ok(version.clone());
        }
        let (queue, target) = self.connect(bucket)?;
        let version = queue.version(target)?;
        if bucket.is_newer_than_source(&version) {
            return Err(Failure::Changed("modified or replaced"));
        }
        Ok(self.version.get_or_init(|| version).clone())
    }

    /// Starts fetching a range that a reader has announced.
    pub fn advise(&self, bucket: &Bucket, range: Range<u64>) {
        // The header may be checked at the first read.
        if !self.is_advised.swap(true, Relaxed) && range.start >= PAGE {
            self.prefetch(bucket, 0..1);
        }
        self.prefetch(bucket, range);
    }

    fn prefetch(&self, bucket: &Bucket, range: Range<u64>) {
        if let Ok((queue, target)) = self.connect(bucket) {
            queue.advise(target, range);
        }
    }
}

/// The reads that have followed each other without a gap.
#[derive(Default)]
struct Scan {
    read: Range<u64>,
    advised_to: u64,
}

/// One version of an object, open for reading.
pub(crate) struct RemoteFile {
    bucket: Arc<Bucket>,
    object: Arc<Object>,
    version: Arc<Version>,
    scan: Mutex<Scan>,
}

impl RemoteFile {
    pub(super) fn open(bucket: Arc<Bucket>, object: Arc<Object>) -> Result<Self, Failure> {
        let version = object.pin(&bucket)?;
        if version.is_unmarked() {
            let message = format!(
                "{}: the server sends neither ETag nor Last-Modified, so if the file is replaced during the run, two \
                 versions may mix unnoticed; have the server send one of them, or download the file",
                bucket.show(&object.key)
            );
            bucket.remote.warnings.give(Kind::Unversioned, message);
        }
        Ok(Self { version, bucket, object, scan: Mutex::default() })
    }

    pub fn size(&self) -> u64 {
        self.version.size
    }

    /// Differs for any other object or content.
    pub fn content_key(&self) -> u128 {
        self.version.key
    }

    /// Starts fetching the start, middle and end together. Formats and fingerprints read them one after the
    /// other, which would otherwise take three round trips.
    pub fn expect_probes(&self) {
        let (size, middle) = (self.size(), self.size() / 2);
        let places =
            [0..PROBE, middle.saturating_sub(PROBE)..middle + PROBE, size.saturating_sub(PROBE)..size];
        for place in (size <= 8 * PAGE).then_some(0..size).into_iter().chain(places) {
            self.object.prefetch(&self.bucket, place);
        }
    }

    /// Fills `out` from `offset`. The object must hold those bytes.
    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        if !self.object.is_advised.load(Relaxed) {
            self.follow_scan(offset..offset + out.len() as u64);
        }
        let done = self.read_cached(offset, out);
        if done == out.len() {
            return Ok(());
        }
        self.fetch(offset + done as u64, &mut out[done..])
            .map_err(|failure| failure.at(self.bucket.show(&self.object.key)))
    }

    fn read_cached(&self, offset: u64, out: &mut [u8]) -> usize {
        self.bucket.page_cache.read(self.version.key, self.version.size, offset, out)
    }

    /// Reads ahead of a sequential reader. The longer the scan has gone on, the further ahead.
    fn follow_scan(&self, read: Range<u64>) {
        let mut scan = lock(&self.scan);
        if scan.read.end != read.start || scan.read.is_empty() {
            *scan = Scan { advised_to: read.end, read };
            return;
        }
        scan.read.end = read.end;
        let len = scan.read.end - scan.read.start;
        // Many threads may be scanning into one cache.
        let ahead = (len * 4).min(MAX_SCAN_AHEAD).min(self.bucket.page_cache.capacity() / 32);
        if len >= SCAN_FROM && scan.advised_to < read.end + ahead / 4 * 3 {
            let range = scan.advised_to.max(read.start)..read.end + ahead;
            scan.advised_to = range.end;
            drop(scan);
            self.object.prefetch(&self.bucket, range);
        }
    }

    #[cold]
    fn fetch(&self, mut offset: u64, mut out: &mut [u8]) -> Result<(), Failure> {
        let ((queue, target), end) = (self.object.connect(&self.bucket)?, offset + out.len() as u64);
        // A listing may have told the version after the target was made without one.
        if target.version.get_or_init(|| self.version.clone()).key != self.version.key {
            return Err(Failure::Changed("modified or replaced"));
        }
        if out.len() > 4 << 20 {
            queue.advise(target, offset..end);
        }
        while offset < end {
            let read = queue.start_now(target, offset);
            let mut done = if read.is_none() { self.read_cached(offset, out) } else { 0 };
            if done == 0 {
                let fetched = read.unwrap_or_else(|| queue.demand(target, offset..end)).fetched.wait()?;
                let (start, bytes) = &*fetched;
                let bytes = offset
                    .checked_sub(*start)
                    .and_then(|skip| bytes.get(skip as usize..))
                    .unwrap_or_default();
                done = bytes.len().min(out.len());
                out[..done].copy_from_slice(&bytes[..done]);
            }
            (offset, out) = (offset + done as u64, &mut out[done..]);
        }
        Ok(())
    }
}
