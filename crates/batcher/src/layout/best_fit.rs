//! Bin packing by best-fit decreasing: take the longest piece first, and put each piece into the fullest
//! row that still has room for it.
//!
//! Pieces of equal length are taken in file order, and among equally full rows the oldest is chosen. Saved
//! checkpoints rely on both rules.

use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Packs pieces of the given `lengths` into rows of `capacity`, and returns the row of each piece.
///
/// No piece may be longer than `capacity`. A row that has `max_pieces` takes no more. Rows are numbered in the order in
/// which they are started.
pub(super) fn pack(lengths: &[u32], capacity: u32, max_pieces: Option<usize>) -> Vec<u32> {
    let mut longest_first: Vec<_> =
        (0u32..).zip(lengths).map(|(piece, &len)| (Reverse(len), piece)).collect();
    longest_first.sort_unstable();
    let shortest = longest_first.last().map_or(0, |&(Reverse(len), _)| len);

    // The rows that may still take a piece, sorted by their free space and then by their number. Each is
    // packed into one integer, which compares faster than a pair.
    let entry = |free: u32, row: u32| u64::from(free) << 32 | u64::from(row);
    let mut open_rows = BTreeSet::new();
    let mut row_of_piece = vec![0; lengths.len()];
    let mut pieces_in_row = Vec::new();
    for (Reverse(len), piece) in longest_first {
        let (free, row) = match open_rows.range(entry(len, 0)..).next().copied() {
            Some(fullest) => {
                open_rows.remove(&fullest);
                ((fullest >> 32) as u32, fullest as u32)
            }
            None => {
                pieces_in_row.push(0);
                (capacity, pieces_in_row.len() as u32 - 1)
            }
        };
        row_of_piece[piece as usize] = row;
        pieces_in_row[row as usize] += 1;
        if free - len >= shortest && Some(pieces_in_row[row as usize]) != max_pieces {
            open_rows.insert(entry(free - len, row));
        }
    }
    row_of_piece
}
