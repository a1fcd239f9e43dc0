//! Decides which ranges are fetched when.
//!
//! Advice waits its turn, within a bound on the requests and bytes in flight. A range that a reader waits for
//! starts at once. The ranges that are queued or in flight never overlap, so no byte is asked for twice.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use object_store::path::Path;
use tokio::runtime::Handle;

use super::client::Failure;
use super::lock;
use super::request::{Link, Version};
use super::ring::{PAGE, Ring};
use super::wait::{Promise, guarded};
use crate::system;

/// The longest request. One connection to a large store carries this in about the time of its first byte.
const MAX_PIECE: u64 = 4 << 20;
const MAX_REQUESTS: usize = 256;
/// Enough for a gigabyte a second at a latency of 60 ms. Each byte in flight is a byte of memory.
const MAX_BYTES: u64 = 64 << 20;
/// Past this many waiting ranges, more advice is ignored.
const MAX_QUEUED: usize = 1 << 16;
/// Advice of this length is remembered, so that losing it from the cache costs one request, not one a row.
const REMEMBERED_FROM: u64 = 64 << 10;
const MAX_REMEMBERED: usize = 1 << 14;

/// An object, as the background threads know it.
pub(super) struct Target {
    id: u64,
    link: Link,
    key: Path,
    pub version: OnceLock<Arc<Version>>,
    /// Held while asking for the version. It keeps the last failure, for those who waited meanwhile.
    asking: tokio::sync::Mutex<Option<(Instant, Failure)>>,
}

impl Target {
    pub fn new(link: Link, key: Path, version: OnceLock<Arc<Version>>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Relaxed), link, key, version, asking: Default::default() }
    }

    /// The version that is read, which is the first one seen.
    async fn pin(&self, ring: &Ring) -> Result<Arc<Version>, Failure> {
        let start = Instant::now();
        let mut failed = self.asking.lock().await;
        match (self.version.get(), &*failed) {
            (Some(version), _) => return Ok(version.clone()),
            (None, Some((when, failure))) if *when >= start => return Err(failure.clone()),
            _ => {}
        }
        let found = self.link.first_page(&self.key).await;
        let (version, page) =
            found.inspect_err(|failure| *failed = Some((Instant::now(), failure.clone())))?;
        if !ring.missing(version.key, 0..page.len() as u64).is_empty() {
            ring.write(version.key, 0, &page);
        }
        Ok(self.version.get_or_init(|| version).clone())
    }
}

/// Bytes of an object, and their offset.
pub(super) type Fetched = Arc<(u64, Vec<u8>)>;

/// A range of whole pages that is queued or in flight.
pub(super) struct Flight {
    target: Arc<Target>,
    range: Range<u64>,
    /// A reader has missed in the cache, so the index is not to be believed.
    is_demand: bool,
    has_started: AtomicBool,
    /// The part of the range that was not cached.
    pub fetched: Promise<Fetched>,
}

/// A target's id, and an offset in it.
type Spot = (u64, u64);

#[derive(Default)]
struct State {
    flights: BTreeMap<Spot, Arc<Flight>>,
    waiting: VecDeque<Arc<Flight>>,
    requests: usize,
    bytes: u64,
    /// The end of each long range that was advised, and whether it was lost and fetched again since.
    advised: BTreeMap<Spot, (u64, bool)>,
    advised_order: VecDeque<Spot>,
    has_warned: bool,
}

impl State {
    /// The flight that holds `offset`, or else the gap between flights around it.
    fn at(&self, id: u64, offset: u64) -> Result<Arc<Flight>, Range<u64>> {
        let before = self.flights.range((id, 0)..=(id, offset)).next_back().map(|(_, flight)| flight);
        if let Some(flight) = before.filter(|flight| flight.range.end > offset) {
            return Ok(flight.clone());
        }
        let after = self.flights.range((id, offset)..(id + 1, 0)).next();
        Err(before.map_or(0, |flight| flight.range.end)..after.map_or(u64::MAX, |(spot, _)| spot.1))
    }

    fn add(&mut self, target: &Arc<Target>, range: Range<u64>, is_demand: bool) -> Arc<Flight> {
        let (spot, target) = ((target.id, range.start), target.clone());
        let flight =
            Arc::new(Flight { target, range, is_demand, has_started: false.into(), fetched: Promise::new() });
        self.flights.insert(spot, flight.clone());
        flight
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

    /// The advised range around `offset`, which has left the cache too soon; but only once.
    fn lost_advice(&mut self, id: u64, offset: u64) -> Option<Range<u64>> {
        let (spot, (end, was_lost)) = self.advised.range_mut((id, 0)..=(id, offset)).next_back()?;
        if *end > offset && !std::mem::replace(was_lost, true) {
            return Some(spot.1..*end);
        }
        if *end > offset && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "remote data leaves the cache before it is read, so reading is slow; \
                 raise cache_size, or lower window_blocks"
            );
        }
        None
    }
}

pub(super) struct Queue {
    runtime: Handle,
    ring: Arc<Ring>,
    max_requests: usize,
    state: Mutex<State>,
}

