//! A list of token ranges to probe and to advise.
//!
//! Advice about tokens that are already in memory costs more than copying them. So we first probe a few, and give
//! advice only if one of them is *cold*, which means not in memory.

use std::ops::Range;

use crate::run::Run;

/// How many of the wanted ranges are probed.
const PROBES: usize = 8;

/// Tokens of one source that will be needed.
#[derive(Debug)]
pub(super) struct Wanted {
    pub source: u32,
    pub tokens: Range<u64>,
}

/// Probes the middle token of a few of the ranges, starting from the last.
pub(super) fn is_cold(run: &Run, wanted: &[Wanted]) -> bool {
    let mut probed = wanted.iter().rev().step_by(wanted.len().div_ceil(PROBES).max(1));
    probed.any(|Wanted { source, tokens }| run.data(*source).is_cold(tokens.start.midpoint(tokens.end - 1)))
}

pub(super) fn advise(run: &Run, wanted: &[Wanted]) {
    tracing::trace!(ranges = wanted.len(), "reading ahead");
    for Wanted { source, tokens } in wanted {
        run.data(*source).read_ahead(tokens.clone());
    }
}
