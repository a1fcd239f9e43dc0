//! Waits for the disk on a thread of its own, so that tokenizing never does.

use std::fs::File;
use std::path::PathBuf;

use crossbeam_channel::Receiver;

use crate::error::{Result, Writing};
use crate::staging::{FinishedShard, Journal};

/// Tasks run in order, so a shard is on the disk before the journal says that it is.
pub(crate) enum Task {
    Sync(File, PathBuf),
    Journal(Box<FinishedShard>),
}

pub(crate) fn run_syncer(tasks: Receiver<Task>, journal: &mut Journal) -> Result<()> {
    tasks.into_iter().try_for_each(|task| match task {
        Task::Sync(file, path) => file.sync_data().writing(&path),
        Task::Journal(record) => journal.add(*record),
    })
}
