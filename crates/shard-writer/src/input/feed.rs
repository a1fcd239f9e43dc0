//! The chunks of all inputs in order, each with a position that a later run can find again.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Reader;
use crate::error::{BadRecord, Error, Result};
use crate::record::Chunk;
use crate::report::{Event, Events, Progress};
use crate::staging::Position;

/// A stream cannot be read twice. So while it is compared with an earlier run's, up to this much is kept in
/// memory, which lets the build start anew if it turns out to differ.
const REWIND_BYTES: usize = 32 << 20;

type Open<'a> = Box<dyn FnOnce() -> Result<(Box<dyn Reader + 'a>, Origin)> + 'a>;
/// The input being read, and its size.
type Current<'a> = (Box<dyn Reader + 'a>, Arc<Origin>, Option<u64>);

/// One input, not yet opened.
pub(crate) struct Item<'a> {
    /// A digest that changes when it does; `None` for a stream.
    pub identity: Option<u64>,
    pub bytes: Option<u64>,
    pub open: Open<'a>,
}

/// What messages say about an input.
pub(crate) struct Origin {
    pub name: String,
    /// What its records are called: "line", "row" or "document".
    unit: &'static str,
    /// The file and offset where reading starts, if not at the first line.
    start: Option<(PathBuf, u64)>,
    lines_before: OnceLock<u64>,
}

impl Origin {
    pub fn new(name: impl ToString, unit: &'static str) -> Self {
        Self { name: name.to_string(), unit, start: None, lines_before: OnceLock::new() }
    }

    pub fn starting_at(self, path: &Path, offset: u64) -> Self {
        Self { start: Some((path.to_owned(), offset)), ..self }
    }

    pub fn bad_record(&self, number: u64, problem: &str) -> BadRecord {
        // The lines of other parts are counted only when one's number is needed.
        let before = self.lines_before.get_or_init(|| {
            let Some((Ok(file), offset)) = self.start.as_ref().map(|(path, at)| (File::open(path), *at))
            else {
                return 0;
            };
            let mut earlier = BufReader::new(file.take(offset));
            std::iter::from_fn(|| earlier.skip_until(b'\n').ok().filter(|&read| read > 0)).count() as u64
        });
        BadRecord {
            input: self.name.clone(),
            unit: self.unit,
            number: before + number,
            problem: problem.to_owned(),
        }
    }
}

/// Where a chunk came from.
pub(crate) struct Label {
    pub position: Position,
    pub origin: Arc<Origin>,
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
            let Some((reader, origin, size)) = &mut self.current else {
                let Some(item) = self.items.pop_front() else { return Ok(None) };
                let (reader, origin) = (item.open)()?;
                self.current = Some((reader, Arc::new(origin), item.bytes));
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
            let label = Label { position: self.next, origin: Arc::clone(origin), bytes };
            self.next.chunk += 1;
            return Ok(Some((label, chunk)));
        }
    }
}
