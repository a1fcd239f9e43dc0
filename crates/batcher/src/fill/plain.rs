//! The fast path for ordinary pretraining rows, which sends many of them through the copy loop in one call.
//!
//! A row is *plain* if it is one full span of mapped tokens, with no boundaries to find and no mask.

use crate::element::Element;
use crate::fill::GROUP;
use crate::fill::kernel::{self, RowPart};
use crate::fill::plan::Read;
use crate::fill::span::SpanCopier;
use crate::layout::SpanEnd;
use crate::run::Run;

/// Some formats store tokens in records, so that a row may have several parts.
const MAX_PARTS: usize = 3 * GROUP;

/// Copies as many of the leading `reads` as are plain rows of one stored type, and returns how many.
///
/// The first read has to be for `first_row`, which is where `ids` and `targets` start. The result is `None`
/// if the rows hold stored padding or a bad token. They must then be copied again, one span at a time.
#[inline]
pub(super) fn copy_rows<T: Element>(
    copier: &SpanCopier<T>,
    run: &Run,
    reads: &[Read],
    first_row: usize,
    address_to_prefetch: impl Fn(usize) -> usize,
    ids: &mut [T],
    targets: &mut [T],
) -> Option<usize> {
    let seq_len = run.seq_len();
    let plain_row = |i: usize| {
        let read = reads.get(i)?;
        let data = run.data(read.source);
        let fills_next_row = read.row as usize == first_row + i
            && read.span.ids == seq_len
            && read.span.end == SpanEnd::Continues;
        if !(fills_next_row && data.is_plain()) {
            return None;
        }
        data.mapped_bytes(read.place, seq_len + 1, &copier.scratch)
    };
    let mut next_row = plain_row(0);
    let Some((dtype, _)) = next_row else { return Some(0) };

    let mut parts = [RowPart::default(); MAX_PARTS];
    let (mut part_count, mut row_count) = (0, 0);
    'rows: while let Some((_, records)) = next_row.filter(|(row_dtype, _)| *row_dtype == dtype) {
        let mut prefetch_from = address_to_prefetch(row_count);
        let mut end = part_count;
        for bytes in records {
            // If the row's parts do not all fit, it is left for the next call.
            let Some(part) = parts.get_mut(end) else { break 'rows };
            *part = RowPart { bytes, prefetch_from, continues_row: end > part_count };
            prefetch_from += bytes.len();
            end += 1;
        }
        part_count = end;
        row_count += 1;
        next_row = plain_row(row_count);
    }
    let largest = kernel::widen(copier.cpu, dtype, &parts[..part_count], ids, targets);
    (largest < copier.rules.token_limit).then_some(row_count)
}
