//! Works out how much a run takes from each source.

use std::ops::Range;

use serde::Serialize;

use crate::element::Element;
use crate::error::{Error, Result};
use crate::mixture::Weights;
use crate::query::scan::trained_tokens_in_run;
use crate::query::usage::SourceStats;
use crate::run::Run;
use crate::stream::Stream;
use crate::timeline::Period;

/// What a whole run takes from its sources. Like `max_tokens`, it counts ids as tokens, including padding.
/// Skipped rows count only towards epochs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The run's steps.
    pub steps: u64,
    /// Its updates.
    pub updates: u64,
    /// Its rows, over all ranks.
    pub samples: u64,
    /// Its tokens, over all ranks.
    pub tokens: u64,
    /// Its targets that count, if that is known for every source.
    pub trained_tokens: Option<u64>,
    /// Each source's part, in order of name.
    pub sources: Vec<PlanSource>,
    /// The parts of the run between changes of the weights or of `seq_len`, in order.
    pub stages: Vec<PlanStage>,
    /// The sources that reach their `max_epochs`, in that order.
    pub pauses: Vec<PlanPause>,
    /// Its skips, in order.
    pub skips: Vec<PlanSkip>,
}

/// One source's part of a [`Plan`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanSource {
    /// Its name.
    pub name: String,
    /// The rows that it gives.
    pub samples: u64,
    /// The tokens that it gives.
    pub tokens: u64,
    /// The targets among them that count, without padding and masked tokens. It is `None` if finding that out takes a
    /// scan which was not asked for, or data that is gone.
    pub trained_tokens: Option<u64>,
    /// How many passes over it that makes.
    pub epochs: f64,
}

/// A part of a [`Plan`] during which `seq_len` stays the same, and so do the weights unless it is a ramp.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanStage {
    /// The tokens delivered before it starts.
    pub from_token: u64,
    /// The tokens delivered by its end.
    pub to_token: u64,
    /// The ids in each of its rows.
    pub seq_len: u64,
    /// The rows that each source gives in it, in the order of [`Plan::sources`].
    pub samples: Vec<u64>,
    /// Present if the shares move during it.
    pub ramp: Option<PlanRamp>,
}

/// Each source's share at both ends of a [`PlanStage`], from 0 to 1 and in the order of [`Plan::sources`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanRamp {
    /// At its start.
    pub from: Vec<f64>,
    /// At its end.
    pub to: Vec<f64>,
}

/// Where a source of a [`Plan`] reaches its `max_epochs`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanPause {
    /// Its name.
    pub source: String,
    /// The tokens delivered by then.
    pub at_token: u64,
}

/// A skip that the run of a [`Plan`] makes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanSkip {
    /// The update that is next.
    pub at_update: u64,
    /// The tokens delivered by then.
    pub at_token: u64,
    /// How many updates' rows it passes over.
    pub updates: u64,
    /// How many rows that is.
    pub rows: u64,
}

impl<T: Element> Stream<T> {
    /// What the run takes from each source, from its first step to its end. Fails if it has no end.
    pub fn plan(&self) -> Result<Plan> {
        self.make_plan(false)
    }

    /// Like [`plan`](Self::plan), but it reads the data where [`PlanSource::trained_tokens`] takes that.
    #[doc(alias = "scan")]
    pub fn plan_with_scan(&self) -> Result<Plan> {
        self.make_plan(true)
    }

    fn make_plan(&self, scan: bool) -> Result<Plan> {
        let (run, timeline) = (&*self.run, &self.run.timeline);
        if timeline.is_endless {
            let problem = "is unset, so the run never ends; set it, or epochs, to plan one";
            return Err(Error::setting("max_tokens", problem));
        }
        let mut sources = Vec::new();
        for (number, SourceStats { name, rows, tokens, epochs }) in
            self.source_stats(timeline.steps())?.into_iter().enumerate()
        {
            let trained_tokens = trained_tokens_in_run(run, number, scan)?;
            sources.push(PlanSource { name, samples: rows, tokens, trained_tokens, epochs });
        }
        let end = timeline.end_position();
        let pauses = run.history.pauses.iter().filter(|&(_, &position)| position <= end);
        let mut pauses: Vec<_> = pauses
            .map(|(name, &position)| PlanPause {
                source: name.clone(),
                at_token: tokens_before(run, position),
            })
            .collect();
        pauses.sort_by_key(|pause| pause.at_token);
        let skips =
            timeline.skips.iter().filter(|placed| placed.positions.end < end).map(|placed| PlanSkip {
                at_update: placed.skip.at_update,
                at_token: tokens_before(run, placed.positions.start),
                updates: placed.skip.updates,
                rows: placed.positions.end - placed.positions.start,
            });
        Ok(Plan {
            steps: timeline.steps(),
            updates: timeline.end.ending_the_update().update,
            samples: timeline.end.row,
            tokens: tokens_before(run, end),
            trained_tokens: sources
                .iter()
                .try_fold(0u64, |sum, source| Some(sum.saturating_add(source.trained_tokens?))),
            sources,
            stages: stages(run),
            pauses,
            skips: skips.collect(),
        })
    }
}

fn tokens_before(run: &Run, position: u64) -> u64 {
    run.timeline.tokens_before(position).try_into().unwrap_or(u64::MAX)
}

fn stages(run: &Run) -> Vec<PlanStage> {
    let (timeline, mixes) = (&run.timeline, &run.history.mixes);
    let edges = mixes.iter().flat_map(|mix| [mix.position, mix.fixed_from()]);
    let delivered = timeline.delivered(timeline.end_position(), edges);
    let mix_at = |position: u64| &mixes[mixes.partition_point(|mix| mix.position <= position) - 1];
    let kind = |(positions, period): &(Range<u64>, &Period)| {
        let mix = mix_at(positions.start);
        (mix.position, positions.start < mix.fixed_from(), period.seq_len)
    };
    let stage = |parts: &[(Range<u64>, &Period)]| {
        let (start, end) = (parts[0].0.start, parts[parts.len() - 1].0.end);
        let mut samples = vec![0; run.sources.len()];
        for (positions, _) in parts {
            samples.iter_mut().zip(run.mixture.counts_in(positions)).for_each(|(sum, rows)| *sum += rows);
        }
        let (mix, (_, is_ramp, seq_len)) = (mix_at(start), kind(&parts[0]));
        let shares_at = |position| {
            shares(
                run,
                &mix.weights_after(timeline.tokens_before(position) - timeline.tokens_before(mix.position)),
            )
        };
        let ramp = is_ramp.then(|| PlanRamp { from: shares_at(start), to: shares_at(end) });
        PlanStage {
            from_token: tokens_before(run, start),
            to_token: tokens_before(run, end),
            seq_len,
            samples,
            ramp,
        }
    };
    delivered.chunk_by(|a, b| kind(a) == kind(b)).map(stage).collect()
}

fn shares(run: &Run, weights: &Weights) -> Vec<f64> {
    let total: f64 = weights.values().map(|&weight| weight as f64).sum();
    run.sources
        .iter()
        .map(|source| weights.get(source.name()).map_or(0.0, |&weight| weight as f64 / total))
        .collect()
}
