//! Where the documents of one shard end, read in place from whatever index the format keeps.
//!
//! An end is the number of tokens from the shard's start to the end of a document. For documents of 3, 0 and 2
//! tokens, the ends are 3, 3 and 5. The last end may fall short of the shard's end, and then a document goes on
//! in the next shard.

use std::fmt::Display;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, OnceLock};

use crate::column::{Column, OffsetTable, Scratch};
use crate::storage::{CachedArray, DataFile, OpenFile, SourceFiles};
use crate::types::{Error, Result};

/// Ends read in one step of a search: two cache lines.
const WINDOW: u64 = 16;
/// Ends read in one step of a scan.
const SCAN_LEN: u64 = 32 << 10;

type Parse = Box<dyn Fn(&OpenFile) -> Result<CachedArray> + Send + Sync>;
type Read<'a> = dyn FnMut(&Column, u64, &mut [i64]) -> Result<()> + 'a;

pub(crate) enum DocumentIndex {
    /// An array with a value for each document: its end, or else what `rule` turns into its end.
    Stored { values: Column, documents: u64, rule: Option<Box<Rule>> },
    /// Each record is a document.
    Records(Arc<OffsetTable>),
    /// A file that is parsed on first use.
    Parsed { file: Arc<DataFile>, parse: Parse, ends: OnceLock<CachedArray> },
}

/// How a stored value gives a document's end.
pub(crate) enum Rule {
    /// litdata: it is a byte offset in a file whose tokens start at byte `first`.
    Bytes { first: u64, width: u64 },
    /// Megatron: it is the number of the first sequence after the document. `pointers`, in the same file, has
    /// each sequence's byte offset.
    Sequences { pointers: Column, sequences: u64, width: u64 },
    /// Arrow: it counts from the start of a record batch. The table has a run of documents for each batch, and
    /// as its value what to add.
    #[cfg(feature = "arrow")]
    Batches(OffsetTable),
}

fn out_of_order(path: impl Display, document: u64) -> Error {
    Error::damaged(
        path,
        format!("its document index is out of order, or past the last token, near document {document}"),
    )
}

/// Whether `ends` are those of documents that hold `tokens` in all.
pub(crate) fn are_document_ends(ends: &[u64], tokens: u64) -> bool {
    ends.last().copied().unwrap_or(0) == tokens && ends.is_sorted()
}

/// The token at a byte offset. A bad offset becomes an end that no check accepts.
fn token_at(byte: u64, width: u64) -> i64 {
    if byte & (width - 1) == 0 { byte as i64 >> width.trailing_zeros() } else { -1 }
}

impl Rule {
    /// Turns the stored `values` of the documents from `at` on into their ends.
    #[cfg_attr(not(feature = "arrow"), allow(unused_variables))]
    fn apply(&self, at: u64, values: &mut [i64], tokens: u64, read: &mut Read<'_>) -> Result<()> {
        match *self {
            Self::Bytes { first, width } => {
                values
                    .iter_mut()
                    .for_each(|value| *value = token_at((*value as u64).wrapping_sub(first), width));
            }
            Self::Sequences { ref pointers, sequences, width } => {
                // A window of pointers. A search must not allocate, so a small one lives on the stack.
                let (mut short, mut long) = ([0; 2 * WINDOW as usize], Vec::new());
                if values.len() > short.len() {
                    long.resize(values.len(), 0);
                }
                let window = if long.is_empty() { &mut short[..] } else { &mut long };
                let mut held = 0..0;
                for value in values {
                    let sequence = *value as u64;
                    if sequence >= sequences {
                        *value = if sequence == sequences { tokens as i64 } else { -1 };
                        continue;
                    } else if !held.contains(&sequence) {
                        held = sequence..sequences.min(sequence + window.len() as u64);
                        read(pointers, sequence, &mut window[..(held.end - sequence) as usize])?;
                    }
                    *value = token_at(window[(sequence - held.start) as usize] as u64, width);
                }
            }
            #[cfg(feature = "arrow")]
            Self::Batches(ref batches) => {
                let (mut at, mut values) = (at, values);
                while !values.is_empty() {
                    let batch = batches.find(at);
                    let (front, rest) = values.split_at_mut(values.len().min((batch.end - at) as usize));
                    front.iter_mut().for_each(|value| *value = value.wrapping_add(batch.value as i64));
                    (at, values) = (batch.end, rest);
                }
            }
        }
        Ok(())
    }
}

