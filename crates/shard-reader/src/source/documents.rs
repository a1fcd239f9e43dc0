//! Document edges over a whole source, from its indexes or from its marker tokens.

use std::ops::Range;

use xxhash_rust::xxh3::Xxh3;

use super::{Edges, Source};
use crate::column::Scratch;
use crate::index::are_ends;
use crate::work::{self, Progress, percent};
use crate::{Result, Words};

/// Edges in a source with fewer tokens are found again each time: that takes a few milliseconds.
const CACHED_FROM: u64 = 4 << 20;
/// Tokens that one thread scans at a time.
const STRETCH: u64 = 16 << 20;

/// The edges inside a stretch of tokens, and what is needed to decide about those at its ends.
struct Marks {
    start: u64,
    edges: Vec<u64>,
    /// Whether the first and the last token are the marker. `None` for a hole.
    rims: Option<(bool, bool)>,
}

impl Source {
    /// Appends each distinct document start inside `tokens`, ascending, for a source with
    /// [`Edges::Index`]. It reads only the indexes of the shards touched. A hole counts as one document.
    #[doc(hidden)]
    pub fn indexed_starts(
        &self,
        tokens: Range<u64>,
        out: &mut Vec<u64>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let tokens = tokens.start..tokens.end.min(self.count);
        if tokens.is_empty() {
            return Ok(());
        }
        let mut last = None;
        let mut push = |start| {
            if tokens.contains(&start) && last.replace(start) != Some(start) {
                out.push(start);
            }
        };
        push(0);
        // A start is the end of the document before it, which may lie in the previous shard.
        for (shard, _) in self.parts(tokens.start.saturating_sub(1)..tokens.end) {
            let (info, spec) = (&self.shards[shard], &self.specs[shard]);
            if let Some(index) = &spec.index {
                let wanted = tokens.start.saturating_sub(info.start)..tokens.end - info.start;
                index.within(&self.files, info, spec.count, wanted, scratch, |end| push(info.start + end))?;
            } else if spec.is_hole() {
                push(info.start);
                push(info.start + info.count);
            }
        }
        Ok(())
    }

    /// Starts fetching what [`indexed_starts`](Self::indexed_starts) will likely read for these tokens, where
    /// the index lies behind a URL. Its search would otherwise wait for the network at each step.
    #[doc(hidden)]
    pub fn advise_starts(&self, tokens: Range<u64>) {
        for (shard, part) in self.parts(tokens) {
            let spec = &self.specs[shard];
            spec.index.iter().for_each(|index| index.advise(&self.files, part.clone(), spec.count));
        }
    }

    /// Every document's running end over the whole run, empty documents included; the last is
    /// [`token_count`](Self::token_count). `None` without [`edges`](Self::edges).
    ///
    /// For a large source they are found once, and kept in the cache until a file changes.
    #[doc(hidden)]
    pub fn document_ends(&self) -> Result<Option<Words>> {
        let Some(edges) = self.edges() else { return Ok(None) };
        let build = || {
            let mut ends = match edges {
                Edges::Index => self.indexed_ends()?,
                Edges::Eos(id) => self.marked_ends(id, |before, after| before & !after)?,
                Edges::Bos(id) => self.marked_ends(id, |_, after| after)?,
            };
            close(&mut ends, self.count);
            Ok(ends)
        };
        let key = if self.count >= CACHED_FROM { self.edges_key(edges)? } else { None };
        match key {
            Some(key) => {
                self.store.checked_words("documents", key, |ends| are_ends(ends, self.count), build).map(Some)
            }
            None => build().map(|ends| Some(ends.into())),
        }
    }

    /// A digest of everything that the edges depend on, unless some of it is in no file.
    fn edges_key(&self, edges: Edges) -> Result<Option<u128>> {
        let keys = work::map(self.specs.iter().collect(), self.store.threads(), |_, spec| {
            match (&spec.index, edges) {
                _ if spec.is_hole() => Ok(Some(1)),
                (Some(index), Edges::Index) => index.content_key(spec),
                _ => Ok(spec.tokens.reader()?.content_key()),
            }
        });
        let mut digest = Xxh3::new();
        digest.update(format!("{edges:?}").as_bytes());
        for (key, spec) in keys.into_iter().zip(&self.specs) {
            let Some(key) = key? else { return Ok(None) };
            digest.update(bytemuck::bytes_of(&[key, spec.count.into()]));
        }
        Ok(Some(digest.digest128()))
    }

    fn indexed_ends(&self) -> Result<Vec<u64>> {
        let (mut ends, progress) = (Vec::new(), Progress::new());
        for (info, spec) in self.shards.iter().zip(&self.specs) {
            progress.report(|| format!("reading document indexes: {}%", percent(info.start, self.count)));
            if let Some(index) = &spec.index {
                index.for_each(info, spec.count, |end| ends.push(info.start + end))?;
            } else if spec.is_hole() {
                close(&mut ends, info.start);
                close(&mut ends, info.start + info.count);
            }
        }
        Ok(ends)
    }

    /// The places between two tokens where `is_edge` holds, given whether each of them is `id`.
    fn marked_ends(&self, id: u64, is_edge: impl Fn(bool, bool) -> bool + Sync) -> Result<Vec<u64>> {
        let (id, progress) = (i64::try_from(id).unwrap_or(i64::MAX), Progress::new());
        let scan = |_, (shard, part): (usize, Range<u64>)| {
            let (base, spec) = (self.shards[shard].start, &self.specs[shard]);
            let mut marks = Marks { start: base + part.start, edges: Vec::new(), rims: None };
            progress.report(|| format!("finding documents: {}%", percent(marks.start, self.count)));
            if !spec.is_hole() {
                spec.tokens.reader()?.scan(part, |at, tokens| {
                    // Most blocks hold no marker, and that test is vectorised.
                    for (at, block) in (base + at..).step_by(64).zip(tokens.chunks(64)) {
                        let (first, mut before) = marks.rims.unwrap_or((block[0] == id, false));
                        if block.iter().fold(before, |any, &token| any | (token == id)) {
                            for (at, &token) in (at..).zip(block) {
                                if is_edge(before, token == id) && at > marks.start {
                                    marks.edges.push(at);
                                }
                                before = token == id;
                            }
                        }
                        marks.rims = Some((first, before));
                    }
                    Ok(())
                })?;
            }
            Ok(marks)
        };
        let (mut ends, mut before) = (Vec::new(), None);
        for marks in work::map(self.stretches(0..self.count), self.store.threads(), scan) {
            let marks: Marks = marks?;
            if before.zip(marks.rims).is_none_or(|(before, (after, _))| is_edge(before, after)) {
                close(&mut ends, marks.start);
            }
            before = marks.rims.map(|(_, last)| last);
            ends.extend(marks.edges);
        }
        Ok(ends)
    }

    /// `tokens` in parts that each lie in one shard, and are short enough to share among threads.
    pub(super) fn stretches(&self, tokens: Range<u64>) -> Vec<(usize, Range<u64>)> {
        let cut = |(shard, part): (usize, Range<u64>)| {
            let step = if self.specs[shard].is_hole() { part.end } else { STRETCH };
            part.clone().step_by(step as usize).map(move |start| (shard, start..part.end.min(start + step)))
        };
        self.parts(tokens).flat_map(cut).collect()
    }
}

/// Ends a document at `token`, unless one ends there already.
fn close(ends: &mut Vec<u64>, token: u64) {
    if ends.last().copied().unwrap_or(0) < token {
        ends.push(token);
    }
}
