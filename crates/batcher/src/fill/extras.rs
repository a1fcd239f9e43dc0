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
            for (i, id) in position_ids[places.clone()].iter_mut().enumerate() {
                *id = T::wrap(i as u64);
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
    const CHUNK: usize = 32;
    cpu.run(
        #[inline(always)]
        || {
            let mut search = |start: usize, values: &[T]| {
                (start..).zip(values).filter(|(_, value)| **value == wanted).for_each(|(i, _)| each(i))
            };
            let (chunks, rest) = values.as_chunks::<CHUNK>();
            for (i, chunk) in chunks.iter().enumerate() {
                let mut found = false;
                for &value in chunk {
                    found |= value == wanted;
                }
                if found {
                    search(i * CHUNK, chunk);
                }
            }
            search(chunks.len() * CHUNK, rest);
        },
    );
}
