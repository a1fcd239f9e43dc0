//! Counts the targets that are trained on, in one epoch of a source or in a whole run.

use std::ops::Range;

use crate::error::Result;
use crate::fill::{Filler, PartRows, TokenRules};
use crate::layout::{ResolvedLayout, StridedSamples};
use crate::run::Run;
use crate::source::{Blanks, SampledSource};

/// About this many slots are filled at a time.
const SLOTS: usize = 1 << 15;

#[derive(Clone, Copy, Default)]
pub(super) struct TargetCounts {
    pub trained_tokens: u64,
    /// Exact only where whole samples are counted.
    pub untrained_samples: u64,
}

/// The counts for one epoch of source number `number`. It is `None` if they take a scan, and `scan` is false.
pub(super) fn counts_in_epoch(run: &Run, number: usize, scan: bool) -> Result<Option<TargetCounts>> {
    let blanks = run.sources[number].live_data().blanks();
    let counter = Counter::new(run, number, blanks, run.settings.stream.mask_across_documents)?;
    counter.filter(|counter| scan || counter.plain.is_some()).map(|counter| counter.whole_epoch()).transpose()
}

/// The targets that count in all that the run delivers of source number `number`. It is `None` if that takes a scan and
/// `scan` is false, or if the data is gone.
pub(super) fn trained_tokens_in_run(run: &Run, number: usize, scan: bool) -> Result<Option<u64>> {
    let (source, timeline) = (&run.sources[number], &run.timeline);
    let ban_changes = source.record.bans.0.iter().map(|change| timeline.position_before(change.step));
    let mut delivered = Vec::new();
    for (positions, period) in timeline.delivered(timeline.end_position(), ban_changes) {
        let [start, end] = [positions.start, positions.end].map(|at| run.mixture.slots_before(number, at));
        let step = timeline.locate(positions.start).step;
        let rules = (
            period.sources.get(source.name()),
            period.mask_across_documents,
            source.record.bans.until(step).len(),
        );
        delivered.extend((start < end).then_some((start..end, step, rules)));
    }

    let mut total = 0u128;
    for parts in delivered.chunk_by(|(.., a), (.., b)| a == b) {
        let (_, step, (excluded, mask_across_documents, _)) = parts[0];
        let Some(banned) = source.banned_at(step)? else { return Ok(None) };
        let blanks = Blanks { shards: excluded.map_or(&[], Vec::as_slice), tokens: &banned };
        let counter = Counter::new(run, number, blanks, mask_across_documents)?;
        let Some(counter) = counter.filter(|counter| scan || counter.plain.is_some()) else {
            return Ok(None);
        };
        let mut whole_epoch = None;
        for joined in parts.chunk_by(|(a, ..), (b, ..)| a.end == b.start) {
            total += counter.count(joined[0].0.start..joined[joined.len() - 1].0.end, &mut whole_epoch)?;
        }
    }
    Ok(Some(total.try_into().unwrap_or(u64::MAX)))
}

/// Counts the targets of one source under one set of rules.
struct Counter<'a> {
    run: &'a Run,
    number: usize,
    source: &'a SampledSource,
    blanks: Blanks<'a>,
    rules: TokenRules<i64>,
    /// Its samples, if every stored token is sure to count as a target. Then none has to be read.
    plain: Option<&'a StridedSamples>,
}

impl<'a> Counter<'a> {
    /// `None` if the source can no longer be read as it was under these rules.
    fn new(
        run: &'a Run,
        number: usize,
        blanks: Blanks<'a>,
        mask_across_documents: bool,
    ) -> Result<Option<Self>> {
        let source = &run.sources[number];
        let Some(data) = &source.data else { return Ok(None) };
        if data.excluded.iter().any(|shard| !blanks.shards.contains(shard))
            || (mask_across_documents && data.boundaries().is_none())
        {
            return Ok(None);
        }
        let mut rules = TokenRules::<i64>::new(&run.settings)?;
        rules.mask_across_documents = mask_across_documents;
        let stored = data.dtype().value_range();
        let all_count = !(data.has_mask
            || mask_across_documents
            || *stored.start() < 0
            || stored.contains(&rules.ignore_index));
        let plain = match source.live_layout() {
            ResolvedLayout::Strided(samples)
                if all_count && blanks.shards.is_empty() && blanks.tokens.is_empty() =>
            {
                Some(samples)
            }
            _ => None,
        };
        Ok(Some(Self { run, number, source, blanks, rules, plain }))
    }

