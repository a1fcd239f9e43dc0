//! Finds the special tokens that a chat's own texts spell out.

use std::collections::HashSet;

use aho_corasick::AhoCorasick;

use super::record::Conversation;
use super::values::{for_each_text, map_texts};
use crate::error::{Error, Result};
use crate::tokenizer::{ESCAPE, Tokenizer};

pub(super) struct SpecialTokenFinder {
    tokens: AhoCorasick,
    /// Whether they are to stay text.
    escapes: bool,
    /// The beginnings of their texts. A message that ends with one could be completed by the next part of it.
    beginnings: HashSet<String>,
}

impl SpecialTokenFinder {
    pub fn new(tokenizer: &Tokenizer, escapes: bool) -> Result<Self> {
        let texts = || tokenizer.special_texts().filter(|text| !text.trim().is_empty());
        let beginnings =
            texts().flat_map(|text| text.char_indices().skip(1).map(|(at, _)| text[..at].to_owned()));
        let tokens = AhoCorasick::new(texts()).map_err(|cause| Error::Tokenizer {
            name: tokenizer.name().into(),
            problem: cause.to_string(),
        })?;
        Ok(Self { tokens, escapes, beginnings: beginnings.filter(|_| escapes).collect() })
    }

    /// Counts them. If they are to stay text, it also puts an [`ESCAPE`] into each.
    pub fn check(&self, conversation: &mut Conversation) -> Result<u64, String> {
        let Conversation { messages, tools, documents, .. } = conversation;
        let (mut count, mut has_escape) = (0, false);
        for value in messages.iter_mut().chain([tools, documents]) {
            let mut needs_escapes = false;
            for_each_text(value, &mut |text| {
                count += self.tokens.find_iter(text).count() as u64;
                has_escape |= self.escapes && text.contains(ESCAPE);
                needs_escapes |= self.escapes && self.starts(text).next().is_some();
            });
            if needs_escapes {
                *value = map_texts(value, true, &|text| self.escaped(text));
            }
        }
        if has_escape {
            return Err(format!(
                "it holds U+{:X}, which is reserved while special tokens stay text",
                ESCAPE as u32
            ));
        }
        Ok(count)
    }

    /// Where each special token starts in `text`, be it whole or cut off by the text's end.
    fn starts<'a>(&'a self, text: &'a str) -> impl Iterator<Item = usize> + 'a {
        let trimmed = text.trim_end();
        let last = trimmed.char_indices().rev().take(self.tokens.max_pattern_len()).map(|(at, _)| at);
        let cut_off = last.filter(|&at| self.beginnings.contains(&trimmed[at..]));
        self.tokens.find_overlapping_iter(text).map(|found| found.start()).chain(cut_off)
    }

    fn escaped(&self, text: &str) -> String {
        let starts: HashSet<_> = self.starts(text).collect();
        let letters = text
            .char_indices()
            .flat_map(|(at, letter)| [Some(letter), starts.contains(&at).then_some(ESCAPE)]);
        letters.flatten().collect()
    }
}
