//! A batch as Python sees it. Each array has the batch as its base, so the buffers go back to their worker
//! only when the last array, view or tensor over them is gone.

#![allow(unsafe_code)]

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyTuple};

use crate::memory::Region;
use crate::process::Local;
use crate::{Typed, state};

pub type AnyBatch = Typed<tokenfeed::Batch<i64>, tokenfeed::Batch<i32>, tokenfeed::Batch<u32>>;

/// The arrays of the batch's element type, in the order of `slices_mut`.
const NAMES: [&str; 5] = ["ids", "targets", "position_ids", "segment_ids", "labels"];

struct Lent<T: tokenfeed::Element> {
    /// Owns the memory of the regions, on the heap. Its own accessors to that memory are not used.
    batch: tokenfeed::Batch<T>,
    max_seqlen: Option<usize>,
    arrays: [Option<Region<T>>; 5],
    loss_mask: Option<Region<u8>>,
    cu_seqlens: Option<Region<i32>>,
}

impl<T: tokenfeed::Element + numpy::Element> Lent<T> {
    fn new(mut batch: tokenfeed::Batch<T>) -> Self {
        let max_seqlen = batch.max_seqlen();
        let (arrays, loss_mask, cu_seqlens) = batch.slices_mut();
        Self {
            arrays: arrays.map(|array| array.map(Region::new)),
            loss_mask: loss_mask.map(Region::new),
            cu_seqlens: cu_seqlens.map(Region::new),
            max_seqlen,
            batch,
        }
    }
}

/// One step's arrays on one rank. `ids, targets = batch` unpacks it.
///
/// The arrays are the loader's own memory, not copies. They may be kept and written to.
#[pyclass(frozen, module = "tokenfeed")]
pub struct Batch(Local<Typed<Lent<i64>, Lent<i32>, Lent<u32>>>);

impl From<AnyBatch> for Batch {
    fn from(batch: AnyBatch) -> Self {
        Self(Local::new(map!(batch, batch => Lent::new(batch))))
    }
}

type Array<'py> = Option<Bound<'py, PyAny>>;

fn array<'py>(owner: &Bound<'py, Batch>, index: usize) -> Array<'py> {
    each!(&*owner.get().0, lent => {
        // SAFETY: the region is of `owner`, which is frozen and holds the buffers until it is dropped.
        Some(unsafe { lent.arrays[index].as_ref()?.lend(lent.batch.shape(), owner) })
    })
}

#[pymethods]
impl Batch {
    /// The model's input, `[batch_size, seq_len]`.
    #[getter]
    fn ids<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, 0)
    }

    /// The token to predict at each place, or `ignore_index`.
    #[getter]
    fn targets<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, 1)
    }

    /// If among the `extras`: 0 at the start of each row, document and run of padding.
    #[getter]
    fn position_ids<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, 2)
    }

    /// If among the `extras`: documents numbered from 1 in each row, and 0 for padding.
    #[getter]
    fn segment_ids<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, 3)
    }

    /// If among the `extras`: the targets one place later, for models that shift by themselves.
    #[getter]
    fn labels<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        array(this, 4)
    }

    /// If among the `extras`: 1 where the target counts, else 0, as `uint8`.
    #[getter]
    fn loss_mask<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        let region = each!(&*this.get().0, lent => lent.loss_mask.as_ref())?;
        // SAFETY: as in `array`.
        Some(unsafe { region.lend(this.get().shape(), this) })
    }

    /// If among the `extras`: where `position_ids` is 0 in the flattened batch, then its length, as `int32`.
    #[getter]
    fn cu_seqlens<'py>(this: &Bound<'py, Self>) -> Array<'py> {
        let region = each!(&*this.get().0, lent => lent.cu_seqlens.as_ref())?;
        // SAFETY: as in `array`.
        Some(unsafe { region.lend(region.len(), this) })
    }

    /// The longest gap in `cu_seqlens`.
    #[getter]
    fn max_seqlen(&self) -> Option<usize> {
        each!(&*self.0, lent => lent.max_seqlen)
    }

    /// Its step, from 0, counted on across resumes.
    #[getter]
    fn step(&self) -> u64 {
        each!(&*self.0, lent => lent.batch.step())
    }

    /// The position of the step's first sample, over all ranks.
    #[getter]
    fn position(&self) -> u64 {
        each!(&*self.0, lent => lent.batch.position())
    }

    /// `(batch_size, seq_len)`.
    #[getter]
    fn shape(&self) -> (usize, usize) {
        each!(&*self.0, lent => lent.batch.shape())
    }

    /// The name of each row's source; `None` for a row of padding.
    #[getter]
    fn sources(&self) -> Vec<Option<&str>> {
        each!(&*self.0, lent => lent.batch.sources().collect())
    }

    /// The target that does not count.
    #[getter]
    fn ignore_index(&self) -> i64 {
        each!(&*self.0, lent => widen(lent.batch.ignore_index()))
    }

    /// How many targets count, to divide a summed loss by. It can be 0.
    #[getter]
    fn target_count(&self) -> usize {
        each!(&*self.0, lent => lent.arrays[1].as_ref().map_or(0, |targets| {
            // SAFETY: `self` holds the buffers.
            unsafe { targets.count_except(lent.batch.ignore_index()) }
        }))
    }

    /// The ids, the targets and the listed extras, by name.
    fn arrays<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        let arrays = PyDict::new(this.py());
        let of_element = NAMES.into_iter().enumerate().map(|(index, name)| (name, array(this, index)));
        let others = [("loss_mask", Self::loss_mask(this)), ("cu_seqlens", Self::cu_seqlens(this))];
        for (name, array) in of_element.chain(others) {
            array.map(|array| arrays.set_item(name, array)).transpose()?;
        }
        Ok(arrays)
    }

    /// The state just after this batch, however far the loader has gone since.
    fn state_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        state::to_dict(py, &py.detach(|| each!(&*self.0, lent => lent.batch.checkpoint())))
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyIterator>> {
        PyTuple::new(this.py(), [Self::ids(this), Self::targets(this)])?.try_iter()
    }

    fn __repr__(&self) -> String {
        format!("Batch(step={}, shape={:?})", self.step(), self.shape())
    }
}

fn widen(value: impl Into<i64>) -> i64 {
    value.into()
}
