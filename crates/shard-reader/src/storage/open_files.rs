//! Keeps the maps and descriptors of a loader's sources within `max_open_shards`.
//!
//! A file is mapped when it is first read, if there is room. A map stays until its source is dropped, so reading it
//! takes no lock. The other files are read through descriptors, of which the one used least recently is closed to make
//! room for another. That is several times faster than unmapping one file to map the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{DataFile, OpenFile};
use crate::os::{self, Mapping};
use crate::types::{Error, Io, Result};

/// How long to wait for the readers of an evicted file. Only a reader that is itself waiting for us takes
/// longer, and then exceeding the bound for a moment is better than a deadlock.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(1);

/// If not all files fit the bound, this many places in it are kept for descriptors, or half of a smaller bound.
const KEPT_FOR_DESCRIPTORS: usize = 256;

/// A store may always hold a quarter of the descriptors that the process may have. It takes more only while all
/// stores together leave the trainer half of them, and this many besides.
const SPARE_DESCRIPTORS: usize = 1024;

/// How many descriptors all the stores of the process hold.
static DESCRIPTORS: AtomicUsize = AtomicUsize::new(0);

/// Counts in [`DESCRIPTORS`] for as long as it lives.
struct Counted;

impl Counted {
    fn new() -> Self {
        DESCRIPTORS.fetch_add(1, Relaxed);
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        DESCRIPTORS.fetch_sub(1, Relaxed);
    }
}

/// Files with a descriptor, oldest first. The key is when a file was last known to be used, with its address to
/// break ties. The value is the file and the id of its source.
type Queue = BTreeMap<(u64, usize), (Arc<DataFile>, u64, Counted)>;

#[derive(Default)]
struct State {
    maps: usize,
    descriptors: Queue,
    /// Files that are being opened or closed right now.
    in_transit: usize,
    /// How many files all the sources together may want open.
    registered: usize,
}

impl State {
    fn open_count(&self) -> usize {
        self.maps + self.descriptors.len() + self.in_transit
    }
}

/// Removes the file that was used least recently. Readers only note the time in the file, without taking the
/// queue's lock, so a file that turns out to have been used since is moved back here.
fn pop_least_recent(queue: &mut Queue) -> Option<Arc<DataFile>> {
    for _ in 0..queue.len() {
        let ((queued_at, address), (file, source, counted)) = queue.pop_first()?;
        let last_used = file.last_used.load(Relaxed);
        if last_used <= queued_at {
            return Some(file);
        }
        queue.insert((last_used, address), (file, source, counted));
    }
    queue.pop_first().map(|(_, (file, ..))| file)
}

/// Evicts a file, and waits for its readers so that it is really closed.
fn close(file: &DataFile) {
    let Some(handle) = file.evict() else { return };
    let start = Instant::now();
    while Arc::strong_count(&handle) > 1 && start.elapsed() < EVICTION_TIMEOUT {
        // A read from the page cache is over in microseconds, but another may wait for a disk.
        match start.elapsed() {
            waited if waited < Duration::from_micros(100) => std::thread::yield_now(),
            waited => std::thread::sleep(waited / 4),
        }
    }
}

/// The open files of all the sources of one store.
pub(crate) struct OpenFiles {
    /// Orders uses. It advances only when a file is opened, so that readers of open files never write to it.
    clock: AtomicU64,
    io: Io,
    max_open: usize,
    descriptor_limit: usize,
    state: Mutex<State>,
}

impl OpenFiles {
    pub fn new(io: Io, max_open: usize) -> Self {
        let descriptor_limit = os::descriptor_limit();
        Self { clock: AtomicU64::new(0), io, max_open, descriptor_limit, state: Mutex::default() }
    }

    pub fn max_open(&self) -> usize {
        self.max_open
    }

    pub fn open_count(&self) -> usize {
        self.state.lock().open_count()
    }

    /// Admits a source that may open up to `file_count` files.
    pub fn register(self: &Arc<Self>, file_count: usize) -> SourceFiles {
        self.state.lock().registered += file_count;
        SourceFiles {
            shared: self.clone(),
            id: self.clock.fetch_add(1, Relaxed),
            file_count,
            maps: AtomicUsize::new(0),
        }
    }

    fn may_map(&self, state: &State) -> bool {
        let all_fit = state.registered <= self.max_open;
        let kept = if all_fit { 0 } else { KEPT_FOR_DESCRIPTORS.min(self.max_open.div_ceil(2)) };
        self.io != Io::Read && state.maps < self.max_open - kept && os::has_room_for_a_map()
    }

    /// Makes room for one more file, and counts that file as in transit. Says whether it may be mapped.
    fn reserve(&self) -> bool {
        loop {
            let mut state = self.state.lock();
            let may_map = self.may_map(&state);
            // A source that is added after others have begun to read may find the bound filled with their maps. It
            // then gets one file beyond the bound.
            if state.open_count() < self.max_open.max(state.maps + 1) {
                state.in_transit += 1;
                return may_map;
            }
            if let Some(victim) = pop_least_recent(&mut state.descriptors) {
                state.in_transit += 1;
                drop(state);
                close(&victim);
                return may_map;
            }
            // Every place is taken by a file in transit.
            drop(state);
            std::thread::yield_now();
        }
    }

