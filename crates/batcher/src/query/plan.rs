//! How much a run takes from each source.

use serde::Serialize;

use crate::{Element, Error, Result, Stream};

/// What a whole run takes from its sources. Tokens are ids, padding included, as `max_tokens` counts them.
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
    /// The stretches with fixed weights.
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

/// A stretch of a [`Plan`] with fixed weights.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanStage {
    /// The tokens before it.
    pub from_token: u64,
    /// The tokens up to its end.
    pub to_token: u64,
    /// The samples that each source gives in it, in the order of [`Plan::sources`].
    pub samples: Vec<u64>,
}

impl<T: Element> Stream<T> {
    /// What the run takes from each source, from its first step to its end. Fails if it has no end.
    pub fn plan(&self) -> Result<Plan> {
        let (run, end) = (&self.run, self.run.pace.end);
        if run.pace.is_endless {
            return Err(Error::setting(
                "max_tokens",
                "is unset, so the run never ends; set it, or epochs, to plan one",
            ));
        }
        let tokens = |samples: u64| samples.saturating_mul(run.seq_len as u64);
        let sources = run.tracks.iter().zip(run.mixture.counts(end)).map(|(track, samples)| PlanSource {
            name: track.state.name.clone(),
            samples,
            tokens: tokens(samples),
            epochs: samples as f64 / track.state.samples as f64,
        });
        let edges: Vec<_> =
            run.mixes.iter().map(|mix| mix.position).filter(|&start| start < end).chain([end]).collect();
        let stages = edges.windows(2).map(|edges| PlanStage {
            from_token: tokens(edges[0]),
            to_token: tokens(edges[1]),
            samples: run
                .mixture
                .counts(edges[1])
                .iter()
                .zip(run.mixture.counts(edges[0]))
                .map(|(to, from)| to - from)
                .collect(),
        });
        Ok(Plan {
            steps: run.pace.steps,
            samples: end,
            tokens: tokens(end),
            sources: sources.collect(),
            stages: stages.collect(),
        })
    }
}
