//! Converts between a [`Snapshot`] and the structs that a checkpoint stores.
//!
//! No other file of this crate names those structs. The patterns here list every field, so a field that is
//! added on either side does not compile until it is converted.

use std::collections::BTreeMap;
use std::sync::Arc;

use checkpoint::Checkpoint;
use checkpoint::state::{self as stored, Packed};
use shard_reader::internal::{Evidence, Hashes};

use crate::error::{Error, Result};
use crate::layout::DocumentsFingerprint;
use crate::mixture::{Mix, Ramp, Stage, Weights};
use crate::settings::Skip;
use crate::source::{BanChange, BanHistory, ShardRecord, SourceRecord};
use crate::state::STREAM_VERSION;
use crate::state::named::NamedSettings;
use crate::state::snapshot::Snapshot;
use crate::state::validate::contradiction;
use crate::timeline::{Counters, History, Period};

pub(super) fn write(snapshot: Snapshot) -> Checkpoint {
    let Snapshot { settings, schedule, sources, history, position, source_positions, cursors } = snapshot;
    let History { now, periods, skips, mixes, pauses, short_rows, last_change } = history;
    let Counters { step, row: _, update, rows_in_update } = now;
    let names = Names(sources.iter().map(|source| source.name.clone()).collect());
    let write_stage = |Stage { position, weights, ramp_end }| stored::Stage { position, weights, ramp_end };
    let write_skip = |Skip { at_update, updates }| stored::Skip { at_update, updates };
    let write_source = |(record, position): (SourceRecord, _)| {
        let paused_at = pauses.get(&record.name).copied();
        write_source(record, position, paused_at, settings.seq_len)
    };
    Checkpoint::from_state(stored::State {
        stream_version: STREAM_VERSION,
        step,
        position,
        update,
        rows_in_update,
        workers: cursors,
        settings: NamedSettings::of_run(&settings).0,
        sources: sources.into_iter().zip(source_positions).map(write_source).collect(),
        schedule: schedule.into_iter().map(write_stage).collect(),
        mixes: mixes.into_iter().map(|mix| names.write_mix(mix)).collect(),
        history: names.write_periods(&periods),
        skips: skips.into_iter().map(write_skip).collect(),
        short_rows: short_rows
            .into_iter()
            .map(|(position, slots)| stored::ShortRow { position, slots })
            .collect(),
        last_change,
    })
}

