//! Computes the arrays that a batch carries beside its ids and targets.

use std::ops::Range;

use super::buffers::{Buffers, Segments};
use super::kernel::Cpu;
use crate::Element;

impl<T: Element> Segments<T> {
    pub fn are_wanted(&self) -> bool {
        self.position_ids.is_some() || self.segment_ids.is_some() || self.cu_seqlens.is_some()
    }

    pub fn clear(&mut self) {
        self.max_seqlen = 0;
        if let Some(edges) = &mut self.cu_seqlens {
            edges.clear();
            edges.push(0);
        }
    }

    /// Adds the next row, which lies at `row` of the flattened batch. `documents` are its stretches of
    /// one document each, in order; the places between them are padding.
    pub fn add_row(&mut self, cpu: Cpu, row: Range<usize>, documents: &[Range<usize>]) {
        cpu.run(
            #[inline(always)]
            || {
                let mut done = row.start;
                for (number, document) in (1..).zip(documents) {
                    self.add(done..row.start + document.start, 0);
                    done = row.start + document.end;
                    self.add(row.start + document.start..done, number);
                }
                self.add(done..row.end, 0);
            },
        );
    }

    #[inline(always)]
    fn add(&mut self, places: Range<usize>, number: u64) {
        if places.is_empty() {
            return;
        }
        self.max_seqlen = self.max_seqlen.max(places.len());
        if let Some(position_ids) = &mut self.position_ids {
            // Up to the next cache line first, so that no vector store straddles two.
            let lead = (places.start.wrapping_neg() % (64 / size_of::<T>())).min(places.len());
            let (front, aligned) = position_ids[places.clone()].split_at_mut(lead);
            for (from, ids) in [(0, front), (lead, aligned)] {
                for (i, id) in ids.iter_mut().enumerate() {
                    *id = T::wrap((from + i) as u64);
                }
            }
        }
        if let Some(segment_ids) = &mut self.segment_ids {
            for id in &mut segment_ids[places.clone()] {
                *id = T::wrap(number);
            }
        }
        if let Some(edges) = &mut self.cu_seqlens {
            edges.push(places.end as i32);
        }
    }
}

impl<T: Element> Buffers<T> {
    /// Computes the extras that follow from the targets, once those are final.
    pub fn derive_from_targets(&mut self, cpu: Cpu, seq_len: usize, ignore: T) {
        if let Some(mask) = &mut self.loss_mask {
            let (mask, targets) = (&mut mask[..], &self.targets[..]);
            cpu.run(
                #[inline(always)]
                || {
                    for (flag, &target) in mask.iter_mut().zip(targets) {
                        *flag = u8::from(target != ignore);
                    }
                },
            );
        }
        if let Some(labels) = &mut self.labels {
            for (labels, targets) in labels.chunks_mut(seq_len).zip(self.targets.chunks(seq_len)) {
                labels[0] = ignore;
                labels[1..].copy_from_slice(&targets[..seq_len - 1]);
            }
        }
    }
}

/// Gives `each` the index of every `wanted` in `values`, in order. They are expected to be rare.
#[inline]
pub(crate) fn find_all<T: Element>(cpu: Cpu, values: &[T], wanted: T, mut each: impl FnMut(usize)) {
    const CHUNK: usize = 64;
    cpu.run(
        #[inline(always)]
        || {
            let (chunks, rest) = values.as_chunks::<CHUNK>();
            for (i, chunk) in chunks.iter().enumerate() {
                // A bit for each, so that a hit costs no second search.
                let mut hits = 0u64;
                for (bit, &value) in chunk.iter().enumerate() {
                    hits |= u64::from(value == wanted) << bit;
                }
                while hits != 0 {
                    each(i * CHUNK + hits.trailing_zeros() as usize);
                    hits &= hits - 1;
                }
            }
            (chunks.len() * CHUNK..)
                .zip(rest)
                .filter(|(_, value)| **value == wanted)
                .for_each(|(i, _)| each(i));
        },
    );
}
