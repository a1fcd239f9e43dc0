//! The bounded set of open maps and descriptors that the sources of one loader share.
//!
//! While all their files fit the bound, no map is ever closed, so a reader needs only two plain loads to
//! reach one. Once a new source makes them too many, the pool is *crowded* for good: readers then pin the
//! file they use, and the one used least recently makes room. A reader may be inside a map at that moment,
//! so each holds a [`Lease`], and the maps of the roomy time are closed when the last lease has gone.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::storage::{Identity, Location, Opened};
use crate::system::{self, Mapping};
use crate::{Error, Io, Result};

/// How long to wait for the readers of an evicted file. Only a reader that waits for us takes longer, and
/// then exceeding the bound for a moment is better than a deadlock.
const PATIENCE: Duration = Duration::from_secs(1);
/// Stands for the lease of a crowded pool, and equals no reader's.
const CROWDED: usize = 1;

type Check = Box<dyn Fn(&Opened) -> Result<()> + Send + Sync>;

/// A file that tokens, masks or indexes are read from, opened on first use.
pub(crate) struct DataFile {
    /// The start of the map, or null.
    base: AtomicPtr<u8>,
    size: u64,
    used: AtomicU64,
    handle: Mutex<Option<Arc<Handle>>>,
    location: Location,
    identity: OnceLock<Identity>,
    check: Option<Check>,
}

impl DataFile {
    /// A file that must have `size` bytes and pass `check` when it is first opened. Touches no disk.
    pub fn unopened(location: Location, size: u64, check: Option<Check>) -> Arc<Self> {
        let (base, used, handle, identity) = Default::default();
        Arc::new(Self { base, size, used, handle, location, identity, check })
    }

    /// A file that must stay as it is now.
    pub fn of(file: &Opened) -> Arc<Self> {
        let data = Self::unopened(file.stored_at().clone(), file.stored_size(), None);
        data.identity.get_or_init(|| file.identity());
        data
    }

    /// Opens the file outside the pool, having checked that it is still the same.
    pub fn open(&self) -> Result<Opened> {
        let changed = |change| Error::Changed { path: self.location.to_string(), change };
        let file = match self.location.open() {
            Err(Error::Missing { .. }) if self.identity.get().is_some() => return Err(changed("deleted")),
            other => other?,
        };
        if self.identity.get().is_none() {
            self.check.as_ref().map_or(Ok(()), |check| check(&file))?;
            if file.size() != self.size {
                return Err(Error::damaged(
                    &file,
                    format!("has {} bytes, but should have {}", file.size(), self.size),
                ));
            }
        }
        if file.size() < self.size {
            Err(changed("truncated"))
        } else if file.size() > self.size || !file.is(*self.identity.get_or_init(|| file.identity())) {
            Err(changed("modified or replaced"))
        } else {
            Ok(file)
        }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Where the file is mapped now, or 0. It may be unmapped at any moment, so this is only a hint.
    #[inline]
    pub fn address(&self) -> usize {
        self.base.load(Relaxed).addr()
    }

    fn take(&self) -> Option<Arc<Handle>> {
        let mut handle = self.handle.lock();
        self.base.store(ptr::null_mut(), Release);
        handle.take()
    }
}

pub(crate) enum Handle {
    Map(Mapping),
    Descriptor(Box<Opened>),
}

/// Keeps alive the maps that were open when the pool became crowded.
type Retired = Mutex<Vec<Arc<Handle>>>;

/// One reader's right to use maps without pinning them.
#[derive(Default)]
pub(crate) struct Lease(Option<Arc<Retired>>);

impl Lease {
    #[inline]
    fn id(&self) -> usize {
        self.0.as_ref().map_or(0, |retired| Arc::as_ptr(retired).addr())
    }
}

/// Open files with their owners, by when each was last known to be used, and then by address.
type Queue = BTreeMap<(u64, usize), (Arc<DataFile>, u64)>;

#[derive(Default)]
struct State {
    maps: Queue,
    descriptors: Queue,
    /// Files that are being opened or closed.
    in_transit: usize,
    registered: usize,
    lease: Lease,
}

impl State {
    fn open(&self) -> usize {
        self.maps.len() + self.descriptors.len() + self.in_transit
    }
}

/// Removes the file that was used least recently. Readers only stamp a file; it is requeued here.
fn least_recent(queue: &mut Queue) -> Option<Arc<DataFile>> {
    for _ in 0..queue.len() {
        let ((queued, address), (file, owner)) = queue.pop_first()?;
        let used = file.used.load(Relaxed);
        if used <= queued {
            return Some(file);
        }
        queue.insert((used, address), (file, owner));
    }
    queue.pop_first().map(|(_, (file, _))| file)
}

fn close(file: &DataFile) {
    let Some(handle) = file.take() else { return };
    let start = Instant::now();
    while Arc::strong_count(&handle) > 1 && start.elapsed() < PATIENCE {
        // A copy from memory is over in microseconds, but a read may wait for a disk.
        match start.elapsed() {
            waited if waited < PATIENCE / 10_000 => std::thread::yield_now(),
            waited => std::thread::sleep(waited / 4),
        }
    }
}

pub(crate) struct Pool {
    lease: AtomicUsize,
    /// Advances only when a file is opened, so that readers of open files never write to a shared line.
    clock: AtomicU64,
    io: Io,
    max_open: usize,
    max_descriptors: usize,
    state: Mutex<State>,
}

impl Pool {
    pub fn new(io: Io, max_open: usize) -> Self {
        let lease = Lease(Some(Arc::default()));
        Self {
            lease: AtomicUsize::new(lease.id()),
            clock: AtomicU64::new(0),
            io,
            max_open,
            max_descriptors: (system::descriptor_limit() / 4).max(1),
            state: Mutex::new(State { lease, ..State::default() }),
        }
    }

