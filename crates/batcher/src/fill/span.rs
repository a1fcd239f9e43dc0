//! Copies one span into its row, and applies stored padding, document boundaries and the mask.

use shard_reader::internal::{PADDING, Scratch};

use crate::element::Element;
use crate::error::{Error, Result};
use crate::fill::boundaries::RowDocuments;
use crate::fill::cpu::Cpu;
use crate::fill::kernel::{self, RowPart};
use crate::fill::plan::Read;
use crate::fill::rules::TokenRules;
use crate::layout::{Span, SpanEnd};
use crate::source::SourceData;

/// Copies spans for one thread, and keeps the scratch memory for that.
///
/// In every method, `ids` and `targets` are the slots of the span that is being copied.
pub(super) struct SpanCopier<T> {
    pub cpu: Cpu,
    pub rules: TokenRules<T>,
    pub scratch: Scratch,
    pub boundaries: RowDocuments,
    decoded: Vec<i64>,
    mask: Vec<u8>,
}

impl<T: Element> SpanCopier<T> {
    pub fn new(rules: TokenRules<T>, scratch: Scratch) -> Self {
        let boundaries = RowDocuments::default();
        Self { cpu: Cpu::detect(), rules, scratch, boundaries, decoded: Vec::new(), mask: Vec::new() }
    }

    /// Copies the span of `read`, which starts at index `row_offset` of its row.
    #[inline]
    pub fn copy(
        &mut self,
        data: &SourceData,
        read: &Read,
        row_offset: usize,
        ids: &mut [T],
        targets: &mut [T],
        prefetch_from: usize,
    ) -> Result<()> {
        let all_valid = self.widen(data, read, ids, targets, prefetch_from)? < self.rules.token_limit;
        if all_valid && read.span.end == SpanEnd::Continues && data.is_plain() {
            self.boundaries.documents.push(row_offset..row_offset + ids.len());
            return Ok(());
        }
        self.correct(data, read, row_offset, ids, targets, all_valid)
    }

    /// Copies the tokens as they are stored, and returns the largest. The result is right if all are valid.
    #[inline]
    fn widen(
        &mut self,
        data: &SourceData,
        read: &Read,
        ids: &mut [T],
        targets: &mut [T],
        prefetch_from: usize,
    ) -> Result<u64> {
        let cpu = self.cpu;
        let (mut done, mut largest) = (0, 0);
        data.for_each_piece(read.place, read.span.token_count(), &mut self.scratch, |piece| {
            let token_size = piece.dtype.size();
            // Sizes are powers of two, and a shift is much faster than a division.
            let count = piece.bytes.len() >> token_size.trailing_zeros();
            if count == 0 {
                return;
            }
            let prefetch_from = prefetch_from + done * token_size;
            let part = RowPart { bytes: piece.bytes, prefetch_from, continues_row: false };
            largest =
                kernel::widen(cpu, piece.dtype, &[part], &mut ids[done..], &mut targets[done..]).max(largest);
            // The copy loop writes only pairs within the piece. Its first token is also the last target of
            // the piece before, and its last token is also an id, unless the span ends before it.
            let [first, last] = kernel::first_and_last(&piece);
            if done > 0 {
                targets[done - 1] = T::wrap(first);
            }
            done += count;
            if let Some(id) = ids.get_mut(done - 1) {
                *id = T::wrap(last);
            }
        })?;
        Ok(largest)
    }

    /// Does everything to a widened span that ordinary pretraining rows do not need. It is kept out of line
    /// so that their path stays short.
    #[inline(never)]
    fn correct(
        &mut self,
        data: &SourceData,
        read: &Read,
        row_offset: usize,
        ids: &mut [T],
        targets: &mut [T],
        all_valid: bool,
    ) -> Result<()> {
        let span = &read.span;
        let last = ids.len() - 1;
        self.boundaries.start_span();
        if all_valid {
            self.boundaries.unpadded.push(0..ids.len());
        } else {
            self.copy_with_checks(data, read, ids, targets)?;
        }
        if span.end != SpanEnd::Continues {
            targets[last] = self.rules.ignore_index;
        }

        // RowDocuments are found before any target is masked, since that could hide the token that marks one.
        self.boundaries.find(self.cpu, &self.rules, data, span, (ids, targets), &mut self.scratch)?;
        self.boundaries.add_documents(row_offset);
        if self.rules.mask_across_documents {
            let stop_token = data.stop_token.and_then(|id| self.rules.special_token(id));
            for &slot in &self.boundaries.crossings {
                if Some(targets[slot]) != stop_token {
                    targets[slot] = self.rules.ignore_index;
                }
            }
        }
        if data.has_mask {
            self.apply_mask(data, span, targets)?;
        }

        if let Some(stop_token) = data.stop_token
            && span.end == SpanEnd::DocumentEnd
            && self.boundaries.unpadded.last().is_some_and(|slots| slots.end == ids.len())
        {
            targets[last] = self.rules.special_token(stop_token).ok_or_else(|| {
                let problem = format!("is {stop_token}, outside vocab_size or the output type; correct it");
                Error::setting("bos_id", problem)
            })?;
        }
        Ok(())
    }

    /// Copies a span again that holds stored padding or a bad token, and notes which slots are not padding.
    fn copy_with_checks(
        &mut self,
        data: &SourceData,
        read: &Read,
        ids: &mut [T],
        targets: &mut [T],
    ) -> Result<()> {
        let Self { cpu, rules, scratch, boundaries, decoded: tokens, .. } = self;
        tokens.clear();
        data.for_each_piece(read.place, read.span.token_count(), scratch, |piece| piece.append_to(tokens))?;

        // The loops use `&` and `|`, and never stop early, so that they have no branches and are vectorised.
        let is_bad = |token: i64| (token != PADDING) & (token as u64 >= rules.token_limit);
        let any_is_bad = cpu.run(
            #[inline(always)]
            || {
                for (id, &token) in ids.iter_mut().zip(&tokens[..]) {
                    *id = if token == PADDING { rules.pad_id } else { T::wrap(token as u64) };
                }
                for (target, (&token, &next)) in targets.iter_mut().zip(tokens.iter().zip(&tokens[1..])) {
                    let is_ignored = (token == PADDING) | (next == PADDING);
                    *target = if is_ignored { rules.ignore_index } else { T::wrap(next as u64) };
                }
                tokens.iter().fold(false, |any, &token| any | is_bad(token))
            },
        );
        if any_is_bad && let Some(i) = tokens.iter().position(|&token| is_bad(token)) {
            return Err(data.bad_token(read.span.start + i as u64, tokens[i], rules.problem_with(tokens[i])));
        }

        let mut start = 0;
        for run in tokens[..ids.len()].chunk_by(|&a, &b| (a == PADDING) == (b == PADDING)) {
            if run[0] != PADDING {
                boundaries.unpadded.push(start..start + run.len());
            }
            start += run.len();
        }
        Ok(())
    }

    /// Ignores each target whose token is not trained on.
    fn apply_mask(&mut self, data: &SourceData, span: &Span, targets: &mut [T]) -> Result<()> {
        // The first token is no target, so its flag is not needed.
        self.mask.resize(span.token_count() - 1, 0);
        if !self.mask.is_empty() {
            data.read_mask(span.start + 1, &mut self.mask, &mut self.scratch)?;
        }
        let (mask, ignore_index) = (&self.mask[..], self.rules.ignore_index);
        self.cpu.run(
            #[inline(always)]
            || {
                for (target, &is_trained) in targets.iter_mut().zip(mask) {
                    *target = if is_trained == 0 { ignore_index } else { *target };
                }
            },
        );
        Ok(())
    }
}
