//! Computes the arrays that a batch carries beside its ids and targets.
//!
//! A *segment* is the part of one document that lies in a row, or a run of padding.

use std::ops::Range;

use crate::batch::{Buffers, Extras};
use crate::element::Element;
use crate::fill::cpu::{CACHE_LINE, Cpu};
use crate::settings::Extra;

/// The segment id of padding.
const PADDING: u64 = 0;

/// Forgets the segments of the batch that these buffers held before.
pub(super) fn start_batch<T>(extras: &mut Extras<T>) {
    extras.max_seqlen = 0;
    if let Some(cu_seqlens) = extras.i32s_mut(Extra::CuSeqlens) {
        cu_seqlens.clear();
        cu_seqlens.push(0);
    }
}

/// Adds the segments of the next row, which has the slots `row` of the flattened batch.
///
/// `documents` holds the slots of its documents in order, counted from the start of the row.
pub(super) fn add_row<T: Element>(
    cpu: Cpu,
    extras: &mut Extras<T>,
    row: Range<usize>,
    documents: &[Range<usize>],
) {
    cpu.run(
        #[inline(always)]
        || {
            let mut done = row.start;
            for (segment_id, document) in (1..).zip(documents) {
                let slots = row.start + document.start..row.start + document.end;
                add_segment(extras, done..slots.start, PADDING);
                done = slots.end;
                add_segment(extras, slots, segment_id);
            }
            add_segment(extras, done..row.end, PADDING);
        },
    );
}

#[inline(always)]
fn add_segment<T: Element>(extras: &mut Extras<T>, slots: Range<usize>, segment_id: u64) {
    if slots.is_empty() {
        return;
    }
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
        for (labels, targets) in labels.chunks_mut(seq_len).zip(targets.chunks(seq_len)) {
            labels[0] = ignore_index;
            labels[1..].copy_from_slice(&targets[..seq_len - 1]);
        }
    }
}
