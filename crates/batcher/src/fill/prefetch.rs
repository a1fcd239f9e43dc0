//! Asks the CPU for tokens a little before they are copied.
//!
//! Shuffled spans lie at random addresses, which the CPU cannot predict. So a cursor runs through the same spans as
//! the copy loop, about a thousand tokens ahead of it, and goes on into the worker's next step. It moves by as many
//! bytes as the loop copies. Spreading the requests out like this is faster than prefetching a whole span at once.

use crate::fill::cpu::CACHE_LINE;
use crate::fill::plan::Read;
use shard_reader::internal::prefetch;

/// Far enough to hide a cache miss, and near enough that the data stays cached.
const TOKENS_AHEAD: usize = 1024;
const PAGE: usize = 4096;
/// The cursor passes this many bytes more than each span has, since a span seldom starts or ends on a cache line.
const SLACK: usize = 2 * CACHE_LINE;

#[derive(Clone, Copy)]
pub(super) struct Prefetcher<'a> {
    tokens: usize,
    flags: usize,
    /// The address at which the cursor leaves its read.
    end: usize,
    /// How many bytes it still has to move for the part that is being copied.
    owed: isize,
    /// The reads that it has not reached, of this step and of the next.
    later: [&'a [Read]; 2],
    idle_address: usize,
}

impl<'a> Prefetcher<'a> {
    /// The cursor always prefetches something. When there is nothing useful, it starts from `idle_address`, which
    /// should be memory that is in use anyway: prefetching an unmapped address still costs a TLB miss.
    pub fn new(reads: &'a [Read], next_reads: &'a [Read], idle_address: usize) -> Self {
        let mut cursor =
            Self { tokens: 0, flags: 0, end: 0, owed: 0, later: [reads, next_reads], idle_address };
        // The step before has prefetched what is skipped here.
        let width_log =
            reads.first().map_or(0, |read| read.hints.bytes.ilog2() - read.span.token_count().ilog2());
        let mut skip = TOKENS_AHEAD << width_log;
        while skip > 0 {
            cursor.enter_next_read();
            let bytes = skip.min(cursor.end - cursor.tokens);
            (cursor.tokens, cursor.flags, skip) =
                (cursor.tokens + bytes, cursor.flags + (bytes >> width_log), skip - bytes);
        }
        cursor
    }

    #[inline(always)]
    fn enter_next_read(&mut self) {
        if self.later[0].is_empty() {
            self.later = [self.later[1], &[]];
        }
        let hints = self.later[0].split_off_first().map(|read| read.hints).unwrap_or_default();
        self.tokens = if hints.tokens == 0 { self.idle_address } else { hints.tokens };
        self.flags = if hints.flags == 0 { self.idle_address } else { hints.flags };
        self.end = self.tokens + hints.bytes + SLACK;
    }

    /// The copy loop calls this before a part of that many bytes, and [`end_part`](Self::end_part) after it.
    #[inline(always)]
    pub fn start_part(&mut self, bytes: usize) {
        self.owed += (bytes + SLACK) as isize;
    }

    /// Moves on by `count` tokens of `width` bytes, and with `FLAGS` by their mask too.
    #[inline(always)]
    pub fn advance<const FLAGS: bool>(&mut self, count: usize, width: usize) {
        if self.tokens >= self.end {
            // Bytes past the end of a read do not count as progress, or the cursor would lose some lead at each read.
            self.owed += (self.tokens - self.end) as isize;
            self.enter_next_read();
        }
        for offset in (0..count * width).step_by(CACHE_LINE) {
            prefetch(self.tokens + offset);
        }
        if FLAGS {
            prefetch(self.flags);
            self.flags += count;
        }
        self.tokens += count * width;
        self.owed -= (count * width) as isize;
    }

    #[inline(always)]
    pub fn end_part<const FLAGS: bool>(&mut self, width: usize) {
        while self.owed > 0 {
            self.advance::<FLAGS>(CACHE_LINE / width, width);
        }
    }

    /// Prefetches every memory page of the next `count` reads that the cursor will enter.
    ///
    /// A random span misses the TLB, and a single prefetch that does so stalls the copy for a third of its
    /// time. Prefetching the pages of many spans together lets those misses overlap.
    pub fn prefetch_pages(&self, count: usize) {
        let all = self.later[0].iter().chain(self.later[1]).take(count).map(|read| read.hints);
        let mapped = all.filter(|hints| hints.tokens != 0);
        // First pages first. The page table entries of a span's later pages are usually in the same cache line.
        for hints in mapped.clone() {
            [hints.tokens, hints.flags, hints.ends].into_iter().filter(|&at| at != 0).for_each(prefetch);
        }
        for hints in mapped {
            (1..=hints.bytes / PAGE).for_each(|page| prefetch(hints.tokens + page * PAGE - 1));
            prefetch(hints.tokens + hints.bytes - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::{Span, SpanEnd};
    use crate::source::Hints;

    #[test]
    fn the_cursor_keeps_its_lead_over_many_short_spans() {
        for ids in [16, 100, 256, 1024] {
            let read = Read {
                span: Span { start: 0, ids, end: SpanEnd::Continues },
                slot: 0,
                source: 0,
                place: Default::default(),
                hints: Hints { tokens: PAGE, bytes: 2 * (ids + 1), ..Hints::default() },
            };
            let reads = [read; 1000];
            let mut cursor = Prefetcher::new(&reads, &[], PAGE);
            let left_at_start = cursor.later[0].len();
            for _ in 0..900 {
                cursor.start_part(read.hints.bytes);
                (0..ids / 16).for_each(|_| cursor.advance::<false>(16, 2));
                cursor.end_part::<false>(2);
            }
            let entered = left_at_start - cursor.later[0].len();
            assert!(entered.abs_diff(900) <= 1, "it entered {entered} spans of {ids} ids");
        }
    }
}
