//! Computes the arrays that a batch carries beside its ids and targets.
//!
//! A *segment* is the part of one document that lies in a row, or a run of padding.

use std::ops::Range;

use crate::batch::{Buffers, DocumentSlots, Extras, NO_SOURCE};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::fill::cpu::{CACHE_LINE, Cpu};
use crate::run::Run;
use crate::settings::Extra;

/// The segment id of padding.
const PADDING: u64 = 0;

/// Computes the extras that depend on where documents lie, for a batch of `slots` in rows of `seq_len`.
///
/// `documents` is in order of slot.
pub(super) fn derive_from_documents<T: Element>(
    cpu: Cpu,
    extras: &mut Extras<T>,
    slots: usize,
    seq_len: usize,
    documents: &[DocumentSlots],
) {
    extras.max_seqlen = 0;
    if let Some(cu_seqlens) = extras.i32s_mut(Extra::CuSeqlens) {
        cu_seqlens.clear();
        cu_seqlens.push(0);
    }
    cpu.run(
        #[inline(always)]
        || {
            let mut documents = documents.iter().peekable();
            for row_start in (0..slots).step_by(seq_len) {
                let (mut done, row_end, mut segment_id) = (row_start, row_start + seq_len, 0);
                while done < row_end {
                    let next_start = documents.peek().map_or(row_end, |next| next.tokens.start.min(row_end));
                    let document = documents.next_if(|_| next_start == done);
                    segment_id += u64::from(document.is_some());
                    let (end, id) =
                        document.map_or((next_start, PADDING), |slots| (slots.padded_end, segment_id));
                    add_segment(extras, done..end, id);
                    done = end;
                }
            }
        },
    );
}

#[inline(always)]
fn add_segment<T: Element>(extras: &mut Extras<T>, slots: Range<usize>, segment_id: u64) {
    extras.max_seqlen = extras.max_seqlen.max(slots.len());
    if let Some(position_ids) = extras.elements_mut(Extra::PositionIds) {
        // Write up to the next cache line first, so that no vector store in the rest straddles two lines.
        let to_next_line = slots.start.wrapping_neg() % (CACHE_LINE / size_of::<T>());
        let front_len = to_next_line.min(slots.len());
        let (front, aligned) = position_ids[slots.clone()].split_at_mut(front_len);
        for (first, part) in [(0, front), (front_len, aligned)] {
            for (i, id) in part.iter_mut().enumerate() {
                *id = T::wrap((first + i) as u64);
            }
        }
    }
    if let Some(segment_ids) = extras.elements_mut(Extra::SegmentIds) {
        for id in &mut segment_ids[slots.clone()] {
            *id = T::wrap(segment_id);
        }
    }
    if let Some(cu_seqlens) = extras.i32s_mut(Extra::CuSeqlens) {
        cu_seqlens.push(slots.end as i32);
    }
}

/// Gives `cu_seqlens` its fixed length, if it has one. `position` is that of the batch's first row.
pub(super) fn pad_cu_seqlens<T>(run: &Run, position: u64, extras: &mut Extras<T>) -> Result<()> {
    let (Some(cu_seqlens), Some(in_row)) = (extras.i32s_mut(Extra::CuSeqlens), run.settings.segments_in_row)
    else {
        return Ok(());
    };
    let (segments, room) = (cu_seqlens.len() - 1, run.settings.batch_size * in_row);
    if segments > room {
        let problem = format!(
            "leaves room for {room} segments in cu_seqlens, but stored -100s cut the batch of step {} into {segments}; \
             remove the -100s from inside the documents, or cu_seqlens from extras",
            run.timeline.locate(position).step
        );
        return Err(Error::setting("max_documents", problem));
    }
    cu_seqlens.resize(room + 1, cu_seqlens[segments]);
    Ok(())
}

/// Computes the extras that depend on the number of each row's source.
pub(super) fn derive_from_sources<T>(run: &Run, extras: &mut Extras<T>, sources: &[u32]) {
    for (id, &source) in extras.i32s_mut(Extra::SourceIds).into_iter().flatten().zip(sources) {
        *id = if source == NO_SOURCE { -1 } else { run.data(source).id };
    }
}

/// Computes the extras that depend on the targets, once those are final.
pub(super) fn derive_from_targets<T: Element>(
    cpu: Cpu,
    buffers: &mut Buffers<T>,
    seq_len: usize,
    ignore_index: T,
) {
    let targets = &buffers.targets[..];
    if let Some(loss_mask) = buffers.extras.bytes_mut(Extra::LossMask) {
        cpu.run(
            #[inline(always)]
            || {
                for (flag, &target) in loss_mask.iter_mut().zip(targets) {
                    *flag = u8::from(target != ignore_index);
                }
            },
        );
    }
    if let Some(labels) = buffers.extras.elements_mut(Extra::Labels) {
        // `memcpy` is slow on AMD's CPUs for a copy that is off by a few bytes. The compiler would turn a plain
        // loop into a call to it, so each target is ORed with a zero whose value the compiler cannot see.
        let (zero, front) = (std::hint::black_box(0), labels.len().min(CACHE_LINE / size_of::<T>()));
        labels[1..front].copy_from_slice(&targets[..front - 1]);
        cpu.run(
            #[inline(always)]
            || {
                for (label, &target) in labels[front..].iter_mut().zip(&targets[front - 1..]) {
                    *label = T::wrap(target.into() as u64 | zero);
                }
            },
        );
        labels.iter_mut().step_by(seq_len).for_each(|first| *first = ignore_index);
    }
}
