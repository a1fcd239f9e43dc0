//! Loads a small tokenizer with any settings beside it, and encodes a text.
//!
//! An input is the three files of settings and the text, with a zero byte between them. An empty file is left out.

use shard_writer::Tokenizer;

use crate::{Target, folder};

const FILES: [&str; 3] = ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"];
const TOKENIZER: &str = r#"{
    "version": "1.0",
    "added_tokens": [{"id": 2, "content": "</s>", "special": true}],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {"?": 0, "<s>": 1, "</s>": 2, "a": 3}, "unk_token": "?"}
}"#;

pub fn target() -> Target {
    let seeds = [
        [
            r#"{"eos_token": {"content": "<e>"}, "add_bos_token": true, "bos_token": "<s>", "max": Infinity,
                "added_tokens_decoder": {"4": {"content": "<e>", "special": true, "lstrip": true}}}"#,
            "",
            "",
            "a <e> b",
        ],
        [
            r#"{"split_special_tokens": true, "extra_special_tokens": {"image": "<i>"}}"#,
            r#"{"eos_token": "</s>", "additional_special_tokens": ["<x>", {"content": "é", "single_word": true}]}"#,
            r#"{"<tool>": 4, "<x>": 9}"#,
            "<tool>a é <x><i>",
        ],
    ];
    Target { seeds: seeds.map(|parts| parts.join("\0").into()).into(), run: Box::new(run) }
}

fn run(input: &[u8]) -> bool {
    let (model, parts) = (folder::empty("tokenizer"), folder::split(input, b"\0"));
    folder::write(&model, "tokenizer.json", TOKENIZER);
    for (name, content) in FILES.into_iter().zip(&parts).filter(|(_, content)| !content.is_empty()) {
        folder::write(&model, name, content);
    }
    let Ok(tokenizer) = Tokenizer::load(model.to_str().unwrap()) else { return false };
    let text = String::from_utf8_lossy(parts.get(FILES.len()).copied().unwrap_or_default());
    let Ok(ids) = tokenizer.encode(&text) else { return false };
    assert!(ids.iter().chain(&tokenizer.eos_id()).all(|&id| u64::from(id) < tokenizer.vocab_size()));
    tokenizer.decode(&ids).is_ok()
}
