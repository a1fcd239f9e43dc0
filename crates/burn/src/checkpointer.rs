//! Saves the loader with each of burn's checkpoints, and restores it with them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use burn::optim::lr_scheduler::LrSchedulerRecord;
use burn::train::checkpoint::{Checkpointer, CheckpointerError, FileCheckpointer};
use tokenfeed::{Checkpoint, Config, Result, Stream};

use crate::TokenLoader;
use crate::schedule::Schedule;

/// Takes the place of the scheduler's checkpointer in `with_custom_checkpointers`. It keeps the scheduler's record as
/// `with_default_checkpointers` does, and the loader's state beside it, as `loader-EPOCH.ckpt`.
///
/// After `.checkpoint(epoch)` the loader goes on just after that epoch, with any `batch_size`, `steps_per_epoch` and number
/// of devices.
pub struct LoaderCheckpointer {
    scheduler: FileCheckpointer,
    folder: PathBuf,
    /// It shares the progress of the loader that is trained on.
    loader: TokenLoader,
    config: Config,
    allows_change: bool,
    /// The first epoch that this process trains, as burn numbers it, and the step after it. burn saves on another thread
    /// while the next epoch runs, so the loader's own progress cannot tell where an epoch ended.
    first_epoch: Mutex<(usize, u64)>,
}

impl LoaderCheckpointer {
    /// `config` is the one that the training `loader` was opened with.
    pub fn new(folder: impl AsRef<Path>, loader: &TokenLoader, config: &Config) -> Self {
        let schedule = loader.schedule().clone();
        Self {
            scheduler: FileCheckpointer::new(&folder, "scheduler"),
            folder: folder.as_ref().into(),
            loader: loader.sharing_progress(&loader.device),
            config: config.clone(),
            allows_change: false,
            first_epoch: (1, schedule.epoch_at(loader.next_row() / schedule.batch_size()).end).into(),
        }
    }

    /// Lets the resume accept a change of course, as [`Stream::resume_with_change`] does.
    #[must_use]
    pub fn allow_change(self, allows_change: bool) -> Self {
        Self { allows_change, ..self }
    }

    /// The last epoch of which the folder has a whole checkpoint, if the other two checkpointers are `FileCheckpointer`s
    /// named `model` and `optim`. A crash can leave only some of an epoch's files.
    pub fn last_epoch(&self) -> io::Result<Option<usize>> {
        let names =
            self.folder.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let epochs = names
            .iter()
            .filter_map(|name| name.to_str()?.strip_prefix("loader-")?.strip_suffix(".ckpt")?.parse().ok());
        let has = |name: &str, epoch: usize| names.contains(&format!("{name}-{epoch}.bpk").into());
        Ok(epochs.filter(|&epoch| ["model", "optim", "scheduler"].iter().all(|name| has(name, epoch))).max())
    }

    fn path(&self, epoch: usize) -> PathBuf {
        self.folder.join(format!("loader-{epoch}.ckpt"))
    }

    fn save_loader(&self, epoch: usize) -> Result<()> {
        let schedule = self.loader.schedule().clone();
        let (first_epoch, its_end) = *self.first_epoch.lock().unwrap_or_else(PoisonError::into_inner);
        let step = its_end + epoch.saturating_sub(first_epoch) as u64 * schedule.steps_per_epoch;
        Ok(schedule.stream.checkpoint(step.min(schedule.end()))?.save(self.path(epoch))?)
    }

    fn restore_loader(&self, epoch: usize) -> Result<()> {
        let checkpoint = Checkpoint::load(self.path(epoch))?;
        let resume = if self.allows_change { Stream::resume_with_change } else { Stream::resume };
        let stream = resume(&self.config, &checkpoint)?.cast()?;
        let (mut schedule, origin) = (self.loader.schedule(), stream.start_step());
        *schedule = Schedule { stream, origin, ..schedule.clone() };
        self.loader.move_to(origin * schedule.batch_size());
        *self.first_epoch.lock().unwrap_or_else(PoisonError::into_inner) =
            (epoch + 1, origin + schedule.steps_per_epoch);
        Ok(())
    }
}

/// burn prints a failed restore with `Debug`, so this keeps the message as text.
fn failure(error: tokenfeed::Error) -> CheckpointerError {
    CheckpointerError::Unknown(error.to_string())
}

impl Checkpointer<LrSchedulerRecord> for LoaderCheckpointer {
    fn save(&self, epoch: usize, record: LrSchedulerRecord) -> Result<(), CheckpointerError> {
        self.save_loader(epoch).map_err(failure)?;
        self.scheduler.save(epoch, record)
    }

    fn delete(&self, epoch: usize) -> Result<(), CheckpointerError> {
        Checkpointer::<LrSchedulerRecord>::delete(&self.scheduler, epoch)?;
        match std::fs::remove_file(self.path(epoch)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(CheckpointerError::IOError(cause)),
            _ => Ok(()),
        }
    }

    fn restore(&self, epoch: usize) -> Result<LrSchedulerRecord, CheckpointerError> {
        self.restore_loader(epoch).map_err(failure)?;
        self.scheduler.restore(epoch)
    }
}
