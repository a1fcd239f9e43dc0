//! Which rows of each epoch a loader delivers.
//!
//! To train on `n` devices, burn cuts `0..num_items` into `n` ranges of equal length, of which the last also takes the
//! remainder, and asks for a slice of each. If those were ranges of rows, the devices would train on different parts of the
//! epoch at one time, and mix its phases. So such a slice takes every `n`-th step instead, as a rank does.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most devices that a slice is taken to be for, if it was not cut together with the others.
const MAX_DEVICES: usize = 1024;

/// Every `devices`-th step of an epoch, from step number `device` on, and of the rows of those steps only `rows`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Share {
    pub device: u64,
    pub devices: u64,
    pub rows: Range<u64>,
}

impl Share {
    pub const WHOLE: Self = Self { device: 0, devices: 1, rows: 0..u64::MAX };

    pub fn has_whole_steps(&self) -> bool {
        self.rows == Self::WHOLE.rows
    }

    /// How many rows it has among the first `rows` of an epoch.
    pub fn count_among(&self, rows: u64, batch_size: u64) -> u64 {
        let (steps, rest) = (rows / batch_size, rows % batch_size);
        let in_own_steps = steps.saturating_sub(self.device).div_ceil(self.devices) * batch_size
            + if steps % self.devices == self.device { rest } else { 0 };
        in_own_steps.clamp(self.rows.start, self.rows.end) - self.rows.start
    }

    /// Where its row `number` lies in the epoch.
    pub fn row_in_epoch(&self, number: u64, batch_size: u64) -> u64 {
        let row = self.rows.start + number;
        (row / batch_size * self.devices + self.device) * batch_size + row % batch_size
    }

    /// Its rows with the numbers `items`.
    pub fn part(&self, items: Range<usize>) -> Self {
        let row = |item: usize| self.rows.start.saturating_add(item as u64).min(self.rows.end);
        Self { rows: row(items.start)..row(items.end.max(items.start)), ..self.clone() }
    }
}

/// The arguments of one call of `slice` on a whole loader.
#[derive(Clone, Debug)]
pub(crate) struct Slice {
    items: Range<usize>,
    num_items: usize,
    /// Its place in a series of calls, of which each starts where the one before ended.
    number: usize,
    /// How many calls that series has had so far.
    series_len: Arc<AtomicUsize>,
}

impl Slice {
    pub fn new(items: Range<usize>, num_items: usize, previous: Option<&Self>) -> Self {
        let previous =
            previous.filter(|previous| previous.items.end == items.start && items.start < num_items);
        let series_len = previous.map(|previous| Arc::clone(&previous.series_len)).unwrap_or_default();
        Self { items, num_items, number: series_len.fetch_add(1, Relaxed), series_len }
    }

    /// Call it only when the slice is used, since its series may not be complete before. In a short epoch the range alone
    /// does not tell how many devices there are.
    pub fn share(&self) -> Share {
        let is_of = |&(device, devices): &(usize, usize)| {
            let len = self.num_items / devices;
            let end = if device + 1 == devices { self.num_items } else { (device + 1) * len };
            device < devices && self.items == (device * len..end)
        };
        let by_range = (2..=self.num_items.min(MAX_DEVICES))
            .map(|devices| (self.items.start / (self.num_items / devices), devices));
        match [(self.number, self.series_len.load(Relaxed))].into_iter().chain(by_range).find(is_of) {
            Some((device, devices)) => {
                Share { device: device as u64, devices: devices as u64, ..Share::WHOLE }
            }
            None => Share::WHOLE.part(self.items.clone()),
        }
    }
}
