//! From a step to the records behind it, and from a passage to the steps that saw it.

use serde_json::{Value, json};

use crate::support::Sandbox;

const PASSAGE: &str = "quiz: WHICH OF THE PLANETS HAS THE MOST MOONS today?";
const URL: &str = "https://example.org/page?id=7\u{1b}[31m";

/// A dataset `set` of 30 documents. The passage stands in the record on line 12, across the end of the first shard.
fn dataset() -> Sandbox {
    let sandbox = Sandbox::new();
    let text = |number| match number {
        3 => String::new(),
        12 => format!("({PASSAGE})"),
        _ => format!("text {number:02} {}", "x".repeat(31)),
    };
    let lines = (1..=31).map(|number| format!("{}\n", json!({"text": text(number), "url": URL})));
    sandbox.write("in/web/a.jsonl", lines.collect::<String>());
    sandbox.text("build in --out set --keep url --shard-tokens 420");
    sandbox
}

fn find(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.write(
        "queries.txt",
        format!("\u{feff}this is not in the data at all, anywhere\r\n\r\n{PASSAGE}\r\n"),
    );
    sandbox.json(&format!("find set --queries queries.txt --json {flags}"))["matches"].clone()
}

/// The step and row of each row that has any of the passage's inner words, which alone have capital letters.
fn rows_with_passage(steps: &[Value]) -> Vec<[Value; 2]> {
    let is_inner = |ids: &[u8]| ids.iter().any(u8::is_ascii_uppercase);
    let mut rows = Vec::new();
    for step in steps {
        for (row, ids) in step["ids"].as_array().unwrap().iter().enumerate() {
            let ids: Vec<_> =
                ids.as_array().unwrap().iter().map(|id| id.as_u64().unwrap().min(255) as u8).collect();
            rows.extend(is_inner(&ids).then(|| [step["step"].clone(), row.into()]));
        }
    }
    rows
}

fn places(hits: &Value) -> Vec<[Value; 2]> {
    hits.as_array().unwrap().iter().map(|hit| [hit["step"].clone(), hit["row"].clone()]).collect()
}

#[test]
fn a_passage_is_found_in_the_steps_that_dump_delivers_it_in_also_after_a_change_of_course() {
    let sandbox = dataset();
    let (before, after) = ("--seq-len 16 --batch-size 4 --epochs 2", "--seq-len 8 --batch-size 3 --epochs 2");
    let mut steps = sandbox.lines(&format!("dump set {before} --steps 22 --checkpoint c"));
    let matches = find(&sandbox, &format!("{after} --checkpoint c"));
    let of_document = sandbox.json(&format!("find set --document 10 --json {after} --checkpoint c"));
    steps.extend(sandbox.lines(&format!("dump set {after} --checkpoint c --allow-change")));

    let [found] = &matches.as_array().unwrap()[..] else { panic!("{matches}") };
    let expected = json!({"query": 1, "source": "data", "document": 10, "file": "web/a.jsonl", "record": 12,
                          "fields": {"url": URL}, "shard": "shard-00000.npy", "offset": 407});
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&found[key], value, "{key}"));
    assert_eq!(places(&found["hits"]), rows_with_passage(&steps));
    let seen = Vec::from_iter(
        found["hits"]
            .as_array()
            .unwrap()
            .iter()
            .map(|hit| (hit["step"].as_u64() < Some(22), hit["seen"] == true)),
    );
    assert!(
        seen.contains(&(true, true)) && seen.contains(&(false, false)) && seen.iter().all(|(a, b)| a == b)
    );
    assert!(places(&found["hits"]).iter().all(|place| places(&of_document["hits"]).contains(place)));

    assert_eq!(find(&sandbox, &format!("{before} --holdout 900"))[0]["hits"], json!([]));
    assert!(find(&sandbox, before)[0]["hits"][0].get("seen").is_none());
}

#[test]
fn a_match_never_spans_two_documents() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", PASSAGE.replace("HAS ", "HAS \n"));
    sandbox.text("build a.txt --out set --split line --no-eos");
    assert_eq!(find(&sandbox, "--seq-len 4 --batch-size 1"), json!([]));
}

