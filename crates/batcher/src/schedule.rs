//! Works out the mixes that lie ahead of a run, from its phases, ramps, skips and `max_epochs`.
//!
//! It goes from one position where the weights may change to the next. What it decides at each depends only on the
//! config and on the mixes before that position. So a resume with the same config finds the same mixes again.

use std::collections::BTreeMap;

use crate::bisect::first_where;
use crate::mixture::{Mix, Mixture, Ramp, Stage, Weights, integer_weights};
use crate::settings::ResolvedPhase;
use crate::settings::limits::MAX_POSITION;
use crate::source::{SampledSource, sizes};
use crate::timeline::{History, Timeline};

/// The stage that each of `phases` gives.
pub(crate) fn stages(phases: &[ResolvedPhase], timeline: &Timeline) -> Vec<Stage> {
    let stage = |phase: &ResolvedPhase| Stage {
        position: timeline.first_position_with(phase.from_token.into()),
        weights: phase.weights.clone(),
        ramp_end: phase.ramp_end,
    };
    phases.iter().map(stage).collect()
}

pub(crate) struct Schedule<'a> {
    pub stages: &'a [Stage],
    pub sources: &'a [SampledSource],
    pub timeline: &'a Timeline,
}

/// The weights at one position, while what happens there is being applied to them.
struct Draft {
    /// The shares of the moment.
    shares: Weights,
    /// The number of tokens at which a ramp reaches the weights of the stage.
    ramp_end: Option<u128>,
    /// Whether a new mix has to start here.
    is_new: bool,
}

impl Schedule<'_> {
    /// Adds the mixes and pauses from where `history` stands on to it, and the mixes to `mixture` too. It returns the
    /// position at which every source with a weight has paused, if there is one.
    pub fn extend(&self, history: &mut History, mixture: &mut Mixture) -> Option<u64> {
        let start = self.timeline.position_before(history.now.step);
        let seq_len = self.timeline.current_period().seq_len;
        let in_use = self.sources.iter().enumerate().filter(|(_, source)| !source.record.is_removed);
        let mut limits: Vec<_> =
            in_use.filter_map(|(number, source)| Some((number, source.record.max_slots()?))).collect();
        let mut stage = self.stages[1..].partition_point(|stage| stage.position < start);
        let mut position = start;
        loop {
            let tokens = self.timeline.tokens_before(position);
            let mut draft = self.carried_over(history, position);
            if position == start {
                self.apply_resume(&mut draft, history, stage, start);
            }
            while self.stages.get(stage + 1).is_some_and(|next| next.position == position) {
                let shares = self.weights(stage, &history.pauses, position);
                stage += 1;
                draft = Draft { shares, ramp_end: self.stages[stage].ramp_end.map(u128::from), is_new: true };
            }

            let is_used_up = |mixture: &Mixture, &(source, max_slots): &(usize, u128), position| {
                mixture.slots_before(source, position) + u128::from(seq_len) > max_slots
            };
            limits.retain(|limit| {
                let name = self.sources[limit.0].name();
                if is_used_up(mixture, limit, position) {
                    history.pauses.entry(name.to_owned()).or_insert(position);
                }
                !history.pauses.contains_key(name)
            });
            let weights = self.weights(stage, &history.pauses, position + 1);
            let sharing = draft.shares.len();
            draft.shares.retain(|name, _| !history.pauses.contains_key(name));
            let has_lost_source = draft.shares.len() < sharing
                || history.mixes.last().is_some_and(|mix| mix.weights != weights);

            if weights.is_empty() {
                if history.mixes.is_empty() {
                    // The run has no step, but its cursors still need a mix.
                    history.mixes.push(Mix {
                        position,
                        weights: self.weights(stage, &history.pauses, 0),
                        ramp: None,
                    });
                    mixture.add(&history.mixes[0]);
                }
                return Some(position);
            }
            let ramp_end = draft.ramp_end.filter(|&end| end > tokens && !draft.shares.is_empty());
            if draft.is_new || has_lost_source {
                let ramp_tokens = ramp_end.map(|end| (end - tokens).min(MAX_POSITION.into()) as u64);
                let ramp = ramp_tokens.map(|tokens| Ramp { from: draft.shares, tokens, seq_len });
                let mix = Mix { position, weights, ramp };
                mixture.add(&mix);
                history.mixes.push(mix);
            }

            let next_stage = self.stages.get(stage + 1).map(|next| next.position);
            let mut skip_ends = self.timeline.skips.iter().map(|skip| skip.positions.end);
            let next_restart =
                ramp_end.and_then(|_| skip_ends.find(|end| (position + 1..MAX_POSITION).contains(end)));
            let next_change = next_stage.into_iter().chain(next_restart).min();
            let horizon = next_change.unwrap_or(MAX_POSITION);
            let needs_pause = |position| limits.iter().any(|limit| is_used_up(mixture, limit, position));
            position = if needs_pause(horizon) {
                first_where(position + 1..horizon, needs_pause)
            } else {
                next_change?
            };
        }
    }

    /// The weights of stage number `stage`, among the sources that have not paused before `position`.
    fn weights(&self, stage: usize, pauses: &BTreeMap<String, u64>, position: u64) -> Weights {
        let mut sizes = sizes(self.sources.iter().map(|source| &source.record));
        sizes.retain(|&name, _| pauses.get(name).is_none_or(|&paused_at| paused_at >= position));
        integer_weights(&self.stages[stage], &sizes)
    }

    /// Where the last mix has got to by `position`. A ramp starts anew after a skip, and with a new `seq_len`.
    fn carried_over(&self, history: &History, position: u64) -> Draft {
        let Some(mix) = history.mixes.last() else {
            return Draft { shares: Weights::new(), ramp_end: None, is_new: true };
        };
        let [tokens_at_start, tokens] = [mix.position, position].map(|at| self.timeline.tokens_before(at));
        let ramp = mix.ramp.as_ref().filter(|ramp| tokens - tokens_at_start < ramp.tokens.into());
        let follows_skip = self.timeline.skips.iter().any(|skip| skip.positions.end == position);
        Draft {
            shares: mix.weights_after(tokens - tokens_at_start),
            ramp_end: ramp.map(|ramp| tokens_at_start + u128::from(ramp.tokens)),
            is_new: ramp
                .is_some_and(|ramp| follows_skip || ramp.seq_len != self.timeline.current_period().seq_len),
        }
    }

    /// Applies what the config of a resume at `position` has changed about the stage in force. New weights or sources
    /// end a ramp, and a new `ramp_tokens` starts it anew.
    fn apply_resume(&self, draft: &mut Draft, history: &History, stage: usize, position: u64) {
        let (due, ramp_end) = (self.weights(stage, &history.pauses, position), self.stages[stage].ramp_end);
        let has_new_sources = matches!(&history.periods[..], [.., before, now]
            if now.start == history.now && !before.sources.keys().eq(now.sources.keys()));
        let is_in_ramp = draft.ramp_end.is_some();
        if history.mixes.last().is_none_or(|mix| mix.weights != due) || (is_in_ramp && has_new_sources) {
            *draft = Draft { shares: due, ramp_end: None, is_new: true };
        } else if is_in_ramp && draft.ramp_end != ramp_end.map(u128::from) {
            (draft.ramp_end, draft.is_new) = (ramp_end.map(u128::from), true);
        }
    }
}
