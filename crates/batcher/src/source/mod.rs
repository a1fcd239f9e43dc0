//! One source of a run: its data, its layout and its order.
//!
//! A source is opened in two stages. A [`Corpus`] is just its stored tokens. Once `seq_len` is known, which
//! may itself depend on the corpora, each of them becomes a [`SampledSource`].
//!
//! The rest of the crate reads tokens only through [`SourceData`].

mod bans;
mod corpus;
mod data;
mod holdout;
mod markers;
mod numbering;
mod record;
mod sampling;

use std::borrow::Cow;
use std::ops::Range;

pub(crate) use bans::{BanChange, BanHistory, BannedTokens};
pub use corpus::Corpus;
pub(crate) use corpus::{implied_seq_len, list_sources};
pub(crate) use data::{Blanks, Hints, SourceData};
pub use numbering::StoredDocument;
pub(crate) use numbering::{Numbering, document_tokens};
pub(crate) use record::{ShardRecord, SourceRecord, find_record, sizes};
pub(crate) use sampling::Past;

use crate::error::Result;
use crate::layout::{ResolvedLayout, Sample, Span};
use crate::order::{Key, SourceOrder};
use crate::settings::StreamSettings;

/// A source, cut into samples and put into an order.
///
/// A source that was removed at a resume stays in the run, rebuilt from the checkpoint and without its data,
/// so that past steps can still be explained.
#[derive(Debug)]
pub(crate) struct SampledSource {
    pub record: SourceRecord,
    pub order: SourceOrder,
    /// `None` only for a removed source under `documents` or `best-fit`, whose index needs the data.
    pub layout: Option<ResolvedLayout>,
    /// `None` for a removed source.
    pub data: Option<SourceData>,
    /// The first token of each shard, followed by the number of tokens in the range.
    token_starts: Vec<u64>,
    /// The first sample of each shard, followed by the number of samples.
    sample_starts: Vec<u64>,
}

impl SampledSource {
    fn new(
        record: SourceRecord,
        layout: Option<ResolvedLayout>,
        data: Option<SourceData>,
        settings: &StreamSettings,
    ) -> Self {
        let token_starts = running_totals(record.shards.iter().map(|shard| shard.used_tokens));
        let sample_starts = running_totals(record.shards.iter().map(|shard| shard.samples));
        let order = SourceOrder::new(settings.order, Key::new(settings.seed, &record.name), &sample_starts);
        Self { record, order, layout, data, token_starts, sample_starts }
    }

    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// The layout of a source that has not been removed.
    #[inline]
    pub fn live_layout(&self) -> &ResolvedLayout {
        self.layout.as_ref().expect("no step after its removal picks a source")
    }

    /// The data of a source that has not been removed.
    #[inline]
    pub fn live_data(&self) -> &SourceData {
        self.data.as_ref().expect("no step after its removal picks a source")
    }

    /// The epoch and the number of the sample that it gives after `count` others.
    pub fn sample_after(&self, count: u64) -> (u64, u64) {
        let epoch = count / self.record.samples;
        (epoch, self.order.epoch(epoch).sample(count))
    }

    /// The tokens of shard number `shard`, as offsets in the source's range.
    pub fn shard_tokens(&self, shard: usize) -> Range<u64> {
        self.token_starts[shard]..self.token_starts[shard + 1]
    }

    /// The number of the shard that holds `token`, and the token's offset in that shard's file.
    pub fn locate_token(&self, token: u64) -> (usize, u64) {
        let shard = self.token_starts.partition_point(|&start| start <= token) - 1;
        (shard, self.record.shards[shard].offset + token - self.token_starts[shard])
    }

    /// The number of the shard that holds the id in `slot` of `sample`, and the offset in its file if the layout is
    /// known. Only under `packed` can a row start inside a sample, and there padding counts as the last token.
    pub fn locate_sample(&self, sample: u64, slot: usize) -> Result<(usize, Option<u64>)> {
        let Some(layout) = &self.layout else {
            return Ok((self.sample_starts.partition_point(|&start| start <= sample) - 1, None));
        };
        let tokens = layout.extent(sample)?;
        let (shard, offset) = self.locate_token((tokens.start + slot as u64).min(tokens.end - 1));
        Ok((shard, Some(offset)))
    }

    /// The tokens that were banned at `step`. It is `None` if some were, and their documents can no longer be found.
    pub fn banned_at(&self, step: u64) -> Result<Option<Cow<'_, BannedTokens>>> {
        let bans = &self.record.bans;
        Ok(match &self.data {
            Some(data) if bans.until(step).len() == bans.0.len() => Some(Cow::Borrowed(&data.banned)),
            Some(data) => data.tokens_of(&bans.at(step))?.map(Cow::Owned),
            None => bans.at(step).is_empty().then(Cow::default),
        })
    }

    /// Calls `visit` with each span that fills some of these `slots` of `sample`, and with its first slot's index among
    /// them. The other slots are padding. It returns false if the sample touches an excluded shard.
    #[inline(always)]
    pub fn for_each_span_in(
        &self,
        sample: Sample,
        slots: Range<usize>,
        blanks: Blanks<'_>,
        mut visit: impl FnMut(usize, Span),
    ) -> bool {
        let (layout, mut next_slot, mut is_excluded) = (self.live_layout(), 0, false);
        layout.for_each_span_of(
            sample,
            #[inline(always)]
            |span| {
                let first_slot = next_slot;
                next_slot += layout.slots_of(span);
                let (from, to) = (first_slot.max(slots.start), (first_slot + span.ids).min(slots.end));
                is_excluded |= self.overlaps_shards(blanks.shards, &span.tokens());
                if from >= to || is_excluded {
                    return;
                }
                let (index, span) = (from - slots.start, span.part(from - first_slot..to - first_slot));
                if blanks.tokens.is_empty() {
                    visit(index, span);
                } else {
                    blanks.tokens.for_each_part(span, |offset, part| visit(index + offset, part));
                }
            },
        );
        !is_excluded
    }

    /// Whether any of `tokens` lies in one of the shards with the numbers `shards`.
    #[inline]
    pub fn overlaps_shards(&self, shards: &[u64], tokens: &Range<u64>) -> bool {
        shards.iter().any(|&shard| {
            let shard = self.shard_tokens(shard as usize);
            shard.start < tokens.end && tokens.start < shard.end
        })
    }
}

/// 0, followed by the sum of each prefix of `sizes`.
fn running_totals(sizes: impl Iterator<Item = u64>) -> Vec<u64> {
    let totals = sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    std::iter::once(0).chain(totals).collect()
}
