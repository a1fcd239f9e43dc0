//! Documents from the caller's own iterator.

use std::iter::Peekable;

use super::{Reader, mask_flags};
use crate::error::{Error, Result};
use crate::record::{CHUNK_BYTES, Chunk, Content, Encoded, Entry, RecordKind, Texts, Tokens};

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
}

impl<I: Iterator<Item = Result<Document>>> Reader for DocumentReader<I> {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let (mut texts, mut tokens, mut flags) = (Texts::default(), Vec::<i64>::new(), Vec::new());
        while !texts.is_full() && size_of_val(&tokens[..]) < CHUNK_BYTES {
            // Peeking keeps the end, so an iterator is never asked again after it.
            let Some(document) = self.documents.next_if(|_| true).transpose()? else { break };
            self.number += 1;
            let (ids, mask) = match document {
                _ if document.kind() != self.kind => {
                    (Vec::new(), Err(format!("it is {}, and the first was {}", document.kind(), self.kind)))
                }
                Document::Text(text) => {
                    texts.push(&text);
                    continue;
                }
                Document::Ids(ids) => (ids, Ok(Vec::new())),
                Document::Masked { ids, mask } => {
                    let mask = mask_flags(&ids, &mask, "mask");
                    (ids, mask)
                }
            };
            texts.entries.push(match mask {
                Ok(mask) => {
                    tokens.extend_from_slice(&ids);
                    flags.extend(mask);
                    Entry::Document(ids.len())
                }
                Err(problem) => Entry::Bad { number: self.number, problem },
            });
        }
        self.bytes += (texts.text.len() + size_of_val(&tokens[..])) as u64;
        if self.kind == RecordKind::Text || texts.entries.is_empty() {
            return Ok(texts.into_chunk());
        }
        Ok(Some(Chunk::Ids(Encoded {
            tokens: Tokens::Wide(tokens),
            mask: flags,
            entries: texts.entries,
            lines: 0,
        })))
    }

    fn bytes_read(&self) -> u64 {
        self.bytes
    }
}
