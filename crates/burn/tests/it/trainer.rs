//! In burn's `SupervisedTraining`.

use std::path::Path;
use std::sync::Arc;

use burn::optim::SgdConfig;
use burn::prelude::Device;
use burn::train::checkpoint::{Checkpointer, FileCheckpointer};
use burn::train::{ExecutionStrategy, Learner, MultiDeviceOptim, SupervisedTraining};
use tokenfeed::{Config, ConfigBuilder, Order, Stream, Tail};
use tokenfeed_burn::{LoaderCheckpointer, TargetMetric, TokenLoader};

use crate::table_model::{SEEN, Table, logged};

struct Run {
    config: ConfigBuilder,
    vocab: usize,
    steps_per_epoch: u64,
    epochs: usize,
    devices: usize,
    accumulation: usize,
}

impl Run {
    /// Resumes if `out` has a checkpoint. Returns the weights.
    fn train(self, out: &Path) -> Vec<f32> {
        let (device, config) = (Device::flex().autodiff(), self.config.clone().build());
        let loader =
            TokenLoader::training(Stream::open(&config).unwrap(), self.steps_per_epoch, &device).unwrap();
        let once = Stream::open(&self.config.epochs(1).build()).unwrap();
        let checkpointer = LoaderCheckpointer::new(out, &loader, &config);
        let last_epoch = checkpointer.last_epoch().unwrap();
        let strategy =
            ExecutionStrategy::multi(vec![device.clone(); self.devices], MultiDeviceOptim::OptimMainDevice);
        let training = SupervisedTraining::new(
            out,
            Arc::new(loader),
            Arc::new(TokenLoader::evaluation(once, &device).unwrap()),
        )
        .with_custom_checkpointers(
            FileCheckpointer::new(out, "model"),
            FileCheckpointer::new(out, "optim"),
            checkpointer,
        )
        .metrics((TargetMetric::loss(), TargetMetric::accuracy(), TargetMetric::perplexity()))
        .with_application_logger(None)
        .with_training_strategy(strategy.into())
        .grads_accumulation(self.accumulation)
        .num_epochs(self.epochs);
        let training = last_epoch.into_iter().fold(training, SupervisedTraining::checkpoint);
        let result =
            training.launch(Learner::new(Table::new(self.vocab, &device), SgdConfig::new().init(), 1.0));
        assert!(result.error.is_none(), "{:?}", result.error);
        result.model.logits.weight.val().into_data().iter().collect()
    }
}

#[test]
fn the_metrics_and_the_gradient_weigh_each_target_that_counts_alike() {
    // Four rows, with 3, 0, 1 and 1 targets that count. The table gives 0→1, 1→2 and 2→3 a probability of 1/2, and 3→3 and
    // 1→0 one of 1/6.
    let rows = [[0, 1, 2, 3], [2, -100, -100, -100], [3, 3, -100, -100], [1, 0, -100, -100]];
    let config = Config::builder().path(rows.concat()).row_len(4).order(Order::Sequential);
    let loss = (3.0 * 2f64.ln() + 2.0 * 6f64.ln()) / 5.0;
    let mut weights: Vec<_> =
        (0..16).map(|at| if at % 4 == (at / 4 + 1) % 4 { 3f32.ln() } else { 0.0 }).collect();
    for (id, target) in [(0, 1), (1, 2), (2, 3), (3, 3), (1, 0)] {
        for token in 0..4 {
            let probability = if token == (id + 1) % 4 { 1.0 / 2.0 } else { 1.0 / 6.0 };
            weights[4 * id + token] -= (probability - f32::from(token == target)) / 5.0;
        }
    }
    for (config, devices, accumulation) in [
        (config.clone().global_batch_size(4), 1, 4),
        (config.clone().global_batch_size(4), 2, 2),
        (config.clone().batch_size(2), 2, 1),
    ] {
        let out = tempfile::tempdir().unwrap();
        let steps_per_epoch = (devices * accumulation) as u64;
        let found =
            Run { config, vocab: 4, steps_per_epoch, epochs: 1, devices, accumulation }.train(out.path());
        assert!(found.iter().zip(&weights).all(|(a, b)| (a - b).abs() < 1e-6), "{found:?} {weights:?}");
        for (metric, expected) in [("Loss", loss), ("Accuracy", 60.0), ("Perplexity", loss.exp())] {
            let found = logged(out.path(), "train", 1, metric);
            assert!((found - expected).abs() < 1e-5, "{metric} is {found}, not {expected}");
        }
    }
}

#[test]
fn burns_own_resume_goes_on_with_the_next_row_under_any_new_sizes() {
    let out = tempfile::tempdir().unwrap();
    let config = Config::builder().path(Vec::from_iter(0..=60u8)).seq_len(1).tail(Tail::Pad).epochs(1);
    let stream = Stream::open(&config.clone().build()).unwrap();
    let mut next = 0;
    // The last run reaches the stream's end inside its epoch.
    for (batch_size, steps_per_epoch, epochs, devices, rows) in
        [(2, 4, 2, 1, 16), (3, 5, 3, 2, 15), (1, 2, 6, 4, 6), (1, 50, 7, 3, 23)]
    {
        let config = config.clone().batch_size(batch_size);
        Run { config, vocab: 61, steps_per_epoch, epochs, devices, accumulation: 1 }.train(out.path());
        let mut expected: Vec<_> = (next..next + rows).map(|row| stream.sample(row).unwrap().0[0]).collect();
        let mut seen = std::mem::take(&mut *SEEN.lock().unwrap());
        // The devices' threads record their batches in any order.
        expected.sort();
        seen.sort();
        assert_eq!(seen, expected);
        next += rows;
    }

    let other = config.seed(1).build();
    let loader = TokenLoader::training(Stream::open(&other).unwrap(), 1, &Device::flex()).unwrap();
    let checkpointer = LoaderCheckpointer::new(out.path(), &loader, &other);
    assert!(checkpointer.restore(7).unwrap_err().to_string().contains("seed"));
    std::fs::remove_file(out.path().join("optim-7.bpk")).unwrap();
    assert_eq!(checkpointer.last_epoch().unwrap(), Some(6));
}
