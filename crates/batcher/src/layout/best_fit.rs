//! Best-fit decreasing: the longest piece first, each into the fullest row that still holds it.
//!
//! Pieces of one length go in file order, and of equally full rows the oldest wins. Saved checkpoints
//! rely on both.

use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Puts pieces of the given lengths, none over `capacity`, into rows. Returns each piece's row.
pub(crate) fn pack(lengths: &[u32], capacity: u32) -> Vec<u32> {
    let mut longest_first: Vec<_> =
        (0u32..).zip(lengths).map(|(piece, &len)| (Reverse(len), piece)).collect();
    longest_first.sort_unstable();
    let shortest = longest_first.last().map_or(0, |(len, _)| len.0);

    // The free places of a row in the high half, and its number in the low half.
    let mut open = BTreeSet::<u64>::new();
    let mut rows = vec![0; lengths.len()];
    let mut opened = 0;
    for (Reverse(len), piece) in longest_first {
        let (free, row) = match open.range(u64::from(len) << 32..).next().copied() {
            Some(entry) => {
                open.remove(&entry);
                ((entry >> 32) as u32, entry as u32)
            }
            None => {
                opened += 1;
                (capacity, opened - 1)
            }
        };
        rows[piece as usize] = row;
        if free - len >= shortest {
            open.insert(u64::from(free - len) << 32 | u64::from(row));
        }
    }
    rows
}
