//! What a user can give as a source: paths, tokens in memory, or a format of their own.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Dtype, Error, Redacted, Result};

/// A user's own format: a sequence of tokens that can be read at any offset, from any thread.
///
/// Every method must give the same answer each time, or the stream is not reproducible.
pub trait Shard: Send + Sync + 'static {
    /// The name in errors, checkpoints and `exclude`.
    fn name(&self) -> &str;

    /// How many tokens the shard holds.
    fn token_count(&self) -> u64;

    /// Fills `out` with the tokens from `offset` on. They always lie inside the shard.
    fn read(&self, offset: u64, out: &mut [i64]) -> io::Result<()>;

    /// The width of the rows, if the shard holds rows.
    fn row_len(&self) -> Option<u64> {
        None
    }

    /// Where each document ends, in tokens from the shard's start, in ascending order.
    fn document_ends(&self) -> Option<&[u64]> {
        None
    }

    /// Whether the shard has a loss mask, which [`read_mask`](Self::read_mask) then gives.
    fn has_mask(&self) -> bool {
        false
    }

    /// Fills `out` with one flag for each token from `offset` on: 1 if it is trained on, else 0.
    fn read_mask(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let _ = offset;
        out.fill(1);
        Ok(())
    }
}

impl fmt::Debug for dyn Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shard")
            .field("name", &Redacted(self.name()))
            .field("tokens", &self.token_count())
            .finish()
    }
}

pub(crate) type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Tokens in memory, read in place. Cloning shares them.
#[derive(Clone)]
pub struct Tokens {
    pub(crate) bytes: SharedBytes,
    pub(crate) dtype: Dtype,
    pub(crate) row_len: Option<u64>,
}

impl Tokens {
    /// Takes little-endian tokens from whatever owns them. They need not be aligned.
    pub fn from_bytes(owner: impl AsRef<[u8]> + Send + Sync + 'static, dtype: Dtype) -> Result<Self> {
        let len = owner.as_ref().len();
        if len % dtype.size() != 0 {
            let problem =
                format!("{len} bytes in memory are not a whole number of {dtype} tokens; check the type");
            return Err(Error::setting("dtype", problem));
        }
        Ok(Self { bytes: Arc::new(owner), dtype, row_len: None })
    }

    /// Declares that the tokens are rows of this width.
    #[must_use]
    pub fn with_row_len(self, row_len: u64) -> Self {
        Self { row_len: Some(row_len), ..self }
    }

    pub(crate) fn count(&self) -> u64 {
        (*self.bytes).as_ref().len() as u64 / self.dtype.width()
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").field("count", &self.count()).field("dtype", &self.dtype).finish()
    }
}

impl PartialEq for Tokens {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.row_len) == (other.dtype, other.row_len)
            && (Arc::ptr_eq(&self.bytes, &other.bytes) || (*self.bytes).as_ref() == (*other.bytes).as_ref())
    }
}

struct Integers<T>(Vec<T>);

impl<T: bytemuck::Pod> AsRef<[u8]> for Integers<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// One part of a source. Its `Debug` leaves out a URL's password and query.
#[derive(Clone)]
#[non_exhaustive]
pub enum Input {
    /// A file, folder, glob, Megatron prefix or URL.
    Path(PathBuf),
    /// Tokens in memory.
    Memory(Tokens),
    /// A user's own format.
    Shard(Arc<dyn Shard>),
}

impl std::fmt::Debug for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(path) => f.debug_tuple("Path").field(&Redacted(path)).finish(),
            Self::Memory(tokens) => f.debug_tuple("Memory").field(tokens).finish(),
            Self::Shard(shard) => f.debug_tuple("Shard").field(shard).finish(),
        }
    }
}

/// A user's own shard equals only itself.
impl PartialEq for Input {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Path(own), Self::Path(other)) => own == other,
            (Self::Memory(own), Self::Memory(other)) => own == other,
            (Self::Shard(own), Self::Shard(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }
}

macro_rules! from_vectors {
    ($($integer:ty => $dtype:ident),*) => {$(
        impl From<Vec<$integer>> for Tokens {
            fn from(tokens: Vec<$integer>) -> Self {
                Self { bytes: Arc::new(Integers(tokens)), dtype: Dtype::$dtype, row_len: None }
            }
        }

        impl From<Vec<$integer>> for Input {
            fn from(tokens: Vec<$integer>) -> Self {
                Self::Memory(tokens.into())
            }
        }
    )*};
}
from_vectors!(u8 => U8, u16 => U16, u32 => U32, i32 => I32, u64 => U64, i64 => I64);

macro_rules! into_input {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Input {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
into_input!(&str => Path, String => Path, &String => Path, &Path => Path, PathBuf => Path, &PathBuf => Path);
into_input!(Tokens => Memory, Arc<dyn Shard> => Shard);

/// The parts of one source: a single [`Input`], or an array, slice or `Vec` of paths or inputs.
#[derive(Clone, Debug)]
pub struct Inputs(Vec<Input>);

impl<T: Into<Input>> From<T> for Inputs {
    fn from(input: T) -> Self {
        Self(vec![input.into()])
    }
}

impl IntoIterator for Inputs {
    type Item = Input;
    type IntoIter = std::vec::IntoIter<Input>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// The types are listed because a `Vec` of integers is one input, and not a list of them.
macro_rules! from_lists {
    ($($item:ty),*) => {$(
        from_lists!(@ $item: Vec<$item>);
        from_lists!(@ $item: &Vec<$item>);
        from_lists!(@ $item: &[$item]);
        from_lists!(@ $item: [$item; N], N);
        from_lists!(@ $item: &[$item; N], N);
    )*};
    (@ $item:ty: $list:ty $(, $len:ident)?) => {
        impl$(<const $len: usize>)? From<$list> for Inputs {
            fn from(list: $list) -> Self {
                Self(list.iter().cloned().map(Into::into).collect())
            }
        }
    };
}
from_lists!(&str, String, &String, &Path, PathBuf, &PathBuf, Input);
