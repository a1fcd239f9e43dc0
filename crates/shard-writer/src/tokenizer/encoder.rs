//! Encodes texts one after the other, and finds the tokens that overlap parts of a text.

#![cfg_attr(not(feature = "tokenizers"), allow(dead_code, unused_variables))]

use std::ops::Range;

use super::Tokenizer;
#[cfg(feature = "tokenizers")]
use super::engine::{Engine, Session};
use crate::error::Result;

/// Put inside the text of a special token, this keeps it from being matched. It is itself left out of the tokens.
///
/// It is a sign of SignWriting, since it must be printable and pass through any normalizer.
pub(crate) const ESCAPE: char = '\u{1D9FF}';

/// Which of the added tokens that a text spells out become their ids.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Matching {
    All,
    NoSpecialTokens,
    /// Those with no [`ESCAPE`] in them.
    Unescaped,
}

/// A place where a token is known to start: at the start of a text, or beside an added token.
#[derive(Clone, Copy)]
pub(super) struct Anchor {
    /// In bytes of the text.
    pub offset: usize,
    /// The number of tokens before it.
    pub token: usize,
}

/// Gathers the ids of several texts in one buffer.
pub(crate) struct Encoder<'a> {
    tokenizer: &'a Tokenizer,
    ids: Vec<u32>,
    /// Those of the last text.
    anchors: Vec<Anchor>,
    /// How many of the ids are special tokens that the texts spell out.
    pub special_tokens: u64,
    /// How many are among [`Tokenizer::corrected_tokens`].
    pub corrected_tokens: u64,
    #[cfg(feature = "tokenizers")]
    session: Option<Session<'a>>,
}

impl Tokenizer {
    pub(crate) fn encoder(&self) -> Encoder<'_> {
        Encoder {
            tokenizer: self,
            ids: Vec::new(),
            anchors: Vec::new(),
            special_tokens: 0,
            corrected_tokens: 0,
            #[cfg(feature = "tokenizers")]
            session: self.loaded.engine.as_ref().map(Engine::session),
        }
    }

    /// The text of each added token that `text` spells out, in order.
    pub(crate) fn added_tokens_in(&self, text: &str) -> Result<Vec<&str>> {
        #[cfg(feature = "tokenizers")]
        if let Some(mut session) = self.loaded.engine.as_ref().map(Engine::session) {
            let encoding = session.encode(text, 0, Matching::All).map_err(|problem| self.error(problem))?;
            let added = encoding.matched.iter().filter_map(|&at| self.loaded.added.get(&encoding.ids[at]));
            return Ok(added.map(|added| &*added.text).collect());
        }
        Ok(Vec::new())
    }
}

impl Encoder<'_> {
    /// Adds the ids of `text` but for the first `skip`, and returns how many that is.
    pub fn push(&mut self, text: &str, skip: usize) -> Result<usize> {
        self.push_matching(text, skip, self.matching(false))
    }

    /// Adds the ids of `text`, and returns a flag for each: 1 if it overlaps one of `spans`, which are in bytes.
    ///
    /// In a chat, the template's special tokens are always matched. Those that must stay text have an [`ESCAPE`].
    pub fn push_with_spans(&mut self, text: &str, spans: &[Range<usize>], is_chat: bool) -> Result<Vec<u8>> {
        let (first, matching) = (self.ids.len(), self.matching(is_chat));
        let mut flags = vec![0; self.push_matching(text, 0, matching)?];
        for span in spans.iter().filter(|span| !span.is_empty()) {
            let (start, _) = self.tokens_before(text, span.start, first, matching)?;
            let (end, is_inside_token) = self.tokens_before(text, span.end, first, matching)?;
            let end = flags.len().min(end + usize::from(is_inside_token));
            flags[start.min(end)..end].fill(1);
        }
        Ok(flags)
    }

    fn matching(&self, is_chat: bool) -> Matching {
        match (self.tokenizer.special_tokens_as_text, is_chat) {
            (false, _) => Matching::All,
            (true, false) => Matching::NoSpecialTokens,
            (true, true) => Matching::Unescaped,
        }
    }

    fn push_matching(&mut self, text: &str, skip: usize, matching: Matching) -> Result<usize> {
        let before = self.ids.len();
        #[cfg(feature = "tokenizers")]
        if let Some(session) = &mut self.session {
            let encoding =
                session.encode(text, 0, matching).map_err(|problem| self.tokenizer.error(problem))?;
            let matched = encoding.matched.iter().filter(|&&at| at >= skip);
            for added in matched.filter_map(|&at| self.tokenizer.loaded.added.get(&encoding.ids[at])) {
                self.special_tokens += u64::from(added.is_special);
                self.corrected_tokens += u64::from(added.is_corrected);
            }
            self.ids.extend_from_slice(encoding.ids.get(skip..).unwrap_or_default());
            encoding.anchors.clone_into(&mut self.anchors);
            return Ok(self.ids.len() - before);
        }
        self.ids.extend(text.bytes().skip(skip).map(u32::from));
        Ok(self.ids.len() - before)
    }

    /// How many tokens of the last `text` lie wholly before `offset`, and whether the next one begins before it too.
    /// That text's ids start at index `first`.
    ///
    /// The engine gives no offsets. So the text is encoded again from the nearest anchor to `offset`, and the ids that
    /// this shares with the real ones lie before it.
    fn tokens_before(
        &mut self,
        text: &str,
        offset: usize,
        first: usize,
        matching: Matching,
    ) -> Result<(usize, bool)> {
        let ids = &self.ids[first..];
        #[cfg(feature = "tokenizers")]
        if let Some(session) = self.session.as_mut().filter(|_| offset < text.len()) {
            let anchor = self.anchors[self.anchors.partition_point(|anchor| anchor.offset <= offset) - 1];
            if anchor.offset == offset {
                return Ok((anchor.token, false));
            }
            let again = session.encode(&text[anchor.offset..offset], anchor.offset, matching);
            let again = again.map_err(|problem| self.tokenizer.error(problem))?.ids;
            let shared =
                again.iter().zip(&ids[anchor.token..]).take_while(|(again, real)| again == real).count();
            return Ok((anchor.token + shared, shared < again.len()));
        }
        Ok((if offset < text.len() { offset } else { ids.len() }, false))
    }

    pub fn finish(self) -> Vec<u32> {
        self.ids
    }
}
