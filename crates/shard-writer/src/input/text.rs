//! Plain text: a document per file, per line or per block of lines.
//!
//! Lines and documents may be of any length. A long one is passed on in pieces, which are cut so
//! that they give the ids of the whole.

use std::io::{self, BufRead};

use super::stream::{Stream, utf8};
use super::{Reader, unreadable};
use crate::error::{Error, Result};
use crate::options::{BuildOptions, Split};
use crate::record::{CHUNK_BYTES, Chunk, Entry, MAX_RECORD_BYTES, RecordOrigin, Texts};
use crate::spelling::Spelling;
use crate::tokenizer::Tokenizer;

pub(crate) struct TextReader {
    name: String,
    stream: Stream,
    split: Split,
    spelling: Spelling,
    tokenizer: Tokenizer,
    texts: Texts,
    /// Where the unfinished document starts in `texts.text`.
    start: usize,
    /// Whether a document has begun, in this chunk or an earlier one.
    in_document: bool,
    /// The line on which it began.
    first_line: u64,
    /// Bytes at `start` that an earlier chunk has already given.
    repeated: usize,
    /// The length at which the unfinished document is next looked at for a cut.
    cut_from: usize,
    /// The part of a line being read.
    line: Vec<u8>,
    /// The number of that line, from 1.
    number: u64,
    /// Whether the last piece that was read ended inside a line.
    mid_line: bool,
}

impl TextReader {
    pub fn new(name: &str, stream: Stream, options: &BuildOptions, tokenizer: &Tokenizer) -> Self {
        Self {
            name: name.to_owned(),
            stream,
            split: options.split,
            spelling: options.spelling,
            tokenizer: tokenizer.clone(),
            texts: Texts::default(),
            start: 0,
            in_document: options.split == Split::File,
            first_line: 1,
            repeated: 0,
            cut_from: CHUNK_BYTES,
            line: Vec::new(),
            number: 0,
            mid_line: false,
        }
    }

    /// Reads a line into `self.line`, or a piece of a long one that splits no character or CRLF.
    fn read_line(&mut self) -> io::Result<()> {
        self.line.clear();
        if self.stream.read_line(&mut self.line, CHUNK_BYTES)? == CHUNK_BYTES {
            for _ in 0..3 {
                match (self.line.last(), self.stream.reader().fill_buf()?.first()) {
                    (Some(b'\n'), _) => break,
                    (_, Some(0x80..0xC0 | b'\n')) => self.stream.read_line(&mut self.line, 1)?,
                    _ => break,
                };
            }
        }
        Ok(())
    }

    /// Adds `self.line` to the current document, and ends that document if `split` says so.
    fn take_line(&mut self) -> io::Result<()> {
        let starts = !self.mid_line;
        self.number += u64::from(starts);
        let ends = self.line.ends_with(b"\n");
        self.mid_line = !ends;
        let line = match utf8(&self.line) {
            Ok(line) if ends => line.strip_suffix("\r\n").unwrap_or(&line[..line.len() - 1]),
            Ok(line) => line,
            Err(problem) => {
                self.texts.entries.push(Entry::Bad { number: self.number, problem });
                if !ends {
                    self.stream.reader().skip_until(b'\n')?;
                }
                self.mid_line = false;
                if self.split == Split::Line {
                    self.end_document();
                }
                return Ok(());
            }
        };
        if self.split == Split::Block && starts {
            if line.trim().is_empty() {
                self.end_document();
                return Ok(());
            }
            if self.in_document {
                self.texts.text.push('\n');
            }
        }
        self.texts.text.push_str(line);
        if !std::mem::replace(&mut self.in_document, true) {
            self.first_line = self.number;
        }
        match self.split {
            Split::File if ends => self.texts.text.push('\n'),
            Split::Line if ends => self.end_document(),
            _ => {}
        }
        Ok(())
    }

    fn end_document(&mut self) {
        if std::mem::take(&mut self.in_document) {
            self.texts.origins.push(RecordOrigin::new(self.first_line, None));
            self.texts.entries.push(Entry::Document(self.texts.text.len() - self.start));
            (self.start, self.repeated, self.cut_from) = (self.texts.text.len(), 0, CHUNK_BYTES);
        }
    }

    /// Ends the chunk at `end` of its text, and starts the next with the text from `resume` on.
    fn take_chunk(&mut self, end: usize, resume: usize, overlap: usize, continues: bool) -> Option<Chunk> {
        let next =
            Texts { text: self.texts.text[resume..].to_owned(), overlap, continues, ..Texts::default() };
        self.texts.text.truncate(end);
        (self.start, self.repeated) = (0, end - resume);
        std::mem::replace(&mut self.texts, next).into_chunk()
    }

    /// Ends the chunk inside the unfinished document, if that is long and can be cut.
    fn cut(&mut self) -> Result<Option<Chunk>> {
        let document = &self.texts.text[self.start..];
        if document.len() < self.cut_from {
            return Ok(None);
        }
        let Some(cut) = self.tokenizer.cut(document, self.repeated)? else {
            if document.len() >= MAX_RECORD_BYTES {
                let problem = format!(
                    "line {}: {} MiB of one document give no word end at which to cut it; \
                     is this text? If so, try {}",
                    self.number,
                    MAX_RECORD_BYTES >> 20,
                    self.spelling.set("split", "line")
                );
                return Err(Error::input(&self.name, problem));
            }
            self.cut_from = (document.len() * 2).min(MAX_RECORD_BYTES);
            return Ok(None);
        };
        self.texts.origins.push(RecordOrigin::new(self.first_line, None));
        self.texts.entries.push(Entry::Piece(cut.at));
        self.cut_from = CHUNK_BYTES;
        Ok(self.take_chunk(self.start + cut.at, self.start + cut.resume, cut.overlap, true))
    }
}

impl Reader for TextReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        loop {
            self.read_line().map_err(|error| unreadable(&self.name, &error))?;
            if self.line.is_empty() {
                self.end_document();
                return Ok(self.take_chunk(self.start, self.start, 0, false));
            }
            self.take_line().map_err(|error| unreadable(&self.name, &error))?;
            if let Some(chunk) = self.cut()? {
                return Ok(Some(chunk));
            }
            if !self.in_document && self.texts.is_full() {
                return Ok(self.take_chunk(self.start, self.start, 0, false));
            }
            // Bad lines must not pile up while a document waits for its end.
            if self.texts.entries.len() * size_of::<Entry>() >= CHUNK_BYTES {
                if self.texts.entries.iter().any(|entry| matches!(entry, Entry::Document(_))) {
                    return Ok(self.take_chunk(self.start, self.start, 0, false));
                }
                let entries = std::mem::take(&mut self.texts.entries);
                return Ok(Texts { entries, ..Texts::default() }.into_chunk());
            }
        }
    }

    fn bytes_read(&self) -> u64 {
        self.stream.bytes_read()
    }
}
