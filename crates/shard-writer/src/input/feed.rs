//! The chunks of all inputs in order, each with a position that a later run can find again.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Reader;
use crate::error::{BadRecord, Error, Result};
use crate::record::Chunk;
use crate::report::{Event, Events, Progress};
use crate::staging::Position;

/// A stream cannot be read twice. So while it is compared with an earlier run's, up to this much is kept in
/// memory, which lets the build start anew if it turns out to differ.
const REWIND_BYTES: usize = 32 << 20;

type Open<'a> = Box<dyn FnOnce() -> Result<(Box<dyn Reader + 'a>, InputName)> + 'a>;
/// The input being read, and its size.
type Current<'a> = (Box<dyn Reader + 'a>, Arc<InputName>, Option<u64>);

/// One input, not yet opened.
pub(crate) struct Item<'a> {
    /// A digest that changes when it does; `None` for a stream.
    pub identity: Option<u64>,
    pub bytes: Option<u64>,
    pub open: Open<'a>,
}

/// What messages and origins say about an input.
pub(crate) struct InputName {
    pub name: String,
    /// What its records are called: "line", "row" or "document".
    unit: &'static str,
    /// What its documents' origins call it.
    pub file: Option<Arc<str>>,
    /// The lines of the file that belong to earlier parts.
    pub lines_before: u64,
}

impl InputName {
    pub fn new(name: impl ToString, unit: &'static str, file: Option<Arc<str>>) -> Self {
        Self { name: name.to_string(), unit, file, lines_before: 0 }
    }

    pub fn bad_record(&self, number: u64, problem: &str) -> BadRecord {
        BadRecord { input: self.name.clone(), unit: self.unit, number, problem: problem.to_owned() }
    }
}

/// Where a chunk came from.
pub(crate) struct Label {
    pub position: Position,
    pub input: Arc<InputName>,
    /// Input done after this chunk.
    pub bytes: u64,
}

/// Reads the inputs one after the other.
pub(crate) struct Feed<'a> {
    items: VecDeque<Item<'a>>,
    /// Each input's `Position::files`; empty if one is a stream.
    files: Vec<u64>,
    is_stream: bool,
    total_bytes: Option<u64>,
    /// For a part, a digest of the inputs of all parts.
    listing: u64,
    current: Option<Current<'a>>,
    next: Position,
    /// The size of the inputs that are done.
    bytes: u64,
    /// Chunks that `seek` has read and that are still to be given out.
    held: VecDeque<(Label, Chunk)>,
}

impl<'a> Feed<'a> {
    pub fn new(items: Vec<Item<'a>>, listing: u64) -> Self {
        let mut digest = 0;
        let chained = items.iter().map(|item| {
            digest = xxh3_64_with_seed(&item.identity?.to_le_bytes(), digest);
            Some(digest)
        });
        let files: Option<Vec<_>> = chained.collect();
        Self {
            is_stream: files.is_none(),
            files: files.unwrap_or_default(),
            total_bytes: items.iter().map(|item| item.bytes).sum(),
            items: items.into(),
            listing,
            current: None,
            next: Position::default(),
            bytes: 0,
            held: VecDeque::new(),
        }
    }

    /// A digest of all input files' paths, sizes and times; `None` if one is a stream.
    pub fn identity(&self) -> Option<u64> {
        (!self.is_stream).then(|| self.files.last().copied().unwrap_or(0))
    }

    pub fn listing(&self) -> u64 {
        self.listing
    }

    pub fn total_bytes(&self) -> Option<u64> {
        self.total_bytes
    }

    /// Input that an earlier run has done.
    pub fn bytes_before(&self) -> u64 {
        self.held.front().map_or(0, |(label, _)| label.bytes)
    }

    /// Whether the files up to `position` are still those that it was taken in.
    pub fn has_same_files(&self, position: &Position) -> bool {
        if self.is_stream {
            position.files == 0
        } else {
            self.files.get(position.input) == Some(&position.files)
        }
    }

    /// Moves to the chunk at `position`, reading but not tokenizing what it cannot jump over. If the
    /// contents differ from the earlier run's, it stays at the start and returns `false`.
    pub fn seek(&mut self, position: &Position, folder: &Path, events: &mut Events<'_>) -> Result<bool> {
        if !self.is_stream {
            self.bytes = self.items.drain(..position.input).filter_map(|item| item.bytes).sum();
            self.next.input = position.input;
        }
        let mut passed = (self.next.input == 0).then(VecDeque::new);
        let mut passed_bytes = 0;
        while let Some((label, chunk)) = self.next()? {
            if label.position == *position {
                self.held.push_back((label, chunk));
                return Ok(true);
            }
            let is_past = (label.position.input, label.position.chunk) >= (position.input, position.chunk);
            let progress =
                Progress { bytes: label.bytes, total_bytes: self.total_bytes, ..Progress::default() };
            events.send(Event::Progress(progress))?;
            passed_bytes += chunk.memory_size();
            passed = passed.filter(|_| passed_bytes <= REWIND_BYTES);
            if let Some(passed) = &mut passed {
                passed.push_back((label, chunk));
            }
            if is_past {
                break;
            }
        }
        let problem = "the input differs from that of the unfinished build here; give the same input from its \
                       start to go on, or delete this folder to start anew";
        // No input at all is more likely a broken pipe than new data.
        let ended = self.current.is_none() && passed_bytes == 0;
        self.held = passed.filter(|_| !ended).ok_or_else(|| Error::output(folder, problem))?;
        Ok(false)
    }

    pub fn next(&mut self) -> Result<Option<(Label, Chunk)>> {
        if let Some(held) = self.held.pop_front() {
            return Ok(Some(held));
        }
        loop {
            let Some((reader, name, size)) = &mut self.current else {
                let Some(item) = self.items.pop_front() else { return Ok(None) };
                let (reader, name) = (item.open)()?;
                self.current = Some((reader, Arc::new(name), item.bytes));
                continue;
            };
            let Some(chunk) = reader.next()? else {
                self.bytes += size.unwrap_or(reader.bytes_read());
                let contents = if self.is_stream { self.next.contents } else { 0 };
                self.next = Position { input: self.next.input + 1, contents, ..Position::default() };
                self.current = None;
                continue;
            };
            self.next.files = self.files.get(self.next.input).copied().unwrap_or(0);
            self.next.contents = chunk.digest(self.next.contents);
            let bytes = self.bytes + reader.bytes_read().min(size.unwrap_or(u64::MAX));
            let label = Label { position: self.next, input: Arc::clone(name), bytes };
            self.next.chunk += 1;
            return Ok(Some((label, chunk)));
        }
    }
}
