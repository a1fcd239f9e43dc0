//! Random access to any step of a run, on the calling thread.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use checkpoint::Checkpoint;
use ndarray::Array1;
use parking_lot::Mutex;
use shard_reader::Warning;

use crate::batch::{Batch, Buffers, Extras};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::fill::{Filler, TokenRules};
use crate::open::open_run;
use crate::pool::Lease;
use crate::run::{Doubt, Run};
use crate::settings::{Settings, Split, limits};
use crate::source::{SampledSource, sizes};
use crate::state::{self, Resume};

/// An open run, from which any step or sample can be computed on the calling thread.
///
/// It has no position and no threads. Clones are cheap, and share the open data.
#[derive(Clone)]
pub struct Stream<T: Element = i64> {
    pub(crate) run: Arc<Run>,
    pub(crate) rules: TokenRules<T>,
    /// Fillers that are not in use. Reusing one saves deriving an epoch's keys and tables for every sample.
    idle_fillers: Arc<Mutex<Vec<Filler<T>>>>,
}

impl Stream {
    /// Opens the data of a new run.
    pub fn open(settings: &impl AsRef<Settings>) -> Result<Self> {
        Self::new(open_run(settings.as_ref(), None)?.into())
    }

    /// Continues the run of `checkpoint`. It refuses settings or data that would change that run's stream.
    pub fn resume(settings: &impl AsRef<Settings>, checkpoint: &Checkpoint) -> Result<Self> {
        let resume = Resume::new(checkpoint, false)?;
        Self::new(open_run(settings.as_ref(), Some(&resume))?.into())
    }

    /// Like [`resume`](Self::resume), but with `allow_change`: it also accepts new weights, another `seq_len`,
    /// sources that were added or removed, shards or documents that were excluded, and a few more changes.
    ///
    /// Later checkpoints remember the change, so they resume with plain [`resume`](Self::resume).
    #[doc(alias = "allow_change")]
    pub fn resume_with_change(settings: &impl AsRef<Settings>, checkpoint: &Checkpoint) -> Result<Self> {
        let resume = Resume::new(checkpoint, true)?;
        Self::new(open_run(settings.as_ref(), Some(&resume))?.into())
    }
}

impl<T: Element> Stream<T> {
    fn new(run: Arc<Run>) -> Result<Self> {
        Ok(Self { rules: TokenRules::new(&run.settings)?, run, idle_fillers: Arc::default() })
    }

    /// The same stream with another element type. Fails if `pad_id` or `ignore_index` does not fit that type.
    pub fn cast<U: Element>(&self) -> Result<Stream<U>> {
        Stream::new(Arc::clone(&self.run))
    }

    /// The stream of another rank of the same run. It shares the open data, so a process with a thread for each GPU opens
    /// or resumes the run once, and gives each thread [`Loader::from_stream`](crate::Loader::from_stream) of its own rank.
    pub fn for_rank(&self, rank: usize) -> Result<Self> {
        limits::check_rank(rank, self.run.settings.world_size)?;
        let mut run = Run::clone(&self.run);
        (run.settings.rank, run.settings.is_rank_given) = (rank, Some(true));
        Self::new(run.into())
    }

    /// The number of steps that make an update under the current settings.
    pub fn steps_per_update(&self) -> u64 {
        let period = self.run.timeline.current_period();
        period.global_batch_size / period.step_size()
    }

    /// How many steps of its update lie before [`start_step`](Self::start_step), at the current size of a step.
    #[doc(hidden)]
    pub fn steps_into_update(&self) -> u64 {
        self.run.history.now.rows_in_update / self.run.timeline.current_period().step_size()
    }

    /// `(batch_size, seq_len)`.
    pub fn shape(&self) -> (usize, usize) {
        self.run.settings.batch_shape()
    }

    /// The target that the loss should ignore.
    pub fn ignore_index(&self) -> T {
        self.rules.ignore_index
    }

    /// The number of steps in the whole run, including those before a resume, or `None` if it is endless.
    pub fn steps(&self) -> Option<u64> {
        (!self.run.timeline.is_endless).then_some(self.run.timeline.steps())
    }

    /// The same for its updates.
    pub fn update_count(&self) -> Option<u64> {
        (!self.run.timeline.is_endless).then_some(self.run.timeline.end.ending_the_update().update)
    }

    /// The number of rows that the whole run delivers over all ranks, or `None` if it is endless.
    pub fn samples(&self) -> Option<u64> {
        (!self.run.timeline.is_endless).then_some(self.run.timeline.end.row)
    }

    /// The number of whole rows in one epoch of each source, added up.
    pub fn epoch_samples(&self) -> u64 {
        let slots = sizes(self.run.sources.iter().map(|source| &source.record)).into_values();
        slots.map(|slots| slots / self.run.seq_len() as u128).sum::<u128>().try_into().unwrap_or(u64::MAX)
    }

    /// The step that it was opened or resumed at.
    pub fn start_step(&self) -> u64 {
        self.run.start_step()
    }

    /// Which part of the sources it delivers.
    pub fn split(&self) -> Split {
        self.run.settings.stream.split
    }

    /// A digest of the data and the settings that shape the stream. All ranks of one job have the same.
    pub fn stream_id(&self) -> String {
        state::stream_id(&self.run)
    }

