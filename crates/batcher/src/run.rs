//! A whole run: its tracks, mixture and pace. Immutable, and shared by every stream, worker and batch.

use std::collections::BTreeMap;

use checkpoint::Checkpoint;
use checkpoint::state::{Change, Cursor, Mix, SourceState, Stage, State, Value, Values};
use shard_reader::Store;
use xxhash_rust::xxh3::Xxh3;

use crate::corpus::{self, Corpus};
use crate::limits::{self, MAX_POSITION};
use crate::mixture::{Mixture, Pick};
use crate::order::{Deal, Scheme};
use crate::pace::Pace;
use crate::resume::{self, Resume};
use crate::track::{Track, number};
use crate::{Error, Layout, Order, Result, Settings, Tail, weights};

/// The version of the position-to-sample function.
pub(crate) const STREAM_VERSION: u32 = 1;

#[derive(Debug)]
pub(crate) struct Run {
    pub settings: Settings,
    pub seq_len: usize,
    pub scheme: Scheme,
    pub store: Store,
    /// In order of name.
    pub tracks: Vec<Track>,
    pub mixture: Mixture,
    pub pace: Pace,
    /// The step that the run was opened or resumed at.
    pub start: u64,
    /// Steps before this were cut or mixed in a way that these settings cannot deliver.
    pub earliest: u64,
    pub mixes: Vec<Mix>,
    shaping: Values,
    schedule: Vec<Stage>,
}

/// Where a run stands and how it got there.
pub(crate) struct Course {
    pub step: u64,
    pub position: u64,
    pub mixes: Vec<Mix>,
    pub history: Vec<Change>,
}

/// Where the sample at some position of the run comes from.
pub(crate) struct Origin<'a> {
    pub track: &'a Track,
    pub epoch: u64,
    pub sample: u64,
}

impl<'a> Origin<'a> {
    pub fn of(position: u64, tracks: &'a [Track], mixture: &Mixture) -> Self {
        let mut picks = [Pick::default()];
        mixture.pick(position, &mut picks);
        let track = &tracks[picks[0].source as usize];
        let mut epoch = track.sequence.epoch(picks[0].position / track.state.samples, None);
        Self { track, epoch: epoch.number, sample: epoch.sample(picks[0].position) }
    }
}

impl Run {
    pub fn open(settings: &Settings, resume: Option<Resume<'_>>) -> Result<Self> {
        let _span = tracing::info_span!("open", resuming = resume.is_some()).entered();
        let saved = resume.map(|resume| resume::validate(resume.saved)).transpose()?;
        let store = corpus::store(settings)?;
        let corpora = Corpus::open_in(settings, &store, saved)?;
        Self::assemble(settings, store, corpora, resume)
    }

    pub fn assemble(
        settings: &Settings,
        store: Store,
        corpora: Vec<Corpus>,
        resume: Option<Resume<'_>>,
    ) -> Result<Self> {
        let problem = "is unset, and only stored rows imply one; set it to the number of ids in a row";
        let seq_len = seq_len(settings, &corpora).ok_or_else(|| Error::setting("seq_len", problem))?;
        limits::within("seq_len", Some(seq_len as u64), 1, i32::MAX as u64)?;
        limits::check_buffers(settings, seq_len, size_of::<i64>(), 1)?;
        let scheme = scheme(settings, seq_len, resume.map(|resume| &resume.saved.settings));
        let shaping = shaping_settings(settings, seq_len, scheme);
        if let Some(resume) = resume {
            resume::check_settings(None, &resume.saved.settings, &shaping)?;
        }
        let schedule = weights::schedule(settings, seq_len)?;
        let open = |corpus| Track::open(corpus, settings, seq_len, scheme, &store);
        let mut tracks = corpora.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        tracks.sort_by(|a, b| a.state.name.cmp(&b.state.name));

        let course = match resume {
            Some(resume) => resume.course(settings, seq_len, scheme, &schedule, &mut tracks)?,
            None => Course {
                step: 0,
                position: 0,
                mixes: mixes(&schedule, &tracks),
                history: vec![change(settings, &tracks, 0, 0)],
            },
        };
        let mixture = mixture(settings.seed, &course.mixes, &tracks);
        let end = end(settings, seq_len, &tracks, &mixture, course.position);
        let pace = Pace::new(course.history, end, settings.tail);
        if resume.is_none() && pace.steps == 0 {
            return Err(no_step(settings, end.unwrap_or(0)));
        }
        let earliest = resume::earliest(&pace, &course.mixes, &mixes(&schedule, &tracks));
        tracing::info!(
            step = course.step,
            position = course.position,
            sources = tracks.len(),
            "opened the stream"
        );
        Ok(Self {
            settings: settings.clone(),
            seq_len,
            scheme,
            store,
            tracks,
            mixture,
            pace,
            start: course.step,
            earliest,
            mixes: course.mixes,
            shaping,
            schedule,
        })
    }

