//! Keeps the maps and descriptors of a loader's sources within `max_open_shards`.
//!
//! Each source decides once, at its first read, whether all the files of the store fit the bound. A loader
//! opens all its sources before it reads any, so they all decide alike.
//!
//! - If the files fit, a map is *permanent*: it stays until its source is dropped, so reading it takes no lock.
//! - If not, every handle is *evictable*. A reader pins the file that it uses, and the file used least
//!   recently is closed to make room for another.
//!
//! Descriptors are always evictable, because they must also stay within a quarter of the process's limit.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{DataFile, Handle};
use crate::os;
use crate::types::{Error, Io, Result};

/// How long to wait for the readers of an evicted file. Only a reader that is itself waiting for us takes
/// longer, and then exceeding the bound for a moment is better than a deadlock.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(1);

/// Evictable files, oldest first. The key is when a file was last known to be used, with its address to
/// break ties. The value is the file and the id of its source.
type Queue = BTreeMap<(u64, usize), (Arc<DataFile>, u64)>;

#[derive(Default)]
struct State {
    permanent_maps: usize,
    evictable_maps: Queue,
    descriptors: Queue,
    /// Files that are being opened or closed right now.
    in_transit: usize,
    /// How many files all the sources together may want open.
    registered: usize,
}

impl State {
    fn open_count(&self) -> usize {
        self.permanent_maps + self.evictable_maps.len() + self.descriptors.len() + self.in_transit
    }

    /// Removes the evictable file that was used least recently, whether a map or a descriptor.
    fn pop_victim(&mut self) -> Option<Arc<DataFile>> {
        let oldest = |queue: &Queue| queue.first_key_value().map_or(u64::MAX, |((used, _), _)| *used);
        let is_map = oldest(&self.evictable_maps) <= oldest(&self.descriptors);
        pop_least_recent(if is_map { &mut self.evictable_maps } else { &mut self.descriptors })
    }
}

/// Removes the file that was used least recently. Readers only note the time in the file, without taking the
/// queue's lock, so a file that turns out to have been used since is moved back here.
fn pop_least_recent(queue: &mut Queue) -> Option<Arc<DataFile>> {
    for _ in 0..queue.len() {
        let ((queued_at, address), (file, source)) = queue.pop_first()?;
        let last_used = file.last_used.load(Relaxed);
        if last_used <= queued_at {
            return Some(file);
        }
        queue.insert((last_used, address), (file, source));
    }
    queue.pop_first().map(|(_, (file, _))| file)
}

/// Evicts a file, and waits for its readers so that it is really closed.
fn close(file: &DataFile) {
    let Some(handle) = file.evict() else { return };
    let start = Instant::now();
    while Arc::strong_count(&handle) > 1 && start.elapsed() < EVICTION_TIMEOUT {
        // A copy from memory is over in microseconds, but a read may wait for a disk.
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
    max_descriptors: usize,
    state: Mutex<State>,
}

impl OpenFiles {
    pub fn new(io: Io, max_open: usize) -> Self {
        let max_descriptors = (os::descriptor_limit() / 4).max(1);
        Self { clock: AtomicU64::new(0), io, max_open, max_descriptors, state: Mutex::default() }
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
            all_fit: OnceLock::new(),
            permanent_maps: AtomicUsize::new(0),
        }
    }

    /// Makes room for one more file, and counts that file as in transit.
    fn reserve(&self) {
        loop {
            let mut state = self.state.lock();
            // A source that is added after others have begun to read may find the bound filled with their
            // permanent maps. It then gets one file beyond the bound.
            let limit = self.max_open.max(state.permanent_maps + 1);
            if state.open_count() < limit {
                state.in_transit += 1;
                return;
            }
            if let Some(victim) = state.pop_victim() {
                state.in_transit += 1;
                drop(state);
                return close(&victim);
            }
            // Every place is taken by a file in transit.
            drop(state);
            std::thread::yield_now();
        }
    }

    /// Maps the file or opens a descriptor, as `io` says.
    fn open(&self, file: &DataFile) -> Result<Handle> {
        let opened = file.open()?;
        let should_map = match self.io {
            Io::Auto => !opened.is_remote(),
            Io::Mmap => !file.location().is_url(),
            Io::Read => false,
        };
        if should_map {
            match opened.map() {
                Ok(map) => {
                    file.mapped_path.get_or_init(|| file.location().path());
                    return Ok(Handle::Map(map));
                }
                Err(cause) if self.io == Io::Mmap => {
                    let problem = format!("cannot be mapped: {cause}; set io = \"auto\"");
                    return Err(Error::unusable(&opened, problem));
                }
                Err(cause) => tracing::debug!(path = %opened, %cause, "reading a file that cannot be mapped"),
            }
        }
        Ok(Handle::Descriptor(Box::new(opened)))
    }
}

