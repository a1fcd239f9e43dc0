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
mod file;
mod files;
mod inspect;
pub(crate) mod jsonl;
mod listing;
mod queries;
mod quotes;
mod stream;
#[cfg(feature = "columnar")]
mod table;
#[cfg(feature = "columnar")]
mod table_json;
mod text;
mod tokens;

use std::io;

pub use documents::Document;
use documents::DocumentReader;
pub(crate) use feed::{Feed, Label};
use feed::{InputName, Item};
pub(crate) use files::open;
pub use queries::read_queries;

use crate::error::{Error, Result, list};
use crate::options::BuildOptions;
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

/// The caller's own documents as the only input, each with the number of records that were left out just before it.
pub(crate) fn from_documents<'a>(
    documents: impl Iterator<Item = Result<(Document, u64)>> + 'a,
    options: &BuildOptions,
) -> Result<(Content, Feed<'a>)> {
    let (reader, content) = DocumentReader::new(documents, options)?;
    let open =
        || Ok((Box::new(reader) as Box<dyn Reader>, InputName::new(documents::NAME, "document", None)));
    Ok((content, Feed::new(vec![Item { identity: None, bytes: None, open: Box::new(open) }], 0)))
}

/// Refuses a column in `keep` that the first input lacks, which is likely misspelt. A later input may lack one.
fn check_kept(
    name: &str,
    columns: &[String],
    has: impl Fn(&str) -> bool,
    options: &BuildOptions,
) -> Result<()> {
    let Some(missing) = options.keep.iter().find(|kept| !has(kept)) else { return Ok(()) };
    let names = list(columns.iter().map(|column| format!("{column:?}")));
    let fix = if columns.is_empty() {
        "it has no columns, so leave the option out".into()
    } else {
        format!("pick among {names}")
    };
    Err(Error::option("keep", format!("{name} has no column {missing:?}; {fix}")))
}

/// What is wrong with records in the shape of chats, in a build that is not of chats.
fn needs_chat(options: &BuildOptions) -> String {
    let (chat, column) = (options.spelling.set("chat", "true"), options.spelling.name("column"));
    format!(
        "it holds chats; pass {chat} to render them with the model's template, or name a column of text with {column}"
    )
}

/// The error for a failed read of the input `name`.
fn unreadable(name: &str, error: &io::Error) -> Error {
    use io::ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof, Unsupported};
    match error.kind() {
        // A failure of the network says all by itself.
        _ if let Some(cause) =
            error.get_ref().and_then(|cause| cause.downcast_ref::<shard_reader::Error>()) =>
        {
            let message = cause.to_string();
            Error::input(name, message.strip_prefix(&format!("{name}: ")).unwrap_or(&message))
        }
        Unsupported => Error::input(name, error),
        InvalidData | InvalidInput | UnexpectedEof | Other => {
            Error::input(name, format!("it is damaged or cut short ({error}); copy it again"))
        }
        _ => Error::input(name, format!("cannot read it: {error}")),
    }
}
