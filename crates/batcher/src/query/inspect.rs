//! What a config's data holds, and what its layouts make of it.

use serde::Serialize;
use shard_reader::Edges;

use crate::corpus::{self, Corpus};
use crate::fill::STORED_PAD;
use crate::layout::documents_in;
use crate::run::{self, Run};
use crate::track::Track;
use crate::{Layout, Result, Settings};

/// Totals over the sources of a config. What depends on `seq_len` is `None` without one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Shards, empty ones included.
    pub shards: usize,
    /// Stored tokens inside the ranges.
    pub tokens: u64,
    /// Documents, if that is known for every source.
    pub documents: Option<u64>,
    /// Ids in a row.
    pub seq_len: Option<usize>,
    /// Samples in one epoch of each source.
    pub samples: Option<u64>,
    /// Tokens in no sample.
    pub dropped_tokens: Option<u64>,
    /// The share of those samples' places that is padding.
    pub padding: Option<f64>,
    /// See [`Stream::stream_id`](crate::Stream::stream_id).
    pub stream_id: Option<String>,
    /// The largest token plus one, after a scan.
    pub vocab_size: Option<u64>,
    /// Each source, in the config's order.
    pub sources: Vec<SourceSummary>,
}

/// One source of a [`Summary`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SourceSummary {
    /// Its name.
    pub name: String,
    /// Its files' format.
    pub format: String,
    /// Its stored type.
    pub dtype: String,
    /// Its layout.
    pub layout: String,
    /// Tokens in a stored row, if it holds rows.
    pub row_len: Option<u64>,
    /// Shards, empty ones included.
    pub shards: usize,
    /// Stored tokens inside its range.
    pub tokens: u64,
    /// Documents that start there, empty ones included. Counting end tokens takes a scan.
    pub documents: Option<u64>,
    /// Samples in an epoch.
    pub samples: Option<u64>,
    /// Tokens in no sample: after the last, between strides, or lost to `truncate` or `drop`.
    pub dropped_tokens: Option<u64>,
    /// The share of its samples' places that is padding. Stored rows' own -100 counts after a scan.
    pub padding: Option<f64>,
    /// The largest token plus one, after a scan.
    pub vocab_size: Option<u64>,
}

/// Describes the data of `settings`. With `scan`, it reads every token.
pub fn inspect(settings: &impl AsRef<Settings>, scan: bool) -> Result<Summary> {
    let settings = settings.as_ref();
    let store = corpus::store(settings)?;
    let corpora = Corpus::open_in(settings, &store, None)?;
    let mut sources = corpora.iter().map(|corpus| describe(corpus, scan)).collect::<Result<Vec<_>>>()?;
    let seq_len = run::seq_len(settings, &corpora);
    let mut stream_id = None;
    if let Some(seq_len) = seq_len {
        // How long the run is has no bearing on what the data holds.
        let endless = Settings { epochs: None, max_tokens: None, ..settings.clone() };
        let run = Run::assemble(&endless, store, corpora, None)?;
        stream_id = Some(run.stream_id());
        for source in &mut sources {
            let track = &run.tracks[run.tracks.partition_point(|track| track.state.name < source.name)];
            let (samples, usage) = (track.state.samples, track.live().0.usage());
            let stored =
                if scan && source.layout == Layout::Rows.to_string() { stored_padding(track)? } else { 0 };
            source.samples = Some(samples);
            source.dropped_tokens = Some(usage.dropped);
            source.padding = Some(1.0 - (usage.ids - stored) as f64 / (samples as f64 * seq_len as f64));
        }
    }
    let total = |field: fn(&SourceSummary) -> Option<u64>| sources.iter().map(field).sum::<Option<u64>>();
    let samples = total(|source| source.samples);
    let padded: Option<f64> =
        sources.iter().map(|source| Some(source.padding? * source.samples? as f64)).sum();
    Ok(Summary {
        shards: sources.iter().map(|source| source.shards).sum(),
        tokens: sources.iter().map(|source| source.tokens).sum(),
        documents: total(|source| source.documents),
        seq_len,
        samples,
        dropped_tokens: total(|source| source.dropped_tokens),
        padding: padded.zip(samples).map(|(padded, samples)| padded / samples as f64),
        stream_id,
        vocab_size: sources.iter().filter_map(|source| source.vocab_size).max(),
        sources,
    })
}

fn describe(corpus: &Corpus, scan: bool) -> Result<SourceSummary> {
    let (source, tokens) = (&corpus.source, corpus.tokens());
    let ends = match &corpus.document_ends {
        None if scan || source.edges() == Some(Edges::Index) => source.document_ends()?,
        known => known.clone(),
    };
    Ok(SourceSummary {
        name: corpus.name.clone(),
        format: source.format().to_string(),
        dtype: source.dtype().to_string(),
        layout: corpus.layout.to_string(),
        row_len: source.row_len(),
        shards: source.shards().len(),
        tokens: tokens.end - tokens.start,
        documents: ends.map(|ends| documents_in(&ends, &tokens).len() as u64),
        samples: None,
        dropped_tokens: None,
        padding: None,
        vocab_size: scan.then(|| source.vocab_size(tokens)).transpose()?,
    })
}

fn stored_padding(track: &Track) -> Result<u128> {
    let (cutter, data) = track.live();
    let (mut count, mut row) = (0, Vec::new());
    for sample in 0..track.state.samples {
        let tokens = cutter.extent(sample);
        row.resize((tokens.end - tokens.start - 1) as usize, 0);
        data.source.read(data.base + tokens.start, &mut row)?;
        count += row.iter().filter(|&&token| token == STORED_PAD).count() as u128;
    }
    Ok(count)
}
