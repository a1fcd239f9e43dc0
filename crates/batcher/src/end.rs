//! Works out where a run ends.

use crate::bisect::first_where;
use crate::error::{Error, Result};
use crate::mixture::Mixture;
use crate::run::Run;
use crate::settings::limits::MAX_POSITION;
use crate::settings::{ResolvedSettings, Tail};
use crate::source::SampledSource;
use crate::timeline::{History, Timeline};

/// The first position that a run may not deliver.
pub(crate) struct Limit {
    pub position: u64,
    /// `None` if the stream goes on for as long as positions can be counted.
    pub cause: Option<Cause>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cause {
    MaxTokens,
    MaxEpochs,
    Epochs,
}

impl Limit {
    /// `all_paused` is the position at which every source with a weight has paused. If the last row is to be padded,
    /// this adds it to `history` and to `mixture`.
    pub fn of(
        settings: &ResolvedSettings,
        sources: &[SampledSource],
        timeline: &Timeline,
        all_paused: Option<u64>,
        history: &mut History,
        mixture: &mut Mixture,
    ) -> Self {
        let start = timeline.position_before(history.now.step);
        // A source's own position must not pass the bound either.
        let most = (MAX_POSITION / settings.samples_in_row() as u64).max(start);
        let by_tokens = settings.max_tokens.map(|tokens| {
            // The row before this position is the first that would take the run past `max_tokens`.
            let too_far = timeline.first_position_with(u128::from(tokens) + 1);
            (if too_far < MAX_POSITION { too_far - 1 } else { too_far }, Cause::MaxTokens)
        });
        let ends = by_tokens.into_iter().chain(all_paused.map(|position| (position, Cause::MaxEpochs)));
        let other = match ends.min_by_key(|&(position, _)| position) {
            Some((position, cause)) => Self { position: position.clamp(start, most), cause: Some(cause) },
            None => Self { position: most, cause: None },
        };
        let Some(epochs) = settings.epochs else { return other };

        // A resume may lower `epochs`. A source that is already past the new limit ends the stream only when it is next
        // drawn from.
        let max_slots = |(number, source): (usize, &SampledSource)| {
            source.record.epoch_slots().saturating_mul(epochs.into()).max(mixture.slots_before(number, start))
        };
        let max_slots: Vec<_> = sources.iter().enumerate().map(max_slots).collect();
        let is_too_far = |position: u64| {
            max_slots
                .iter()
                .enumerate()
                .any(|(source, &max)| mixture.slots_before(source, position + 1) > max)
        };
        let mut position = first_where(start..other.position, is_too_far);
        if position == other.position {
            return other;
        }
        let source = mixture.pick_one(position).source as usize;
        let slots_left = (max_slots[source] - mixture.slots_before(source, position)) as u64;
        if settings.stream.tail == Tail::Pad && timeline.current_period().sources.len() == 1 && slots_left > 0
        {
            history.short_rows.insert(position, slots_left);
            mixture.set_row_lengths(&timeline.row_lengths(&history.short_rows));
            // A later pause was worked out for a whole row.
            history.pauses.retain(|_, paused_at| *paused_at <= position);
            position += 1;
        }
        Self { position, cause: Some(Cause::Epochs) }
    }
}

/// Refuses a new run that has no step.
pub(crate) fn check_has_step(run: &Run, limit: &Limit) -> Result<()> {
    let (settings, rows) = (&run.settings, run.timeline.skips.rows_before(limit.position));
    let (setting, problem) = match limit.cause {
        _ if run.timeline.steps() > 0 => return Ok(()),
        _ if rows > 0 => {
            let (size, step_size) = (settings.global_batch_size, run.timeline.current_period().step_size());
            let (setting, unit) =
                if size > step_size { ("global_batch_size", "an update") } else { ("batch_size", "a step") };
            let problem = format!(
                "the stream has {rows} samples and {unit} takes {size} over all ranks, so there is no step; lower \
                 {setting}, or set tail = \"pad\""
            );
            (setting, problem)
        }
        Some(Cause::MaxTokens) => ("max_tokens", "is less than one sample of seq_len; raise it".into()),
        _ if limit.position > 0 => {
            ("skip", format!("passes over all {} rows of the run; lower its updates", limit.position))
        }
        Some(Cause::MaxEpochs) => {
            ("max_epochs", format!("leaves no source a row of seq_len {}; raise it", run.seq_len()))
        }
        _ => (
            "epochs",
            format!(
                "leaves a source less than a row of seq_len {}; raise it, or lower seq_len",
                run.seq_len()
            ),
        ),
    };
    Err(Error::setting(setting, problem))
}
