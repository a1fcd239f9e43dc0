//! The arrays that indexes are made of.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::OpenFile;
use crate::os::Mapping;
use crate::types::Result;

/// Once the process has this many arrays mapped, more are read into memory, so that maps never run out.
const MAX_MAPS: usize = 16384;

static MAPS: AtomicUsize = AtomicUsize::new(0);

/// An array of `u64`, in memory or mapped from the cache. Cloning shares it.
#[derive(Clone)]
pub struct CachedArray(Arc<Held>);

enum Held {
    Memory(Vec<u64>),
    /// With the array's length in bytes, since the entry's trailer follows it.
    Mapped(Mapping, usize),
}

impl CachedArray {
    pub(super) fn load(entry: &OpenFile) -> Result<Self> {
        if MAPS.load(Relaxed) < MAX_MAPS
            && let Ok(map) = entry.map()
        {
            MAPS.fetch_add(1, Relaxed);
            return Ok(Self(Arc::new(Held::Mapped(map, entry.size() as usize / 8 * 8))));
        }
        let mut values = vec![0u64; entry.size() as usize / 8];
        entry.read_at(0, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values.into())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Self::Mapped(..) = self {
            MAPS.fetch_sub(1, Relaxed);
        }
    }
}

impl Deref for CachedArray {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        match &*self.0 {
            Held::Memory(values) => values,
            Held::Mapped(map, len) => bytemuck::cast_slice(&map.bytes()[..*len]),
        }
    }
}

impl From<Vec<u64>> for CachedArray {
    fn from(values: Vec<u64>) -> Self {
        Self(Arc::new(Held::Memory(values)))
    }
}

impl fmt::Debug for CachedArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedArray").field("len", &self.len()).finish()
    }
}
