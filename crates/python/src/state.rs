//! A checkpoint as a `state_dict`: the file's own bytes as text, and the step for people to read.
//!
//! It is always the same two keys with plain values. So it can be stored as JSON, and loaded by
//! `torch.load(weights_only=True)`. It also suits `torch.distributed.checkpoint`, which loads only the keys
//! that a new loader's state already has.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokenfeed::{Checkpoint, checkpoint_report};

use crate::error::Failure;

pub fn to_dict<'py>(py: Python<'py>, checkpoint: &Checkpoint) -> PyResult<Bound<'py, PyDict>> {
    if let Some(problem) = checkpoint.data_change() {
        return Err(Failure::data(problem).into());
    }
    let state = PyDict::new(py);
    state.set_item("step", checkpoint.step())?;
    state.set_item("checkpoint", STANDARD.encode(checkpoint.to_bytes()))?;
    Ok(state)
}

pub fn from_dict(state: &Bound<'_, PyAny>) -> Result<Checkpoint, Failure> {
    let text = state.get_item("checkpoint").and_then(|text| text.extract::<String>()).map_err(|_| {
        Failure::checkpoint(
            "the state has no text under \"checkpoint\"; pass what state_dict() or load_state(path) returned",
        )
    })?;
    let bytes = STANDARD.decode(text).map_err(|cause| {
        Failure::checkpoint(format!("the state is damaged: {cause}; restore it, or use an earlier copy"))
    })?;
    let checkpoint = Checkpoint::from_bytes(&bytes)?;
    match state.get_item("step") {
        Ok(step) if step.extract::<u64>().ok() != Some(checkpoint.step()) => {
            Err(Failure::checkpoint(format!(
                "the state's \"step\" is {step}, but it was saved at step {}; load it unchanged, then call seek",
                checkpoint.step()
            )))
        }
        _ => Ok(checkpoint),
    }
}

/// Reads a checkpoint file, as the command and the Rust library write it, for `load_state_dict`.
#[pyfunction]
pub fn load_state(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyDict>> {
    to_dict(py, &py.detach(|| Checkpoint::load(path)).map_err(Failure::from)?)
}

/// Writes a `state_dict` as a checkpoint file. After a crash the file holds the old state or this one.
#[pyfunction]
pub fn save_state(state: &Bound<'_, PyAny>, path: PathBuf) -> Result<(), Failure> {
    let checkpoint = from_dict(state)?;
    Ok(state.py().detach(|| checkpoint.save(path))?)
}

#[pyfunction]
pub fn is_checkpoint(path: PathBuf) -> bool {
    checkpoint_report::is_checkpoint(&path)
}

/// What a `state_dict` holds, as JSON text.
#[pyfunction]
pub fn inspect_state(state: &Bound<'_, PyAny>) -> Result<String, Failure> {
    Ok(checkpoint_report::to_json(&from_dict(state)?).to_string())
}
