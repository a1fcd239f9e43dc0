//! The rows of ordinary pretraining, which need only be widened: many go through the kernel in one call.

use super::GROUP;
use super::kernel::Stretch;
use super::plan::Read;
use super::span::Copier;
use crate::Element;
use crate::layout::Last;
use crate::run::Run;

/// Copies the leading `reads` that are each a whole row, from `row` on, and lie in place with one type.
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
    let in_place = |i: usize| {
        let read = reads.get(i)?;
        let data = run.tracks[read.source as usize].live().1;
        let is_whole =
            read.row as usize == row + i && read.span.ids == run.seq_len && read.span.last == Last::Next;
        (is_whole && data.is_plain())
            .then(|| data.source.in_place(read.place, run.seq_len + 1, &copier.scratch))?
    };
    let Some(first) = in_place(0) else { return Some(0) };
    let (dtype, mut next) = (first.0, Some(first));
    let (mut stretches, mut filled, mut rows) = ([Stretch::default(); 3 * GROUP], 0, 0);
    'rows: while let Some((_, records)) = next.filter(|next| next.0 == dtype) {
        let (mut ahead, mut end) = (ahead(rows), filled);
        for bytes in records {
            let Some(stretch) = stretches.get_mut(end) else { break 'rows };
            *stretch = Stretch { bytes, ahead, joins_previous: end > filled };
            (ahead, end) = (ahead + bytes.len(), end + 1);
        }
        (filled, rows) = (end, rows + 1);
        next = in_place(rows);
    }
    (copier.cpu.widen(dtype, &stretches[..filled], ids, targets) < copier.rules.limit).then_some(rows)
}
