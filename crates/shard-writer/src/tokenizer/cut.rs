//! Cuts a long document so that its pieces give the ids of the whole.
//!
//! A file of many gigabytes can be one document, which must neither sit in memory nor keep a single
//! core busy. Two things make a cut harmless. It lies at the end of a word, where the tokenizer is
//! seen to end a token by itself. And the next piece starts with the words before the cut, whose
//! ids are dropped, so whatever a tokenizer does at the start of a text (such as SentencePiece's
//! leading space) happens to ids that are not kept.

use super::Tokenizer;
use crate::error::Result;

/// Bytes on each side of a cut that are encoded to check it.
const CONTEXT: usize = 512;
/// Word ends to check before asking for more text.
const TRIES: usize = 32;

pub(crate) struct Cut {
    /// Where the first piece ends.
    pub at: usize,
    /// Where the second piece starts, at or before `at`.
    pub resume: usize,
    /// The second piece's ids that belong to `resume..at`.
    pub overlap: usize,
}

impl Tokenizer {
    /// A cut late in `text` and past `from`, if there is a safe one.
    pub(crate) fn cut(&self, text: &str, from: usize) -> Result<Option<Cut>> {
        if self.is_bytes() {
            // Trailing white space stays with the next piece, where it may yet be stripped.
            let at = text.trim_end().len();
            return Ok((at > from).then_some(Cut { at, resume: at, overlap: 0 }));
        }
        let end = text.floor_char_boundary(text.len().saturating_sub(CONTEXT));
        // What is checked must lie inside the text, also once that is stripped.
        let from = from.max(text.len() - text.trim_start().len() + CONTEXT);
        let at_space = word_ends(text, from, end, char::is_whitespace).take(TRIES);
        let at_mark = word_ends(text, from, end, |next| !next.is_alphanumeric()).take(TRIES);
        for at in at_space.chain(at_mark) {
            let resume = text.floor_char_boundary(at - CONTEXT);
            let before = self.encode(&text[resume..at])?;
            let across = self.encode(&text[resume..text.floor_char_boundary(at + CONTEXT)])?;
            if across.starts_with(&before) {
                return Ok(Some(Cut { at, resume, overlap: before.len() }));
            }
        }
        Ok(None)
    }
}

/// Places in `from..end`, last first, between a letter or digit and a character that `ends` a word.
fn word_ends(text: &str, from: usize, end: usize, ends: fn(char) -> bool) -> impl Iterator<Item = usize> {
    let mut next = None;
    text[..end].char_indices().rev().take_while(move |&(at, _)| at >= from).filter_map(move |(at, this)| {
        let is_end = next.replace(this).is_some_and(ends) && this.is_alphanumeric();
        is_end.then_some(at + this.len_utf8())
    })
}
