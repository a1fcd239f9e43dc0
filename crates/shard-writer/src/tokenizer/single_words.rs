//! Matches the added tokens that have `single_word` set, by the rule of `tokenizers` 0.x.
//!
//! The library's own check looks back only as far as its last match, so it takes the second `a` of `aa` for a word. It
//! also panics after it has passed over a token that does not start with ASCII. So the library is given those tokens
//! without their flags, and the flags are applied here.

use std::collections::BTreeMap;

use serde_json::Value;
use tk_encode::pipeline::{PipelinePatternMatcher, Segment, SpecialSegmentIterator};
use tk_encode::pre_tokenizers::whitespace::is_word_char;
use tk_encode::vocab::bucket_added_vocabulary::AddedVocabulary;

/// On which sides a token takes the white space beside it.
#[derive(Clone, Copy)]
struct Strips {
    left: bool,
    right: bool,
}

/// The tokens that match only as a whole word, by id.
#[derive(Default)]
pub(super) struct SingleWords(BTreeMap<u32, Strips>);

impl SingleWords {
    /// Takes their flags out of the `added_tokens` of a `tokenizer.json`, whose ids must be the true ones.
    pub fn take(added_tokens: &mut Value) -> Self {
        let tokens = added_tokens.as_array_mut().into_iter().flatten();
        let single_words = tokens.filter(|token| token["single_word"] == true).filter_map(|token| {
            let id = token["id"].as_u64()?.try_into().ok()?;
            let [_, left, right] = ["single_word", "lstrip", "rstrip"]
                .map(|flag| std::mem::replace(&mut token[flag], false.into()) == true);
            Some((id, Strips { left, right }))
        });
        Self(single_words.collect())
    }

    /// What finds all of the `added` tokens in `text`.
    pub fn matcher<'a>(&'a self, added: &'a AddedVocabulary, text: &'a str) -> Matcher<'a> {
        Matcher { single_words: self, added, text }
    }
}

pub(super) struct Matcher<'a> {
    single_words: &'a SingleWords,
    added: &'a AddedVocabulary,
    text: &'a str,
}

impl<'a> Matcher<'a> {
    /// The added tokens of the text, and what lies between them.
    pub fn segments(&self, is_normalized: bool, special_as_text: bool) -> impl Iterator<Item = Segment<'a>> {
        SpecialSegmentIterator::new(self.text, self, is_normalized, special_as_text)
    }
}

impl PipelinePatternMatcher for Matcher<'_> {
    fn extract_next(
        &self,
        bytes: &[u8],
        from: usize,
        is_normalized: bool,
        special_as_text: bool,
    ) -> Option<((usize, usize), u32)> {
        let mut search_from = from;
        loop {
            let ((start, end), id) =
                self.added.extract_next(bytes, search_from, is_normalized, special_as_text)?;
            let Some(strips) = self.single_words.0.get(&id) else { return Some(((start, end), id)) };
            let (before, after) = (&self.text[..start], &self.text[end..]);
            if before.ends_with(is_word_char) || after.starts_with(is_word_char) {
                search_from = end;
                continue;
            }
            let start = if strips.left { from + before[from..].trim_end().len() } else { start };
            let end = if strips.right { self.text.len() - after.trim_start().len() } else { end };
            return Some(((start, end), id));
        }
    }
}
