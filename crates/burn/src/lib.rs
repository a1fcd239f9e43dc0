//! tokenfeed for [burn]: a stream behind its [`DataLoader`](burn::data::dataloader::DataLoader) trait.
//!
//! ```
//! use burn::data::dataloader::DataLoader;
//! use burn::prelude::*;
//! use tokenfeed::{Config, Stream};
//! use tokenfeed_burn::TokenLoader;
//!
//! let tokens: Vec<u16> = (0..100).collect();
//! let config = Config::builder().path(tokens).seq_len(8).batch_size(4).build();
//! let device = Device::flex();
//! let loader = TokenLoader::training(Stream::open(&config)?, 10, &device)?;
//! for batch in loader.iter() {
//!     let batch = batch?;
//!     let logits = Tensor::zeros([4, 8, 100], &device); // model.forward(batch.ids.clone())
//!     let loss: f32 = batch.loss(logits).into_scalar();
//!     assert!((loss - 100f32.ln()).abs() < 1e-4);
//! }
//! # Ok::<(), tokenfeed::BoxError>(())
//! ```
//!
//! The cargo feature `train` adds what burn's `SupervisedTraining` needs: `LoaderCheckpointer`, `TokenOutput` and
//! `TargetMetric`.

mod batch;
#[cfg(feature = "train")]
mod checkpointer;
mod epoch;
mod loader;
#[cfg(feature = "train")]
mod metrics;
mod schedule;
mod share;

pub use batch::TokenBatch;
#[cfg(feature = "train")]
pub use checkpointer::LoaderCheckpointer;
pub use loader::TokenLoader;
#[cfg(feature = "train")]
pub use metrics::{TargetMetric, TokenOutput};
