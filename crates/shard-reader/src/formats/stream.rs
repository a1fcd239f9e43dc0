//! Reads a file front to back as its author meant it: decompressed and, if it is text, as UTF-8.

use std::io::{self, BufRead, BufReader, Read, Write};

use super::{Context, HEAD};
use crate::os::percent;
use crate::storage::{Location, OpenFile};
use crate::types::{Error, Result};

pub(super) const CHUNK: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, 8, ..32, ..] => Some(Self::Gzip),
            // A frame, or the skippable frame that parallel compressors begin with.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn decoder<'a>(self, file: &OpenFile, input: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
        match self {
            Self::Gzip => Ok(Box::new(flate2::bufread::MultiGzDecoder::new(input))),
            #[cfg(feature = "zstd")]
            Self::Zstd => {
                Ok(Box::new(zstd::Decoder::with_buffer(input).map_err(|cause| failure(file, cause))?))
            }
            #[cfg(not(feature = "zstd"))]
            Self::Zstd => Err(Error::FeatureNeeded { path: file.to_string(), feature: "zstd" }),
        }
    }
}

/// The error for a failed read of a stream. Whatever did not come from storage came from a decoder.
pub(super) fn failure(file: &OpenFile, cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| Error::damaged(file, format!("cannot be decoded: {cause}")))
}

/// Tells the user how much of a file has been read.
struct Reporting<'a, R> {
    input: R,
    done: u64,
    file: &'a OpenFile,
    context: Option<&'a Context<'a>>,
}

impl<R: Read> Read for Reporting<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(out)?;
        self.done += read as u64;
        if let Some(context) = self.context {
            let share = percent(self.done, self.file.size());
            context.progress.report(|| format!("decoding {} into the cache: {share}%", self.file));
        }
        Ok(read)
    }
}

/// The file's content, decompressed if it begins like a compressed file.
pub(super) fn bytes<'a>(
    file: &'a OpenFile,
    context: Option<&'a Context<'a>>,
    buffer: usize,
) -> Result<Box<dyn Read + 'a>> {
    let input = Reporting { input: file.reader(0), done: 0, file, context };
    let mut input = BufReader::with_capacity(buffer, input);
    match Codec::of(input.fill_buf().map_err(|cause| failure(file, cause))?) {
        Some(codec) => codec.decoder(file, input),
        None => Ok(Box::new(input)),
    }
}

/// The first bytes of the file's content.
pub(super) fn head(file: &OpenFile, input: impl Read) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(HEAD).read_to_end(&mut head).map_err(|cause| failure(file, cause))?;
    Ok(head)
}

/// The file's content as UTF-8 with no byte order mark.
pub(super) fn text<'a>(file: &'a OpenFile, context: Option<&'a Context<'a>>) -> Result<impl BufRead + 'a> {
    let mut input = bytes(file, context, CHUNK)?;
    let head = head(file, &mut input)?;
    Ok(BufReader::with_capacity(CHUNK, as_utf8(head, input)))
}

/// `head` and then `rest` as UTF-8 with no byte order mark.
pub(super) fn as_utf8<'a>(mut head: Vec<u8>, rest: impl Read + 'a) -> Box<dyn Read + 'a> {
    let (mark, is_big_endian) = match head[..] {
        [0xef, 0xbb, 0xbf, ..] => (3, None),
        [0xff, 0xfe, ..] => (2, Some(false)),
        [0xfe, 0xff, ..] => (2, Some(true)),
        [1..128, 0, 1..128, 0, ..] => (0, Some(false)),
        [0, 1..128, 0, 1..128, ..] => (0, Some(true)),
        _ => (0, None),
    };
    head.drain(..mark);
    let input = io::Cursor::new(head).chain(rest);
    match is_big_endian {
        Some(is_big_endian) => Box::new(Utf16 { input, is_big_endian, decoded: io::Cursor::default() }),
        None => Box::new(input),
    }
}

struct Utf16<R> {
    input: R,
    is_big_endian: bool,
    decoded: io::Cursor<Vec<u8>>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            let unit = |pair: &[u8; 2]| {
                if self.is_big_endian { u16::from_be_bytes(*pair) } else { u16::from_le_bytes(*pair) }
            };
            let mut bytes = Vec::new();
            self.input.by_ref().take(CHUNK as u64).read_to_end(&mut bytes)?;
            if bytes.last_chunk().is_some_and(|last| (0xd800..0xdc00).contains(&unit(last))) {
                self.input.by_ref().take(2).read_to_end(&mut bytes)?;
            }
            let (pairs, []) = bytes.as_chunks() else {
                return Err(io::Error::other("its UTF-16 ends inside a character"));
            };
            let units: Vec<u16> = pairs.iter().map(unit).collect();
            self.decoded = io::Cursor::new(String::from_utf16_lossy(&units).into_bytes());
        }
        self.decoded.read(out)
    }
}

/// A decompressed copy of the file, in the cache. It may not exceed `limit` bytes.
pub(super) fn inflate(
    file: &OpenFile,
    location: &Location,
    limit: u64,
    context: &Context<'_>,
) -> Result<OpenFile> {
    let cache = &context.store.cache;
    let entry = cache.entry("inflated", file.content_key(), Some, |out| {
        let (mut input, mut buffer, mut total) = (bytes(file, Some(context), CHUNK)?, vec![0; CHUNK], 0);
        loop {
            let read = input.read(&mut buffer).map_err(|cause| failure(file, cause))?;
            total += read as u64;
            if total > limit {
                return Err(Error::damaged(
                    file,
                    format!("decompresses to more than the {limit} bytes it should have"),
                ));
            } else if read == 0 {
                return file.check_unchanged();
            }
            out.write_all(&buffer[..read]).map_err(|cause| cache.error(cause))?;
        }
    })?;
    let size = entry.size();
    Ok(entry.shown_as(location, size))
}
