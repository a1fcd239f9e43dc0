//! A stream behind burn's `DataLoader` trait.
//!
//! burn counts items, and an item is a row: row `i` of this rank's run is row `i % batch_size` of step `i / batch_size`.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::data::dataloader::{DataLoader, DataLoaderIterator};
use burn::tensor::Device;
use tokenfeed::{BatchMut, BoxError, Error, Loader, Result, Stream};

use crate::TokenBatch;
use crate::epoch::Epoch;
use crate::schedule::Schedule;
use crate::share::{Share, Slice};

/// Low enough that arithmetic on rows cannot overflow.
const MAX_ROWS: u64 = 1 << 62;

type Transform = dyn Fn(&mut BatchMut<'_, i32>) -> Result<(), BoxError> + Send + Sync;

/// A [`Stream`] as a burn [`DataLoader`] of [`TokenBatch`]es. Each `iter()` is one of burn's epochs, filled
/// ahead by the config's `workers`.
///
/// A loader made by `to_device` shares this one's progress. One made by `slice` moves on by itself. The slices that burn
/// makes for `n` devices each take every `n`-th step, and any other slice takes just the rows that it was asked for.
pub struct TokenLoader {
    schedule: Arc<Mutex<Schedule>>,
    pub(crate) device: Device,
    rows: Rows,
    /// The last slice that was made of it.
    last_slice: Mutex<Option<Slice>>,
    /// The row that the next `iter()` starts from. It is `None` for an evaluation, which always starts at 0.
    cursor: Option<Arc<AtomicU64>>,
    transforms: Vec<Arc<Transform>>,
}

#[derive(Clone)]
enum Rows {
    Share(Share),
    Slice(Slice),
}

impl TokenLoader {
    /// A loader whose every `iter()` delivers the next `steps_per_epoch` steps of the stream, which must be whole updates.
    ///
    /// After a resume, or an iterator dropped early, the next `iter()` finishes the epoch under way.
    pub fn training(stream: Stream, steps_per_epoch: u64, device: &Device) -> Result<Self> {
        let (per_update, first_row) =
            (stream.steps_per_update(), stream.start_step() * stream.shape().0 as u64);
        if !steps_per_epoch.is_multiple_of(per_update) {
            let problem = format!(
                "is {steps_per_epoch}, but by global_batch_size an update takes {per_update} steps, and burn ends one with \
                 each epoch; use a multiple of that"
            );
            return Err(Error::Setting { setting: "steps_per_epoch".into(), problem });
        }
        Ok(Self { cursor: Some(Arc::new(first_row.into())), ..Self::new(stream, steps_per_epoch, device)? })
    }

    /// A loader whose every `iter()` delivers the whole stream from its start. The stream must have an end.
    pub fn evaluation(stream: Stream, device: &Device) -> Result<Self> {
        let steps = stream.steps().ok_or_else(|| Error::Setting {
            setting: "epochs".into(),
            problem: "is unset, so an evaluation would never end; set split = \"validation\", or epochs = 1 and tail = \"pad\"".into(),
        })?;
        Self::new(stream, steps, device)
    }

    fn new(stream: Stream, steps_per_epoch: u64, device: &Device) -> Result<Self> {
        let most = MAX_ROWS / stream.shape().0 as u64;
        if !(1..=most).contains(&steps_per_epoch) {
            let problem = format!("is {steps_per_epoch}; set it between 1 and {most}");
            return Err(Error::Setting { setting: "steps_per_epoch".into(), problem });
        }
        Ok(Self {
            schedule: Arc::new(Schedule::new(stream.cast()?, steps_per_epoch).into()),
            device: device.clone(),
            rows: Rows::Share(Share::WHOLE),
            last_slice: Mutex::default(),
            cursor: None,
            transforms: Vec::new(),
        })
    }

    /// Starts after the run's first `epochs` epochs, which must all have had the same `batch_size`, `world_size` and
    /// `steps_per_epoch`. It makes no difference to an evaluation.
    #[must_use]
    pub fn skip_epochs(self, epochs: usize) -> Self {
        let schedule = self.schedule().clone();
        let steps = (epochs as u64).saturating_mul(schedule.steps_per_epoch).saturating_add(schedule.origin);
        self.move_to(steps.saturating_mul(schedule.batch_size()).min(MAX_ROWS));
        self
    }

    /// Has the workers run `transform` on every batch, as [`Loader::with_transform`] does. Targets are counted afterwards.
    #[must_use]
    pub fn with_transform(
        mut self,
        transform: impl Fn(&mut BatchMut<'_, i32>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.transforms.push(Arc::new(transform));
        self
    }

    pub(crate) fn schedule(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn share(&self) -> Share {
        match &self.rows {
            Rows::Share(share) => share.clone(),
            Rows::Slice(slice) => slice.share(),
        }
    }

    pub(crate) fn is_evaluation(&self) -> bool {
        self.cursor.is_none()
    }

    pub(crate) fn next_row(&self) -> u64 {
        self.cursor.as_ref().map_or(0, |cursor| cursor.load(Ordering::Relaxed))
    }

    pub(crate) fn move_to(&self, row: u64) {
        if let Some(cursor) = &self.cursor {
            cursor.store(row, Ordering::Relaxed);
        }
    }

    pub(crate) fn start_workers(&self, stream: Stream<i32>) -> Result<Loader<i32>> {
        let mut transforms = self.transforms.iter().cloned();
        transforms.try_fold(Loader::from_stream(stream)?, |loader, next| {
            loader.with_transform(move |batch| next(batch))
        })
    }

    pub(crate) fn sharing_progress(&self, device: &Device) -> Self {
        Self {
            schedule: Arc::clone(&self.schedule),
            device: device.clone(),
            rows: self.rows.clone(),
            last_slice: Mutex::default(),
            cursor: self.cursor.clone(),
            transforms: self.transforms.clone(),
        }
    }
}

impl DataLoader<TokenBatch> for TokenLoader {
    fn iter<'a>(&'a self) -> Box<dyn DataLoaderIterator<TokenBatch> + 'a> {
        Box::new(Epoch::new(self))
    }

    /// Its rows in the epoch that the next `iter()` delivers, or finishes.
    fn num_items(&self) -> usize {
        Epoch::new(self).progress().items_total
    }

    fn to_device(&self, device: &Device) -> Arc<dyn DataLoader<TokenBatch>> {
        Arc::new(self.sharing_progress(device))
    }

    fn slice(&self, start: usize, end: usize) -> Arc<dyn DataLoader<TokenBatch>> {
        let rows = match self.share() {
            Share::WHOLE => {
                let mut last = self.last_slice.lock().unwrap_or_else(PoisonError::into_inner);
                let slice = Slice::new(start..end, self.num_items(), last.as_ref());
                Rows::Slice(last.insert(slice).clone())
            }
            share => Rows::Share(share.part(start..end)),
        };
        let cursor = self.cursor.as_ref().map(|_| Arc::new(self.next_row().into()));
        Arc::new(Self { rows, cursor, ..self.sharing_progress(&self.device) })
    }
}

impl fmt::Debug for TokenLoader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenLoader")
            .field("schedule", &*self.schedule())
            .field("share", &self.share())
            .field("next_row", &self.next_row())
            .finish_non_exhaustive()
    }
}
