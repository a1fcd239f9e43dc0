//! Trains a one-layer transformer on packed documents, with burn's own trainer. Kill it at any time and start it again:
//! it ends with the same weights, bit for bit.
//!
//! ```sh
//! cargo run --release -p tokenfeed-burn --example transformer -- [EPOCHS [SHARDS]] [--out FOLDER] [--devices 1|2]
//! ```
//!
//! `SHARDS` holds byte tokens, as `tokenfeed build` makes them. The default is the paragraphs of three pages of the docs.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use burn::nn::transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::optim::AdamConfig;
use burn::prelude::{Device, Module};
use burn::train::checkpoint::FileCheckpointer;
use burn::train::{
    ExecutionStrategy, InferenceStep, Learner, MultiDeviceOptim, SupervisedTraining, TrainOutput, TrainStep,
};
use lexopt::{Arg, ValueExt};
use tokenfeed::{BoxError, Config, Extra, Input, Layout, Split, Stream};
use tokenfeed_burn::{LoaderCheckpointer, TargetMetric, TokenBatch, TokenLoader, TokenOutput};

const USAGE: &str = "usage: transformer [EPOCHS [SHARDS]] [--out FOLDER] [--devices 1|2]";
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
const BATCH_SIZE: usize = 4;
/// Two devices take one of these each. One device accumulates both.
const BATCHES_PER_UPDATE: usize = 2;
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

    fn forward(&self, batch: &TokenBatch) -> TokenOutput {
        let (positions, mask) =
            batch.positions().ok().zip(batch.attention_mask().ok()).expect("the config has position_ids");
        let input = TransformerEncoderInput::new(
            self.tokens.forward(batch.ids.clone()) + self.places.forward(positions),
        );
        batch.output(self.output.forward(self.layers.forward(input.mask_attn(mask))))
    }
}

impl TrainStep for Model {
    type Input = TokenBatch;
    type Output = TokenOutput;

    fn step(&self, batch: TokenBatch) -> TrainOutput<TokenOutput> {
        let output = self.forward(&batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

impl InferenceStep for Model {
    type Input = TokenBatch;
    type Output = TokenOutput;

    fn step(&self, batch: TokenBatch) -> TokenOutput {
        self.forward(&batch)
    }
}

fn run() -> Result<(), BoxError> {
    let (mut out, mut devices, mut words) = (PathBuf::from("transformer-run"), 1, Vec::new());
    let mut parser = lexopt::Parser::from_env();
    while let Some(arg) = parser.next()? {
        match arg {
            Arg::Long("out") => out = parser.value()?.into(),
            Arg::Long("devices") => {
                devices = parser.value()?.parse().ok().filter(|count| (1..=2).contains(count)).ok_or(USAGE)?
            }
            Arg::Value(word) => words.push(word),
            _ => return Err(USAGE.into()),
        }
    }
    let epochs: usize = words.first().map_or(Ok(20), |word| word.parse()).map_err(|_| USAGE)?;
    let paragraphs = PAGES.iter().flat_map(|page| page.split("\n\n"));
    let tokens: Vec<_> = paragraphs.flat_map(|text| text.bytes().map(u16::from).chain([END])).collect();
    let input = words.get(1).map_or(tokens.into(), |path| Input::from(PathBuf::from(path)));

    let config = Config::builder()
        .path(input)
        .eos_id(END.into())
        .layout(Layout::BestFit)
        .extras([Extra::PositionIds])
        .holdout("3%".parse()?)
        .seq_len(SEQ_LEN)
        .batch_size(BATCH_SIZE)
        .global_batch_size((BATCH_SIZE * BATCHES_PER_UPDATE) as u64)
        .vocab_size(VOCAB as u64);
    let (config, held_out) = (config.clone().build(), config.split(Split::Validation).build());

    let device = Device::flex().autodiff();
    device.seed(0);
    let loader = TokenLoader::training(Stream::open(&config)?, STEPS_PER_EPOCH, &device)?;
    let held_out = TokenLoader::evaluation(Stream::open(&held_out)?, &device)?;
    let folder = out.join("checkpoint");
    let checkpointer = LoaderCheckpointer::new(&folder, &loader, &config);
    let last_epoch = checkpointer.last_epoch()?;

    let strategy = ExecutionStrategy::multi(vec![device.clone(); devices], MultiDeviceOptim::OptimMainDevice);
    let mut training = SupervisedTraining::new(&out, Arc::new(loader), Arc::new(held_out))
        .with_custom_checkpointers(
            FileCheckpointer::new(&folder, "model"),
            FileCheckpointer::new(&folder, "optim"),
            checkpointer,
        )
        .metrics((TargetMetric::loss(), TargetMetric::accuracy(), TargetMetric::perplexity()))
        .with_training_strategy(strategy.into())
        .grads_accumulation(BATCHES_PER_UPDATE / devices)
        .num_epochs(epochs)
        .summary();
    if let Some(epoch) = last_epoch {
        println!("resuming after epoch {epoch}");
        training = training.checkpoint(epoch);
    }
    // burn draws a weight when it is first used. This draws them all now, and not on the devices' threads.
    let model = Model::new(&device);
    let model = model.clone().load_record(model.into_record());
    let result = training.launch(Learner::new(model, AdamConfig::new().init(), 0.01));
    result.error.map_or(Ok(()), |error| Err(error.to_string().into()))
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
