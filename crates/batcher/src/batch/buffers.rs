//! The memory of one batch. A worker allocates it once, and fills it again for many steps.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use strum::{EnumCount, VariantArray};

use crate::batch::arrays::{ValueType, format};
use crate::element::Element;
use crate::settings::{Extra, ResolvedSettings};

/// In [`Buffers::sources`], marks a row of padding.
pub(crate) const NO_SOURCE: u32 = u32::MAX;
const CACHE_LINE: usize = 64;

#[derive(Debug)]
pub(crate) struct Buffers<T> {
    pub ids: Aligned<T>,
    pub targets: Aligned<T>,
    /// The number of each row's source.
    pub sources: Vec<u32>,
    pub extras: Extras<T>,
    /// Never read. Its reference count tells the loader how many buffers exist.
    _live_buffers: Arc<()>,
}

impl<T: Element> Buffers<T> {
    pub fn new(settings: &ResolvedSettings, live_buffers: Arc<()>) -> Self {
        let (batch_size, seq_len) = settings.batch_shape();
        let mut extras = Extras::none();
        for &extra in &settings.extras {
            let (value_type, shape) = format(extra);
            let len = shape.initial_len((batch_size, seq_len));
            extras.arrays[extra as usize] = Some(match value_type {
                ValueType::Element => Values::Element(Aligned::new(len)),
                ValueType::I32 => Values::I32(vec![0; len]),
                ValueType::U8 => Values::U8(Aligned::new(len)),
            });
            extras.need_boundaries |= extra.needs_boundaries();
        }
        Self {
            ids: Aligned::new(batch_size * seq_len),
            targets: Aligned::new(batch_size * seq_len),
            sources: vec![NO_SOURCE; batch_size],
            extras,
            _live_buffers: live_buffers,
        }
    }
}

/// The extras of one batch.
///
/// Each getter returns `None` if the batch does not have that extra. Use the getter for the type that the
/// table in `arrays.rs` gives it.
#[derive(Debug)]
pub(crate) struct Extras<T> {
    /// Indexed by `Extra as usize`.
    arrays: [Option<Values<T>>; Extra::COUNT],
    /// Whether any of them is computed from document boundaries.
    pub need_boundaries: bool,
    pub max_seqlen: usize,
}

#[derive(Debug)]
pub(super) enum Values<T> {
    Element(Aligned<T>),
    /// A `Vec`, so that a list can grow.
    I32(Vec<i32>),
    U8(Aligned<u8>),
}

impl<T> Extras<T> {
    pub fn none() -> Self {
        Self { arrays: [const { None }; Extra::COUNT], need_boundaries: false, max_seqlen: 0 }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Extra, &Values<T>)> {
        Extra::VARIANTS
            .iter()
            .zip(&self.arrays)
            .filter_map(|(&extra, values)| Some((extra, values.as_ref()?)))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (Extra, &mut Values<T>)> {
        Extra::VARIANTS
            .iter()
            .zip(&mut self.arrays)
            .filter_map(|(&extra, values)| Some((extra, values.as_mut()?)))
    }

    pub(super) fn elements(&self, extra: Extra) -> Option<&[T]> {
        let Some(Values::Element(values)) = &self.arrays[extra as usize] else { return None };
        Some(values)
    }

    pub(super) fn i32s(&self, extra: Extra) -> Option<&[i32]> {
        let Some(Values::I32(values)) = &self.arrays[extra as usize] else { return None };
        Some(values)
    }

    pub(super) fn bytes(&self, extra: Extra) -> Option<&[u8]> {
        let Some(Values::U8(values)) = &self.arrays[extra as usize] else { return None };
        Some(values)
    }

    #[inline(always)]
    pub fn elements_mut(&mut self, extra: Extra) -> Option<&mut [T]> {
        let Some(Values::Element(values)) = &mut self.arrays[extra as usize] else { return None };
        Some(values)
    }

    #[inline(always)]
    pub fn i32s_mut(&mut self, extra: Extra) -> Option<&mut Vec<i32>> {
        let Some(Values::I32(values)) = &mut self.arrays[extra as usize] else { return None };
        Some(values)
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self, extra: Extra) -> Option<&mut [u8]> {
        let Some(Values::U8(values)) = &mut self.arrays[extra as usize] else { return None };
        Some(values)
    }
}

/// A slice that starts on a cache line. A vector store that straddles two lines is much slower.
#[derive(Debug)]
pub(crate) struct Aligned<T> {
    memory: Vec<T>,
    /// The values before this index are unused, and only lead up to the cache line.
    start: usize,
}

impl<T: Copy + Default> Aligned<T> {
    fn new(len: usize) -> Self {
        let mut memory = vec![T::default(); len + CACHE_LINE / size_of::<T>()];
        let address = memory.as_ptr().addr();
        let start = (address.next_multiple_of(CACHE_LINE) - address) / size_of::<T>();
        memory.truncate(start + len);
        Self { memory, start }
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.memory[self.start..]
    }
}

impl<T> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.memory[self.start..]
    }
}
