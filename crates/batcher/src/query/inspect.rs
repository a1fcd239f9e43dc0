//! Describes a config's data, and the samples that its layouts make of it.

use serde::{Serialize, Serializer};
use shard_reader::internal::PADDING;
use shard_reader::{Store, Warning};

use crate::error::Result;
use crate::open::{assemble_run, resolve_seq_len};
use crate::query::scan::counts_in_epoch;
use crate::run::Run;
use crate::settings::{LayoutSettings, Settings};
use crate::source::{Corpus, SampledSource};
use crate::state::stream_id;

/// Totals over the sources of a config. The fields that depend on `seq_len` are `None` if that is unknown.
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
    /// The share of those samples' ids that is padding, from 0 to 1.
    pub padding: Option<f64>,
    /// Targets that count in those samples, if that is known for every source.
    pub trained_tokens: Option<u64>,
    /// Those of the samples in which no target counts, after a scan.
    pub untrained_samples: Option<u64>,
    /// See [`Stream::stream_id`](crate::stream::Stream::stream_id).
    pub stream_id: Option<String>,
    /// The largest token plus one, after a scan.
    pub vocab_size: Option<u64>,
    /// Each source, in the config's order.
    pub sources: Vec<SourceSummary>,
    /// What is doubtful about the data or the settings.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "serialize_warnings")]
    pub warnings: Vec<Warning>,
}

fn serialize_warnings<S: Serializer>(warnings: &[Warning], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Fields {
        kind: &'static str,
        message: String,
    }
    serializer.collect_seq(
        warnings.iter().map(|warning| Fields { kind: warning.kind(), message: warning.to_string() }),
    )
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
    /// The token that starts its documents, as the settings or its manifest give it.
    pub bos_id: Option<u64>,
    /// The token that ends them.
    pub eos_id: Option<u64>,
    /// Shards, empty ones included.
    pub shards: usize,
    /// Stored tokens inside its range. Under the split `train` that leaves out its holdout.
    pub tokens: u64,
    /// Stored tokens in its holdout.
    pub holdout_tokens: u64,
    /// Documents that start inside its range, including empty ones. If they are marked by end or start
    /// tokens, they may be known only after a scan.
    pub documents: Option<u64>,
    /// Ids in a sample.
    pub sample_len: Option<usize>,
    /// Samples in an epoch.
    pub samples: Option<u64>,
    /// Tokens in no sample: after the last, between strides, or lost to `truncate` or `drop`.
    pub dropped_tokens: Option<u64>,
    /// The share of its samples' ids that is padding, from 0 to 1. A -100 in a stored row is counted only
    /// after a scan.
    pub padding: Option<f64>,
    /// Targets that count in an epoch. Padding and masked tokens do not. For most data it is known only after a scan.
    pub trained_tokens: Option<u64>,
    /// Samples in which no target counts, after a scan. A prompt that fills a whole row gives one.
    pub untrained_samples: Option<u64>,
    /// The largest token plus one, after a scan.
    pub vocab_size: Option<u64>,
}

/// Describes the data of `settings`. With `scan`, it reads every token.
pub fn inspect(settings: &impl AsRef<Settings>, scan: bool) -> Result<Summary> {
    let settings = settings.as_ref();
    let (summary, store) =
        settings.with_store(|store| Ok((summarize(settings, store, scan)?, store.clone())))?;
    Ok(Summary { warnings: store.warnings.given(0), ..summary })
}

