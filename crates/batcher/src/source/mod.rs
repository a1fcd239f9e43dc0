//! One source of a run: its data, its layout and its order.
//!
//! A source is opened in two stages. A [`Corpus`] is just its stored tokens. Once `seq_len` is known, which
//! may itself depend on the corpora, each of them becomes a [`SampledSource`].
//!
//! The rest of the crate reads tokens only through [`SourceData`].

mod corpus;
mod data;
mod markers;
mod record;
mod sampling;

use std::ops::Range;

pub use corpus::Corpus;
pub(crate) use corpus::{implied_seq_len, list_sources};
pub(crate) use data::{Hints, SourceData};
pub(crate) use record::{ShardRecord, SourceRecord, find_record, sizes};

use crate::error::Result;
use crate::layout::ResolvedLayout;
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

    /// The tokens of shard number `shard`, as offsets in the source's range.
    pub fn shard_tokens(&self, shard: usize) -> Range<u64> {
        self.token_starts[shard]..self.token_starts[shard + 1]
    }

    /// The number of the shard that holds `token`, and the token's offset in that shard's file.
    pub fn locate_token(&self, token: u64) -> (usize, u64) {
        let shard = self.token_starts.partition_point(|&start| start <= token) - 1;
        (shard, self.record.shards[shard].offset + token - self.token_starts[shard])
    }

    /// The number of the shard where `sample` starts, and the offset in its file if the layout is known.
    pub fn locate_sample(&self, sample: u64) -> Result<(usize, Option<u64>)> {
        let shard = self.sample_starts.partition_point(|&start| start <= sample) - 1;
        let tokens = self.layout.as_ref().map(|layout| layout.extent(sample)).transpose()?;
        Ok((shard, tokens.map(|tokens| self.locate_token(tokens.start).1)))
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
