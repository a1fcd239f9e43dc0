//! Decodes a row, in parts that end where a document or a masked run does.

use batcher::Row;
use serde::Serialize;
use shard_writer::{Result, Tokenizer};

use super::decode;

/// How many tokens before a part are decoded with it. Some tokenizers drop a space at the start of a text.
const CONTEXT: usize = 4;

/// The text of a [`Row`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RowText {
    /// All of it.
    pub text: String,
    /// The same in parts.
    pub parts: Vec<RowPart>,
}

/// Consecutive tokens of one document that are all masked, or all not.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RowPart {
    /// The index in the row of its first token.
    pub start: usize,
    /// Those tokens, decoded.
    pub text: String,
    /// Whether the mask keeps them from being trained on.
    pub masked: bool,
    /// Whether it is the first part of one of the row's `documents`.
    pub starts_document: bool,
}

impl RowText {
    /// `None` for a row of padding, or one whose data is gone.
    pub fn of(row: &Row, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let Some(tokens) = &row.tokens else { return Ok(None) };
        let decode = |tokens| decode(tokenizer, tokens);
        let masked_edges = row.masked.iter().flat_map(|span| [span.start, span.start + span.tokens]);
        let mut cuts: Vec<_> = row
            .documents
            .iter()
            .map(|part| part.start)
            .chain(masked_edges)
            .chain([0, tokens.len()])
            .collect();
        cuts.sort_unstable();
        cuts.dedup();

        let mut parts = Vec::new();
        for &[start, end] in cuts.array_windows() {
            let from = start.saturating_sub(CONTEXT);
            let text = match decode(&tokens[from..end])?.strip_prefix(&decode(&tokens[from..start])?) {
                Some(text) => text.to_owned(),
                None => decode(&tokens[start..end])?,
            };
            let spans_begun = &row.masked[..row.masked.partition_point(|span| span.start <= start)];
            parts.push(RowPart {
                start,
                text,
                masked: spans_begun.last().is_some_and(|span| start < span.start + span.tokens),
                starts_document: row.documents.binary_search_by_key(&start, |part| part.start).is_ok(),
            });
        }
        Ok(Some(Self { text: decode(tokens)?, parts }))
    }
}