    /// This rank's positions in `step`.
    pub fn rows(&self, step: u64) -> std::ops::Range<u64> {
        self.pace.rows(step, self.settings.rank as u64, self.settings.batch_size() as u64)
    }

    pub fn origin(&self, position: u64) -> Origin<'_> {
        Origin::of(position, &self.tracks, &self.mixture)
    }

    /// Refuses a step that cannot be the next to deliver. The step after the last can.
    pub fn check_next(&self, step: u64) -> Result<()> {
        if step > self.pace.steps {
            return Err(self.past_end(step));
        }
        if step < self.earliest {
            return Err(Error::out_of_range(format!(
                "step {step} came before step {}, where this run changed its global batch size, weights or data; \
                 resume from an earlier checkpoint with the earlier settings, or use explain",
                self.earliest
            )));
        }
        Ok(())
    }

    pub fn past_end(&self, step: u64) -> Error {
        Error::out_of_range(format!(
            "step {step} is past the end: the stream has {} steps, counted from 0",
            self.pace.steps
        ))
    }

    /// The state with `step` the next to deliver.
    pub fn checkpoint(&self, step: u64) -> Checkpoint {
        let position = self.pace.position(step);
        let now = self.pace.now();
        let mut history = self.pace.history.clone();
        if step < now.step {
            // After a seek to before the last resume, today's ranks take over from there.
            history.retain(|change| change.step < step);
            history.push(Change { step, position, ..now.clone() });
        }

        let workers = self.settings.workers().max(1) as u64;
        let cursor = |worker: u64| {
            let steps_away = (worker + workers - step % workers) % workers;
            let mut cursor = Cursor::default();
            cursor.position =
                position + (steps_away * now.world_size + self.settings.rank as u64) * now.batch_size;
            let Origin { track, epoch, sample } = self.origin(cursor.position);
            let (shard, offset) = track.locate_sample(sample);
            cursor.source.clone_from(&track.state.name);
            cursor.shard.clone_from(&track.state.shards[shard].name);
            (cursor.epoch, cursor.offset) = (epoch, offset.unwrap_or(0));
            cursor
        };
        let sources = self.tracks.iter().zip(self.mixture.counts(position));
        Checkpoint::from_state(State {
            stream_version: STREAM_VERSION,
            step,
            position,
            workers: (0..workers).map(cursor).collect(),
            settings: self.shaping.clone(),
            sources: sources
                .map(|(track, position)| SourceState { position, ..track.state.clone() })
                .collect(),
            schedule: self.schedule.clone(),
            mixes: self.mixes.clone(),
            history,
        })
    }

    /// Digests all that decides which sample lies at which position.
    pub fn stream_id(&self) -> String {
        let mut hash = Xxh3::new();
        let mut add = |label: &str, numbers: &[u64]| {
            hash.update(bytemuck::cast_slice(&[label.len() as u64, numbers.len() as u64]));
            hash.update(label.as_bytes());
            hash.update(bytemuck::cast_slice(numbers));
        };
        add("stream", &[STREAM_VERSION.into()]);
        self.shaping.iter().for_each(|(name, value)| add(&format!("{name}={value}"), &[]));
        for Track { state, data, .. } in &self.tracks {
            add(&state.name, data.as_ref().map_or(&[], |data| &data.excluded));
            // Where the documents' own hash counts, it does not matter how their edges were found.
            let settings =
                state.settings.iter().filter(|(name, _)| *name != "eos_id" || state.documents.is_none());
            settings.for_each(|(name, value)| add(&format!("{name}={value}"), &[]));
            state.documents.iter().for_each(|documents| add("documents", &[documents.count, documents.hash]));
            state
                .shards
                .iter()
                .for_each(|shard| add("shard", &[shard.used, shard.hash, shard.mask_hash.unwrap_or(0)]));
        }
        for mix in &self.mixes {
            mix.weights.iter().for_each(|(name, &weight)| add(name, &[mix.position, weight]));
        }
        format!("{:016x}", hash.digest())
    }
}

pub(crate) fn seq_len(settings: &Settings, corpora: &[Corpus]) -> Option<usize> {
    let of_rows = |corpus: &Corpus| corpus.source.row_len().filter(|_| corpus.layout == Layout::Rows);
    let longest = || corpora.iter().try_fold(2, |longest, corpus| Some(of_rows(corpus)?.max(longest)));
    settings.seq_len.or_else(|| Some(longest()? as usize - 1))
}

