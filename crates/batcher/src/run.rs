//! A whole run, which maps each position to a sample. `open.rs` builds it.

use std::ops::Range;

use checkpoint::Checkpoint;
use shard_reader::Store;
use shard_reader::internal::FileChange;

use crate::error::{Error, Result};
use crate::mixture::{Mix, Mixture, Pick};
use crate::settings::ResolvedSettings;
use crate::source::{SampledSource, SourceData};
use crate::timeline::Timeline;
use crate::watch::Watch;

/// Everything that decides what a run delivers.
///
/// What it delivers never changes once it is open, and it holds no position. Streams, workers and batches all share one.
#[derive(Debug)]
pub(crate) struct Run {
    pub settings: ResolvedSettings,
    pub store: Store,
    /// In order of name, including those that were removed at a resume. A source's number is its index here.
    pub sources: Vec<SampledSource>,
    /// The weights that `mixture` was built from.
    pub mixes: Vec<Mix>,
    pub mixture: Mixture,
    pub timeline: Timeline,
    /// The step that the run was opened or resumed at.
    pub start_step: u64,
    /// Steps before this one had another global batch size, other weights or other sources. They can be
    /// explained, but not delivered again.
    pub earliest_step: u64,
    /// The checkpoint that it was resumed from, if that has an older format and the resume changed nothing. Until
    /// the run moves on it is the run's checkpoint, so a job that fails at its start can go back to the older release.
    pub older_checkpoint: Option<Checkpoint>,
    pub watch: Watch,
}

/// A file that was overwritten, and the first step that may be wrong for it.
pub(crate) struct Doubt {
    pub step: u64,
    change: FileChange,
}

impl Doubt {
    pub fn into_error(self) -> Error {
        Error::Data(self.change.into())
    }
}

/// The sample at one position of a run.
pub(crate) struct Origin<'a> {
    pub source: &'a SampledSource,
    pub epoch: u64,
    pub sample: u64,
}

impl<'a> Origin<'a> {
    /// Looks up a single position. For a whole batch, the planner in `fill` does the same much faster.
    pub fn at(position: u64, sources: &'a [SampledSource], mixture: &Mixture) -> Self {
        let mut pick = Pick::default();
        mixture.pick(position, std::slice::from_mut(&mut pick));
        let source = &sources[pick.source as usize];
        let epoch = pick.position / source.record.samples;
        Self { source, epoch, sample: source.order.epoch(epoch).sample(pick.position) }
    }
}

/// The mixture that `mixes` give over `sources`.
pub(crate) fn mixture_of(sources: &[SampledSource], mixes: &[Mix], seed: u64) -> Mixture {
    let names: Vec<_> = sources.iter().map(SampledSource::name).collect();
    Mixture::new(seed, mixes, &names)
}

impl Run {
    #[inline]
    pub fn seq_len(&self) -> usize {
        self.settings.stream.seq_len
    }

    /// The data of source number `source`, which must not have been removed.
    #[inline]
    pub fn data(&self, source: u32) -> &SourceData {
        self.sources[source as usize].live_data()
    }

    /// This rank's positions in `step`.
    pub fn positions(&self, step: u64) -> Range<u64> {
        self.timeline.positions(step, self.settings.rank as u64, self.settings.batch_size as u64)
    }

    pub fn origin(&self, position: u64) -> Origin<'_> {
        Origin::at(position, &self.sources, &self.mixture)
    }

    /// Fails if a mapped file has changed. It looks about once a second, and otherwise only reads the clock.
    #[inline]
    pub fn check_files_if_due(&self) -> Result<()> {
        self.watch.check_if_due(&self.sources).map_or(Ok(()), |change| Err(Error::Data(change.into())))
    }

    /// Makes sure that no step before `step` has read a file that was overwritten.
    pub fn check_files_before(&self, step: u64) -> Result<(), Doubt> {
        let Some((position, change)) = self.watch.first_doubt(&self.sources) else { return Ok(()) };
        let doubtful = self.timeline.locate(position).step.max(self.earliest_step);
        if doubtful < step { Err(Doubt { step: doubtful, change: change.clone() }) } else { Ok(()) }
    }

    /// Refuses a step past the last.
    pub fn check_exists(&self, step: u64) -> Result<()> {
        if step < self.timeline.steps {
            return Ok(());
        }
        Err(Error::out_of_range(format!(
            "step {step} is past the end: the stream has {} steps, counted from 0",
            self.timeline.steps
        )))
    }

    /// Refuses a step that cannot be the next to deliver. The step after the last one can: that is where a
    /// finished run stands.
    pub fn check_can_be_next(&self, step: u64) -> Result<()> {
        if step != self.timeline.steps {
            self.check_exists(step)?;
        }
        if step < self.earliest_step {
            return Err(Error::out_of_range(format!(
                "step {step} came before step {}, where this run changed its global batch size, weights or \
                 data; resume from an earlier checkpoint with the earlier settings, or use explain",
                self.earliest_step
            )));
        }
        Ok(())
    }
}
