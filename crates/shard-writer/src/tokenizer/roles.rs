//! Which tokens start and end a text, going by all of a tokenizer's files.

use serde_json::Value;

use super::settings::{CONFIG, SPECIAL_TOKENS_MAP, Settings};
use super::vocabulary::Vocabulary;

/// End-of-text tokens of well-known families, for files that do not name theirs.
const USUAL_EOS: [&str; 8] =
    ["<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "</s>", "<eos>", "<EOS>", "[EOS]", "[SEP]"];

#[derive(Default)]
pub(super) struct Roles {
    /// The tokens that the tokenizer puts before a text. Most have one or none.
    pub start: Vec<u32>,
    pub end: Option<u32>,
    /// Why `end` may not be the token that is meant.
    pub doubt_about_end: Option<String>,
}

impl Roles {
    pub fn of(config: &Value, settings: &Settings, vocabulary: &Vocabulary) -> Self {
        let id_of = |text: &str| vocabulary.ids.get(text).copied();
        let (mut start, suffix) = template(&config["post_processor"]);
        if start.is_empty() && settings.flag("add_bos_token") == Some(true) {
            start.extend(settings.named("bos_token").iter().find_map(|text| id_of(text)));
        }

        // The settings may name another end token than the usual one, as those of chat models do.
        let mut named = settings.named("eos_token");
        let has_two = matches!(&named[..], [one, other] if one != other) && !settings.has_flags();
        named.extend(config["role_to_token"]["eos_token"].as_str().map(String::from));
        // RoBERTa's plain vocabulary has GPT-2's `<|endoftext|>`, so the special tokens are searched first.
        let is_special = |text: &&str| vocabulary.added_token(text).is_some_and(|token| token.special);
        let end = (named.iter().find_map(|text| id_of(text)))
            .or(suffix.first().copied())
            .or_else(|| USUAL_EOS.into_iter().filter(is_special).chain(USUAL_EOS).find_map(id_of));
        let doubt_about_end = match &named[..] {
            [first, ..] if id_of(first).is_none() => {
                Some(format!("its settings name the end token {first:?}, which is not in its vocabulary"))
            }
            [one, other, ..] if has_two => Some(format!(
                "its {CONFIG} names the end token {one:?}, but its {SPECIAL_TOKENS_MAP} names {other:?}"
            )),
            _ => None,
        };
        Self { start, end, doubt_about_end }
    }
}

/// The ids that a post-processor puts before and after a single text.
fn template(processor: &Value) -> (Vec<u32>, Vec<u32>) {
    fn items(list: &Value) -> &[Value] {
        list.as_array().map_or(&[], Vec::as_slice)
    }
    let id = |id: &Value| u32::try_from(id.as_u64()?).ok();
    // BERT's and RoBERTa's.
    let mut before = Vec::from_iter(id(&processor["cls"][1]));
    let mut after = Vec::from_iter(id(&processor["sep"][1]));
    // `TemplateProcessing`. Newer files have the ids in the piece itself, and call the text `seq`.
    let mut is_after = false;
    for piece in items(&processor["single"]) {
        is_after |= piece.get("Sequence").or(piece.get("seq")).is_some();
        let special =
            piece["SpecialToken"]["id"].as_str().map_or(piece, |name| &processor["special_tokens"][name]);
        if is_after { &mut after } else { &mut before }.extend(items(&special["ids"]).iter().filter_map(id));
    }
    // A `Sequence`, in which each step wraps the result of those before it.
    for step in items(&processor["processors"]) {
        let (outer_before, outer_after) = template(step);
        before.splice(..0, outer_before);
        after.extend(outer_after);
    }
    (before, after)
}
