//! What NumPy, llm.c and Megatron expect around the tokens.

use std::io::{self, Write};

use shard_reader::Dtype;
use shard_reader::manifest::{ShardFormat, llmc_header};

use crate::recipe::Recipe;

/// The longest Megatron sequence, whose length is an `i32`.
const MAX_SEQUENCE: u64 = i32::MAX as u64;

/// The bytes before `count` tokens.
pub(super) fn header(recipe: &Recipe, count: u64) -> Vec<u8> {
    let size = recipe.shard_format.header_bytes() as usize;
    let mut header = Vec::with_capacity(size);
    match recipe.shard_format {
        ShardFormat::Npy => {
            let order = if recipe.dtype.size() == 1 { '|' } else { '<' };
            let kind = if *recipe.dtype.value_range().start() < 0 { 'i' } else { 'u' };
            let shape = recipe.row_len.map_or(format!("{count},"), |row| format!("{}, {row}", count / row));
            let width = recipe.dtype.size();
            let fields =
                format!("{{'descr': '{order}{kind}{width}', 'fortran_order': False, 'shape': ({shape}), }}");
            header.extend(b"\x93NUMPY\x01\x00");
            header.extend((size as u16 - 10).to_le_bytes());
            header.extend(fields.bytes());
            header.resize(size - 1, b' ');
            header.push(b'\n');
        }
        ShardFormat::Llmc => {
            header.extend(llmc_header(recipe.dtype, count).into_iter().flat_map(i32::to_le_bytes));
            header.resize(size, 0);
        }
        _ => {}
    }
    header
}

/// Writes a `.idx` with a sequence a document; more for one that is too long for that. `ends` is
/// called once for each pass, since a shard may have more documents than should be held.
pub(super) fn write_megatron_index<E: Iterator<Item = io::Result<u64>>>(
    out: &mut impl Write,
    dtype: Dtype,
    ends: impl Fn() -> io::Result<E>,
) -> io::Result<()> {
    // Gives each sequence's start and length, and whether it is its document's last.
    let each_sequence = |visit: &mut dyn FnMut(u64, u64, bool) -> io::Result<()>| {
        let mut start = 0;
        for end in ends()? {
            let end = end?;
            while end - start > MAX_SEQUENCE {
                visit(start, MAX_SEQUENCE, false)?;
                start += MAX_SEQUENCE;
            }
            visit(start, end - start, true)?;
            start = end;
        }
        io::Result::Ok(())
    };
    let (mut sequences, mut documents) = (0u64, 0u64);
    each_sequence(&mut |_, _, last| {
        sequences += 1;
        documents += u64::from(last);
        Ok(())
    })?;
    let code: u8 = match dtype {
        Dtype::U8 => 1,
        Dtype::I8 => 2,
        Dtype::I16 => 3,
        Dtype::I32 => 4,
        Dtype::U16 => 8,
        _ => 5,
    };
    out.write_all(b"MMIDIDX\0\0")?;
    out.write_all(&1u64.to_le_bytes())?;
    out.write_all(&[code])?;
    out.write_all(&sequences.to_le_bytes())?;
    out.write_all(&(documents + 1).to_le_bytes())?;
    each_sequence(&mut |_, length, _| out.write_all(&(length as u32).to_le_bytes()))?;
    each_sequence(&mut |start, _, _| out.write_all(&(start * dtype.size() as u64).to_le_bytes()))?;
    let mut boundary = 0u64;
    out.write_all(&boundary.to_le_bytes())?;
    each_sequence(&mut |_, _, last| {
        boundary += 1;
        if last { out.write_all(&boundary.to_le_bytes()) } else { Ok(()) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_too_long_for_one_sequence_gets_several() {
        let mut index = Vec::new();
        write_megatron_index(&mut index, Dtype::U16, || Ok([5, MAX_SEQUENCE + 12].into_iter().map(Ok)))
            .unwrap();
        let (lengths, rest) = index[34..].split_at(3 * 4);
        let lengths: Vec<_> = lengths.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes)).collect();
        let rest: Vec<_> = rest.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)).collect();
        assert_eq!(lengths, [5, i32::MAX, 7]);
        assert_eq!(rest, [0, 10, 10 + 2 * MAX_SEQUENCE, 0, 1, 3]);
    }
}
