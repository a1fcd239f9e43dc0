//! Decides whether the current settings and data continue a checkpoint's run.
//!
//! A difference is one of three kinds. Some are free, such as the number of workers, and are not compared at
//! all. Some need `allow_change`, such as new weights or a new `seq_len`. Any other would silently make it a
//! different run, and is refused.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;

use checkpoint::{Checkpoint, Cursor, Value};

use crate::error::{Error, Result};
use crate::mixture::Stage;
use crate::run::{Origin, mixture_of};
use crate::settings::{LayoutSettings, ResolvedSettings, SavedSettings, Split, StreamSettings};
use crate::source::{Past, SampledSource, SourceRecord, find_record, sizes};
use crate::state::named::NamedSettings;
use crate::state::snapshot::Snapshot;
use crate::state::{compare_data, compare_progress, compare_weights, validate};
use crate::timeline::{History, Period, Timeline};

/// A valid checkpoint that is being resumed.
pub(crate) struct Resume {
    saved: Snapshot,
    /// Up to where the checkpoint stands.
    timeline: Timeline,
    /// The checkpoint itself, if it has an older format.
    older: Option<Checkpoint>,
    allow_change: bool,
    /// A clause for each change that `allow_change` has let through so far.
    changes: RefCell<Vec<String>>,
}

impl Resume {
    pub fn new(checkpoint: &Checkpoint, allow_change: bool) -> Result<Self> {
        let (saved, timeline) = validate::read_valid(checkpoint)?;
        let older = checkpoint.has_older_format().then(|| checkpoint.clone());
        Ok(Self { saved, timeline, older, allow_change, changes: RefCell::default() })
    }

