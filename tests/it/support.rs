//! Small things that many tests need.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use tokenfeed::ndarray::ArrayView2;
use tokenfeed::{Batch, Config, ConfigBuilder, Dtype, Element, Loader};

pub struct Random(ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// From `low` to `high`, both included.
    pub fn between(&mut self, low: usize, high: usize) -> usize {
        low + (self.0.next_u64() % (high - low + 1) as u64) as usize
    }

    pub fn one_in(&mut self, n: usize) -> bool {
        self.between(1, n) == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.between(0, choices.len() - 1)]
    }
}

/// One row with all that the loader says of it. Extras that were not asked for are empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub source: Option<String>,
    pub ids: Vec<i64>,
    pub targets: Vec<i64>,
    pub position_ids: Vec<i64>,
    pub segment_ids: Vec<i64>,
    pub loss_mask: Vec<i64>,
    pub labels: Vec<i64>,
}

pub fn rows<T: Element>(batch: &Batch<T>) -> Vec<Row> {
    fn row<U: Copy + Into<i64>>(array: Option<ArrayView2<'_, U>>, i: usize) -> Vec<i64> {
        array.map(|array| array.row(i).iter().map(|&value| value.into()).collect()).unwrap_or_default()
    }
    let one = |(i, source): (usize, Option<&str>)| Row {
        source: source.map(str::to_owned),
        ids: row(Some(batch.ids()), i),
        targets: row(Some(batch.targets()), i),
        position_ids: row(batch.position_ids(), i),
        segment_ids: row(batch.segment_ids(), i),
        loss_mask: row(batch.loss_mask(), i),
        labels: row(batch.labels(), i),
    };
    batch.sources().enumerate().map(one).collect()
}

/// The rows of the next `steps` steps, or of all that are left.
pub fn take(loader: &mut Loader, steps: usize) -> Vec<Row> {
    loader.take(steps).flat_map(|batch| rows(&batch.unwrap())).collect()
}

pub fn first_ids(loader: &mut Loader, steps: usize) -> Vec<i64> {
    take(loader, steps).iter().map(|row| row.ids[0]).collect()
}

/// Writes `shard_0.bin` and so on, whose `u16` tokens count up from `first`, so that each tells its origin.
pub fn counting(folder: &Path, first: u16, sizes: &[u16]) -> PathBuf {
    std::fs::create_dir_all(folder).unwrap();
    let mut next = first;
    for (i, size) in sizes.iter().enumerate() {
        let tokens: Vec<u16> = (next..next + size).collect();
        std::fs::write(folder.join(format!("shard_{i}.bin")), bytemuck::cast_slice(&tokens)).unwrap();
        next += size;
    }
    folder.to_owned()
}

pub fn small() -> ConfigBuilder {
    Config::builder().dtype(Dtype::U16).seq_len(4).batch_size(2).world_size(1)
}

/// `config` with keys set as flags would: `"seed=1 order=block"`.
pub fn with(config: &Config, keys: &str) -> Config {
    let mut config = config.clone();
    for (key, value) in keys.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
        config.set(key, value).unwrap();
    }
    config
}

#[track_caller]
pub fn refused<T: Debug, E: ToString>(result: Result<T, E>, words: &[&str]) {
    let message = match result {
        Ok(value) => panic!("expected an error with {words:?}, but got {value:?}"),
        Err(error) => error.to_string(),
    };
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
}
