//! The iterator that one `iter()` returns. It delivers a loader's remaining rows of one of burn's epochs.

use std::ops::Range;

use burn::data::dataloader::{DataLoaderIterator, Progress};
use burn::data::dataset::DatasetError;
use tokenfeed::{Batch, Error, Loader, Result};

use crate::batch::{HostRows, Place};
use crate::schedule::Schedule;
use crate::share::Share;
use crate::{TokenBatch, TokenLoader};

pub(crate) struct Epoch<'a> {
    owner: &'a TokenLoader,
    schedule: Schedule,
    share: Share,
    /// The epoch's steps, even those past the stream's end.
    steps: Range<u64>,
    /// How many of the share's rows have been delivered, including any from before this `iter()`.
    done: u64,
    total: u64,
    /// Whether the stream had ended before this `iter()`.
    is_past_the_end: bool,
    has_ended: bool,
    /// Started by the first batch.
    workers: Option<Loader<i32>>,
    /// The batches of one update, and how many targets count in them. The other devices' batches are there only to be
    /// counted, which costs far less than training on one.
    update: (Vec<Batch<i32>>, usize),
}

impl<'a> Epoch<'a> {
    pub fn new(owner: &'a TokenLoader) -> Self {
        let (schedule, share, next_row) = (owner.schedule().clone(), owner.share(), owner.next_row());
        let batch_size = schedule.batch_size();
        let steps = schedule.epoch_at(next_row / batch_size);
        let total = share
            .count_among(schedule.end().min(steps.end).saturating_sub(steps.start) * batch_size, batch_size);
        Self {
            done: share.count_among(next_row - steps.start * batch_size, batch_size).min(total),
            total,
            is_past_the_end: next_row / batch_size >= schedule.end(),
            has_ended: false,
            workers: None,
            update: Default::default(),
            owner,
            schedule,
            share,
            steps,
        }
    }

    /// How many steps make one step of the optimizer. It takes a batch from each device at the least.
    fn steps_per_update(&self) -> Result<u64> {
        let (steps, devices) = (self.schedule.stream.steps_per_update(), self.share.devices);
        match steps {
            _ if self.owner.is_evaluation() || !self.share.has_whole_steps() => Ok(1),
            1 => Ok(devices),
            _ if steps.is_multiple_of(devices) => Ok(steps),
            _ => Err(Error::Setting {
                setting: "global_batch_size".into(),
                problem: format!(
                    "makes an update of {steps} steps, which {devices} devices cannot share evenly; set it to batch_size × \
                     devices × grads_accumulation"
                ),
            }),
        }
    }

    /// The batch of `step`. It loads the rest of that step's update too.
    fn load(&mut self, step: u64) -> Result<&Batch<i32>> {
        let len = self.steps_per_update()?;
        let first = step - (step - self.steps.start) % len;
        if self.update.0.first().map(Batch::step) != Some(first) {
            let workers = match &mut self.workers {
                Some(workers) => workers,
                absent => absent.insert(self.owner.start_workers(self.schedule.stream.clone())?),
            };
            // Passing over a few steps is quicker than starting the workers anew.
            match first.checked_sub(workers.step()).filter(|&gap| gap < self.share.devices) {
                Some(gap) => workers.by_ref().take(gap as usize).try_for_each(|batch| batch.map(drop))?,
                None => workers.seek(first)?,
            }
            self.update.0.clear();
            let batches: Vec<_> =
                workers.take(len.min(self.steps.end - first) as usize).collect::<Result<_>>()?;
            let target_count = batches.iter().map(Batch::target_count).sum();
            self.update = (batches, target_count);
        }
        Ok(&self.update.0[(step - first) as usize])
    }

    /// Where the share's row `number` lies in the run.
    fn row_of_run(&self, number: u64) -> u64 {
        let batch_size = self.schedule.batch_size();
        self.steps.start * batch_size + self.share.row_in_epoch(number, batch_size)
    }

    fn next_batch(&mut self) -> Result<TokenBatch> {
        let batch_size = self.schedule.batch_size();
        let (mut rows, mut next, end) =
            (HostRows::default(), self.done, self.total.min(self.done + batch_size));
        let step = self.row_of_run(next) / batch_size;
        // A range of rows may take a batch from two steps.
        while next < end {
            let row = self.row_of_run(next);
            let in_step = row % batch_size..batch_size.min(row % batch_size + end - next);
            next += in_step.end - in_step.start;
            rows.extend(self.load(row / batch_size)?, in_step.start as usize..in_step.end as usize);
        }
        self.done = end;
        self.owner.move_to(if end == self.total {
            self.steps.end * batch_size
        } else {
            self.row_of_run(end)
        });

        let (update, target_count) = &self.update;
        let place = Place {
            step,
            has_checkpoint: self.share == Share::WHOLE,
            update_target_count: self.share.has_whole_steps().then_some(*target_count),
            ends_update: update.last().is_none_or(|last| last.step() < step + self.share.devices)
                || !self.share.has_whole_steps(),
        };
        Ok(rows.upload(&self.schedule.stream, place, &self.owner.device))
    }
}

impl Iterator for Epoch<'_> {
    type Item = Result<TokenBatch, DatasetError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = if self.has_ended {
            return None;
        } else if self.is_past_the_end {
            let problem = format!(
                "the stream ended after {} steps; train for fewer epochs, or raise the config's epochs or max_tokens",
                self.schedule.end()
            );
            Err(Error::OutOfRange { problem })
        } else if self.done == self.total {
            // If this share had nothing left in the epoch, no batch has moved it on.
            self.owner.move_to(self.steps.end * self.schedule.batch_size());
            self.has_ended = true;
            return None;
        } else {
            self.next_batch()
        };
        self.has_ended = batch.is_err() || self.done == self.total;
        Some(batch.map_err(DatasetError::new))
    }
}

impl DataLoaderIterator<TokenBatch> for Epoch<'_> {
    fn progress(&self) -> Progress {
        Progress::new(self.done as usize, self.total as usize, Some("samples".into()))
    }
}
