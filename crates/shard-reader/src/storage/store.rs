//! What the sources of one loader share.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::{ArrayWriter, Cache, CachedArray, EntryName, OpenFiles};
use crate::os::{self, CacheFolder};
use crate::remote::Remote;
use crate::types::{Error, Io, Redacted, Result, Warnings};

/// How a [`Store`] reads files and where it caches.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct StoreOptions {
    /// Whether to map files or read them.
    pub io: Io,
    /// The most maps and descriptors to keep open. Default: the system's limit on maps. Whatever it is, half of that
    /// limit, and half of the limit on descriptors, stay free for other uses. Past the bound, the shards that are
    /// mapped stay so, and the others are read with system calls.
    pub max_open_shards: Option<usize>,
    /// The local folder for decoded shards and indexes: by default `tokenfeed` in `$XDG_CACHE_HOME` or
    /// `~/.cache`. A leading `~` means the home folder.
    pub cache_dir: Option<PathBuf>,
    /// The most bytes of remote files to keep in the cache: by default 8 GiB, or half the free space if
    /// that is less. Decoded shards and indexes do not count.
    pub cache_size: Option<u64>,
    /// The most bytes of decoded shards to keep in the cache: by default all of them. One that has been evicted is
    /// decoded again when it is next read. Indexes do not count.
    pub decoded_cache_size: Option<u64>,
}

impl fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreOptions")
            .field("io", &self.io)
            .field("max_open_shards", &self.max_open_shards)
            .field("cache_dir", &Redacted(&self.cache_dir))
            .field("cache_size", &self.cache_size)
            .field("decoded_cache_size", &self.decoded_cache_size)
            .finish()
    }
}

/// The bounded set of open maps and files, and the cache. Cloning is cheap, and shares both.
#[derive(Clone)]
pub struct Store {
    pub(crate) open_files: Arc<OpenFiles>,
    pub(crate) cache: Arc<Cache>,
    pub(crate) remote: Arc<Remote>,
    /// Those of all its sources.
    #[doc(hidden)]
    pub warnings: Warnings,
}

impl Store {
    /// Touches no disk: the cache folder is made on first need.
    pub fn new(options: &StoreOptions) -> Result<Self> {
        // Room for all the maps that the process may hold, and for as many descriptors.
        let max_open = options.max_open_shards.unwrap_or(2 * os::map_limit());
        if max_open == 0 {
            return Err(Error::setting(
                "max_open_shards",
                "is 0, so nothing could be read; set it to 1 or more",
            ));
        }
        let warnings = Warnings::default();
        let folder = CacheFolder::new(options.cache_dir.as_deref())?;
        let cache = Cache::new(folder.clone(), options.decoded_cache_size, warnings.clone());
        let remote = Arc::new(Remote::new(folder, options.cache_size, warnings.clone()));
        Ok(Self {
            open_files: Arc::new(OpenFiles::new(options.io, max_open)),
            cache: Arc::new(cache),
            remote,
            warnings,
        })
    }

    /// How many threads to use for opening and scanning shards, each with a descriptor of its own. Such work
    /// mostly waits, so there may be more of them than cores.
    pub(crate) fn threads(&self) -> usize {
        self.open_files.max_open().min(os::descriptor_limit() / 16).clamp(1, 16)
    }

    /// How many maps and descriptors are open now.
    pub fn open_shards(&self) -> usize {
        self.open_files.open_count()
    }

    /// The array that `build` writes, mapped from the entry `name` of the cache. If that is absent, damaged or not
    /// `is_sound`, one process builds it, and the others wait.
    ///
    /// The array is built in memory if it has no name, or if no `cache_dir` was given and the default one cannot be
    /// used. In that case `build` may be called twice.
    #[doc(hidden)]
    pub fn cached_array(
        &self,
        name: Option<&EntryName>,
        is_sound: impl Fn(&CachedArray) -> bool,
        build: impl FnMut(&mut ArrayWriter<'_>) -> Result<()>,
    ) -> Result<CachedArray> {
        self.cache.array(name, is_sound, build)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("open_shards", &self.open_shards()).finish_non_exhaustive()
    }
}
