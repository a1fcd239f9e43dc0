//! Finds where the documents of a row begin and end.

use std::ops::Range;

use shard_reader::internal::{Boundaries, Scratch};

use crate::element::Element;
use crate::error::Result;
use crate::fill::cpu::Cpu;
use crate::fill::rules::TokenRules;
use crate::layout::Span;
use crate::source::SourceData;

/// The documents of the row that is being copied, which are collected one span at a time.
#[derive(Default)]
pub(super) struct RowDocuments {
    /// The slots of each document in the row so far. Slots in none of these ranges are padding.
    pub documents: Vec<Range<usize>>,
    /// The ranges of the current span that are not stored padding, counted from the start of the span.
    pub unpadded: Vec<Range<usize>>,
    /// The slots of the current span whose id ends one document, and whose target begins the next.
    pub crossings: Vec<usize>,
    indexed_starts: Vec<u64>,
}

impl RowDocuments {
    #[inline]
    pub fn start_row(&mut self) {
        self.documents.clear();
    }

    #[inline]
    pub fn start_span(&mut self) {
        self.unpadded.clear();
        self.crossings.clear();
    }

    /// Finds the `crossings` of a span whose ids and targets have just been copied, if any setting needs
    /// them.
    #[inline]
    pub fn find<T: Element>(
        &mut self,
        cpu: Cpu,
        rules: &TokenRules<T>,
        data: &SourceData,
        span: &Span,
        (ids, targets): (&[T], &[T]),
        scratch: &mut Scratch,
    ) -> Result<()> {
        // End and start tokens are looked for in the row itself, so that `packed` needs no index.
        match data.inner_boundaries {
            None => {}
            Some(boundaries @ (Boundaries::Eos(id) | Boundaries::Bos(id))) => {
                if let Some(marker) = rules.special_token(id) {
                    self.find_markers(cpu, boundaries, marker, ids, targets);
                }
            }
            Some(Boundaries::Index) => {
                // The target of slot `i` is the token `span.start + 1 + i`.
                data.indexed_starts(span.start + 1..span.tokens().end, &mut self.indexed_starts, scratch)?;
                self.crossings.extend(self.indexed_starts.iter().map(|&slot| slot as usize));
            }
        }
        Ok(())
    }

    fn find_markers<T: Element>(
        &mut self,
        cpu: Cpu,
        boundaries: Boundaries,
        marker: T,
        ids: &[T],
        targets: &[T],
    ) {
        // Only a slot whose id is the end token, or whose target is the start token, can be a crossing.
        let searched = if matches!(boundaries, Boundaries::Eos(_)) { ids } else { targets };
        for slots in &self.unpadded {
            find_all(cpu, &searched[slots.clone()], marker, |i| {
                let slot = slots.start + i;
                if boundaries.starts_document(ids[slot].into(), targets[slot].into()) {
                    self.crossings.push(slot);
                }
            });
        }
    }

    /// Cuts the current span at its crossings, and adds the parts to `documents`. The span starts at index
    /// `row_offset` of the row.
    #[inline]
    pub fn add_documents(&mut self, row_offset: usize) {
        let mut document_starts = self.crossings.iter().map(|slot| slot + 1).peekable();
        for slots in &self.unpadded {
            let mut start = slots.start;
            while let Some(next_start) = document_starts.next_if(|&next_start| next_start < slots.end) {
                if next_start > start {
                    self.documents.push(row_offset + start..row_offset + next_start);
                    start = next_start;
                }
            }
            self.documents.push(row_offset + start..row_offset + slots.end);
        }
    }
}

/// Calls `found` with the index of every `wanted` in `values`, in order. It is fastest when they are rare.
#[inline]
fn find_all<T: Element>(cpu: Cpu, values: &[T], wanted: T, mut found: impl FnMut(usize)) {
    const CHUNK: usize = u64::BITS as usize;
    cpu.run(
        #[inline(always)]
        || {
            let (chunks, rest) = values.as_chunks::<CHUNK>();
            for (i, chunk) in chunks.iter().enumerate() {
                // One bit for each value. This loop is vectorised, and the bits say where the matches are.
                let mut matches = 0u64;
                for (bit, &value) in chunk.iter().enumerate() {
                    matches |= u64::from(value == wanted) << bit;
                }
                while matches != 0 {
                    found(i * CHUNK + matches.trailing_zeros() as usize);
                    matches &= matches - 1;
                }
            }
            for (i, &value) in rest.iter().enumerate() {
                if value == wanted {
                    found(chunks.len() * CHUNK + i);
                }
            }
        },
    );
}
