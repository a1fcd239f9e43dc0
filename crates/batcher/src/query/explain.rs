//! Says where each row of a step comes from.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use serde::Serialize;
use shard_reader::Origin;
use shard_reader::internal::{Boundaries, OriginReader, PADDING, Scratch};

use crate::bisect::first_where;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::layout::Span;
use crate::run::{self, Run, parts_of_row};
use crate::source::{BannedTokens, Blanks, Numbering, SampledSource, SourceData};
use crate::stream::Stream;

/// The most tokens that are scanned just to find the numbers of documents.
const MAX_SCANNED_TOKENS: u64 = 1 << 30;

/// Where one row of a step comes from. A row of padding has no source.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The step.
    pub step: u64,
    /// The rank that gets it.
    pub rank: u64,
    /// Its position in the run, or `None` for a row that pads the last step.
    pub position: Option<u64>,
    /// Its source's name.
    pub source: Option<String>,
    /// That source's epoch at the row's first slot, from 0.
    pub epoch: Option<u64>,
    /// Which of the source's samples that slot lies in, in file order.
    pub sample: Option<u64>,
    /// The name of the shard that holds its first token.
    pub shard: Option<String>,
    /// How many tokens into that shard it starts. This is unknown if the source has been removed and had
    /// the layout `documents` or `best-fit`.
    pub offset: Option<u64>,
    /// Whether it was padding because its samples touch an excluded shard.
    pub excluded: bool,
    /// The documents, or parts of them, that its ids hold. This is empty if the data has no document
    /// boundaries, or is gone. Documents that were banned at the time are left out.
    pub documents: Vec<DocumentSpan>,
    /// The stored tokens behind its ids, without the padding at the end. Other padding, and a banned document, is
    /// -100. It is `None` if the data is gone.
    pub tokens: Option<Vec<i64>>,
    /// The runs of `tokens` that the source's mask keeps from being trained on, in order.
    pub masked: Vec<MaskedSpan>,
}

/// Consecutive tokens of a [`Row`] that are ids, but never targets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MaskedSpan {
    /// The index in the row where they start.
    pub start: usize,
    /// How many they are.
    pub tokens: usize,
}

/// The part of a document that a [`Row`] holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DocumentSpan {
    /// Which of the source's documents it is, from 0, with empty ones counted. Unknown if a shard is
    /// excluded, or if it would take a scan of over 2^30 tokens.
    pub document: Option<u64>,
    /// The input that the document was made from.
    #[serde(flatten)]
    pub origin: Origin,
    /// The shard where the part starts.
    pub shard: String,
    /// How many tokens into that shard it starts.
    pub offset: u64,
    /// The index in the row where the part starts.
    pub start: usize,
    /// The length of the part.
    pub tokens: usize,
}

impl<T: Element> Stream<T> {
    /// Says where this rank's rows in `step` come from.
    ///
    /// On a resumed stream, a past step is described as it was run, with the batch size, weights and sources
    /// that it had then.
    pub fn explain(&self, step: u64) -> Result<Vec<Row>> {
        explain(&self.run, step..step.saturating_add(1), false)
    }

    /// The same for each of `steps`, and with `all_ranks` for every rank. The rows come in order of step and rank.
    pub fn explain_steps(&self, steps: Range<u64>, all_ranks: bool) -> Result<Vec<Row>> {
        explain(&self.run, steps, all_ranks)
    }

    /// The steps that make `update`.
    pub fn steps_of_update(&self, update: u64) -> Result<Range<u64>> {
        let timeline = &self.run.timeline;
        let first_after =
            |update| first_where(0..timeline.steps(), |step| timeline.counters(step).update > update);
        let steps = update.checked_sub(1).map_or(0, first_after)..first_after(update);
        if steps.is_empty() {
            let count = timeline.end.ending_the_update().update;
            let problem =
                format!("update {update} is past the end: the stream has {count} updates, counted from 0");
            return Err(Error::out_of_range(problem));
        }
        Ok(steps)
    }

