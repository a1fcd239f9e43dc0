//! Builds a [`Run`] from settings, either new or resumed from a checkpoint.

use std::sync::Arc;

use shard_reader::Store;

use crate::batch::check_memory;
use crate::doubts;
use crate::end::{self, Cause, Limit};
use crate::error::{Error, Result};
use crate::run::{Run, mixture_of};
use crate::schedule::{self, Schedule};
use crate::settings::{ResolvedPhase, ResolvedSettings, Settings, Split};
use crate::source::{Corpus, Past, SampledSource, implied_seq_len};
use crate::state::Resume;
use crate::timeline::{Counters, History, Period, Timeline};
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
    let mut settings = ResolvedSettings::new(given, seq_len, resume.map(Resume::saved_settings).as_ref())?;
    check_memory::<i64>(&settings, 1)?;
    match resume {
        // Before the sources are cut into samples, which may take long.
        Some(resume) => resume.check_settings(&settings)?,
        None => {
            doubts::check_partitions(given, &store.warnings);
            doubts::check_layouts(&corpora);
        }
    }

    let mut sources = Vec::new();
    for corpus in corpora {
        let past = resume.map_or(Past::default(), |resume| resume.past_of(corpus.name()));
        sources.push(SampledSource::open(corpus, &settings, store, past)?);
    }
    sources.sort_by(|a, b| a.name().cmp(b.name()));
    if settings.stream.split == Split::Validation {
        read_each_once(&mut settings, &sources);
    }

    let period = current_period(&settings, &sources);
    let mut history = match resume {
        None => History::starting_with(period),
        Some(resume) => resume.reconcile(&settings, period, &mut sources)?,
    };
    let mut timeline = Timeline::new(&history, &settings.skips)?;
    let stages = schedule::stages(&settings.phases, &timeline);
    if let Some(resume) = resume {
        resume.check_stages(&stages, &sources, &timeline)?;
        resume.note_changes(&mut history, &settings);
    }

    let mut mixture = mixture_of(&sources, &history, &timeline, settings.stream.seed);
    let all_paused = Schedule { stages: &stages, sources: &sources, timeline: &timeline }
        .extend(&mut history, &mut mixture);
    let limit = Limit::of(&settings, &sources, &timeline, all_paused, &mut history, &mut mixture);
    timeline.extend_to(limit.position, settings.stream.tail);
    timeline.is_endless = limit.cause.is_none() && settings.epochs.is_none();

    let lengths = timeline.row_lengths(&history.short_rows);
    let is_sample_len =
        |&len: &u64| sources.iter().all(|source| source.record.settings.sample_len as u64 == len);
    tracing::debug!(step = history.now.step, sources = sources.len(), "opened the stream");
    let run = Run {
        watch: Watch::new(&sources).into(),
        store: store.clone(),
        rows_are_samples: lengths.values().all(is_sample_len),
        has_bans: sources.iter().flat_map(|source| &source.data).any(|data| !data.banned.is_empty()),
        earliest_step: timeline.earliest_repeatable_step(history.last_change, &settings.skips),
        older_checkpoint: resume.and_then(|resume| resume.older_checkpoint(&history)),
        settings,
        sources: sources.into(),
        stages,
        history,
        mixture: mixture.into(),
        timeline: timeline.into(),
    };
    if limit.cause == Some(Cause::Epochs) {
        doubts::check_end(&run, limit.position);
    }
    if resume.is_none() {
        end::check_has_step(&run, &limit)?;
    }
    Ok(run)
}

/// Gives each of `sources` a phase of its own that lasts for one epoch, and ends the run after the last.
fn read_each_once(settings: &mut ResolvedSettings, sources: &[SampledSource]) {
    let mut tokens = 0u64;
    settings.phases.clear();
    for source in sources {
        let weights = Some([(source.name().to_owned(), 1.0)].into());
        settings.phases.push(ResolvedPhase { from_token: tokens, weights, ramp_end: None });
        tokens = tokens.saturating_add(source.record.epoch_slots().try_into().unwrap_or(u64::MAX));
    }
    settings.max_tokens = Some(tokens);
}

/// The period of the current config, as a new run would start it.
fn current_period(settings: &ResolvedSettings, sources: &[SampledSource]) -> Period {
    let in_use = |source: &SampledSource| (source.name().to_owned(), source.live_data().excluded.clone());
    Period {
        start: Counters::default(),
        batch_size: settings.batch_size as u64,
        world_size: settings.world_size as u64,
        global_batch_size: settings.global_batch_size,
        seq_len: settings.stream.seq_len as u64,
        mask_across_documents: settings.stream.mask_across_documents,
        sources: Arc::new(sources.iter().map(in_use).collect()),
    }
}
