//! The settings, from a file and keyword arguments.

use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use serde_json::Value;
use tokenfeed::{Input, Order, Tokens};

use crate::error::Failure;
use crate::memory::ArrayBytes;
use crate::process::interruptible;
use crate::stream::json;

/// A part of a source that JSON cannot carry.
#[derive(FromPyObject)]
pub enum Part<'py> {
    /// An array's bytes, its type, and the width of its rows.
    Array(PyReadonlyArray1<'py, u8>, String, Option<u64>),
    /// A path that is not UTF-8.
    Path(PathBuf),
}

impl Part<'_> {
    fn input(&self) -> PyResult<Input> {
        Ok(match self {
            Self::Path(path) => path.into(),
            Self::Array(bytes, dtype, row_len) => {
                let dtype = dtype.parse().map_err(Failure::from)?;
                let tokens = Tokens::from_bytes(ArrayBytes::new(bytes)?, dtype).map_err(Failure::from)?;
                row_len.iter().copied().fold(tokens, Tokens::with_row_len).into()
            }
        })
    }
}

#[pyclass(frozen, module = "tokenfeed._native")]
pub struct Config(pub tokenfeed::Config);

#[pymethods]
impl Config {
    /// `overrides` is a JSON object, in which a path of NUL and a number stands for that one of `parts`.
    /// Relative paths stay relative to `folder`, wherever the program goes before it opens them again.
    #[new]
    fn new(file: Option<PathBuf>, overrides: &str, parts: Vec<Part<'_>>, folder: PathBuf) -> PyResult<Self> {
        let mut config = match file {
            Some(file) => tokenfeed::Config::load(folder.join(file)).map_err(Failure::from)?,
            None => tokenfeed::Config::default(),
        };
        let overrides: Value = serde_json::from_str(overrides)
            .map_err(|cause| Failure::setting(format!("the settings: {cause}")))?;
        config.update(overrides).map_err(Failure::from)?;
        config.cache_dir = config.cache_dir.take().map(|cache| folder.join(cache));
        for source in &mut config.sources {
            source.base_dir.get_or_insert_with(|| folder.clone());
            for input in &mut source.path {
                if let Some(part) = placeholder(input).and_then(|number| parts.get(number)) {
                    *input = part.input()?;
                }
            }
        }
        Ok(Self(config))
    }

    /// The same stream with one sample a step, so that step `i` is position `i` with its extras.
    fn by_sample(&self) -> Self {
        let mut config = self.0.clone();
        // These two default to values of the settings that are about to change.
        if matches!(config.order, Order::Partitioned | Order::Block) {
            let workers = if config.order == Order::Block { 1 } else { config.workers.unwrap_or(2).max(1) };
            let partitions = workers.saturating_mul(config.world_size.unwrap_or(1)) as u64;
            config.partitions.get_or_insert(partitions);
            config.run_length = config.run_length.or(config.batch_size.map(|rows| rows as u64));
        }
        (config.batch_size, config.rank, config.world_size) = (Some(1), 0, Some(1));
        Self(config)
    }

    fn inspect(&self, py: Python<'_>, scan: bool) -> PyResult<String> {
        let config = self.0.clone();
        interruptible(py, move || json(tokenfeed::report::inspect(&config, scan)))
    }
}

fn placeholder(input: &Input) -> Option<usize> {
    let Input::Path(path) = input else { return None };
    path.file_name()?.to_str()?.strip_prefix('\0')?.parse().ok()
}
