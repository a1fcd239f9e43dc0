//! Checks that a checkpoint makes sense in itself.
//!
//! A valid checksum only shows that a checkpoint is as it was written, and anything may have written it.
//! After these checks, the rest of the crate can index and do arithmetic with its numbers without a panic.

use checkpoint::Checkpoint;

use crate::error::{Error, Result};
use crate::mixture::{Mix, Weights};
use crate::settings::limits::{BATCH_DIMENSION, COUNT, MAX_LOOKUP, MAX_POSITION};
use crate::source::{SourceRecord, find_record};
use crate::state::snapshot::Snapshot;
use crate::state::wire;
use crate::timeline::{Counters, History, Period, Timeline};

/// The content of `checkpoint`, and its timeline up to where it stands.
pub(super) fn read_valid(checkpoint: &Checkpoint) -> Result<(Snapshot, Timeline)> {
    let mut saved = wire::read(checkpoint)?;
    if !has_valid_parts(&saved) {
        return Err(contradiction());
    }
    let timeline = Timeline::new(&saved.history, &[]).map_err(|_| contradiction())?;
    let skipped = timeline.skips.position_of(MAX_POSITION) - MAX_POSITION;
    saved.history.now.row = saved.position.checked_sub(skipped).ok_or_else(contradiction)?;

    let history = &saved.history;
    if !leads_to(history.current_period(), history.now) {
        return Err(contradiction());
    }
    let timeline = Timeline::new(history, &[])?;
    let is_valid = timeline.skips.iter().count() == history.skips.len()
        && timeline.end_position() == saved.position
        && draws_only_from_sources_in_use(history, &timeline);
    if is_valid { Ok((saved, timeline)) } else { Err(contradiction()) }
}

pub(super) fn contradiction() -> Error {
    Error::resume("its parts contradict each other; use an earlier checkpoint")
}

/// Each check relies on those before it.
fn has_valid_parts(saved: &Snapshot) -> bool {
    let Snapshot { settings, sources, history, position, .. } = saved;
    sources.is_sorted_by(|a, b| a.name < b.name)
        && sources.iter().all(|source| is_valid_source(source, history.now.step))
        && saved.cursors.iter().all(|cursor| cursor.position <= MAX_LOOKUP)
        && saved.schedule.first().is_some_and(|stage| stage.position == 0)
        && (history.last_change..=MAX_POSITION).contains(position)
        && history.mixes.first().is_some_and(|mix| mix.position == 0)
        && history.mixes.is_sorted_by(|a, b| a.position < b.position)
        && history.mixes.iter().all(is_valid_mix)
        && history
            .short_rows
            .iter()
            .all(|(&position, slots)| position < MAX_POSITION && BATCH_DIMENSION.contains(slots))
        && history.periods.first().is_some_and(|period| period.start == Counters::default())
        && history.periods.iter().all(|period| is_valid_period(period, sources))
        && history.periods.is_sorted_by(|a, b| leads_to(a, b.start))
        && history.current_period().seq_len == settings.seq_len as u64
        && history.current_period().mask_across_documents == settings.mask_across_documents
        && history.skips.is_sorted_by(|a, b| a.at_update < b.at_update)
        && history.skips.iter().all(|skip| skip.updates > 0 && history.now.has_begun(skip.at_update))
}

fn is_valid_source(source: &SourceRecord, step: u64) -> bool {
    let shards = || source.shards.iter();
    let outside = source.shards_outside.iter().map(|&(_, tokens)| tokens);
    COUNT.contains(&source.samples)
        && source.max_epochs.is_none_or(|epochs| epochs.is_finite() && epochs > 0.0)
        && source.bans.0.is_sorted_by(|a, b| a.step < b.step)
        && source.bans.0.iter().all(|change| change.step <= step)
        && wide_sum(shards().map(|shard| shard.samples)) == source.samples.into()
        && wide_sum(shards().map(|shard| shard.tokens).chain(outside)) <= MAX_POSITION.into()
        && shards().all(|shard| {
            shard.used_tokens > 0 && shard.offset.saturating_add(shard.used_tokens) <= shard.tokens
        })
}

fn is_valid_mix(mix: &Mix) -> bool {
    let are_valid = |weights: &Weights| (1..1 << 63).contains(&wide_sum(weights.values().copied()));
    mix.position <= MAX_POSITION
        && are_valid(&mix.weights)
        && mix.ramp.as_ref().is_none_or(|ramp| {
            are_valid(&ramp.from) && COUNT.contains(&ramp.tokens) && BATCH_DIMENSION.contains(&ramp.seq_len)
        })
}

fn is_valid_period(period: &Period, sources: &[SourceRecord]) -> bool {
    let exists = |(name, excluded): (&String, &Vec<u64>)| {
        let Some(source) = find_record(sources, name) else { return false };
        excluded.iter().all(|&shard| shard < source.shards.len() as u64)
    };
    let (start, update_size) = (period.start, period.global_batch_size);
    let divides_updates = |size: u64| {
        COUNT.contains(&size) && update_size.is_multiple_of(size) && start.rows_in_update.is_multiple_of(size)
    };
    COUNT.contains(&update_size)
        && start.rows_in_update < update_size
        && start.row <= MAX_POSITION
        && period.batch_size.checked_mul(period.world_size).is_some_and(divides_updates)
        && BATCH_DIMENSION.contains(&period.seq_len)
        && period.sources.iter().all(exists)
}

/// Whether steps of `period` lead to `end`. The last of them may be a padded one, and may end an update early.
fn leads_to(period: &Period, end: Counters) -> bool {
    let Some(rows) = end.row.checked_sub(period.start.row) else { return false };
    end.step.checked_sub(period.start.step) == Some(rows.div_ceil(period.step_size()))
        && (period.continues_at(end)
            || (rows > 0
                && end == Counters { row: end.row, ..period.counters(end.step).ending_the_update() }))
}

/// Whether every mix that has been used names only sources that were in use at the time.
fn draws_only_from_sources_in_use(history: &History, timeline: &Timeline) -> bool {
    let delivered = timeline.delivered(timeline.end_position(), history.mixes.iter().map(|mix| mix.position));
    delivered.iter().all(|(positions, period)| {
        let mix = &history.mixes[history.mixes.partition_point(|mix| mix.position <= positions.start) - 1];
        mix.sources().all(|name| period.sources.contains_key(name))
    })
}

fn wide_sum(numbers: impl Iterator<Item = u64>) -> u128 {
    numbers.map(u128::from).sum()
}
