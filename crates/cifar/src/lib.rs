//! CIFAR-10 batches, filled ahead on tokenfeed's [workers](tokenfeed::pool).
//!
//! The image at a position of the run, and its crop and flip, depend on the seed and that position alone.
//! So a [`Checkpoint`] resumes exactly, whatever the workers, ranks and batch size.
//!
//! ```no_run
//! use tokenfeed_cifar::{Dataset, Loader, Options, Split};
//!
//! let data = Dataset::open("data/cifar-10-batches-bin", Split::Train)?;
//! let options = Options::training(128);
//! let batch = Loader::open(&data, &options)?.next().unwrap()?;
//! assert_eq!(batch.images().dim(), (128, 3, 32, 32));
//!
//! let rest = Loader::resume(&data, &options, &batch.checkpoint())?;
//! # Ok::<(), tokenfeed_cifar::Error>(())
//! ```

mod checkpoint;
mod dataset;
mod error;
mod image;
mod loader;
mod options;

pub use checkpoint::Checkpoint;
pub use dataset::{Dataset, Split};
pub use error::{Error, Result};
pub use image::{DEVIATION, MEAN};
pub use loader::{Batch, Loader};
pub use options::Options;
pub use tokenfeed::ndarray;
