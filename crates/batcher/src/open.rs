//! Builds a [`Run`] from settings, either new or resumed from a checkpoint.

use shard_reader::Store;

use crate::batch::check_memory;
use crate::doubts;
use crate::error::{Error, Result};
use crate::mixture::{Mix, Mixture};
use crate::run::{Run, mixture_of};
use crate::settings::limits::MAX_POSITION;
use crate::settings::{ResolvedSettings, Settings};
use crate::source::{Corpus, SampledSource, find_record, implied_seq_len, sizes};
use crate::state::Resume;
use crate::timeline::{History, Period, Timeline};
use crate::watch::Watch;

/// Opens the data of `settings`, and builds the run.
pub(crate) fn open_run(settings: &Settings, resume: Option<&Resume>) -> Result<Run> {
    let _span = tracing::debug_span!("open", resuming = resume.is_some()).entered();
    settings.with_store(|store| {
        let corpora = Corpus::open_all_in(settings, store, resume.map_or(&[], Resume::saved_sources))?;
        assemble_run(settings, store, corpora, resume)
    })
}

/// The `seq_len` that the settings give, or else the one that the data implies.
pub(crate) fn resolve_seq_len(settings: &Settings, corpora: &[Corpus]) -> Option<usize> {
    settings.seq_len.or_else(|| implied_seq_len(corpora))
}

/// Builds a run over corpora that are already open.
pub(crate) fn assemble_run(
    given: &Settings,
    store: &Store,
    corpora: Vec<Corpus>,
    resume: Option<&Resume>,
) -> Result<Run> {
    let seq_len = resolve_seq_len(given, &corpora).ok_or_else(|| {
        Error::setting(
            "seq_len",
            "is unset, and only stored rows imply one; set it to the number of ids in a row",
        )
    })?;
    let settings = ResolvedSettings::new(given, seq_len, resume.map(Resume::saved_settings))?;
    check_memory::<i64>(&settings, 1)?;
    if let Some(resume) = resume {
        // Before the sources are cut into samples, which may take long.
        resume.check_settings(&settings.stream)?;
    } else {
        doubts::check_partitions(given, &store.warnings);
    }

    let mut sources = Vec::new();
    for corpus in corpora {
        let saved = resume.and_then(|resume| find_record(resume.saved_sources(), corpus.name()));
        sources.push(SampledSource::open(corpus, &settings, store, saved)?);
    }
    sources.sort_by(|a, b| a.name().cmp(b.name()));
    let wanted_mixes =
        Mix::of_schedule(&settings.schedule, &sizes(sources.iter().map(|source| &source.record)));

    let history = match resume {
        None => {
            let periods = vec![period_from(0, 0, &settings, &sources)];
            History { step: 0, position: 0, periods, mixes: wanted_mixes.clone() }
        }
        Some(resume) => {
            resume.reconcile(&settings, &mut sources)?;
            let saved = resume.saved_history();
            saved.resumed(period_from(saved.step, saved.position, &settings, &sources), &wanted_mixes)
        }
    };
    let older_checkpoint = resume.and_then(|resume| resume.older_checkpoint(&history));
    let History { step, position, periods, mixes } = history;
    let mixture = mixture_of(&sources, &mixes, settings.stream.seed);
    let limit = position_limit(&settings, &sources, &mixture, position);
    if let Some(limit) = limit {
        doubts::check_end(&settings, &sources, &mixes, &mixture, limit, &store.warnings);
    }
    let timeline = Timeline::new(periods, limit, settings.stream.tail);
    if resume.is_none() && timeline.steps == 0 {
        return Err(no_step(&settings, limit.unwrap_or(0)));
    }
    let earliest_step = timeline.earliest_repeatable_step(&mixes, &wanted_mixes);
    tracing::debug!(step, position, sources = sources.len(), "opened the stream");
    Ok(Run {
        watch: Watch::new(&sources),
        store: store.clone(),
        settings,
        sources,
        mixes,
        mixture,
        timeline,
        start_step: step,
        earliest_step,
        older_checkpoint,
    })
}

/// The period that the current config starts at `step` and `position`.
fn period_from(step: u64, position: u64, settings: &ResolvedSettings, sources: &[SampledSource]) -> Period {
    let in_use =
        |source: &SampledSource| Some((source.name().to_owned(), source.data.as_ref()?.excluded.clone()));
    Period {
        step,
        position,
        batch_size: settings.batch_size as u64,
        world_size: settings.world_size as u64,
        sources: sources.iter().filter_map(in_use).collect(),
    }
}

/// The first position from `start` on that `epochs` or `max_tokens` forbids, or `None` if both are unset.
fn position_limit(
    settings: &ResolvedSettings,
    sources: &[SampledSource],
    mixture: &Mixture,
    start: u64,
) -> Option<u64> {
    let seq_len = settings.stream.seq_len as u64;
    let by_tokens = settings.max_tokens.map(|tokens| (tokens / seq_len).clamp(start, MAX_POSITION));
    let Some(epochs) = settings.epochs else { return by_tokens };
    // A resume may lower `epochs`. A source that is already past the new limit ends the stream only when it
    // is next drawn from.
    let counts_at_start = mixture.counts(start);
    let max_samples =
        |source: usize| sources[source].record.samples.saturating_mul(epochs).max(counts_at_start[source]);
    Some(mixture.first_past_limit(start..by_tokens.unwrap_or(MAX_POSITION), max_samples))
}

/// The error for a new run whose `samples` are too few for one step.
fn no_step(settings: &ResolvedSettings, samples: u64) -> Error {
    if samples == 0 {
        return Error::setting("max_tokens", "is less than one sample of seq_len; raise it");
    }
    let problem = format!(
        "a step takes {} samples (batch_size × world_size), but epochs and max_tokens leave only {samples}, so \
         there is no step; lower batch_size, or set tail = \"pad\"",
        settings.batch_size * settings.world_size
    );
    Error::setting("batch_size", problem)
}
