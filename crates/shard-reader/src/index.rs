//! Where the documents of one shard end.
//!
//! Ends count tokens from the shard's start. The last may fall short of the shard's end, and then that
//! document goes on in the next shard.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use crate::column::{Column, Scratch};
use crate::pool::{DataFile, Files};
use crate::{Error, Result};

/// Ends read in one step of a search: two cache lines.
const WINDOW: u64 = 16;

pub(crate) struct Index {
    ends: Column,
    documents: u64,
}

fn disorder(path: impl Display, document: u64) -> Error {
    Error::damaged(
        path,
        format!("its document index is out of order, or past the last token, at document {document}"),
    )
}

impl Index {
    /// An array of `documents` ends.
    pub fn stored(ends: Column, documents: u64) -> Box<Self> {
        Box::new(Self { ends, documents })
    }

    pub fn may_open(&self, counts: impl Fn(&Arc<DataFile>) -> bool) -> bool {
        self.ends.file().is_some_and(counts)
    }

    pub fn content_key(&self) -> Result<Option<u128>> {
        Ok(self.ends.reader()?.content_key())
    }

    /// Calls `f` with every end, having checked it against the shard's `tokens`.
    pub fn for_each(&self, path: impl Display, tokens: u64, mut f: impl FnMut(u64)) -> Result<()> {
        let mut previous = 0;
        self.ends.reader()?.scan(0..self.documents, |at, ends| {
            for (document, &end) in (at..).zip(ends) {
                if !(previous..=tokens).contains(&(end as u64)) {
                    return Err(disorder(&path, document));
                }
                previous = end as u64;
                f(previous);
            }
            Ok(())
        })
    }

    /// Calls `f` with each end inside `wanted`.
    ///
    /// Running sums are nearly linear, so interpolation finds the first in two or three reads. Every
    /// fourth step bisects, which bounds the search whatever the lengths.
    pub fn within(
        &self,
        files: &Files,
        path: impl Display,
        tokens: u64,
        wanted: Range<u64>,
        scratch: &mut Scratch,
        mut f: impl FnMut(u64),
    ) -> Result<()> {
        // Ends before `low` are below `wanted`, the last being `below`. The end at `high` is `above`.
        let (mut low, mut below, mut high, mut above) = (0, 0, self.documents, tokens);
        let mut buffer = [0; WINDOW as usize];
        for step in 1u64.. {
            let slack = (high - low).saturating_sub(WINDOW / 2);
            let share = wanted.start.saturating_sub(below) as f64 / (above - below).max(1) as f64;
            let guess = (((high - low) as f64 * share) as u64).saturating_sub(WINDOW / 2);
            let at = low + if step % 4 == 0 { slack / 2 } else { guess.min(slack) };
            let ends = &mut buffer[..WINDOW.min(self.documents - at) as usize];
            self.ends.read(files, at, ends, scratch)?;
            let ends: &[u64] = bytemuck::cast_slice(ends);
            let (Some(&first), Some(&last)) = (ends.first(), ends.last()) else { break };
            if !ends.is_sorted() || first < below || first > above || last > tokens {
                return Err(disorder(path, at));
            }
            if first >= wanted.start && at > low {
                (high, above) = (at, first);
                continue;
            }
            ends.iter().filter(|end| wanted.contains(end)).for_each(|&end| f(end));
            (low, below) = (at + ends.len() as u64, last);
            if last >= wanted.end || low == self.documents {
                break;
            }
            if last >= wanted.start || low >= high {
                // The first is found: from here on, each step reads the next window.
                (high, above) = (low, tokens);
            } else if last > above {
                return Err(disorder(path, at));
            }
        }
        Ok(())
    }
}
