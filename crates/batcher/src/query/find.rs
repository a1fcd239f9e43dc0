//! Finds the steps that train on some tokens, by running each stage of the stream backward.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use serde::Serialize;

use crate::bisect::first_where;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::layout::ResolvedLayout;
use crate::run::Run;
use crate::source::{BannedTokens, SampledSource, StoredDocument, document_tokens};
use crate::stream::Stream;
use crate::timeline::Delivery;

const MAX_HITS: u64 = 1_000_000;

/// A row that holds what was looked for.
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

/// A row that holds what was looked for, and that a skip passes over.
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

/// All the rows that hold what was looked for, in the order of the run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Found {
    /// Those that are delivered.
    pub hits: Vec<Hit>,
    /// Those that a skip passes over.
    pub skipped: Vec<SkippedRow>,
}

impl<T: Element> Stream<T> {
    /// The rows that hold the token at `offset` of the shard named `shard`, on every rank and in the order of
    /// delivery.
    ///
    /// These are the rows that have the token as an id or, if it is never an id, as a target. Every source
    /// with such a shard is searched, in each epoch of the run. For an endless run, that means the epochs
    /// that had begun when it was resumed, and at least one. A row in which the token was banned does not count.
    pub fn find(&self, shard: &str, offset: u64) -> Result<Vec<Hit>> {
        Ok(find_token(&self.run, shard, offset)?.hits)
    }

    /// Like [`find`](Self::find), for the rows that a skip passes over.
    pub fn find_skipped(&self, shard: &str, offset: u64) -> Result<Vec<SkippedRow>> {
        Ok(find_token(&self.run, shard, offset)?.skipped)
    }

    /// The rows that hold any token of the document with this number, in the sense of [`find`](Self::find). `source`
    /// may be `None` if the run has only one.
    pub fn find_document(&self, source: Option<&str>, document: u64) -> Result<Found> {
        find_document(&self.run, source, document)
    }

    /// That document itself.
    pub fn document(&self, source: Option<&str>, document: u64) -> Result<StoredDocument> {
        let source = &self.run.sources[only_source(&self.run, source)?];
        StoredDocument::read(source.name(), source.live_data().reader(), document)
    }
}

/// The numbers of the sources to search: the one with this `name`, or else all that the config has.
pub(super) fn chosen_sources(run: &Run, name: Option<&str>) -> Result<Vec<usize>> {
    let is_chosen =
        |source: &SampledSource| source.data.is_some() && name.is_none_or(|name| name == source.name());
    let numbers: Vec<_> = (0..run.sources.len()).filter(|&number| is_chosen(&run.sources[number])).collect();
    if numbers.is_empty() {
        let problem =
            format!("the config has no source {:?}; pick one of {:?}", name.unwrap_or(""), source_names(run));
        return Err(Error::setting("source", problem));
    }
    Ok(numbers)
}

fn source_names(run: &Run) -> Vec<&str> {
    run.sources.iter().filter(|source| source.data.is_some()).map(SampledSource::name).collect()
}

fn only_source(run: &Run, name: Option<&str>) -> Result<usize> {
    let [number] = chosen_sources(run, name)?[..] else {
        let problem =
            format!("is needed, since each numbers its own documents; pick one of {:?}", source_names(run));
        return Err(Error::setting("source", problem));
    };
    Ok(number)
}

fn find_document(run: &Run, source: Option<&str>, document: u64) -> Result<Found> {
    let number = only_source(run, source)?;
    let (source, mut finder) = (&run.sources[number], Finder::new(run));
    let data = source.live_data();
    finder.add(number, data.in_range(document_tokens(source.name(), data.reader(), document)?))?;
    Ok(finder.take())
}

fn find_token(run: &Run, shard: &str, offset: u64) -> Result<Found> {
    let (mut finder, mut longest_match) = (Finder::new(run), None);
    for (source_number, source) in run.sources.iter().enumerate() {
        let shards = source.record.shards.iter().enumerate();
        for (shard_number, found) in shards.filter(|(_, found)| found.name == shard) {
            longest_match = longest_match.max(Some(found.tokens));
            if (found.offset..found.offset + found.used_tokens).contains(&offset) {
                let token = source.shard_tokens(shard_number).start + (offset - found.offset);
                finder.add(source_number, token..token + 1)?;
            }
        }
    }
    let Some(tokens) = longest_match else {
        let example = &run.sources[0].record.shards[0].name;
        let problem = format!("no source uses tokens of {shard:?}; give a file name, such as {example:?}");
        return Err(Error::setting("shard", problem));
    };
    if offset >= tokens {
        let problem = format!("is {offset}, but {shard} holds {tokens} tokens, counted from 0; lower it");
        return Err(Error::setting("offset", problem));
    }
    Ok(finder.take())
}

/// Gathers the rows that hold some tokens.
pub(super) struct Finder<'a> {
    run: &'a Run,
    /// The position, the source's number and its epoch, for each row so far.
    rows: Vec<(u64, usize, u64)>,
    /// By the source's number, and by how many changes of its bans there had been.
    bans: HashMap<(usize, usize), Cow<'a, BannedTokens>>,
}

