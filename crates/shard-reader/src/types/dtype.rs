//! The integer types that tokens are stored in, and how their bytes become `i64`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Error, Result, parse_choice};

/// The stored value that stands for "no token here". Among tokens it is padding, and in a mask it marks a
/// token that is not trained on. It is PyTorch's default `ignore_index`.
pub const PADDING: i64 = -100;

/// The integer type of stored tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Dtype {
    /// Unsigned, 8 bits.
    U8,
    /// Signed, 8 bits.
    I8,
    /// Unsigned, 16 bits.
    U16,
    /// Signed, 16 bits.
    I16,
    /// Unsigned, 32 bits.
    U32,
    /// Signed, 32 bits.
    I32,
    /// Unsigned, 64 bits.
    U64,
    /// Signed, 64 bits.
    I64,
}

impl FromStr for Dtype {
    type Err = Error;

    /// Also takes NumPy's names, such as `uint16`.
    fn from_str(text: &str) -> Result<Self> {
        let short = text.to_ascii_lowercase().replace("uint", "u").replace("int", "i");
        parse_choice(&short)
            .or_else(|_| parse_choice(text))
            .map_err(|problem| Error::setting("dtype", problem))
    }
}

impl Serialize for Dtype {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Dtype {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

impl Dtype {
    /// Bytes in one token.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 => 4,
            Self::U64 | Self::I64 => 8,
        }
    }

    /// [`size`](Self::size) as a `u64`, for arithmetic on file offsets.
    #[inline]
    pub(crate) const fn width(self) -> u64 {
        self.size() as u64
    }

    /// The tokens that this type can hold. Tokens are handled as `i64`, so `u64` ends at `i64::MAX`.
    #[doc(hidden)]
    pub fn value_range(self) -> RangeInclusive<i64> {
        let signed_max = i64::MAX >> (64 - 8 * self.size());
        match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => !signed_max..=signed_max,
            _ => 0..=signed_max.saturating_mul(2).saturating_add(1),
        }
    }

    /// The type of `width` bytes, if there is one.
    pub(crate) fn of(width: u64, signed: bool) -> Option<Self> {
        let (unsigned_type, signed_type) = match width {
            1 => (Self::U8, Self::I8),
            2 => (Self::U16, Self::I16),
            4 => (Self::U32, Self::I32),
            8 => (Self::U64, Self::I64),
            _ => return None,
        };
        Some(if signed { signed_type } else { unsigned_type })
    }

    /// The first of the little-endian tokens in `bytes` that [`widen`](Self::widen) turns into `i64::MAX`.
    pub(crate) fn first_too_large(self, bytes: &[u8]) -> Option<u64> {
        let mut tokens = bytes.as_chunks().0.iter().map(|&token| u64::from_le_bytes(token));
        (self == Self::U64).then(|| tokens.find(|&token| token >= i64::MAX as u64)).flatten()
    }

    /// Decodes little-endian `bytes` into the front of `out`, and says how many tokens they held.
    pub(crate) fn widen(self, bytes: &[u8], out: &mut [i64]) -> usize {
        fn each<const N: usize>(bytes: &[u8], out: &mut [i64], decode: impl Fn([u8; N]) -> i64) -> usize {
            for (token, stored) in out.iter_mut().zip(bytes.as_chunks().0) {
                *token = decode(*stored);
            }
            bytes.len() / N
        }
        match self {
            Self::U8 => each(bytes, out, |b| u8::from_le_bytes(b).into()),
            Self::I8 => each(bytes, out, |b| i8::from_le_bytes(b).into()),
            Self::U16 => each(bytes, out, |b| u16::from_le_bytes(b).into()),
            Self::I16 => each(bytes, out, |b| i16::from_le_bytes(b).into()),
            Self::U32 => each(bytes, out, |b| u32::from_le_bytes(b).into()),
            Self::I32 => each(bytes, out, |b| i32::from_le_bytes(b).into()),
            // Saturating, so that no huge value wraps around to `PADDING`.
            Self::U64 => each(bytes, out, |b| u64::from_le_bytes(b).try_into().unwrap_or(i64::MAX)),
            Self::I64 => each(bytes, out, i64::from_le_bytes),
        }
    }
}
