//! Continues a run from a checkpoint, and refuses whatever would silently make it another run.

mod data;
mod schedule;
mod validate;

use std::collections::BTreeSet;

use checkpoint::state::{Change, Mix, Stage, State, Value, Values};
pub(crate) use validate::validate;

use crate::order::Scheme;
use crate::pace::{Pace, first, is_same_cut, step_size};
use crate::run::{self, Course, Origin};
use crate::track::Track;
use crate::{Error, Result, Settings};

#[derive(Clone, Copy)]
pub(crate) struct Resume<'a> {
    pub saved: &'a State,
    pub allow_change: bool,
}

impl Resume<'_> {
    /// Checks the opened `tracks` against the checkpoint, adds those of removed sources, and joins the
    /// saved history to `settings`.
    pub fn course(
        self,
        settings: &Settings,
        seq_len: usize,
        scheme: Scheme,
        schedule: &[Stage],
        tracks: &mut Vec<Track>,
    ) -> Result<Course> {
        let saved = self.saved;
        self.check_sources(tracks)?;
        let is_open = |name: &String| tracks.binary_search_by(|track| track.state.name.cmp(name)).is_ok();
        let removed: Vec<_> = saved.sources.iter().filter(|source| !is_open(&source.name)).collect();
        tracks.extend(removed.into_iter().map(|source| Track::removed(source, settings, seq_len, scheme)));
        tracks.sort_by(|a, b| a.state.name.cmp(&b.state.name));
        check_cursors(saved, settings.seed, tracks)?;

        let mixes = self.mixes(schedule, tracks)?;
        let mut history = saved.history.clone();
        let now = run::change(settings, tracks, saved.step, saved.position);
        let last = &history[history.len() - 1];
        if !is_same_cut(last, &now) || !follows(last, &now) {
            history.retain(|change| change.step < saved.step);
            history.push(now);
        }
        Ok(Course { step: saved.step, position: saved.position, mixes, history })
    }

    /// Lets `change` through only with `allow_change`.
    fn permit(self, change: String) -> Result<()> {
        if !self.allow_change {
            return Err(Error::resume(format!(
                "{change}; undo that, or resume once with allow_change (--allow-change)"
            )));
        }
        tracing::info!(step = self.saved.step, "changing course: {change}");
        Ok(())
    }
}

/// Whether whole steps lead from `earlier` to `later`. They do not after a padded last step.
fn follows(earlier: &Change, later: &Change) -> bool {
    u128::from(later.position - earlier.position)
        == u128::from(later.step - earlier.step) * u128::from(step_size(earlier))
}

/// The first step from which today's settings, which ask for the mixes `wanted`, give what was delivered.
pub(crate) fn earliest(pace: &Pace, mixes: &[Mix], wanted: &[Mix]) -> u64 {
    let breaks = |pair: &&[Change]| {
        step_size(&pair[0]) != step_size(&pair[1])
            || pair[0].sources != pair[1].sources
            || !follows(&pair[0], &pair[1])
    };
    let last_break = pace.history.windows(2).rfind(breaks).map_or(0, |pair| pair[1].step);
    let reweighted = mixes.iter().rfind(|mix| !wanted.contains(mix)).map_or(0, |mix| mix.position);
    first(last_break..pace.steps, |step| pace.position(step) >= reweighted)
}

/// Refuses the first setting that differs, of the run or of `source`.
pub(crate) fn check_settings(source: Option<&str>, saved: &Values, now: &Values) -> Result<()> {
    // A new order or layout brings other settings with it, and is the one to name.
    let names: BTreeSet<&str> = saved.keys().chain(now.keys()).map(String::as_str).collect();
    for name in ["order", "layout"].into_iter().chain(names) {
        let (was, is) = (saved.get(name), now.get(name));
        // Converting data may replace end tokens by an index, or the reverse.
        if was == is || (name == "eos_id" && (was.is_none() || is.is_none())) {
            continue;
        }
        let show = |value: Option<&Value>| value.map_or("unset".to_owned(), Value::to_string);
        let of = source.map(|source| format!(" of source {source:?}")).unwrap_or_default();
        return Err(Error::resume(format!(
            "{name}{of} was {} and is now {}, which would change the stream; set it back, or start a new run",
            show(was),
            show(is)
        )));
    }
    Ok(())
}

/// Computes again what the saved run found at its cursors.
fn check_cursors(saved: &State, seed: u64, tracks: &[Track]) -> Result<()> {
    let drift = |what: String| {
        Err(Error::resume(format!(
            "the stream has drifted: {what}; resume with the data and the tokenfeed that saved it"
        )))
    };
    let find = |name: &String| {
        saved.sources.binary_search_by(|source| source.name.cmp(name)).map(|i| &saved.sources[i])
    };
    let mixture = run::mixture(seed, &saved.mixes, tracks);
    for (track, count) in tracks.iter().zip(mixture.counts(saved.position)) {
        let was = find(&track.state.name).map_or(0, |source| source.position);
        if was != count {
            return drift(format!(
                "source {:?} was at its position {was} and would be at {count}",
                track.state.name
            ));
        }
    }
    for (worker, cursor) in saved.workers.iter().enumerate() {
        let Origin { track, epoch, sample } = Origin::of(cursor.position, tracks, &mixture);
        let (shard, offset) = track.locate_sample(sample);
        // In the terms of the checkpoint, since files may have been renamed or cut since.
        let then = find(&track.state.name).ok().and_then(|source| source.shards.get(shard));
        let agrees = then.is_some_and(|then| {
            let shift = |offset| offset - track.state.shards[shard].offset + then.offset;
            then.name == cursor.shard && offset.is_none_or(|offset| shift(offset) == cursor.offset)
        });
        if !agrees || track.state.name != cursor.source || epoch != cursor.epoch {
            return drift(format!(
                "worker {worker} stood at offset {} of {} in epoch {} of source {:?}, which is no longer at position {}",
                cursor.offset, cursor.shard, cursor.epoch, cursor.source, cursor.position
            ));
        }
    }
    Ok(())
}
