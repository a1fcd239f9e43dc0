//! The settings that are one word out of a few: token types, formats and ways to read.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// Declares an enum whose variants are parsed from, and shown as, fixed words.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident, $setting:literal {
        $($(#[$doc:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)*
                    _ => Err(Error::setting(
                        $setting,
                        format!("{text:?} is not known; use one of {}", [$($word),*].join(", ")),
                    )),
                }
            }
        }
    };
}

words! {
    /// The integer type of stored tokens.
    Dtype, "dtype" {
        /// Unsigned, 8 bits.
        U8 = "u8" | "uint8",
        /// Signed, 8 bits.
        I8 = "i8" | "int8",
        /// Unsigned, 16 bits.
        U16 = "u16" | "uint16",
        /// Signed, 16 bits.
        I16 = "i16" | "int16",
        /// Unsigned, 32 bits.
        U32 = "u32" | "uint32",
        /// Signed, 32 bits.
        I32 = "i32" | "int32",
        /// Unsigned, 64 bits.
        U64 = "u64" | "uint64",
        /// Signed, 64 bits.
        I64 = "i64" | "int64",
    }
}

words! {
    /// A family of shard files.
    Format, "format" {
        /// Integers back to back, with no header.
        Raw = "raw",
        /// Raw tokens described by a JSON file beside them.
        Sidecar = "sidecar",
        /// NumPy arrays.
        Npy = "npy",
        /// The headerless `.npy` files of OLMo and Dolma.
        Dolma = "dolma",
        /// llm.c and modded-nanogpt shards.
        Llmc = "llmc",
        /// Megatron `.bin` with `.idx`.
        Megatron = "megatron",
        /// datatrove `.ds`.
        Datatrove = "datatrove",
        /// Mosaic streaming shards.
        Mds = "mds",
        /// litdata token chunks.
        Litdata = "litdata",
        /// Arrow IPC, as Hugging Face `save_to_disk` writes it.
        Arrow = "arrow",
        /// Parquet.
        Parquet = "parquet",
        /// Decimal integers.
        Text = "text",
        /// JSON Lines with a list of ids in each object.
        Jsonl = "jsonl",
        /// A folder with a `tokenfeed.json` manifest.
        Tokenfeed = "tokenfeed",
        /// [`Tokens`](crate::Tokens) in memory.
        Memory = "memory",
        /// A user's own [`Shard`](crate::Shard).
        Custom = "custom",
    }
}

words! {
    /// How files are read. It never changes what is read.
    #[derive(Default)]
    Io, "io" {
        /// Maps files, but reads them where a map is refused or the file system is remote.
        #[default]
        Auto = "auto",
        /// Always maps.
        Mmap = "mmap",
        /// Always reads, and notices at once when a file changes.
        Read = "read",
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

    #[inline]
    pub(crate) const fn width(self) -> u64 {
        self.size() as u64
    }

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
            // Saturating, so that no huge value passes for the padding mark.
            Self::U64 => each(bytes, out, |b| u64::from_le_bytes(b).try_into().unwrap_or(i64::MAX)),
            Self::I64 => each(bytes, out, i64::from_le_bytes),
        }
    }
}
