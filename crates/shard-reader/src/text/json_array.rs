//! Reads a JSON array of records, or records that are each spread over many lines, as JSON Lines.
//!
//! Only brackets and strings are followed here. Each record is parsed later, like any other line.

use std::io::{self, BufRead, Read};

/// Whether a file has JSON that is not one record a line: an array of objects or strings, or indented objects.
pub(super) fn needs_conversion(head: &[u8]) -> bool {
    let Some((first, rest)) = head.trim_ascii_start().split_first() else { return false };
    match first {
        b'[' => matches!(rest.trim_ascii_start().first(), Some(b'{' | b'"' | b']')),
        b'{' => matches!(rest, [b'\n', b' ' | b'\t', ..] | [b'\r', b'\n', b' ' | b'\t', ..]),
        _ => false,
    }
}

/// Gives each record on a line of its own.
pub(super) struct AsLines<R> {
    input: R,
    state: State,
    converted: io::Cursor<Vec<u8>>,
}

#[derive(Default)]
struct State {
    in_array: bool,
    /// Open brackets inside the current record.
    depth: usize,
    in_string: bool,
    /// Whether the last byte was a backslash inside a string.
    in_escape: bool,
    /// Whether the current line has anything on it.
    in_record: bool,
}

impl<R> AsLines<R> {
    pub fn new(input: R) -> Self {
        Self { input, state: State::default(), converted: io::Cursor::default() }
    }
}

impl State {
    fn convert(&mut self, mut input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        while let Some((&byte, rest)) = input.split_first() {
            if self.in_string && !self.in_escape && !matches!(byte, b'"' | b'\\' | b'\n') {
                let plain = memchr::memchr3(b'"', b'\\', b'\n', input).unwrap_or(input.len());
                out.extend(&input[..plain]);
                input = &input[plain..];
                continue;
            }
            input = rest;
            match byte {
                // Past a broken string, nothing could tell where the next record starts.
                b'\n' if self.in_string => return Err(invalid("a string in its JSON has no closing quote")),
                _ if self.in_string => {
                    self.in_string = self.in_escape || byte != b'"';
                    self.in_escape = !self.in_escape && byte == b'\\';
                    out.push(byte);
                }
                b' ' | b'\t' | b'\r' | b'\n' => out.extend((self.depth > 0).then_some(b' ')),
                b'[' if self.depth == 0 && !self.in_array => self.in_array = true,
                b',' | b']' if self.depth == 0 && self.in_array => {
                    self.in_array = byte == b',';
                    self.end_record(out);
                }
                _ if self.depth == 0 && !self.in_array && byte != b'{' => {
                    return Err(invalid("it has something other than JSON objects and arrays"));
                }
                _ => {
                    out.push(byte);
                    self.in_record = true;
                    self.in_string = byte == b'"';
                    self.depth = (self.depth + usize::from(matches!(byte, b'{' | b'[')))
                        .saturating_sub(usize::from(matches!(byte, b'}' | b']')));
                    if self.depth == 0 && !self.in_array {
                        self.end_record(out);
                    }
                }
            }
        }
        Ok(())
    }

    fn end_record(&mut self, out: &mut Vec<u8>) {
        out.extend(std::mem::take(&mut self.in_record).then_some(b'\n'));
    }
}

fn invalid(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

impl<R: BufRead> Read for AsLines<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.converted.fill_buf()?.is_empty() {
            let input = self.input.fill_buf()?;
            if input.is_empty() && (self.state.in_array || self.state.in_record) {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "its JSON ends before all its brackets are closed",
                ));
            } else if input.is_empty() {
                return Ok(0);
            }
            self.converted.set_position(0);
            self.converted.get_mut().clear();
            self.state.convert(input, self.converted.get_mut())?;
            let len = input.len();
            self.input.consume(len);
        }
        self.converted.read(out)
    }
}
