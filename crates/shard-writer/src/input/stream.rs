//! Opens a file or stdin as clean UTF-8: decompressed, without a BOM, and decoded from UTF-16.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::Result;

/// Bytes at the start that are looked at to tell the format.
const HEAD_BYTES: u64 = 64 << 10;

type Bytes = Box<dyn Read>;

pub(crate) struct Stream {
    reader: BufReader<Bytes>,
    head: Vec<u8>,
    stored: Arc<AtomicU64>,
    /// Whether the bytes are those of the file, so that an offset in one is an offset in the other.
    pub is_plain: bool,
}

impl Stream {
    /// Opens `path`, where `-` is stdin.
    pub fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") { Self::decode(io::stdin()) } else { Self::decode(File::open(path)?) }
    }

    pub fn decode(stored: impl Read + 'static) -> io::Result<Self> {
        let count = Arc::default();
        let (mut head, mut rest) = peek(Box::new(Counted { inner: stored, count: Arc::clone(&count) }))?;
        let mut is_plain = true;
        let mut wrap = |head, rest, layer: &dyn Fn(Bytes) -> io::Result<Bytes>| {
            is_plain = false;
            peek(layer(Box::new(Cursor::new(head).chain(rest)))?)
        };
        match head[..] {
            [0x1F, 0x8B, ..] => {
                (head, rest) = wrap(head, rest, &|raw| Ok(Box::new(flate2::read::MultiGzDecoder::new(raw))))?;
            }
            // The second is a skippable frame, with which parallel compressors start.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
                (head, rest) = wrap(head, rest, &|raw| {
                    let mut decoder = zstd::Decoder::new(raw)?;
                    // Corpora made with `zstd --long=31` need the largest window.
                    decoder.window_log_max(if cfg!(target_pointer_width = "64") { 31 } else { 30 })?;
                    Ok(Box::new(decoder))
                })?;
            }
            _ => {}
        }
        refuse_unsupported(&head)?;
        if let Some(big_endian) = utf16_order(&head) {
            (head, rest) = wrap(head, rest, &|raw| Ok(Box::new(Utf16::new(raw, big_endian))))?;
        }
        if has_cr_lines(&head) {
            (head, rest) = wrap(head, rest, &|raw| Ok(Box::new(CrLines(raw))))?;
        }
        if head.starts_with(BOM) {
            head.drain(..BOM.len());
        }
        let reader =
            BufReader::with_capacity(64 << 10, Box::new(Cursor::new(head.clone()).chain(rest)) as Bytes);
        Ok(Self { reader, head, stored: count, is_plain })
    }

    /// The lines of a plain file that start inside `bytes`, and the offset of the first.
    pub fn lines_in(path: &Path, bytes: Range<u64>) -> io::Result<(Self, u64)> {
        let mut file = File::open(path)?;
        let (start, end) = (line_start(&mut file, bytes.start)?, line_start(&mut file, bytes.end)?);
        file.seek(SeekFrom::Start(start))?;
        let stored = Arc::default();
        let lines: Bytes = Box::new(Counted { inner: file.take(end - start), count: Arc::clone(&stored) });
        Ok((Self { reader: BufReader::new(lines), head: Vec::new(), stored, is_plain: true }, start))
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

pub(crate) const BOM: &[u8] = b"\xEF\xBB\xBF";

fn is_short(head: &[u8]) -> bool {
    (head.len() as u64) < HEAD_BYTES
}

fn has_cr_lines(head: &[u8]) -> bool {
    // A CR at the very end of a longer file's head may be half of a CRLF.
    let sure = if is_short(head) { head } else { &head[..head.len() - 1] };
    sure.contains(&b'\r') && !head.contains(&b'\n') && !head.contains(&0)
}

fn peek(mut reader: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    // A terminal would wait for a second end of input.
    let rest = if is_short(&head) { Box::new(io::empty()) } else { reader };
    Ok((head, rest))
}

/// The first offset from `at` on where a line starts, or the file ends.
fn line_start(file: &mut File, at: u64) -> io::Result<u64> {
    let Some(before) = at.checked_sub(1) else { return Ok(0) };
    file.seek(SeekFrom::Start(before))?;
    Ok(before + BufReader::new(file).skip_until(b'\n')? as u64)
}

fn refuse_unsupported(head: &[u8]) -> io::Result<()> {
    let problem = match head {
        [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, 0x26, ..] => {
            "is compressed with bzip2; pipe it in: bzcat FILE |"
        }
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => "is compressed with xz; pipe it in: xzcat FILE |",
        [0x04, 0x22, 0x4D, 0x18, ..] => "is compressed with lz4; pipe it in: lz4cat FILE |",
        [b'P', b'K', 3, 4, ..] => "is a zip archive or a spreadsheet; unpack it, or save it as CSV",
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => "is UTF-32; save it as UTF-8",
        _ if head.get(257..263).is_some_and(|magic| magic == b"ustar\0" || magic == b"ustar ")
            && head[256] == 0 =>
        {
            "is a tar archive; unpack it"
        }
        _ if head.starts_with(b"version https://git-lfs.github.com/spec/") => {
            "is a Git LFS pointer, not the data; run `git lfs pull`"
        }
        _ => return Ok(()),
    };
    Err(io::Error::new(io::ErrorKind::Unsupported, format!("it {problem}")))
}

/// Whether text is big- or little-endian UTF-16: by its BOM, or else by being mostly ASCII with
/// every other byte zero.
fn utf16_order(head: &[u8]) -> Option<bool> {
    let pairs = head.as_chunks::<2>().0;
    let mostly_ascii = |unit: fn([u8; 2]) -> u16| {
        let is_text = |&&pair: &&[u8; 2]| matches!(unit(pair), 9 | 10 | 13 | 32..127);
        let is_control = |&pair: &[u8; 2]| matches!(unit(pair), 0..9 | 14..27);
        pairs.iter().filter(is_text).count() * 2 > pairs.len() && !pairs.iter().any(is_control)
    };
    match head {
        [0xFF, 0xFE, ..] => Some(false),
        [0xFE, 0xFF, ..] => Some(true),
        _ if !head.contains(&0) => None,
        _ if mostly_ascii(u16::from_le_bytes) => Some(false),
        _ => mostly_ascii(u16::from_be_bytes).then_some(true),
    }
}

struct Counted<R> {
    inner: R,
    count: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(out)?;
        self.count.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}

/// A file whose lines end in a lone CR, as old Mac programs write them.
struct CrLines(Bytes);

impl Read for CrLines {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(out)?;
        out[..read].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(read)
    }
}

