//! Finds reasons why a tokenizer's ids may not be those that its model expects.

use serde_json::Value;

use super::settings::{CONFIG, Settings};
use super::vocabulary::Vocabulary;

/// Each reason, as words that follow "tokenizer NAME:".
pub(super) fn doubts(config: &Value, settings: &Settings, vocabulary: &Vocabulary) -> Vec<String> {
    // Some classes in `transformers` let these settings override the file.
    const OVERRIDES: [(&str, &str, &str, &str); 3] = [
        ("add_prefix_space", "pre_tokenizer", "ByteLevel", "add_prefix_space"),
        ("do_lower_case", "normalizer", "BertNormalizer", "lowercase"),
        ("tokenize_chinese_chars", "normalizer", "BertNormalizer", "handle_chinese_chars"),
    ];
    let overrides = OVERRIDES.into_iter().filter_map(|(setting, section, step, field)| {
        let (wanted, found) = (settings.flag(setting)?, config[section][field].as_bool()?);
        (config[section]["type"] == step && wanted != found).then(|| {
            format!("its {CONFIG} sets {setting} to {wanted}, but its {step} has {found}, which is what counts here")
        })
    });
    let misnumbered = vocabulary.misnumbered.iter().map(|(text, written)| {
        let id = vocabulary.ids[text];
        format!("its files list {text:?} as {written}, but it gets the id {id}, as it does in transformers")
    });
    let anchors = ["normalizer", "pre_tokenizer"].into_iter().filter_map(|section| {
        let pattern = anchored_pattern(&config[section])?;
        Some(format!("in its pattern {pattern:?}, ^ and $ match only at the ends of a text, but in transformers at every line"))
    });
    overrides.chain(misnumbered).chain(anchors).collect()
}

/// A pattern among these steps that has `^` or `$`, and that may be run on several lines at once.
fn anchored_pattern(section: &Value) -> Option<&str> {
    let sequence = section["pretokenizers"].as_array().or(section["normalizers"].as_array());
    let steps = sequence.map_or(std::slice::from_ref(section), Vec::as_slice);
    let is_anchored =
        |branch: &str| branch.starts_with('^') || branch.ends_with('$') && !branch.ends_with(r"\$");
    (steps.iter().filter_map(|step| step["pattern"]["Regex"].as_str()))
        // DeepSeek's first step splits the text into lines.
        .take_while(|pattern| !["[\r\n]", r"[\r\n]"].contains(pattern))
        .find(|pattern| pattern.split('|').any(is_anchored))
}
