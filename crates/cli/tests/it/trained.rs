//! `inspect --scan` and `explain` show what is trained on.

use serde_json::json;

use crate::support::Sandbox;

/// "Q:yes", whose answer counts, and "Q:", in which nothing does.
fn chats() -> Sandbox {
    let sandbox = Sandbox::new();
    let record = |text: &str, mask: &[u8]| json!({ "input_ids": text.as_bytes(), "completion_mask": mask });
    sandbox
        .write("chats.jsonl", format!("{}\n{}\n", record("Q:yes", &[0, 0, 1, 1, 1]), record("Q:", &[0, 0])));
    sandbox
}

#[test]
fn a_scan_counts_the_targets_that_dump_delivers_and_the_samples_with_none() {
    let sandbox = chats();
    sandbox.write("rows.txt", "1 2 3 -100 4 -100 -100 -100");
    for (target, trained, untrained) in [
        ("chats.jsonl --seq-len 8 --layout documents", 3, 1),
        ("chats.jsonl --seq-len 8 --layout best-fit", 3, 0),
        ("chats.jsonl --seq-len 2 --layout documents --long-documents truncate", 0, 2),
        ("chats.jsonl --seq-len 8 --layout documents --mask none --bos-id 81", 7, 0),
        ("rows.txt --row-len 4", 2, 1),
        ("data --dtype u16 --seq-len 7 --tail pad", 400, 0),
        ("data --dtype u16 --seq-len 8 --stride 4", 792, 0),
        ("data --dtype u16 --seq-len 8 --eos-id 1200 --mask-across-documents", 399, 0),
    ] {
        let lines = sandbox.lines(&format!("dump {target} --epochs 1"));
        let counts = lines
            .iter()
            .map(|line| line["targets"][0].as_array().unwrap().iter().filter(|&id| id != -100).count());
        assert_eq!(
            (counts.clone().sum(), counts.filter(|&count| count == 0).count()),
            (trained, untrained),
            "{target}"
        );
        let summary = sandbox.json(&format!("inspect {target} --scan --json"));
        for part in [&summary, &summary["sources"][0]] {
            assert_eq!(
                [&part["trained_tokens"], &part["untrained_samples"]],
                [trained, untrained],
                "{target}"
            );
        }
        let is_plain = target.starts_with("data") && !target.contains("mask");
        for command in ["inspect", "plan --epochs 1"] {
            let unscanned = sandbox.json(&format!("{command} {target} --json"));
            assert_eq!(unscanned["trained_tokens"].as_u64(), is_plain.then_some(trained as u64), "{target}");
        }
        assert_eq!(
            sandbox.json(&format!("plan {target} --epochs 1 --scan --json"))["trained_tokens"],
            trained
        );
    }
}

#[test]
fn a_scan_gives_the_start_and_end_tokens_of_a_built_dataset() {
    let sandbox = Sandbox::new();
    sandbox.write("text.txt", "abc");
    sandbox.text("build text.txt --out built --bos-id 7");
    let source = &sandbox.json("inspect built --scan --json")["sources"][0];
    assert_eq!([&source["bos_id"], &source["eos_id"]], [7, 256]);
    let text = sandbox.text("inspect built --scan --seq-len 2");
    let table = "source  trained tokens  untrained samples  start token  end token\n\
                 data                 4                  0            7        256\n";
    assert!(text.contains(table), "{text}");
}

#[test]
fn explain_marks_masked_text_and_where_documents_start() {
    let sandbox = chats();
    let explain = "explain chats.jsonl --seq-len 8 --layout best-fit --step 0 --tokenizer bytes";
    let row = &sandbox.json(&format!("{explain} --json"))["rows"][0];
    assert_eq!(row["masked"], json!([{ "start": 0, "tokens": 2 }, { "start": 5, "tokens": 2 }]));
    assert_eq!(row["text"], "Q:yesQ:");
    let parts = json!([
        { "start": 0, "text": "Q:", "masked": true, "starts_document": true },
        { "start": 2, "text": "yes", "masked": false, "starts_document": false },
        { "start": 5, "text": "Q:", "masked": true, "starts_document": true },
    ]);
    assert_eq!(row["parts"], parts);
    let text = sandbox.text(explain);
    let marked = "row 0:\n  document 0\n  masked  | Q:\n  trained | yes\n  document 1\n  masked  | Q:\n";
    assert!(text.ends_with(marked) && text.contains("masked tokens"), "{text}");
}
