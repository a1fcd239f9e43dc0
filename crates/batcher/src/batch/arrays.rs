//! The table of a batch's named arrays, and the ways to read them.
//!
//! Allocation, the memory check, the command line, Python and the adapters all work from this table. To add
//! an extra:
//!
//! 1. Add its variant to [`Extra`], which gives it its name.
//! 2. Add its line to [`format()`], and an accessor to `Batch` below.
//! 3. Compute it in `fill/extras.rs`.

use ndarray::{ArrayD, ArrayView2, ArrayViewD, ArrayViewMutD, IxDyn};

use crate::batch::buffers::{Buffers, Values};
use crate::batch::{Batch, WHOLE_ROWS};
use crate::element::Element;
use crate::settings::Extra;

/// The type and the shape of each extra.
pub(super) fn format(extra: Extra) -> (ValueType, Shape) {
    match extra {
        Extra::PositionIds => (ValueType::Element, Shape::LikeIds),
        Extra::SegmentIds => (ValueType::Element, Shape::LikeIds),
        Extra::CuSeqlens => (ValueType::I32, Shape::List),
        Extra::LossMask => (ValueType::U8, Shape::LikeIds),
        Extra::Labels => (ValueType::Element, Shape::LikeIds),
        Extra::SourceIds => (ValueType::I32, Shape::Rows),
    }
}

#[derive(Clone, Copy)]
pub(super) enum ValueType {
    /// The type of the batch's ids.
    Element,
    I32,
    U8,
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// `[batch_size, seq_len]`.
    LikeIds,
    /// `[batch_size]`.
    Rows,
    /// One dimension, whose length depends on the data.
    List,
}

impl Shape {
    /// How many values to allocate in advance.
    pub fn initial_len(self, (batch_size, seq_len): (usize, usize)) -> usize {
        match self {
            Self::LikeIds => batch_size * seq_len,
            Self::Rows => batch_size,
            Self::List => 0,
        }
    }

    /// The dimensions of an array that holds `len` values.
    fn dimensions(self, (batch_size, seq_len): (usize, usize), len: usize) -> IxDyn {
        match self {
            Self::LikeIds => IxDyn(&[batch_size, seq_len]),
            Self::Rows | Self::List => IxDyn(&[len]),
        }
    }
}

