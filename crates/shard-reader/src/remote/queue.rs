//! Decides which ranges are fetched when.
//!
//! A range that is only advised (announced for later) waits in a queue, within a bound on the requests and
//! bytes in flight. A range that a reader is waiting for starts at once. The ranges that are queued or in
//! flight never overlap, so no byte is requested twice.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use object_store::path::Path;
use tokio::runtime::Handle;

use super::client::Failure;
use super::lock;
use super::page_cache::{PAGE, PageCache};
use super::request::{Connection, Version};
use super::wait::{Promise, catch_panic};
use super::warnings::{Kind, RemoteWarnings};
use crate::os;
use crate::types::Result;

/// The longest request. One connection to a large store carries this in about the time of its first byte.
const MAX_PIECE: u64 = 4 << 20;
const MAX_REQUESTS: usize = 256;
/// Enough for a gigabyte a second at a latency of 60 ms. Each byte in flight is a byte of memory.
const MAX_BYTES: u64 = 64 << 20;
/// Past this many waiting ranges, more advice is ignored.
const MAX_QUEUED: usize = 1 << 16;
/// Advised ranges of this length or more are remembered. If one leaves the cache before it is read, it is
/// then fetched again with one request, not with one request for each row.
const REMEMBERED_FROM: u64 = 64 << 10;
const MAX_REMEMBERED: usize = 1 << 14;

/// An object, as the background threads know it.
pub(super) struct FetchTarget {
    id: u64,
    connection: Connection,
    key: Path,
    pub version: OnceLock<Arc<Version>>,
    /// Held while asking for the version. It keeps the last failure, for those who waited meanwhile.
    asking: tokio::sync::Mutex<Option<(Instant, Failure)>>,
}

impl FetchTarget {
    pub fn new(connection: Connection, key: Path, version: OnceLock<Arc<Version>>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Relaxed), connection, key, version, asking: Default::default() }
    }

    /// The version that is read, which is the first one seen.
    async fn pin(&self, page_cache: &PageCache) -> Result<Arc<Version>, Failure> {
        let start = Instant::now();
        let mut failed = self.asking.lock().await;
        match (self.version.get(), &*failed) {
            (Some(version), _) => return Ok(version.clone()),
            (None, Some((when, failure))) if *when >= start => return Err(failure.clone()),
            _ => {}
        }
        let found = self.connection.first_page(&self.key).await;
        let (version, page) =
            found.inspect_err(|failure| *failed = Some((Instant::now(), failure.clone())))?;
        if !page_cache.missing(version.key, 0..page.len() as u64).is_empty() {
            page_cache.write(version.key, 0, &page);
        }
        Ok(self.version.get_or_init(|| version).clone())
    }
}

/// Bytes of an object, and their offset.
pub(super) type Fetched = Arc<(u64, Vec<u8>)>;

/// A range of whole pages that is queued or in flight.
pub(super) struct PendingRead {
    target: Arc<FetchTarget>,
    range: Range<u64>,
    /// A reader failed to find these pages in the cache, so they are fetched even if its index lists them.
    is_demand: bool,
    has_started: AtomicBool,
    /// The part of the range that was not cached.
    pub fetched: Promise<Fetched>,
}

/// A target's id, and an offset in it.
type ReadKey = (u64, u64);

#[derive(Default)]
struct State {
    pending: BTreeMap<ReadKey, Arc<PendingRead>>,
    waiting: VecDeque<Arc<PendingRead>>,
    requests: usize,
    bytes: u64,
    /// The end of each long range that was advised, and whether it was lost and fetched again since.
    advised: BTreeMap<ReadKey, (u64, bool)>,
    advised_order: VecDeque<ReadKey>,
}

impl State {
    /// The pending read that holds `offset`, or else the gap between the pending reads around it.
    fn at(&self, id: u64, offset: u64) -> Result<Arc<PendingRead>, Range<u64>> {
        let before = self.pending.range((id, 0)..=(id, offset)).next_back().map(|(_, read)| read);
        if let Some(read) = before.filter(|read| read.range.end > offset) {
            return Ok(read.clone());
        }
        let after = self.pending.range((id, offset)..(id + 1, 0)).next();
        Err(before.map_or(0, |read| read.range.end)..after.map_or(u64::MAX, |(read_key, _)| read_key.1))
    }

    fn add(&mut self, target: &Arc<FetchTarget>, range: Range<u64>, is_demand: bool) -> Arc<PendingRead> {
        let (read_key, target) = ((target.id, range.start), target.clone());
        let read = Arc::new(PendingRead {
            target,
            range,
            is_demand,
            has_started: false.into(),
            fetched: Promise::new(),
        });
        self.pending.insert(read_key, read.clone());
        read
    }

    fn remember(&mut self, id: u64, range: &Range<u64>) {
        if range.end - range.start >= REMEMBERED_FROM
            && self.advised.insert((id, range.start), (range.end, false)).is_none()
        {
            self.advised_order.push_back((id, range.start));
            if let Some(oldest) =
                (self.advised.len() > MAX_REMEMBERED).then(|| self.advised_order.pop_front()).flatten()
            {
                self.advised.remove(&oldest);
            }
        }
    }

    /// The advised range around `offset`, which must have left the cache before it was read. Each range is
    /// returned only once: a second loss means that the cache is too small, and gives a warning.
    fn lost_advice(&mut self, id: u64, offset: u64, warnings: &RemoteWarnings) -> Option<Range<u64>> {
        let (read_key, (end, was_lost)) = self.advised.range_mut((id, 0)..=(id, offset)).next_back()?;
        if *end > offset && !std::mem::replace(was_lost, true) {
            return Some(read_key.1..*end);
        }
        if *end > offset {
            warnings.give(
                Kind::CacheTooSmall,
                "remote data leaves the cache before it is read, so reading is slow; \
                 raise cache_size, or lower window_blocks",
            );
        }
        None
    }
}

