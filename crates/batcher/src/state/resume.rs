//! Decides whether the current settings and data continue a checkpoint's run.
//!
//! A difference is one of three kinds. Some are free, such as the number of workers, and are not compared at
//! all. Some need `allow_change`: new weights, sources added or removed, and shards excluded. Any other
//! would silently make it a different run, and is refused.

use std::collections::BTreeSet;

use checkpoint::{Checkpoint, Cursor, Value};

use crate::error::{Error, Result};
use crate::run::{Origin, mixture_of};
use crate::settings::{ResolvedSettings, StreamSettings};
use crate::source::{SampledSource, SourceRecord, find_record, sizes};
use crate::state::named::NamedSettings;
use crate::state::snapshot::Snapshot;
use crate::state::{compare_data, compare_weights, validate, wire};
use crate::timeline::History;

/// A valid checkpoint that is being resumed.
pub(crate) struct Resume {
    saved: Snapshot,
    /// The checkpoint itself, if it has an older format.
    older: Option<Checkpoint>,
    allow_change: bool,
}

impl Resume {
    pub fn new(checkpoint: &Checkpoint, allow_change: bool) -> Result<Self> {
        let saved = wire::read(checkpoint)?;
        validate::validate(&saved)?;
        Ok(Self { saved, older: checkpoint.has_older_format().then(|| checkpoint.clone()), allow_change })
    }

    pub fn saved_settings(&self) -> &StreamSettings {
        &self.saved.settings
    }

    pub fn saved_sources(&self) -> &[SourceRecord] {
        &self.saved.sources
    }

    pub fn saved_history(&self) -> &History {
        &self.saved.history
    }

    /// See [`Run::older_checkpoint`](crate::run::Run::older_checkpoint). `history` is that of the resumed run.
    pub fn older_checkpoint(&self, history: &History) -> Option<Checkpoint> {
        self.older.clone().filter(|_| *history == self.saved.history)
    }

    /// Refuses a change to a setting of the whole run that shapes the stream.
    pub fn check_settings(&self, settings: &StreamSettings) -> Result<()> {
        refuse_changed_setting(
            &NamedSettings::of_run(&self.saved.settings),
            &NamedSettings::of_run(settings),
            "",
        )
    }

    /// Checks the open `sources` and their weights against the checkpoint, and completes `sources` with what
    /// only the checkpoint knows: the fingerprints of excluded shards, and the sources that were removed.
    ///
    /// `sources` must be sorted by name, and stays so.
    pub fn reconcile(&self, settings: &ResolvedSettings, sources: &mut Vec<SampledSource>) -> Result<()> {
        let is_open = |name: &str| sources.binary_search_by(|source| source.name().cmp(name)).is_ok();
        let removed: Vec<_> = self.saved.sources.iter().filter(|saved| !is_open(&saved.name)).collect();
        for source in sources.iter_mut() {
            match find_record(&self.saved.sources, source.name()) {
                Some(saved) => {
                    compare_data::restore_excluded_fingerprints(saved, source);
                    check_source_settings(saved, &source.record)?;
                    compare_data::check_same_data(saved, &source.record)?;
                }
                None => compare_data::check_not_renamed(&source.record, &removed)?,
            }
        }
        self.permit(compare_data::changed_sources(self.saved.history.current_period(), sources, &removed))?;

        sources.extend(removed.iter().map(|saved| SampledSource::removed(saved, &settings.stream)));
        sources.sort_by(|a, b| a.name().cmp(b.name()));
        self.check_positions(sources)?;

        let sizes = sizes(sources.iter().map(|source| &source.record));
        self.permit(compare_weights::changed_weights(&self.saved, &settings.schedule, sizes)?)
    }

    /// Lets `changes` through only with `allow_change`. Each is a clause that describes one change.
    fn permit(&self, changes: Vec<String>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let changes = changes.join(", and ");
        if !self.allow_change {
            return Err(Error::resume(format!(
                "{changes}; undo that, or resume once with allow_change (--allow-change)"
            )));
        }
        tracing::info!("from step {} on, the run changes: {changes}", self.saved.history.step);
        Ok(())
    }

