//! Memory that Rust and NumPy share, in both directions.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use numpy::ndarray::{ArrayView, ArrayViewMutD, IxDyn};
use numpy::{Element, PyArray, PyReadonlyArray1};
use pyo3::prelude::*;

/// A pointer to a slice that something else keeps alive.
struct SlicePointer<T>(NonNull<[T]>);

// SAFETY: it stands for a slice of integers, and every access through it is an `unsafe` block in this file.
unsafe impl<T: Send> Send for SlicePointer<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for SlicePointer<T> {}

/// One array of a batch, which NumPy may read and write. Once it has been made, Rust must not reach that
/// memory through the batch any more.
pub struct SharedArray<T> {
    pub name: &'static str,
    values: SlicePointer<T>,
    shape: IxDyn,
}

impl<T: Element + Copy + PartialEq> SharedArray<T> {
    pub fn new(name: &'static str, view: ArrayViewMutD<'_, T>) -> Self {
        let shape = view.raw_dim();
        let values = view.into_slice().expect("a batch's arrays are contiguous");
        Self { name, values: SlicePointer(values.into()), shape }
    }

    /// A writable NumPy array over the memory, which keeps `owner` alive.
    ///
    /// # Safety
    /// The memory must stay in place, and unused by Rust, for as long as `owner` lives.
    pub unsafe fn to_numpy<'py>(&self, owner: &Bound<'py, PyAny>) -> Bound<'py, PyAny> {
        // SAFETY: the shape and the pointer came from one contiguous view, and the caller guarantees that
        // its memory is alive. This view only carries the pointer, which came from a `&mut`, to NumPy.
        unsafe {
            let view = ArrayView::from_shape_ptr(self.shape.clone(), self.values.0.cast::<T>().as_ptr());
            PyArray::borrow_from_array(&view, owner.clone()).into_any()
        }
    }

    /// How many values differ from `value`.
    ///
    /// # Safety
    /// The memory must still be in place.
    pub unsafe fn count_except(&self, value: T) -> usize {
        // SAFETY: the caller guarantees that the memory is alive. We assume, as NumPy does, that no other
        // thread writes to an array while it is read.
        unsafe { self.values.0.as_ref() }.iter().filter(|&&other| other != value).count()
    }
}

/// The bytes of a NumPy array, for workers to read without the GIL.
pub struct ArrayBytes {
    bytes: SlicePointer<u8>,
    _array: Py<PyAny>,
}

impl ArrayBytes {
    pub fn new(array: &PyReadonlyArray1<'_, u8>) -> PyResult<Self> {
        Ok(Self { bytes: SlicePointer(array.as_slice()?.into()), _array: array.as_any().clone().unbind() })
    }
}

impl AsRef<[u8]> for ArrayBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the array is contiguous and we hold a reference to it, so NumPy neither frees nor resizes
        // it. We assume, and cannot enforce, that nobody writes to it meanwhile; the manual says so.
        unsafe { self.bytes.0.as_ref() }
    }
}