/// Consecutive slots of one sample that hold some of the tokens.
struct Holding {
    sample: u64,
    slots: Range<usize>,
    /// The id in the first slot, and the first of the tokens. They differ if that token is only a target.
    id: u64,
    token: u64,
}

impl<'a> Finder<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, rows: Vec::new(), bans: HashMap::new() }
    }

    /// Adds the rows that hold any of `tokens`. Those are offsets in the range of source `number`, and lie in one
    /// document if it has any.
    pub fn add(&mut self, number: usize, tokens: Range<u64>) -> Result<()> {
        let Run { sources, timeline, mixture, .. } = self.run;
        let source = &sources[number];
        let layout = source.layout.as_ref().ok_or_else(|| no_documents(source))?;
        let holdings = holdings(layout, tokens)?;
        if holdings.is_empty() {
            return Ok(());
        }
        let end = timeline.end_position();
        let begun_by =
            if timeline.is_endless { timeline.position_before(self.run.start_step()) } else { end };
        let epochs = self.run.samples_begun(number, begun_by).div_ceil(source.record.samples).max(1);
        if epochs.saturating_mul(holdings.len() as u64) > MAX_HITS {
            let problem =
                format!("the run holds those tokens in over {MAX_HITS} rows; lower epochs or max_tokens");
            return Err(Error::setting("epochs", problem));
        }
        for epoch in (0..epochs).map(|epoch| source.order.epoch(epoch)) {
            for holding in &holdings {
                let first_slot =
                    u128::from(epoch.position(holding.sample)) * source.record.settings.sample_len as u128;
                let mut slot = first_slot + holding.slots.start as u128;
                // A sample that is longer than a row is spread over several.
                while slot < first_slot + holding.slots.end as u128
                    && let position =
                        first_where(0..end, |position| mixture.slots_before(number, position + 1) > slot)
                    && position < end
                {
                    if !self.is_blank(number, layout, holding, timeline.locate(position).step)? {
                        self.rows.push((position, number, epoch.number));
                    }
                    slot = mixture.slots_before(number, position + 1);
                }
            }
        }
        Ok(())
    }

    /// Whether a ban or an excluded shard had turned those slots into padding at `step`.
    fn is_blank(
        &mut self,
        number: usize,
        layout: &ResolvedLayout,
        holding: &Holding,
        step: u64,
    ) -> Result<bool> {
        let source = &self.run.sources[number];
        let banned = match self.bans.entry((number, source.record.bans.until(step).len())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(source.banned_at(step)?.ok_or_else(|| no_documents(source))?)
            }
        };
        let excluded =
            self.run.timeline.period_at(step).sources.get(source.name()).map_or(&[][..], Vec::as_slice);
        Ok(banned.holds(holding.id)
            || banned.holds(holding.token)
            || source.overlaps_shards(excluded, &layout.extent(holding.sample)?))
    }

    /// The rows that were added since the last call.
    pub fn take(&mut self) -> Found {
        let (timeline, mut found) = (&self.run.timeline, Found::default());
        self.rows.sort_unstable();
        // A row that is joined from several samples can hold the tokens in more than one.
        self.rows.dedup();
        for (position, number, epoch) in self.rows.drain(..) {
            let source = self.run.sources[number].name().to_owned();
            if timeline.skips.holds(position) {
                found.skipped.push(SkippedRow { source, epoch, position });
            } else {
                let Delivery { step, rank, row } = timeline.locate(position);
                found.hits.push(Hit {
                    source,
                    epoch,
                    update: timeline.counters(step).update,
                    step,
                    rank,
                    row,
                    position,
                });
            }
        }
        found
    }
}

/// The slots that have any of `tokens` as their id or, for a token that is never an id, as their target.
fn holdings(layout: &ResolvedLayout, tokens: Range<u64>) -> Result<Vec<Holding>> {
    let mut holdings = Vec::new();
    let samples = layout.samples_reading(tokens.clone())?;
    let with_first = if samples.is_empty() { 0..0 } else { layout.samples_holding(tokens.start)? };
    for sample in samples {
        let mut slots_before = 0;
        layout.for_each_span(sample, |span| {
            let (token, end_of_ids) = (tokens.start.max(span.start), span.start + span.ids as u64);
            let is_target =
                token == end_of_ids && span.tokens().contains(&token) && with_first.contains(&sample);
            let ids = if is_target { token - 1..token } else { token..tokens.end.min(end_of_ids) };
            if !ids.is_empty() {
                let slot = |id: u64| slots_before + (id - span.start) as usize;
                holdings.push(Holding {
                    sample,
                    slots: slot(ids.start)..slot(ids.end),
                    id: ids.start,
                    token,
                });
            }
            slots_before += layout.slots_of(span);
        })?;
    }
    Ok(holdings)
}

fn no_documents(source: &SampledSource) -> Error {
    let problem = match source.data {
        None => {
            "was removed, and its documents are not in the checkpoint; put it back in the config to search it"
        }
        Some(_) => {
            "has had banned documents, which cannot be found now; give its boundaries and all its shards"
        }
    };
    Error::setting(format!("source {:?}", source.name()), problem)
}
