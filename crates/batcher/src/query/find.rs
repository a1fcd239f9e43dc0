//! Which steps trained on a token: the whole stream, run backwards.

use serde::Serialize;

use crate::limits::MAX_POSITION;
use crate::run::Run;
use crate::{Element, Error, Result, Stream};

const MAX_HITS: u64 = 1_000_000;

/// A row that holds the token looked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hit {
    /// The source's name.
    pub source: String,
    /// That source's epoch, from 0.
    pub epoch: u64,
    /// The step.
    pub step: u64,
    /// The rank, under the world size of that step.
    pub rank: u64,
    /// The row of that rank's batch.
    pub row: u64,
    /// The row's position in the run.
    pub position: u64,
}

impl<T: Element> Stream<T> {
    /// The rows whose ids hold the token at `offset` of the shard named `shard` (whose targets, if it is
    /// never an id), in order, on every rank, in every source that has such a shard.
    ///
    /// It covers each epoch of the run. Of an endless run it covers the epochs begun when it was resumed,
    /// and at least one.
    pub fn find(&self, shard: &str, offset: u64) -> Result<Vec<Hit>> {
        let run = &self.run;
        let (mut hits, mut longest) = (Vec::new(), None);
        for (source, track) in run.tracks.iter().enumerate() {
            for (index, found) in
                track.state.shards.iter().enumerate().filter(|(_, found)| found.name == shard)
            {
                longest = longest.max(Some(found.tokens));
                if (found.offset..found.offset + found.used).contains(&offset) {
                    find_in(run, source, track.shard_tokens(index).start + offset - found.offset, &mut hits)?;
                }
            }
        }
        match longest {
            None => {
                let example = &run.tracks[0].state.shards[0].name;
                Err(Error::setting(
                    "shard",
                    format!("no source uses tokens of {shard:?}; give a file name, such as {example:?}"),
                ))
            }
            Some(tokens) if offset >= tokens => Err(Error::setting(
                "offset",
                format!("is {offset}, but {shard} holds {tokens} tokens, counted from 0; lower it"),
            )),
            Some(_) => {
                hits.sort_by_key(|hit| hit.position);
                Ok(hits)
            }
        }
    }
}

fn find_in(run: &Run, source: usize, token: u64, hits: &mut Vec<Hit>) -> Result<()> {
    let (track, pace) = (&run.tracks[source], &run.pace);
    let name = &track.state.name;
    let problem =
        "was removed, and its documents are not in the checkpoint; put it back in the config to search it";
    let cutter = track.cutter.as_ref().ok_or_else(|| Error::setting(format!("source {name:?}"), problem))?;
    let end = if pace.is_endless { MAX_POSITION } else { pace.end };
    let so_far = if pace.is_endless { pace.position(run.start) } else { end };
    let epochs = run.mixture.counts(so_far)[source].div_ceil(track.state.samples).max(1);
    let samples = cutter.holding(token);
    if epochs.saturating_mul(samples.end.saturating_sub(samples.start)) > MAX_HITS {
        return Err(Error::setting(
            "epochs",
            format!("the run holds that token over {MAX_HITS} times; lower epochs or max_tokens"),
        ));
    }
    for number in (0..epochs).take_while(|_| !samples.is_empty()) {
        let epoch = track.sequence.epoch(number, None);
        for sample in samples.clone() {
            let own = epoch.position(sample);
            let position =
                run.mixture.first_past(0..end, |other| if other == source { own } else { u64::MAX });
            if position == end {
                continue;
            }
            let (step, rank, row) = pace.locate(position);
            if !pace
                .at(step)
                .0
                .sources
                .get(name)
                .is_some_and(|excluded| track.touches(excluded, &cutter.extent(sample)))
            {
                hits.push(Hit { source: name.clone(), epoch: number, step, rank, row, position });
            }
        }
    }
    Ok(())
}
