//! Cuts a stream into the epochs and slices that burn asks for.
//!
//! burn counts items, and an item is a row: row `i` of this rank is row `i % batch_size` of step
//! `i / batch_size`. Epochs are counted from the run's first step, so a resume does not move them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use burn::data::dataloader::{DataLoader, DataLoaderIterator};
use burn::tensor::Device;
use tokenfeed::{Error, Result, Stream};

use crate::TokenBatch;
use crate::epoch::Epoch;

/// Low enough that arithmetic on rows cannot overflow.
const MAX_ROWS: u64 = 1 << 62;

/// A [`Stream`] as a burn [`DataLoader`] of [`TokenBatch`]es. Each `iter()` is one of burn's epochs, filled
/// ahead by the config's `workers`.
///
/// A loader made by `to_device` shares this one's progress. One made by `slice` takes those rows of each
/// epoch, and moves on by itself.
#[derive(Debug)]
pub struct TokenLoader {
    pub(crate) stream: Stream<i32>,
    pub(crate) device: Device,
    pub(crate) epoch_rows: u64,
    /// The rows of each epoch that it delivers: all of them, unless `slice` made it.
    pub(crate) slice: Range<u64>,
    /// The row that the next `iter()` starts from. It is `None` for an evaluation, which always starts at 0.
    pub(crate) cursor: Option<Arc<AtomicU64>>,
}

impl TokenLoader {
    /// A loader whose every `iter()` delivers the next `steps_per_epoch` steps of the stream.
    ///
    /// After a resume, or an iterator dropped early, the next `iter()` finishes the epoch under way.
    pub fn training(stream: Stream, steps_per_epoch: u64, device: &Device) -> Result<Self> {
        let batch_size = stream.shape().0 as u64;
        let most = MAX_ROWS / batch_size;
        if !(1..=most).contains(&steps_per_epoch) {
            let problem = format!("is {steps_per_epoch}; set it between 1 and {most}");
            return Err(Error::Setting { setting: "steps_per_epoch".into(), problem });
        }
        let epoch_rows = steps_per_epoch * batch_size;
        let cursor = Some(Arc::new(AtomicU64::new(stream.start_step() * batch_size)));
        Ok(Self { stream: stream.cast()?, device: device.clone(), epoch_rows, slice: 0..epoch_rows, cursor })
    }

    /// A loader whose every `iter()` delivers the whole stream from its start. The stream must have an end.
    pub fn evaluation(stream: Stream, device: &Device) -> Result<Self> {
        let steps = stream.steps().ok_or_else(|| Error::Setting {
            setting: "epochs".into(),
            problem: "is unset, so an evaluation would never end; set split = \"validation\", or epochs = 1 and tail = \"pad\"".into(),
        })?;
        Ok(Self { cursor: None, ..Self::training(stream, steps, device)? })
    }

    /// Starts after the run's first `epochs` epochs, as a learner resumed from the checkpoint of that epoch
    /// needs. It makes no difference to an evaluation.
    #[must_use]
    pub fn skip_epochs(self, epochs: usize) -> Self {
        self.move_to((epochs as u64).saturating_mul(self.epoch_rows).min(MAX_ROWS));
        self
    }

    pub(crate) fn batch_size(&self) -> u64 {
        self.stream.shape().0 as u64
    }

    pub(crate) fn next_row(&self) -> u64 {
        self.cursor.as_ref().map_or(0, |cursor| cursor.load(Ordering::Relaxed))
    }

    pub(crate) fn move_to(&self, row: u64) {
        if let Some(cursor) = &self.cursor {
            cursor.store(row, Ordering::Relaxed);
        }
    }

    fn sharing_progress(&self, device: &Device) -> Self {
        Self {
            stream: self.stream.clone(),
            device: device.clone(),
            epoch_rows: self.epoch_rows,
            slice: self.slice.clone(),
            cursor: self.cursor.clone(),
        }
    }
}

impl DataLoader<TokenBatch> for TokenLoader {
    fn iter<'a>(&'a self) -> Box<dyn DataLoaderIterator<TokenBatch> + 'a> {
        Box::new(Epoch::new(self))
    }

    fn num_items(&self) -> usize {
        (self.slice.end - self.slice.start) as usize
    }

    fn to_device(&self, device: &Device) -> Arc<dyn DataLoader<TokenBatch>> {
        Arc::new(self.sharing_progress(device))
    }

    fn slice(&self, start: usize, end: usize) -> Arc<dyn DataLoader<TokenBatch>> {
        let row = |item: usize| self.slice.start + item.min(self.num_items()) as u64;
        Arc::new(Self {
            slice: row(start)..row(end.max(start)),
            cursor: self.cursor.as_ref().map(|_| Arc::new(AtomicU64::new(self.next_row()))),
            ..self.sharing_progress(&self.device)
        })
    }
}
