//! Converts between a [`Snapshot`] and the structs that a checkpoint stores.
//!
//! No other file of this crate names those structs. The patterns here list every field, so a field that is
//! added on either side does not compile until it is converted.

use checkpoint::Checkpoint;
use checkpoint::state as stored;
use shard_reader::internal::{Evidence, Hashes};

use crate::error::{Error, Result};
use crate::layout::DocumentsFingerprint;
use crate::mixture::Mix;
use crate::settings::Stage;
use crate::source::{ShardRecord, SourceRecord};
use crate::state::STREAM_VERSION;
use crate::state::named::NamedSettings;
use crate::state::snapshot::Snapshot;
use crate::timeline::{History, Period};

pub(super) fn write(snapshot: Snapshot) -> Checkpoint {
    let Snapshot { settings, schedule, sources, history, source_positions, cursors } = snapshot;
    let History { step, position, periods, mixes } = history;
    let write_stage = |Stage { position, weights }| stored::Stage { position, weights };
    let write_mix = |Mix { position, weights }| stored::Mix { position, weights };
    Checkpoint::from_state(stored::State {
        stream_version: STREAM_VERSION,
        step,
        position,
        workers: cursors,
        settings: NamedSettings::of_run(&settings).0,
        sources: sources.into_iter().zip(source_positions).map(write_source).collect(),
        schedule: schedule.into_iter().map(write_stage).collect(),
        mixes: mixes.into_iter().map(write_mix).collect(),
        history: periods.into_iter().map(write_period).collect(),
    })
}

/// Refuses a checkpoint that holds anything which this release does not understand.
pub(super) fn read(checkpoint: &Checkpoint) -> Result<Snapshot> {
    let stored::State {
        stream_version,
        step,
        position,
        workers,
        settings,
        sources,
        schedule,
        mixes,
        history,
    } = checkpoint.state().clone();
    if stream_version != STREAM_VERSION {
        return Err(Error::resume(format!(
            "it follows stream version {stream_version}, and this tokenfeed has version {STREAM_VERSION}; \
             upgrade to a newer tokenfeed"
        )));
    }
    let settings = NamedSettings(settings);
    let read_stage = |stored::Stage { position, weights }| Stage { position, weights };
    let read_mix = |stored::Mix { position, weights }| Mix { position, weights };
    let (sources, source_positions) = sources.into_iter().map(read_source).collect::<Result<_>>()?;
    Ok(Snapshot {
        settings: settings.to_run().ok_or_else(|| not_understood(&settings))?,
        schedule: schedule.into_iter().map(read_stage).collect(),
        sources,
        history: History {
            step,
            position,
            periods: history.into_iter().map(read_period).collect::<Result<_>>()?,
            mixes: mixes.into_iter().map(read_mix).collect(),
        },
        source_positions,
        cursors: workers,
    })
}

fn not_understood(settings: &NamedSettings) -> Error {
    let list: Vec<_> = settings.0.iter().take(32).map(|(name, value)| format!("{name}={value}")).collect();
    Error::resume(format!(
        "this tokenfeed does not understand its settings ({}); upgrade to a newer tokenfeed, or use an \
         earlier checkpoint",
        list.join(" ")
    ))
}

fn write_period(period: Period) -> stored::Change {
    let Period { step, position, batch_size, world_size, sources } = period;
    stored::Change { step, position, batch_size, world_size, sources, settings: stored::Values::new() }
}

fn read_period(change: stored::Change) -> Result<Period> {
    let stored::Change { step, position, batch_size, world_size, sources, settings } = change;
    if !settings.is_empty() {
        return Err(not_understood(&NamedSettings(settings)));
    }
    Ok(Period { step, position, batch_size, world_size, sources })
}

fn write_source((record, position): (SourceRecord, u64)) -> stored::SourceState {
    let SourceRecord {
        name,
        is_removed,
        samples,
        settings,
        documents,
        shards,
        shards_outside,
        applies_only_labels,
        reads_mask,
    } = record;
    stored::SourceState {
        name,
        removed: is_removed,
        position,
        samples,
        settings: NamedSettings::of_source(&settings).0,
        documents: documents.map(|DocumentsFingerprint { count, hash }| stored::Documents { count, hash }),
        shards: shards.iter().cloned().map(write_shard).collect(),
        shards_outside,
        applies_only_labels,
        reads_mask,
    }
}

/// Returns the source's record and its position.
fn read_source(source: stored::SourceState) -> Result<(SourceRecord, u64)> {
    let stored::SourceState {
        name,
        removed,
        position,
        samples,
        settings,
        documents,
        shards,
        shards_outside,
        applies_only_labels,
        reads_mask,
    } = source;
    let settings = NamedSettings(settings);
    let record = SourceRecord {
        name,
        is_removed: removed,
        samples,
        settings: settings.to_source().ok_or_else(|| not_understood(&settings))?,
        documents: documents.map(|stored::Documents { count, hash }| DocumentsFingerprint { count, hash }),
        shards: shards.iter().cloned().map(read_shard).collect(),
        shards_outside,
        applies_only_labels,
        reads_mask,
    };
    Ok((record, position))
}

fn write_shard(shard: ShardRecord) -> stored::ShardState {
    let ShardRecord { name, tokens, offset, used_tokens, samples, fingerprint, mask_fingerprint, evidence } =
        shard;
    let Evidence { tokens: of_tokens, mask, boundaries } = evidence;
    let write = |Hashes { sample, checksum, encoding }| stored::Hashes { sample, checksum, encoding };
    stored::ShardState {
        name,
        tokens,
        offset,
        used: used_tokens,
        samples,
        hash: fingerprint,
        mask_hash: mask_fingerprint,
        token_hashes: write(of_tokens),
        mask_hashes: write(mask),
        boundary_hashes: write(boundaries),
    }
}

fn read_shard(shard: stored::ShardState) -> ShardRecord {
    let stored::ShardState {
        name,
        tokens,
        offset,
        used,
        samples,
        hash,
        mask_hash,
        token_hashes,
        mask_hashes,
        boundary_hashes,
    } = shard;
    let read = |stored::Hashes { sample, checksum, encoding }| Hashes { sample, checksum, encoding };
    ShardRecord {
        name,
        tokens,
        offset,
        used_tokens: used,
        samples,
        fingerprint: hash,
        mask_fingerprint: mask_hash,
        evidence: Evidence {
            tokens: read(token_hashes),
            mask: read(mask_hashes),
            boundaries: read(boundary_hashes),
        },
    }
}
