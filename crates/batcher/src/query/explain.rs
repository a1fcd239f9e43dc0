//! Where each row of a step comes from.

use serde::Serialize;
use shard_reader::{Edges, Scratch};

use crate::layout::Span;
use crate::run::Origin;
use crate::track::{Data, Track};
use crate::{Element, Error, Result, Stream};

/// The most tokens that are scanned only to number the documents.
const MOST_SCANNED: u64 = 1 << 30;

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
    /// Which of the source's documents it is, from 0, with empty ones counted. Unknown if a shard is
    /// excluded, or if it would take a scan of over 2^30 tokens.
    pub document: Option<u64>,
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
                if can_number(track, data) && !ends.contains_key(name) {
                    ends.insert(name, data.source.document_ends()?);
                }
                let ends = ends.get(name).and_then(Option::as_deref);
                let mut tokens = Vec::new();
                for span in &spans {
                    let at = tokens.len();
                    tokens.resize(at + span.ids, 0);
                    data.source.read(data.base + span.start, &mut tokens[at..])?;
                    row.documents.extend(documents(track, data, ends, span, at, &tokens[at..])?);
                }
                row.tokens = Some(tokens);
            }
            rows.push(row);
        }
        rows.resize(then.batch_size as usize, Row::default());
        Ok(rows)
    }
}

/// Numbering documents takes the ends of all of them, which is not worth a scan of a large source, and is
/// not possible with a shard excluded.
fn can_number(track: &Track, data: &Data) -> bool {
    let are_known = track.state.documents.is_some() || data.source.edges() == Some(Edges::Index);
    data.excluded.is_empty() && (are_known || data.source.token_count() <= MOST_SCANNED)
}

/// The parts of documents in `span`, whose `ids` start at place `at` of its row.
fn documents(
    track: &Track,
    data: &Data,
    ends: Option<&[u64]>,
    span: &Span,
    at: usize,
    ids: &[i64],
) -> Result<Vec<DocumentSpan>> {
    let first = data.base + span.start;
    let inner = |is_edge: &dyn Fn(usize) -> bool| {
        (1..ids.len()).filter(|&i| is_edge(i)).map(|i| first + i as u64).collect()
    };
    let mut starts: Vec<u64> = match data.source.edges() {
        None => return Ok(Vec::new()),
        Some(Edges::Eos(eos)) => inner(&|i| ids[i - 1] as u64 == eos && ids[i] as u64 != eos),
        Some(Edges::Bos(bos)) => inner(&|i| ids[i] as u64 == bos),
        Some(_) => {
            let mut starts = Vec::new();
            data.source.indexed_starts(
                first + 1..first + ids.len() as u64,
                &mut starts,
                &mut Scratch::default(),
            )?;
            starts
        }
    };
    starts.insert(0, first);
    starts.push(first + ids.len() as u64);
    let part = |edges: &[u64]| {
        let (shard, offset) = track.locate(edges[0] - data.base);
        DocumentSpan {
            document: ends.map(|ends| ends.partition_point(|&end| end <= edges[0]) as u64),
            shard: track.state.shards[shard].name.clone(),
            offset,
            start: at + (edges[0] - first) as usize,
            tokens: (edges[1] - edges[0]) as usize,
        }
    };
    Ok(starts.windows(2).map(part).collect())
}
