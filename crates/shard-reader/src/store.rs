//! What the sources of one loader share.

use std::fmt;
use std::io::Write;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::cache::Cache;
use crate::pool::Pool;
use crate::remote::Remote;
use crate::storage::Opened;
use crate::system::Mapping;
use crate::{Error, Io, Result};

/// An eighth of the maps that Linux allows a process by default.
const DEFAULT_MAX_OPEN: usize = 8192;
/// Cached words past this many maps in the process are read into memory, so that maps never run out.
const MAX_WORD_MAPS: usize = 16384;

static WORD_MAPS: AtomicUsize = AtomicUsize::new(0);

/// How a [`Store`] reads files and where it caches.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StoreOptions {
    /// Whether to map files or read them.
    pub io: Io,
    /// The most maps and descriptors to keep open: 8192 by default. Descriptors also stay within a
    /// quarter of the process's limit.
    pub max_open_shards: Option<usize>,
    /// Where decoded shards and indexes go: by default `tokenfeed` in `$XDG_CACHE_HOME` or `~/.cache`.
    pub cache_dir: Option<PathBuf>,
    /// The most bytes of remote files to keep in the cache: by default 8 GiB, or half the free space if
    /// that is less. Decoded shards and indexes do not count.
    pub cache_size: Option<u64>,
}

/// The bounded set of open maps and files, and the cache. Cloning is cheap, and shares both.
#[derive(Clone)]
pub struct Store {
    pub(crate) pool: Arc<Pool>,
    pub(crate) cache: Arc<Cache>,
    pub(crate) remote: Arc<Remote>,
}

impl Store {
    /// Touches no disk: the cache folder is made on first need.
    pub fn new(options: &StoreOptions) -> Result<Self> {
        let max_open = options.max_open_shards.unwrap_or(DEFAULT_MAX_OPEN);
        if max_open == 0 {
            return Err(Error::setting(
                "max_open_shards",
                "is 0, so nothing could be read; set it to 1 or more",
            ));
        }
        let cache = Cache::new(options.cache_dir.as_deref());
        let remote = Arc::new(Remote::new(options.cache_size));
        Ok(Self { pool: Arc::new(Pool::new(options.io, max_open)), cache: Arc::new(cache), remote })
    }

    /// How many threads may open files outside the pool. Such work mostly waits, so it outnumbers cores.
    pub(crate) fn threads(&self) -> usize {
        self.pool.max_open().min(crate::system::descriptor_limit() / 16).clamp(1, 16)
    }

    /// How many maps and descriptors are open now.
    pub fn open_shards(&self) -> usize {
        self.pool.open_count()
    }

    /// Words that depend on `key` alone. They are mapped from a checksummed file in the cache, which one
    /// process builds under a lock if it is absent, damaged or not `is_sound`. `kind` is part of its name.
    ///
    /// Where no `cache_dir` was given and the default one cannot be used, the words stay in memory.
    #[doc(hidden)]
    pub fn checked_words(
        &self,
        kind: &str,
        key: u128,
        is_sound: impl Fn(&[u64]) -> bool,
        build: impl FnOnce() -> Result<Vec<u64>>,
    ) -> Result<Words> {
        let parse = |entry| Words::load(&entry).ok().filter(|words| is_sound(words));
        let (mut build, mut built) = (Some(build), None);
        let mut words = || build.take().map_or(Ok(Vec::new()), |build| build());
        let entry = self.cache.entry(kind, key, parse, |out| {
            let written = out.write_all(bytemuck::cast_slice(built.insert(words()?)));
            written.map_err(|cause| self.cache.error(cause))
        });
        match entry {
            Err(error @ Error::Cache { .. }) if self.cache.is_default() => {
                tracing::warn!("keeping an index in memory: {error}");
                built.map_or_else(words, Ok).map(Words::from)
            }
            other => other,
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("open_shards", &self.open_shards()).finish_non_exhaustive()
    }
}

/// An array of `u64`, in memory or mapped from the cache. Cloning shares it.
#[derive(Clone)]
pub struct Words(Arc<Held>);

enum Held {
    Memory(Vec<u64>),
    Mapped(Mapping, usize),
}

impl Words {
    fn load(entry: &Opened) -> Result<Self> {
        if WORD_MAPS.load(Relaxed) < MAX_WORD_MAPS
            && let Ok(map) = entry.map()
        {
            WORD_MAPS.fetch_add(1, Relaxed);
            return Ok(Self(Arc::new(Held::Mapped(map, entry.size() as usize / 8 * 8))));
        }
        let mut words = vec![0u64; entry.size() as usize / 8];
        entry.read_at(0, bytemuck::cast_slice_mut(&mut words))?;
        Ok(words.into())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Self::Mapped(..) = self {
            WORD_MAPS.fetch_sub(1, Relaxed);
        }
    }
}

impl Deref for Words {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        match &*self.0 {
            Held::Memory(words) => words,
            Held::Mapped(map, len) => bytemuck::cast_slice(&map.bytes()[..*len]),
        }
    }
}

impl From<Vec<u64>> for Words {
    fn from(words: Vec<u64>) -> Self {
        Self(Arc::new(Held::Memory(words)))
    }
}

impl fmt::Debug for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Words").field("len", &self.len()).finish()
    }
}
