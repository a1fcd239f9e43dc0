//! Steering a run through config files and flags.

use serde_json::json;

use crate::support::Sandbox;

#[test]
fn the_whole_recipe_ramps_pauses_holds_out_and_goes_to_long_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("config/recipe.toml", include_str!("../../../../config/recipe.toml"));
    for (name, tokens) in [("web", 200e9), ("code", 40e9), ("textbooks", 0.5e9)] {
        // Sparse files, in which every token is 0, and so starts a document.
        sandbox.write(&format!("data/{name}/tokens.bin"), []);
        let file =
            std::fs::File::options().write(true).open(sandbox.path(&format!("data/{name}/tokens.bin")));
        file.unwrap().set_len(2 * tokens as u64).unwrap();
    }
    let run = "config/recipe.toml --dtype u16 --bos-id 0 --world-size 8";
    sandbox.text(&format!("dump {run} --skip 1e9 --checkpoint c"));
    let long = format!(
        "{run} --checkpoint c --seq-len 32768 --batch-size 1 --global-batch-size 128 --max-tokens 105e9"
    );
    let plan = sandbox.json(&format!("plan {long} --json --svg plan.svg"));
    let stages = plan["stages"].as_array().unwrap().iter();
    let kinds =
        Vec::from_iter(stages.map(|stage| (stage["seq_len"].as_u64().unwrap(), stage["ramp"].is_object())));
    assert_eq!(kinds, [(4096, false), (4096, true), (4096, false), (4096, false), (32768, false)]);
    assert_eq!(plan["pauses"][0]["source"], "textbooks");
    let svg = std::fs::read_to_string(sandbox.path("plan.svg")).unwrap();
    for mark in
        ["1. At 80.00 B tokens: a ramp", "max_epochs pauses textbooks", "seq_len goes from 4096 to 32768"]
    {
        assert!(svg.contains(mark), "{mark}");
    }
    let validation = sandbox.json(&format!("plan {run} --split validation --json"));
    assert_eq!(validation["trained_tokens"], 3 * (5_000_000 - 1));
}

#[test]
fn a_refused_change_leaves_the_checkpoint_and_an_accepted_one_says_what_is_joined() {
    let sandbox = Sandbox::new();
    let dump = "dump data --dtype u16 --seq-len 4 --eos-id 1100 --checkpoint c --steps 1";
    sandbox.text(dump);
    let saved = std::fs::read(sandbox.path("c")).unwrap();
    for (flags, key) in [
        ("--seq-len 8", "seq_len"),
        ("--exclude-documents 7 --allow-change", "document 7"),
        ("--holdout 100%", "holdout"),
    ] {
        sandbox.fails(&format!("{dump} {flags}"), 1, &[key]);
        assert_eq!(std::fs::read(sandbox.path("c")).unwrap(), saved);
    }
    let output = sandbox.command(&format!("{dump} --seq-len 8 --allow-change")).output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains(r#"joined from shorter samples in the sources "data" (sample_len 4)"#)
    );
    let last = sandbox.json("inspect c --json")["history"][1].take();
    assert_eq!(last, json!({ "update": 1, "step": 1, "description": "seq_len changed from 4 to 8" }));
}

#[test]
fn tables_of_skips_are_checked_and_find_tells_skipped_rows_from_hits() {
    let sandbox = Sandbox::new();
    let write = |skip: &str| {
        sandbox.write("run.toml", format!("seq_len = 4\norder = 'sequential'\nepochs = 2\n[[skip]]\n{skip}\n[[source]]\npath = 'data'\ndtype = 'u16'"));
    };
    write("at_update = 1\nupdates = 2");
    let found = sandbox.json("find run.toml --shard shard_0.bin --offset 5 --json");
    assert_eq!(found["skipped"], json!([{ "source": "data", "epoch": 0, "position": 1 }]));
    assert_eq!(
        found["hits"],
        json!([{ "source": "data", "epoch": 1, "update": 99, "step": 99, "rank": 0, "row": 0, "position": 101 }])
    );
    for (skip, words) in [
        ("updates = 2", "at_update of skip 1: is missing"),
        ("at_update = 1\nupdate = 2", "did you mean updates"),
        ("seed = 1", "whole run"),
    ] {
        write(skip);
        sandbox.fails("dump run.toml", 1, &[words]);
    }
}
