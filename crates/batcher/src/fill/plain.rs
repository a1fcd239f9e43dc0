//! The rows of ordinary pretraining, which need only be widened: many go through the kernel in one call.

use super::GROUP;
use super::kernel::Row;
use super::plan::Read;
use super::span::Copier;
use crate::Element;
use crate::layout::Last;
use crate::run::Run;

/// Copies the leading `reads`, of at most [`GROUP`], that are each a whole row, from `row` on, and lie in place with one type.
/// Returns how many; or `None` if they hold stored padding or a bad token, and have to be copied again.
#[inline]
pub(super) fn copy<T: Element>(
    copier: &Copier<T>,
    run: &Run,
    reads: &[Read],
    row: usize,
    ahead: impl Fn(usize) -> usize,
    ids: &mut [T],
    targets: &mut [T],
) -> Option<usize> {
    let piece = |i: usize| {
        let read = reads.get(i)?;
        let data = run.tracks[read.source as usize].live().1;
        let is_whole =
            read.row as usize == row + i && read.span.ids == run.seq_len && read.span.last == Last::Next;
        (is_whole && data.is_plain())
            .then(|| data.source.in_place(read.place, run.seq_len + 1, &copier.scratch))?
    };
    let Some(first) = piece(0) else { return Some(0) };
    let (mut rows, mut count) = ([Row { bytes: first.bytes, ahead: ahead(0) }; GROUP], 1);
    while let Some(piece) = piece(count).filter(|piece| piece.dtype == first.dtype) {
        (rows[count], count) = (Row { bytes: piece.bytes, ahead: ahead(count) }, count + 1);
    }
    (copier.cpu.widen(first.dtype, &rows[..count], ids, targets) < copier.rules.limit).then_some(count)
}
