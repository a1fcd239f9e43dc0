//! The buffers that one reading thread reuses, so that reading allocates nothing.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// One thread's reusable buffers.
#[derive(Default)]
pub struct Scratch {
    /// Holds tokens that cannot be lent from where they lie.
    pub(super) buffer: Vec<i64>,
    pub(super) cancel: Option<Arc<AtomicBool>>,
    pub(crate) mask_values: Vec<i64>,
    pub(crate) mask_ids: Vec<i64>,
}

impl Scratch {
    /// Buffers whose reads give up with an error, rather than wait, once `cancel` is set.
    pub fn with_cancel(cancel: Arc<AtomicBool>) -> Self {
        Self { cancel: Some(cancel), ..Self::default() }
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").finish_non_exhaustive()
    }
}

/// The first `size` bytes of `buffer`, which grows to hold them.
pub(super) fn as_bytes(buffer: &mut Vec<i64>, size: usize) -> &mut [u8] {
    if buffer.len() * 8 < size {
        buffer.resize(size.div_ceil(8), 0);
    }
    &mut bytemuck::cast_slice_mut(buffer)[..size]
}
