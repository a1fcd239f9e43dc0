//! Finds where documents begin and end in a span that has been copied, and corrects the targets there.

use std::ops::Range;

use shard_reader::internal::{PADDING, Piece, Scratch};

use crate::batch::DocumentSlots;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::fill::cpu::Cpu;
use crate::fill::plan::Read;
use crate::fill::rules::TokenRules;
use crate::fill::stored::find_runs;
use crate::layout::SpanEnd;
use crate::source::SourceData;

/// A span as it is stored. Boundaries are looked for in these tokens, because a mask may have hidden the target that
/// marks one.
#[derive(Clone, Copy)]
pub(super) struct StoredSpan<'a> {
    pub data: &'a SourceData,
    pub read: &'a Read,
    pub tokens: Piece<'a>,
    pub may_hold_padding: bool,
}

/// The documents of the batch that is being copied, which are collected one span at a time.
#[derive(Default)]
pub(super) struct BatchDocuments {
    /// Whether an extra needs `slots`.
    pub are_wanted: bool,
    /// The slots of each document so far. All other slots are padding.
    pub slots: Vec<DocumentSlots>,
    /// The tokens of the current span that begin a document, but for its first.
    starts: Vec<u64>,
    runs: Vec<Range<usize>>,
}

impl BatchDocuments {
    /// Whether the spans of `data` need [`add`](Self::add).
    #[inline]
    pub fn matter_for(&self, data: &SourceData) -> bool {
        self.are_wanted || data.inner_boundaries.is_some() || data.stop_token.is_some()
    }

    /// Adds the documents of `span`, and corrects its part of the batch's `targets`.
    pub fn add<T: Element>(
        &mut self,
        cpu: Cpu,
        rules: &TokenRules<T>,
        span: StoredSpan<'_>,
        targets: &mut [T],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let StoredSpan { data, read, .. } = span;
        let targets = &mut targets[read.slot..][..read.span.ids];
        self.find_starts(cpu, span, scratch)?;
        if rules.mask_across_documents {
            let stop_token = data.stop_token.and_then(|id| rules.special_token(id));
            for &start in &self.starts {
                let target = &mut targets[start as usize - 1];
                if Some(*target) != stop_token {
                    *target = rules.ignore_index;
                }
            }
        }
        let ends_with_padding = self.add_slots(cpu, span);
        if let Some(stop_token) = data.stop_token
            && read.span.end == SpanEnd::DocumentEnd
            && !ends_with_padding
        {
            targets[read.span.ids - 1] = rules.special_token(stop_token).ok_or_else(|| {
                let problem = format!("is {stop_token}, outside vocab_size or the output type; correct it");
                Error::setting("bos_id", problem)
            })?;
        }
        Ok(())
    }

    /// End and start tokens are looked for in the span itself, so that `packed` needs no index.
    fn find_starts(&mut self, cpu: Cpu, span: StoredSpan<'_>, scratch: &mut Scratch) -> Result<()> {
        let len = span.read.span.token_count();
        self.starts.clear();
        let Some(boundaries) = span.data.inner_boundaries else { return Ok(()) };
        let Some(marker) = boundaries.marker() else {
            return span.data.starts_after(span.read.place, len, &mut self.starts, scratch);
        };
        find_runs(cpu, span.tokens, marker, &mut self.runs);
        let starts = self.runs.iter().flat_map(|run| boundaries.starts_of_markers(run.clone()));
        self.starts.extend(starts.filter(|start| (1..len).contains(start)).map(|start| start as u64));
        Ok(())
    }

    /// Cuts the span at its starts and around its padding, and adds the parts to `slots`. Says whether its last id
    /// is padding.
    fn add_slots(&mut self, cpu: Cpu, span: StoredSpan<'_>) -> bool {
        let (first_slot, ids) = (span.read.slot, span.read.span.ids);
        self.runs.clear();
        if span.may_hold_padding {
            find_runs(cpu, span.tokens, PADDING, &mut self.runs);
        }
        let mut starts = self.starts.iter().map(|&start| start as usize).peekable();
        let mut from = 0;
        for padding in self.runs.iter().chain([&(ids..ids)]) {
            while from < padding.start {
                let end = starts.next_if(|&start| start < padding.start).unwrap_or(padding.start);
                if end > from {
                    // A sample starts at a multiple of the alignment, and so does each of its spans.
                    let padded = if end == ids { span.data.document_rules.aligned(end) } else { end };
                    let tokens = first_slot + from..first_slot + end;
                    self.slots.push(DocumentSlots { tokens, padded_end: first_slot + padded });
                    from = end;
                }
            }
            from = padding.end;
        }
        self.runs.iter().any(|padding| padding.contains(&(ids - 1)))
    }
}
