//! Decimal integers between spaces, tabs, commas and line ends.

use std::io::Read;

use super::Context;
use super::decode::{self, Sink};
use super::stream::{self, CHUNK};
use crate::shard::ShardSpec;
use crate::storage::OpenFile;
use crate::text::BOM;
use crate::types::{Error, Format, Result};

/// The most digits in a number, so that any fits `i64`.
const MAX_DIGITS: usize = 18;
/// How much of a bad word an error shows.
const SHOWN: usize = 40;

fn is_separator(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b',' | b'\r' | b'\n')
}

/// Whether a file's first bytes are several numbers and nothing else.
pub(super) fn is_numbers(head: &[u8]) -> bool {
    head.iter().all(|&byte| byte.is_ascii_digit() || byte == b'-' || is_separator(byte))
        && head.split(|&byte| is_separator(byte)).filter(|word| !word.is_empty()).count() >= 4
}

pub(super) fn describe(file: &OpenFile, context: &Context<'_>) -> Result<ShardSpec> {
    decode::cached(file, Format::Text, (), context, |file, sink| parse(file, sink))
}

fn parse(file: &OpenFile, sink: &mut Sink<'_>) -> Result<()> {
    let mut reader = stream::text(file, Some(&sink.cache.progress))?;
    let (mut buffer, mut tokens, mut line) = (Vec::new(), Vec::new(), 1);
    loop {
        let read = reader
            .by_ref()
            .take(CHUNK as u64)
            .read_to_end(&mut buffer)
            .map_err(|cause| stream::failure(file, cause))?;
        // A word at the end may go on in the next chunk, unless it is too long already.
        let tail = buffer.iter().rev().take_while(|&&byte| !is_separator(byte)).count();
        let whole = if read == 0 || tail > SHOWN { buffer.len() } else { buffer.len() - tail };
        let lines = |text: &[u8]| text.iter().filter(|&&byte| byte == b'\n').count() as u64;
        tokens.clear();
        if let Err(at) = numbers(&buffer[..whole], &mut tokens) {
            let word: Vec<u8> =
                buffer[at..].iter().copied().take_while(|&byte| !is_separator(byte)).take(SHOWN).collect();
            let word = String::from_utf8_lossy(&word);
            let problem = format!(
                "{word:?} is not a token id; a text shard holds only integers between spaces, tabs, commas \
                 and line ends, so correct it, or tokenize the text with `tokenfeed build`"
            );
            return Err(Error::line(file, line + lines(&buffer[..at]), problem));
        }
        sink.tokens(&tokens)?;
        line += lines(&buffer[..whole]);
        buffer.drain(..whole);
        if read == 0 {
            return Ok(());
        }
    }
}

/// Appends the numbers of `text`, or gives the offset of the first word that is not one.
fn numbers(text: &[u8], out: &mut Vec<i64>) -> Result<(), usize> {
    let mut at = 0;
    while let Some(&first) = text.get(at) {
        if is_separator(first) {
            at += 1;
            continue;
        } else if first == BOM[0] && text[at..].starts_with(BOM) {
            // Joining files leaves their byte order marks inside.
            at += BOM.len();
            continue;
        }
        let start = at;
        at += usize::from(first == b'-');
        let (digits, value) = leading_number(&text[at..]);
        at += digits;
        if !(1..=MAX_DIGITS).contains(&digits) || text.get(at).is_some_and(|&byte| !is_separator(byte)) {
            return Err(start);
        }
        out.push(if first == b'-' { -value } else { value });
        at += 1;
    }
    Ok(())
}

/// How many digits `text` begins with, and their value if they are at most [`MAX_DIGITS`].
#[inline]
fn leading_number(text: &[u8]) -> (usize, i64) {
    // Up to seven digits are decoded inside one `u64`, with no branch on their count, which makes a whole file
    // about 1.6 times as fast to parse as with `str::parse`. XOR turns each digit into its value, and `others` has
    // the top bit of every byte that is above 9. Neighbouring digits are then joined in twos, fours and eights.
    if let Some(bytes) = text.first_chunk::<8>() {
        let word = u64::from_le_bytes(*bytes) ^ 0x3030_3030_3030_3030;
        let others =
            (word | ((word & 0x7f7f_7f7f_7f7f_7f7f) + 0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080;
        let digits = others.trailing_zeros() as usize / 8;
        if (1..8).contains(&digits) {
            let word = word << (64 - 8 * digits);
            let pairs = (word.wrapping_mul(10) + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
            let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
            return (digits, ((fours & 0xffff) * 10_000 + (fours >> 32)) as i64);
        }
    }
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (
        digits,
        text[..digits.min(MAX_DIGITS)].iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0')),
    )
}