/// A view of one array of a [`Batch`], as [`Batch::arrays`] gives it. It is always contiguous.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum BatchArray<'a, T: Element = i64> {
    /// An array of the batch's element type, such as `ids`.
    Element(ArrayViewD<'a, T>),
    /// An array that is always `i32`, such as `cu_seqlens`.
    I32(ArrayViewD<'a, i32>),
    /// An array that is always `u8`, such as `loss_mask`.
    U8(ArrayViewD<'a, u8>),
}

impl<T: Element> BatchArray<'_, T> {
    /// A copy as `i64`, which can hold the values of every array.
    pub fn to_i64(&self) -> ArrayD<i64> {
        match self {
            Self::Element(view) => view.mapv(Into::into),
            Self::I32(view) => view.mapv(Into::into),
            Self::U8(view) => view.mapv(Into::into),
        }
    }
}

/// A writable [`BatchArray`].
#[doc(hidden)]
pub enum BatchArrayMut<'a, T> {
    Element(ArrayViewMutD<'a, T>),
    I32(ArrayViewMutD<'a, i32>),
    U8(ArrayViewMutD<'a, u8>),
}

impl<T: Element> Batch<T> {
    /// Every array of the batch with its name: `ids`, `targets`, and then each of the config's `extras`.
    ///
    /// Use it for code that should work with any extra, such as copying a batch to a device.
    ///
    /// ```
    /// use batcher::{Extra, Settings, SourceSettings, Stream};
    ///
    /// let mut settings = Settings::default();
    /// settings.sources = vec![SourceSettings::new(vec![1u16, 2, 3, 4, 5])];
    /// settings.seq_len = Some(4);
    /// settings.extras = vec![Extra::Labels];
    /// let batch = Stream::open(&settings)?.batch(0)?;
    ///
    /// let lines = Vec::from_iter(batch.arrays().map(|(name, array)| format!("{name} {}", array.to_i64())));
    /// assert_eq!(lines, ["ids [[1, 2, 3, 4]]", "targets [[2, 3, 4, 5]]", "labels [[-100, 2, 3, 4]]"]);
    /// # Ok::<(), batcher::Error>(())
    /// ```
    pub fn arrays(&self) -> impl Iterator<Item = (&'static str, BatchArray<'_, T>)> {
        fn view<U>(values: &[U], shape: Shape, batch: (usize, usize)) -> ArrayViewD<'_, U> {
            ArrayViewD::from_shape(shape.dimensions(batch, values.len()), values).expect(WHOLE_ROWS)
        }
        let batch = self.shape();
        let Buffers { ids, targets, extras, .. } = &*self.buffers;
        let always = [("ids", ids), ("targets", targets)]
            .map(|(name, values)| (name, BatchArray::Element(view(values, Shape::LikeIds, batch))));
        always.into_iter().chain(extras.iter().map(move |(extra, values)| {
            let (_, shape) = format(extra);
            let array = match values {
                Values::Element(values) => BatchArray::Element(view(values, shape, batch)),
                Values::I32(values) => BatchArray::I32(view(values, shape, batch)),
                Values::U8(values) => BatchArray::U8(view(values, shape, batch)),
            };
            (extra.into(), array)
        }))
    }

    /// Like [`arrays`](Self::arrays), for bindings that lend the memory to another language as writable
    /// arrays. The values are on the heap, so they stay in place when the batch moves.
    #[doc(hidden)]
    pub fn arrays_mut(&mut self) -> impl Iterator<Item = (&'static str, BatchArrayMut<'_, T>)> {
        fn view<U>(values: &mut [U], shape: Shape, batch: (usize, usize)) -> ArrayViewMutD<'_, U> {
            ArrayViewMutD::from_shape(shape.dimensions(batch, values.len()), values).expect(WHOLE_ROWS)
        }
        let batch = self.shape();
        let Buffers { ids, targets, extras, .. } = &mut *self.buffers;
        let always = [("ids", ids), ("targets", targets)]
            .map(|(name, values)| (name, BatchArrayMut::Element(view(values, Shape::LikeIds, batch))));
        always.into_iter().chain(extras.iter_mut().map(move |(extra, values)| {
            let (_, shape) = format(extra);
            let array = match values {
                Values::Element(values) => BatchArrayMut::Element(view(values, shape, batch)),
                Values::I32(values) => BatchArrayMut::I32(view(values, shape, batch)),
                Values::U8(values) => BatchArrayMut::U8(view(values, shape, batch)),
            };
            (extra.into(), array)
        }))
    }

    /// [`Extra::PositionIds`], if it is among the config's `extras`.
    pub fn position_ids(&self) -> Option<ArrayView2<'_, T>> {
        Some(self.as_rows(self.buffers.extras.elements(Extra::PositionIds)?))
    }

    /// [`Extra::SegmentIds`], if it is among the config's `extras`.
    pub fn segment_ids(&self) -> Option<ArrayView2<'_, T>> {
        Some(self.as_rows(self.buffers.extras.elements(Extra::SegmentIds)?))
    }

    /// [`Extra::CuSeqlens`], if it is among the config's `extras`.
    pub fn cu_seqlens(&self) -> Option<&[i32]> {
        self.buffers.extras.i32s(Extra::CuSeqlens)
    }

    /// The largest difference between neighbours in [`cu_seqlens`](Self::cu_seqlens).
    pub fn max_seqlen(&self) -> Option<usize> {
        self.cu_seqlens().map(|_| self.buffers.extras.max_seqlen)
    }

    /// [`Extra::LossMask`], if it is among the config's `extras`.
    pub fn loss_mask(&self) -> Option<ArrayView2<'_, u8>> {
        Some(self.as_rows(self.buffers.extras.bytes(Extra::LossMask)?))
    }

    /// [`Extra::Labels`], if it is among the config's `extras`.
    pub fn labels(&self) -> Option<ArrayView2<'_, T>> {
        Some(self.as_rows(self.buffers.extras.elements(Extra::Labels)?))
    }

    /// [`Extra::SourceIds`], if it is among the config's `extras`.
    pub fn source_ids(&self) -> Option<&[i32]> {
        self.buffers.extras.i32s(Extra::SourceIds)
    }
}