impl DocumentIndex {
    /// An array of `documents` ends.
    pub fn stored(ends: Column, documents: u64) -> Box<Self> {
        Box::new(Self::Stored { values: ends, documents, rule: None })
    }

    pub fn derived(values: Column, documents: u64, rule: Rule) -> Box<Self> {
        Box::new(Self::Stored { values, documents, rule: Some(Box::new(rule)) })
    }

    pub fn of_records(records: Arc<OffsetTable>) -> Box<Self> {
        Box::new(Self::Records(records))
    }

    pub fn parsed(
        file: Arc<DataFile>,
        parse: impl Fn(&OpenFile) -> Result<CachedArray> + Send + Sync + 'static,
    ) -> Box<Self> {
        Box::new(Self::Parsed { file, parse: Box::new(parse), ends: OnceLock::new() })
    }

    /// The file that a search keeps open.
    pub fn file(&self) -> Option<&Arc<DataFile>> {
        if let Self::Stored { values, .. } = self { values.file() } else { None }
    }

    /// Starts fetching the ends that a search for tokens in `part` will likely read, if they lie in an object.
    pub fn advise(&self, files: &SourceFiles, part: Range<u64>, tokens: u64) {
        if let Self::Stored { values, documents, .. } = self
            && values.file().is_some_and(|file| file.location().is_url())
        {
            // Running sums stray from a straight line by about the root of their count.
            let slack = 2 * documents.isqrt() + WINDOW;
            let guess = |token| (u128::from(*documents) * u128::from(token) / u128::from(tokens)) as u64;
            let last = (guess(part.end) + slack).min(*documents);
            values.advise(files, guess(part.start).saturating_sub(slack)..last);
        }
    }

    /// A cache key that changes whenever the ends may have. `None` if they are in no file. `tokens` is the
    /// shard's column of tokens.
    pub fn content_key(&self, tokens: &Column) -> Result<Option<u128>> {
        Ok(match self {
            Self::Stored { values, .. } => values.reader()?.content_key(),
            Self::Records(_) => tokens.reader()?.content_key(),
            Self::Parsed { file, .. } => Some(file.open()?.content_key()),
        })
    }

    /// How many ends there are. This parses an index that is not parsed yet, so call it before `read`.
    fn documents(&self) -> Result<u64> {
        Ok(match self {
            Self::Stored { documents, .. } => *documents,
            Self::Records(records) => records.count(),
            Self::Parsed { file, parse, ends } => {
                if ends.get().is_none() {
                    // A thread that loses this race has parsed the same ends.
                    let _ = ends.set(parse(&file.open()?)?);
                }
                ends.get().map_or(0, |ends| ends.len() as u64)
            }
        })
    }

    /// Fills `out` with the ends from document `at` on, unchecked.
    fn read(&self, at: u64, out: &mut [i64], tokens: u64, read: &mut Read<'_>) -> Result<()> {
        match self {
            _ if out.is_empty() => {}
            Self::Stored { values, rule, .. } => {
                read(values, at, out)?;
                rule.as_ref().map_or(Ok(()), |rule| rule.apply(at, out, tokens, read))?;
            }
            Self::Records(records) => {
                (at + 1..).zip(out).for_each(|(next, end)| *end = records.start_of(next) as i64)
            }
            Self::Parsed { ends, .. } => {
                let ends = ends.get().map_or(&[][..], |ends| ends);
                out.copy_from_slice(bytemuck::cast_slice(&ends[at as usize..][..out.len()]));
            }
        }
        Ok(())
    }