    /// Gives a warning about a query, as the stream gives its own.
    #[doc(hidden)]
    pub fn warn(&self, kind: &'static str, message: String) {
        self.run.store.warnings.give_once(kind, message);
    }
}

fn explain(run: &Run, steps: Range<u64>, all_ranks: bool) -> Result<Vec<Row>> {
    run.check_exists(steps.start)?;
    let (mut rows, mut documents) = (Vec::new(), HashMap::new());
    for step in steps {
        run.check_exists(step)?;
        let (period, own) = (run.timeline.period_at(step), run.settings.rank as u64);
        if !all_ranks && own >= period.world_size {
            let problem =
                format!("is {own}, but step {step} ran with world_size {}; lower it", period.world_size);
            return Err(Error::setting("rank", problem));
        }
        let mut bans = HashMap::new();
        for rank in if all_ranks { 0..period.world_size } else { own..own + 1 } {
            let end = rows.len() + period.batch_size as usize;
            for position in run.timeline.positions(step, rank, period.batch_size) {
                let origin = run.origin(position);
                let (source, mut row) = (origin.source, Row { step, rank, ..locate_row(position, &origin)? });
                let excluded_then = period.sources.get(source.name()).map_or(&[][..], Vec::as_slice);
                let banned = get_or_try_insert(&mut bans, source.name(), || source.banned_at(step))?;
                let no_tokens = BannedTokens::default();
                let blanks =
                    Blanks { shards: excluded_then, tokens: banned.as_deref().unwrap_or(&no_tokens) };
                let spans = spans_of(run, position, blanks)?;
                row.excluded = spans.is_none();
                // The row can be read unless one of its shards is excluded now.
                if let (Some(data), Some(spans), Some(_)) = (&source.data, spans, banned)
                    && !spans.iter().any(|(_, span)| source.overlaps_shards(&data.excluded, &span.tokens()))
                {
                    let documents = get_or_try_insert(&mut documents, source.name(), || {
                        let numbering =
                            can_number_documents(source, data).then(|| Numbering::of(data.reader()));
                        Ok((numbering.transpose()?.flatten(), OriginReader::default()))
                    })?;
                    read_row(&mut row, source, data, &spans, documents)?;
                }
                rows.push(row);
            }
            rows.resize(end, Row { step, rank, ..Row::default() });
        }
    }
    Ok(rows)
}

fn get_or_try_insert<'a, 'k, V>(
    map: &'a mut HashMap<&'k str, V>,
    key: &'k str,
    make: impl FnOnce() -> Result<V>,
) -> Result<&'a mut V> {
    Ok(match map.entry(key) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(entry) => entry.insert(make()?),
    })
}

/// The spans of the row at `position`, each with the index in the row of its first id. There are none if its source's
/// layout is no longer known. It is `None` if all the row's samples touch an excluded shard.
fn spans_of(run: &Run, position: u64, blanks: Blanks<'_>) -> Result<Option<Vec<(usize, Span)>>> {
    let pick = run.mixture.pick_one(position);
    let source = &run.sources[pick.source as usize];
    let Some(layout) = &source.layout else { return Ok(Some(Vec::new())) };
    let (mut spans, mut is_read) = (Vec::<(usize, Span)>::new(), false);
    for part in parts_of_row(position, pick, &run.sources, &run.mixture) {
        let sample = layout.sample(source.sample_after(part.pick.position).1)?;
        is_read |= source.for_each_span_in(sample, part.slots, blanks, |offset, span| {
            let before = spans.last_mut().filter(|(start, last)| start + last.ids == part.column + offset);
            if !before.is_some_and(|(_, last)| layout.join(last, span)) {
                spans.push((part.column + offset, span));
            }
        });
    }
    Ok(is_read.then_some(spans))
}