#[test]
fn explain_and_cat_give_origins_and_text_and_a_field_cannot_command_the_terminal() {
    let sandbox = dataset();
    let run = "set --seq-len 50 --batch-size 2 --world-size 2 --global-batch-size 8 --order sequential";
    let rows = sandbox.json(&format!("explain {run} --update 1 --all-ranks --json"))["rows"].clone();
    let rows = rows.as_array().unwrap();
    let places = Vec::from_iter(
        rows.iter().map(|row| ["step", "rank", "position"].map(|key| row[key].as_u64().unwrap())),
    );
    assert_eq!(places, Vec::from_iter((8..16).map(|position| [position / 4, position / 2 % 2, position])));
    assert_eq!(rows[0]["text"], format!("({}", &PASSAGE[..49]));
    let origin = ["document", "file", "record", "fields"].map(|key| rows[0]["documents"][0][key].clone());
    assert_eq!(origin, [json!(10), json!("web/a.jsonl"), json!(12), json!({ "url": URL })]);

    let shown = sandbox.text(&format!("explain {run} --update 1 --rank 1"));
    assert!(
        shown.contains("step 3, rank 1") && shown.contains("from web/a.jsonl, record 15 {\"url\":"),
        "{shown}"
    );
    assert!(!shown.contains('\u{1b}'));

    assert_eq!(sandbox.text("cat set --document 10 --text"), format!("({PASSAGE})<|endoftext|>"));
    assert_eq!(sandbox.text("cat set --document 10").lines().count(), PASSAGE.len() + 3);
    assert_eq!(sandbox.json("cat set --document 2 --json")["record"], 4);
}

#[test]
fn stored_rows_and_dolma_s_documents_have_origins_too() {
    let sandbox = dataset();
    sandbox.text("build in --out rows --row-len 20 --no-eos");
    let row = &sandbox.json("explain rows --batch-size 3 --order sequential --step 0 --json")["rows"][2];
    assert_eq!([&row["documents"][0]["document"], &row["documents"][0]["record"]], [2, 4]);

    sandbox.write("dolma/part.npy", [1u16, 2, 3, 4, 5].map(u16::to_le_bytes).concat());
    sandbox.write("dolma/part.csv", "0,2,first,a.json.gz,1\r\n2,5,\"b,c\",s3://b/b.json.gz,9\r\n");
    assert!(sandbox.shell("gzip dolma/part.csv").status.success());
    let expected =
        json!({"file": "s3://b/b.json.gz", "record": 9, "fields": {"id": "b,c"}, "tokens": [3, 4, 5]});
    assert_eq!(sandbox.json("cat dolma --dtype u16 --document 1 --json"), expected);
}

#[test]
fn a_question_that_cannot_be_answered_says_what_to_give() {
    let sandbox = dataset();
    let (set, raw) =
        ("set --seq-len 8 --batch-size 1 --epochs 1", "data --dtype u16 --seq-len 8 --batch-size 1");
    sandbox.write(
        "other.json",
        r#"{"version": "1.0", "model": {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}}"#,
    );
    sandbox.write("bad.jsonl", "{\"text\": \"a\"}\n{\"question\": \"b\"}");
    sandbox.write("chat.jsonl", r#"{"messages": [{"role": "user", "content": "q"}]}"#);
    sandbox.fails(
        &format!("explain {set} --step 0 --tokenizer other.json"),
        1,
        &["bytes", "other.json", "leave"],
    );
    sandbox.fails(&format!("explain {set} --update 9999"), 1, &["update 9999", "updates"]);
    sandbox.fails(&format!("find {set} --document 30"), 1, &["document", "30 documents"]);
    sandbox.fails(&format!("find {set} --document 0 --source web"), 1, &["\"web\"", "\"data\""]);
    sandbox.fails(&format!("find {set} --queries bad.jsonl"), 1, &["bad.jsonl", "line 2", "text"]);
    sandbox.fails(&format!("find {set} --text="), 1, &["query 0", "no tokens"]);
    sandbox.fails(&format!("find {set} --document 0 --text a"), 2, &["--text"]);
    sandbox.fails(&format!("find {raw} --document 0"), 1, &["eos_id"]);
    sandbox.fails(&format!("find {raw} --text a"), 1, &["tokenizer", "is needed"]);
    sandbox.fails("build chat.jsonl --out o", 1, &["chat.jsonl", "--chat"]);
    sandbox.fails("build chat.jsonl --out o --chat", 1, &["--chat-template"]);
    sandbox.fails("build chat.jsonl --out o --train-on last", 2, &["--chat"]);
}

#[test]
fn a_masked_build_shows_its_share_and_an_example_and_the_default_layout_names_best_fit() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", r#"{"prompt": "2+2\u001b=", "completion": "four"}"#);
    let summary = sandbox.text("build in.jsonl --out set");
    assert!(
        summary.ends_with(
            "5 targets: 50.0% of the tokens\n\nfor example:\n  masked  | 2+2\\u{1b}=\n  trained | four\n"
        ),
        "{summary}"
    );
    for (layout, is_named) in [("", true), ("--layout packed", false)] {
        let output = sandbox
            .command(&format!("dump set --seq-len 4 --batch-size 1 --steps 1 {layout}"))
            .output()
            .unwrap();
        assert_eq!(String::from_utf8(output.stderr).unwrap().contains("best-fit"), is_named);
    }
}
