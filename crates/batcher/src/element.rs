//! The integer types that a batch can hold.

use std::fmt::{Debug, Display};

/// The type of a batch's ids and targets: `i64`, `i32` or `u32`.
pub trait Element:
    sealed::Sealed + Copy + Default + Ord + Debug + Display + Into<i64> + Send + Sync + 'static
{
}

pub(crate) mod sealed {
    pub trait Sealed: Sized {
        const NAME: &str;
        /// Every token is below this.
        const LIMIT: u64;
        /// The default `ignore_index`.
        const IGNORE: i64;
        /// Keeps the low bits.
        fn wrap(value: u64) -> Self;
    }
}

macro_rules! element {
    ($type:ident, $limit:expr, $ignore:expr) => {
        impl Element for $type {}

        impl sealed::Sealed for $type {
            const NAME: &str = stringify!($type);
            const LIMIT: u64 = $limit;
            const IGNORE: i64 = $ignore;

            #[inline(always)]
            fn wrap(value: u64) -> Self {
                value as $type
            }
        }
    };
}

element!(i64, 1 << 63, -100);
element!(i32, 1 << 31, -100);
// The largest value is left out, since it would pass for an ignored target.
element!(u32, u32::MAX as u64, u32::MAX as i64);
