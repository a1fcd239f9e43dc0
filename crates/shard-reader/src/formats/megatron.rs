//! Megatron: raw tokens in `.bin`, and in `.idx` their type, their sequences and the documents of those.

use super::{Context, integer_at, read_integer};
use crate::column::Column;
use crate::shard::{DocumentIndex, Rule, ShardSpec};
use crate::storage::{DataFile, Location, OpenFile};
use crate::types::{Dtype, Error, Format, Result};

pub(super) const MAGIC: &[u8] = b"MMIDIDX\0\0";
/// The magic, a `u64` version, a type code, and `u64` counts of sequences and of document boundaries. Three
/// arrays follow: the length (`i32`) and the byte offset (`i64`) of each sequence, and each boundary as the
/// number of a sequence (`i64`).
const HEADER: u64 = 34;

/// The integer type that one of Megatron's type codes stands for.
pub(super) fn dtype_of(code: u8) -> Option<Dtype> {
    match code {
        1 => Some(Dtype::U8),
        2 => Some(Dtype::I8),
        3 => Some(Dtype::I16),
        4 => Some(Dtype::I32),
        5 => Some(Dtype::I64),
        8 => Some(Dtype::U16),
        _ => None,
    }
}

/// A `.idx` file whose header and ends have been checked.
pub(super) struct Index {
    file: OpenFile,
    pub dtype: Dtype,
    sequences: u64,
    boundaries: u64,
    /// The size that the `.bin` must have.
    pub data_bytes: u64,
    /// Set if the index has sequences of one length and no documents, as in Pythia's training data.
    pub row_len: Option<u64>,
}

impl Index {
    pub fn open(location: &Location) -> Result<Self> {
        let (file, head) = super::open(location)?;
        // An index that is cut short still begins like one.
        if !MAGIC.starts_with(&head[..head.len().min(MAGIC.len())]) {
            let problem = "is not a Megatron index; to read the .bin file without it, set dtype and format = \"raw\" (--format raw)";
            return Err(Error::unusable(&file, problem));
        }
        file.check_holds(0, HEADER)?;
        if integer_at::<8>(&head, 9) != Some(1) {
            return Err(Error::damaged(&file, "does not begin like a Megatron index of version 1"));
        }
        let dtype = dtype_of(head[17]).ok_or_else(|| match head[17] {
            6 | 7 => Error::unusable(&file, "describes floats, not token ids; leave this file out"),
            code => Error::damaged(&file, format!("its type code {code} is not known")),
        })?;
        let [sequences, boundaries] = [18, 26].map(|at| integer_at::<8>(&head, at).unwrap_or(0));
        let size = u128::from(HEADER) + 12 * u128::from(sequences) + 8 * u128::from(boundaries);
        // A multimodal index ends with one more byte for each sequence.
        if boundaries == 0 || ![size, size + u128::from(sequences)].contains(&file.size().into()) {
            let problem = format!(
                "declares {sequences} sequences and {boundaries} document boundaries, but has {} bytes",
                file.size()
            );
            return Err(Error::damaged(&file, problem));
        }
        let mut index = Self { file, dtype, sequences, boundaries, data_bytes: 0, row_len: None };
        index.read_ends()?;
        Ok(index)
    }

    fn pointers_at(&self) -> u64 {
        HEADER + 4 * self.sequences
    }

    fn boundaries_at(&self) -> u64 {
        HEADER + 12 * self.sequences
    }

    /// Sets `data_bytes` and `row_len` from the first and last entry of each array, and checks those.
    fn read_ends(&mut self) -> Result<()> {
        let (file, width) = (&self.file, self.dtype.width());
        let boundary = |number: u64| read_integer::<8>(file, self.boundaries_at() + 8 * number);
        let mut covers_all = boundary(0)? == 0 && boundary(self.boundaries - 1)? == self.sequences;
        if self.sequences > 0 {
            let (first_len, last_len) =
                (read_integer::<4>(file, HEADER)?, read_integer::<4>(file, self.pointers_at() - 4)?);
            let last_pointer = read_integer::<8>(file, self.boundaries_at() - 8)?;
            if (last_pointer as i64) < 0 {
                return Err(negative_pointer(file, self.sequences - 1, last_pointer as i64));
            }
            self.data_bytes = last_pointer + last_len * width;
            let is_even = first_len == last_len
                && (first_len * width).checked_mul(self.sequences) == Some(self.data_bytes);
            self.row_len = (self.boundaries == 1 && is_even && first_len > 0).then_some(first_len);
            covers_all =
                (covers_all || self.row_len.is_some()) && read_integer::<8>(file, self.pointers_at())? == 0;
        }
        if covers_all {
            Ok(())
        } else {
            Err(Error::damaged(file, "its documents do not cover its sequences"))
        }
    }
}

/// Some versions of Megatron computed pointers in 32 bits, which overflow at 2 GiB.
fn negative_pointer(index: impl std::fmt::Display, sequence: u64, pointer: i64) -> Error {
    let problem =
        format!("sequence {sequence} has the negative pointer {pointer}, as if its writer had overflowed");
    Error::damaged(index, problem)
}

pub(super) fn describe(file: &OpenFile, index: &Location, context: &Context<'_>) -> Result<ShardSpec> {
    let index = Index::open(index)?;
    let Index { dtype, sequences, data_bytes, row_len, .. } = index;
    if data_bytes != file.size() || data_bytes % dtype.width() != 0 {
        let problem =
            format!("has {} bytes, but its index {} describes {data_bytes}", file.size(), index.file);
        return Err(Error::damaged(file, problem));
    }
    context.check_dtype(file, dtype)?;

    let data = DataFile::of(&index.file);
    let column = |offset, dtype| Column::flat(data.clone(), offset, dtype);
    let (lengths, pointers) = (column(HEADER, Dtype::I32), column(index.pointers_at(), Dtype::I64));
    let rule = Rule::Sequences { pointers: pointers.clone(), sequences, width: dtype.width() };
    let ends = column(index.boundaries_at() + 8, Dtype::I64);
    let path = index.file.to_string();
    Ok(ShardSpec {
        row_len,
        index: row_len.is_none().then(|| DocumentIndex::derived(ends, index.boundaries - 1, rule)),
        full_check: Some(Box::new(move |shard| {
            check_sequences(&path, &lengths, &pointers, sequences, shard)
        })),
        ..ShardSpec::flat(Format::Megatron, file, 0, dtype, data_bytes / dtype.width())?
    })
}

/// Checks that each sequence starts where the one before it ends.
fn check_sequences(
    path: &str,
    lengths: &Column,
    pointers: &Column,
    sequences: u64,
    shard: &ShardSpec,
) -> Result<()> {
    let (pointers, mut starts, mut next) = (pointers.reader()?, Vec::new(), 0i64);
    lengths.reader()?.scan(0..sequences, |at, lengths| {
        starts.resize(lengths.len(), 0);
        pointers.read(at, &mut starts)?;
        for (sequence, (&start, &len)) in (at..).zip(starts.iter().zip(lengths)) {
            if start < 0 {
                return Err(negative_pointer(path, sequence, start));
            } else if start != next || len < 0 {
                return Err(Error::damaged(
                    path,
                    format!("sequence {sequence} does not follow the one before it"),
                ));
            }
            next = start.saturating_add(len * shard.dtype.width() as i64);
        }
        Ok(())
    })
}
