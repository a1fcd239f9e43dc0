//! Reads an open file front to back, with errors that name it and with reports of progress.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use super::{Context, HEAD};
use crate::os::{Progress, percent};
use crate::storage::{Cache, CacheKind, CacheWriter, OpenFile};
use crate::text::{HEAD_BYTES, Peeked};
use crate::types::{Error, Result};

pub(super) const CHUNK: usize = 256 << 10;

/// The error for a failed read of a stream. Whatever did not come from storage came from a decoder.
pub(super) fn failure(file: &OpenFile, cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::Unsupported => Error::FeatureNeeded { path: file.to_string(), feature: "zstd" },
        _ => Error::damaged(file, format!("cannot be decoded: {cause}")),
    })
}

/// Tells the user how much of a file has been read.
struct Reporting<'a, R> {
    input: R,
    done: u64,
    file: &'a OpenFile,
    progress: Option<&'a Progress>,
}

impl<R: Read> Read for Reporting<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(out)?;
        self.done += read as u64;
        if let Some(progress) = self.progress {
            let share = percent(self.done, self.file.size());
            progress.report(|| format!("decoding {} into the cache: {share}%", self.file));
        }
        Ok(read)
    }
}

/// The file's content, decompressed if it begins like a compressed file. It reports to `progress`, if that is given.
fn content<'a>(file: &'a OpenFile, progress: Option<&'a Progress>) -> io::Result<Peeked<'a>> {
    Peeked::new(Reporting { input: file.reader(0), done: 0, file, progress }, HEAD_BYTES)?.decompressed()
}

/// The first bytes of a compressed file's content. It reads as little as it can, since the file may be remote.
pub(super) fn decompressed_head(file: &OpenFile) -> Result<Vec<u8>> {
    let content =
        Peeked::new(BufReader::with_capacity(16 << 10, file.reader(0)), HEAD).and_then(Peeked::decompressed);
    content.map(|content| content.head().into()).map_err(|cause| failure(file, cause))
}

/// The file's content as text.
pub(super) fn text<'a>(file: &'a OpenFile, progress: Option<&'a Progress>) -> Result<impl BufRead + 'a> {
    let text = content(file, progress).and_then(Peeked::into_text).map_err(|cause| failure(file, cause))?;
    Ok(BufReader::with_capacity(CHUNK, text))
}

/// The file's content as JSON Lines, also if it is one JSON array.
pub(super) fn json_lines<'a>(
    file: &'a OpenFile,
    progress: Option<&'a Progress>,
) -> Result<impl BufRead + 'a> {
    let lines = content(file, progress).and_then(Peeked::into_text).and_then(Peeked::into_json_lines);
    Ok(BufReader::with_capacity(CHUNK, lines.map_err(|cause| failure(file, cause))?))
}

/// A decompressed copy of the file, in the cache. It may not exceed `limit` bytes.
pub(super) fn inflate(file: &OpenFile, limit: u64, context: &Context<'_>) -> Result<OpenFile> {
    let decode = move |file: Arc<OpenFile>, out: &mut CacheWriter, cache: &Cache| {
        let mut input = content(&file, Some(&cache.progress)).map_err(|cause| failure(&file, cause))?;
        let (mut buffer, mut total) = (vec![0; CHUNK], 0);
        loop {
            let read = input.read(&mut buffer).map_err(|cause| failure(&file, cause))?;
            total += read as u64;
            if total > limit {
                return Err(Error::damaged(
                    &file,
                    format!("decompresses to more than the {limit} bytes that its header or index allows"),
                ));
            } else if read == 0 {
                return file.check_unchanged();
            }
            out.write_all(&buffer[..read]).map_err(|cause| cache.error(cause))?;
        }
    };
    context.store.cache.decoded(CacheKind::Inflated, file, (), |_| true, decode)
}
