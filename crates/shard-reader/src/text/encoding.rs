//! Byte order marks, UTF-16 and old line ends.

use std::io::{self, Read};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The byte order mark of UTF-8.
pub(crate) const BOM: &[u8] = b"\xEF\xBB\xBF";

/// `input` as UTF-8, going by its byte order mark, which is dropped. Without one it passes unchanged.
pub fn without_bom(input: impl Read) -> impl Read {
    utf8_reader(input, None)
}

pub(super) fn utf8_reader<R: Read>(input: R, encoding: Option<&'static Encoding>) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().encoding(encoding).utf8_passthru(true).strip_bom(true).build(input)
}

/// Which UTF-16 a file is in, if any.
///
/// Without a byte order mark, it must have no control characters, and either be mostly ASCII or begin like a JSON
/// object. Small tokens stored in 16 bits seldom pass that.
pub(super) fn utf16_of(head: &[u8]) -> Option<&'static Encoding> {
    let is_text = |decode: fn([u8; 2]) -> u16| {
        let units = || head.as_chunks().0.iter().map(|&pair| decode(pair));
        let ascii = units().filter(|unit| matches!(unit, 9 | 10 | 13 | 32..127)).count();
        let is_json = units().filter(|&unit| unit > 32).take(2).eq(b"{\"".map(u16::from));
        (ascii * 2 > units().count() || is_json) && !units().any(|unit| matches!(unit, 0..9 | 14..27))
    };
    match head {
        [0xFF, 0xFE, ..] => Some(UTF_16LE),
        [0xFE, 0xFF, ..] => Some(UTF_16BE),
        _ if !head.contains(&0) => None,
        _ if is_text(u16::from_le_bytes) => Some(UTF_16LE),
        _ => is_text(u16::from_be_bytes).then_some(UTF_16BE),
    }
}

/// Whether lines end in a lone CR, as old Mac programs write them. `is_whole` says that `head` is all there is.
pub(super) fn has_cr_line_ends(head: &[u8], is_whole: bool) -> bool {
    // A CR at the very end of a longer file's head may be half of a CRLF.
    let certain = if is_whole { head } else { &head[..head.len() - 1] };
    certain.contains(&b'\r') && !head.contains(&b'\n') && !head.contains(&0)
}

/// Turns every CR into LF.
pub(super) struct CrToLf<R>(pub R);

impl<R: Read> Read for CrToLf<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(out)?;
        out[..read].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(read)
    }
}
