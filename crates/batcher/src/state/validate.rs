//! Checks that a checkpoint makes sense in itself.
//!
//! A valid checksum only shows that a checkpoint is as it was written, and anything may have written it.
//! After these checks, the rest of the crate can index and do arithmetic with its numbers without a panic.

use crate::error::{Error, Result};
use crate::mixture::Mix;
use crate::settings::limits::{COUNT, MAX_POSITION};
use crate::source::{SourceRecord, find_record};
use crate::state::snapshot::Snapshot;
use crate::timeline::{History, Period};

/// A worker's next step may lie past the end of the stream, but never this far.
const MAX_CURSOR_POSITION: u64 = MAX_POSITION + MAX_POSITION / 2;

pub(super) fn validate(saved: &Snapshot) -> Result<()> {
    let Snapshot { sources, history, .. } = saved;
    // Each check relies on those before it.
    let is_valid = sources.is_sorted_by(|a, b| a.name < b.name)
        && sources.iter().all(is_valid_source)
        && saved.cursors.iter().all(|cursor| cursor.position <= MAX_CURSOR_POSITION)
        && saved.schedule.first().is_some_and(|stage| stage.position == 0)
        && history.position <= MAX_POSITION
        && history.mixes.first().is_some_and(|mix| mix.position == 0)
        && history.mixes.is_sorted_by(|a, b| a.position < b.position)
        && history.mixes.iter().all(|mix| is_valid_mix(mix, sources))
        && history.periods.first().is_some_and(|period| period.step == 0 && period.position == 0)
        && history.periods.iter().all(|period| is_valid_period(period, sources))
        && history.periods.is_sorted_by(|a, b| leads_to(a, b.step, b.position))
        && leads_to(history.current_period(), history.step, history.position)
        && draws_only_from_sources_in_use(history);
    if is_valid {
        Ok(())
    } else {
        Err(Error::resume("its parts contradict each other; use an earlier checkpoint"))
    }
}

fn is_valid_source(source: &SourceRecord) -> bool {
    let shards = || source.shards.iter();
    let outside = source.shards_outside.iter().map(|&(_, tokens)| tokens);
    COUNT.contains(&source.samples)
        && wide_sum(shards().map(|shard| shard.samples)) == source.samples.into()
        && wide_sum(shards().map(|shard| shard.tokens).chain(outside)) <= MAX_POSITION.into()
        && shards().all(|shard| {
            shard.used_tokens > 0 && shard.offset.saturating_add(shard.used_tokens) <= shard.tokens
        })
}

fn is_valid_mix(mix: &Mix, sources: &[SourceRecord]) -> bool {
    mix.position <= MAX_POSITION
        && !mix.weights.is_empty()
        && mix.weights.iter().all(|(name, &weight)| weight > 0 && find_record(sources, name).is_some())
        && wide_sum(mix.weights.values().copied()) < 1 << 63
}

fn is_valid_period(period: &Period, sources: &[SourceRecord]) -> bool {
    let exists = |(name, excluded): (&String, &Vec<u64>)| {
        let Some(source) = find_record(sources, name) else { return false };
        excluded.iter().all(|&shard| shard < source.shards.len() as u64)
    };
    let step_size = period.batch_size.checked_mul(period.world_size);
    step_size.is_some_and(|size| COUNT.contains(&size)) && period.sources.iter().all(exists)
}

/// Whether steps of `period` lead to `step` and `position`. The last of them may be a padded one.
fn leads_to(period: &Period, step: u64, position: u64) -> bool {
    let Some(positions) = position.checked_sub(period.position) else { return false };
    step.checked_sub(period.step) == Some(positions.div_ceil(period.step_size()))
}

/// Whether every mix that has been used names only sources that were in use at the time.
fn draws_only_from_sources_in_use(history: &History) -> bool {
    let ends = history.periods[1..].iter().map(|next| next.position).chain([history.position]);
    let mut non_empty_periods =
        history.periods.iter().zip(ends).filter(|(period, end)| period.position < *end);
    non_empty_periods.all(|(period, end)| {
        let first = history.mixes.partition_point(|mix| mix.position <= period.position) - 1;
        let mixes = history.mixes[first..].iter().take_while(|mix| mix.position < end);
        mixes.flat_map(|mix| mix.weights.keys()).all(|name| period.sources.contains_key(name))
    })
}

fn wide_sum(numbers: impl Iterator<Item = u64>) -> u128 {
    numbers.map(u128::from).sum()
}