    pub fn max_open(&self) -> usize {
        self.max_open
    }

    pub fn open_count(&self) -> usize {
        self.state.lock().open()
    }

    /// Admits a source that may open up to `count` files.
    pub fn register(self: &Arc<Self>, count: usize) -> Files {
        let mut state = self.state.lock();
        state.registered += count;
        if state.registered > self.max_open
            && let Some(retired) = state.lease.0.take()
        {
            self.lease.store(CROWDED, Release);
            let maps = std::mem::take(&mut state.maps);
            drop(state);
            retired.lock().extend(maps.values().filter_map(|(file, _)| file.take()));
        }
        Files { pool: self.clone(), count, id: self.clock.fetch_add(1, Relaxed) }
    }

    /// Waits until one more file may be opened, and counts it as in transit.
    fn reserve(&self) {
        loop {
            let mut state = self.state.lock();
            // A roomy pool never closes a map: readers that hold a lease rely on it.
            if state.open() < self.max_open || state.lease.0.is_some() {
                state.in_transit += 1;
                return;
            }
            let oldest = |queue: &Queue| queue.first_key_value().map_or(u64::MAX, |(key, _)| key.0);
            let State { maps, descriptors, .. } = &mut *state;
            if let Some(victim) =
                least_recent(if oldest(maps) <= oldest(descriptors) { maps } else { descriptors })
            {
                state.in_transit += 1;
                drop(state);
                return close(&victim);
            }
            drop(state);
            std::thread::yield_now();
        }
    }

    fn open(&self, file: &DataFile) -> Result<Handle> {
        let opened = file.open()?;
        if self.io == Io::Mmap && !file.location.is_url() || self.io == Io::Auto && !opened.is_remote() {
            match opened.map() {
                Ok(map) => return Ok(Handle::Map(map)),
                Err(cause) if self.io == Io::Mmap => {
                    return Err(Error::unusable(
                        &opened,
                        format!("cannot be mapped: {cause}; set io = \"auto\""),
                    ));
                }
                Err(cause) => tracing::debug!(path = %opened, %cause, "reading a file that cannot be mapped"),
            }
        }
        Ok(Handle::Descriptor(Box::new(opened)))
    }
}

/// One source's door to the pool. Dropping it closes that source's files.
pub(crate) struct Files {
    pool: Arc<Pool>,
    count: usize,
    id: u64,
}

impl Files {
    /// The file's bytes, if it is mapped and the pool is roomy. Takes no lock and writes nothing.
    #[inline]
    pub fn mapped<'a>(&'a self, file: &'a DataFile, lease: &'a Lease) -> Option<&'a [u8]> {
        let base = file.base.load(Acquire);
        if base.is_null() || lease.id() != self.pool.lease.load(Acquire) {
            return None;
        }
        // SAFETY: `base` starts a map of `size` bytes. The pool was still roomy after `base` was loaded,
        // so the map was made in the roomy time. Such a map is closed only by dropping the `Files` of the
        // one source that reads `file`, or the last lease, and the result borrows from both.
        Some(unsafe { std::slice::from_raw_parts(base, file.size as usize) })
    }

    /// Takes this pool's lease, or gives up one that has run out.
    pub fn renew(&self, lease: &mut Lease) {
        match self.pool.lease.load(Acquire) {
            CROWDED => lease.0 = None,
            current if current != lease.id() => {
                let renewed = self.pool.state.lock().lease.0.clone();
                lease.0 = renewed;
            }
            _ => {}
        }
    }

    /// The open file. Drop it soon, and before pinning another: it counts against the bound.
    pub fn pin(&self, file: &Arc<DataFile>) -> Result<Arc<Handle>> {
        let pool = &*self.pool;
        let mut slot = file.handle.lock();
        if let Some(handle) = &*slot {
            file.used.store(pool.clock.load(Relaxed), Relaxed);
            return Ok(handle.clone());
        }
        pool.reserve();
        let opened = pool.open(file);
        let mut state = pool.state.lock();
        state.in_transit -= 1;
        let handle = slot.insert(Arc::new(opened?)).clone();
        let now = pool.clock.fetch_add(2, Relaxed) + 1;
        file.used.store(now, Relaxed);
        let (queue, surplus) = match &*handle {
            Handle::Map(map) => {
                file.base.store(map.bytes().as_ptr().cast_mut(), Release);
                (&mut state.maps, None)
            }
            Handle::Descriptor(_) => {
                let queue = &mut state.descriptors;
                let surplus = if queue.len() >= pool.max_descriptors { least_recent(queue) } else { None };
                (queue, surplus)
            }
        };
        queue.insert((now, Arc::as_ptr(file).addr()), (file.clone(), self.id));
        drop((state, slot));
        if let Some(surplus) = surplus {
            surplus.take();
        }
        Ok(handle)
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.registered -= self.count;
        let State { maps, descriptors, .. } = &mut *state;
        let mine = |_: &(u64, usize), entry: &mut (Arc<DataFile>, u64)| entry.1 == self.id;
        let files: Vec<_> = maps.extract_if(.., mine).chain(descriptors.extract_if(.., mine)).collect();
        drop(state);
        for (_, (file, _)) in files {
            file.take();
        }
    }
}
