//! Counts what each source has given by some step.

use serde::Serialize;

use crate::element::Element;
use crate::error::Result;
use crate::stream::Stream;

/// What one source has given, over all ranks and resumes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SourceStats {
    /// Its name.
    pub name: String,
    /// Its rows that were delivered.
    pub rows: u64,
    /// The ids in those rows, including padding.
    pub tokens: u64,
    /// How many passes over it the run has made. Skipped rows count here.
    pub epochs: f64,
}

impl<T: Element> Stream<T> {
    /// What each source has given before `step`, in order of name. Sources that were removed are included.
    pub fn source_stats(&self, step: u64) -> Result<Vec<SourceStats>> {
        let run = &self.run;
        if step != run.timeline.steps() {
            run.check_exists(step)?;
        }
        let end = run.timeline.position_before(step);
        let sources = run.sources.iter().enumerate().map(|(number, source)| SourceStats {
            name: source.name().to_owned(),
            rows: 0,
            tokens: 0,
            epochs: run.mixture.slots_before(number, end) as f64 / source.record.epoch_slots() as f64,
        });
        let mut sources: Vec<_> = sources.collect();
        for (positions, period) in run.timeline.delivered(end, []) {
            for (source, rows) in sources.iter_mut().zip(run.mixture.counts_in(&positions)) {
                source.rows += rows;
                source.tokens = source.tokens.saturating_add(rows.saturating_mul(period.seq_len));
            }
        }
        Ok(sources)
    }
}
