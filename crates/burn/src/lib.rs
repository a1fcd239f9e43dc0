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

mod batch;
mod epoch;
mod loader;

pub use batch::TokenBatch;
pub use loader::TokenLoader;
