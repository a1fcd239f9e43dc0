//! A batch as Python sees it.
//!
//! Its NumPy arrays point into the batch's own buffers, and each has the batch as its `base`. So the buffers
//! go back to their worker only when the last array, view or tensor over them is gone.

#![allow(unsafe_code)]

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyTuple};
use tokenfeed::typed::AnyBatch;
use tokenfeed::{BatchArrayMut, Extra, any_typed, map_typed, with_typed};

use crate::memory::SharedArray;
use crate::process::ProcessLocal;
use crate::state;

/// A batch whose arrays have been handed over to NumPy.
struct SharedBatch<T: tokenfeed::Element> {
    /// Owns the memory of the arrays. Its own accessors for that memory must not be used.
    batch: tokenfeed::Batch<T>,
    max_seqlen: Option<usize>,
    element_arrays: Vec<SharedArray<T>>,
    u8_arrays: Vec<SharedArray<u8>>,
    i32_arrays: Vec<SharedArray<i32>>,
}

impl<T: tokenfeed::Element + numpy::Element> SharedBatch<T> {
    fn new(mut batch: tokenfeed::Batch<T>) -> Self {
        let max_seqlen = batch.max_seqlen();
        let (mut element_arrays, mut u8_arrays, mut i32_arrays) = (Vec::new(), Vec::new(), Vec::new());
        for (name, array) in batch.arrays_mut() {
            match array {
                BatchArrayMut::Element(view) => element_arrays.push(SharedArray::new(name, view)),
                BatchArrayMut::U8(view) => u8_arrays.push(SharedArray::new(name, view)),
                BatchArrayMut::I32(view) => i32_arrays.push(SharedArray::new(name, view)),
            }
        }
        Self { batch, max_seqlen, element_arrays, u8_arrays, i32_arrays }
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        (self.element_arrays.iter().map(|array| array.name))
            .chain(self.u8_arrays.iter().map(|array| array.name))
            .chain(self.i32_arrays.iter().map(|array| array.name))
    }
}

fn find<'a, T>(arrays: &'a [SharedArray<T>], name: &str) -> Option<&'a SharedArray<T>> {
    arrays.iter().find(|array| array.name == name)
}

/// One step's arrays on one rank. `ids, targets = batch` unpacks it.
///
/// The arrays are the loader's own memory, not copies. They may be kept and written to.
#[pyclass(frozen, module = "tokenfeed")]
pub struct Batch(ProcessLocal<any_typed!(SharedBatch)>);

impl From<AnyBatch> for Batch {
    fn from(batch: AnyBatch) -> Self {
        Self(ProcessLocal::new(map_typed!(batch, batch => SharedBatch::new(batch))))
    }
}

type Array<'py> = Option<Bound<'py, PyAny>>;

/// The array called `name`, if the batch has it.
fn array<'py>(owner: &Bound<'py, Batch>, name: &str) -> Array<'py> {
    // SAFETY: each array belongs to `owner`, which is frozen and holds the buffers until it is dropped.
    with_typed!(&*owner.get().0, shared => unsafe {
        (find(&shared.element_arrays, name).map(|array| array.to_numpy(owner)))
            .or_else(|| find(&shared.u8_arrays, name).map(|array| array.to_numpy(owner)))
            .or_else(|| find(&shared.i32_arrays, name).map(|array| array.to_numpy(owner)))
    })
}

