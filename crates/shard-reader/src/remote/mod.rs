//! Objects in buckets, on web servers and on the Hugging Face hub, read like files.
//!
//! A [`Bucket`] is one source's view of a bucket or web server: what lies where, and which version of each
//! object the source reads. Reads and read-ahead become ranged requests in the `queue`. A few background
//! threads send them (`request`) and retry them (`retry`). What arrives goes into the `page_cache`, a file of
//! fixed size that the processes of a machine share.
//!
//! Callers only ever wait on a condition variable, so they can be cancelled, and may run inside another async
//! runtime. Everything that the background threads lock is kept [`PerProcess`], so a forked child starts anew.
//! The one exception is the store's list of `warnings`.

mod address;
mod bucket;
mod client;
mod credentials;
mod hub;
mod object;
mod page_cache;
mod process;
mod queue;
mod repository;
mod request;
mod response;
mod retry;
mod spelling;
mod wait;
mod warnings;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pub(crate) use bucket::Bucket;
pub(crate) use object::RemoteFile;

use self::address::Address;
use self::client::{Clients, Failure};
use self::page_cache::PageCache;
use self::process::PerProcess;
use self::queue::Queue;
use self::warnings::RemoteWarnings;
use crate::os::CacheFolder;
use crate::types::{Result, Warnings};

/// This module uses the standard library's locks. `parking_lot` keeps one table for the whole process, which
/// a fork could leave locked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the sources of a `Store` share. Nothing is started before one of them names a URL.
pub(crate) struct Remote {
    cache_folder: CacheFolder,
    cache_size: Option<u64>,
    page_cache: OnceLock<Arc<PageCache>>,
    engine: PerProcess<Result<Engine, Failure>>,
    warnings: Arc<RemoteWarnings>,
}

impl Remote {
    pub fn new(cache_folder: CacheFolder, cache_size: Option<u64>, warnings: Warnings) -> Self {
        let warnings = Arc::new(RemoteWarnings::new(warnings));
        Self { cache_folder, cache_size, page_cache: OnceLock::new(), engine: PerProcess::new(), warnings }
    }

    fn page_cache(&self) -> Result<Arc<PageCache>> {
        if let Some(page_cache) = self.page_cache.get() {
            return Ok(page_cache.clone());
        }
        let folder = &self.cache_folder;
        let page_cache = PageCache::open(folder, self.cache_size, self.warnings.clone())
            .map_err(|cause| folder.error(cause))?;
        Ok(self.page_cache.get_or_init(|| Arc::new(page_cache)).clone())
    }

    fn engine(&self, page_cache: &Arc<PageCache>) -> Result<&Engine, Failure> {
        let start = || Engine::start(page_cache.clone(), &self.warnings);
        self.engine.get_or_init(start).as_ref().map_err(Failure::clone)
    }
}

/// One process's threads and connections. No task holds it, so it stops with the last source.
struct Engine {
    queue: Arc<Queue>,
    clients: Clients,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Engine {
    fn start(page_cache: Arc<PageCache>, warnings: &Arc<RemoteWarnings>) -> Result<Self, Failure> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .max_blocking_threads(8)
            .thread_name("tokenfeed-fetch")
            .enable_all()
            .build()
            .map_err(|cause| Failure::Other(format!("cannot start the threads that fetch it: {cause}")))?;
        let queue = Arc::new(Queue::new(runtime.handle().clone(), page_cache, warnings.clone()));
        Ok(Self { queue, clients: Clients::new(warnings.clone()), runtime: Some(runtime) })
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

/// The buckets and web servers that one source reads from.
#[derive(Default)]
pub(crate) struct Buckets(Mutex<HashMap<Address, Arc<Bucket>>>);

impl Buckets {
    /// The bucket that `url` lies on, and the path inside it, which starts with a slash.
    pub fn find(&self, url: &str, remote: &Arc<Remote>) -> Result<(Arc<Bucket>, PathBuf)> {
        let (address, path) = Address::parse(url)?;
        let page_cache = remote.page_cache()?;
        let new = |address: &Address| Arc::new(Bucket::new(address.clone(), remote.clone(), page_cache));
        Ok((lock(&self.0).entry(address).or_insert_with_key(new).clone(), path.into()))
    }
}
