//! Memory that Rust and NumPy share, in both directions.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::slice;

use numpy::ndarray::{ArrayView, Dimension, IntoDimension};
use numpy::{Element, PyArray, PyReadonlyArray1};
use pyo3::prelude::*;

/// One array of a batch. Once it is made, nothing reaches that memory through the batch itself.
pub struct Region<T>(NonNull<[T]>);

// SAFETY: it stands for a slice of integers, and every access through it is an unsafe method below.
unsafe impl<T: Send> Send for Region<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Region<T> {}

impl<T: Element + Copy + PartialEq> Region<T> {
    pub fn new(values: &mut [T]) -> Self {
        Self(values.into())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// A writable array over the memory, which keeps `owner` alive.
    ///
    /// # Safety
    /// The memory must stay in place, and unused by Rust, for as long as `owner` lives.
    pub unsafe fn lend<'py, D: Dimension>(
        &self,
        shape: impl IntoDimension<Dim = D>,
        owner: &Bound<'py, PyAny>,
    ) -> Bound<'py, PyAny> {
        let shape = shape.into_dimension();
        assert_eq!(shape.size(), self.len());
        // SAFETY: the shape covers exactly the region, and the caller vouches for its life. The view only
        // carries the pointer, which came from a `&mut`, to NumPy.
        unsafe {
            let view = ArrayView::from_shape_ptr(shape, self.0.cast::<T>().as_ptr());
            PyArray::borrow_from_array(&view, owner.clone()).into_any()
        }
    }

    /// How many values differ from `value`.
    ///
    /// # Safety
    /// The memory must still be in place.
    pub unsafe fn count_except(&self, value: T) -> usize {
        // SAFETY: the caller vouches for the memory. We assume, as NumPy does, that no other thread
        // writes to an array while it is read.
        unsafe { self.0.as_ref() }.iter().filter(|&&other| other != value).count()
    }
}

/// The bytes of a NumPy array, for workers to read without the GIL.
pub struct ArrayBytes {
    bytes: Region<u8>,
    _array: Py<PyAny>,
}

impl ArrayBytes {
    pub fn new(array: &PyReadonlyArray1<'_, u8>) -> PyResult<Self> {
        Ok(Self { bytes: Region(array.as_slice()?.into()), _array: array.as_any().clone().unbind() })
    }
}

impl AsRef<[u8]> for ArrayBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the array is contiguous and we hold a reference to it, so NumPy neither frees nor resizes
        // it. We assume, and cannot enforce, that nobody writes to it meanwhile; the guide says so.
        unsafe { slice::from_raw_parts(self.bytes.0.cast().as_ptr(), self.bytes.len()) }
    }
}