/// A value left unset comes from the checkpoint before it takes its default.
fn scheme(settings: &Settings, seq_len: usize, saved: Option<&Values>) -> Scheme {
    let resolve = |given: Option<u64>, name, default: usize| {
        given.or_else(|| number(saved?, name)).unwrap_or(default as u64)
    };
    let deal = |partitions| Deal {
        partitions: resolve(settings.partitions, "partitions", partitions),
        run: resolve(settings.run_length, "run_length", settings.batch_size()),
    };
    match settings.order {
        Order::Global => Scheme::Global,
        Order::Sequential => Scheme::Sequential,
        Order::Partitioned => Scheme::Partitioned {
            deal: deal(settings.workers().max(1) * settings.world_size()),
            shuffle_shards: settings.shuffle_shards.unwrap_or(true),
        },
        Order::Block => Scheme::Block {
            deal: deal(settings.world_size()),
            block_size: resolve(settings.block_size, "block_size", (1usize << 20).div_ceil(seq_len)),
            window_blocks: resolve(settings.window_blocks, "window_blocks", 32),
        },
    }
}

fn shaping_settings(settings: &Settings, seq_len: usize, scheme: Scheme) -> Values {
    let number = |value: u64| Value::Number(value.into());
    let mut values = vec![
        ("seq_len", number(seq_len as u64)),
        ("seed", number(settings.seed)),
        ("order", Value::Text(settings.order.to_string())),
        ("tail", Value::Text(settings.tail.to_string())),
        ("pad_id", number(settings.pad_id)),
        ("mask_across_documents", Value::Flag(settings.mask_across_documents)),
    ];
    values.extend(settings.ignore_index.map(|index| ("ignore_index", Value::Number(index.into()))));
    if let Scheme::Partitioned { deal, .. } | Scheme::Block { deal, .. } = scheme {
        values.extend([("partitions", number(deal.partitions)), ("run_length", number(deal.run))]);
    }
    match scheme {
        Scheme::Partitioned { shuffle_shards, .. } => {
            values.push(("shuffle_shards", Value::Flag(shuffle_shards)))
        }
        Scheme::Block { block_size, window_blocks, .. } => {
            values.extend([("block_size", number(block_size)), ("window_blocks", number(window_blocks))]);
        }
        Scheme::Global | Scheme::Sequential => {}
    }
    values.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The samples in an epoch of each source in use.
pub(crate) fn sizes<'a>(sources: impl IntoIterator<Item = &'a SourceState>) -> BTreeMap<&'a str, u64> {
    sources
        .into_iter()
        .filter(|source| !source.removed)
        .map(|source| (source.name.as_str(), source.samples))
        .collect()
}

/// The mixes that `schedule` gives. Of stages at one position, the last counts.
pub(crate) fn mixes(schedule: &[Stage], tracks: &[Track]) -> Vec<Mix> {
    let sizes = sizes(tracks.iter().map(|track| &track.state));
    let same_place = schedule.chunk_by(|a, b| a.position == b.position);
    same_place.map(|stages| weights::mix(&stages[stages.len() - 1], &sizes)).collect()
}

pub(crate) fn mixture(seed: u64, mixes: &[Mix], tracks: &[Track]) -> Mixture {
    let weights = |mix: &Mix| {
        tracks.iter().map(|track| mix.weights.get(&track.state.name).copied().unwrap_or(0)).collect()
    };
    Mixture::new(seed, mixes.iter().map(|mix| (mix.position, weights(mix))))
}

/// The entry of the history that says how `settings` go on from `step`.
pub(crate) fn change(settings: &Settings, tracks: &[Track], step: u64, position: u64) -> Change {
    let in_use = |track: &Track| Some((track.state.name.clone(), track.data.as_ref()?.excluded.clone()));
    Change {
        step,
        position,
        batch_size: settings.batch_size() as u64,
        world_size: settings.world_size() as u64,
        sources: tracks.iter().filter_map(in_use).collect(),
        settings: Values::new(),
    }
}

/// The first position from `start` on that `epochs` or `max_tokens` forbids.
fn end(settings: &Settings, seq_len: usize, tracks: &[Track], mixture: &Mixture, start: u64) -> Option<u64> {
    let by_tokens = settings.max_tokens.map(|tokens| (tokens / seq_len as u64).clamp(start, MAX_POSITION));
    let Some(epochs) = settings.epochs else { return by_tokens };
    // A source already past its limit ends the stream only when it is next drawn from.
    let given = mixture.counts(start);
    let limit = |source: usize| tracks[source].state.samples.saturating_mul(epochs).max(given[source]);
    Some(mixture.first_past(start..by_tokens.unwrap_or(MAX_POSITION), limit))
}

fn no_step(settings: &Settings, samples: u64) -> Error {
    if samples == 0 {
        return Error::setting("max_tokens", "is less than one sample of seq_len; raise it");
    }
    debug_assert_eq!(settings.tail, Tail::Drop);
    let problem = format!(
        "a step takes {} samples (batch_size × world_size), but epochs and max_tokens leave only {samples}, so \
         there is no step; lower batch_size, or set tail = \"pad\"",
        settings.batch_size() * settings.world_size()
    );
    Error::setting("batch_size", problem)
}