/// UTF-16 as UTF-8. What does not decode becomes a byte that is never valid UTF-8, so that its line
/// is reported like any other bad line.
struct Utf16 {
    inner: Bytes,
    big_endian: bool,
    undecoded: Vec<u8>,
    decoded: Cursor<Vec<u8>>,
}

impl Utf16 {
    fn new(inner: Bytes, big_endian: bool) -> Self {
        Self { inner, big_endian, undecoded: Vec::new(), decoded: Cursor::default() }
    }

    fn refill(&mut self) -> io::Result<()> {
        let at_end =
            self.inner.by_ref().take(HEAD_BYTES).read_to_end(&mut self.undecoded)? < HEAD_BYTES as usize;
        let unit = if self.big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        let (mut pairs, odd) = self.undecoded.as_chunks::<2>();
        // The first half of a surrogate pair waits for its second.
        if !at_end && pairs.last().is_some_and(|&pair| (0xD800..0xDC00).contains(&unit(pair))) {
            pairs = &pairs[..pairs.len() - 1];
        }
        let mut text = Vec::with_capacity(self.undecoded.len());
        for character in char::decode_utf16(pairs.iter().map(|&pair| unit(pair))) {
            match character {
                Ok(character) => text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
                Err(_) => text.push(0xFF),
            }
        }
        text.extend(odd.iter().map(|_| 0xFF));
        let used = pairs.len() * 2 + odd.len();
        self.undecoded.drain(..used);
        self.decoded = Cursor::new(text);
        Ok(())
    }
}

impl Read for Utf16 {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            self.refill()?;
        }
        self.decoded.read(out)
    }
}

/// Says why bytes are not text.
pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, String> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| {
        format!("invalid UTF-8 (byte 0x{:02X}), perhaps from another encoding", bytes[error.valid_up_to()])
    })
}
