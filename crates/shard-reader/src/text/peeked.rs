//! A stream whose first bytes can be looked at before it is read.

use std::io::{self, BufReader, Cursor, Read};

use super::{Codec, encoding, json_array};

/// How many bytes at the start of a file are looked at to tell its encoding and line ends.
pub const HEAD_BYTES: u64 = 64 << 10;

/// A stream whose first bytes, its head, are known. Reading it starts with those.
///
/// A pipe cannot be read twice, so each layer of decoding looks at the head of the layer below.
pub struct Peeked<'a> {
    head: Cursor<Vec<u8>>,
    rest: Box<dyn Read + 'a>,
    head_bytes: u64,
    is_verbatim: bool,
}

impl<'a> Peeked<'a> {
    /// Reads the first `head_bytes` of `input`, or all of a shorter one.
    pub fn new(mut input: impl Read + 'a, head_bytes: u64) -> io::Result<Self> {
        let mut head = Vec::new();
        input.by_ref().take(head_bytes).read_to_end(&mut head)?;
        // A terminal that has ended once would wait for a second end of input.
        let has_ended = (head.len() as u64) < head_bytes;
        let rest: Box<dyn Read> = if has_ended { Box::new(io::empty()) } else { Box::new(input) };
        Ok(Self { head: Cursor::new(head), rest, head_bytes, is_verbatim: true })
    }

    /// The first bytes, whatever has been read since.
    pub fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    /// Whether nothing was decoded, so that but for a byte order mark these are the bytes of the file.
    pub fn is_verbatim(&self) -> bool {
        self.is_verbatim
    }

    /// The content, if the stream begins like gzip or Zstandard, and otherwise the stream itself.
    pub fn decompressed(self) -> io::Result<Self> {
        let Some(codec) = Codec::of(self.head()) else { return Ok(self) };
        let buffer_bytes = self.head_bytes as usize;
        self.decoded_by(|input| codec.decoder(BufReader::with_capacity(buffer_bytes, input)))
    }

    /// The stream as UTF-8 with no byte order mark. If its lines end in a lone CR, they now end in LF.
    ///
    /// Invalid UTF-8 passes unchanged, so that the caller can name its line. Invalid UTF-16 becomes U+FFFD.
    pub fn into_text(mut self) -> io::Result<Self> {
        if let Some(utf16) = encoding::utf16_of(self.head()) {
            self = self.decoded_by(|input| Ok(encoding::utf8_reader(input, Some(utf16))))?;
        }
        let is_whole = (self.head().len() as u64) < self.head_bytes;
        if encoding::has_cr_line_ends(self.head(), is_whole) {
            self = self.decoded_by(|input| Ok(encoding::CrToLf(input)))?;
        }
        if self.head().starts_with(encoding::BOM) {
            self.head.get_mut().drain(..encoding::BOM.len());
        }
        Ok(self)
    }

    /// Text that holds one JSON array, or indented objects, with each record on a line of its own. JSON Lines
    /// stays as it is.
    pub fn into_json_lines(self) -> io::Result<Self> {
        if !json_array::needs_conversion(self.head()) {
            return Ok(self);
        }
        self.decoded_by(|input| Ok(json_array::AsLines::new(BufReader::with_capacity(64 << 10, input))))
    }

    fn decoded_by<R: Read + 'a>(self, decoder: impl FnOnce(Self) -> io::Result<R>) -> io::Result<Self> {
        let head_bytes = self.head_bytes;
        Ok(Self { is_verbatim: false, ..Self::new(decoder(self)?, head_bytes)? })
    }
}

impl Read for Peeked<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.head.read(out)? {
            0 => self.rest.read(out),
            read => Ok(read),
        }
    }
}