/// Refuses a checkpoint that holds anything which this release does not understand. The result has yet to be validated,
/// which also counts its rows.
pub(super) fn read(checkpoint: &Checkpoint) -> Result<Snapshot> {
    let stored::State {
        stream_version,
        step,
        position,
        update,
        rows_in_update,
        workers,
        settings,
        sources,
        schedule,
        mixes,
        history,
        skips,
        short_rows,
        last_change,
    } = checkpoint.state().clone();
    if stream_version != STREAM_VERSION {
        return Err(Error::resume(format!(
            "it follows stream version {stream_version}, and this tokenfeed has version {STREAM_VERSION}; \
             upgrade to a newer tokenfeed"
        )));
    }
    let settings = NamedSettings(settings);
    let settings = settings.to_run().ok_or_else(|| not_understood(&settings))?;
    let names = Names(sources.iter().map(|source| source.name.clone()).collect());
    let pauses = sources.iter().filter_map(|source| Some((source.name.clone(), source.paused_at?))).collect();
    let (sources, source_positions) =
        sources.into_iter().map(|source| read_source(source, settings.seq_len)).collect::<Result<_>>()?;
    let read_stage = |stored::Stage { position, weights, ramp_end }| Stage { position, weights, ramp_end };
    let read_skip = |stored::Skip { at_update, updates }| Skip { at_update, updates };
    let mixes = mixes.into_iter().map(|mix| names.read_mix(mix)).collect::<Option<_>>();
    Ok(Snapshot {
        settings,
        schedule: schedule.into_iter().map(read_stage).collect(),
        sources,
        history: History {
            now: Counters { step, row: position, update, rows_in_update },
            periods: names.read_periods(history)?,
            skips: skips.into_iter().map(read_skip).collect(),
            mixes: mixes.ok_or_else(contradiction)?,
            pauses,
            short_rows: short_rows
                .into_iter()
                .map(|stored::ShortRow { position, slots }| (position, slots))
                .collect(),
            last_change,
        },
        position,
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

/// Of every source, in order. The stored structs refer to a source by its index here.
struct Names(Vec<String>);

impl Names {
    fn write_mix(&self, Mix { position, weights, ramp }: Mix) -> stored::Mix {
        let pack =
            |weights: Weights| self.0.iter().map(|name| weights.get(name).copied().unwrap_or(0)).collect();
        let write_ramp = |Ramp { from, tokens, seq_len }| stored::Ramp { from: pack(from), tokens, seq_len };
        stored::Mix { position, weights: pack(weights), ramp: ramp.map(write_ramp) }
    }

    fn read_mix(&self, stored::Mix { position, weights, ramp }: stored::Mix) -> Option<Mix> {
        let unpack = |packed: Packed| {
            let named = self.0.iter().zip(packed.unpack().filter(|weights| weights.len() == self.0.len())?);
            Some(
                named
                    .filter(|&(_, weight)| weight > 0)
                    .map(|(name, weight)| (name.clone(), weight))
                    .collect(),
            )
        };
        let ramp = match ramp {
            Some(stored::Ramp { from, tokens, seq_len }) => {
                Some(Ramp { from: unpack(from)?, tokens, seq_len })
            }
            None => None,
        };
        Some(Mix { position, weights: unpack(weights)?, ramp })
    }

    fn write_periods(&self, periods: &[Period]) -> Vec<stored::Change> {
        let by_index = |(name, excluded): (&String, &Vec<u64>)| {
            (self.0.partition_point(|other| other < name) as u64, excluded.clone())
        };
        let mut earlier_sources = None;
        let write = |period| {
            let &Period {
                start,
                batch_size,
                world_size,
                global_batch_size,
                seq_len,
                mask_across_documents,
                ref sources,
            } = period;
            let Counters { step, row, update, rows_in_update } = start;
            let are_new = earlier_sources.replace(sources) != Some(sources);
            stored::Change {
                step,
                row,
                update,
                rows_in_update,
                batch_size,
                world_size,
                global_batch_size,
                seq_len,
                mask_across_documents,
                sources: are_new.then(|| sources.iter().map(by_index).collect()),
                settings: stored::Values::new(),
            }
        };
        periods.iter().map(write).collect()
    }

    fn read_periods(&self, changes: Vec<stored::Change>) -> Result<Vec<Period>> {
        let by_name =
            |(index, excluded): (u64, Vec<u64>)| Some((self.0.get(index as usize)?.clone(), excluded));
        let mut periods: Vec<Period> = Vec::new();
        for change in changes {
            let stored::Change {
                step,
                row,
                update,
                rows_in_update,
                batch_size,
                world_size,
                global_batch_size,
                seq_len,
                mask_across_documents,
                sources,
                settings,
            } = change;
            if !settings.is_empty() {
                return Err(not_understood(&NamedSettings(settings)));
            }
            let sources = match sources {
                Some(sources) => {
                    sources.into_iter().map(by_name).collect::<Option<BTreeMap<_, _>>>().map(Arc::new)
                }
                None => periods.last().map(|earlier| earlier.sources.clone()),
            };
            let (start, sources) =
                (Counters { step, row, update, rows_in_update }, sources.ok_or_else(contradiction)?);
            periods.push(Period {
                start,
                batch_size,
                world_size,
                global_batch_size,
                seq_len,
                mask_across_documents,
                sources,
            });
        }
        Ok(periods)
    }
}

fn write_source(
    record: SourceRecord,
    position: (u64, usize),
    paused_at: Option<u64>,
    seq_len: usize,
) -> stored::SourceState {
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
        max_epochs,
        bans,
        banned_tokens_hash,
    } = record;
    stored::SourceState {
        name,
        removed: is_removed,
        position: position.0,
        slots_in_sample: position.1 as u64,
        samples,
        settings: NamedSettings::of_source(&settings, seq_len).0,
        documents: documents.map(|DocumentsFingerprint { count, hash }| stored::Documents { count, hash }),
        shards: shards.iter().cloned().map(write_shard).collect(),
        shards_outside,
        applies_only_labels,
        reads_mask,
        max_epochs,
        paused_at,
        bans: bans.0.into_iter().map(write_ban_change).collect(),
        banned_tokens_hash,
    }
}

/// Returns the source's record and its position.
fn read_source(source: stored::SourceState, seq_len: usize) -> Result<(SourceRecord, (u64, usize))> {
    let stored::SourceState {
        name,
        removed,
        position,
        slots_in_sample,
        samples,
        settings,
        documents,
        shards,
        shards_outside,
        applies_only_labels,
        reads_mask,
        max_epochs,
        paused_at: _,
        bans,
        banned_tokens_hash,
    } = source;
    let settings = NamedSettings(settings);
    let record = SourceRecord {
        name,
        is_removed: removed,
        samples,
        settings: settings.to_source(seq_len).ok_or_else(|| not_understood(&settings))?,
        documents: documents.map(|stored::Documents { count, hash }| DocumentsFingerprint { count, hash }),
        shards: Vec::from_iter(shards.iter().cloned().map(read_shard)).into(),
        shards_outside,
        applies_only_labels,
        reads_mask,
        max_epochs,
        bans: BanHistory(
            bans.into_iter().map(read_ban_change).collect::<Option<_>>().ok_or_else(contradiction)?,
        ),
        banned_tokens_hash,
    };
    Ok((record, (position, slots_in_sample as usize)))
}

fn write_ban_change(BanChange { step, added, removed }: BanChange) -> stored::BanChange {
    let differences =
        |numbers: &[u64]| numbers.iter().zip([&0].into_iter().chain(numbers)).map(|(a, b)| a - b).collect();
    stored::BanChange { step, added: differences(&added), removed: differences(&removed) }
}

fn read_ban_change(stored::BanChange { step, added, removed }: stored::BanChange) -> Option<BanChange> {
    let sums = |differences: Packed| {
        let mut sum = 0u64;
        let add = |difference| sum.checked_add(difference).inspect(|&next| sum = next);
        differences.unpack()?.into_iter().map(add).collect::<Option<Arc<[u64]>>>()
    };
    Some(BanChange { step, added: sums(added)?, removed: sums(removed)? })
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
