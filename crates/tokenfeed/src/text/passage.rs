//! Turns a passage into the tokens that it has wherever it stands.
//!
//! In `(hello big world)`, the words at the edges may share a token with the brackets. The tokens of ` big` depend only
//! on the passage itself.

use shard_writer::{Result, Tokenizer};

/// With this many words, the first and the last can be spared.
pub(super) const ENOUGH_WORDS: usize = 8;
/// Text in a script without spaces has few words. With this many tokens, some at each end can be spared instead.
const ENOUGH_TOKENS: usize = 24;
const EDGE_TOKENS: usize = 4;

pub(super) struct Passage {
    /// The sequences of tokens to look for. No two match at the same place.
    pub patterns: Vec<Vec<i64>>,
    /// Whether it may also have other tokens than those.
    pub is_short: bool,
}

impl Passage {
    pub fn new(text: &str, tokenizer: &Tokenizer) -> Result<Self> {
        let text = text.trim();
        let word_starts: Vec<_> =
            text.split_whitespace().map(|word| word.as_ptr().addr() - text.as_ptr().addr()).collect();
        let mut patterns = Vec::<Vec<i64>>::new();
        // A dataset does not record what became of special tokens that its text spelt out.
        for special_tokens_as_text in [false, true] {
            let tokenizer = tokenizer.clone().with_special_tokens_as_text(special_tokens_as_text);
            for ids in stable_tokens(text, &word_starts, &tokenizer)? {
                let ids: Vec<_> = ids.into_iter().map(i64::from).collect();
                if !ids.is_empty() && !patterns.iter().any(|earlier| ids.ends_with(earlier)) {
                    patterns.push(ids);
                }
            }
        }
        Ok(Self { patterns, is_short: word_starts.len() < ENOUGH_WORDS })
    }
}

fn stable_tokens(text: &str, word_starts: &[usize], tokenizer: &Tokenizer) -> Result<Vec<Vec<u32>>> {
    let ids = tokenizer.encode(text)?;
    let tokens_before = |offset: usize| -> Result<usize> {
        Ok(tokenizer
            .encode(&text[..offset])?
            .iter()
            .zip(&ids)
            .take_while(|(alone, inside)| alone == inside)
            .count())
    };
    if let [_, second, .., last] = *word_starts
        && word_starts.len() >= ENOUGH_WORDS
        && let Some(inner @ [_, ..]) = ids.get(tokens_before(second)?..tokens_before(last)?)
    {
        return Ok(vec![inner.to_vec()]);
    }
    Ok(match ids.len() {
        0 => Vec::new(),
        len @ ENOUGH_TOKENS.. if word_starts.len() <= 2 && !text.is_ascii() => {
            vec![ids[EDGE_TOKENS..len - EDGE_TOKENS].to_vec()]
        }
        _ => vec![ids, tokenizer.encode(&format!(" {text}"))?],
    })
}