fn summarize(settings: &Settings, store: &Store, scan: bool) -> Result<Summary> {
    let corpora = Corpus::open_all_in(settings, store, &[])?;
    let mut sources = corpora.iter().map(|corpus| describe(corpus, scan)).collect::<Result<Vec<_>>>()?;

    let seq_len = resolve_seq_len(settings, &corpora);
    // The length of the run has no bearing on what the data holds, and a run with no step would be refused.
    // A scan is how one finds out that `vocab_size` is too small, so that must not stop it either.
    let endless = Settings { epochs: None, max_tokens: None, vocab_size: None, ..settings.clone() };
    let run = seq_len.map(|_| assemble_run(&endless, store, corpora, None)).transpose()?;
    if let Some(run) = &run {
        for summary in &mut sources {
            let number = run.sources.partition_point(|source| source.name() < summary.name.as_str());
            describe_samples(summary, run, number, scan)?;
        }
    }

    let total = |field: fn(&SourceSummary) -> Option<u64>| {
        sources.iter().try_fold(0u64, |sum, source| Some(sum.saturating_add(field(source)?)))
    };
    let samples = total(|source| source.samples);
    let slots_of = |source: &SourceSummary| Some(source.samples? as f64 * source.sample_len? as f64);
    let slots: Option<f64> = sources.iter().map(slots_of).sum();
    let padded_slots: Option<f64> =
        sources.iter().map(|source| Some(source.padding? * slots_of(source)?)).sum();
    Ok(Summary {
        shards: sources.iter().map(|source| source.shards).sum(),
        tokens: sources.iter().map(|source| source.tokens).sum(),
        documents: total(|source| source.documents),
        seq_len,
        samples,
        dropped_tokens: total(|source| source.dropped_tokens),
        padding: padded_slots.zip(slots).map(|(padded, slots)| padded / slots),
        trained_tokens: total(|source| source.trained_tokens),
        untrained_samples: total(|source| source.untrained_samples),
        stream_id: run.as_ref().map(stream_id),
        vocab_size: sources.iter().filter_map(|source| source.vocab_size).max(),
        sources,
        warnings: Vec::new(),
    })
}

/// The fields that do not depend on `seq_len`.
fn describe(corpus: &Corpus, scan: bool) -> Result<SourceSummary> {
    let (source, tokens) = (corpus.source(), corpus.tokens());
    Ok(SourceSummary {
        name: corpus.name().to_owned(),
        format: source.format().to_string(),
        dtype: source.dtype().to_string(),
        layout: corpus.layout.to_string(),
        row_len: source.row_len(),
        bos_id: source.bos_id(),
        eos_id: source.eos_id(),
        shards: source.shards().len(),
        tokens: tokens.end - tokens.start,
        holdout_tokens: corpus.holdout_tokens,
        documents: corpus.document_count(scan)?,
        sample_len: None,
        samples: None,
        dropped_tokens: None,
        padding: None,
        trained_tokens: None,
        untrained_samples: None,
        vocab_size: scan.then(|| source.vocab_size(tokens)).transpose()?,
    })
}

/// Adds the fields that do.
fn describe_samples(summary: &mut SourceSummary, run: &Run, number: usize, scan: bool) -> Result<()> {
    let source = &run.sources[number];
    let usage = source.live_layout().usage();
    let holds_rows = matches!(source.record.settings.layout, LayoutSettings::Rows { .. });
    let stored_padding = if scan && holds_rows { count_stored_padding(source)? } else { 0 };
    summary.sample_len = Some(source.record.settings.sample_len);
    summary.samples = Some(source.record.samples);
    summary.dropped_tokens = Some(usage.dropped_tokens);
    summary.padding = Some(1.0 - (usage.ids - stored_padding) as f64 / source.record.epoch_slots() as f64);
    let counts = counts_in_epoch(run, number, scan)?;
    summary.trained_tokens = counts.map(|counts| counts.trained_tokens);
    summary.untrained_samples = counts.filter(|_| scan).map(|counts| counts.untrained_samples);
    Ok(())
}

/// Reads every row of a source with the layout `rows`, and counts the ids that are stored padding.
fn count_stored_padding(source: &SampledSource) -> Result<u128> {
    let mut count = 0;
    let mut ids = Vec::new();
    for sample in 0..source.record.samples {
        let tokens = source.live_layout().extent(sample)?;
        // The last token is only a target.
        ids.resize((tokens.end - tokens.start - 1) as usize, 0);
        source.live_data().read(tokens.start, &mut ids)?;
        count += ids.iter().filter(|&&token| token == PADDING).count() as u128;
    }
    Ok(count)
}