pub(super) struct Queue {
    runtime: Handle,
    page_cache: Arc<PageCache>,
    max_requests: usize,
    state: Mutex<State>,
    warnings: Arc<RemoteWarnings>,
}

impl Queue {
    pub fn new(runtime: Handle, page_cache: Arc<PageCache>, warnings: Arc<RemoteWarnings>) -> Self {
        let max_requests = (os::descriptor_limit() / 8).clamp(4, MAX_REQUESTS);
        Self { runtime, page_cache, max_requests, state: Mutex::default(), warnings }
    }

    /// Does `work` on a background thread, and waits for it.
    pub fn run<T: Clone + Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        let promise = Arc::new(Promise::new());
        let shared = promise.clone();
        let task = self.runtime.spawn(async move { shared.fulfil(catch_panic(work).await) });
        promise.wait().inspect_err(|_| task.abort())
    }

    pub fn version(&self, target: &Arc<FetchTarget>) -> Result<Arc<Version>, Failure> {
        let (page_cache, asked) = (self.page_cache.clone(), target.clone());
        target
            .version
            .get()
            .cloned()
            .map_or_else(|| self.run(async move { asked.pin(&page_cache).await }), Ok)
    }

    /// Queues the parts of `range` that are neither cached nor on their way.
    pub fn advise(self: &Arc<Self>, target: &Arc<FetchTarget>, range: Range<u64>) {
        let version = target.version.get();
        // More than this would push its own beginning out of the cache.
        let end = range.end.min(range.start.saturating_add(self.page_cache.capacity() / 2));
        let end = version.map_or(end, |version| end.min(version.size));
        if range.start >= end {
            return;
        }
        let pages = range.start / PAGE..end.div_ceil(PAGE);
        let step = (pages.end - pages.start).div_ceil(((pages.end - pages.start) * PAGE).div_ceil(MAX_PIECE));
        for first in pages.clone().step_by(step as usize) {
            let piece = first * PAGE..pages.end.min(first + step) * PAGE;
            let mut rest =
                version.map_or(piece.clone(), |version| self.page_cache.missing(version.key, piece.clone()));
            let mut state = lock(&self.state);
            state.remember(target.id, &piece);
            while !rest.is_empty() && state.waiting.len() < MAX_QUEUED {
                rest.start = match state.at(target.id, rest.start) {
                    Ok(read) => read.range.end,
                    Err(gap) => {
                        let read = state.add(target, rest.start..gap.end.min(rest.end), false);
                        state.waiting.push_back(read);
                        gap.end
                    }
                };
            }
            self.start_waiting(&mut state);
        }
    }

    /// The pending read that holds `offset`, if there is one. It is started at once if it was still queued.
    pub fn start_now(self: &Arc<Self>, target: &FetchTarget, offset: u64) -> Option<Arc<PendingRead>> {
        let mut state = lock(&self.state);
        state.at(target.id, offset).ok().inspect(|read| self.start(&mut state, read))
    }

    /// A read that holds the beginning of `range`, started at once.
    pub fn demand(self: &Arc<Self>, target: &Arc<FetchTarget>, range: Range<u64>) -> Arc<PendingRead> {
        let mut state = lock(&self.state);
        let read = state.at(target.id, range.start).unwrap_or_else(|gap| {
            let start = range.start / PAGE * PAGE;
            let exact = start..range.end.next_multiple_of(PAGE).min(start + MAX_PIECE);
            let wanted = state.lost_advice(target.id, range.start, &self.warnings).unwrap_or(exact);
            state.add(target, wanted.start.max(gap.start)..wanted.end.min(gap.end), true)
        });
        self.start(&mut state, &read);
        read
    }

    /// Forgets the advice that has not started.
    pub fn clear(&self) {
        let mut state = lock(&self.state);
        state.waiting.clear();
        state.pending.clear();
    }

    fn start_waiting(self: &Arc<Self>, state: &mut State) {
        while state.requests < self.max_requests
            && state.bytes < MAX_BYTES
            && let Some(read) = state.waiting.pop_front()
        {
            self.start(state, &read);
        }
    }

    fn start(self: &Arc<Self>, state: &mut State, read: &Arc<PendingRead>) {
        if read.has_started.swap(true, Relaxed) {
            return;
        }
        let (queue, read, len) = (self.clone(), read.clone(), read.range.end - read.range.start);
        (state.requests, state.bytes) = (state.requests + 1, state.bytes + len);
        self.runtime.spawn(async move {
            let result = catch_panic(queue.fetch(&read)).await;
            // The bytes are in the cache before the pending read is removed, so a reader always finds one or the other.
            let mut state = lock(&queue.state);
            state.pending.remove(&(read.target.id, read.range.start));
            (state.requests, state.bytes) = (state.requests - 1, state.bytes - len);
            queue.start_waiting(&mut state);
            drop(state);
            read.fetched.fulfil(result);
        });
    }

    async fn fetch(&self, read: &PendingRead) -> Result<Fetched, Failure> {
        let PendingRead { target, range, is_demand, .. } = read;
        let version = target.pin(&self.page_cache).await?;
        let range = range.start..range.end.min(version.size);
        let range =
            if *is_demand || range.is_empty() { range } else { self.page_cache.missing(version.key, range) };
        if range.is_empty() {
            return Ok(Fetched::default());
        }
        let bytes = target.connection.read(&target.key, &version, range.clone()).await?;
        self.page_cache.write(version.key, range.start, &bytes);
        Ok(Arc::new((range.start, bytes)))
    }
}
