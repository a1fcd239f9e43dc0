//! Streams, loaders and batches whose element type is chosen at run time.
//!
//! The command line and Python both take the type as a name. This module is the one place that lists the
//! types, and turns such a name into generic code.

use strum::{Display, EnumString, VariantNames};

use crate::{Batch, Loader, Result, Stream};

/// The name of an element type. NumPy's spellings parse too.
#[derive(Clone, Copy, Debug, Default, Display, EnumString, VariantNames)]
pub enum OutputDtype {
    #[default]
    #[strum(to_string = "i64", serialize = "int64")]
    I64,
    #[strum(to_string = "i32", serialize = "int32")]
    I32,
    #[strum(to_string = "u32", serialize = "uint32")]
    U32,
}

impl OutputDtype {
    pub const NAMES: &[&str] = Self::VARIANTS;

    pub fn cast(self, stream: &Stream) -> Result<AnyStream> {
        Ok(match self {
            Self::I64 => Typed::I64(stream.clone()),
            Self::I32 => Typed::I32(stream.cast()?),
            Self::U32 => Typed::U32(stream.cast()?),
        })
    }
}

/// A value of a generic type, for one of the element types.
#[derive(Clone)]
pub enum Typed<A, B, C> {
    I64(A),
    I32(B),
    U32(C),
}

/// The type [`Typed`] over the generic type `$generic`.
#[doc(hidden)]
#[macro_export]
macro_rules! any_typed {
    ($generic:ident) => { $crate::typed::Typed<$generic<i64>, $generic<i32>, $generic<u32>> };
}

/// Evaluates `$body` with `$value` bound to whatever the [`Typed`] holds.
#[doc(hidden)]
#[macro_export]
macro_rules! with_typed {
    ($typed:expr, $value:ident => $body:expr) => {
        match $typed {
            $crate::typed::Typed::I64($value) => $body,
            $crate::typed::Typed::I32($value) => $body,
            $crate::typed::Typed::U32($value) => $body,
        }
    };
}

/// Like `with_typed!`, for a result whose type depends on the element type. It gives another [`Typed`].
#[doc(hidden)]
#[macro_export]
macro_rules! map_typed {
    ($typed:expr, $value:ident => $body:expr) => {
        match $typed {
            $crate::typed::Typed::I64($value) => $crate::typed::Typed::I64($body),
            $crate::typed::Typed::I32($value) => $crate::typed::Typed::I32($body),
            $crate::typed::Typed::U32($value) => $crate::typed::Typed::U32($body),
        }
    };
}

pub type AnyStream = any_typed!(Stream);
pub type AnyLoader = any_typed!(Loader);
pub type AnyBatch = any_typed!(Batch);

impl AnyStream {
    /// Starts a loader's workers on this stream.
    pub fn start(&self) -> Result<AnyLoader> {
        Ok(map_typed!(self, stream => Loader::from_stream(stream.clone())?))
    }
}
