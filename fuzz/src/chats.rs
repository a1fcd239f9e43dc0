//! Builds a dataset from chats and checks it and its origins.
//!
//! An input is a byte of options, a template, a line `===`, and JSON Lines.

use shard_reader::internal::OriginReader;
use shard_reader::{Io, Source, verify};
use shard_writer::{BuildOptions, Builder, ChatOptions, SpecialTokens, Tokenizer, TrainOn, read_queries};

use crate::Target;
use crate::folder;

const TOKENIZER: &str = r#"{"version": "1.0", "pre_tokenizer": {"type": "Whitespace"},
    "added_tokens": [{"id": 1, "content": "</s>", "special": true}, {"id": 2, "content": "<|user|>", "special": true}],
    "model": {"type": "WordLevel", "vocab": {"?": 0, "</s>": 1, "<|user|>": 2, "a": 3}, "unk_token": "?"}}"#;
const TEMPLATES: [&str; 2] = [
    "{{ tools | tojson(indent=1) }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}\
     {% for c in m.tool_calls %}{{ c | tojson }}{% endfor %}</s>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}",
    "{# x #}{% for m in messages %}{%- generation %}{{ m.content | trim }}</s>{% endgeneration -%}{% endfor %}",
];
const RECORDS: [&str; 4] = [
    r#"{"messages": [{"role": "system", "content": ""}, {"role": "user", "content": [{"text": " é</s>"}]},
        {"role": "assistant", "content": "a", "reasoning": "r"}], "tools": [{"a": 1e-7}], "id": 1}"#,
    r#"{"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}, {"from": "tool", "value": {"a": "b"}},
        {"from": "function_call", "value": "{\"name\": \"f\"}"}], "system": "f", "id": 1}"#,
    r#"{"instruction": "q", "input": "i", "output": "a", "history": [["q", "a"]], "id": 1}"#,
    r#"{"prompt": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "é"}], "completion": "a", "text": ""}"#,
];

pub fn target() -> Target {
    let seed =
        |(template, record): (&str, &str)| format!("\0{template}\n===\n{}", record.replace('\n', "")).into();
    let seeds = RECORDS.map(|record| (TEMPLATES[0], record)).into_iter().chain([(TEMPLATES[1], RECORDS[2])]);
    let model = folder::empty("model");
    folder::write(&model, "tokenizer.json", TOKENIZER);
    let tokenizer = Tokenizer::load(model.to_str().unwrap()).unwrap();
    Target {
        seeds: seeds.map(seed).collect(),
        run: Box::new(move |input| {
            match input.split_first().map(|(flags, rest)| (flags, folder::split(rest, b"\n===\n"))) {
                Some((&flags, parts)) if let [template, records] = parts[..] => {
                    run(flags, template, records, &tokenizer)
                }
                _ => false,
            }
        }),
    }
}

fn run(flags: u8, template: &[u8], records: &[u8], tokenizer: &Tokenizer) -> bool {
    if folder::is_bomb(records) {
        return false;
    }
    let (input, out) = (folder::empty("input"), folder::empty("out"));
    folder::write(&input, "in.jsonl", records);
    folder::write(&input, "t.jinja", template);
    let _ = read_queries(&input.join(if flags & 1 == 0 { "in.jsonl" } else { "t.jinja" }));
    let (mut options, mut chat) = (BuildOptions::default(), ChatOptions::default());
    chat.template = Some(input.join("t.jinja"));
    chat.train_on = if flags & 1 == 0 { TrainOn::Assistant } else { TrainOn::Last };
    (options.chat, options.tokenizer, options.threads) =
        ((flags & 2 == 0).then_some(chat), Some(tokenizer.clone()), Some(1));
    options.special_tokens = (flags & 4 != 0).then_some(SpecialTokens::Text);
    options.keep = (flags & 8 != 0).then(|| "id".into()).into_iter().collect();
    options.skip_bad = flags & 16 != 0;
    let Ok(summary) = Builder::new(&out, &options).files(&[input.join("in.jsonl")]) else { return false };

    let (dataset, store) = (folder::source(&out), folder::store(Io::Mmap, Some(1)));
    assert!(verify(&dataset, &store, None).unwrap().problems.is_empty());
    let source = Source::open(&dataset, &store).unwrap();
    let origin = OriginReader::default().at(&source, summary.tokens - 1).unwrap();
    assert!(origin.record >= Some(summary.documents) && origin.fields.is_some() != options.keep.is_empty());
    true
}
