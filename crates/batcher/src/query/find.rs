//! Finds the steps that train on a token, by running each stage of the stream backward.

use serde::Serialize;

use crate::element::Element;
use crate::error::{Error, Result};
use crate::run::Run;
use crate::settings::limits::MAX_POSITION;
use crate::stream::Stream;
use crate::timeline::Delivery;

const MAX_HITS: u64 = 1_000_000;

/// A row that holds the token which [`Stream::find`] looked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hit {
    /// The source's name.
    pub source: String,
    /// That source's epoch, from 0.
    pub epoch: u64,
    /// The step.
    pub step: u64,
    /// The rank, under the world size of that step.
    pub rank: u64,
    /// The row of that rank's batch.
    pub row: u64,
    /// The row's position in the run.
    pub position: u64,
}

impl<T: Element> Stream<T> {
    /// The rows that hold the token at `offset` of the shard named `shard`, on every rank and in the order of
    /// delivery.
    ///
    /// These are the rows that have the token as an id or, if it is never an id, as a target. Every source
    /// with such a shard is searched, in each epoch of the run. For an endless run, that means the epochs
    /// that had begun when it was resumed, and at least one.
    pub fn find(&self, shard: &str, offset: u64) -> Result<Vec<Hit>> {
        let run = &self.run;
        let mut hits = Vec::new();
        let mut longest_match = None;
        for (source_number, source) in run.sources.iter().enumerate() {
            let shards = source.record.shards.iter().enumerate();
            for (shard_number, found) in shards.filter(|(_, found)| found.name == shard) {
                longest_match = longest_match.max(Some(found.tokens));
                if (found.offset..found.offset + found.used_tokens).contains(&offset) {
                    let token = source.shard_tokens(shard_number).start + (offset - found.offset);
                    find_in_source(run, source_number, token, &mut hits)?;
                }
            }
        }
        let Some(tokens) = longest_match else {
            let example = &run.sources[0].record.shards[0].name;
            let problem =
                format!("no source uses tokens of {shard:?}; give a file name, such as {example:?}");
            return Err(Error::setting("shard", problem));
        };
        if offset >= tokens {
            let problem = format!("is {offset}, but {shard} holds {tokens} tokens, counted from 0; lower it");
            return Err(Error::setting("offset", problem));
        }
        hits.sort_by_key(|hit| hit.position);
        Ok(hits)
    }
}

/// Adds the rows that hold `token`, which is an offset in the range of source number `number`.
fn find_in_source(run: &Run, number: usize, token: u64, hits: &mut Vec<Hit>) -> Result<()> {
    let (source, timeline) = (&run.sources[number], &run.timeline);
    let name = source.name();
    let Some(layout) = &source.layout else {
        let problem = "was removed, and its documents are not in the checkpoint; put it back in the config to search it";
        return Err(Error::setting(format!("source {name:?}"), problem));
    };
    let samples = layout.samples_holding(token)?;
    if samples.is_empty() {
        return Ok(());
    }
    let end = if timeline.is_endless { MAX_POSITION } else { timeline.end };
    let epochs_begun_by = if timeline.is_endless { timeline.position(run.start_step) } else { end };
    let epochs = run.mixture.counts(epochs_begun_by)[number].div_ceil(source.record.samples).max(1);
    if epochs.saturating_mul(samples.end - samples.start) > MAX_HITS {
        let problem = format!("the run holds that token over {MAX_HITS} times; lower epochs or max_tokens");
        return Err(Error::setting("epochs", problem));
    }

    for epoch in (0..epochs).map(|epoch| source.order.epoch(epoch)) {
        for sample in samples.clone() {
            // The position of the run at which this source's count goes past the sample's own position.
            let own_position = epoch.position(sample);
            let limit = |other| if other == number { own_position } else { u64::MAX };
            let position = run.mixture.first_past_limit(0..end, limit);
            if position == end {
                continue;
            }
            let Delivery { step, rank, row } = timeline.locate(position);
            let excluded_then = timeline.period_at(step).sources.get(name);
            let tokens = layout.extent(sample)?;
            if !excluded_then.is_some_and(|shards| source.overlaps_shards(shards, &tokens)) {
                hits.push(Hit { source: name.to_owned(), epoch: epoch.number, step, rank, row, position });
            }
        }
    }
    Ok(())
}