    /// In these `slots` of the source's whole sequence. `whole_epoch` keeps that count from one call to the next.
    fn count(&self, mut slots: Range<u128>, whole_epoch: &mut Option<u64>) -> Result<u128> {
        let (epoch_slots, mut total) = (self.source.record.epoch_slots(), 0);
        while !slots.is_empty() {
            let whole_epochs = (slots.end - slots.start) / epoch_slots;
            if slots.start.is_multiple_of(epoch_slots) && whole_epochs > 0 {
                let each =
                    whole_epoch.map_or_else(|| self.whole_epoch().map(|counts| counts.trained_tokens), Ok)?;
                total += whole_epochs * u128::from(*whole_epoch.insert(each));
                slots.start += whole_epochs * epoch_slots;
            } else {
                let end = slots.end.min((slots.start + 1).next_multiple_of(epoch_slots));
                total += self.count_inside_epoch(slots.start..end)?;
                slots.start = end;
            }
        }
        Ok(total)
    }

    fn whole_epoch(&self) -> Result<TargetCounts> {
        let (samples, sample_len) = (self.source.record.samples, self.source.record.settings.sample_len);
        let Some(plain) = self.plain else {
            return self.scan((0..samples).map(|sample| (sample, 0..sample_len)));
        };
        let [usual, last] = [0, samples - 1].map(|sample| plain.span(sample).token_count() as u64 - 1);
        Ok(TargetCounts {
            trained_tokens: usual.saturating_mul(samples - 1).saturating_add(last),
            untrained_samples: 0,
        })
    }

    fn count_inside_epoch(&self, slots: Range<u128>) -> Result<u128> {
        let record = &self.source.record;
        let sample_len = record.settings.sample_len as u128;
        let [(first, _), (last, _)] = [slots.start, slots.end - 1].map(|slot| record.locate_slot(slot));
        let mut epoch = self.source.order.epoch(first / record.samples);
        // Those of `slots` that lie in the sample after `count` others, as indexes in that sample.
        let slots_in = |count: u64| {
            let index =
                |slot: u128| slot.saturating_sub(u128::from(count) * sample_len).min(sample_len) as usize;
            index(slots.start)..index(slots.end)
        };
        let Some(plain) = self.plain else {
            let counts = self.scan((first..=last).map(|count| (epoch.sample(count), slots_in(count))))?;
            return Ok(counts.trained_tokens.into());
        };
        // A sample's targets come first, and all samples but the last in the file have as many.
        let [usual, of_last] = [0, record.samples - 1].map(|sample| plain.span(sample).token_count() - 1);
        let targets_before =
            |slot: u128| slot / sample_len * usual as u128 + (slot % sample_len).min(usual as u128);
        let in_last = slots_in(epoch.position(record.samples - 1));
        let missing = (in_last.start.max(of_last)..in_last.end.min(usual)).len();
        Ok(targets_before(slots.end) - targets_before(slots.start) - missing as u128)
    }

    /// Fills these slots of these samples just as a loader does, so that the two cannot disagree.
    fn scan(&self, samples: impl Iterator<Item = (u64, Range<usize>)>) -> Result<TargetCounts> {
        let sample_len = self.source.record.settings.sample_len;
        let len = sample_len.min(self.run.seq_len());
        let cut = |(sample, slots): (u64, Range<usize>)| {
            slots.clone().step_by(len).map(move |start| (sample, start..slots.end.min(start + len)))
        };
        let (mut parts, rows) = (samples.flat_map(cut).peekable(), SLOTS.div_ceil(len));
        let (mut filler, mut ids, mut targets) =
            (Filler::new(self.rules, None), vec![0; rows * len], vec![0; rows * len]);
        let (mut counts, mut in_sample) = (TargetCounts::default(), 0);
        while parts.peek().is_some() {
            let parts = &Vec::from_iter(parts.by_ref().take(rows));
            let rows = PartRows { source: self.number as u32, parts, len, blanks: self.blanks };
            filler.fill_parts(self.run, &rows, &mut ids, &mut targets)?;
            for (row, (_, slots)) in targets.chunks(len).zip(parts) {
                let count = row.iter().filter(|&&target| target != self.rules.ignore_index).count() as u64;
                (counts.trained_tokens, in_sample) = (counts.trained_tokens + count, in_sample + count);
                if slots.end == sample_len {
                    counts.untrained_samples += u64::from(std::mem::take(&mut in_sample) == 0);
                }
            }
        }
        Ok(counts)
    }
}
