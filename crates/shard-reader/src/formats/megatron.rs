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

pub(super) fn describe(file: &OpenFile, index: &Location, context: &Context<'_>) -> Result<ShardSpec> {
    let (index, head) = super::open(index)?;
    index.check_holds(0, HEADER)?;
    if !head.starts_with(MAGIC) || integer_at::<8>(&head, 9) != Some(1) {
        return Err(Error::damaged(&index, "does not begin like a Megatron index of version 1"));
    }
    let dtype = match head[17] {
        1 => Dtype::U8,
        2 => Dtype::I8,
        3 => Dtype::I16,
        4 => Dtype::I32,
        5 => Dtype::I64,
        8 => Dtype::U16,
        6 | 7 => return Err(Error::unusable(&index, "describes floats, not token ids; leave this file out")),
        code => return Err(Error::damaged(&index, format!("its type code {code} is not known"))),
    };
    let [sequences, boundaries] = [18, 26].map(|at| integer_at::<8>(&head, at).unwrap_or(0));
    let size = u128::from(HEADER) + 12 * u128::from(sequences) + 8 * u128::from(boundaries);
    // A multimodal index ends with one more byte for each sequence.
    if boundaries == 0 || ![size, size + u128::from(sequences)].contains(&index.size().into()) {
        let problem = format!(
            "declares {sequences} sequences and {boundaries} document boundaries, but has {} bytes",
            index.size()
        );
        return Err(Error::damaged(&index, problem));
    }
    let (pointers_at, boundaries_at) = (HEADER + 4 * sequences, HEADER + 12 * sequences);
    let (first, end) = match sequences {
        0 => (0, 0),
        _ => {
            let last_size = read_integer::<4>(&index, pointers_at - 4)? * dtype.width();
            (
                read_integer::<8>(&index, pointers_at)?,
                read_integer::<8>(&index, boundaries_at - 8)?.saturating_add(last_size),
            )
        }
    };
    if end != file.size() || end % dtype.width() != 0 {
        return Err(Error::damaged(
            file,
            format!("has {} bytes, but its index describes {end}", file.size()),
        ));
    }
    if first != 0
        || read_integer::<8>(&index, boundaries_at)? != 0
        || read_integer::<8>(&index, boundaries_at + 8 * (boundaries - 1))? != sequences
    {
        return Err(Error::damaged(&index, "its documents do not cover its sequences"));
    }
    context.check_dtype(file, dtype)?;

    let data = DataFile::of(&index);
    let column = |offset, dtype| Column::flat(data.clone(), offset, dtype);
    let (lengths, pointers) = (column(HEADER, Dtype::I32), column(pointers_at, Dtype::I64));
    let rule = Rule::Sequences { pointers: pointers.clone(), sequences, width: dtype.width() };
    let path = index.to_string();
    Ok(ShardSpec {
        index: Some(DocumentIndex::derived(column(boundaries_at + 8, Dtype::I64), boundaries - 1, rule)),
        full_check: Some(Box::new(move |shard| {
            check_sequences(&path, &lengths, &pointers, sequences, shard.dtype)
        })),
        ..ShardSpec::flat(Format::Megatron, file, 0, dtype, end / dtype.width())?
    })
}

/// Checks that each sequence starts where the one before it ends.
fn check_sequences(
    path: &str,
    lengths: &Column,
    pointers: &Column,
    sequences: u64,
    dtype: Dtype,
) -> Result<()> {
    let (pointers, mut starts, mut next) = (pointers.reader()?, Vec::new(), 0i64);
    lengths.reader()?.scan(0..sequences, |at, lengths| {
        starts.resize(lengths.len(), 0);
        pointers.read(at, &mut starts)?;
        for (sequence, (&start, &len)) in (at..).zip(starts.iter().zip(lengths)) {
            if start != next || len < 0 {
                return Err(Error::damaged(
                    path,
                    format!("sequence {sequence} does not follow the one before it"),
                ));
            }
            next = start.saturating_add(len * dtype.width() as i64);
        }
        Ok(())
    })
}
