//! Format 1, which the first release wrote. These structs are frozen, and are only read.
//!
//! It also uses those structs of [`crate::state`] that have not changed since. Copy one here before you change it.

use serde::Deserialize;

use crate::state::{self, Change, Cursor, Documents, Mix, Stage, Values};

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

impl From<State> for state::State {
    fn from(old: State) -> Self {
        let State { stream_version, step, position, workers, settings, sources, schedule, mixes, history } =
            old;
        let sources = sources.into_iter().map(Into::into).collect();
        Self { stream_version, step, position, workers, settings, sources, schedule, mixes, history }
    }
}

impl From<SourceState> for state::SourceState {
    fn from(old: SourceState) -> Self {
        let SourceState { name, removed, position, samples, settings, documents, shards } = old;
        Self {
            applies_only_labels: true,
            reads_mask: settings.get("mask") == Some(&state::Value::Flag(true)),
            shards: shards.into_iter().map(Into::into).collect(),
            shards_outside: Vec::new(),
            name,
            removed,
            position,
            samples,
            settings,
            documents,
        }
    }
}

impl From<ShardState> for state::ShardState {
    fn from(old: ShardState) -> Self {
        let ShardState { name, tokens, offset, used, samples, hash, mask_hash } = old;
        Self { name, tokens, offset, used, samples, hash, mask_hash, ..Self::default() }
    }
}
