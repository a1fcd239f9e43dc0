//! Format 1, which the first release wrote. These structs are frozen, and are only read.
//!
//! It also uses those structs of [`crate::state`] that have not changed since. Copy one here before you change it.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::state::{self, Cursor, Documents, Value, Values};

#[derive(Deserialize)]
pub(crate) struct State {
    stream_version: u32,
    step: u64,
    position: u64,
    workers: Vec<Cursor>,
    settings: Values,
    sources: Vec<SourceState>,
    schedule: Vec<Stage>,
    mixes: Vec<Mix>,
    history: Vec<Change>,
}

#[derive(Deserialize)]
struct SourceState {
    name: String,
    removed: bool,
    position: u64,
    samples: u64,
    settings: Values,
    documents: Option<Documents>,
    shards: Vec<ShardState>,
}

#[derive(Deserialize)]
struct ShardState {
    name: String,
    tokens: u64,
    offset: u64,
    used: u64,
    samples: u64,
    hash: u64,
    mask_hash: Option<u64>,
}

#[derive(Deserialize)]
struct Stage {
    position: u64,
    weights: Option<BTreeMap<String, f64>>,
}

#[derive(Deserialize)]
struct Mix {
    position: u64,
    weights: BTreeMap<String, u64>,
}

#[derive(Deserialize)]
struct Change {
    step: u64,
    position: u64,
    batch_size: u64,
    world_size: u64,
    sources: BTreeMap<String, Vec<u64>>,
    settings: Values,
}

/// Such a run made no skip, so its rows are its positions, and each of its steps was an update.
///
/// A name that is no source's becomes something that a resume refuses.
impl From<State> for state::State {
    fn from(old: State) -> Self {
        let State { stream_version, step, position, workers, settings, sources, schedule, mixes, history } =
            old;
        let index_of = |name: &str| sources.binary_search_by(|source| source.name.as_str().cmp(name)).ok();
        let seq_len = match settings.get("seq_len") {
            Some(&Value::Number(number)) => number.try_into().unwrap_or(0),
            _ => 0,
        };
        let convert_change = |old: Change| {
            let by_index =
                |(name, excluded): (String, _)| (index_of(&name).unwrap_or(usize::MAX) as u64, excluded);
            state::Change {
                step: old.step,
                row: old.position,
                update: old.step,
                rows_in_update: 0,
                batch_size: old.batch_size,
                world_size: old.world_size,
                global_batch_size: old.batch_size.saturating_mul(old.world_size),
                seq_len,
                mask_across_documents: settings.get("mask_across_documents") == Some(&Value::Flag(true)),
                sources: Some(old.sources.into_iter().map(by_index).collect()),
                settings: old.settings,
            }
        };
        let convert_mix = |Mix { position, weights }: Mix| {
            let is_known = weights.keys().all(|name| index_of(name).is_some());
            let weight_of = |source: &SourceState| weights.get(&source.name).copied().unwrap_or(0);
            let weights = sources.iter().filter(|_| is_known).map(weight_of).collect();
            state::Mix { position, weights, ramp: None }
        };
        // Weights that no phase brought came with a resume.
        let starts_phase =
            |mix: &Mix| schedule.binary_search_by_key(&mix.position, |stage| stage.position).is_ok();
        let last_change = mixes.iter().rfind(|mix| !starts_phase(mix)).map_or(0, |mix| mix.position);
        Self {
            stream_version,
            step,
            position,
            update: step,
            rows_in_update: 0,
            workers,
            schedule: schedule
                .into_iter()
                .map(|Stage { position, weights }| state::Stage { position, weights, ramp_end: None })
                .collect(),
            mixes: mixes.into_iter().map(convert_mix).collect(),
            history: history.into_iter().map(convert_change).collect(),
            skips: Vec::new(),
            short_rows: Vec::new(),
            last_change,
            settings,
            sources: sources.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<SourceState> for state::SourceState {
    fn from(old: SourceState) -> Self {
        let SourceState { name, removed, position, samples, settings, documents, shards } = old;
        Self {
            applies_only_labels: true,
            reads_mask: settings.get("mask") == Some(&Value::Flag(true)),
            shards: shards.into_iter().map(Into::into).collect(),
            shards_outside: Vec::new(),
            name,
            removed,
            position,
            samples,
            settings,
            documents,
            ..Self::default()
        }
    }
}

impl From<ShardState> for state::ShardState {
    fn from(old: ShardState) -> Self {
        let ShardState { name, tokens, offset, used, samples, hash, mask_hash } = old;
        Self { name, tokens, offset, used, samples, hash, mask_hash, ..Self::default() }
    }
}
