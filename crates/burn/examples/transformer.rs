//! Trains a one-layer transformer on bytes of text, through burn's `DataLoader` trait.
//!
//! ```sh
//! cargo run --release -p tokenfeed-burn --example transformer -- [EPOCHS [SHARDS]]
//! ```
//!
//! `SHARDS` holds byte tokens, as `tokenfeed build` makes them. The default is three pages of the docs.

use std::process::ExitCode;

use burn::data::dataloader::DataLoader;
use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::prelude::{Device, Int, Module, Tensor};
use tokenfeed::{BoxError, Config, Input, Split, Stream};
use tokenfeed_burn::{TokenBatch, TokenLoader};

const PAGES: [&str; 3] = [
    include_str!("../../../docs/burn.md"),
    include_str!("../../../docs/other-data.md"),
    include_str!("../../../docs/candle.md"),
];
/// Tokens are bytes, and this one ends a document.
const END: u16 = 256;
const VOCAB: usize = 257;
const SEQ_LEN: usize = 16;
const WIDTH: usize = 32;
const STEPS_PER_EPOCH: u64 = 20;

#[derive(Module, Debug)]
struct Model {
    tokens: Embedding,
    places: Embedding,
    layers: TransformerEncoder,
    output: Linear,
}

impl Model {
    fn new(device: &Device) -> Self {
        Self {
            tokens: EmbeddingConfig::new(VOCAB, WIDTH).init(device),
            places: EmbeddingConfig::new(SEQ_LEN, WIDTH).init(device),
            layers: TransformerEncoderConfig::new(WIDTH, 2 * WIDTH, 2, 1).with_dropout(0.0).init(device),
            output: LinearConfig::new(WIDTH, VOCAB).init(device),
        }
    }

    fn forward(&self, ids: Tensor<2, Int>) -> Tensor<3> {
        let ([rows, len], device) = (ids.dims(), ids.device());
        let places = Tensor::arange(0..len as i64, &device).unsqueeze();
        let input = TransformerEncoderInput::new(self.tokens.forward(ids) + self.places.forward(places));
        let causal = generate_autoregressive_mask(rows, len, &device);
        self.output.forward(self.layers.forward(input.mask_attn(causal)))
    }
}

/// The mean loss per held-out token.
fn evaluate(model: &Model, loader: &dyn DataLoader<TokenBatch>) -> Result<f64, BoxError> {
    let (mut sum, mut count) = (0.0, 0);
    for batch in loader.iter() {
        let batch = batch?;
        sum += batch.summed_loss(model.forward(batch.ids.clone())).into_scalar::<f64>();
        count += batch.target_count();
    }
    Ok(sum / count as f64)
}

fn run() -> Result<(), BoxError> {
    let mut args = std::env::args().skip(1);
    let epochs: u32 = args
        .next()
        .map_or(Ok(10), |text| text.parse())
        .map_err(|_| "usage: transformer [EPOCHS [SHARDS]]")?;
    let pages = PAGES.iter().flat_map(|page| page.bytes().map(u16::from).chain([END]));
    let input: Input = args.next().map_or_else(|| pages.collect::<Vec<_>>().into(), Input::from);

    let config = Config::builder()
        .path(input)
        .holdout("5%".parse()?)
        .seq_len(SEQ_LEN)
        .batch_size(8)
        .vocab_size(VOCAB as u64);
    let (training, held_out) = (config.clone().build(), config.split(Split::Validation).build());

    let device = Device::flex().autodiff();
    device.seed(0);
    let training = TokenLoader::training(Stream::open(&training)?, STEPS_PER_EPOCH, &device)?;
    let held_out = TokenLoader::evaluation(Stream::open(&held_out)?, &device.clone().inner())?;

    let (mut model, mut optimizer) = (Model::new(&device), AdamConfig::new().init());
    println!("epoch 0 held-out loss {:.4}", evaluate(&model.valid(), &held_out)?);
    for epoch in 1..=epochs {
        for batch in training.iter() {
            let batch = batch?;
            let loss = batch.loss(model.forward(batch.ids.clone()));
            let gradients = GradientsParams::from_grads(loss.backward(), &model);
            model = optimizer.step(0.01, model, gradients);
        }
        println!("epoch {epoch} held-out loss {:.4}", evaluate(&model.valid(), &held_out)?);
    }
    Ok(())
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
