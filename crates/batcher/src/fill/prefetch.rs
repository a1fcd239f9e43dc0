//! Chooses the memory that the CPU should fetch while a row is being copied.
//!
//! Shuffled rows lie at random addresses, which the CPU cannot predict. So while the copy loop handles one
//! read, it prefetches a read that comes a little later.

use std::ops::Range;

use crate::fill::cpu::prefetch;
use crate::fill::plan::Read;

/// How far ahead to prefetch: far enough to hide a cache miss, and near enough that the data stays cached.
const TOKENS_AHEAD: usize = 1024;
const MAX_READS_AHEAD: usize = 8;
const PAGE: usize = 4096;

pub(super) struct Prefetcher<'a> {
    reads: &'a [Read],
    /// The reads of the worker's next step, which follow `reads`.
    next_reads: &'a [Read],
    reads_ahead: usize,
    idle_address: usize,
}

impl<'a> Prefetcher<'a> {
    /// The copy loop always prefetches something. When there is nothing useful, it gets `idle_address`, which
    /// should be memory that is in use anyway: prefetching an unmapped address still costs a TLB miss.
    #[inline]
    pub fn new(reads: &'a [Read], next_reads: &'a [Read], seq_len: usize, idle_address: usize) -> Self {
        let reads_ahead = TOKENS_AHEAD.div_ceil(seq_len).min(MAX_READS_AHEAD);
        Self { reads, next_reads, reads_ahead, idle_address }
    }

    /// The read to prefetch during read number `current`, if there is one and it is mapped.
    #[inline(always)]
    fn read_during(&self, current: usize) -> Option<&'a Read> {
        let later = current + self.reads_ahead;
        let read = self.reads.get(later).or_else(|| self.next_reads.get(later - self.reads.len()));
        read.filter(|read| read.address != 0)
    }

    /// The address that the copy loop should prefetch from during read number `current`.
    #[inline(always)]
    pub fn address_during(&self, current: usize) -> usize {
        self.read_during(current).map_or(self.idle_address, |read| read.address)
    }

    /// Prefetches every memory page that will be prefetched from during the reads `group`.
    ///
    /// A random row misses the TLB, and a single prefetch that does so stalls the copy for a third of its
    /// time. Prefetching the pages of many rows together lets those misses overlap.
    #[inline(always)]
    pub fn prefetch_pages(&self, group: Range<usize>) {
        let reads = group.filter_map(|current| self.read_during(current));
        // First pages first. The page table entries of a row's later pages are usually in the same cache
        // line.
        reads.clone().for_each(|read| prefetch(read.address));
        for read in reads {
            (1..=read.bytes / PAGE).for_each(|page| prefetch(read.address + page * PAGE - 1));
            prefetch(read.address + read.bytes - 1);
        }
    }
}
