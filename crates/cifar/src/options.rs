//! The settings of a CIFAR-10 loader.

use crate::image::SIDE;
use crate::{Error, Result};

/// A batch of this size takes 768 MiB.
const MAX_BATCH_SIZE: usize = 1 << 16;
const MAX_WORLD_SIZE: usize = 1 << 20;

/// Start from [`training`](Self::training) or [`evaluation`](Self::evaluation), then set any field.
///
/// The first five fields shape the stream, and a resume refuses a change to them. The others are free to
/// change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The seed of the order, the crops and the flips.
    pub seed: u64,
    /// Shuffles the images anew in each epoch.
    pub shuffle: bool,
    /// Mirrors half of the images from left to right.
    pub flip: bool,
    /// Black pixels added on each side before a random 32 × 32 crop, up to 32. 0 turns cropping off.
    pub crop_padding: usize,
    /// Applies [`MEAN`](crate::MEAN) and [`DEVIATION`](crate::DEVIATION). Without it, values are 0 to 1.
    pub normalize: bool,
    /// Images in a batch, per rank.
    pub batch_size: usize,
    /// Passes over the images, counted over all resumes; `None` is endless. A batch may span two epochs.
    pub epochs: Option<u64>,
    /// Leaves out a last step that is not full. Otherwise its batches are short, and on later ranks empty.
    pub drop_last: bool,
    /// Which data-parallel replica this is, from 0.
    pub rank: usize,
    /// How many data-parallel replicas there are.
    pub world_size: usize,
    /// Threads that fill batches; 0 fills on the calling thread.
    pub workers: usize,
    /// Batches that each worker keeps ready.
    pub prefetch: usize,
}

impl Options {
    /// Endless, shuffled, flipped, cropped with a padding of 4, and normalised.
    pub fn training(batch_size: usize) -> Self {
        let plain = Self::evaluation(batch_size);
        Self { shuffle: true, flip: true, crop_padding: 4, epochs: None, drop_last: true, ..plain }
    }

    /// Every image once, in file order, normalised.
    pub fn evaluation(batch_size: usize) -> Self {
        Self {
            seed: 0,
            shuffle: false,
            flip: false,
            crop_padding: 0,
            normalize: true,
            batch_size,
            epochs: Some(1),
            drop_last: false,
            rank: 0,
            world_size: 1,
            workers: 2,
            prefetch: 2,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (setting, value, least, most) in [
            ("batch_size", self.batch_size, 1, MAX_BATCH_SIZE),
            ("crop_padding", self.crop_padding, 0, SIDE),
            ("world_size", self.world_size, 1, MAX_WORLD_SIZE),
            ("rank", self.rank, 0, self.world_size.saturating_sub(1)),
        ] {
            if !(least..=most).contains(&value) {
                let problem = format!("is {value}; set it between {least} and {most}");
                return Err(Error::Setting { setting, problem });
            }
        }
        if self.epochs == Some(0) {
            let problem = "is 0; set it to 1 or more, or to None for an endless run".into();
            return Err(Error::Setting { setting: "epochs", problem });
        }
        Ok(())
    }
}
