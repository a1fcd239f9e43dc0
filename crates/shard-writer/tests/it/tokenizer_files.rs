//! All of a tokenizer's files are heeded, and what is doubtful in them or in the text is reported.

use serde_json::{Value, json};
use shard_writer::{BuildOptions, Builder, Existing, SpecialTokens, Tokenizer};

use crate::common::{Place, assert_names, options};
use crate::reports::{Report, as_first_release, manifest, report};

fn added(id: u32, content: &str, normalized: bool) -> Value {
    json!({"id": id, "content": content, "single_word": false, "lstrip": false, "rstrip": false,
           "normalized": normalized, "special": true})
}

/// `<unk>` is 0, `<s>` 1, `</s>` 2, `a` 3 and `b` 4.
fn words() -> Value {
    json!({"version": "1.0", "added_tokens": [added(1, "<s>", false), added(2, "</s>", false)],
           "pre_tokenizer": {"type": "WhitespaceSplit"},
           "model": {"type": "WordLevel", "unk_token": "<unk>", "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "a": 3, "b": 4}}})
}

fn with_start() -> Value {
    let mut config = words();
    config["post_processor"] = json!({"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]});
    config
}

fn metaspace() -> Value {
    json!({"version": "1.0", "added_tokens": [added(0, "<s>", true), added(1, "</s>", true)],
           "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true},
           "model": {"type": "BPE", "merges": ["▁ a", "▁ b"],
                     "vocab": {"<s>": 0, "</s>": 1, "▁": 2, "a": 3, "b": 4, "▁a": 5, "▁b": 6}}})
}

const TOOL: &str = r#"{"added_tokens_decoder": {"5": {"content": "<tool>", "special": true}}}"#;

fn load(place: &Place, config: &Value, settings: &str) -> shard_writer::Result<Tokenizer> {
    place.write("model/tokenizer.json", config.to_string());
    place.write("model/tokenizer_config.json", settings);
    Tokenizer::load(place.at("model").to_str().unwrap())
}

fn build(
    config: &Value,
    settings: &str,
    text: &str,
    change: impl FnOnce(&mut BuildOptions),
) -> (Vec<i64>, Report) {
    let (place, mut options) = (Place::new(), options(change));
    options.tokenizer = Some(load(&place, config, settings).unwrap());
    let report = report(&place, &options, |builder| builder.documents([text]));
    (if report.result.is_ok() { place.read("out").tokens } else { Vec::new() }, report)
}

#[test]
fn a_start_token_that_the_tokenizer_adds_is_named_until_the_user_chooses() {
    for (config, settings) in
        [(with_start(), "{}"), (words(), r#"{"add_bos_token": true, "bos_token": "<s>"}"#)]
    {
        let (tokens, report) = build(&config, settings, "a b", |_| ());
        assert_eq!(tokens, [3, 4, 2]);
        report.assert_warns("start-token", &["\"<s>\" (1)", "auto"]);
        for (choice, expected) in [("auto", &[1, 3, 4, 2][..]), ("<s>", &[1, 3, 4, 2]), ("none", &[3, 4, 2])]
        {
            let (tokens, report) = build(&config, settings, "a b", |o| o.bos_token = Some(choice.into()));
            assert_eq!((&tokens[..], report.kinds()), (expected, vec![]), "{choice}");
        }
    }
    // GPT-2 and SmolLM2 name a start token, and do not add it.
    let (tokens, report) =
        build(&words(), r#"{"bos_token": "<s>"}"#, "a", |o| o.bos_token = Some("auto".into()));
    assert_eq!((tokens, report.kinds()), (vec![3, 2], vec![]));
    assert!(report.notes[0].contains("no start token"));
}

#[test]
fn a_token_is_given_by_its_text_or_refused() {
    assert_eq!(build(&words(), "{}", "a", |o| o.eos_token = Some("b".into())).0, [3, 4]);
    let refusal = |change: fn(&mut BuildOptions)| build(&words(), "{}", "a", change).1.result;
    assert_names(refusal(|o| o.eos_token = Some("<end>".into())), &["eos_id", "\"<end>\" is not a token"]);
    assert_names(
        refusal(|o| (o.bos_id, o.bos_token) = (Some(1), Some("<s>".into()))),
        &["bos_id", "remove one"],
    );
    let by_text = options(|o| o.eos_token = Some("a".into()));
    assert_names(
        Builder::new(Place::new().at("out"), &by_text).documents([vec![1, 2]]),
        &["tokenizer", "needed"],
    );
}

#[test]
fn text_that_has_its_start_and_end_tokens_already_gets_a_warning() {
    let (tokens, report) = build(&with_start(), "{}", "<s> a b </s>\n", |o| o.bos_id = Some(1));
    assert_eq!(tokens, [1, 1, 3, 4, 2, 2]);
    report.assert_warns("doubled-tokens", &["already begins with \"<s>\" (1) and ends with \"</s>\" (2)"]);
    let (tokens, report) = build(&with_start(), "{}", "<s> a b </s>", |o| o.eos_count = Some(0));
    assert_eq!((tokens, report.kinds()), (vec![1, 3, 4, 2], vec![]));
}

#[test]
fn special_tokens_in_the_text_are_counted_or_encoded_as_text() {
    let (tokens, report) = build(&words(), "{}", "a</s> <s>b c", |_| ());
    assert_eq!((tokens, report.kinds()), (vec![3, 2, 1, 4, 0, 2], vec![]));
    assert!(report.notes[0].contains("spells out 2 special tokens"), "{:?}", report.notes);
    let (tokens, report) = build(&words(), "{}", "a</s> b", |o| o.special_tokens = Some(SpecialTokens::Text));
    assert_eq!((tokens, report.notes), (vec![0, 4, 2], vec![]));
}

#[test]
fn special_tokens_are_counted_once_in_a_document_that_is_cut_into_pieces() {
    let place = Place::new();
    place.write("in.txt", "a </s> b ".repeat(70_000));
    let options = options(|o| o.tokenizer = Some(load(&place, &words(), "{}").unwrap()));
    let notes = report(&place, &options, |builder| builder.files(&[place.at("in.txt")])).notes;
    assert!(notes[0].contains("spells out 70000 special"), "{notes:?}");
}

#[test]
fn the_end_token_of_the_post_processor_or_a_special_one_comes_before_the_plain_vocabulary() {
    let mut config = words();
    config["model"]["vocab"]["<|endoftext|>"] = json!(5);
    assert_eq!(build(&config, "{}", "a b", |_| ()).0, [3, 4, 2]);
    config["added_tokens"] = json!([added(5, "<|endoftext|>", false)]);
    config["post_processor"] = json!({"type": "RobertaProcessing", "sep": ["</s>", 2], "cls": ["<s>", 1]});
    assert_eq!(build(&config, "{}", "a b", |o| o.bos_token = Some("auto".into())).0, [1, 3, 4, 2]);
}

#[test]
fn settings_are_read_as_python_writes_them_or_refused() {
    assert_eq!(
        build(&words(), r#"{"eos_token": "<s>", "model_max_length": Infinity}"#, "a b", |_| ()).0,
        [3, 4, 1]
    );
    for settings in [
        r#"{"eos_token": "<s>""#,
        "",
        "[]",
        r#"{"eos_token": 1}"#,
        r#"{"added_tokens_decoder": {"x": {"content": "y"}}}"#,
    ] {
        assert_names(load(&Place::new(), &words(), settings), &["tokenizer_config.json", "correct it"]);
    }
    let place = Place::new();
    place.write("model/special_tokens_map.json", "<html>");
    assert_names(load(&place, &words(), "{}"), &["special_tokens_map.json", "cannot be parsed"]);
}

#[test]
fn an_end_token_that_is_not_in_the_vocabulary_is_named() {
    let settings = r#"{"eos_token": "<|stop|>"}"#;
    let (tokens, report) = build(&words(), settings, "a b", |_| ());
    assert_eq!(tokens, [3, 4, 2]);
    report.assert_warns("end-token", &["<|stop|>", "\"</s>\" (2)"]);
    assert!(build(&words(), settings, "a b", |o| o.eos_id = Some(2)).1.kinds().is_empty());
}

#[test]
fn files_that_contradict_each_other_get_a_warning() {
    let mut bert = words();
    bert["normalizer"] = json!({"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": null, "lowercase": false});
    let split = |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let mut anchored = words();
    anchored["pre_tokenizer"] = split(r"\s+$");
    for (config, settings, word) in [
        (&bert, r#"{"do_lower_case": true}"#, "do_lower_case"),
        (&words(), r#"{"split_special_tokens": true}"#, "SpecialTokens::Text"),
        (&words(), &TOOL.replace('5', "9"), "\"<tool>\" as 9"),
        (&anchored, "{}", "every line"),
    ] {
        build(config, settings, "a", |_| ()).1.assert_warns("tokenizer-settings", &[word]);
    }
    anchored["pre_tokenizer"] =
        json!({"type": "Sequence", "pretokenizers": [split("[\r\n]"), split(r"\s+$")]});
    assert!(build(&anchored, "{}", "a", |_| ()).1.kinds().is_empty());
    assert!(build(&bert, r#"{"do_lower_case": false}"#, "a", |_| ()).1.kinds().is_empty());
}

#[test]
fn added_tokens_come_from_the_settings_too_and_are_matched_before_metaspace() {
    let (tokens, report) = build(&words(), TOOL, "a <tool> b", |_| ());
    assert_eq!((tokens, report.kinds()), (vec![3, 5, 4, 2], vec![]));
    let digest = |settings| load(&Place::new(), &words(), settings).unwrap().digest().to_owned();
    assert_eq!(digest(TOOL), digest("{}"));
    assert_eq!(build(&metaspace(), "{}", "<s>a b", |_| ()).0, [0, 5, 6, 1]);
}

#[test]
fn steps_after_byte_level_are_run_and_a_word_suffix_is_refused() {
    let mut config = json!({"version": "1.0", "added_tokens": [added(0, "<|endoftext|>", false)],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "ByteLevel", "add_prefix_space": false}, {"type": "Digits", "individual_digits": false},
            {"type": "Split", "pattern": {"Regex": "[0-9][0-9][0-9]"}, "behavior": "Isolated", "invert": false}]},
        "model": {"type": "BPE", "merges": ["Ġ b", "1 1", "11 11"],
                  "vocab": {"<|endoftext|>": 0, "a": 1, "b": 2, "Ġ": 3, "Ġb": 4, "1": 5, "11": 6, "1111": 7}}});
    assert_eq!(build(&config, "{}", "a b 1111", |_| ()).0, [1, 4, 3, 6, 5, 5, 0]);
    config["model"]["end_of_word_suffix"] = json!("</w>");
    assert_names(build(&config, "{}", "a", |_| ()).1.result, &["end_of_word_suffix"]);
}

#[test]
fn an_append_warns_only_if_it_mixes_corrected_ids_with_those_of_the_first_release() {
    for (is_old, text, kinds) in
        [(true, "a b", &[][..]), (true, "<s>b", &["tokenizer-changed"]), (false, "<s>b", &[])]
    {
        let (place, mut options) = (Place::new(), options(|o| o.existing = Existing::Append));
        options.tokenizer = Some(load(&place, &metaspace(), "{}").unwrap());
        Builder::new(place.at("out"), &options).documents(["a"]).unwrap();
        let mut fields = manifest(&place);
        assert_eq!(fields["added_tokens"], json!({"<s>": 0, "</s>": 1}));
        if is_old {
            fields.as_object_mut().unwrap().remove("added_tokens");
            place.write("out/tokenfeed.json", fields.to_string());
        }
        assert_eq!(report(&place, &options, |builder| builder.documents([text])).kinds(), kinds);
        assert_eq!(manifest(&place)["added_tokens"].is_null(), is_old);
    }
}

#[test]
fn a_build_that_the_first_release_stopped_goes_on_with_the_ids_that_it_began_with() {
    let (place, mut options) = (Place::new(), options(|o| o.shard_tokens = Some(50_001)));
    let texts = || std::iter::repeat_n("a <tool> b", 20_000);
    options.tokenizer = Some(load(&place, &words(), "{}").unwrap());
    Builder::new(place.at("out"), &options).try_documents(texts().map(Ok).chain([Err("stop")])).unwrap_err();
    as_first_release(&place, "whole");
    options.tokenizer = Some(load(&place, &words(), TOOL).unwrap());
    let report = report(&place, &options, |builder| builder.documents(texts()));
    report.assert_warns("tokenizer-changed", &["<tool>"]);
    assert_eq!(report.result.unwrap().resumed_shards, 1);
    assert!(place.read("out").tokens == [3, 0, 4, 2].repeat(20_000));
    assert!(manifest(&place)["added_tokens"].is_null());
}

#[test]
fn a_build_that_the_first_release_stopped_goes_on_matching_single_words_as_it_did() {
    let (place, mut options) = (Place::new(), options(|o| o.shard_tokens = Some(50_001)));
    let mut config = words();
    config["added_tokens"].as_array_mut().unwrap().push(added(3, "a", false));
    config["added_tokens"][2]["single_word"] = json!(true);
    assert_eq!(build(&config, "{}", "b aa", |_| ()).0, [4, 0, 2]);

    let texts = || std::iter::repeat_n("b aa", 40_000);
    options.tokenizer = Some(load(&place, &config, "{}").unwrap());
    Builder::new(place.at("out"), &options).try_documents(texts().map(Ok).chain([Err("stop")])).unwrap_err();
    as_first_release(&place, "whole");
    let report = report(&place, &options, |builder| builder.documents(texts()));
    report.assert_warns("tokenizer-changed", &["\"a\""]);
    assert!(place.read("out").tokens.ends_with(&[4, 3, 3, 2]));
}

#[test]
fn shards_with_another_end_token_are_neither_continued_nor_appended_to() {
    let (place, mut options) =
        (Place::new(), options(|o| (o.shard_tokens, o.existing) = (Some(2), Existing::Append)));
    place.write("in.jsonl", "{\"text\": \"a b\"}\nbroken\n");
    options.tokenizer = Some(load(&place, &words(), r#"{"eos_token": "<s>"}"#).unwrap());
    place.build("in.jsonl", "out", &options).unwrap_err();
    (options.tokenizer, options.skip_bad) = (Some(load(&place, &words(), "{}").unwrap()), true);
    assert_names(place.build("in.jsonl", "out", &options), &["1 there and 2 now", "with eos_id = 1"]);
    options.eos_id = Some(1);
    assert_eq!(place.build("in.jsonl", "out", &options).unwrap().resumed_shards, 1);
    options.eos_id = None;
    assert_names(place.build("in.jsonl", "out", &options), &["1 in the dataset and 2 now"]);
}
