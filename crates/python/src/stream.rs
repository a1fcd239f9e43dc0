//! The stream as a pure function: any step, and answers about the run.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::Serialize;

use crate::batch::Batch;
use crate::config::Config;
use crate::error::Failure;
use crate::process::{Local, interruptible};
use crate::{Typed, state};

pub type AnyStream = Typed<tokenfeed::Stream<i64>, tokenfeed::Stream<i32>, tokenfeed::Stream<u32>>;

#[pyclass(frozen, module = "tokenfeed._native")]
pub struct Stream {
    pub(crate) typed: Local<AnyStream>,
    /// Whether a loader over it fills batches on the calling thread.
    pub is_inline: bool,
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
        let cast: fn(tokenfeed::Stream) -> tokenfeed::Result<AnyStream> = match dtype {
            "i64" | "int64" => |stream| Ok(Typed::I64(stream)),
            "i32" | "int32" => |stream| stream.cast().map(Typed::I32),
            "u32" | "uint32" => |stream| stream.cast().map(Typed::U32),
            _ => Err(Failure::setting(format!("output_dtype: is {dtype}; use int64, int32 or uint32")))?,
        };
        let (config, checkpoint) = (config.0.clone(), state.map(state::from_dict).transpose()?);
        let is_inline = config.workers == Some(0);
        let typed = interruptible(py, move || {
            let stream = match &checkpoint {
                None => tokenfeed::Stream::open(&config),
                Some(checkpoint) if allow_change => {
                    tokenfeed::Stream::resume_with_change(&config, checkpoint)
                }
                Some(checkpoint) => tokenfeed::Stream::resume(&config, checkpoint),
            };
            Ok(stream.and_then(cast)?)
        })?;
        Ok(Self { typed: Local::new(typed), is_inline })
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        each!(&*self.typed, stream => stream.shape())
    }

    #[getter]
    fn steps(&self) -> Option<u64> {
        each!(&*self.typed, stream => stream.steps())
    }

    #[getter]
    fn epoch_samples(&self) -> u64 {
        each!(&*self.typed, stream => stream.epoch_samples())
    }

    #[getter]
    fn stream_id(&self) -> String {
        each!(&*self.typed, stream => stream.stream_id())
    }

    fn batch(&self, py: Python<'_>, step: u64) -> Result<Batch, Failure> {
        py.detach(|| Ok(Batch::from(map!(&*self.typed, stream => stream.batch(step)?))))
    }

    fn state_dict<'py>(&self, py: Python<'py>, step: u64) -> PyResult<Bound<'py, PyDict>> {
        let checkpoint = py.detach(|| each!(&*self.typed, stream => stream.checkpoint(step)));
        state::to_dict(py, &checkpoint.map_err(Failure::from)?)
    }

    fn explain(&self, py: Python<'_>, step: u64) -> PyResult<String> {
        let typed = self.typed.clone();
        interruptible(py, move || json(each!(typed, stream => stream.explain(step))))
    }

    fn find(&self, py: Python<'_>, shard: String, offset: u64) -> PyResult<String> {
        let typed = self.typed.clone();
        interruptible(py, move || json(each!(typed, stream => stream.find(&shard, offset))))
    }

    fn plan(&self, py: Python<'_>) -> Result<String, Failure> {
        py.detach(|| json(each!(&*self.typed, stream => stream.plan())))
    }
}
