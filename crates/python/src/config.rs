//! The settings, from a file and keyword arguments.

use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use serde_json::{Value, json};
use tokenfeed::{Input, SourceSettings, Split, Tokens, paths};

use crate::error::Failure;
use crate::memory::ArrayBytes;
use crate::messages::Reporter;
use crate::stream::json;

/// An entry of a source's `path` that JSON cannot hold.
#[derive(FromPyObject)]
pub enum Part<'py> {
    /// An array's bytes, the name of its type, and its row length if it has two dimensions.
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
                match *row_len {
                    Some(row_len) => tokens.with_row_len(row_len).into(),
                    None => tokens.into(),
                }
            }
        })
    }
}

#[pyclass(frozen, module = "tokenfeed._native")]
pub struct Config {
    pub settings: tokenfeed::Config,
    /// For everything that is opened with it.
    pub reporter: Reporter,
}

#[pymethods]
impl Config {
    /// `overrides` is a JSON object. In it, the path `"\0N"` (a NUL and a number) stands for `parts[N]`.
    ///
    /// Relative paths start from `folder`, even if the program later changes its working directory.
    #[new]
    fn new(
        file: Option<PathBuf>,
        overrides: &str,
        parts: Vec<Part<'_>>,
        folder: PathBuf,
        reporter: Py<PyAny>,
    ) -> PyResult<Self> {
        let mut config = match file {
            Some(file) => tokenfeed::Config::load(folder.join(file)).map_err(Failure::from)?,
            None => tokenfeed::Config::default(),
        };
        let overrides: Value = serde_json::from_str(overrides)
            .map_err(|cause| Failure::setting(format!("the settings: {cause}")))?;
        config.update(overrides).map_err(Failure::from)?;
        config.assume_set_by_keys();
        // A URL is left as it is, to be refused.
        if let Some(cache) = config.cache_dir.as_mut().filter(|cache| !paths::is_like_url(cache)) {
            *cache = folder.join(&*cache);
        }
        for source in &mut config.sources {
            source.base_dir.get_or_insert_with(|| folder.clone());
            for input in &mut source.path {
                if let Some(part) = placeholder(input).and_then(|number| parts.get(number)) {
                    *input = part.input()?;
                }
            }
        }
        Ok(Self { settings: config, reporter: Reporter::new(reporter) })
    }

    /// The same stream with one row a step, so that step `i` is the `i`-th row with its extras.
    fn by_sample(&self) -> Self {
        let mut settings = self.settings.clone();
        (settings.has_one_row_per_step, settings.rank) = (true, 0);
        Self { settings, reporter: self.reporter.clone() }
    }

    /// What Python's own code has to know of the settings, as JSON. No data is opened.
    fn outline(&self) -> String {
        let settings = &self.settings;
        let has_holdout = |source: &SourceSettings| {
            source.holdout.or(settings.defaults.holdout).is_some_and(|holdout| !holdout.is_zero())
        };
        let outline = json!({
            "batch_size": settings.batch_size,
            "global_batch_size": settings.global_batch_size,
            "extras": Vec::from_iter(settings.extras.iter().map(ToString::to_string)),
            "source_count": settings.sources.len(),
            "has_end": settings.epochs.is_some() || settings.max_tokens.is_some(),
            "has_holdout": settings.sources.iter().any(has_holdout),
            "has_phases": settings.split == Split::Train && !settings.phases.is_empty(),
        });
        outline.to_string()
    }

    fn inspect(&self, py: Python<'_>, scan: bool) -> PyResult<String> {
        let settings = self.settings.clone();
        let summary = self.reporter.opening(py, move || Ok(tokenfeed::report::inspect(&settings, scan)?))?;
        self.reporter.warn(py, &summary.warnings)?;
        Ok(json(Ok(summary))?)
    }
}

/// The index into `parts` that a path stands for, if it is a placeholder.
fn placeholder(input: &Input) -> Option<usize> {
    let Input::Path(path) = input else { return None };
    path.file_name()?.to_str()?.strip_prefix('\0')?.parse().ok()
}
