//! The `global` order, for data that is not tokens.

use crate::error::Result;
use crate::order::{Epoch, Key, ResolvedOrder, SourceOrder};
use crate::settings::DEFAULT_SOURCE_NAME;
use crate::settings::limits::{MAX_POSITION, check_range};

/// An endless shuffle of the items `0..len`. Each epoch of `len` positions holds every item once, in a new
/// order.
///
/// It equals the `global` order of a single source with the same seed, and like that order it never changes
/// between releases. Give each worker its own clone, because it caches the keys of the current epoch.
#[derive(Debug)]
pub struct Shuffle {
    order: SourceOrder,
    epoch: Option<Epoch>,
}

impl Shuffle {
    /// The order of `len` items under `seed`. Fails if there are none.
    pub fn new(len: u64, seed: u64) -> Result<Self> {
        check_range("the number of items to shuffle", len, 1..=MAX_POSITION)?;
        let key = Key::new(seed, DEFAULT_SOURCE_NAME);
        Ok(Self { order: SourceOrder::new(ResolvedOrder::Global, key, &[0, len]), epoch: None })
    }

    /// The item at `position`, which is taken modulo 2^62.
    pub fn at(&mut self, position: u64) -> u64 {
        let position = position % MAX_POSITION;
        self.order.epoch_at(position, &mut self.epoch).sample(position)
    }
}

impl Clone for Shuffle {
    fn clone(&self) -> Self {
        Self { order: self.order.clone(), epoch: None }
    }
}