#[pymethods]
impl Batch {
    /// The model's input, `[batch_size, seq_len]`.
    #[getter]
    fn ids<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, "ids")
    }

    /// The token to predict after each id, or `ignore_index`.
    #[getter]
    fn targets<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, "targets")
    }

    /// If among the `extras`: counts up from 0 within each row, document and run of padding.
    #[getter]
    fn position_ids<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, "position_ids")
    }

    /// If among the `extras`: documents numbered from 1 in each row, and 0 for padding.
    #[getter]
    fn segment_ids<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, "segment_ids")
    }

    /// If among the `extras`: the targets shifted right by one, for models that shift them back themselves.
    #[getter]
    fn labels<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, "labels")
    }

    /// If among the `extras`: 1 where the target counts, else 0, as `uint8`.
    #[getter]
    fn loss_mask<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, "loss_mask")
    }

    /// If among the `extras`: where `position_ids` is 0 in the flattened batch, then its length, as `int32`.
    #[getter]
    fn cu_seqlens<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, "cu_seqlens")
    }

    /// If among the `extras`: the place of each row's source among all by name, or -1 for padding, as `int32`.
    #[getter]
    fn source_ids<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, "source_ids")
    }

    /// Makes every extra an attribute. The getters above only add a docstring and a type.
    fn __getattr__<'py>(this: &Bound<'py, Self>, name: &str) -> PyResult<Array<'py>> {
        if !Extra::NAMES.contains(&name) {
            return Err(PyAttributeError::new_err(format!(
                "'tokenfeed.Batch' object has no attribute '{name}'"
            )));
        }
        Ok(array(this, name))
    }

    /// The largest difference between neighbours in `cu_seqlens`.
    #[getter]
    fn max_seqlen(&self) -> Option<usize> {
        with_typed!(&*self.0, shared => shared.max_seqlen)
    }

    /// Its step. Steps count from 0, and go on counting across resumes.
    #[getter]
    fn step(&self) -> u64 {
        with_typed!(&*self.0, shared => shared.batch.step())
    }

    /// The update that its step belongs to. Updates count from 0, and go on counting across resumes.
    #[getter]
    fn update(&self) -> u64 {
        with_typed!(&*self.0, shared => shared.batch.update())
    }

    /// Whether its step is the last of its update.
    #[getter]
    fn ends_update(&self) -> bool {
        with_typed!(&*self.0, shared => shared.batch.ends_update())
    }

    /// The position of the step's first row, over all ranks.
    #[getter]
    fn position(&self) -> u64 {
        with_typed!(&*self.0, shared => shared.batch.position())
    }

    /// `(batch_size, seq_len)`.
    #[getter]
    fn shape(&self) -> (usize, usize) {
        with_typed!(&*self.0, shared => shared.batch.shape())
    }

    /// The name of each row's source; `None` for a row of padding.
    #[getter]
    fn sources(&self) -> Vec<Option<&str>> {
        with_typed!(&*self.0, shared => shared.batch.sources().collect())
    }

    /// The target that the loss should ignore.
    #[getter]
    fn ignore_index(&self) -> i64 {
        with_typed!(&*self.0, shared => to_i64(shared.batch.ignore_index()))
    }

    /// How many targets are not ignored. Divide a summed loss by it, but note that it can be 0.
    #[getter]
    fn target_count(&self) -> usize {
        with_typed!(&*self.0, shared => {
            let targets = find(&shared.element_arrays, "targets").expect("every batch has targets");
            // SAFETY: `self` holds the buffers.
            unsafe { targets.count_except(shared.batch.ignore_index()) }
        })
    }

    /// The ids, the targets and the listed extras, by name.
    fn arrays<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        let arrays = PyDict::new(this.py());
        with_typed!(&*this.get().0, shared => {
            shared.names().try_for_each(|name| arrays.set_item(name, array(this, name)))?
        });
        Ok(arrays)
    }

    /// Keyword arguments for a Hugging Face causal model; see `tokenfeed.torch.Batch.model_inputs`. It needs PyTorch.
    #[pyo3(signature = (*, target_count=None, flatten=false))]
    fn model_inputs<'py>(
        this: &Bound<'py, Self>,
        target_count: Option<Bound<'py, PyAny>>,
        flatten: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let arguments = PyDict::new(this.py());
        arguments.set_item("target_count", target_count)?;
        arguments.set_item("flatten", flatten)?;
        this.py().import("tokenfeed.torch")?.call_method1("Batch", (this,))?.call_method(
            "model_inputs",
            (),
            Some(&arguments),
        )
    }

    /// The state just after this batch, however far the loader has gone since.
    fn state_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        state::to_dict(py, &py.detach(|| with_typed!(&*self.0, shared => shared.batch.checkpoint())))
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyIterator>> {
        PyTuple::new(this.py(), [Self::ids(this), Self::targets(this)])?.try_iter()
    }

    fn __repr__(&self) -> String {
        format!("Batch(step={}, shape={:?})", self.step(), self.shape())
    }
}

/// A plain `.into()` would be a useless conversion for one of the three types, which clippy refuses.
fn to_i64(value: impl Into<i64>) -> i64 {
    value.into()
}
