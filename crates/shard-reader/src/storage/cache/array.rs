//! The arrays that indexes are made of. They are written as a stream and then mapped, so they need not fit in memory.

use std::io::Write;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, fs};

use super::entry::{CacheWriter, Entry};
use super::{Cache, EntryName};
use crate::os::{self, Mapping};
use crate::storage::OpenFile;
use crate::types::{Error, Result};

/// An array of `u64`, in memory or mapped from the cache. Cloning shares it.
#[derive(Clone)]
pub struct CachedArray(Arc<Held>);

struct Held {
    values: Values,
    /// The entry that they come from, if any.
    path: Option<PathBuf>,
}

enum Values {
    Memory(Vec<u64>),
    /// With the array's length in bytes, since the entry's trailer follows it.
    Mapped(Mapping, usize),
}

/// Takes the values of a new array, in order.
pub struct ArrayWriter<'a>(Destination<'a>);

enum Destination<'a> {
    Memory(&'a mut Vec<u64>),
    Entry(&'a mut CacheWriter, &'a Cache),
}

impl ArrayWriter<'_> {
    /// Appends `values`.
    pub fn write(&mut self, values: &[u64]) -> Result<()> {
        match &mut self.0 {
            Destination::Memory(all) => {
                let problem = "an index does not fit in memory; set it to a writable folder with free space";
                all.try_reserve(values.len()).map_err(|_| Error::setting("cache_dir", problem))?;
                all.extend_from_slice(values);
                Ok(())
            }
            Destination::Entry(out, cache) => {
                out.write_all(bytemuck::cast_slice(values)).map_err(|cause| cache.error(cause))
            }
        }
    }
}

impl Cache {
    /// See [`Store::cached_array`](crate::Store::cached_array).
    pub fn array(
        &self,
        name: Option<&EntryName>,
        is_sound: impl Fn(&CachedArray) -> bool,
        mut build: impl FnMut(&mut ArrayWriter<'_>) -> Result<()>,
    ) -> Result<CachedArray> {
        if let Some(name) = name {
            let parse = |entry: Entry| Ok(Some(CachedArray::load(&entry.file)?).filter(&is_sound));
            match self.entry(name, parse, |out| build(&mut ArrayWriter(Destination::Entry(out, self)))) {
                Err(error @ Error::Cache { .. }) if self.folder.is_default() => {
                    self.warnings.give_once("cache-unusable", format!("keeping an index in memory: {error}"));
                }
                other => return other,
            }
        }
        let mut values = Vec::new();
        build(&mut ArrayWriter(Destination::Memory(&mut values)))?;
        Ok(values.into())
    }
}

impl CachedArray {
    fn load(entry: &OpenFile) -> Result<Self> {
        let len = entry.size() as usize / 8;
        let values = match os::has_room_for_a_map().then(|| entry.map().ok()).flatten() {
            Some(map) => Values::Mapped(map, 8 * len),
            None => {
                let mut values = Vec::new();
                values.try_reserve_exact(len).map_err(|_| {
                    let problem = format!(
                        "this index of {} bytes can be neither mapped nor read into memory; raise the limit on the \
                         address space (ulimit -v), which a map counts toward though it takes no memory",
                        entry.size()
                    );
                    Error::unusable(entry, problem)
                })?;
                values.resize(len, 0);
                entry.read_at(0, bytemuck::cast_slice_mut(&mut values))?;
                Values::Memory(values)
            }
        };
        Ok(Self(Arc::new(Held { values, path: Some(entry.stored_at().path()) })))
    }

    /// Takes these values out of the process's resident memory, after a scan has passed them. They can still be read.
    pub fn release(&self, range: Range<usize>) {
        if let Values::Mapped(map, _) = &self.0.values {
            map.release(8 * range.start..8 * range.end);
        }
    }

    /// Removes an array that turned out to be damaged from the cache, and gives the error to report.
    pub fn discard(&self) -> Error {
        let Some(path) = &self.0.path else {
            return Error::unusable("memory", "an index is damaged; check the machine");
        };
        // Another thread or process may have been quicker.
        let _ = fs::remove_file(path);
        let problem = "this entry of the cache is damaged, and has been removed; start or resume again, which builds it \
                       anew, and if that recurs, check the disk or move cache_dir";
        Error::unusable(path.display(), problem)
    }
}

impl Deref for CachedArray {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        match &self.0.values {
            Values::Memory(values) => values,
            Values::Mapped(map, len) => bytemuck::cast_slice(&map.bytes()[..*len]),
        }
    }
}

impl From<Vec<u64>> for CachedArray {
    fn from(values: Vec<u64>) -> Self {
        Self(Arc::new(Held { values: Values::Memory(values), path: None }))
    }
}

impl fmt::Debug for CachedArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedArray").field("len", &self.len()).finish()
    }
}
