//! Cuts a source's tokens into samples.
//!
//! A sample is one or more [`Span`]s of consecutive tokens. Nothing here reads a token: the layouts work
//! from counts and from the offsets where documents end.
//!
//! All offsets count from the start of the source's `range`. In every layout, samples are numbered by their
//! first token, so the samples that start in one shard have consecutive numbers.

mod best_fit;
mod documents;
mod index;
mod index_builder;
mod index_file;
mod span;
mod strided;

use std::ops::Range;

pub(crate) use documents::{Documents, DocumentsFingerprint};
use index::TOGETHER;
pub(crate) use index::{DocumentSamples, Sample};
pub(crate) use span::{Span, SpanEnd};
pub(crate) use strided::StridedSamples;

use crate::error::Result;

/// The samples of one source.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a source has one, and a box would add a step to each lookup")]
pub(crate) enum ResolvedLayout {
    /// The layouts `packed` and `rows`.
    Strided(StridedSamples),
    /// The layouts `documents` and `best-fit`.
    Documents(DocumentSamples),
}

/// How much of a source one epoch uses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    /// The ids of all samples that are not padding.
    pub ids: u128,
    /// The tokens that are in no sample.
    pub dropped_tokens: u64,
}

/// Finds the document in which each of `samples` starts, where its layout is made of documents. `layout_of` gives the
/// layout of the sample at an index.
///
/// The binary searches take their steps in turn, so that their cache misses overlap. Like every lookup in an index, this
/// fails if the part that it needs was damaged in the cache.
#[inline]
pub(crate) fn find_documents<'a>(
    layout_of: impl Fn(usize) -> &'a ResolvedLayout,
    samples: &mut [Sample],
) -> Result<()> {
    if (0..samples.len()).all(|at| matches!(layout_of(at), ResolvedLayout::Strided(_))) {
        return Ok(());
    }
    for (first, samples) in (0..).step_by(TOGETHER).zip(samples.chunks_mut(TOGETHER)) {
        let mut layouts = [None; TOGETHER];
        for (at, found) in layouts[..samples.len()].iter_mut().enumerate() {
            if let ResolvedLayout::Documents(layout) = layout_of(first + at) {
                *found = Some(layout);
            }
        }
        index::find_together(&layouts[..samples.len()], samples)?;
    }
    Ok(())
}

impl ResolvedLayout {
    pub fn sample_count(&self) -> u64 {
        match self {
            Self::Strided(samples) => samples.count(),
            Self::Documents(samples) => samples.count(),
        }
    }

    /// Calls `visit` with each span of `sample`, in order. There is at least one.
    #[inline]
    pub fn for_each_span(&self, sample: u64, visit: impl FnMut(Span)) -> Result<()> {
        self.sample(sample).map(|sample| self.for_each_span_of(sample, visit))
    }

    /// The same for a sample that [`find_documents`] has had.
    #[inline(always)]
    pub fn for_each_span_of(&self, sample: Sample, mut visit: impl FnMut(Span)) {
        match self {
            Self::Strided(samples) => visit(samples.span(sample.number)),
            Self::Documents(samples) => samples.for_each_span(sample, visit),
        }
    }

    /// The slots that `span` takes in its sample, with the padding that aligns the next.
    #[inline]
    pub fn slots_of(&self, span: Span) -> usize {
        match self {
            Self::Strided(_) => span.ids,
            Self::Documents(samples) => samples.documents.rules.aligned(span.ids),
        }
    }

    /// Makes `span` reach to the end of `next`, if that goes on with its text and the layout lets samples flow into
    /// each other. Says whether it did.
    #[inline]
    pub fn join(&self, span: &mut Span, next: Span) -> bool {
        let goes_on = span.end == SpanEnd::Continues && span.start + span.ids as u64 == next.start;
        let joins = goes_on && matches!(self, Self::Strided(_));
        if joins {
            (span.ids, span.end) = (span.ids + next.ids, next.end);
        }
        joins
    }

    /// The sample with this `number`, ready for [`for_each_span_of`](Self::for_each_span_of).
    pub fn sample(&self, number: u64) -> Result<Sample> {
        let mut samples = [Sample::new(number)];
        find_documents(|_| self, &mut samples).map(|()| samples[0])
    }

    /// The range from the first token that `sample` reads to the last.
    pub fn extent(&self, sample: u64) -> Result<Range<u64>> {
        let (mut start, mut end) = (u64::MAX, 0);
        self.for_each_span(sample, |span| {
            start = start.min(span.start);
            end = span.tokens().end;
        })?;
        Ok(start..end)
    }

    /// How many samples start before the end of shard number `shard`, which is at the token `end`.
    pub fn samples_through_shard(&self, shard: usize, end: u64) -> u64 {
        match self {
            Self::Strided(samples) => samples.count_before(end),
            Self::Documents(samples) => samples.count_through_shard(shard),
        }
    }

    /// The samples that have `token` as an id. If there are none, those that have it as a target.
    pub fn samples_holding(&self, token: u64) -> Result<Range<u64>> {
        Ok(match self {
            Self::Strided(samples) => samples.holding(token),
            Self::Documents(samples) => samples.holding(token)?.map_or(0..0, |sample| sample..sample + 1),
        })
    }

    /// The samples that hold any of `tokens`, and perhaps some that only have the first as a target. Under a layout of
    /// documents, `tokens` must lie in one document.
    pub fn samples_reading(&self, tokens: Range<u64>) -> Result<Vec<u64>> {
        let samples = match self {
            _ if tokens.is_empty() => return Ok(Vec::new()),
            Self::Strided(samples) => return Ok(samples.reading(tokens).collect()),
            Self::Documents(samples) => samples,
        };
        let (mut found, mut next) = (Vec::new(), tokens.start);
        // If a token is in no sample, the rest of its document was dropped too.
        while next < tokens.end
            && let Some(sample) = samples.holding(next)?
        {
            let token = next;
            next += 1;
            self.for_each_span(sample, |span| {
                if span.tokens().contains(&token) {
                    next = next.max(span.start + span.ids as u64);
                }
            })?;
            found.push(sample);
        }
        Ok(found)
    }

    /// There must be at least one sample.
    pub fn usage(&self) -> Usage {
        match self {
            Self::Strided(samples) => samples.usage(),
            Self::Documents(samples) => samples.usage(),
        }
    }
}
