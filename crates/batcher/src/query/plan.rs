//! Works out how much a run takes from each source.

use serde::Serialize;

use crate::element::Element;
use crate::error::{Error, Result};
use crate::stream::Stream;

/// What a whole run takes from its sources. Like `max_tokens`, it counts ids as tokens, including padding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The run's steps.
    pub steps: u64,
    /// Its samples, over all ranks.
    pub samples: u64,
    /// Its tokens, over all ranks.
    pub tokens: u64,
    /// Each source's part, in order of name.
    pub sources: Vec<PlanSource>,
    /// The parts of the run between changes of the weights, in order.
    pub stages: Vec<PlanStage>,
}

/// One source's part of a [`Plan`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanSource {
    /// Its name.
    pub name: String,
    /// The samples that it gives.
    pub samples: u64,
    /// The tokens that it gives.
    pub tokens: u64,
    /// How many passes over it that makes.
    pub epochs: f64,
}

/// A part of a [`Plan`] during which the weights stay the same.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanStage {
    /// The tokens delivered before it starts.
    pub from_token: u64,
    /// The tokens delivered by its end.
    pub to_token: u64,
    /// The samples that each source gives in it, in the order of [`Plan::sources`].
    pub samples: Vec<u64>,
}

impl<T: Element> Stream<T> {
    /// What the run takes from each source, from its first step to its end. Fails if it has no end.
    pub fn plan(&self) -> Result<Plan> {
        let run = &self.run;
        if run.timeline.is_endless {
            let problem = "is unset, so the run never ends; set it, or epochs, to plan one";
            return Err(Error::setting("max_tokens", problem));
        }
        let end = run.timeline.end;
        let tokens = |samples: u64| samples.saturating_mul(run.seq_len() as u64);
        let sources = run.sources.iter().zip(run.mixture.counts(end)).map(|(source, samples)| PlanSource {
            name: source.name().to_owned(),
            samples,
            tokens: tokens(samples),
            epochs: samples as f64 / source.record.samples as f64,
        });
        let stage_starts = run.mixes.iter().map(|mix| mix.position).filter(|&start| start < end);
        let boundaries: Vec<_> = stage_starts.chain([end]).collect();
        let stages = boundaries.array_windows().map(|&[from, to]| {
            let counts = run.mixture.counts(from).into_iter().zip(run.mixture.counts(to));
            let samples = counts.map(|(before, after)| after - before).collect();
            PlanStage { from_token: tokens(from), to_token: tokens(to), samples }
        });
        Ok(Plan {
            steps: run.timeline.steps,
            samples: end,
            tokens: tokens(end),
            sources: sources.collect(),
            stages: stages.collect(),
        })
    }
}
