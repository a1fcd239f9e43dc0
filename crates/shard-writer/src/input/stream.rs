//! Opens a file or stdin as text, through the same decoding as the loader.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::Result;

use shard_reader::internal::{HEAD_BYTES, Peeked, json_lines, unsupported_kind};

type Bytes = Box<dyn Read>;

/// An input as text, with what a build needs besides: how much of the file has been read, and a way to put bytes back.
pub(crate) struct Stream {
    reader: BufReader<Bytes>,
    head: Vec<u8>,
    stored: Arc<AtomicU64>,
    /// Whether the bytes are those of the file, so that an offset in one is an offset in the other.
    pub is_plain: bool,
    /// What its lines stand for in messages.
    pub unit: &'static str,
}

impl Stream {
    /// Opens `path`, where `-` is stdin.
    pub fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            Self::decode(io::stdin(), path)
        } else {
            Self::decode(File::open(path)?, path)
        }
    }

    /// Opens the `stored` bytes of the file `path`.
    pub fn decode(stored: impl Read + 'static, path: &Path) -> io::Result<Self> {
        let count = Arc::default();
        let content =
            Peeked::new(Counted { inner: stored, count: Arc::clone(&count) }, HEAD_BYTES)?.decompressed()?;
        let is_utf32 = matches!(content.head(), [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..]);
        let utf32 = is_utf32.then_some("is UTF-32; save it as UTF-8");
        if let Some(problem) = unsupported_kind(&path.to_string_lossy(), content.head()).or(utf32) {
            return Err(io::Error::new(io::ErrorKind::Unsupported, format!("it {problem}")));
        }
        let text = content.into_text()?;
        let (head, is_plain) = (text.head().to_vec(), text.is_verbatim());
        Ok(Self {
            reader: BufReader::with_capacity(64 << 10, Box::new(text)),
            head,
            stored: count,
            is_plain,
            unit: "line",
        })
    }

    /// If this unread stream holds one JSON array, or indented objects, gives each record on a line of its own.
    pub fn into_json_lines(self) -> io::Result<Self> {
        if !json_lines::needs_conversion(&self.head) {
            return Ok(self);
        }
        let lines = Peeked::new(self.reader, HEAD_BYTES)?.into_json_lines()?;
        let (head, reader) = (lines.head().to_vec(), BufReader::new(Box::new(lines) as Bytes));
        Ok(Self { reader, head, stored: self.stored, is_plain: false, unit: "record" })
    }

    /// The lines of a plain file that start inside `bytes`, and the number of lines before them.
    pub fn lines_in(path: &Path, bytes: Range<u64>) -> io::Result<(Self, u64)> {
        let mut file = File::open(path)?;
        let (start, end) = (line_start(&mut file, bytes.start)?, line_start(&mut file, bytes.end)?);
        file.rewind()?;
        let (mut earlier, mut lines_before) = (BufReader::with_capacity(1 << 20, (&file).take(start)), 0);
        while let buffer @ [_, ..] = earlier.fill_buf()? {
            let len = buffer.len();
            lines_before += memchr::memchr_iter(b'\n', buffer).count() as u64;
            earlier.consume(len);
        }
        let stored = Arc::default();
        let lines: Bytes = Box::new(Counted { inner: file.take(end - start), count: Arc::clone(&stored) });
        Ok((
            Self { reader: BufReader::new(lines), head: Vec::new(), stored, is_plain: true, unit: "line" },
            lines_before,
        ))
    }

    /// The first bytes, whatever has been read since.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// Bytes taken from the file so far.
    pub fn bytes_read(&self) -> u64 {
        self.stored.load(Ordering::Relaxed)
    }

    /// Appends the next line with its end, or the next `limit` bytes of it. Returns their count.
    pub fn read_line(&mut self, line: &mut Vec<u8>, limit: usize) -> io::Result<usize> {
        self.reader.by_ref().take(limit as u64).read_until(b'\n', line)
    }

    /// Puts bytes back in front of what is unread.
    pub fn unread(&mut self, bytes: Vec<u8>) {
        let rest = std::mem::replace(&mut self.reader, BufReader::with_capacity(0, Box::new(io::empty())));
        self.reader = BufReader::with_capacity(64 << 10, Box::new(Cursor::new(bytes).chain(rest)));
    }

    pub fn reader(&mut self) -> &mut impl BufRead {
        &mut self.reader
    }
}

/// The first offset from `at` on where a line starts, or the file ends.
fn line_start(file: &mut File, at: u64) -> io::Result<u64> {
    let Some(before) = at.checked_sub(1) else { return Ok(0) };
    file.seek(SeekFrom::Start(before))?;
    Ok(before + BufReader::new(file).skip_until(b'\n')? as u64)
}

/// Counts the bytes that are taken from a file, under any layers of decoding.
pub(super) struct Counted<R> {
    pub inner: R,
    pub count: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(out)?;
        self.count.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}

impl<R: Seek> Seek for Counted<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}

/// Says why bytes are not text.
pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, String> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| {
        format!("invalid UTF-8 (byte 0x{:02X}), perhaps from another encoding", bytes[error.valid_up_to()])
    })
}