    /// Closes the entries that have been evicted from the cache, so that they leave the disk.
    fn close_evicted_entries(&self) {
        // A file that another thread is pinning is left for the next time.
        let close_if_evicted = |file: &DataFile| {
            file.descriptor
                .try_lock()
                .is_some_and(|mut open| open.take_if(|entry| entry.is_unlinked()).is_some())
        };
        self.state
            .lock()
            .descriptors
            .retain(|_, (file, ..)| !(file.is_decoded_copy() && close_if_evicted(file)));
    }

    /// `None` if the file has to be read instead.
    fn try_to_map(&self, opened: &OpenFile) -> Result<Option<Mapping>> {
        match opened.map() {
            Err(cause) if self.io == Io::Mmap => {
                Err(Error::unusable(opened, format!("cannot be mapped: {cause}; set io = \"auto\"")))
            }
            Err(cause) => {
                tracing::debug!(path = %opened, %cause, "reading a file that cannot be mapped");
                Ok(None)
            }
            Ok(map) => Ok(Some(map)),
        }
    }
}

/// An open file, which stays open for as long as this is held.
pub(crate) enum Handle<'a> {
    Map(&'a Mapping),
    Descriptor(Arc<OpenFile>),
}

/// One source's share of the [`OpenFiles`]. Dropping it closes that source's descriptors.
pub(crate) struct SourceFiles {
    shared: Arc<OpenFiles>,
    id: u64,
    file_count: usize,
    maps: AtomicUsize,
}

impl SourceFiles {
    /// Opens the file if need be. Drop the result soon, and before pinning another file: it counts against
    /// the bound.
    pub fn pin<'a>(&self, file: &'a Arc<DataFile>) -> Result<Handle<'a>> {
        let shared = &*self.shared;
        // Held throughout, so that only one thread opens the file.
        let mut descriptor = file.descriptor.lock();
        if let Some(map) = file.map() {
            return Ok(Handle::Map(map));
        }
        if let Some(opened) = &*descriptor {
            file.last_used.store(shared.clock.load(Relaxed), Relaxed);
            file.decoded.iter().for_each(|copy| copy.note_use());
            return Ok(Handle::Descriptor(opened.clone()));
        }

        // Decoding may take long, so it comes before a place in the bound is taken.
        let entry = file.decoded.as_ref().map(|copy| copy.open_entry_for_batches()).transpose()?;
        let will_be_evicted = file.decoded.as_ref().is_some_and(|copy| copy.will_be_evicted());
        if will_be_evicted {
            shared.close_evicted_entries();
        }
        let may_map = shared.reserve() && !file.location().is_url() && !will_be_evicted;
        let opened = entry.map_or_else(|| file.open(), Ok);
        let wants_map =
            may_map && opened.as_ref().is_ok_and(|opened| shared.io == Io::Mmap || !opened.is_remote());
        let mut state = shared.state.lock();
        state.in_transit -= 1;
        let opened = opened?;
        // Other threads may have taken the last places for maps meanwhile.
        if wants_map
            && shared.may_map(&state)
            && let Some(map) = shared.try_to_map(&opened)?
        {
            state.maps += 1;
            drop(state);
            self.maps.fetch_add(1, Relaxed);
            file.mapped_path.get_or_init(|| file.location().path());
            return Ok(Handle::Map(file.map.get_or_init(|| Arc::new(map))));
        }

        let is_full = state.descriptors.len() >= shared.descriptor_limit / 4
            && DESCRIPTORS.load(Relaxed) + SPARE_DESCRIPTORS >= shared.descriptor_limit / 2;
        let surplus = if is_full { pop_least_recent(&mut state.descriptors) } else { None };
        // Steps of two, so that a use before this opening sorts before it, and a use after it sorts after.
        let now = shared.clock.fetch_add(2, Relaxed) + 1;
        file.last_used.store(now, Relaxed);
        state.descriptors.insert((now, Arc::as_ptr(file).addr()), (file.clone(), self.id, Counted::new()));
        let opened = descriptor.insert(Arc::new(opened)).clone();
        drop((state, descriptor));
        if let Some(surplus) = surplus {
            surplus.evict();
        }
        Ok(Handle::Descriptor(opened))
    }

    /// Closes a file's descriptor, so that the next pin opens it anew.
    pub fn close(&self, file: &Arc<DataFile>) {
        let mut descriptor = file.descriptor.lock();
        self.shared.state.lock().descriptors.retain(|_, (other, ..)| !Arc::ptr_eq(other, file));
        *descriptor = None;
    }
}

impl Drop for SourceFiles {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.registered -= self.file_count;
        state.maps -= *self.maps.get_mut();
        let mine: Vec<_> = state.descriptors.extract_if(.., |_, (_, source, _)| *source == self.id).collect();
        drop(state);
        for (_, (file, ..)) in mine {
            file.evict();
        }
    }
}
