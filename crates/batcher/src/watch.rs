//! Notices that a mapped file has changed, and knows from which position on the rows may be wrong.
//!
//! Reading a map cannot tell, and a `stat` for each read would cost more than the read. So a thread only notes,
//! for each shard, the first position that has read it since its files were last checked. Those shards are checked
//! by the clock, and before each checkpoint. A write changes a file's time before its content, so if a file is
//! unchanged after a read, then the read was right.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shard_reader::internal::{FileChange, Place};

use crate::source::SampledSource;

const INTERVAL_MILLIS: u64 = 750;
/// A check by the clock also takes this many shards in turn, whether or not they have been read lately.
const SHARDS_IN_TURN: usize = 1024;
/// Only a lock that a forked child has inherited stays held for longer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const NO_POSITION: u64 = u64::MAX;

#[derive(Debug)]
pub(crate) struct Watch {
    /// For each source, all of its reader's shards.
    shards: Vec<Vec<WatchedShard>>,
    opened: Instant,
    /// When the next check by the clock is due, in milliseconds from `opened`.
    due: AtomicU64,
    /// The first shard to take in turn, counted over all sources. It is locked throughout a check.
    next_in_turn: Mutex<usize>,
    /// The first file that was found to have been written to after it was read.
    overwritten: OnceLock<FileChange>,
    first_doubtful_position: AtomicU64,
}

#[derive(Debug)]
struct WatchedShard {
    tokens: u64,
    first_unchecked_position: AtomicU64,
}

impl Watch {
    pub fn new(sources: &[SampledSource]) -> Self {
        let watch = |source: &SampledSource| {
            let shards = source.data.iter().flat_map(|data| data.reader().shards());
            let unread = |tokens| WatchedShard { tokens, first_unchecked_position: NO_POSITION.into() };
            shards.map(|shard| unread(shard.token_count())).collect()
        };
        Self {
            shards: sources.iter().map(watch).collect(),
            opened: Instant::now(),
            due: INTERVAL_MILLIS.into(),
            next_in_turn: Mutex::new(0),
            overwritten: OnceLock::new(),
            first_doubtful_position: NO_POSITION.into(),
        }
    }

    /// Notes that the batch which starts at `position` has read `tokens` tokens from `place` on. Call it after the read.
    #[inline]
    pub fn note_read(&self, source: u32, place: Place, tokens: usize, position: u64) {
        let mut left = place.offset + tokens as u64;
        for shard in &self.shards[source as usize][place.shard..] {
            // It is written only once between two checks, and so stays in every worker's CPU cache.
            if shard.first_unchecked_position.load(Relaxed) > position {
                shard.first_unchecked_position.fetch_min(position, SeqCst);
            }
            if left <= shard.tokens {
                break;
            }
            left -= shard.tokens;
        }
    }

    /// Checks the files if it is time to, and gives a change of any kind. After one, every call checks again.
    #[inline]
    pub fn check_if_due(&self, sources: &[SampledSource]) -> Option<FileChange> {
        let now = self.opened.elapsed().as_millis() as u64;
        if now < self.due.load(Relaxed) {
            return None;
        }
        let mut next_in_turn = self.next_in_turn.try_lock()?;
        let in_turn = *next_in_turn..*next_in_turn + SHARDS_IN_TURN;
        let change = self.check(sources, in_turn.clone()).or_else(|| self.overwritten.get().cloned());
        if change.is_none() {
            let is_last_turn = in_turn.end >= self.shards.iter().map(Vec::len).sum();
            *next_in_turn = if is_last_turn { 0 } else { in_turn.end };
            self.due.store(now + INTERVAL_MILLIS, Relaxed);
        }
        change
    }

    /// Checks every file that has been read since it was last checked. If any file has been overwritten, it gives the
    /// first position that may be wrong, and the change.
    pub fn first_doubt(&self, sources: &[SampledSource]) -> Option<(u64, &FileChange)> {
        // Another thread's check may have taken a shard's note, and not have looked at its files yet.
        let _no_other_check = self.next_in_turn.try_lock_for(LOCK_TIMEOUT);
        if self.check(sources, 0..0).is_some() {
            self.due.store(0, Relaxed);
        }
        self.overwritten.get().map(|change| (self.first_doubtful_position.load(SeqCst), change))
    }

    /// Checks the shards that have been read, and those `in_turn`.
    #[cold]
    fn check(&self, sources: &[SampledSource], in_turn: std::ops::Range<usize>) -> Option<FileChange> {
        let all = sources.iter().zip(&self.shards).flat_map(|(source, shards)| {
            shards
                .iter()
                .enumerate()
                .map(move |(number, shard)| (source, number, &shard.first_unchecked_position))
        });
        let mut found = None;
        for (turn, (source, number, note)) in all.enumerate() {
            if note.load(SeqCst) == NO_POSITION && !in_turn.contains(&turn) {
                continue;
            }
            let position = note.swap(NO_POSITION, SeqCst);
            let Some(change) = FileChange::of(source.live_data().reader(), number) else { continue };
            if change.is_in_place && position != NO_POSITION {
                self.first_doubtful_position.fetch_min(position, SeqCst);
                self.overwritten.get_or_init(|| change.clone());
            }
            found.get_or_insert(change);
        }
        found
    }
}
