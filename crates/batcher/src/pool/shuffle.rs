//! The `global` order, for data that is not tokens.

use crate::Result;
use crate::limits::{MAX_POSITION, within};
use crate::order::permutation::Key;
use crate::order::{Epoch, Scheme, Sequence};

/// An endless order of `0..len`: every `len` positions hold each item once, shuffled anew.
///
/// It is the `global` order of a lone source with the same seed, and as permanent. Keep one for each
/// worker, since it remembers the current epoch's keys.
#[derive(Debug)]
pub struct Shuffle {
    sequence: Sequence,
    epoch: Option<Epoch>,
}

impl Shuffle {
    /// The order of `len` items under `seed`. Fails if there are none.
    pub fn new(len: u64, seed: u64) -> Result<Self> {
        within("the number of items to shuffle", Some(len), 1, MAX_POSITION)?;
        Ok(Self { sequence: Sequence::new(Scheme::Global, Key::new(seed, "data"), &[0, len]), epoch: None })
    }

    /// The item at `position`, which is taken modulo 2^62.
    pub fn at(&mut self, position: u64) -> u64 {
        let position = position % MAX_POSITION;
        self.sequence.epoch_at(position, &mut self.epoch).sample(position)
    }
}

impl Clone for Shuffle {
    fn clone(&self) -> Self {
        Self { sequence: self.sequence.clone(), epoch: None }
    }
}
