//! A Llama with Hugging Face's weights, which stay frozen, and a LoRA adapter on each projection.
//!
//! It uses only operations that candle can differentiate. The fused `rope`, `softmax_last_dim` and `RmsNorm` are not among
//! them: they cut the gradient without an error.

use std::collections::{BTreeMap, HashMap};
use std::f64::consts::TAU;
use std::path::Path;

use candle_core::{D, DType, Device, Result, Tensor, Var, safetensors};
use candle_nn::ops::{rms_norm_slow, softmax};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;
use tokenfeed::BoxError;
use tokenfeed_candle::Tensors;

/// LoRA's alpha, divided by its rank.
const LORA_SCALE: f64 = 2.0;

/// The keys of `config.json` that matter here.
#[derive(Deserialize)]
pub struct Sizes {
    pub vocab_size: u64,
    model_type: String,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    rms_norm_eps: f32,
    rope_theta: Option<f64>,
    #[serde(alias = "rope_scaling")]
    rope_parameters: Option<Rope>,
}

#[derive(Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
enum Rope {
    Default {
        rope_theta: f64,
    },
    Llama3 {
        rope_theta: Option<f64>,
        factor: f64,
        low_freq_factor: f64,
        high_freq_factor: f64,
        original_max_position_embeddings: f64,
    },
}

impl Sizes {
    /// The angle by which pair `pair` of a head of `width` turns from one position to the next.
    fn frequency(&self, pair: usize, width: usize) -> f64 {
        let plain = |theta: Option<f64>| {
            theta.or(self.rope_theta).unwrap_or(1e4).powf(-2.0 * pair as f64 / width as f64)
        };
        match self.rope_parameters {
            None => plain(None),
            Some(Rope::Default { rope_theta }) => plain(Some(rope_theta)),
            Some(Rope::Llama3 {
                rope_theta,
                factor,
                low_freq_factor: low,
                high_freq_factor: high,
                original_max_position_embeddings: len,
            }) => {
                let kept = ((len * plain(rope_theta) / TAU - low) / (high - low)).clamp(0.0, 1.0);
                plain(rope_theta) * (kept + (1.0 - kept) / factor)
            }
        }
    }
}

pub struct Llama {
    pub sizes: Sizes,
    frozen: HashMap<String, Tensor>,
    /// `NAME.lora_A` and `NAME.lora_B` for each projection.
    pub adapters: BTreeMap<String, Var>,
}

