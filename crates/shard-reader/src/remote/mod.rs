//! Objects in buckets and on web servers, read like files.
//!
//! An [`Address`](address::Address) names a bucket or a server, and a [`Site`] is one source's view of it:
//! what lies where, and which version of each object the source reads. Reads and advice become ranged
//! requests in the `queue`, which a few background threads send and retry. What arrives goes into the
//! `ring`, a cache file of fixed size that the processes of a node share.
//!
//! Callers only ever wait on a condition variable, so they may be cancelled, and may run inside another
//! async runtime. All that the background threads lock is kept [`PerProcess`], so a forked child starts anew.

mod address;
mod client;
mod object;
mod process;
mod queue;
mod request;
mod ring;
mod site;
mod wait;
mod wire;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pub(crate) use object::RemoteFile;
pub(crate) use site::Site;
pub(crate) use wait::cancelled_by;

use self::address::Address;
use self::client::{Clients, Failure};
use self::process::PerProcess;
use self::queue::Queue;
use self::ring::Ring;
use crate::cache::Cache;
use crate::{Result, Store};

/// The standard locks keep no table for the whole process, which a fork could leave locked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the sources of a [`Store`] share. Nothing is started before one of them names a URL.
pub(crate) struct Remote {
    cache_size: Option<u64>,
    ring: OnceLock<Arc<Ring>>,
    engine: PerProcess<Result<Engine, Failure>>,
}

impl Remote {
    pub fn new(cache_size: Option<u64>) -> Self {
        Self { cache_size, ring: OnceLock::new(), engine: PerProcess::new() }
    }

    fn ring(&self, cache: &Cache) -> Result<Arc<Ring>> {
        if let Some(ring) = self.ring.get() {
            return Ok(ring.clone());
        }
        let ring = Ring::open(cache, self.cache_size).map_err(|cause| cache.error(cause))?;
        Ok(self.ring.get_or_init(|| Arc::new(ring)).clone())
    }

    fn engine(&self, ring: &Arc<Ring>) -> Result<&Engine, Failure> {
        self.engine.get_or_init(|| Engine::start(ring.clone())).as_ref().map_err(Failure::clone)
    }
}

/// One process's threads and connections. No task holds it, so it stops with the last source.
struct Engine {
    queue: Arc<Queue>,
    clients: Clients,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Engine {
    fn start(ring: Arc<Ring>) -> Result<Self, Failure> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .max_blocking_threads(8)
            .thread_name("tokenfeed-fetch")
            .enable_all()
            .build()
            .map_err(|cause| Failure::Other(format!("cannot start the threads that fetch it: {cause}")))?;
        let queue = Arc::new(Queue::new(runtime.handle().clone(), ring));
        Ok(Self { queue, clients: Clients::default(), runtime: Some(runtime) })
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.queue.clear();
        let Some(runtime) = self.runtime.take() else { return };
        // A name lookup cannot be interrupted, and async code may not wait at all.
        if tokio::runtime::Handle::try_current().is_ok() {
            runtime.shutdown_background();
        } else {
            runtime.shutdown_timeout(Duration::from_millis(200));
        }
    }
}

/// The sites of one source.
#[derive(Default)]
pub(crate) struct Sites(Mutex<HashMap<Address, Arc<Site>>>);

impl Sites {
    /// The site that `url` lies on, and the path there, from a leading slash.
    pub fn find(&self, url: &str, store: &Store) -> Result<(Arc<Site>, PathBuf)> {
        let (address, path) = Address::parse(url)?;
        let ring = store.remote.ring(&store.cache)?;
        let new = |address: &Address| Arc::new(Site::new(address.clone(), store.remote.clone(), ring));
        Ok((lock(&self.0).entry(address).or_insert_with_key(new).clone(), path.into()))
    }
}
