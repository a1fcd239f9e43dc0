//! Documents from the caller's own iterator.

use std::iter::Peekable;

use shard_reader::internal::{MaskEvidence, MaskKind};

use super::Reader;
use crate::error::{Error, Result};
use crate::record::{CHUNK_BYTES, Chunk, Content, Encoded, Entry, RecordKind, Texts};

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
    fn kind(&self) -> RecordKind {
        match self {
            Self::Text(_) => RecordKind::Text,
            Self::Ids(_) => RecordKind::Ids,
            Self::Masked { .. } => RecordKind::MaskedIds,
        }
    }
}

pub(crate) struct DocumentReader<I: Iterator> {
    documents: Peekable<I>,
    kind: RecordKind,
    number: u64,
    bytes: u64,
}

impl<I: Iterator<Item = Result<Document>>> DocumentReader<I> {
    /// The first document decides what all are.
    pub fn new(documents: I) -> Result<(Self, Content)> {
        let mut documents = documents.peekable();
        documents.next_if(Result::is_err).transpose()?;
        let Some(Ok(first)) = documents.peek() else { return Err(Error::NoTokens { empty: 0, bad: 0 }) };
        let content = Content::of(first.kind());
        Ok((Self { kind: first.kind(), documents, number: 0, bytes: 0 }, content))
    }

    fn next_document(&mut self) -> Result<Option<Document>> {
        self.number += 1;
        // Peeking keeps the end, so an iterator is never asked again after it.
        self.documents.next_if(|_| true).transpose()
    }

    fn wrong_kind(&self, document: &Document) -> String {
        format!("it is {}, and the first was {}", document.kind(), self.kind)
    }

    fn next_texts(&mut self) -> Result<Option<Chunk>> {
        let mut texts = Texts::default();
        while !texts.is_full()
            && let Some(document) = self.next_document()?
        {
            match document {
                Document::Text(text) => texts.push(&text),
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
            if let Err(problem) = pushed {
                encoded.entries.push(Entry::Bad { number: self.number, problem });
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

impl<I: Iterator<Item = Result<Document>>> Reader for DocumentReader<I> {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let chunk = if self.kind == RecordKind::Text { self.next_texts()? } else { self.next_ids()? };
        self.bytes += chunk.as_ref().map_or(0, Chunk::memory_size) as u64;
        Ok(chunk)
    }

    fn bytes_read(&self) -> u64 {
        self.bytes
    }
}
