//! The source of all randomness in the stream.
//!
//! Saved checkpoints rely on every constant here.

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use xxhash_rust::xxh3::xxh3_64;

/// The run's seed together with a source's name, so that each source is shuffled independently.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    seed: u64,
    name_hash: u64,
}

/// What random numbers are used for. Each purpose gets numbers that are independent of the others'.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Samples,
    Shards,
    Blocks,
    Mixture,
    /// The mixture that a ramp starts from.
    Ramp,
    /// The shuffle within the window of the `block` order that starts at this index of the epoch's list.
    Window(u64),
}

impl Key {
    pub fn new(seed: u64, name: &str) -> Self {
        Self { seed, name_hash: xxh3_64(name.as_bytes()) }
    }

    /// A generator of random numbers for one epoch and purpose.
    ///
    /// It gives only ChaCha's raw output, because `rand` may change its shuffles and ranges between versions.
    pub fn random(self, epoch: u64, purpose: Purpose) -> impl FnMut() -> u64 {
        let purpose = match purpose {
            Purpose::Samples => 0,
            Purpose::Shards => 1,
            Purpose::Blocks => 2,
            Purpose::Mixture => 3,
            Purpose::Ramp => 4,
            Purpose::Window(first_index) => (1 << 63) + first_index,
        };
        let seed = [self.seed, self.name_hash, epoch, purpose].map(u64::to_le_bytes);
        let mut rng = ChaCha8Rng::from_seed(bytemuck::cast(seed));
        move || rng.next_u64()
    }
}

/// A fast hash of `value` under `key`. Its high bits are mixed best, so callers use those.
#[inline(always)]
pub(crate) fn stir(value: u64, key: u64) -> u64 {
    let x = value.wrapping_add(key).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (x ^ (x >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}