impl Queue {
    pub fn new(runtime: Handle, ring: Arc<Ring>) -> Self {
        let max_requests = (system::descriptor_limit() / 8).clamp(4, MAX_REQUESTS);
        Self { runtime, ring, max_requests, state: Mutex::default() }
    }

    /// Does `work` on a background thread, and waits for it.
    pub fn run<T: Clone + Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        let promise = Arc::new(Promise::new());
        let kept = promise.clone();
        let task = self.runtime.spawn(async move { kept.keep(guarded(work).await) });
        promise.wait().inspect_err(|_| task.abort())
    }

    pub fn version(&self, target: &Arc<Target>) -> Result<Arc<Version>, Failure> {
        let (ring, asked) = (self.ring.clone(), target.clone());
        target.version.get().cloned().map_or_else(|| self.run(async move { asked.pin(&ring).await }), Ok)
    }

    /// Queues the parts of `range` that are neither cached nor on their way.
    pub fn advise(self: &Arc<Self>, target: &Arc<Target>, range: Range<u64>) {
        let version = target.version.get();
        // More than this would push its own beginning out of the cache.
        let end = range.end.min(range.start.saturating_add(self.ring.capacity() / 2));
        let end = version.map_or(end, |version| end.min(version.size));
        if range.start >= end {
            return;
        }
        let pages = range.start / PAGE..end.div_ceil(PAGE);
        let step = (pages.end - pages.start).div_ceil(((pages.end - pages.start) * PAGE).div_ceil(MAX_PIECE));
        for first in pages.clone().step_by(step as usize) {
            let piece = first * PAGE..pages.end.min(first + step) * PAGE;
            let mut rest =
                version.map_or(piece.clone(), |version| self.ring.missing(version.key, piece.clone()));
            let mut state = lock(&self.state);
            state.remember(target.id, &piece);
            while !rest.is_empty() && state.waiting.len() < MAX_QUEUED {
                rest.start = match state.at(target.id, rest.start) {
                    Ok(flight) => flight.range.end,
                    Err(gap) => {
                        let flight = state.add(target, rest.start..gap.end.min(rest.end), false);
                        state.waiting.push_back(flight);
                        gap.end
                    }
                };
            }
            self.start_waiting(&mut state);
        }
    }

    /// The flight that holds `offset`, if there is one. It waits no longer.
    pub fn hurry(self: &Arc<Self>, target: &Target, offset: u64) -> Option<Arc<Flight>> {
        let mut state = lock(&self.state);
        state.at(target.id, offset).ok().inspect(|flight| self.start(&mut state, flight))
    }

    /// A started flight that holds the beginning of `range`.
    pub fn demand(self: &Arc<Self>, target: &Arc<Target>, range: Range<u64>) -> Arc<Flight> {
        let mut state = lock(&self.state);
        let flight = state.at(target.id, range.start).unwrap_or_else(|gap| {
            let start = range.start / PAGE * PAGE;
            let exact = start..range.end.next_multiple_of(PAGE).min(start + MAX_PIECE);
            let wanted = state.lost_advice(target.id, range.start).unwrap_or(exact);
            state.add(target, wanted.start.max(gap.start)..wanted.end.min(gap.end), true)
        });
        self.start(&mut state, &flight);
        flight
    }

    /// Forgets the advice that has not started.
    pub fn clear(&self) {
        let mut state = lock(&self.state);
        state.waiting.clear();
        state.flights.clear();
    }

    fn start_waiting(self: &Arc<Self>, state: &mut State) {
        while state.requests < self.max_requests
            && state.bytes < MAX_BYTES
            && let Some(flight) = state.waiting.pop_front()
        {
            self.start(state, &flight);
        }
    }

    fn start(self: &Arc<Self>, state: &mut State, flight: &Arc<Flight>) {
        if flight.has_started.swap(true, Relaxed) {
            return;
        }
        let (queue, flight, len) = (self.clone(), flight.clone(), flight.range.end - flight.range.start);
        (state.requests, state.bytes) = (state.requests + 1, state.bytes + len);
        self.runtime.spawn(async move {
            let result = guarded(queue.fetch(&flight)).await;
            // The bytes are in the cache before the flight goes, so a reader always finds one or the other.
            let mut state = lock(&queue.state);
            state.flights.remove(&(flight.target.id, flight.range.start));
            (state.requests, state.bytes) = (state.requests - 1, state.bytes - len);
            queue.start_waiting(&mut state);
            drop(state);
            flight.fetched.keep(result);
        });
    }

    async fn fetch(&self, flight: &Flight) -> Result<Fetched, Failure> {
        let Flight { target, range, is_demand, .. } = flight;
        let version = target.pin(&self.ring).await?;
        let range = range.start..range.end.min(version.size);
        let range =
            if *is_demand || range.is_empty() { range } else { self.ring.missing(version.key, range) };
        if range.is_empty() {
            return Ok(Fetched::default());
        }
        let bytes = target.link.read(&target.key, &version, range.clone()).await?;
        self.ring.write(version.key, range.start, &bytes);
        Ok(Arc::new((range.start, bytes)))
    }
}
