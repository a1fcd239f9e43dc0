//! A pre-norm transformer whose output layer is its token embedding.
//!
//! candle's CPU generator cannot be seeded, so the first weights come from a generator of our own.

use std::collections::BTreeMap;

use candle_core::{D, DType, Device, IndexOp, Result, Tensor, Var};
use candle_nn::ops::{rms_norm_slow, softmax};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::args::Args;
use crate::data::VOCAB;

pub const HEAD_WIDTH: usize = 16;

pub struct Gpt {
    weights: BTreeMap<String, Var>,
    layers: usize,
    /// Added to the attention scores, to hide later places.
    causal: Tensor,
}

impl Gpt {
    pub fn new(args: &Args, device: &Device) -> Result<Self> {
        let &Args { width, layers, seq_len, .. } = args;
        let mut matrices = vec![("tokens".to_owned(), VOCAB, width), ("places".to_owned(), seq_len, width)];
        let mut norms = vec!["norm".to_owned()];
        for layer in 0..layers {
            for (name, rows, columns) in [("qkv", 1, 3), ("mix", 1, 1), ("up", 1, 4), ("down", 4, 1)] {
                matrices.push((format!("{layer}.{name}"), rows * width, columns * width));
            }
            norms.extend([format!("{layer}.attention_norm"), format!("{layer}.mlp_norm")]);
        }

        let mut weights = BTreeMap::new();
        let mut random = ChaCha8Rng::seed_from_u64(args.seed);
        for (name, rows, columns) in matrices {
            let values = (0..rows * columns).map(|_| random.random_range(-0.04f32..0.04)).collect();
            weights.insert(name, Var::from_vec(values, (rows, columns), device)?);
        }
        for name in norms {
            weights.insert(name, Var::ones(width, DType::F32, device)?);
        }
        let causal = Tensor::tril2(seq_len, DType::F32, device)?.log()?;
        Ok(Self { weights, layers, causal })
    }

    pub fn weights(&self) -> &BTreeMap<String, Var> {
        &self.weights
    }

    /// From ids `[rows, len]` to logits `[rows × len, VOCAB]`.
    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let (rows, len) = ids.dims2()?;
        let tokens = &self.weights["tokens"];
        let x = tokens.embedding(&ids.flatten_all()?)?.reshape((rows, len, ()))?;
        let mut x = x.broadcast_add(&self.weights["places"].i(..len)?)?.flatten_to(1)?;
        for layer in 0..self.layers {
            let weight = |name| self.weights[&format!("{layer}.{name}")].as_tensor();
            let qkv = norm(&x, weight("attention_norm"))?.matmul(weight("qkv"))?;
            x = (x + self.attend(&qkv, rows, len)?.matmul(weight("mix"))?)?;
            let hidden = norm(&x, weight("mlp_norm"))?.matmul(weight("up"))?.relu()?;
            x = (x + hidden.matmul(weight("down"))?)?;
        }
        norm(&x, &self.weights["norm"])?.matmul(&tokens.t()?)
    }

    fn attend(&self, qkv: &Tensor, rows: usize, len: usize) -> Result<Tensor> {
        let qkv = qkv.reshape((rows, len, 3, (), HEAD_WIDTH))?;
        let part = |index: usize| qkv.i((.., .., index))?.transpose(1, 2)?.contiguous();
        let scores = (part(0)?.matmul(&part(1)?.t()?)? / (HEAD_WIDTH as f64).sqrt())?;
        let attention = softmax(&scores.broadcast_add(&self.causal.i((..len, ..len))?)?, D::Minus1)?;
        attention.matmul(&part(2)?)?.transpose(1, 2)?.reshape((rows * len, ()))
    }

    /// The logits of the token after `tokens`, from as many of the last ones as the model can see.
    pub fn next_logits(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        let seen = &tokens[tokens.len().saturating_sub(self.causal.dim(0)?)..];
        let ids = Tensor::from_slice(seen, (1, seen.len()), self.causal.device())?;
        self.forward(&ids)?.i(seen.len() - 1)?.to_vec1()
    }
}

/// candle's fused norms have no backward pass.
fn norm(x: &Tensor, gain: &Tensor) -> Result<Tensor> {
    rms_norm_slow(x, gain, 1e-5)
}
