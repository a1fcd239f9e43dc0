//! Tells a checkpoint's history in words.

use checkpoint::Checkpoint;
use serde::Serialize;

use crate::error::Result;
use crate::mixture::{Mix, Weights};
use crate::state::snapshot::Snapshot;
use crate::state::validate::read_valid;
use crate::timeline::{Period, Timeline};

/// Something that happened in a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// The update in which it happened, or just before which.
    pub update: u64,
    /// The same for the step.
    pub step: u64,
    /// What happened, for people to read. The wording may change between releases.
    pub description: String,
}

/// How the run of `checkpoint` began, and each change, phase, pause and skip since, in order.
pub fn history(checkpoint: &Checkpoint) -> Result<Vec<Event>> {
    let (saved, timeline) = read_valid(checkpoint)?;
    let mut events = Events { saved: &saved, timeline: &timeline, list: Vec::new() };
    events.add_periods();
    events.add_bans();
    events.add_mixture();
    for placed in timeline.skips.iter() {
        let (updates, positions) = (placed.skip.updates, &placed.positions);
        let description = format!(
            "skipped the rows of {updates} updates, at positions {} to {}",
            positions.start,
            positions.end - 1
        );
        events.add_at_position(positions.start, description);
    }
    events.list.sort_by_key(|event| event.step);
    Ok(events.list)
}

struct Events<'a> {
    saved: &'a Snapshot,
    timeline: &'a Timeline,
    list: Vec<Event>,
}

impl Events<'_> {
    fn add(&mut self, step: u64, description: String) {
        self.list.push(Event { update: self.timeline.counters(step).update, step, description });
    }

    /// What lies ahead of the checkpoint is left out.
    fn add_at_position(&mut self, position: u64, description: String) {
        if position < self.saved.position {
            self.add(self.timeline.locate(position).step, description);
        } else if position == self.saved.position {
            self.add(self.timeline.steps(), description);
        }
    }

    fn add_periods(&mut self) {
        let numbers = |period: &Period| {
            [
                ("seq_len", period.seq_len),
                ("global_batch_size", period.global_batch_size),
                ("batch_size", period.batch_size),
                ("world_size", period.world_size),
            ]
        };
        let periods = &self.saved.history.periods;
        let first = numbers(&periods[0]).map(|(key, value)| format!("{key} {value}"));
        self.add(0, format!("began with {}", first.join(", ")));
        for [before, after] in periods.array_windows() {
            let changed = numbers(before).into_iter().zip(numbers(after)).filter(|(was, is)| was != is);
            let mut changes: Vec<_> =
                changed.map(|((key, was), (_, is))| format!("{key} changed from {was} to {is}")).collect();
            if !before.continues_at(after.start) {
                changes.insert(0, "went on after it had ended".into());
            }
            if before.mask_across_documents != after.mask_across_documents {
                changes.push(format!("mask_across_documents changed to {}", after.mask_across_documents));
            }
            for source in &self.saved.sources {
                let name = &source.name;
                changes.push(match (before.sources.get(name), after.sources.get(name)) {
                    (None, Some(_)) => format!("source {name:?} was added"),
                    (Some(_), None) => format!("source {name:?} was removed"),
                    (Some(was), Some(is)) if was != is => {
                        let shards: Vec<_> =
                            is.iter().map(|&shard| &source.shards[shard as usize].name).collect();
                        format!("exclude of source {name:?} changed to {shards:?}")
                    }
                    _ => continue,
                });
            }
            changes.into_iter().for_each(|change| self.add(after.start.step, change));
        }
    }

    fn add_bans(&mut self) {
        for source in &self.saved.sources {
            for change in &source.bans.0 {
                for (verb, documents) in [("banned", &change.added), ("lifted the ban on", &change.removed)] {
                    let which = match &documents[..] {
                        [] => continue,
                        [document] => format!("document {document}"),
                        _ => format!("{} documents", documents.len()),
                    };
                    self.add(change.step, format!("{verb} {which} of source {:?}", source.name));
                }
            }
        }
    }

    fn add_mixture(&mut self) {
        let Snapshot { history, schedule, .. } = self.saved;
        for (name, &position) in &history.pauses {
            self.add_at_position(position, format!("source {name:?} paused at its max_epochs"));
        }
        for Mix { position, weights, ramp } in history.mixes.iter().filter(|_| self.saved.sources.len() > 1) {
            let shares = percentages(weights);
            let ramp = ramp.as_ref().map(|ramp| format!("over {} tokens to {shares}", ramp.tokens));
            let description = match (schedule.iter().rposition(|stage| stage.position == *position), ramp) {
                (Some(0), _) => format!("began with the shares {shares}"),
                (Some(phase), None) => format!("phase {phase} began, with the shares {shares}"),
                (Some(phase), Some(ramp)) => format!("phase {phase} began, with a ramp {ramp}"),
                (None, None) => format!("the shares changed to {shares}"),
                (None, Some(ramp)) => format!("the ramp started anew, {ramp}"),
            };
            self.add_at_position(*position, description);
        }
    }
}

fn percentages(weights: &Weights) -> String {
    let total: f64 = weights.values().map(|&weight| weight as f64).sum();
    let shares =
        weights.iter().map(|(name, &weight)| format!("{name:?} {:.1}%", 100.0 * weight as f64 / total));
    shares.collect::<Vec<_>>().join(", ")
}