    /// The checkpoint from which a resume would deliver `step` next.
    ///
    /// It fails if a data file was overwritten, so that a step before that one may have been delivered wrong.
    pub fn checkpoint(&self, step: u64) -> Result<Checkpoint> {
        self.run.check_can_be_next(step)?;
        state::checkpoint_before(&self.run, step)
    }

    /// What is doubtful about the data or the settings, oldest first. Most warnings come from opening it, but the list
    /// may grow during a run. Each is also a `tracing` event.
    pub fn warnings(&self) -> Vec<Warning> {
        self.warnings_after(0)
    }

    /// The warnings after the first `count`. If there are none, it costs next to nothing.
    #[doc(hidden)]
    pub fn warnings_after(&self, count: usize) -> Vec<Warning> {
        self.run.store.warnings.given(count)
    }

    /// Checks the files that have been read, and fails if one was overwritten before `step`.
    #[doc(hidden)]
    pub fn check_files_before(&self, step: u64) -> Result<()> {
        self.run.check_files_before(step).map_err(Doubt::into_error)
    }

    /// The first step that may be wrong, if a file was overwritten.
    #[doc(hidden)]
    pub fn first_doubtful_step(&self) -> Option<u64> {
        self.run.check_files_before(u64::MAX).err().map(|doubt| doubt.step)
    }

    /// The ids and targets at `position` of the run, whichever rank they go to, and even if they are skipped.
    pub fn sample(&self, position: u64) -> Result<(Array1<T>, Array1<T>)> {
        let timeline = &self.run.timeline;
        if position >= timeline.end_position() {
            let problem =
                format!("sample {position} is past the end: the stream has {}", timeline.end_position());
            return Err(Error::out_of_range(problem));
        }
        // A row does not depend on the batch size or on the weights to come, so only other changes put it out of reach.
        let step = timeline.locate(position).step;
        let has_other_bans =
            |source: &SampledSource| source.record.bans.0.last().is_some_and(|last| last.step > step);
        let (has_same_rows, sources) =
            (timeline.period_at(step).has_same_rows(timeline.current_period()), &self.run.sources);
        if !has_same_rows || sources.iter().any(has_other_bans) {
            self.run.check_can_be_next(step)?;
        }
        let mut ids = vec![T::default(); self.run.seq_len()];
        let mut targets = ids.clone();
        self.fill_positions(position..position + 1, &mut ids, &mut targets)?;
        Ok((ids.into(), targets.into()))
    }

    /// This rank's batch of `step`, with its extras, in new buffers.
    pub fn batch(&self, step: u64) -> Result<Batch<T>> {
        let positions = self.positions(step)?;
        let mut buffers = Buffers::new(&self.run.settings, Arc::default());
        self.with_filler(|filler| {
            filler.fill(&self.run, positions, None, &mut buffers)?;
            filler.finish(&self.run, &mut buffers);
            Ok(())
        })?;
        Ok(Batch::new(Lease::detached(buffers, step), Arc::clone(&self.run), self.ignore_index()))
    }

    /// Writes this rank's batch of `step` into the caller's own memory, which may be pinned. Each slice must
    /// hold `batch_size × seq_len` values.
    pub fn fill(&self, step: u64, ids: &mut [T], targets: &mut [T]) -> Result<()> {
        let (rows, seq_len) = self.shape();
        if ids.len() != rows * seq_len || targets.len() != rows * seq_len {
            let problem = format!(
                "a batch is {rows} × {seq_len}, but the slices hold {} and {} values; resize them",
                ids.len(),
                targets.len()
            );
            return Err(Error::setting("batch_size and seq_len", problem));
        }
        self.fill_positions(self.positions(step)?, ids, targets)
    }

    /// The last check of a resume, which has to wait until batches of `T` are really asked for. Every stream
    /// starts as `i64`, even if it is only opened to be [cast](Self::cast).
    pub(crate) fn check_element_type(&self) -> Result<()> {
        self.run.settings.stream.ignore_index.check::<T>()
    }

    fn positions(&self, step: u64) -> Result<Range<u64>> {
        self.run.check_exists(step)?;
        self.run.check_can_be_next(step)?;
        Ok(self.run.positions(step))
    }

    fn fill_positions(&self, positions: Range<u64>, ids: &mut [T], targets: &mut [T]) -> Result<()> {
        self.with_filler(|filler| {
            filler.fill_slices(&self.run, positions, None, ids, targets, &mut Extras::none())
        })
    }

    fn with_filler(&self, work: impl FnOnce(&mut Filler<T>) -> Result<()>) -> Result<()> {
        self.check_element_type()?;
        // We never wait for the lock. A forked child may have inherited it locked, and would wait for ever.
        let idle = self.idle_fillers.try_lock().and_then(|mut idle| idle.pop());
        let mut filler = idle.unwrap_or_else(|| Filler::new(self.rules, None));
        work(&mut filler)?;
        if let Some(mut idle) = self.idle_fillers.try_lock() {
            idle.push(filler);
        }
        self.run.check_files_if_due()
    }
}

impl<T: Element> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("shape", &self.shape())
            .field("steps", &self.steps())
            .finish_non_exhaustive()
    }
}
