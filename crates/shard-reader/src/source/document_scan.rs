//! Finds where a source's documents end, in order and in bounded memory, from its indexes or its marker tokens.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;

use super::Documents;
use crate::os::{self, Progress, percent};
use crate::types::Result;

/// The most tokens that are scanned for markers before their ends are passed on. Each takes a bit of memory.
const MAX_ROUND: u64 = 256 << 20;
/// The tokens in the first round past the end of the range, where only the end of its last document is missing.
const FIRST_ROUND_PAST_END: u64 = 64 << 10;

/// Takes the ends that a scan finds.
pub(super) trait TakeEnds {
    /// Ends a document at `token`, even if that makes it empty.
    fn push(&mut self, token: u64) -> Result<ControlFlow<()>>;

    /// Ends a document at `token`, unless one ends there already.
    fn end_document(&mut self, token: u64) -> Result<ControlFlow<()>>;
}

/// What one thread found in its part of a source whose boundaries are marker tokens.
struct ScannedPart {
    start: u64,
    /// A bit for each token, which is set if a document starts there. That of the first token is clear.
    starts: Vec<u64>,
    /// The first and the last token, which decide whether a document starts where two parts meet. `None` for
    /// an excluded shard.
    outer_tokens: Option<(i64, i64)>,
}

impl Documents<'_> {
    /// Gives `out` every end from the start of `tokens` on, and perhaps some before, until it breaks. It is expected to
    /// break soon after the end of `tokens`.
    pub(super) fn scan(self, tokens: Range<u64>, out: &mut impl TakeEnds) -> Result<()> {
        let flow = match self.boundaries.marker() {
            None => self.scan_indexes(tokens, out)?,
            Some(marker) => self.scan_markers(tokens, marker, out)?,
        };
        if flow.is_continue() {
            let _ = out.end_document(self.source.count)?;
        }
        Ok(())
    }

    fn scan_indexes(self, tokens: Range<u64>, out: &mut impl TakeEnds) -> Result<ControlFlow<()>> {
        let (source, progress) = (self.source, Progress::new());
        let shards = source.shards.iter().zip(&source.specs);
        for (info, spec) in shards.skip_while(|(info, _)| info.start + info.count < tokens.start) {
            let take = |ends: &[u64]| {
                progress.report(|| {
                    format!("reading document indexes: {}%", share(&tokens, info.start + ends[0]))
                });
                for end in ends {
                    if out.push(info.start + end)?.is_break() {
                        return Ok(Break(()));
                    }
                }
                Ok(Continue(()))
            };
            let is_done = match &spec.index {
                Some(index) => index
                    .for_each(info, spec.count, tokens.start.saturating_sub(info.start), take)?
                    .is_break(),
                None if spec.is_hole() => {
                    out.end_document(info.start)?.is_break()
                        || out.end_document(info.start + info.count)?.is_break()
                }
                None => false,
            };
            if is_done {
                return Ok(Break(()));
            }
        }
        Ok(Continue(()))
    }

    /// Scans the tokens in rounds, each of them in parallel.
    fn scan_markers(
        self,
        tokens: Range<u64>,
        marker: i64,
        out: &mut impl TakeEnds,
    ) -> Result<ControlFlow<()>> {
        let (source, progress) = (self.source, Progress::new());
        // Whether a document starts at a token depends on the token before it.
        let (mut at, mut previous) = (tokens.start.saturating_sub(1), None);
        while at < source.count {
            let len =
                if at < tokens.end { tokens.end - at } else { (at - tokens.end).max(FIRST_ROUND_PAST_END) };
            let round = at..source.count.min(at + len.min(MAX_ROUND));
            at = round.end;
            // Only the start and the end of an excluded shard are boundaries.
            let mut parts = source.scan_parts(round);
            parts.retain(|(shard, part)| part.start == 0 || !source.specs[*shard].is_hole());
            let parts = os::parallel_map(parts, source.store.threads(), |_, (shard, part)| {
                let done = source.shards[shard].start + part.start;
                progress.report(|| format!("finding documents: {}%", share(&tokens, done)));
                self.scan_part(shard, part, marker)
            });
            for part in parts {
                if self.pass_on(&part?, &mut previous, out)?.is_break() {
                    return Ok(Break(()));
                }
            }
        }
        Ok(Continue(()))
    }

    /// `previous` is the last token before the part, if it could be read.
    fn pass_on(
        self,
        part: &ScannedPart,
        previous: &mut Option<i64>,
        out: &mut impl TakeEnds,
    ) -> Result<ControlFlow<()>> {
        let starts_document = match (*previous, part.outer_tokens) {
            (Some(previous), Some((first, _))) => self.boundaries.starts_document(previous, first),
            _ => true,
        };
        *previous = part.outer_tokens.map(|(_, last)| last);
        if starts_document && out.end_document(part.start)?.is_break() {
            return Ok(Break(()));
        }
        for (first, mut bits) in (part.start..).step_by(64).zip(part.starts.iter().copied()) {
            while bits != 0 {
                if out.push(first + u64::from(bits.trailing_zeros()))?.is_break() {
                    return Ok(Break(()));
                }
                bits &= bits - 1;
            }
        }
        Ok(Continue(()))
    }

    fn scan_part(self, shard: usize, part: Range<u64>, marker: i64) -> Result<ScannedPart> {
        let (shard_start, spec) = (self.source.shards[shard].start, &self.source.specs[shard]);
        let mut found =
            ScannedPart { start: shard_start + part.start, starts: Vec::new(), outer_tokens: None };
        if spec.is_hole() {
            return Ok(found);
        }
        found.starts.reserve_exact((part.end - part.start).div_ceil(64) as usize);
        // Each chunk of a scan but the last is a whole number of blocks.
        spec.tokens.scanner()?.scan(part, |_, tokens| {
            for block in tokens.chunks(64) {
                let (first, mut previous) = found.outer_tokens.unwrap_or((block[0], block[0]));
                let mut bits = 0;
                // Most blocks hold no marker, and this test is vectorised.
                if block.iter().fold(previous == marker, |any, &token| any | (token == marker)) {
                    for (bit, &token) in block.iter().enumerate() {
                        bits |= u64::from(self.boundaries.starts_document(previous, token)) << bit;
                        previous = token;
                    }
                }
                found.starts.push(bits);
                found.outer_tokens = Some((first, block[block.len() - 1]));
            }
            Ok(())
        })?;
        found.starts[0] &= !1;
        Ok(found)
    }
}

/// How far `token` lies into `tokens`, in percent.
fn share(tokens: &Range<u64>, token: u64) -> u128 {
    percent(token.saturating_sub(tokens.start), tokens.end - tokens.start).min(100)
}