impl Llama {
    pub fn load(folder: &Path, rank: usize, device: &Device) -> tokenfeed::Result<Self, BoxError> {
        let sizes: Sizes = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
        let mut frozen = HashMap::new();
        for entry in folder.read_dir()? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "safetensors") {
                for (name, tensor) in safetensors::load(path, device)? {
                    frozen.insert(name, tensor.to_dtype(DType::F32)?);
                }
            }
        }
        if sizes.model_type != "llama"
            || frozen.is_empty()
            || frozen.keys().any(|name| name.ends_with(".bias"))
        {
            return Err("it is not a Llama without biases, with .safetensors weights".into());
        }
        // candle's own generator cannot be seeded on the CPU.
        let (mut random, mut adapters) = (ChaCha8Rng::seed_from_u64(0), BTreeMap::new());
        for (name, weight) in BTreeMap::from_iter(&frozen) {
            let Some(name) = name.strip_suffix(".weight").filter(|name| name.ends_with("_proj")) else {
                continue;
            };
            let (outputs, inputs) = weight.dims2()?;
            let values = (0..rank * inputs).map(|_| random.random_range(-1.0..1.0) / (inputs as f32).sqrt());
            adapters
                .insert(format!("{name}.lora_A"), Var::from_vec(values.collect(), (rank, inputs), device)?);
            adapters.insert(format!("{name}.lora_B"), Var::zeros((outputs, rank), DType::F32, device)?);
        }
        Ok(Self { sizes, frozen, adapters })
    }

    fn weight(&self, name: &str) -> Result<&Tensor> {
        let lacking = || candle_core::Error::Msg(format!("the model has no {name}.weight"));
        self.frozen.get(&format!("{name}.weight")).ok_or_else(lacking)
    }

    fn adapter(&self, name: &str) -> [&Var; 2] {
        ["A", "B"].map(|half| &self.adapters[&format!("{name}.lora_{half}")])
    }

    fn project(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let (frozen, [a, b]) = (x.matmul(&self.weight(name)?.t()?)?, self.adapter(name));
        frozen + (x.matmul(&a.t()?)?.matmul(&b.t()?)? * LORA_SCALE)?
    }

    fn norm(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        rms_norm_slow(x, self.weight(name)?, self.sizes.rms_norm_eps)
    }

    /// The logits of every slot, as `[batch_size × seq_len, vocab]`. Each document attends only to itself.
    pub fn forward(&self, batch: &Tensors) -> Result<Tensor> {
        let ((rows, len), heads) = (batch.ids.dims2()?, self.sizes.num_attention_heads);
        let mask = batch.attention_mask(DType::F32)?;
        let width = self.weight("model.layers.0.self_attn.q_proj")?.dim(0)? / heads;
        let frequencies = (0..width).map(|at| self.sizes.frequency(at % (width / 2), width) as f32);
        let positions =
            batch.position_ids.as_ref().expect("the mask was made of them").reshape((rows, 1, len, 1))?;
        let angles =
            positions.to_dtype(DType::F32)?.broadcast_mul(&Tensor::from_iter(frequencies, mask.device())?)?;
        let (cos, sin) = (angles.cos()?, angles.sin()?);
        let rotate = |x: Tensor| {
            let halves = x.chunk(2, D::Minus1)?;
            x.broadcast_mul(&cos)?
                + Tensor::cat(&[&halves[1].neg()?, &halves[0]], D::Minus1)?.broadcast_mul(&sin)?
        };

        let embedding = self.weight("model.embed_tokens")?;
        let mut x = embedding.index_select(&batch.ids.flatten_all()?, 0)?;
        for layer in 0..self.sizes.num_hidden_layers {
            let project =
                |part: &str, x: &Tensor| self.project(&format!("model.layers.{layer}.{part}_proj"), x);
            let input = self.norm(&format!("model.layers.{layer}.input_layernorm"), &x)?;
            // Several heads of queries may share one head of keys and values.
            let split = |part: &str| {
                let own = project(part, &input)?.reshape((rows, len, (), 1, width))?;
                let shared = own.expand((rows, len, own.dim(2)?, heads / own.dim(2)?, width))?;
                shared.reshape((rows, len, heads, width))?.transpose(1, 2)?.contiguous()
            };
            let (queries, keys) = (rotate(split("self_attn.q")?)?, rotate(split("self_attn.k")?)?);
            let scores = (queries.matmul(&keys.t()?)? / (width as f64).sqrt())?.broadcast_add(&mask)?;
            let attended = softmax(&scores, D::Minus1)?.matmul(&split("self_attn.v")?)?.transpose(1, 2)?;
            x = (x + project("self_attn.o", &attended.reshape((rows * len, ()))?)?)?;

            let input = self.norm(&format!("model.layers.{layer}.post_attention_layernorm"), &x)?;
            x = (x + project(
                "mlp.down",
                &(project("mlp.gate", &input)?.silu()? * project("mlp.up", &input)?)?,
            )?)?;
        }
        self.norm("model.norm", &x)?.matmul(&self.weight("lm_head").unwrap_or(embedding).t()?)
    }

    /// The weights with the adapters added in, under Hugging Face's names.
    pub fn merged(&self) -> Result<HashMap<String, Tensor>> {
        let mut weights = self.frozen.clone();
        for name in self.adapters.keys().filter_map(|name| name.strip_suffix(".lora_A")) {
            let [a, b] = self.adapter(name);
            weights.insert(format!("{name}.weight"), (self.weight(name)? + (b.matmul(a)? * LORA_SCALE)?)?);
        }
        Ok(weights)
    }
}
