//! Finds the inputs, tells what each holds, and reads it as chunks.
//!
//! The first input that holds anything decides whether the build is of text or of ids. Token files
//! are read through `shard_reader`, and all else by the readers here.

mod clutter;
#[cfg(feature = "columnar")]
mod columnar;
mod csv;
mod documents;
mod feed;
mod files;
mod inspect;
pub(crate) mod jsonl;
mod listing;
mod quotes;
mod stream;
mod text;
mod tokens;

use std::io;

pub use documents::Document;
use documents::DocumentReader;
pub(crate) use feed::{Feed, Label};
use feed::{Item, Origin};
pub(crate) use files::open;

use crate::error::{Error, Result};
use crate::record::{Chunk, Content};

/// One input. Its chunks depend on its contents alone, never on how a pipe delivers them.
pub(crate) trait Reader {
    fn next(&mut self) -> Result<Option<Chunk>>;
    /// How far into the input it is, in bytes as they are stored.
    fn bytes_read(&self) -> u64;
    /// Whether there is a column `input_ids` beside the text that is read.
    fn has_ids_too(&self) -> bool {
        false
    }
}

/// The caller's own documents as the only input.
pub(crate) fn from_documents<'a>(
    documents: impl Iterator<Item = Result<Document>> + 'a,
) -> Result<(Content, Feed<'a>)> {
    let (reader, content) = DocumentReader::new(documents)?;
    let open = || Ok((Box::new(reader) as Box<dyn Reader>, Origin::new("the documents", "document")));
    Ok((content, Feed::new(vec![Item { identity: None, bytes: None, open: Box::new(open) }], 0)))
}

/// The error for a failed read of the input `name`.
fn unreadable(name: &str, error: &io::Error) -> Error {
    use io::ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof, Unsupported};
    match error.kind() {
        Unsupported => Error::input(name, error),
        InvalidData | InvalidInput | UnexpectedEof | Other => {
            Error::input(name, format!("it is damaged or cut short ({error}); copy it again"))
        }
        _ => Error::input(name, format!("cannot read it: {error}")),
    }
}
