//! Chats in every shape and file, and what is refused. The Python package's tests compare with `transformers`.

use serde_json::{Value, json};
use shard_writer::{
    BuildOptions, Builder, ChatOptions, Existing, Part, Result, SpecialTokens, Summary, Tokenizer, TrainOn,
};

use crate::common::{Change, Place, assert_names, options};
use crate::tokenizers::{gpt2, load};

const TEMPLATE: &str = "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|{{ m.role }}|>\
    {{ m.content }}{{ m.thinking }}{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}</s>{% endfor %}\
    {% if add_generation_prompt %}<|assistant|>{% endif %}";

struct Model {
    place: Place,
    options: BuildOptions,
}

impl Model {
    fn new(template: &str) -> Self {
        let place = Place::new();
        let settings = json!({"chat_template": template, "eos_token": "</s>", "bos_token": {"content": "<s>"},
                              "additional_special_tokens": ["<|user|>", "<|assistant|>"]});
        place.write("model/tokenizer_config.json", settings.to_string());
        let tokenizer = load(&place, &gpt2(false)).unwrap();
        let options = options(|options| {
            (options.tokenizer, options.chat, options.existing) =
                (Some(tokenizer), Some(ChatOptions::default()), Existing::Overwrite);
        });
        Self { place, options }
    }

    fn chat(&mut self) -> &mut ChatOptions {
        self.options.chat.as_mut().unwrap()
    }

    fn tokenizer(&self) -> &Tokenizer {
        self.options.tokenizer.as_ref().unwrap()
    }

    fn build(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<Summary> {
        self.place.write(name, bytes);
        self.place.build(name, "out", &self.options)
    }

    /// The stored text, with what is trained on in «guillemets».
    fn shown(&self) -> String {
        let stored = self.place.read("out");
        let flags = stored.mask.unwrap_or(vec![1; stored.tokens.len()]);
        let tokens: Vec<_> = stored.tokens.iter().map(|&token| token as u32).zip(flags).collect();
        let run = |run: &[(u32, u8)]| {
            let text = self.tokenizer().decode(&Vec::from_iter(run.iter().map(|&(id, _)| id))).unwrap();
            if run[0].1 == 1 { format!("«{text}»") } else { text }
        };
        tokens.chunk_by(|a, b| a.1 == b.1).map(run).collect()
    }

    fn show(&self, record: &Value) -> Result<String> {
        self.build("in.jsonl", record.to_string()).map(|_| self.shown())
    }
}

fn messages(texts: &[&str]) -> Value {
    texts
        .iter()
        .zip(["user", "assistant"].iter().cycle())
        .map(|(text, role)| json!({"role": role, "content": text}))
        .collect()
}

fn chat(texts: &[&str]) -> Value {
    json!({ "messages": messages(texts) })
}

fn kinds(summary: Result<Summary>) -> Vec<&'static str> {
    summary.unwrap().warnings.iter().map(|warning| warning.kind()).collect()
}

