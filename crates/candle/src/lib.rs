//! tokenfeed for [candle](candle_core): batches as tensors, their loss, and one file for a whole run.
//!
//! ```
//! use candle_core::{DType, Device, Tensor};
//! use tokenfeed::{Config, Loader};
//! use tokenfeed_candle::ToTensors;
//!
//! let tokens: Vec<u16> = (0..100).collect();
//! let config = Config::builder().path(tokens).seq_len(8).batch_size(4).epochs(1).build();
//! for batch in Loader::open(&config)? {
//!     let batch = batch?.to_tensors(&Device::Cpu)?;
//!     let logits = Tensor::zeros((4, 8, 100), DType::F32, &Device::Cpu)?; // model.forward(&batch.ids)?
//!     let loss = batch.loss(&logits)?;
//!     assert!((loss.to_scalar::<f32>()? - 100f32.ln()).abs() < 1e-4);
//! }
//! # Ok::<(), tokenfeed::BoxError>(())
//! ```
//!
//! [`save`] and [`load`] keep the model, the optimizer and the loader's state together, so that a crash
//! never leaves them at different steps.

mod file;
mod tensors;

pub use file::{load, save};
pub use tensors::{Tensors, ToTensors};
