//! A whole run, which maps each position to slots of samples. `open.rs` builds it.

use std::ops::Range;
use std::sync::Arc;

use checkpoint::Checkpoint;
use shard_reader::Store;
use shard_reader::internal::FileChange;

use crate::error::{Error, Result};
use crate::mixture::{Mixture, Pick, Stage};
use crate::settings::ResolvedSettings;
use crate::source::{SampledSource, SourceData};
use crate::timeline::{History, Timeline};
use crate::watch::Watch;

/// Everything that decides what a run delivers.
///
/// What it delivers never changes once it is open, and it holds no position. Streams, workers and batches all share one.
/// A clone, which another rank of the process gets, shares the open data.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub settings: ResolvedSettings,
    pub store: Store,
    /// In order of name, including those that were removed at a resume. A source's number is its index here.
    pub sources: Arc<[SampledSource]>,
    /// The starting weights, followed by those of each phase.
    pub stages: Vec<Stage>,
    /// As it stood when the run was opened or resumed. `mixture` and `timeline` were built from it.
    pub history: History,
    pub mixture: Arc<Mixture>,
    pub timeline: Arc<Timeline>,
    /// Whether every row so far has been exactly one sample, as it is unless `seq_len` and `sample_len` differ.
    pub rows_are_samples: bool,
    /// Whether any source has banned tokens now.
    pub has_bans: bool,
    /// Steps before this one were run with other settings. They can be explained, but not delivered again.
    pub earliest_step: u64,
    /// The checkpoint that it was resumed from, if that has an older format and the resume changed nothing. Until
    /// the run moves on it is the run's checkpoint, so a job that fails at its start can go back to the older release.
    pub older_checkpoint: Option<Checkpoint>,
    pub watch: Arc<Watch>,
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

/// The slots that a row takes from one sample.
#[derive(Clone, Debug)]
pub(crate) struct SamplePart {
    /// The source, and how many samples it gave before this one.
    pub pick: Pick,
    /// The slots, as indexes in the sample.
    pub slots: Range<usize>,
    /// The index in the row of the first of them.
    pub column: usize,
}

/// The parts of the row at `position`, for which `mixture` has made the `pick`. There is at least one.
#[inline]
pub(crate) fn parts_of_row(
    position: u64,
    pick: Pick,
    sources: &[SampledSource],
    mixture: &Mixture,
) -> impl Iterator<Item = SamplePart> + use<> {
    let record = &sources[pick.source as usize].record;
    let (first_slot, len) = mixture.slots_of_row(position, pick);
    let ((mut samples_before, mut slot), sample_len) =
        (record.locate_slot(first_slot), record.settings.sample_len);
    let mut column = 0;
    std::iter::from_fn(move || {
        let slots = slot..sample_len.min(slot + len - column);
        let part = SamplePart { pick: Pick { position: samples_before, ..pick }, slots, column };
        (samples_before, slot, column) = (samples_before + 1, 0, column + part.slots.len());
        (!part.slots.is_empty()).then_some(part)
    })
}

/// The sample in which the row at one position starts.
pub(crate) struct Origin<'a> {
    pub source: &'a SampledSource,
    pub epoch: u64,
    pub sample: u64,
    /// The index in that sample of the row's first slot.
    pub slot: usize,
}

impl<'a> Origin<'a> {
    /// Looks up a single position. For a whole batch, the planner in `fill` does the same much faster.
    pub fn at(position: u64, sources: &'a [SampledSource], mixture: &Mixture) -> Self {
        let pick = mixture.pick_one(position);
        let source = &sources[pick.source as usize];
        let (samples_before, slot) = source.record.locate_slot(mixture.slots_of_row(position, pick).0);
        let (epoch, sample) = source.sample_after(samples_before);
        Self { source, epoch, sample, slot }
    }
}

/// The mixture that `history` gives over `sources`.
pub(crate) fn mixture_of(
    sources: &[SampledSource],
    history: &History,
    timeline: &Timeline,
    seed: u64,
) -> Mixture {
    let names = sources.iter().map(|source| source.name().to_owned()).collect();
    Mixture::new(seed, names, &history.mixes, &timeline.row_lengths(&history.short_rows))
}

impl Run {
    #[inline]
    pub fn seq_len(&self) -> usize {
        self.settings.stream.seq_len
    }

    /// The step that it was opened or resumed at.
    pub fn start_step(&self) -> u64 {
        self.history.now.step
    }

    /// How many samples source number `source` has begun before `position`.
    pub fn samples_begun(&self, source: usize, position: u64) -> u64 {
        let (whole, slot) =
            self.sources[source].record.locate_slot(self.mixture.slots_before(source, position));
        whole + u64::from(slot > 0)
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
        if step < self.timeline.steps() {
            return Ok(());
        }
        Err(Error::out_of_range(format!(
            "step {step} is past the end: the stream has {} steps, counted from 0",
            self.timeline.steps()
        )))
    }

    /// Refuses a step that cannot be the next to deliver. The step after the last one can: that is where a
    /// finished run stands.
    pub fn check_can_be_next(&self, step: u64) -> Result<()> {
        if step != self.timeline.steps() {
            self.check_exists(step)?;
        }
        if step < self.earliest_step {
            return Err(Error::out_of_range(format!(
                "step {step} came before step {}, since when this run has had its global batch size, seq_len, \
                 weights, skips and data; resume from an earlier checkpoint with the earlier settings, or use explain",
                self.earliest_step
            )));
        }
        Ok(())
    }
}
