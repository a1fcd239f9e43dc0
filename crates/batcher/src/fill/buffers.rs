//! The memory of one batch.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::run::Run;
use crate::{Element, Extra};

/// In `sources`, a row of padding.
pub(crate) const NO_SOURCE: u32 = u32::MAX;

/// A slice that starts on a cache line, so that no vector store straddles two.
#[derive(Debug)]
pub(crate) struct Aligned<T> {
    memory: Vec<T>,
    start: usize,
}

impl<T: Copy + Default> Aligned<T> {
    fn new(len: usize) -> Self {
        let mut memory = vec![T::default(); len + 64 / size_of::<T>()];
        let start = memory.as_ptr().addr().wrapping_neg() % 64 / size_of::<T>();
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

/// The extras that depend on where documents start.
#[derive(Debug, Default)]
pub(crate) struct Segments<T> {
    pub position_ids: Option<Aligned<T>>,
    pub segment_ids: Option<Aligned<T>>,
    pub cu_seqlens: Option<Vec<i32>>,
    pub max_seqlen: usize,
}

#[derive(Debug)]
pub(crate) struct Buffers<T> {
    pub ids: Aligned<T>,
    pub targets: Aligned<T>,
    /// Each row's track.
    pub sources: Vec<u32>,
    pub segments: Segments<T>,
    pub loss_mask: Option<Aligned<u8>>,
    pub labels: Option<Aligned<T>>,
    /// Held so that its owner can count the buffers alive.
    _census: Arc<()>,
}

impl<T: Element> Buffers<T> {
    pub fn new(run: &Run, rows: usize, census: Arc<()>) -> Self {
        let (len, settings) = (rows * run.seq_len, &run.settings);
        let array = |extra| settings.wants(extra).then(|| Aligned::new(len));
        Self {
            ids: Aligned::new(len),
            targets: Aligned::new(len),
            sources: vec![NO_SOURCE; rows],
            segments: Segments {
                position_ids: array(Extra::PositionIds),
                segment_ids: array(Extra::SegmentIds),
                cu_seqlens: settings.wants(Extra::CuSeqlens).then(Vec::new),
                max_seqlen: 0,
            },
            loss_mask: settings.wants(Extra::LossMask).then(|| Aligned::new(len)),
            labels: array(Extra::Labels),
            _census: census,
        }
    }
}