    /// Calls `f` with runs of consecutive ends, having checked them against the shard's `tokens`, until it breaks. It
    /// starts at the first end that is `from` or more.
    pub fn for_each(
        &self,
        path: impl Display,
        tokens: u64,
        from: u64,
        mut f: impl FnMut(&[u64]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let documents = self.documents()?;
        let reader = if let Self::Stored { values, .. } = self { Some(values.scanner()?) } else { None };
        let mut read = |column: &Column, at, out: &mut [i64]| {
            reader.iter().try_for_each(|reader| reader.read_beside(column, at, out))
        };
        let mut first = 0..if from == 0 { 0 } else { documents };
        while !first.is_empty() {
            let (middle, mut end) = (first.start.midpoint(first.end), [0]);
            self.read(middle, &mut end, tokens, &mut read)?;
            first = if (end[0] as u64) < from { middle + 1..first.end } else { first.start..middle };
        }
        let (mut buffer, mut previous) = (vec![0; documents.min(SCAN_LEN) as usize], from);
        for at in (first.start..documents).step_by(SCAN_LEN as usize) {
            let ends = &mut buffer[..SCAN_LEN.min(documents - at) as usize];
            self.read(at, ends, tokens, &mut read)?;
            let ends: &[u64] = bytemuck::cast_slice(ends);
            for (document, &end) in (at..).zip(ends) {
                if !(previous..=tokens).contains(&end) {
                    return Err(out_of_order(&path, document));
                }
                previous = end;
            }
            if f(ends)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Calls `f` with each end inside `wanted`.
    pub fn within(
        &self,
        files: &SourceFiles,
        path: impl Display,
        tokens: u64,
        wanted: Range<u64>,
        scratch: &mut Scratch,
        f: impl FnMut(u64),
    ) -> Result<()> {
        let read = |at, ends: &mut [i64]| {
            self.read(at, ends, tokens, &mut |column, at, out| column.read(files, at, out, scratch))
        };
        search_ends(path, self.documents()?, tokens, wanted, read, f)
    }

    /// As [`within`](Self::within), for a single search: it maps no file and keeps none open.
    pub fn within_once(
        &self,
        path: impl Display,
        tokens: u64,
        wanted: Range<u64>,
        f: impl FnMut(u64),
    ) -> Result<()> {
        let reader = if let Self::Stored { values, .. } = self { Some(values.reader()?) } else { None };
        let read = |at, ends: &mut [i64]| {
            self.read(at, ends, tokens, &mut |column, at, out| {
                reader.iter().try_for_each(|reader| reader.read_beside(column, at, out))
            })
        };
        search_ends(path, self.documents()?, tokens, wanted, read, f)
    }
}

/// Calls `f` with each end inside `wanted`, in a shard of `documents` and `tokens`. `read` fills its buffer with the
/// ends from a document on.
///
/// This is an interpolation search. Ends grow almost linearly with the document number, so guessing in
/// proportion finds the first one in two or three reads. Every fourth step bisects instead, which bounds
/// the search whatever the lengths are.
#[inline]
pub(crate) fn search_ends(
    path: impl Display,
    documents: u64,
    tokens: u64,
    wanted: Range<u64>,
    mut read: impl FnMut(u64, &mut [i64]) -> Result<()>,
    mut f: impl FnMut(u64),
) -> Result<()> {
    // The first wanted end lies between the documents `low` and `high`. `below` is the end just before
    // `low`, and `above` the end at `high`.
    let (mut low, mut below, mut high, mut above) = (0, 0, documents, tokens);
    let mut buffer = [0; WINDOW as usize];
    for step in 1u64.. {
        let slack = (high - low).saturating_sub(WINDOW / 2);
        let share = wanted.start.saturating_sub(below) as f64 / (above - below).max(1) as f64;
        let guess = (((high - low) as f64 * share) as u64).saturating_sub(WINDOW / 2);
        let at = low + if step % 4 == 0 { slack / 2 } else { guess.min(slack) };
        let ends = &mut buffer[..WINDOW.min(documents - at) as usize];
        read(at, ends)?;
        let ends: &[u64] = bytemuck::cast_slice(ends);
        let (Some(&first), Some(&last)) = (ends.first(), ends.last()) else { break };
        if !ends.is_sorted() || first < below || first > above || last > tokens {
            return Err(out_of_order(path, at));
        }
        if first >= wanted.start && at > low {
            (high, above) = (at, first);
            continue;
        }
        ends.iter().filter(|end| wanted.contains(end)).for_each(|&end| f(end));
        (low, below) = (at + ends.len() as u64, last);
        if last >= wanted.end || low == documents {
            break;
        }
        if last >= wanted.start || low >= high {
            // The first is found: from here on, each step reads the next window.
            (high, above) = (low, tokens);
        } else if last > above {
            return Err(out_of_order(path, at));
        }
    }
    Ok(())
}
