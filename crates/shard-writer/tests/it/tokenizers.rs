use serde_json::{Value, json};
use shard_writer::{Builder, Tokenizer};

use crate::common::{Place, Random, assert_names, options};

fn config(normalizer: Value, pre_tokenizer: Value, decoder: Value, model: Value) -> Value {
    let end = json!({"id": 0, "content": "</s>", "single_word": false, "lstrip": false, "rstrip": false,
                     "normalized": false, "special": true});
    json!({"version": "1.0", "added_tokens": [end], "normalizer": normalizer, "pre_tokenizer": pre_tokenizer,
           "decoder": decoder, "model": model,
           "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}})
}

fn numbered(tokens: impl IntoIterator<Item = String>) -> Value {
    tokens
        .into_iter()
        .zip(0..)
        .map(|(token, id)| (token, json!(id)))
        .collect::<serde_json::Map<_, _>>()
        .into()
}

/// GPT-2's kind. Id 1 + b is the b-th character of the byte alphabet, and merges follow from 257.
fn byte_level(pre_tokenizer: Value) -> Value {
    let alphabet =
        (33..127).chain(161..173).chain(174..324).map(|code| char::from_u32(code).unwrap().to_string());
    let merges = ["t h", "th e", "Ġ the", "Ġ Ġ", "1 2", "3 4", "12 34"];
    let vocab = numbered(
        ["</s>".into()].into_iter().chain(alphabet).chain(merges.map(|merge| merge.replace(' ', ""))),
    );
    let decoder = json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true});
    config(Value::Null, pre_tokenizer, decoder, json!({"type": "BPE", "vocab": vocab, "merges": merges}))
}

pub fn gpt2(add_prefix_space: bool) -> Value {
    byte_level(json!({"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": true}))
}

/// Llama 3's kind, but with digits in pairs, which needs a real regex engine.
fn regex_split() -> Value {
    const PATTERN: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    byte_level(json!({"type": "Sequence", "pretokenizers": [
        {"type": "Split", "pattern": {"Regex": PATTERN}, "behavior": "Isolated", "invert": false},
        {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false},
    ]}))
}

/// Llama 2's kind: a mark before the text, and no splitting into words.
fn sentencepiece() -> Value {
    let normalizer = json!({"type": "Sequence", "normalizers": [
        {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]});
    let vocab =
        numbered(["</s>", "<unk>", "▁", "t", "h", "e", "th", "the", "▁the", "the▁the"].map(String::from));
    let merges = ["t h", "th e", "▁ the", "the ▁the"];
    config(
        normalizer,
        Value::Null,
        Value::Null,
        json!({"type": "BPE", "vocab": vocab, "merges": merges, "unk_token": "<unk>"}),
    )
}

pub fn load(place: &Place, config: &Value) -> shard_writer::Result<Tokenizer> {
    Tokenizer::load(place.write("model/tokenizer.json", config.to_string()).to_str().unwrap())
}

#[test]
fn a_tokenizer_file_encodes_whole_texts_and_decodes_with_special_tokens_shown() {
    let place = Place::new();
    let tokenizer = load(&place, &gpt2(false)).unwrap();
    assert_eq!((tokenizer.vocab_size(), tokenizer.eos_id()), (264, Some(0)));
    assert_eq!(tokenizer.encode("the the</s>1234").unwrap(), [258, 259, 0, 263]);
    assert_eq!(tokenizer.decode(&[258, 259, 0, 263]).unwrap(), "the the</s>1234");
    assert_names(tokenizer.decode(&[264]), &["264"]);
    assert_eq!(load(&place, &gpt2(true)).unwrap().encode("the the</s>the").unwrap(), [259, 259, 0, 259]);
    assert_eq!(load(&place, &regex_split()).unwrap().encode("1234 the").unwrap(), [261, 262, 259]);
    assert_eq!(Tokenizer::load("bytes").unwrap().decode(&[195, 169, 256, 97]).unwrap(), "é<|endoftext|>a");
}

#[test]
fn a_byte_that_the_vocabulary_lacks_is_dropped_as_the_tokenizers_library_drops_it() {
    let mut config = gpt2(false);
    config["model"]["vocab"].as_object_mut().unwrap().remove("Ą");
    config["model"]["vocab"]["unused"] = json!(193);
    let tokenizer = load(&Place::new(), &config).unwrap();
    assert_eq!(tokenizer.encode("the\u{4} the").unwrap(), [258, 259]);
    assert_eq!(tokenizer.decode(&tokenizer.encode("é the</s>").unwrap()).unwrap(), "é the</s>");
}

#[test]
fn a_long_document_gives_in_pieces_the_ids_that_it_gives_whole() {
    let place = Place::new();
    let text = format!("  {}the\n ", Random::new(4).text(150_000));
    place.write("in.txt", &text);
    for (number, config) in [gpt2(false), gpt2(true), sentencepiece()].iter().enumerate() {
        let (tokenizer, out) = (load(&place, config).unwrap(), number.to_string());
        let whole = tokenizer.encode(text.trim()).unwrap().into_iter().chain([0]).map(i64::from);
        place.build("in.txt", &out, &options(|o| (o.tokenizer, o.strip) = (Some(tokenizer), true))).unwrap();
        assert!(place.read(&out).documents() == [whole.collect::<Vec<_>>()], "tokenizer {number}");
    }
}

#[test]
fn the_digest_follows_what_decides_ids_and_never_changes() {
    let (place, mut config) = (Place::new(), gpt2(false));
    let digest = |config: &Value| load(&place, config).unwrap().digest().to_owned();
    assert_eq!(digest(&config), "46345d61a41fbdba");
    config["truncation"] = Value::Null;
    assert_eq!(digest(&config), digest(&gpt2(false)));
    assert_ne!(digest(&gpt2(true)), digest(&gpt2(false)));
}

#[test]
fn the_end_token_comes_from_the_settings_beside_the_file_and_is_never_guessed_blindly() {
    let (place, mut config) = (Place::new(), gpt2(false));
    config = serde_json::from_str(&config.to_string().replace("</s>", "<stop>")).unwrap();
    let unknown = options(|options| options.tokenizer = Some(load(&place, &config).unwrap()));
    assert_names(Builder::new(place.at("out"), &unknown).documents(["the"]), &["eos_id", "eos_count = 0"]);
    place.write("model/tokenizer_config.json", r#"{"eos_token": {"content": "the"}}"#);
    assert_eq!(Tokenizer::load(place.at("model").to_str().unwrap()).unwrap().eos_id(), Some(258));
}

#[test]
fn what_is_not_a_tokenizer_is_refused_by_name() {
    let place = Place::new();
    assert_names(Tokenizer::load(place.at("gone.json").to_str().unwrap()), &["gone.json", "no such file"]);
    assert_names(
        Tokenizer::load(place.write("a.model", b"\n\x0E").to_str().unwrap()),
        &["a.model", "not JSON"],
    );
    assert_names(load(&place, &json!([1])), &["tokenizer.json", "no `model`"]);
    let mut config = gpt2(false);
    config["model"]["vocab"]["the"] = json!(4_000_000_000u32);
    assert_names(load(&place, &config), &["4000000000", "limit"]);
}
