//! `demo`, `dump`, `bench`, `inspect`, `cat` and `verify`.

use serde_json::json;

use crate::support::Sandbox;

const DATA: &str = "data --dtype u16 --seq-len 4 --batch-size 2";

#[test]
fn the_demo_needs_nothing_and_resumes_exactly() {
    assert!(Sandbox::new().text("demo").contains("All 200 steps are identical"));
}

#[test]
fn dump_prints_a_line_a_step_with_each_extra() {
    let extras = "--extras position_ids,segment_ids,cu_seqlens --extras loss_mask,labels --eos-id 1001 --mask-across-documents";
    let lines = Sandbox::new().lines(&format!(
        "dump {extras} {DATA} --range ..4 --tail pad --epochs 1 --ignore-index -1 --output-dtype i32"
    ));
    let expected = json!({
        "step": 0, "position": 0, "update": 0, "ends_update": true, "sources": ["data", null],
        "ids": [[1000, 1001, 1002, 1003], [0, 0, 0, 0]],
        "targets": [[1001, -1, 1003, -1], [-1, -1, -1, -1]],
        "position_ids": [[0, 1, 0, 1], [0, 1, 2, 3]],
        "segment_ids": [[1, 1, 2, 2], [0, 0, 0, 0]],
        "cu_seqlens": [0, 2, 4, 8], "max_seqlen": 4,
        "loss_mask": [[1, 0, 1, 0], [0, 0, 0, 0]],
        "labels": [[-1, 1001, -1, 1003], [-1, -1, -1, -1]],
    });
    assert_eq!(lines, [expected]);
}

#[test]
fn skip_and_steps_count_from_the_checkpoint() {
    let sandbox = Sandbox::new();
    let all = sandbox.lines(&format!("dump {DATA} --epochs 1"));
    let part = |flags| sandbox.lines(&format!("dump {DATA} --epochs 1 --checkpoint c {flags}"));
    assert_eq!(part("--skip 2 --steps 3"), all[2..5]);
    assert_eq!(part("--skip 1 --steps 2 --workers 3"), all[6..8]);

    let saved = sandbox.json("inspect c --json");
    assert_eq!(
        [&saved["step"], &saved["position"], &saved["settings"]["seq_len"], &saved["sources"][0]["position"]],
        [8, 16, 4, 16]
    );
    let next = &sandbox.json(&format!("explain {DATA} --step 8 --json"))["rows"][0];
    assert_eq!(
        (&saved["workers"][2]["shard"], &saved["workers"][2]["offset"]),
        (&next["shard"], &next["offset"])
    );
    assert!(sandbox.text("inspect c").contains("next step 8"));

    assert_eq!(part("--skip 41"), all[49..]);
    assert!(part("--skip 5").is_empty());
}

#[test]
fn a_failed_resume_or_save_leaves_the_checkpoint_as_it_was() {
    let sandbox = Sandbox::new();
    sandbox.text(&format!("dump {DATA} --steps 3 --checkpoint c"));
    let before = std::fs::read(sandbox.path("c")).unwrap();
    sandbox.fails(&format!("dump {DATA} --checkpoint c --seed 1"), 1, &["seed", "was 0", "now 1"]);
    let full_disk =
        sandbox.shell(&format!("trap '' XFSZ; ulimit -f 0; $0 dump {DATA} --steps 1 --checkpoint c"));
    assert!(
        full_disk.status.code() == Some(1)
            && String::from_utf8_lossy(&full_disk.stderr).contains("cannot save")
    );
    let closed_pipe = sandbox.shell(&format!("set -o pipefail; $0 dump {DATA} --checkpoint c | head -c 1"));
    assert_eq!((closed_pipe.status.code(), closed_pipe.stderr), (Some(0), vec![]));
    assert_eq!(std::fs::read(sandbox.path("c")).unwrap(), before);

    sandbox.write("cut", &before[..40]);
    sandbox.fails(&format!("dump {DATA} --checkpoint cut"), 1, &["cut", "damaged"]);
    sandbox.fails(&format!("dump {DATA} --checkpoint none/c"), 1, &["none/c", "folder"]);
}

#[test]
fn a_wrong_flag_exits_with_2_and_any_other_error_with_1() {
    let sandbox = Sandbox::new();
    sandbox.fails("dump data --seq-lenn 4", 2, &["--seq-len"]);
    sandbox.fails("dump data --seq-len four", 2, &["whole number"]);
    sandbox.fails("dump data --order random", 2, &["sequential"]);
    sandbox.fails("dump nowhere --seq-len 4", 1, &["nowhere"]);
    sandbox.fails("dump data --seq-len 4", 1, &["shard_0.bin", "dtype"]);
    std::fs::create_dir(sandbox.path("empty")).unwrap();
    sandbox.fails("cat empty", 1, &["empty", "no shards"]);
}

#[test]
fn a_launchers_world_size_is_not_overlooked() {
    let sandbox = Sandbox::new();
    let run = |flags| {
        sandbox.command(&format!("dump {DATA} --steps 1 {flags}")).env("WORLD_SIZE", "4").output().unwrap()
    };
    assert!(String::from_utf8_lossy(&run("").stderr).contains("WORLD_SIZE is 4"));
    assert!(run("--world-size 1").status.success());
}

