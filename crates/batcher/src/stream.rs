//! The stream as a pure function, with random access and no threads.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use checkpoint::Checkpoint;
use ndarray::Array1;
use parking_lot::Mutex;

use crate::fill::{Buffers, Filler, Rules};
use crate::pool::Lease;
use crate::resume::Resume;
use crate::run::Run;
use crate::{Batch, Element, Error, Result, Settings};

/// Any step or sample of a run, computed on the calling thread. Clones are cheap and share the open data.
#[derive(Clone)]
pub struct Stream<T: Element = i64> {
    pub(crate) run: Arc<Run>,
    pub(crate) rules: Rules<T>,
    /// Fillers between calls, so that an epoch's keys and tables are not derived for every sample.
    idle: Arc<Mutex<Vec<Filler<T>>>>,
}

impl Stream {
    /// Opens the data of a new run.
    pub fn open(settings: &impl AsRef<Settings>) -> Result<Self> {
        Self::of(Arc::new(Run::open(settings.as_ref(), None)?))
    }

    /// Continues the run of `checkpoint`. Refuses settings or data that would change its stream.
    pub fn resume(settings: &impl AsRef<Settings>, checkpoint: &Checkpoint) -> Result<Self> {
        Self::of(Arc::new(Run::open(
            settings.as_ref(),
            Some(Resume { saved: checkpoint.state(), allow_change: false }),
        )?))
    }

    /// Like [`resume`](Self::resume) with `allow_change`: it also accepts new weights, sources added or
    /// removed, and shards excluded. Later checkpoints remember the change, and resume without it.
    #[doc(alias = "allow_change")]
    pub fn resume_with_change(settings: &impl AsRef<Settings>, checkpoint: &Checkpoint) -> Result<Self> {
        Self::of(Arc::new(Run::open(
            settings.as_ref(),
            Some(Resume { saved: checkpoint.state(), allow_change: true }),
        )?))
    }
}

impl<T: Element> Stream<T> {
    fn of(run: Arc<Run>) -> Result<Self> {
        Ok(Self { rules: Rules::new(&run.settings)?, run, idle: Arc::default() })
    }

    /// The same stream with another element type. Fails if `pad_id` or `ignore_index` does not fit it.
    pub fn cast<U: Element>(&self) -> Result<Stream<U>> {
        Stream::of(Arc::clone(&self.run))
    }

    /// `(batch_size, seq_len)`.
    pub fn shape(&self) -> (usize, usize) {
        (self.run.settings.batch_size(), self.run.seq_len)
    }

    /// The target that does not count.
    pub fn ignore_index(&self) -> T {
        self.rules.ignore
    }

    /// The steps of the whole run, those before a resume included; `None` if it is endless.
    pub fn steps(&self) -> Option<u64> {
        (!self.run.pace.is_endless).then_some(self.run.pace.steps)
    }

    /// The samples that the whole run delivers, over all ranks; `None` if it is endless.
    pub fn samples(&self) -> Option<u64> {
        (!self.run.pace.is_endless).then_some(self.run.pace.end)
    }

    /// The samples in one epoch of every source together.
    pub fn epoch_samples(&self) -> u64 {
        crate::run::sizes(self.run.tracks.iter().map(|track| &track.state)).values().sum()
    }

    /// The step that it was opened or resumed at.
    pub fn start_step(&self) -> u64 {
        self.run.start
    }

    /// A digest of the data and the settings that shape the stream. Ranks of one job have the same.
    pub fn stream_id(&self) -> String {
        self.run.stream_id()
    }

    /// The state with `step` the next to deliver.
    pub fn checkpoint(&self, step: u64) -> Result<Checkpoint> {
        self.run.check_next(step)?;
        Ok(self.run.checkpoint(step))
    }

    /// The ids and targets at `position` of the run, whichever rank that falls to.
    pub fn sample(&self, position: u64) -> Result<(Array1<T>, Array1<T>)> {
        let pace = &self.run.pace;
        if position >= pace.end {
            return Err(Error::out_of_range(format!(
                "sample {position} is past the end: the stream has {}",
                pace.end
            )));
        }
        let step = pace.locate(position).0;
        if pace.at(step).0.sources != pace.now().sources {
            self.run.check_next(step)?;
        }
        let (mut ids, mut targets) =
            (vec![T::default(); self.run.seq_len], vec![T::default(); self.run.seq_len]);
        self.fill_positions(position..position + 1, &mut ids, &mut targets)?;
        Ok((ids.into(), targets.into()))
    }

    /// This rank's batch of `step`, with its extras, in new buffers.
    pub fn batch(&self, step: u64) -> Result<Batch<T>> {
        let positions = self.positions(step)?;
        let mut buffers = Buffers::new(&self.run, self.shape().0, Arc::default());
        self.with_filler(|filler| {
            filler.fill(&self.run, positions, None, &mut buffers)?;
            filler.finish(&self.run, &mut buffers);
            Ok(())
        })?;
        Ok(Batch {
            buffers: Lease::detached(buffers, step),
            run: Arc::clone(&self.run),
            ignore: self.rules.ignore,
        })
    }

    /// Writes this rank's batch of `step` into the caller's own memory, pinned or not. Each slice holds
    /// `batch_size × seq_len` values.
    pub fn fill(&self, step: u64, ids: &mut [T], targets: &mut [T]) -> Result<()> {
        let (rows, seq_len) = self.shape();
        if ids.len() != rows * seq_len || targets.len() != rows * seq_len {
            let (ids, targets) = (ids.len(), targets.len());
            let problem = format!(
                "a batch is {rows} × {seq_len}, but the slices hold {ids} and {targets} values; resize them"
            );
            return Err(Error::setting("batch_size and seq_len", problem));
        }
        self.fill_positions(self.positions(step)?, ids, targets)
    }

    fn positions(&self, step: u64) -> Result<Range<u64>> {
        if step >= self.run.pace.steps {
            return Err(self.run.past_end(step));
        }
        self.run.check_next(step)?;
        Ok(self.run.rows(step))
    }

    fn fill_positions(&self, positions: Range<u64>, ids: &mut [T], targets: &mut [T]) -> Result<()> {
        self.with_filler(|filler| {
            filler.fill_slices(&self.run, positions, None, ids, targets, &mut Default::default())
        })
    }

    fn with_filler(&self, work: impl FnOnce(&mut Filler<T>) -> Result<()>) -> Result<()> {
        // Never waiting for the lock keeps a forked child, which may have inherited it locked, working.
        let idle = self.idle.try_lock().and_then(|mut idle| idle.pop());
        let mut filler = idle.unwrap_or_else(|| Filler::new(self.rules, None));
        work(&mut filler)?;
        if let Some(mut idle) = self.idle.try_lock() {
            idle.push(filler);
        }
        Ok(())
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
