//! Documents from the caller's own iterator.

use std::io::Cursor;
use std::iter::Peekable;
use std::path::Path;
use std::sync::Arc;

use shard_reader::internal::{MaskEvidence, MaskKind};

use super::stream::Stream;
use super::{Reader, check_kept, jsonl, unreadable};
use crate::error::{Error, Result};
use crate::options::BuildOptions;
use crate::record::{
    CHUNK_BYTES, Chunk, Content, Encoded, Entry, JsonColumns, RecordKind, RecordOrigin, Texts,
};

/// What messages call them.
pub(super) const NAME: &str = "the documents";

/// One document. All those of a build are of the same kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Document {
    /// Text, which is tokenized.
    Text(String),
    /// Ids, which are stored as they are.
    Ids(Vec<i64>),
    /// Ids with a loss mask.
    Masked {
        /// The tokens.
        ids: Vec<i64>,
        /// A value a token: ones and zeros, or labels that are the token or -100.
        mask: Vec<i64>,
    },
    /// A JSON object, which is read like a line of JSON Lines. It may be a chat, and may have columns to keep.
    Json(String),
}

impl From<String> for Document {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&String> for Document {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<&str> for Document {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl<T: Into<i64>> From<Vec<T>> for Document {
    fn from(ids: Vec<T>) -> Self {
        Self::Ids(ids.into_iter().map(Into::into).collect())
    }
}

impl Document {
    /// `None` for JSON, which may hold any kind.
    fn kind(&self) -> Option<RecordKind> {
        match self {
            Self::Text(_) => Some(RecordKind::Text),
            Self::Ids(_) => Some(RecordKind::Ids),
            Self::Masked { .. } => Some(RecordKind::MaskedIds),
            Self::Json(_) => None,
        }
    }

    /// If it is JSON, that on one line. A line end can only be white space there.
    fn line(&self) -> Option<String> {
        if let Self::Json(json) = self { Some(json.replace(['\n', '\r'], " ") + "\n") } else { None }
    }
}

pub(crate) struct DocumentReader<I: Iterator> {
    documents: Peekable<I>,
    kind: RecordKind,
    /// What to take from them, if they are JSON.
    columns: Option<Arc<JsonColumns>>,
    number: u64,
    bytes: u64,
}

impl<I: Iterator<Item = Result<(Document, u64)>>> DocumentReader<I> {
    /// The first document decides what all are.
    pub fn new(documents: I, options: &BuildOptions) -> Result<(Self, Content)> {
        let mut documents = documents.peekable();
        documents.next_if(Result::is_err).transpose()?;
        let Some(Ok((first, _))) = documents.peek() else { return Err(Error::NoTokens { empty: 0, bad: 0 }) };
        let columns = match first.line() {
            Some(line) => {
                let mut line = Stream::decode(Cursor::new(line), Path::new(NAME))
                    .map_err(|error| unreadable(NAME, &error))?;
                Some(
                    jsonl::columns(NAME, &mut line, true, options)?
                        .ok_or_else(|| Error::input(NAME, "the first is empty, and must be a JSON object"))?,
                )
            }
            None if options.chat.is_some() => {
                return Err(Error::option(
                    "chat",
                    "the documents are texts or ids; give records with messages, or leave the option out",
                ));
            }
            None => check_kept(NAME, &[], |_| false, options).map(|()| None)?,
        };
        let kind = columns.as_ref().map(JsonColumns::kind).or(first.kind()).unwrap_or(RecordKind::Text);
        let default_masks = columns.as_ref().map(JsonColumns::default_masks).unwrap_or_default();
        let reader = Self { kind, columns: columns.map(Arc::new), documents, number: 0, bytes: 0 };
        Ok((reader, Content { default_masks, ..Content::of(kind) }))
    }

    fn next_document(&mut self) -> Result<Option<Document>> {
        // Peeking keeps the end, so an iterator is never asked again after it.
        let next = self.documents.next_if(|_| true).transpose()?;
        Ok(next.inspect(|(_, skipped)| self.number += skipped + 1).map(|(document, _)| document))
    }

    fn wrong_kind(&self, document: &Document) -> String {
        format!(
            "it is {}, and the first was {}",
            document.kind().map_or("JSON".into(), |kind| kind.to_string()),
            self.kind
        )
    }

    /// Each document is on the line of its number, so one that the caller left out leaves a blank line.
    fn next_lines(&mut self, columns: Arc<JsonColumns>) -> Result<Option<Chunk>> {
        let (mut bytes, mut before) = (Vec::new(), self.number);
        while bytes.len() < CHUNK_BYTES
            && let Some(document) = self.next_document()?
        {
            bytes.extend((std::mem::replace(&mut before, self.number) + 1..self.number).map(|_| b'\n'));
            // A list is refused as any other line that is no object.
            bytes.extend(document.line().as_deref().unwrap_or("[]\n").bytes());
        }
        Ok((!bytes.is_empty()).then_some(Chunk::JsonLines { bytes, columns }))
    }

    fn next_texts(&mut self) -> Result<Option<Chunk>> {
        let mut texts = Texts::default();
        while !texts.is_full()
            && let Some(document) = self.next_document()?
        {
            match document {
                Document::Text(text) => texts.push(&text, RecordOrigin::new(self.number, None)),
                other => {
                    texts.entries.push(Entry::Bad { number: self.number, problem: self.wrong_kind(&other) })
                }
            }
        }
        Ok(texts.into_chunk())
    }

    fn next_ids(&mut self) -> Result<Option<Chunk>> {
        let mut encoded = Encoded::default();
        while encoded.tokens.memory_size() < CHUNK_BYTES
            && size_of_val(&encoded.entries[..]) < CHUNK_BYTES
            && let Some(document) = self.next_document()?
        {
            let pushed = match (&document, self.kind) {
                (Document::Ids(ids), RecordKind::Ids) => encoded.push_ids(ids, None),
                (Document::Masked { ids, mask }, RecordKind::MaskedIds) => {
                    push_masked(&mut encoded, ids, mask)
                }
                _ => Err(self.wrong_kind(&document)),
            };
            match pushed {
                Ok(()) => encoded.origins.push(RecordOrigin::new(self.number, None)),
                Err(problem) => encoded.entries.push(Entry::Bad { number: self.number, problem }),
            }
        }
        Ok((!encoded.entries.is_empty()).then_some(Chunk::Ids(encoded)))
    }
}

/// An iterator has no files, so each document shows by itself whether its mask holds flags or labels.
fn push_masked(encoded: &mut Encoded, ids: &[i64], mask: &[i64]) -> Result<(), String> {
    if mask.len() != ids.len() {
        return Err(format!("its mask has {} values for {} ids", mask.len(), ids.len()));
    }
    let mut evidence = MaskEvidence::default();
    evidence.observe(mask, ids);
    encoded.push_ids(ids, Some((MaskKind::NAMED.given(evidence), mask)))
}

impl<I: Iterator<Item = Result<(Document, u64)>>> Reader for DocumentReader<I> {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let chunk = match (self.columns.clone(), self.kind) {
            (Some(columns), _) => self.next_lines(columns)?,
            (None, RecordKind::Text) => self.next_texts()?,
            (None, _) => self.next_ids()?,
        };
        self.bytes += chunk.as_ref().map_or(0, Chunk::memory_size) as u64;
        Ok(chunk)
    }

    fn bytes_read(&self) -> u64 {
        self.bytes
    }
}
