//! Compares the weights and phases of the current config with those that a checkpoint was taken under.

use crate::error::{Error, Result};
use crate::mixture::{SourceSizes, Stage, integer_weights};
use crate::source;
use crate::state::snapshot::Snapshot;
use crate::timeline::Timeline;

/// Describes the change to the weights in force, if there is one.
///
/// Phases that lie ahead are free to change. Moving a phase that has begun is refused, and so is a change to
/// weights that a later phase has already replaced. `sizes` holds the sources of the current config.
pub(super) fn changed_weights(
    saved: &Snapshot,
    schedule: &[Stage],
    mut sizes: SourceSizes<'_>,
) -> Result<Vec<String>> {
    let position = saved.position;
    let (was, now) = (begun(&saved.schedule, position), begun(schedule, position));
    if phase_starts(was) != phase_starts(now) {
        return Err(Error::resume(format!(
            "the run is at position {position}, and the phases behind it started at positions {:?} but would \
             now start at {:?}; set their from_token back, and add or move only phases that lie ahead",
            phase_starts(was),
            phase_starts(now)
        )));
    }

    // Adding or removing a source changes the weights of every stage, so only the other sources are compared.
    let saved_sizes = source::sizes(&saved.sources);
    sizes.retain(|name, _| saved_sizes.contains_key(name));
    let mut changes = Vec::new();
    for (number, (old, new)) in was.iter().zip(now).enumerate() {
        if integer_weights(old, &sizes) == integer_weights(new, &sizes) {
            continue;
        }
        let whose = match number {
            0 => "the sources' weights".to_owned(),
            _ => format!("the weights of phase {number}"),
        };
        let change = format!("{whose} were {} and are now {}", show(old), show(new));
        if schedule.get(number + 1).is_some_and(|next| next.position <= position) {
            return Err(Error::resume(format!(
                "{change}, but phase {} has already replaced them, so the change would do nothing; set them \
                 back, and change the weights of the phase in force",
                number + 1
            )));
        }
        changes.push(change);
    }
    Ok(changes)
}

/// Describes the change to the end of the ramp that is under way, if there is one. It comes after [`changed_weights`].
///
/// Once a ramp is over, its `ramp_tokens` may only be removed.
pub(super) fn changed_ramp(saved: &Snapshot, schedule: &[Stage], timeline: &Timeline) -> Result<Vec<String>> {
    let (was, now) = (begun(&saved.schedule, saved.position), begun(schedule, saved.position));
    let in_use = saved.history.mixes.iter().rfind(|mix| mix.position < saved.position);
    let is_in_ramp = in_use.is_some_and(|mix| {
        let tokens = timeline.tokens_before(saved.position) - timeline.tokens_before(mix.position);
        mix.ramp.as_ref().is_some_and(|ramp| tokens < ramp.tokens.into())
    });
    let mut changes = Vec::new();
    for (number, (old, new)) in
        was.iter().zip(now).enumerate().filter(|(_, (old, new))| old.ramp_end != new.ramp_end)
    {
        let [was, is] =
            [old, new].map(|stage| stage.ramp_end.map_or("at once".into(), |end| format!("at token {end}")));
        let change =
            format!("by its ramp_tokens, phase {number} was to reach its weights {was} and is now to {is}");
        if new.ramp_end.is_some() && !(is_in_ramp && number + 1 == now.len()) {
            return Err(Error::resume(format!(
                "{change}, but it already has them, so the change would do nothing; set it back, or add a phase"
            )));
        }
        changes.push(change);
    }
    Ok(changes)
}

/// The stages that began before `position`. The first, with the sources' own weights, always counts.
fn begun(schedule: &[Stage], position: u64) -> &[Stage] {
    let phases = schedule[1..].iter().take_while(|stage| stage.position < position).count();
    &schedule[..1 + phases]
}

fn phase_starts(stages: &[Stage]) -> Vec<u64> {
    stages[1..].iter().map(|stage| stage.position).collect()
}

fn show(stage: &Stage) -> String {
    stage.weights.as_ref().map_or("unset".to_owned(), |weights| format!("{weights:?}"))
}