/// Where a row starts, which is known without reading its data.
fn locate_row(position: u64, origin: &run::Origin<'_>) -> Result<Row> {
    let &run::Origin { source, epoch, sample, slot } = origin;
    let (shard, offset) = source.locate_sample(sample, slot)?;
    Ok(Row {
        position: Some(position),
        source: Some(source.name().to_owned()),
        epoch: Some(epoch),
        sample: Some(sample),
        shard: Some(source.record.shards[shard].name.clone()),
        offset,
        ..Row::default()
    })
}

/// Counting the documents before one is not worth a scan of a large source. A ban has had them counted already.
fn can_number_documents(source: &SampledSource, data: &SourceData) -> bool {
    let needs_no_scan = source.record.documents.is_some()
        || matches!(data.boundaries(), None | Some(Boundaries::Index))
        || !data.banned.is_empty();
    needs_no_scan || data.whole_token_count() <= MAX_SCANNED_TOKENS
}

/// Adds the tokens, the mask and the documents of `spans` to `row`.
fn read_row(
    row: &mut Row,
    source: &SampledSource,
    data: &SourceData,
    spans: &[(usize, Span)],
    (numbering, origins): &mut (Option<Numbering>, OriginReader),
) -> Result<()> {
    let tokens = row.tokens.insert(Vec::new());
    for &(row_offset, ref span) in spans {
        tokens.resize(row_offset + span.ids, PADDING);
        data.read(span.start, &mut tokens[row_offset..])?;
        if data.has_mask {
            add_masked(&mut row.masked, data, span, row_offset)?;
        }
        let Some(inner_starts) = document_starts_inside(data, span, &tokens[row_offset..])? else { continue };

        let cuts = [vec![0], inner_starts, vec![span.ids]].concat();
        for &[start, end] in cuts.array_windows() {
            let first_token = span.start + start as u64;
            let (shard, offset) = source.locate_token(first_token);
            let in_whole_source = data.in_whole_source(first_token..first_token).start;
            row.documents.push(DocumentSpan {
                document: numbering.as_ref().map(|numbering| numbering.number_of(in_whole_source)),
                origin: origins.at(data.reader(), in_whole_source)?,
                shard: source.record.shards[shard].name.clone(),
                offset,
                start: row_offset + start,
                tokens: end - start,
            });
        }
    }
    Ok(())
}

/// Adds the masked runs of `span`, which starts at index `row_offset` of its row.
fn add_masked(masked: &mut Vec<MaskedSpan>, data: &SourceData, span: &Span, row_offset: usize) -> Result<()> {
    let mut flags = vec![0; span.ids];
    data.read_mask(span.start, &mut flags, &mut Scratch::default())?;
    for (index, _) in (row_offset..).zip(flags).filter(|&(_, flag)| flag == 0) {
        match masked.last_mut() {
            Some(last) if last.start + last.tokens == index => last.tokens += 1,
            _ => masked.push(MaskedSpan { start: index, tokens: 1 }),
        }
    }
    Ok(())
}

/// The indexes after 0 where a document starts among the `ids` of `span`, or `None` if the source has no
/// document boundaries.
fn document_starts_inside(data: &SourceData, span: &Span, ids: &[i64]) -> Result<Option<Vec<usize>>> {
    let Some(boundaries) = data.boundaries() else {
        // Rows that have an origin were each made from a document.
        let row_len = data.reader().row_len().filter(|_| OriginReader::has_any(data.reader()));
        let first = data.in_whole_source(span.tokens()).start;
        return Ok(
            row_len.map(|len| (1..ids.len()).filter(|&i| (first + i as u64).is_multiple_of(len)).collect())
        );
    };
    if boundaries != Boundaries::Index {
        return Ok(Some(
            (1..ids.len()).filter(|&i| boundaries.starts_document(ids[i - 1], ids[i])).collect(),
        ));
    }
    let mut starts = Vec::new();
    data.starts_after(data.locate(span.start), ids.len(), &mut starts, &mut Scratch::default())?;
    Ok(Some(starts.into_iter().map(|start| start as usize).collect()))
}
