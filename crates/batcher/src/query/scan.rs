//! Counts the targets that a source's samples are trained on.

use crate::error::Result;
use crate::fill::{Filler, TokenRules};
use crate::layout::ResolvedLayout;
use crate::run::Run;

/// About this many slots are filled at a time.
const SLOTS: usize = 1 << 15;

/// For one epoch of a source.
#[derive(Default)]
pub(super) struct TargetCounts {
    pub trained_tokens: u64,
    pub untrained_samples: u64,
}

impl TargetCounts {
    /// Fills every sample of source number `number` just as a loader does, so that the two cannot disagree.
    pub fn of(run: &Run, number: usize) -> Result<Self> {
        let source = &run.sources[number];
        let (data, samples) = (source.live_data(), source.record.samples);
        let mut counts = Self::default();
        // Plain tokens that cannot hold padding are all targets. With a short stride, filling them would take long.
        if let ResolvedLayout::Strided(strided) = source.live_layout()
            && data.is_plain()
            && *data.dtype().value_range().start() == 0
        {
            (0..samples).for_each(|sample| counts.add(strided.span(sample).token_count() - 1));
            return Ok(counts);
        }

        let (seq_len, rules) = (run.seq_len(), TokenRules::<i64>::new(&run.settings)?);
        let rows = SLOTS.div_ceil(seq_len);
        let (mut filler, mut ids, mut targets) =
            (Filler::new(rules, None), vec![0; rows * seq_len], vec![0; rows * seq_len]);
        for first in (0..samples).step_by(rows) {
            let end = samples.min(first + rows as u64);
            filler.fill_samples(run, number as u32, first..end, &mut ids, &mut targets)?;
            for row in targets.chunks(seq_len).take((end - first) as usize) {
                counts.add(row.iter().filter(|&&target| target != rules.ignore_index).count());
            }
        }
        Ok(counts)
    }

    fn add(&mut self, targets_of_sample: usize) {
        self.trained_tokens += targets_of_sample as u64;
        self.untrained_samples += u64::from(targets_of_sample == 0);
    }
}