#[test]
fn flags_override_a_config_whose_paths_are_relative_to_it() {
    let sandbox = Sandbox::new();
    sandbox
        .write("configs/run.toml", "seq_len = 9\ndtype = 'u16'\n[[source]]\npath = '../data'\nrange = '..3'");
    assert_eq!(sandbox.text("cat configs/run.toml"), "1000\n1001\n1002\n");
    assert_eq!(
        sandbox.text("cat configs/run.toml --path data/shard_1.bin,data/shard_0.bin --range 2..4"),
        "1152\n1000\n"
    );
    let summary = sandbox.json("inspect configs/run.toml --range .. --seq-len 7 --scan --json");
    let fields = ["shards", "tokens", "samples", "dropped_tokens", "vocab_size"].map(|field| &summary[field]);
    assert_eq!(fields, [3, 401, 57, 1, 1401]);
    let source = &summary["sources"][0];
    assert_eq!([&source["name"], &source["format"], &source["dtype"]], ["data", "raw", "u16"]);
    assert!(summary["documents"].is_null() && summary["stream_id"].is_string());
}

#[test]
fn bench_stops_at_its_steps_or_the_streams_end() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(&format!("bench {DATA} --steps 7 --step-ms 1 --json"));
    assert_eq!([&report["steps"], &report["tokens"]], [7, 56]);
    assert!(report["tokens_per_second"].as_f64().unwrap() > 0.0 && report["worst_wait_seconds"].is_number());
    assert_eq!(sandbox.json(&format!("bench {DATA} --epochs 2 --seconds 500 --json"))["steps"], 100);
}

#[test]
fn verify_names_each_bad_file() {
    let sandbox = Sandbox::new();
    assert!(sandbox.text("verify data --dtype u16").contains("ok, 401 tokens"));
    sandbox.write("data/shard_0.bin", "odd");
    sandbox.fails(
        "verify data --dtype u16 --vocab-size 1400",
        1,
        &["shard_0.bin", "shard_2.bin", "2 problem"],
    );
}

#[test]
fn verify_reports_each_source_as_json_and_still_fails_on_bad_data() {
    let sandbox = Sandbox::new();
    let source = |name, path| format!("[[source]]\nname = '{name}'\npath = '{path}'\n");
    sandbox.write("mix.toml", source("all", "data") + &source("last", "data/shard_2.bin"));
    let expected = json!({
        "ok": true, "shards": 4, "tokens": 649,
        "sources": [
            { "name": "all", "ok": true, "shards": 3, "tokens": 401, "problems": [] },
            { "name": "last", "ok": true, "shards": 1, "tokens": 248, "problems": [] },
        ],
    });
    assert_eq!(sandbox.json("verify mix.toml --dtype u16 --json"), expected);

    sandbox.write("data/shard_0.bin", "odd");
    let output = sandbox.command("verify mix.toml --dtype u16 --json").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let (all, last) = (&report["sources"][0], &report["sources"][1]);
    assert_eq!([&report["ok"], &all["ok"], &last["ok"]], [false, false, true]);
    assert_eq!(all["tokens"], 251);
    let [problem] = &all["problems"].as_array().unwrap()[..] else { panic!("{all}") };
    let path = problem["path"].as_str().unwrap();
    assert!(path.ends_with("data/shard_0.bin") && problem["message"].as_str().unwrap().starts_with(path));
}

#[test]
fn every_count_may_have_an_exponent_or_underscores() {
    let sandbox = Sandbox::new();
    let dump = |flags| sandbox.lines(&format!("dump {DATA} {flags}"));
    assert_eq!(
        dump("--skip 1_000 --steps 1e1 --checkpoint c --checkpoint-every 5e0"),
        dump("--skip 1000 --steps 10")
    );
    assert_eq!(sandbox.json(&format!("bench {DATA} --steps 2e1 --json"))["steps"], 20);
    assert_eq!(sandbox.json(&format!("explain {DATA} --step 1e6 --json"))["step"], 1_000_000);
    let find = |offset| sandbox.json(&format!("find {DATA} --shard shard_2.bin --offset {offset} --json"));
    assert_eq!(find("1e2"), find("100"));
    sandbox.fails(&format!("dump {DATA} --steps 1.5"), 2, &["--steps", "whole number"]);
    sandbox.fails(&format!("bench {DATA} --steps 0"), 2, &["--steps", "1 or more"]);
}

#[test]
fn the_cause_of_an_error_is_printed_once() {
    let sandbox = Sandbox::new();
    // The first error is the library's, and includes its cause. The second is the command's, and does not.
    for flags in ["--checkpoint missing", "--svg missing/plan.svg"] {
        let output = sandbox.command(&format!("plan {DATA} --epochs 1 {flags}")).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(message.matches("(os error 2)").count(), 1, "{message}");
    }
}

#[test]
fn twenty_thousand_shards_stream_with_256_descriptors() {
    let sandbox = Sandbox::new();
    (0..20_000u16).for_each(|i| {
        sandbox.write(&format!("many/{i}.bin"), [2 * i + 1000, 2 * i + 1001].map(u16::to_le_bytes).concat())
    });
    for io in ["auto", "read"] {
        let output = sandbox.shell(&format!(
            "ulimit -n 256; $0 dump many --dtype u16 --seq-len 39 --batch-size 1025 --epochs 1 --io {io}"
        ));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let step: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let mut ids: Vec<Vec<u64>> = serde_json::from_value(step["ids"].clone()).unwrap();
        ids.sort();
        assert!(ids.into_iter().flatten().eq(1000..1000 + 39 * 1025));
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = |line: &str| {
        let output = Sandbox::new().shell(&format!(
            r#"source <($0 completions bash); COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _tokenfeed tokenfeed "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        ));
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(complete("tokenfeed exp"), "explain\n");
    assert_eq!(complete("tokenfeed dump data --seq"), "--seq-len\n");
}
