//! Binary search over a range of integers, for functions that are too large to tabulate.

use std::ops::Range;

/// The first value of `range` for which `predicate` holds, or the end of `range` if there is none.
///
/// Once `predicate` holds for a value, it must hold for all larger ones.
pub(crate) fn first_where(mut range: Range<u64>, predicate: impl Fn(u64) -> bool) -> u64 {
    while range.start < range.end {
        let middle = range.start.midpoint(range.end);
        if predicate(middle) {
            range.end = middle;
        } else {
            range.start = middle + 1;
        }
    }
    range.start
}