/// An open file that stays open for as long as this is held.
pub(crate) enum Pinned<'a> {
    Permanent(&'a Handle),
    Evictable(Arc<Handle>),
}

impl Deref for Pinned<'_> {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        match self {
            Self::Permanent(handle) => handle,
            Self::Evictable(handle) => handle,
        }
    }
}

/// One source's share of the [`OpenFiles`]. Dropping it closes that source's evictable files.
pub(crate) struct SourceFiles {
    shared: Arc<OpenFiles>,
    id: u64,
    file_count: usize,
    /// Whether all the store's files fitted the bound when this source first read one.
    all_fit: OnceLock<bool>,
    permanent_maps: AtomicUsize,
}

impl SourceFiles {
    /// Opens the file if need be. Drop the result soon, and before pinning another file: it counts against
    /// the bound.
    pub fn pin<'a>(&self, file: &'a Arc<DataFile>) -> Result<Pinned<'a>> {
        let shared = &*self.shared;
        // Held throughout, so that only one thread opens the file.
        let mut evictable = file.evictable.lock();
        if let Some(handle) = file.permanent.get() {
            return Ok(Pinned::Permanent(handle));
        }
        if let Some(handle) = &*evictable {
            file.last_used.store(shared.clock.load(Relaxed), Relaxed);
            return Ok(Pinned::Evictable(handle.clone()));
        }

        shared.reserve();
        let opened = shared.open(file);
        let mut state = shared.state.lock();
        state.in_transit -= 1;
        let handle = opened?;
        let all_fit = *self.all_fit.get_or_init(|| state.registered <= shared.max_open);
        let mut surplus = None;
        let queue = match &handle {
            Handle::Map(map) => {
                file.address.store(map.bytes().as_ptr().addr(), Relaxed);
                if all_fit {
                    state.permanent_maps += 1;
                    self.permanent_maps.fetch_add(1, Relaxed);
                    return Ok(Pinned::Permanent(file.permanent.get_or_init(|| handle)));
                }
                &mut state.evictable_maps
            }
            Handle::Descriptor(_) => {
                if state.descriptors.len() >= shared.max_descriptors {
                    surplus = pop_least_recent(&mut state.descriptors);
                }
                &mut state.descriptors
            }
        };
        // Steps of two, so that a use before this opening sorts before it, and a use after it sorts after.
        let now = shared.clock.fetch_add(2, Relaxed) + 1;
        file.last_used.store(now, Relaxed);
        queue.insert((now, Arc::as_ptr(file).addr()), (file.clone(), self.id));
        let handle = evictable.insert(Arc::new(handle)).clone();
        drop((state, evictable));
        if let Some(surplus) = surplus {
            surplus.evict();
        }
        Ok(Pinned::Evictable(handle))
    }
}

impl Drop for SourceFiles {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.registered -= self.file_count;
        state.permanent_maps -= *self.permanent_maps.get_mut();
        let State { evictable_maps, descriptors, .. } = &mut *state;
        let is_mine = |_: &(u64, usize), (_, source): &mut (Arc<DataFile>, u64)| *source == self.id;
        let mine: Vec<_> =
            evictable_maps.extract_if(.., is_mine).chain(descriptors.extract_if(.., is_mine)).collect();
        drop(state);
        for (_, (file, _)) in mine {
            file.evict();
        }
    }
}
