//! Says where each row of a step comes from.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::Serialize;
use shard_reader::ShardInfo;
use shard_reader::internal::{self, Boundaries, Scratch};

use crate::element::Element;
use crate::error::{Error, Result};
use crate::layout::Span;
use crate::run::Origin;
use crate::source::{SampledSource, SourceData};
use crate::stream::Stream;
use crate::timeline::Period;

/// The most tokens that are scanned just to find the numbers of documents.
const MAX_SCANNED_TOKENS: u64 = 1 << 30;

/// Where one row of a step comes from. A row of padding has no source.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// Its position in the run, or `None` for a row that pads the last step.
    pub position: Option<u64>,
    /// Its source's name.
    pub source: Option<String>,
    /// That source's epoch, from 0.
    pub epoch: Option<u64>,
    /// Which of the source's samples it is, in file order.
    pub sample: Option<u64>,
    /// The name of the shard that holds its first token.
    pub shard: Option<String>,
    /// How many tokens into that shard it starts. This is unknown if the source has been removed and had
    /// the layout `documents` or `best-fit`.
    pub offset: Option<u64>,
    /// Whether it was padding because it touches an excluded shard.
    pub excluded: bool,
    /// The documents, or parts of them, that its ids hold. This is empty if the data has no document
    /// boundaries, or is gone.
    pub documents: Vec<DocumentSpan>,
    /// The stored tokens behind its ids, without the padding at the end. It is `None` if the data is gone.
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
        let run = &self.run;
        run.check_exists(step)?;
        let period = run.timeline.period_at(step);
        let rank = run.settings.rank as u64;
        if rank >= period.world_size {
            let problem =
                format!("is {rank}, but step {step} ran with world_size {}; lower it", period.world_size);
            return Err(Error::setting("rank", problem));
        }

        let mut numberings = HashMap::new();
        let mut rows = Vec::new();
        for position in run.timeline.positions(step, rank, period.batch_size) {
            let origin = run.origin(position);
            let (source, spans) = (origin.source, spans_of(&origin)?);
            let mut row = locate_row(position, &origin, &spans, period)?;
            // The row can be read unless one of its shards was excluded then, or is excluded now.
            if let Some(data) = &source.data
                && !row.excluded
                && !overlaps_shards(source, &spans, &data.excluded)
            {
                let numbering = match numberings.entry(source.name()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(entry) if can_number_documents(source, data) => {
                        entry.insert(data.document_numbers()?)
                    }
                    Entry::Vacant(entry) => entry.insert(None),
                };
                read_row(&mut row, source, data, &spans, numbering.as_ref())?;
            }
            rows.push(row);
        }
        rows.resize(period.batch_size as usize, Row::default());
        Ok(rows)
    }

    /// Warns if a source was built with another tokenizer than the one that is to decode its tokens.
    #[doc(hidden)]
    pub fn check_tokenizer(&self, name: &str, digest: &str) {
        let warnings = &self.run.store.warnings;
        for source in &self.run.sources {
            let built_with = source.data.as_ref().and_then(|data| internal::tokenizer(data.reader()));
            if let Some(own) = built_with.filter(|own| own.digest != digest) {
                let message = format!(
                    "source {:?} was built with the tokenizer {}, and {name} is another, so the text may not be what \
                     was trained on; give that one",
                    source.name(),
                    own.name
                );
                warnings.add("other-tokenizer", message);
            }
        }
        warnings.flush();
    }
}

/// The spans of a sample. There are none if its source's layout is no longer known.
fn spans_of(origin: &Origin<'_>) -> Result<Vec<Span>> {
    let mut spans = Vec::new();
    if let Some(layout) = &origin.source.layout {
        layout.for_each_span(origin.sample, |span| spans.push(span))?;
    }
    Ok(spans)
}

fn overlaps_shards(source: &SampledSource, spans: &[Span], shards: &[u64]) -> bool {
    spans.iter().any(|span| source.overlaps_shards(shards, &span.tokens()))
}

/// Everything about a row that is known without reading its data.
fn locate_row(position: u64, origin: &Origin<'_>, spans: &[Span], period: &Period) -> Result<Row> {
    let &Origin { source, epoch, sample } = origin;
    let (shard, offset) = source.locate_sample(sample)?;
    let excluded_then = period.sources.get(source.name());
    Ok(Row {
        position: Some(position),
        source: Some(source.name().to_owned()),
        epoch: Some(epoch),
        sample: Some(sample),
        shard: Some(source.record.shards[shard].name.clone()),
        offset,
        excluded: excluded_then.is_some_and(|shards| overlaps_shards(source, spans, shards)),
        documents: Vec::new(),
        tokens: None,
        masked: Vec::new(),
    })
}

/// A document's number depends on all documents before it. They cannot be counted across an excluded shard,
/// and counting them is not worth a scan of a large source.
fn can_number_documents(source: &SampledSource, data: &SourceData) -> bool {
    let needs_no_scan = source.record.documents.is_some() || data.boundaries() == Some(Boundaries::Index);
    let is_whole = !data.reader().shards().iter().any(ShardInfo::is_excluded);
    is_whole && (needs_no_scan || data.whole_token_count() <= MAX_SCANNED_TOKENS)
}

/// Adds the tokens, the mask and the documents of `spans` to `row`.
fn read_row(
    row: &mut Row,
    source: &SampledSource,
    data: &SourceData,
    spans: &[Span],
    document_number: Option<&impl Fn(u64) -> u64>,
) -> Result<()> {
    let tokens = row.tokens.insert(Vec::new());
    for span in spans {
        let row_offset = tokens.len();
        tokens.resize(row_offset + span.ids, 0);
        data.read(span.start, &mut tokens[row_offset..])?;
        if data.has_mask {
            add_masked(&mut row.masked, data, span, row_offset)?;
        }
        let Some(inner_starts) = document_starts_inside(data, span, &tokens[row_offset..])? else { continue };

        let cuts = [vec![0], inner_starts, vec![span.ids]].concat();
        for &[start, end] in cuts.array_windows() {
            let first_token = span.start + start as u64;
            let (shard, offset) = source.locate_token(first_token);
            row.documents.push(DocumentSpan {
                document: document_number.map(|number_of| number_of(first_token)),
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
    let Some(boundaries) = data.boundaries() else { return Ok(None) };
    if boundaries != Boundaries::Index {
        return Ok(Some(
            (1..ids.len()).filter(|&i| boundaries.starts_document(ids[i - 1], ids[i])).collect(),
        ));
    }
    let mut starts = Vec::new();
    data.starts_after(data.locate(span.start), ids.len(), &mut starts, &mut Scratch::default())?;
    Ok(Some(starts.into_iter().map(|start| start as usize).collect()))
}
