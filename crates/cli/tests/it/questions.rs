//! `plan`, `explain` and `find`.

use serde_json::json;

use crate::support::Sandbox;

const MIXTURE: &str = "seq_len = 4\nbatch_size = 2\ndtype = 'u16'
    [[source]]\nname = '<b>&'\npath = 'data/shard_0.bin'\nweight = 3
    [[source]]\nname = 'rest'\npath = 'data'\nweight = 1";

#[test]
fn find_inverts_explain_and_both_agree_with_dump_in_every_layout_and_order() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "rows/r_0.txt",
        (1000..1030).map(|token| format!("{} ", if token % 7 == 0 { 1 } else { token })).collect::<String>(),
    );
    sandbox.write(
        "rows/r_1.txt",
        (1030..1090).map(|token| format!("{} ", if token % 4 == 0 { 1 } else { token })).collect::<String>(),
    );
    for layout in ["packed", "rows --row-len 6", "documents", "best-fit"] {
        for order in ["global", "sequential", "partitioned", "block --block-size 2"] {
            let run = format!(
                "rows --seq-len 5 --batch-size 2 --world-size 2 --rank 1 --epochs 2 --eos-id 1 --layout {layout} --order {order}"
            );
            let ids = &sandbox.lines(&format!("dump {run}"))[5]["ids"][1];
            let row = &sandbox.json(&format!("explain {run} --step 5 --json"))["rows"][1];
            let (shard, offset) = (row["shard"].as_str().unwrap(), row["offset"].as_u64().unwrap());
            let stored = std::fs::read_to_string(sandbox.path("rows").join(shard)).unwrap();
            assert_eq!(ids[0].to_string(), stored.split(' ').nth(offset as usize).unwrap(), "{run}");
            let hits = sandbox.json(&format!("find {run} --shard {shard} --offset {offset} --json"));
            let mut hits = hits["hits"].as_array().unwrap().iter();
            assert!(
                hits.any(|hit| [&hit["step"], &hit["rank"], &hit["row"]] == [5, 1, 1]
                    && hit["epoch"] == row["epoch"]),
                "{run}"
            );
        }
    }
}

#[test]
fn explain_shows_text_and_follows_a_checkpoints_history() {
    let sandbox = Sandbox::new();
    sandbox.write("text.bin", "Hello\n\u{1b}[2J, world, and more");
    let run = "text.bin --dtype u8 --seq-len 8 --order sequential";
    sandbox.text(&format!("dump {run} --steps 1 --checkpoint c"));
    let explain = |flags| format!("explain {run} --batch-size 2 --tokenizer bytes {flags}");
    assert_eq!(sandbox.json(&explain("--step 1 --json --checkpoint c"))["rows"][0]["text"], "2J, worl");
    assert_eq!(sandbox.json(&explain("--step 1 --json"))["rows"][0]["offset"], 16);
    assert!(sandbox.text(&explain("--step 0")).contains("  | Hello\n  | \\u{1b}[\n"));
}

#[test]
fn plan_counts_warns_and_draws_names_as_text() {
    let sandbox = Sandbox::new();
    sandbox.write("mix.toml", MIXTURE);
    let plan = sandbox.json("plan mix.toml --max-tokens 1600 --json --svg plan.svg");
    assert_eq!(
        plan["sources"][1],
        json!({ "name": "rest", "samples": 100, "tokens": 400, "trained_tokens": 400, "epochs": 1.0 })
    );
    let svg = std::fs::read_to_string(sandbox.path("plan.svg")).unwrap();
    assert!(svg.contains("&lt;b&gt;&amp;: 1.20 K") && !svg.contains("<b>"));

    let output = sandbox.command("plan mix.toml --max-tokens 1600").output().unwrap();
    let (table, warnings) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(table.contains("75.0%  ███"), "{table}");
    assert!(warnings.contains("\"<b>&\" repeats 8.11 times") && !warnings.contains("rest"), "{warnings}");
    sandbox.fails("plan mix.toml", 1, &["max_tokens"]);
}

#[test]
fn sources_built_with_different_tokenizers_are_refused() {
    let sandbox = Sandbox::new();
    let model = json!({ "type": "WordLevel", "vocab": { "a": 0, "?": 1 }, "unk_token": "?" });
    let tokenizer = json!({ "version": "1.0", "added_tokens": [], "pre_tokenizer": { "type": "Whitespace" }, "model": model });
    sandbox.write("words.json", tokenizer.to_string());
    sandbox.write("text.txt", "a a a a a a a a");
    sandbox.text("build text.txt --out bytes");
    sandbox.text("build text.txt --out words --tokenizer words.json --no-eos");
    sandbox
        .write("mix.toml", "[[source]]\nname = 'x'\npath = 'bytes'\n[[source]]\nname = 'y'\npath = 'words'");
    sandbox.fails("dump mix.toml --seq-len 2", 1, &["tokenizer", "\"x\"", "\"y\""]);
}
