//! The integer types that a batch can hold.

use std::fmt::{Debug, Display};

/// The type of a batch's ids and targets: `i64`, `i32` or `u32`.
pub trait Element:
    sealed::Sealed + Copy + Default + Ord + Debug + Display + Into<i64> + Send + Sync + 'static
{
}

pub(crate) mod sealed {
    /// What the loader needs to know about an element type. Being private, it keeps the list of types closed.
    pub trait Sealed: bytemuck::Pod {
        const NAME: &str;
        /// Only tokens below this can be delivered in this type.
        const TOKEN_LIMIT: u64;
        const DEFAULT_IGNORE_INDEX: i64;
        /// Converts like `as`, keeping the low bits. The caller checks the range separately.
        fn wrap(value: u64) -> Self;
    }
}

macro_rules! element {
    ($type:ident, $token_limit:expr, $default_ignore_index:expr) => {
        impl Element for $type {}

        impl sealed::Sealed for $type {
            const NAME: &str = stringify!($type);
            const TOKEN_LIMIT: u64 = $token_limit;
            const DEFAULT_IGNORE_INDEX: i64 = $default_ignore_index;

            #[inline(always)]
            fn wrap(value: u64) -> Self {
                value as $type
            }
        }
    };
}

// `i64::MAX` is not a valid token, because the reader gives it for any larger `u64`.
element!(i64, i64::MAX as u64, -100);
element!(i32, 1 << 31, -100);
// `u32::MAX` is not a valid token, because it would be taken for an ignored target.
element!(u32, u32::MAX as u64, u32::MAX as i64);
