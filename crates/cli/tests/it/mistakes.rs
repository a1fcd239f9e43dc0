//! Settings that cannot be meant, and how warnings, notices and secrets reach stderr.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};

use crate::support::Sandbox;

const DUMP: &str = "dump data --dtype u16 --seq-len 4 --steps 1";

/// The exit status and stderr of `tokenfeed` with `arguments`, after `variables`.
fn run(sandbox: &Sandbox, variables: &str, arguments: &str) -> (i32, String) {
    let output = sandbox.shell(&format!("{variables} \"$0\" {arguments}"));
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn says((status, stderr): (i32, String), expected_status: i32, starts: &[&str]) {
    let lines: Vec<_> = stderr.lines().collect();
    let matches =
        lines.len() == starts.len() && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start));
    assert!(status == expected_status && matches, "status {status}, expected {starts:?} in: {stderr}");
}

#[test]
fn a_launcher_s_process_needs_its_rank_and_world_size() {
    let sandbox = Sandbox::new();
    for (size, rank) in [
        ("WORLD_SIZE", "RANK"),
        ("SLURM_NTASKS", "SLURM_PROCID"),
        ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
        ("PMI_SIZE", "PMI_RANK"),
    ] {
        let dump = |flags| run(&sandbox, &format!("{size}=4 {rank}=1"), &format!("{DUMP} {flags}"));
        says(dump("--world-size 4"), 1, &["error: rank: is unset"]);
        says(dump("--world-size 2"), 1, &["error: rank: is unset"]);
        says(dump("--world-size 4 --rank 0"), 0, &[]);
        says(dump("--world-size 1"), 0, &[]);
        if size == "WORLD_SIZE" {
            says(dump(""), 1, &["error: world_size: is unset"]);
        } else {
            says(dump(""), 0, &["warning: world_size is unset"]);
        }
        says(run(&sandbox, &format!("{size}=1 {rank}=0"), DUMP), 0, &[]);
    }
    says(run(&sandbox, "", &format!("{DUMP} --world-size 4")), 0, &[]);
    says(run(&sandbox, "SLURM_NTASKS=4", DUMP), 0, &[]);
}

#[test]
fn every_command_prints_a_warning_once_even_if_it_then_fails() {
    let sandbox = Sandbox::new();
    let flags = "data --dtype u16 --seq-len 4 --epochs 1 --range ..80% --exclude shard_1.bin";
    for command in ["cat", "dump", "inspect --scan", "verify", "plan", "explain --step 0", "bench --steps 1"]
    {
        says(run(&sandbox, "", &format!("{command} {flags}")), 0, &["warning: range \"..80%\""]);
    }
    says(run(&sandbox, "", &format!("dump {flags} --layout rows")), 1, &["warning: range", "error: layout"]);
    let (_, logged) = run(&sandbox, "RUST_LOG=another_program=debug", &format!("cat {flags}"));
    assert!(logged.contains("WARN") && logged.contains("has moved"), "{logged}");
    let summary = sandbox.json(&format!("inspect {flags} --json"));
    assert_eq!(summary["warnings"][0]["kind"], "range-moved");
}

#[test]
fn a_notice_shows_and_is_no_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("chat.jsonl", r#"{"input_ids": [5, 6, 7], "completion_mask": [0, 1, 1]}"#);
    let (status, stderr) = run(&sandbox, "", "dump chat.jsonl --seq-len 2 --steps 1 --layout best-fit");
    assert!(stderr.contains("completion_mask") && !stderr.to_lowercase().contains("warn"), "{stderr}");
    says((status, stderr), 0, &["note: "]);
}

#[test]
fn verify_and_explain_notice_another_tokenizer() {
    let sandbox = Sandbox::new();
    let model = r#"{"type": "WordLevel", "unk_token": "a", "vocab": {"a": 0, "b": 1, "<|endoftext|>": 2}}"#;
    let words = format!(
        r#"{{"version": "1.0", "added_tokens": [], "pre_tokenizer": {{"type": "Whitespace"}}, "model": {model}}}"#
    );
    sandbox.write("words.json", words);
    sandbox.write("text.txt", "a b a b");
    sandbox.text("build text.txt --out bytes");
    sandbox.text("build text.txt --out words --tokenizer words.json --eos-id 2");
    sandbox.write("both.toml", "source = [{ name = 'a', path = 'bytes' }, { name = 'b', path = 'words' }]");
    sandbox.fails("verify both.toml", 1, &["\"a\" was built with the tokenizer bytes", "words.json"]);

    let explain =
        |tokenizer| run(&sandbox, "", &format!("explain words --seq-len 2 --step 0 --tokenizer {tokenizer}"));
    says(explain("bytes"), 1, &["error: tokenizer: source \"data\" was built with the tokenizer words.json"]);
    says(explain("./words.json"), 0, &[]);
    // As the first release left a dataset.
    assert!(sandbox.shell("rm -r words/index/tokenizer-*").status.success());
    says(explain("bytes"), 0, &["warning: source \"data\" was built with the tokenizer words.json"]);
}

/// Starts a web server on loopback that answers every request with 403.
fn refusing_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            _ = client.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        }
    });
    address
}

#[test]
fn no_output_holds_the_secrets_of_a_url() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.toml", "[[source]]\npath = \"http://me:PASS@127.0.0.1:1/a.npy?sig=SECRET\n");
    let server = refusing_server();
    let data = "data --dtype u16 --seq-len 4 --epochs 1";
    for (status, arguments) in [
        (1, format!("cat {data} --exclude $U")),
        (1, format!("dump {data} --checkpoint $U")),
        (1, format!("plan {data} --checkpoint $U")),
        (1, format!("plan {data} --svg $U")),
        (1, format!("find {data} --offset 0 --shard $U")),
        (1, "cat \" $U\"".into()),
        (1, "cat bad.toml".into()),
        (1, format!("cat http://me:PASS@{server}/a.toml")),
        (2, format!("cat {data} --seed $U")),
        (2, format!("cat {data} $U")),
        (2, "$U".into()),
        (0, format!("dump {data} --name $U")),
        (0, format!("inspect {data} --name $U")),
        (0, format!("verify {data} --name $U --json")),
        (0, format!("explain {data} --name $U --step 0 --json")),
    ] {
        for log in ["", "debug"] {
            let script = format!(
                "U='http://me:PASS@{server}/a.npy?sig=SECRET'; RUST_LOG={log} \"$0\" {arguments} 2>&1"
            );
            let output = sandbox.shell(&script);
            let text = String::from_utf8_lossy(&output.stdout);
            assert!(!text.contains("PASS") && !text.contains("SECRET"), "{arguments}: {text}");
            assert_eq!(output.status.code(), Some(status), "{arguments}: {text}");
        }
    }
}

#[test]
fn an_empty_file_is_said_to_be_empty_under_every_layout() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.jsonl", "");
    for layout in ["packed", "documents", "best-fit"] {
        sandbox.fails(
            &format!("dump empty.jsonl --seq-len 4 --layout {layout}"),
            1,
            &["empty.jsonl has 0 tokens"],
        );
    }
    sandbox.fails("dump empty.jsonl --seq-len 4 --exclude-documents 0", 1, &["empty.jsonl has 0 tokens"]);
}
