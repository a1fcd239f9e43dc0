//! The content of a checkpoint, in this crate's own types.

use checkpoint::Cursor;

use crate::mixture::Stage;
use crate::run::{Origin, Run};
use crate::settings::StreamSettings;
use crate::settings::limits::MAX_LOOKUP;
use crate::source::SourceRecord;
use crate::timeline::History;

#[derive(Debug)]
pub(super) struct Snapshot {
    pub settings: StreamSettings,
    /// The weights and phases as the config gave them.
    pub schedule: Vec<Stage>,
    /// In order of name, including the removed ones.
    pub sources: Vec<SourceRecord>,
    pub history: History,
    /// The next position.
    ///
    /// This and the fields below follow from the fields above. A resume computes them again, and so proves that it
    /// has rebuilt the same stream.
    pub position: u64,
    /// How many whole samples each of `sources` has given, and how many slots of the next.
    pub source_positions: Vec<(u64, usize)>,
    /// The next sample of each worker of the rank that saved.
    pub cursors: Vec<Cursor>,
}

impl Snapshot {
    /// The state of `run` with `step` as the next step to deliver.
    pub fn before(run: &Run, step: u64) -> Self {
        let (row, position) = (run.timeline.counters(step).row, run.timeline.position_before(step));
        let workers = run.settings.workers.max(1) as u64;
        let period = run.timeline.current_period();
        // A checkpoint can do without the cursors that lie in a damaged part of an index.
        let cursors = (0..workers).map_while(|worker| {
            let steps_until_its_turn = (worker + workers - step % workers) % workers;
            let step_start = run.timeline.skips.position_of(row + steps_until_its_turn * period.step_size());
            cursor_at(run, step_start + run.settings.rank as u64 * period.batch_size)
        });
        Self {
            settings: run.settings.stream,
            schedule: run.stages.clone(),
            sources: run.sources.iter().map(|source| source.record.clone()).collect(),
            history: run.timeline.history_before(step, &run.history),
            position,
            source_positions: (run.sources.iter().enumerate())
                .map(|(number, source)| source.record.locate_slot(run.mixture.slots_before(number, position)))
                .collect(),
            cursors: cursors.collect(),
        }
    }
}

fn cursor_at(run: &Run, position: u64) -> Option<Cursor> {
    let Origin { source, epoch, sample, slot } = (position <= MAX_LOOKUP).then(|| run.origin(position))?;
    let (shard, offset) = source.locate_sample(sample, slot).ok()?;
    let mut cursor = Cursor::default();
    cursor.position = position;
    cursor.source = source.name().to_owned();
    cursor.epoch = epoch;
    cursor.shard = source.record.shards[shard].name.clone();
    cursor.offset = offset.unwrap_or(0);
    Some(cursor)
}