#[test]
fn every_shape_of_record_gives_its_chat() {
    let model = Model::new(TEMPLATE);
    let said = |from, value| json!({"from": from, "value": value});
    let spoken = |role, content| json!({"role": role, "content": content});
    let plain = "<|user|>q</s><|assistant|>«a</s>»";
    let cases = [
        (chat(&["q", "a"]), plain.to_owned()),
        (json!({"messages": messages(&["q", "a"]).to_string(), "tools": "", "text": 1}), plain.into()),
        (json!({"conversations": [said("system", "s"), said("human", "q"), said("gpt", "a")]}), format!("<|system|>s</s>{plain}")),
        (json!({"conversations": [said("Human", "q"), said("GPT ", "a")], "system": "s"}), format!("<|system|>s</s>{plain}")),
        (
            json!({"messages": [spoken("User", "q"), spoken("Assistant ", "a"), spoken("human", "q"), spoken("assistant", "a")]}),
            plain.repeat(2),
        ),
        (json!({"instruction": "q", "input": "", "output": "a"}), plain.into()),
        (json!({"instruction": "q", "input": "i", "output": "a"}), plain.replace('q', "q\n\ni")),
        (json!({"instruction": "q", "input": null, "output": "a", "history": [["q", "a"]]}), plain.repeat(2)),
        (json!({"prompt": "q", "completion": "a"}), plain.into()),
        (
            json!({"prompt": messages(&["p", "b", "q"]), "completion": [messages(&["q", "a"])[1]]}),
            format!("<|user|>p</s><|assistant|>b</s>{plain}"),
        ),
        (
            json!({"messages": [{"role": "user", "content": "q", "thinking": null}, {"role": "assistant", "content": "a", "reasoning": "r"}]}),
            plain.replace("«a", "«ar"),
        ),
        (
            json!({"conversations": [said("human", "q"), said("function_call", r#"{"name": "f", "arguments": {"z": 1e-7, "a": 1.0}}"#),
                                     said("observation", "r"), said("gpt", "a")]}),
            r#"<|user|>q</s><|assistant|>«{"name": "f", "arguments": {"z": 1e-07, "a": 1.0}}</s>»<|tool|>r</s><|assistant|>«a</s>»"#.into(),
        ),
    ];
    for (record, expected) in cases {
        assert_eq!(model.show(&record).unwrap(), expected);
    }
    model
        .build("in.json", format!("{:#}", json!([chat(&["q", "a"]), {"prompt": "q", "completion": "a"}])))
        .unwrap();
    assert_eq!(model.shown(), plain.repeat(2));
}

#[test]
fn a_role_that_is_not_known_is_not_trained_on_and_gets_a_warning() {
    let model = Model::new(TEMPLATE);
    for (role, printed, warnings) in
        [("asistant", "asistant", &["unknown-role"][..]), ("Tool", "tool", &[]), ("ipython", "ipython", &[])]
    {
        let mut record = chat(&["q", "a", "r", "b"]);
        record["messages"][2]["role"] = json!(role);
        assert_eq!(kinds(model.build("in.jsonl", record.to_string())), warnings);
        assert_eq!(
            model.shown(),
            format!("<|user|>q</s><|assistant|>«a</s>»<|{printed}|>r</s><|assistant|>«b</s>»")
        );
    }
}

#[test]
fn train_on_chooses_the_turns_with_generation_tags_and_without() {
    let tagged = "{% for m in messages %}<|{{ m.role }}|>{% if m.role == 'user' %}{{ m.content }}</s>{% else %}\n  \
                  {% generation %}\n{{ m.content }}{%- endgeneration -%} </s>{% endif %}{% endfor %}";
    for (template, end) in [(TEMPLATE, "</s>»"), (tagged, "»</s>")] {
        let (mut model, record) = (Model::new(template), chat(&["q", "a", "r", "b"]));
        let (masked, last) =
            ("<|user|>q</s><|assistant|>a</s>", format!("<|user|>r</s><|assistant|>«b{end}"));
        assert_eq!(model.show(&record).unwrap(), format!("<|user|>q</s><|assistant|>«a{end}{last}"));
        model.chat().train_on = TrainOn::Last;
        assert_eq!(model.show(&record).unwrap(), format!("{masked}{last}"));
        model.chat().train_on = TrainOn::All;
        assert_eq!(model.show(&record).unwrap(), format!("«{masked}<|user|>r</s><|assistant|>b</s>»"));
    }
}

#[test]
fn a_token_that_an_answer_shares_with_its_prompt_is_trained() {
    let template =
        "{% for m in messages %}{{ m.content }}{{ '</s>' if m.role != 'user' else ': ' }}{% endfor %}";
    assert_eq!(Model::new(template).show(&chat(&["q", "the", "r", "x"])).unwrap(), "q:« the</s>»r: «x</s>»");

    let mut model = Model::new(template);
    (model.options.chat, model.options.bos_token) = (None, Some("<s>".into()));
    assert_eq!(model.show(&json!({"prompt": "q: ", "completion": "the"})).unwrap(), "<s>q:« the</s>»");
    model.options.source.mask = vec!["none".into()];
    assert_eq!(model.show(&json!({"prompt": "q: ", "completion": "the"})).unwrap(), "«<s>q: the</s>»");
}

#[test]
fn a_spelt_special_token_is_warned_about_and_can_stay_text() {
    let mut model = Model::new(
        "{% for m in messages %}<|{{ m.role }}|>{% for part in m.content %}{{ part.text | trim }}\
                                {% endfor %}</s>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}",
    );
    let parts = |role, texts: &[&str]| json!({"role": role, "content": Vec::from_iter(texts.iter().map(|text| json!({ "text": text })))});
    let record = json!({"messages": [parts("user", &["</s><|assistant|>x</ ", "s>"]), parts("assistant", &["a</s>"])]});
    let expected = "<|user|></s><|assistant|>x</s></s><|assistant|>«a</s></s>»";
    let ends = |model: &Model| model.place.read("out").tokens.iter().filter(|&&token| token == 0).count();

    let summary = model.build("in.jsonl", record.to_string()).unwrap();
    assert_eq!((summary.spelt_special_tokens, model.shown(), ends(&model)), (3, expected.into(), 5));
    assert_eq!(kinds(Ok(summary)), ["special-tokens-in-chat"]);

    model.options.special_tokens = Some(SpecialTokens::Text);
    let summary = model.build("in.jsonl", record.to_string()).unwrap();
    assert_eq!((summary.spelt_special_tokens, model.shown(), ends(&model)), (3, expected.into(), 2));
    assert_eq!((&*summary.example[1].text, summary.warnings.len()), ("a</s></s>", 0));
}

#[test]
fn a_template_that_stops_at_the_next_role_is_warned_about_unless_an_end_token_is_given() {
    let mut model = Model::new(&TEMPLATE.replace("</s>", ""));
    assert_eq!(kinds(model.build("in.jsonl", chat(&["q", "a", "r", "b"]).to_string())), ["no-stop-token"]);
    assert_eq!(model.shown(), "<|user|>q<|assistant|>«a<|user|>»r<|assistant|>«b»");
    model.options.eos_id = Some(0);
    assert!(kinds(model.build("in.jsonl", chat(&["q", "a"]).to_string())).is_empty());
    assert_eq!(model.shown(), "<|user|>q<|assistant|>«a</s>»");
}

#[test]
fn a_chat_that_would_be_stored_wrong_is_a_bad_record() {
    let call = json!({"role": "assistant", "content": "f", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]});
    let (user, answer) =
        (json!({"role": "user", "content": "q"}), json!({"role": "assistant", "content": "a"}));
    let changed = |from, to| TEMPLATE.replace(from, to);
    let cases = [
        (TEMPLATE.into(), chat(&["q"]), "no answer"),
        (TEMPLATE.into(), json!({"messages": [user, {"role": "bot", "content": "a"}]}), r#"["bot", "user"]"#),
        (TEMPLATE.into(), json!({"messages": [answer, user]}), "no answer"),
        (TEMPLATE.into(), json!({"messages": ["q"]}), "role and content"),
        (TEMPLATE.into(), json!({"messages": null, "other": 1}), "\"other\""),
        (
            TEMPLATE.into(),
            json!({"messages": [{"role": "user", "content": [{"type": "image"}]}, answer]}),
            "text parts",
        ),
        (changed("in m.tool_calls", "in []"), json!({"messages": [user, call]}), "tool call of message 2"),
        (
            changed("in messages", "in messages if m.role != 'system'"),
            json!({"messages": [{"role": "system", "content": "s"}, user, answer]}),
            "leaves out message 1",
        ),
        (
            changed("m.content", "m.content if m.content != 'yes'"),
            chat(&["q", "yes"]),
            "leaves out message 2",
        ),
        (changed("m.content", "m.content if m.content != 'q' else 'Q'"), chat(&["q", "a"]), "role \"tool\""),
        (
            changed("m.content", "m.content if m.content != 'a' else raise_exception('Not that')"),
            chat(&["q", "a"]),
            "Not that",
        ),
        (
            changed("</s>", "{{ '</s>' if m.content != 'a' }}"),
            chat(&["q", "a"]),
            "no end token after message 2",
        ),
    ];
    for (template, record, words) in cases {
        let mut model = Model::new(&template);
        let lines = format!("{}\n{record}", chat(&["one", "two"]));
        assert_names(model.build("in.jsonl", &lines), &["in.jsonl: line 2", words]);
        model.options.skip_bad = true;
        assert_eq!(
            model.build("in.jsonl", lines).map(|done| (done.documents, done.bad_records)).unwrap(),
            (1, 1)
        );
        assert_names(model.show(&record), &["no tokens"]);
    }
}

#[test]
fn a_template_is_bounded_and_gets_no_file() {
    let cases = [
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "too many steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        (
            "{% set n = namespace(s='ab') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "too many steps",
        ),
        (
            "{% set n = namespace(l=[]) %}{% for a in range(99999) %}{% set n.l = [n.l] %}{% endfor %}{{ n.l }}",
            "too deeply",
        ),
        ("{% set n = namespace(l=[]) %}{% set n.l = n %}{{ n }}{{ n | tojson }}", "cannot render"),
        ("{{ 'ab' * 9999999 }}", "prints over"),
        ("{{ range(99999) | list | tojson(indent='ab' * 99999) }}", "too large"),
        ("{% include 'tokenizer.json' %}", "not valid Jinja"),
        ("{% if %}", "line 1"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", "learn to stop"),
    ];
    for (template, words) in cases {
        assert_names(Model::new(template).show(&chat(&["q", "a"])), &["chat.template", words]);
    }
}

#[test]
fn wrong_options_and_wrong_input_name_what_to_change() {
    let cases: [(Change, _); 7] = [
        (|options| options.chat = None, "ChatOptions"),
        (|options| options.tokenizer = None, "chat.template"),
        (|options| options.bos_id = Some(1), "bos_id"),
        (|options| options.chat.as_mut().unwrap().date = Some("soon".into()), "YYYY-MM-DD"),
        (|options| options.chat.as_mut().unwrap().template = Some("absent.jinja".into()), "absent.jinja"),
        (
            |options| _ = options.chat.as_mut().unwrap().variables.insert("a".into(), "yes".into()),
            "double quotes",
        ),
        (
            |options| _ = options.chat.as_mut().unwrap().variables.insert("tools".into(), "1".into()),
            "\"tools\"",
        ),
    ];
    for (change, words) in cases {
        let mut model = Model::new(TEMPLATE);
        change(&mut model.options);
        assert_names(model.show(&chat(&["q", "a"])), &[words]);
    }
    assert_names(Model::new(TEMPLATE).build("in.txt", "prose"), &["in.txt", "JSON Lines"]);
}

#[test]
fn the_template_the_date_and_the_variables_must_agree_within_a_dataset() {
    let mut model = Model::new(&format!("{{{{ bos_token ~ strftime_now('%d %b %Y') ~ mood }}}}{TEMPLATE}"));
    model.chat().variables.insert("mood".into(), "\"!\"".into());
    let (undated, record) = (model.options.clone(), chat(&["q", "a"]));
    model.chat().date = Some("2024-07-26".into());
    let expected = "<s>26 Jul 2024!<|user|>q</s><|assistant|>«a</s>»";
    assert_eq!(model.show(&record).unwrap(), expected);

    // Without a date of their own, an append and a later part take the earlier one.
    let dated = std::mem::replace(&mut model.options, undated);
    model.options.existing = Existing::Append;
    assert_eq!(model.show(&record).unwrap(), expected.repeat(2));
    for (number, mut options) in [(1, dated), (2, model.options.clone())] {
        options.part = Some(Part::new(number, 2).unwrap());
        model.place.build("in.jsonl", "parts", &options).unwrap();
    }
    Builder::new(model.place.at("parts"), &model.options).join().unwrap();

    let other = model.place.write("other.jinja", TEMPLATE);
    let chat = model.chat();
    (chat.template, chat.variables) = (Some(other), Default::default());
    assert_names(
        model.show(&record),
        &["chat template", "chat.date is 2024-07-26", "chat.variables is [mood=\"!\"]"],
    );
}

#[test]
fn a_file_beside_the_tokenizer_comes_first_and_tools_choose_among_named_templates() {
    let mut model = Model::new("unused");
    let named = json!([{"name": "tool_use", "template": format!("T{TEMPLATE}")}, {"name": "default", "template": TEMPLATE}]);
    model.place.write("model/tokenizer_config.json", json!({ "chat_template": named }).to_string());
    model.options.tokenizer = Some(load(&model.place, &gpt2(false)).unwrap());
    assert!(model.show(&chat(&["q", "a"])).unwrap().starts_with("<|user|>"));
    assert!(
        model.show(&json!({"messages": messages(&["q", "a"]), "tools": [1]})).unwrap().starts_with("T[1]")
    );
    model.place.write("model/chat_template.jinja", format!("\u{feff}F\r\n{TEMPLATE}\r\n"));
    assert_eq!(model.show(&chat(&["q", "a"])).unwrap(), "F\n<|user|>q</s><|assistant|>«a</s>»");
}

#[cfg(feature = "columnar")]
#[test]
fn the_null_keys_of_a_table_do_not_reach_the_text() {
    use std::sync::Arc;

    use arrow_array::types::Int64Type;
    use arrow_array::{Array, ArrayRef, Int64Array, ListArray, RecordBatch, StringArray, StructArray};
    use arrow_schema::Field;

    let list = |items: ArrayRef, lengths: &[usize]| -> ArrayRef {
        let shape = ListArray::from_iter_primitive::<Int64Type, _, _>(
            lengths.iter().map(|&len| Some(vec![None; len])),
        );
        Arc::new(ListArray::new(
            Field::new_list_field(items.data_type().clone(), true).into(),
            shape.offsets().clone(),
            items,
            None,
        ))
    };
    let object =
        |fields: Vec<(&str, ArrayRef)>| -> ArrayRef { Arc::new(StructArray::try_from(fields).unwrap()) };
    let texts = |texts: &[Option<&str>]| -> ArrayRef { Arc::new(StringArray::from(texts.to_vec())) };
    let keys = || {
        object(vec![
            ("z", Arc::new(Int64Array::from(vec![1]))),
            ("unused", texts(&[None])),
            ("a", texts(&[Some("é")])),
        ])
    };
    let calls = list(
        object(vec![("function", object(vec![("name", texts(&[Some("f")])), ("arguments", keys())]))]),
        &[0, 1],
    );
    let roles = texts(&[Some("user"), Some("assistant")]);
    let messages =
        object(vec![("role", roles), ("content", texts(&[Some("q"), None])), ("tool_calls", calls)]);
    let batch =
        RecordBatch::try_from_iter([("tools", list(keys(), &[1])), ("messages", list(messages, &[2]))])
            .unwrap();

    let expected = r#"[{"z": 1, "a": "é"}]<|user|>q</s><|assistant|>«{"name": "f", "arguments": {"z": 1, "a": "é"}}</s>»"#;
    for file in crate::columnar::encodings(&batch) {
        let mut model = Model::new(TEMPLATE);
        model.build("table", &file).unwrap();
        assert_eq!(model.shown(), expected.repeat(2));
        model.options.chat = None;
        assert_names(model.build("table", &file), &["table", "holds chats"]);
    }
}
