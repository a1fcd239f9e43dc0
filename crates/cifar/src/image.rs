//! Turns stored pixels into a model's input: pad with black, crop, flip, then normalise.
//!
//! Saved checkpoints rely on the random choices made here. Changing them is a format change.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Options;

pub(crate) const SIDE: usize = 32;
pub(crate) const PIXELS: usize = 3 * SIDE * SIDE;

/// What normalising subtracts from red, green and blue, once they are scaled to 0..=1.
pub const MEAN: [f32; 3] = [0.4914, 0.4822, 0.4465];
/// What normalising then divides them by.
pub const DEVIATION: [f32; 3] = [0.2023, 0.1994, 0.2010];

pub(crate) struct Augmenter {
    seed: u64,
    flip: bool,
    padding: usize,
    /// For each channel, `(scale, offset)` from a stored byte to its value.
    levels: [(f32, f32); 3],
}

impl Augmenter {
    pub fn new(options: &Options) -> Self {
        let levels = std::array::from_fn(|channel| {
            let (mean, deviation) =
                if options.normalize { (MEAN[channel], DEVIATION[channel]) } else { (0.0, 1.0) };
            (1.0 / (255.0 * deviation), -mean / deviation)
        });
        Self { seed: options.seed, flip: options.flip, padding: options.crop_padding, levels }
    }

    /// Overwrites `out` with `pixels` as they are shown at `position` of the run.
    pub fn render(&self, position: u64, pixels: &[u8], out: &mut [f32]) {
        // Each choice has its own bits of the hash, so that turning one off leaves the others as they were.
        let bits = xxh3_64_with_seed(&position.to_le_bytes(), self.seed);
        // Scales the low 24 bits to `0..=2 × padding`.
        let crop_offset = |bits: u64| (((bits & 0xff_ffff) * (2 * self.padding as u64 + 1)) >> 24) as usize;
        let top = crop_offset(bits);
        let left = crop_offset(bits >> 24);
        let is_flipped = self.flip && bits >> 63 == 1;

        let (stored, _) = pixels.as_chunks::<SIDE>();
        for (index, out) in out.as_chunks_mut::<SIDE>().0.iter_mut().enumerate() {
            let (channel, y) = (index / SIDE, index % SIDE);
            let mut padded = [0; 3 * SIDE];
            if let Some(y) = (y + top).checked_sub(self.padding).filter(|&y| y < SIDE) {
                padded[self.padding..][..SIDE].copy_from_slice(&stored[channel * SIDE + y]);
            }
            let row = &mut padded[left..][..SIDE];
            if is_flipped {
                row.reverse();
            }
            let (scale, offset) = self.levels[channel];
            for (out, &byte) in out.iter_mut().zip(&*row) {
                *out = f32::from(byte) * scale + offset;
            }
        }
    }
}