    pub fn saved_settings(&self) -> SavedSettings<'_> {
        let sample_lens =
            self.saved.sources.iter().map(|source| (source.name.as_str(), source.settings.sample_len));
        SavedSettings { stream: &self.saved.settings, sample_lens: sample_lens.collect() }
    }

    pub fn saved_sources(&self) -> &[SourceRecord] {
        &self.saved.sources
    }

    pub fn past_of(&self, source: &str) -> Past<'_> {
        let History { now, periods, .. } = &self.saved.history;
        Past {
            step: now.step,
            saved: find_record(&self.saved.sources, source),
            has_masked_across_documents: periods.iter().any(|period| period.mask_across_documents),
        }
    }

    /// See [`Run::older_checkpoint`](crate::run::Run::older_checkpoint). `history` is that of the resumed run.
    pub fn older_checkpoint(&self, history: &History) -> Option<Checkpoint> {
        self.older.clone().filter(|_| *history == self.saved.history && self.changes.borrow().is_empty())
    }

    /// Checks all that can be checked before the sources are cut into samples.
    pub fn check_settings(&self, settings: &ResolvedSettings) -> Result<()> {
        let (was, now) = (&self.saved.settings, &settings.stream);
        let StreamSettings { seq_len, mask_across_documents, .. } = *was;
        let unchangeable = StreamSettings { seq_len, mask_across_documents, ..*now };
        refuse_changed_setting(&NamedSettings::of_run(was), &NamedSettings::of_run(&unchangeable), "")?;
        for source in &self.saved.sources {
            let was = source.settings.sample_len;
            if let Some(is) = settings.sample_lens.get(&source.name).filter(|&&is| is != was) {
                let key = if now.split == Split::Train { "sample_len" } else { "seq_len" };
                return Err(changed_setting(&format!("{key} of source {:?}", source.name), was, is));
            }
        }
        compare_progress::check_update(&self.saved.history, settings)?;

        let mut changes = Vec::new();
        if now.seq_len != seq_len {
            changes.push(format!("seq_len was {seq_len} and is now {}", now.seq_len));
        }
        if now.mask_across_documents != mask_across_documents {
            changes.push(format!(
                "mask_across_documents was {mask_across_documents} and is now {}",
                !mask_across_documents
            ));
        }
        self.permit(changes)
    }

    /// Checks the open `sources` against the checkpoint, and completes them with what only the checkpoint knows: the
    /// fingerprints of excluded shards, and the sources that were removed. `sources` must be sorted by name, and stays so.
    ///
    /// It returns the history so far, which goes on with `period`.
    pub fn reconcile(
        &self,
        settings: &ResolvedSettings,
        period: Period,
        sources: &mut Vec<SampledSource>,
    ) -> Result<History> {
        let saved_period = self.saved.history.current_period();
        let is_open = |name: &str| sources.binary_search_by(|source| source.name().cmp(name)).is_ok();
        let removed: Vec<_> = self.saved.sources.iter().filter(|saved| !is_open(&saved.name)).collect();
        for source in sources.iter_mut() {
            match find_record(&self.saved.sources, source.name()) {
                Some(saved) => {
                    compare_data::restore_excluded_fingerprints(saved, source);
                    let has_same_masking = !saved.is_removed
                        && saved_period.mask_across_documents == period.mask_across_documents;
                    check_source_settings(saved, &source.record, has_same_masking)?;
                    compare_data::check_same_data(saved, &source.record)?;
                    self.permit(compare_data::changed_bans(saved, &source.record)?)?;
                }
                None => compare_data::check_not_renamed(&source.record, &removed)?,
            }
        }
        self.permit(compare_data::changed_sources(saved_period, sources, &removed))?;

        sources.extend(removed.iter().map(|saved| SampledSource::removed(saved, &settings.stream)));
        sources.sort_by(|a, b| a.name().cmp(b.name()));
        self.check_positions(sources)?;

        let mut history = self.saved.history.clone();
        if self.older.is_some() && settings.is_global_batch_size_given {
            history.assume_global_batch_size(settings.global_batch_size);
        }
        compare_progress::check_skips(&history, &settings.skips)?;
        history.forget_the_future(self.saved.position);
        self.permit(compare_progress::changed_max_epochs(
            &self.saved,
            sources,
            period.seq_len,
            &mut history.pauses,
        ))?;
        history.continue_with(Period { start: history.now, ..period });
        Ok(history)
    }

    /// Checks the weights and phases of the current config. `timeline` is that of the resumed run.
    pub fn check_stages(
        &self,
        stages: &[Stage],
        sources: &[SampledSource],
        timeline: &Timeline,
    ) -> Result<()> {
        let sizes = sizes(sources.iter().map(|source| &source.record));
        self.permit(compare_weights::changed_weights(&self.saved, stages, sizes)?)?;
        self.permit(compare_weights::changed_ramp(&self.saved, stages, timeline)?)
    }

    /// Logs what has changed, and records in `history` that something has. It comes after all checks.
    pub fn note_changes(&self, history: &mut History, settings: &ResolvedSettings) {
        let (changes, step, seq_len) = (self.changes.borrow(), history.now.step, settings.stream.seq_len);
        if changes.is_empty() {
            return;
        }
        history.last_change = self.saved.position;
        tracing::info!("from step {step} on, the run changes: {}", changes.join(", and "));
        let joined = settings.sample_lens.iter().filter(|&(_, &len)| len < seq_len);
        let joined: Vec<_> = joined.map(|(name, len)| format!("{name:?} (sample_len {len})")).collect();
        if !joined.is_empty() && seq_len != self.saved.settings.seq_len {
            tracing::info!(
                "rows of {seq_len} are joined from shorter samples in the sources {}",
                joined.join(", ")
            );
        }
    }

    /// Lets `changes` through only with `allow_change`. Each is a clause that describes one change.
    fn permit(&self, mut changes: Vec<String>) -> Result<()> {
        let fix = match self.saved.settings.split {
            Split::Train if self.allow_change => None,
            Split::Train => Some("resume once with allow_change (--allow-change)"),
            Split::Validation => Some("start the validation anew"),
        };
        if let Some(fix) = fix.filter(|_| !changes.is_empty()) {
            return Err(Error::resume(format!("{}; undo that, or {fix}", changes.join(", and "))));
        }
        self.changes.borrow_mut().append(&mut changes);
        Ok(())
    }

    /// Computes again where each source and each worker stood, and compares that with what was saved. This
    /// catches any change to the stream that the comparisons of settings and data have missed.
    fn check_positions(&self, sources: &[SampledSource]) -> Result<()> {
        let Snapshot { settings, history, position, .. } = &self.saved;
        let drifted = |what: String| {
            Err(Error::resume(format!(
                "the stream has drifted: {what}; resume with the data and the tokenfeed that saved it"
            )))
        };
        let mixture = mixture_of(sources, history, &self.timeline, settings.seed);
        for (number, source) in sources.iter().enumerate() {
            let now = source.record.locate_slot(mixture.slots_before(number, *position));
            let index = self.saved.sources.binary_search_by(|saved| saved.name.as_str().cmp(source.name()));
            let was = index.map_or((0, 0), |index| self.saved.source_positions[index]);
            if was != now {
                return drifted(format!(
                    "source {:?} had given {} samples and {} slots, and would have given {} and {}",
                    source.name(),
                    was.0,
                    was.1,
                    now.0,
                    now.1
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

    fn is_same_sample(
        &self,
        cursor: &Cursor,
        Origin { source, epoch, sample, slot }: Origin<'_>,
    ) -> Result<bool> {
        let (number, offset) = source.locate_sample(sample, slot)?;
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

/// `has_same_masking` says that `mask_across_documents` is as it was when `was` was recorded.
fn check_source_settings(was: &SourceRecord, now: &SourceRecord, has_same_masking: bool) -> Result<()> {
    let mut settings = now.settings;
    let is_strided = matches!(settings.layout, LayoutSettings::Packed { .. } | LayoutSettings::Rows { .. });
    if is_strided && !has_same_masking && (was.settings.bos_id.is_none() || settings.bos_id.is_none()) {
        // These layouts record it only while they mask across documents.
        settings.bos_id = was.settings.bos_id;
    }
    if was.reads_mask == now.reads_mask {
        // An optional mask may count as none, and no longer be optional once converted. The shards' hashes decide.
        settings.has_mask = was.settings.has_mask;
    }
    refuse_changed_setting(
        &NamedSettings::of_source(&was.settings, settings.sample_len),
        &NamedSettings::of_source(&settings, settings.sample_len),
        &format!(" of source {:?}", was.name),
    )
}

/// Refuses the first setting that differs. In the message, `whose` follows the setting's name.
fn refuse_changed_setting(saved: &NamedSettings, now: &NamedSettings, whose: &str) -> Result<()> {
    let names: BTreeSet<&str> = saved.0.keys().chain(now.0.keys()).map(String::as_str).collect();
    // A new split, order or layout brings other settings with it. It is the real change, so it is looked at first.
    for name in ["split", "order", "layout"].into_iter().chain(names) {
        let (was, is) = (saved.0.get(name), now.0.get(name));
        // Converting the data may replace end tokens by an index of documents, or the reverse.
        let is_conversion = name == "eos_id" && (was.is_none() || is.is_none());
        if was != is && !is_conversion {
            let show = |value: Option<&Value>| value.map_or("unset".to_owned(), Value::to_string);
            return Err(changed_setting(&format!("{name}{whose}"), show(was), show(is)));
        }
    }
    Ok(())
}

fn changed_setting(setting: &str, was: impl Display, is: impl Display) -> Error {
    Error::resume(format!(
        "{setting} was {was} and is now {is}, which would change the stream; set it back, or start a new run"
    ))
}
