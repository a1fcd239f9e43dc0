//! Finds the steps that train on a token, by running each stage of the stream backward.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::Serialize;

use crate::bisect::first_where;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::run::Run;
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
    /// The update.
    pub update: u64,
    /// The step.
    pub step: u64,
    /// The rank, under the world size of that step.
    pub rank: u64,
    /// The row of that rank's batch.
    pub row: u64,
    /// The row's position in the run.
    pub position: u64,
}

/// A row that holds the token which [`Stream::find_skipped`] looked for, and that a skip passes over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SkippedRow {
    /// The source's name.
    pub source: String,
    /// That source's epoch, from 0.
    pub epoch: u64,
    /// The row's position in the run.
    pub position: u64,
}

/// A row that holds a token, whether it is delivered or skipped.
struct Found<'a> {
    position: u64,
    source: &'a str,
    epoch: u64,
}

impl<T: Element> Stream<T> {
    /// The rows that hold the token at `offset` of the shard named `shard`, on every rank and in the order of
    /// delivery.
    ///
    /// These are the rows that have the token as an id or, if it is never an id, as a target. Every source
    /// with such a shard is searched, in each epoch of the run. For an endless run, that means the epochs
    /// that had begun when it was resumed, and at least one. A row in which the token was banned does not count.
    pub fn find(&self, shard: &str, offset: u64) -> Result<Vec<Hit>> {
        let timeline = &self.run.timeline;
        let hit = |Found { position, source, epoch }| {
            let Delivery { step, rank, row } = timeline.locate(position);
            Hit {
                source: source.to_owned(),
                epoch,
                update: timeline.counters(step).update,
                step,
                rank,
                row,
                position,
            }
        };
        let found = self.rows_holding(shard, offset)?.into_iter();
        Ok(found.filter(|found| !timeline.skips.holds(found.position)).map(hit).collect())
    }

    /// Like [`find`](Self::find), for the rows that a skip passes over.
    pub fn find_skipped(&self, shard: &str, offset: u64) -> Result<Vec<SkippedRow>> {
        let row =
            |Found { position, source, epoch }| SkippedRow { source: source.to_owned(), epoch, position };
        let found = self.rows_holding(shard, offset)?.into_iter();
        Ok(found.filter(|found| self.run.timeline.skips.holds(found.position)).map(row).collect())
    }

    fn rows_holding(&self, shard: &str, offset: u64) -> Result<Vec<Found<'_>>> {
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
        // A row that is joined from overlapping samples can hold the token several times.
        hits.dedup_by_key(|hit| (hit.position, hit.epoch));
        Ok(hits)
    }
}

/// Adds the rows that hold `token`, which is an offset in the range of source number `number`.
fn find_in_source<'a>(run: &'a Run, number: usize, token: u64, hits: &mut Vec<Found<'a>>) -> Result<()> {
    let (source, timeline) = (&run.sources[number], &run.timeline);
    let name = source.name();
    let no_documents = || {
        let problem = match source.data {
            None => {
                "was removed, and its documents are not in the checkpoint; put it back in the config to search it"
            }
            Some(_) => {
                "has had banned documents, which cannot be found now; give its boundaries and all its shards"
            }
        };
        Error::setting(format!("source {name:?}"), problem)
    };
    let layout = source.layout.as_ref().ok_or_else(no_documents)?;
    let samples = layout.samples_holding(token)?;
    if samples.is_empty() {
        return Ok(());
    }
    let end = timeline.end_position();
    let epochs_begun_by = if timeline.is_endless { timeline.position_before(run.start_step()) } else { end };
    let epochs = run.samples_begun(number, epochs_begun_by).div_ceil(source.record.samples).max(1);
    if epochs.saturating_mul(samples.end - samples.start) > MAX_HITS {
        let problem = format!("the run holds that token over {MAX_HITS} times; lower epochs or max_tokens");
        return Err(Error::setting("epochs", problem));
    }

    // By how many changes of the bans there had been.
    let mut bans = HashMap::new();
    for epoch in (0..epochs).map(|epoch| source.order.epoch(epoch)) {
        for sample in samples.clone() {
            // The slot that has the token as its id or, after the last id, as its target.
            let (mut slots_before, mut slot, mut id) = (0, 0, token);
            layout.for_each_span(sample, |span| {
                if span.tokens().contains(&token) {
                    id = token.min(span.start + span.ids as u64 - 1);
                    slot = slots_before + (id - span.start) as usize;
                }
                slots_before += span.ids;
            })?;
            let slot =
                u128::from(epoch.position(sample)) * source.record.settings.sample_len as u128 + slot as u128;
            let position =
                first_where(0..end, |position| run.mixture.slots_before(number, position + 1) > slot);
            if position == end {
                continue;
            }

            let step = timeline.locate(position).step;
            let banned = match bans.entry(source.record.bans.until(step).len()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(entry) => entry.insert(source.banned_at(step)?.ok_or_else(no_documents)?),
            };
            let excluded_then = timeline.period_at(step).sources.get(name).map_or(&[][..], Vec::as_slice);
            if !banned.holds(id)
                && !banned.holds(token)
                && !source.overlaps_shards(excluded_then, &layout.extent(sample)?)
            {
                hits.push(Found { position, source: name, epoch: epoch.number });
            }
        }
    }
    Ok(())
}