    /// Computes again where each source and each worker stood, and compares that with what was saved. This
    /// catches any change to the stream that the comparisons of settings and data have missed.
    fn check_positions(&self, sources: &[SampledSource]) -> Result<()> {
        let Snapshot { settings, history, .. } = &self.saved;
        let drifted = |what: String| {
            Err(Error::resume(format!(
                "the stream has drifted: {what}; resume with the data and the tokenfeed that saved it"
            )))
        };
        let mixture = mixture_of(sources, &history.mixes, settings.seed);
        for (source, now) in sources.iter().zip(mixture.counts(history.position)) {
            let index = self.saved.sources.binary_search_by(|saved| saved.name.as_str().cmp(source.name()));
            let was = index.map_or(0, |index| self.saved.source_positions[index]);
            if was != now {
                return drifted(format!(
                    "source {:?} was at its position {was} and would be at {now}",
                    source.name()
                ));
            }
        }
        for (worker, cursor) in self.saved.cursors.iter().enumerate() {
            if !self.is_same_sample(cursor, Origin::at(cursor.position, sources, &mixture))? {
                let Cursor { position, source, epoch, shard, offset, .. } = cursor;
                return drifted(format!(
                    "worker {worker} stood at offset {offset} of {shard} in epoch {epoch} of source {source:?}, \
                     which is no longer at position {position}"
                ));
            }
        }
        Ok(())
    }

    fn is_same_sample(&self, cursor: &Cursor, Origin { source, epoch, sample }: Origin<'_>) -> Result<bool> {
        let (number, offset) = source.locate_sample(sample)?;
        // The file may have been renamed since, or cut to its range. So translate to its old name and
        // offsets.
        let saved_source = find_record(&self.saved.sources, source.name());
        let Some(saved_shard) = saved_source.and_then(|saved| saved.shards.get(number)) else {
            return Ok(false);
        };
        let saved_offset =
            offset.map(|offset| offset - source.record.shards[number].offset + saved_shard.offset);
        Ok(source.name() == cursor.source
            && epoch == cursor.epoch
            && saved_shard.name == cursor.shard
            && saved_offset.is_none_or(|offset| offset == cursor.offset))
    }
}

fn check_source_settings(was: &SourceRecord, now: &SourceRecord) -> Result<()> {
    let mut settings = now.settings;
    if was.reads_mask == now.reads_mask {
        // An optional mask may count as none, and no longer be optional once converted. The shards' hashes decide.
        settings.has_mask = was.settings.has_mask;
    }
    refuse_changed_setting(
        &NamedSettings::of_source(&was.settings),
        &NamedSettings::of_source(&settings),
        &format!(" of source {:?}", was.name),
    )
}

/// Refuses the first setting that differs. In the message, `whose` follows the setting's name.
fn refuse_changed_setting(saved: &NamedSettings, now: &NamedSettings, whose: &str) -> Result<()> {
    let names: BTreeSet<&str> = saved.0.keys().chain(now.0.keys()).map(String::as_str).collect();
    // A new order or layout brings other settings with it. It is the real change, so it is looked at first.
    for name in ["order", "layout"].into_iter().chain(names) {
        let (was, is) = (saved.0.get(name), now.0.get(name));
        // Converting the data may replace end tokens by an index of documents, or the reverse.
        let is_conversion = name == "eos_id" && (was.is_none() || is.is_none());
        if was != is && !is_conversion {
            let show = |value: Option<&Value>| value.map_or("unset".to_owned(), Value::to_string);
            return Err(Error::resume(format!(
                "{name}{whose} was {} and is now {}, which would change the stream; set it back, or start a new run",
                show(was),
                show(is)
            )));
        }
    }
    Ok(())
}
