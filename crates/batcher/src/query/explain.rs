//! Where each row of a step comes from.

use std::ops::Range;

use serde::Serialize;

use crate::layout::Span;
use crate::run::Origin;
use crate::track::Track;
use crate::{Element, Error, Result, Stream};

/// Where one row of a step comes from. A row of padding has no source.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// Its position in the run; `None` in the padded tail.
    pub position: Option<u64>,
    /// Its source's name.
    pub source: Option<String>,
    /// That source's epoch, from 0.
    pub epoch: Option<u64>,
    /// Which of the source's samples it is, in file order.
    pub sample: Option<u64>,
    /// The shard of its first token.
    pub shard: Option<String>,
    /// How many tokens into that shard it starts. Unknown for a removed source of documents.
    pub offset: Option<u64>,
    /// Whether it was padding because it touches an excluded shard.
    pub excluded: bool,
    /// The documents, or parts of them, that its ids hold. Empty if the data has no edges or is gone.
    pub documents: Vec<DocumentSpan>,
    /// The stored tokens behind its ids, without what was padded on. `None` if the data is gone.
    pub tokens: Option<Vec<i64>>,
}

/// The part of a document that a [`Row`] holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DocumentSpan {
    /// Which of the source's documents it is, from 0, with empty ones counted.
    pub document: u64,
    /// The shard where the part starts.
    pub shard: String,
    /// How many tokens into that shard it starts.
    pub offset: u64,
    /// Its first place in the row.
    pub start: usize,
    /// Its length.
    pub tokens: usize,
}

impl<T: Element> Stream<T> {
    /// The origin of this rank's rows in `step`. On a resumed stream, a past step is given as it was run,
    /// with the batch size, weights and sources of its time.
    pub fn explain(&self, step: u64) -> Result<Vec<Row>> {
        let run = &self.run;
        if step >= run.pace.steps {
            return Err(run.past_end(step));
        }
        let (then, rank) = (run.pace.at(step).0, run.settings.rank as u64);
        if rank >= then.world_size {
            return Err(Error::setting(
                "rank",
                format!("is {rank}, but step {step} ran with world_size {}; lower it", then.world_size),
            ));
        }
        let mut rows = Vec::new();
        let mut ends = std::collections::HashMap::new();
        for position in run.pace.rows(step, rank, then.batch_size) {
            let Origin { track, epoch, sample } = run.origin(position);
            let (name, (shard, offset)) = (&track.state.name, track.locate_sample(sample));
            let mut spans = Vec::new();
            track.cutter.iter().for_each(|cutter| cutter.spans(sample, |span| spans.push(span)));
            let touches =
                |excluded: &Vec<u64>| spans.iter().any(|span| track.touches(excluded, &span.tokens()));
            let mut row = Row {
                position: Some(position),
                source: Some(name.clone()),
                epoch: Some(epoch),
                sample: Some(sample),
                shard: Some(track.state.shards[shard].name.clone()),
                offset,
                excluded: then.sources.get(name).is_some_and(touches),
                ..Row::default()
            };
            if let Some(data) = track.data.as_ref().filter(|data| !row.excluded && !touches(&data.excluded)) {
                // With a shard excluded, the documents after it can no longer be numbered.
                if data.excluded.is_empty() && !ends.contains_key(name) {
                    ends.insert(name, data.source.document_ends()?);
                }
                let mut tokens = Vec::new();
                for span in &spans {
                    let at = tokens.len();
                    tokens.resize(at + span.ids, 0);
                    data.source.read(data.base + span.start, &mut tokens[at..])?;
                    if let Some(Some(ends)) = ends.get(name) {
                        row.documents.extend(documents(track, ends, data.base, span, at));
                    }
                }
                row.tokens = Some(tokens);
            }
            rows.push(row);
        }
        rows.resize(then.batch_size as usize, Row::default());
        Ok(rows)
    }
}

/// The parts of documents in `span`, which starts at place `at` of its row.
fn documents<'a>(
    track: &'a Track,
    ends: &'a [u64],
    base: u64,
    span: &Span,
    at: usize,
) -> impl Iterator<Item = DocumentSpan> + 'a {
    let Range { start, end } = base + span.start..base + span.start + span.ids as u64;
    let parts = (ends.partition_point(|&edge| edge <= start)..ends.len()).map(move |document| {
        (
            document,
            document.checked_sub(1).map_or(0, |before| ends[before]).max(start)..ends[document].min(end),
        )
    });
    parts.take_while(move |(_, part)| part.start < end).filter(|(_, part)| !part.is_empty()).map(
        move |(document, part)| {
            let (shard, offset) = track.locate(part.start - base);
            DocumentSpan {
                document: document as u64,
                shard: track.state.shards[shard].name.clone(),
                offset,
                start: at + (part.start - start) as usize,
                tokens: (part.end - part.start) as usize,
            }
        },
    )
}
