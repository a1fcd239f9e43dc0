//! Compares the settings that may change only as long as the run has not reached them: the size of an update, skips, and
//! `max_epochs`.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::settings::{ResolvedSettings, Skip};
use crate::source::SampledSource;
use crate::state::snapshot::Snapshot;
use crate::timeline::{Counters, History};

/// Refuses settings that cannot finish the update which is under way.
pub(super) fn check_update(saved: &History, settings: &ResolvedSettings) -> Result<()> {
    let (Counters { update, rows_in_update, .. }, period) = (saved.now, saved.current_period());
    let (size, step_size) = (period.global_batch_size, (settings.batch_size * settings.world_size) as u64);
    let problem = if rows_in_update == 0 {
        return Ok(());
    } else if settings.global_batch_size != size {
        let is = if settings.is_global_batch_size_given {
            &settings.global_batch_size.to_string()
        } else {
            "unset"
        };
        format!("global_batch_size was {size} and is now {is}; set it back")
    } else if settings.stream.seq_len as u64 != period.seq_len {
        format!("seq_len was {} and is now {}; set it back", period.seq_len, settings.stream.seq_len)
    } else if !rows_in_update.is_multiple_of(step_size) {
        format!(
            "steps of {step_size} rows (batch_size × world_size) cannot finish its global_batch_size of {size}; use \
             steps of {} rows",
            period.step_size()
        )
    } else {
        return Ok(());
    };
    Err(Error::resume(format!(
        "it lies {rows_in_update} rows into update {update}, and {problem}, or use a checkpoint from between two updates"
    )))
}

/// Refuses a skip in the past that the run did not make.
pub(super) fn check_skips(history: &History, wanted: &[Skip]) -> Result<()> {
    let is_impossible = |skip: &&Skip| history.now.has_begun(skip.at_update) && !history.skips.contains(skip);
    let Some(&Skip { at_update, updates }) = wanted.iter().find(is_impossible) else { return Ok(()) };
    let next = history.now.ending_the_update().update;
    Err(Error::resume(match history.skips.iter().find(|made| made.at_update == at_update) {
        Some(made) => format!(
            "the skip with at_update = {at_update} was made with updates = {}, and now has {updates}; set it back, and \
             to pass over more, add a skip at update {next} or later",
            made.updates
        ),
        None => format!(
            "a skip has at_update = {at_update}, but the run has begun that update without it, and update {next} is the \
             next to begin; remove or move the skip, or go back to a checkpoint from before update {at_update}"
        ),
    }))
}

/// Describes each change of `max_epochs` whose old or new value has been reached, and removes from `pauses` the sources
/// that may go on. `sources` must be sorted by name, and include all that were saved.
pub(super) fn changed_max_epochs(
    saved: &Snapshot,
    sources: &[SampledSource],
    seq_len: u64,
    pauses: &mut BTreeMap<String, u64>,
) -> Vec<String> {
    let mut changes = Vec::new();
    for (was, &(samples, slot)) in saved.sources.iter().zip(&saved.source_positions) {
        let now = &sources[sources.partition_point(|source| source.name() < was.name.as_str())].record;
        if now.max_epochs == was.max_epochs {
            continue;
        }
        let slots = u128::from(samples) * now.settings.sample_len as u128 + slot as u128;
        let is_reached = now.max_slots().is_some_and(|max| slots + u128::from(seq_len) > max);
        if is_reached || pauses.remove(&was.name).is_some() {
            let [old, new] =
                [was, now].map(|record| record.max_epochs.map_or("unset".into(), |max| max.to_string()));
            let used = slots as f64 / now.epoch_slots() as f64;
            changes.push(format!(
                "max_epochs of source {:?} was {old} and is now {new}, after {used:.3} epochs",
                now.name
            ));
        }
    }
    changes
}
