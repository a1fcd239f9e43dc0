//! The default masks of a Python mapping, chosen and combined by the loader's own rules.

use std::collections::BTreeMap;

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::value::to_raw_value;
use shard_reader::internal::{DefaultMasks, IdLines, MaskEvidence, MaskKind, WantedColumns, WantedMask};

/// The default masks that go with the ids under `column`, in a row that has sequences under `keys`.
#[pyfunction]
pub fn default_masks(column: &str, keys: Vec<String>) -> PyResult<Vec<&'static str>> {
    let list = to_raw_value(&[0]).expect("a list is JSON");
    let row: BTreeMap<_, _> =
        keys.into_iter().chain([column.to_owned()]).map(|key| (key, list.clone())).collect();
    let wanted = WantedColumns { ids: Some(column), mask: WantedMask::of(&[]) };
    let chosen = IdLines::new(&row, wanted).map_err(PyValueError::new_err)?.default_masks();
    Ok(chosen.iter().map(|(_, name, _)| name).collect())
}

/// A flag for each id, which is 1 where all the default `masks` say that it is trained on.
#[pyfunction]
pub fn combine_masks<'py>(
    ids: PyReadonlyArray1<'py, i64>,
    masks: BTreeMap<String, PyReadonlyArray1<'py, i64>>,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let (py, ids) = (ids.py(), ids.as_slice()?);
    let mut flags = vec![1; ids.len()];
    for (_, name, mut kind) in DefaultMasks::COLUMNS.iter() {
        let Some(values) = masks.get(name).map(PyReadonlyArray1::as_slice).transpose()? else { continue };
        if values.len() != ids.len() {
            return Err(PyValueError::new_err(format!(
                "its {name} has {} values for {} ids",
                values.len(),
                ids.len()
            )));
        }
        // `tokenfeed.build` also takes ones and zeros as `labels`.
        if kind == MaskKind::Labels {
            let mut evidence = MaskEvidence::default();
            evidence.observe(values, ids);
            kind = MaskKind::NAMED.given(evidence);
        }
        kind.apply(values, ids, 0, &mut flags)
            .map_err(|problem| PyValueError::new_err(format!("{name}: {problem}")))?;
    }
    Ok(PyArray1::from_iter(py, flags.into_iter().map(i64::from)))
}

/// The set of the default masks with these names.
pub fn set_of(names: &[String]) -> DefaultMasks {
    let named = DefaultMasks::COLUMNS.iter().filter(|(_, name, _)| names.iter().any(|given| given == name));
    named.fold(DefaultMasks::default(), |all, (one, ..)| all.with(one))
}
