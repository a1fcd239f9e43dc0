//! An open run, for random access to its steps and for queries. Reports go to Python as JSON text.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::Serialize;
use tokenfeed::typed::{AnyStream, OutputDtype};
use tokenfeed::{Split, map_typed, with_typed};

use crate::batch::Batch;
use crate::config::Config;
use crate::error::Failure;
use crate::messages::Reporter;
use crate::process::{ProcessLocal, interruptible};
use crate::{state, texts};

#[pyclass(frozen, module = "tokenfeed._native")]
pub struct Stream {
    pub(crate) typed: ProcessLocal<AnyStream>,
    /// Whether a loader over it fills batches on the calling thread.
    pub has_no_workers: bool,
    pub reporter: Reporter,
    /// How many of its warnings have been reported.
    warned: AtomicUsize,
}

impl Stream {
    pub fn report_new_warnings(&self, py: Python<'_>) -> PyResult<()> {
        let warned = self.warned.load(Relaxed);
        let new = with_typed!(&*self.typed, stream => stream.warnings_after(warned));
        self.warned.fetch_max(warned + new.len(), Relaxed);
        self.reporter.warn(py, &new)
    }

    /// Answers a question that may take long. No answer depends on the type of the batches.
    fn query(
        &self,
        py: Python<'_>,
        ask: impl FnOnce(&tokenfeed::Stream) -> Result<String, Failure> + Send + 'static,
    ) -> PyResult<String> {
        let stream = with_typed!(&*self.typed, stream => stream.cast::<i64>()).map_err(Failure::from)?;
        let answer = interruptible(py, move || ask(&stream))?;
        self.report_new_warnings(py).map(|()| answer)
    }
}

pub fn json(report: tokenfeed::Result<impl Serialize>) -> Result<String, Failure> {
    Ok(serde_json::to_string(&report?).expect("reports have only text as keys"))
}

#[pymethods]
impl Stream {
    #[new]
    fn new(
        py: Python<'_>,
        config: &Config,
        dtype: &str,
        state: Option<&Bound<'_, PyAny>>,
        allow_change: bool,
    ) -> PyResult<Self> {
        let dtype: OutputDtype = dtype
            .parse()
            .map_err(|_| Failure::setting(format!("output_dtype: is {dtype}; use int64, int32 or uint32")))?;
        let (reporter, config) = (config.reporter.clone(), config.settings.clone());
        let checkpoint = state.map(state::from_dict).transpose()?;
        let has_no_workers = config.workers == Some(0);
        let typed = reporter.opening(py, move || {
            let stream = match &checkpoint {
                None => tokenfeed::Stream::open(&config),
                Some(checkpoint) if allow_change => {
                    tokenfeed::Stream::resume_with_change(&config, checkpoint)
                }
                Some(checkpoint) => tokenfeed::Stream::resume(&config, checkpoint),
            };
            Ok(dtype.cast(&stream?)?)
        })?;
        let stream = Self { typed: ProcessLocal::new(typed), has_no_workers, reporter, warned: 0.into() };
        stream.report_new_warnings(py).map(|()| stream)
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        with_typed!(&*self.typed, stream => stream.shape())
    }

    #[getter]
    fn steps(&self) -> Option<u64> {
        with_typed!(&*self.typed, stream => stream.steps())
    }

    #[getter]
    fn update_count(&self) -> Option<u64> {
        with_typed!(&*self.typed, stream => stream.update_count())
    }

    #[getter]
    fn is_validation(&self) -> bool {
        with_typed!(&*self.typed, stream => stream.split() == Split::Validation)
    }

    #[getter]
    fn epoch_samples(&self) -> u64 {
        with_typed!(&*self.typed, stream => stream.epoch_samples())
    }

    #[getter]
    fn stream_id(&self) -> String {
        with_typed!(&*self.typed, stream => stream.stream_id())
    }

    fn batch(&self, py: Python<'_>, step: u64) -> PyResult<Batch> {
        let batch = py.detach(|| Ok::<_, Failure>(map_typed!(&*self.typed, stream => stream.batch(step)?)));
        self.report_new_warnings(py)?;
        Ok(batch?.into())
    }

    fn state_dict<'py>(&self, py: Python<'py>, step: u64) -> PyResult<Bound<'py, PyDict>> {
        let checkpoint = py.detach(|| with_typed!(&*self.typed, stream => stream.checkpoint(step)));
        state::to_dict(py, &checkpoint.map_err(Failure::from)?)
    }

    fn explain(
        &self,
        py: Python<'_>,
        number: u64,
        is_update: bool,
        all_ranks: bool,
        tokenizer: Option<String>,
    ) -> PyResult<String> {
        self.query(py, move |stream| {
            let steps =
                if is_update { stream.steps_of_update(number)? } else { number..number.saturating_add(1) };
            texts::explain(stream, stream.explain_steps(steps, all_ranks)?, tokenizer.as_deref())
        })
    }

    #[cfg(feature = "full")]
    fn document(
        &self,
        py: Python<'_>,
        number: u64,
        source: Option<String>,
        tokenizer: Option<String>,
    ) -> PyResult<String> {
        self.query(py, move |stream| texts::document(stream, number, source.as_deref(), tokenizer.as_deref()))
    }

    fn find_document(&self, py: Python<'_>, number: u64, source: Option<String>) -> PyResult<String> {
        self.query(py, move |stream| json(stream.find_document(source.as_deref(), number)))
    }

    #[cfg(feature = "full")]
    fn find_text(
        &self,
        py: Python<'_>,
        passages: Vec<String>,
        source: Option<String>,
        tokenizer: Option<String>,
    ) -> PyResult<String> {
        self.query(py, move |stream| texts::find(stream, &passages, source.as_deref(), tokenizer.as_deref()))
    }

    fn find(&self, py: Python<'_>, shard: String, offset: u64) -> PyResult<String> {
        let typed = self.typed.clone();
        interruptible(py, move || json(with_typed!(typed, stream => stream.find(&shard, offset))))
    }

    fn find_skipped(&self, py: Python<'_>, shard: String, offset: u64) -> PyResult<String> {
        let typed = self.typed.clone();
        interruptible(py, move || json(with_typed!(typed, stream => stream.find_skipped(&shard, offset))))
    }

    fn plan(&self, py: Python<'_>, scan: bool) -> PyResult<String> {
        let typed = self.typed.clone();
        interruptible(py, move || {
            json(with_typed!(typed, stream => if scan { stream.plan_with_scan() } else { stream.plan() }))
        })
    }

    fn source_stats(&self, py: Python<'_>, step: u64) -> Result<String, Failure> {
        py.detach(|| json(with_typed!(&*self.typed, stream => stream.source_stats(step))))
    }
}
