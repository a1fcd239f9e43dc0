//! A model for burn's trainer whose every number can be worked out by hand: a table of the logits that follow each token.

use std::path::Path;
use std::sync::Mutex;

use burn::module::{Module, Param};
use burn::nn::Embedding;
use burn::prelude::{Device, Tensor};
use burn::train::metric::NumericEntry;
use burn::train::{InferenceStep, TrainOutput, TrainStep};
use tokenfeed_burn::{TokenBatch, TokenOutput};

/// The ids of each batch that a table of more than 4 tokens was trained on.
pub static SEEN: Mutex<Vec<i64>> = Mutex::new(Vec::new());

#[derive(Module, Debug)]
pub struct Table {
    pub logits: Embedding,
}

impl Table {
    /// After token `t` the logit of `t + 1` is `ln 3`, and all others are 0.
    pub fn new(vocab: usize, device: &Device) -> Self {
        let logit = |at: usize| if at % vocab == (at / vocab + 1) % vocab { 3f32.ln() } else { 0.0 };
        let weight = Tensor::<1>::from_floats(&*Vec::from_iter((0..vocab * vocab).map(logit)), device);
        Self { logits: Embedding { weight: Param::from_tensor(weight.reshape([vocab, vocab])) } }
    }
}

impl TrainStep for Table {
    type Input = TokenBatch;
    type Output = TokenOutput;

    fn step(&self, batch: TokenBatch) -> TrainOutput<TokenOutput> {
        if self.logits.weight.dims()[0] > 4 {
            SEEN.lock().unwrap().extend(batch.ids.to_data().iter::<i64>());
        }
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

impl InferenceStep for Table {
    type Input = TokenBatch;
    type Output = TokenOutput;

    fn step(&self, batch: TokenBatch) -> TokenOutput {
        batch.output(self.logits.forward(batch.ids.clone()))
    }
}

/// The value that burn's trainer has logged for a whole epoch.
pub fn logged(out: &Path, split: &str, epoch: usize, metric: &str) -> f64 {
    let log = std::fs::read_to_string(out.join(format!("{split}/epoch-{epoch}/{metric}.log"))).unwrap();
    NumericEntry::deserialize(log.lines().last().unwrap()).unwrap().current()
}
