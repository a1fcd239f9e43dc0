//! `tokenfeed build` as a real process: its flags and output, SIGKILL, and a full disk.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_tokenfeed");

/// A folder in which commands run, with `tokenfeed` on their path.
struct Shell(tempfile::TempDir);

impl Shell {
    /// With about `bytes` of JSON Lines in `in.jsonl`.
    fn new(bytes: usize) -> Self {
        let shell = Self(tempfile::tempdir().unwrap());
        let line = |n: usize| format!("{}\n", json!({"text": format!("document {n}. ").repeat(n % 13 + 1)}));
        fs::write(shell.at("in.jsonl"), (0..bytes / 110).map(line).collect::<String>()).unwrap();
        shell
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, script: &str) -> Command {
        let folders = [self.0.path(), Path::new(BINARY).parent().unwrap()].map(Path::display);
        let path = format!("{}:{}:{}", folders[0], folders[1], std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.args(["-ec", script]).current_dir(self.0.path()).env("PATH", path);
        command
            .env("XDG_CACHE_HOME", self.at("cache"))
            .env("HF_HOME", self.at("cache"))
            .env("HF_HUB_OFFLINE", "1");
        command
    }

    fn run(&self, script: &str) -> Output {
        self.command(script).output().unwrap()
    }

    #[track_caller]
    fn stdout(&self, script: &str) -> String {
        let output = self.run(script);
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn fails(&self, script: &str, status: i32, words: &[&str]) {
        let output = self.run(script);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (output.status.code(), &output.stdout[..]),
            (Some(status), &[][..]),
            "{script}: {message}"
        );
        assert!(words.iter().all(|word| message.contains(word)), "{script}: {message}");
    }

    fn tokens(&self, target: &str) -> Vec<i64> {
        self.stdout(&format!("tokenfeed cat {target}")).lines().map(|line| line.parse().unwrap()).collect()
    }

    /// The count of tokens that `target` loads with, if it loads.
    fn loads(&self, target: &str) -> Option<u64> {
        let facts = self.run(&format!("tokenfeed inspect {target} --json")).stdout;
        serde_json::from_slice::<Value>(&facts).ok()?["tokens"].as_u64()
    }

    fn dataset(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let root = self.at(folder);
        let paths =
            [root.clone(), root.join("index")].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
        let files = paths.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
        files.map(|path| (path.strip_prefix(&root).unwrap().to_owned(), fs::read(&path).unwrap())).collect()
    }
}

#[test]
fn each_flag_reaches_the_build_and_the_result_loads_without_any() {
    let shell = Shell::new(0);
    let cases: [(&str, &str, &[i64]); 8] = [
        ("ab\\n", "", &[97, 98, 10, 256]),
        (
            " a \\n\\nb",
            "--split line --strip --bos-id 1 --eos-id 2 --eos-count 2",
            &[1, 97, 2, 2, 1, 98, 2, 2],
        ),
        ("abc", "--no-eos --token-limit 2 --shard-tokens 1 --out-dtype u8 --threads 3", &[97, 98]),
        ("a", "--row-len 3 --out-format megatron", &[97, 256, -100]),
        ("{\"body\": \"a\"}\\nbroken", "--column body --skip-bad --out-format llmc", &[97, 256]),
        ("n;body\\n1;a", "--column body", &[97, 256]),
        ("{}", "--input-format text --eos-count 0", &[123, 125]),
        ("{\"input_ids\": [7, 70000]}", "", &[7, 70_000]),
    ];
    for (input, flags, tokens) in cases {
        shell.stdout(&format!("printf '{input}' | gzip | tokenfeed build - --out out --overwrite {flags}"));
        assert_eq!(shell.tokens("out"), tokens, "{flags}");
    }
    shell.stdout(
        "echo 5 6 7 8 > ids.txt; tokenfeed build ids.txt --format text --range 1..3 --out out --overwrite",
    );
    assert_eq!(shell.tokens("out"), [6, 7]);
}

#[test]
fn the_summary_goes_to_stdout_and_bad_lines_to_stderr() {
    let shell = Shell::new(0);
    fs::write(shell.at("in.jsonl"), "{\"text\": \"abcdef\"}\n{\"text\": \"\"}\nbroken\n").unwrap();
    let build = "tokenfeed build in.jsonl --out out --row-len 4";
    shell.fails(build, 1, &["in.jsonl: line 3", "--skip-bad"]);
    let output = shell.run(&format!("{build} --skip-bad"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("skipped in.jsonl: line 3"));
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "out: wrote 4 tokens of 1 row in 1 shard (i32)\ntrains on 3 targets; no start token, end token 256\n\
         skipped 1 empty document\nskipped 1 bad record\n\
         truncated 1 document, which cut 3 tokens\n"
    );
    let output = shell.run(&format!("{build} --skip-bad --append --json"));
    let mut summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    let warning = summary["warnings"][0]["message"].take();
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches(warning.as_str().unwrap()).count(), 1);
    let expected = json!({"shards": 1, "tokens": 4, "documents": 1, "dtype": "i32", "empty_documents": 1,
        "bad_records": 1, "truncated_documents": 1, "truncated_tokens": 3, "resumed_shards": 0,
        "trained_tokens": 3, "untrained_documents": 0, "bos_id": null, "eos_id": 256,
        "spelt_special_tokens": 0, "example": [],
        "warnings": [{"kind": "appended-twice", "message": null}]});
    assert_eq!(summary, expected);
    shell.fails(build, 1, &["--append", "--overwrite"]);
    shell.fails(&format!("{build} --append --overwrite"), 2, &["--append"]);
    shell.fails(&format!("{build} --part 0/4"), 2, &["counts from 1"]);
    shell.fails(&format!("{build} --tokenizer owner/model"), 1, &["owner/model", "HF_HUB_OFFLINE"]);
}

#[test]
fn a_build_killed_at_any_moment_harms_nothing_and_goes_on_to_the_same_bytes() {
    let shell = Shell::new(1_500_000);
    let mut resumed = 0;
    for (mode, input) in [("", "in.jsonl"), ("--append", "in.jsonl"), ("--overwrite", "- < in.jsonl")] {
        let build =
            |out| format!("exec tokenfeed build --out {out} --shard-tokens 50_000 --json {mode} {input}");
        let reset = |out| {
            let earlier = if mode.is_empty() { "true" } else { "echo earlier | tokenfeed build - --out" };
            shell.stdout(&format!("rm -rf {out}; {earlier} {out}"))
        };
        reset("whole");
        let (before, start) = (shell.loads("whole"), Instant::now());
        shell.stdout(&build("whole"));
        let (duration, after) = (start.elapsed(), shell.loads("whole"));
        for moment in 1..=8 {
            reset("out");
            let mut process =
                shell.command(&build("out")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(duration * moment / 8);
            process.kill().and_then(|()| process.wait()).unwrap();
            assert!([before, after, None].contains(&shell.loads("'out/*.npy'")), "{mode} at {moment}");
            let loaded = shell.loads("out");
            assert!(loaded == before || loaded == after, "{mode} at {moment}");
            if loaded == before {
                let summary: Value = serde_json::from_str(&shell.stdout(&build("out"))).unwrap();
                resumed += summary["resumed_shards"].as_u64().unwrap();
            } else if shell.at("out/tokenfeed.tmp/publishing.tmp").exists() {
                shell.run(&build("out"));
            }
            assert!(shell.dataset("out") == shell.dataset("whole"), "{mode} at {moment}");
        }
    }
    assert!(resumed > 0, "no kill came in the middle of a build");
}

#[test]
fn progress_without_a_terminal_is_plain_lines() {
    let shell = Shell::new(400_000);
    let mut command = shell.command("exec tokenfeed build - --out out");
    let mut process =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (input, mut pipe) = (fs::read(shell.at("in.jsonl")).unwrap(), process.stdin.take().unwrap());
    pipe.write_all(&input).unwrap();
    std::thread::sleep(Duration::from_millis(1100));
    pipe.write_all(&input).unwrap();
    drop(pipe);
    let log = String::from_utf8(process.wait_with_output().unwrap().stderr).unwrap();
    assert!(log.contains(" tokens") && log.ends_with('\n') && !log.contains(['\r', '\x1B']), "{log:?}");
}

#[test]
fn a_write_that_fails_keeps_the_earlier_dataset_and_the_finished_shards() {
    let shell = Shell::new(60_000);
    // Files may have 8 KiB: too little for a large shard, and for the journal of many small ones.
    for shard_tokens in [10_000, 1000] {
        let build =
            |out| format!("tokenfeed build in.jsonl --out {out} --append --shard-tokens {shard_tokens}");
        shell.stdout("for out in out whole; do printf a | tokenfeed build - --out $out --overwrite; done");
        shell.fails(
            &format!("trap '' XFSZ; ulimit -f 8; {}", build("out")),
            1,
            &["cannot write", "too large"],
        );
        assert_eq!(shell.tokens("out"), [97, 256]);
        shell.stdout(&format!("{}; {}", build("out"), build("whole")));
        assert!(shell.dataset("out") == shell.dataset("whole"));
    }
}

#[test]
fn a_full_disk_is_reported_and_with_more_room_the_build_goes_on() {
    let shell = Shell::new(600_000);
    if !shell.run("mkdir disk; unshare -Urm mount -t tmpfs none disk").status.success() {
        return eprintln!("skipped: a small file system cannot be mounted here");
    }
    let script = "unshare -Urm bash -ec '
        mount -t tmpfs -o size=600k none disk
        printf a | tokenfeed build - --out disk/out
        build() { tokenfeed build in.jsonl --overwrite --shard-tokens 50000 --out $1; }
        build disk/out 2>&1 && exit 1
        tokenfeed cat disk/out
        mount -o remount,size=4m disk
        build disk/out 2>&1; build whole; cp -r disk/out out'";
    let log = shell.stdout(script);
    for expected in ["No space left on device", "\n97\n256\n", "5 shards are already finished"] {
        assert!(log.contains(expected), "{log}");
    }
    assert!(shell.dataset("out") == shell.dataset("whole"));
}

#[test]
fn the_slurm_example_builds_every_part_and_its_join_names_a_lost_one() {
    // Stands in for `sbatch`: runs the job at once, and each task of an array but `$LOST`.
    const SBATCH: &str = r#"#!/bin/bash
        tasks=1
        while [[ $1 == --* ]]; do
            case $1 in --array=1-*) tasks=${1#*=1-};; --cpus-per-task=*) export SLURM_CPUS_PER_TASK=${1#*=};; esac
            shift
        done
        job=$(cat "$1"); shift
        for task in $(seq "$tasks"); do
            [[ $task == "$LOST" ]] || SLURM_ARRAY_TASK_ID=$task bash -c "$job" job "$@" > /dev/null || exit
        done"#;
    let shell = Shell::new(20_000);
    fs::write(shell.at("sbatch"), SBATCH).unwrap();
    fs::set_permissions(shell.at("sbatch"), fs::Permissions::from_mode(0o755)).unwrap();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/cluster/slurm_build.sh");
    let submit = format!("'{}' 4 '*.jsonl' --out 'my data'", example.display());
    shell.fails(&format!("LOST=3 {submit}"), 1, &["missing or unfinished: 3;"]);
    assert_eq!(shell.loads("'my data'"), None);
    shell.stdout(&format!("{submit}; tokenfeed build in.jsonl --out whole"));
    assert_eq!(shell.tokens("'my data'"), shell.tokens("whole"));
}

#[test]
fn counts_may_be_written_as_in_a_config() {
    let shell = Shell::new(5_000);
    let summary =
        shell.stdout("tokenfeed build in.jsonl --out o --token-limit 1e3 --shard-tokens 4_00 --json");
    let summary: Value = serde_json::from_str(&summary).unwrap();
    assert_eq!((&summary["tokens"], &summary["shards"]), (&json!(1000), &json!(3)));
}

#[test]
fn errors_name_options_as_flags() {
    let shell = Shell::new(500);
    shell.stdout("tokenfeed build in.jsonl --out o");
    for (arguments, status, words) in [
        ("--out o", 1, &["pass --append to add", "--overwrite to replace"][..]),
        ("--out o --append --bos-id 1", 1, &["--bos-id is none in the dataset and 1 now"]),
        ("--out p --row-len 0", 1, &["--row-len: it must be at least 1"]),
        ("--out p --column body", 1, &["(--column picks another)", "pass --skip-bad to"]),
        ("--out p --join", 1, &["--part K/N"]),
        ("--out p --split word", 2, &["--split: \"word\" is not known"]),
    ] {
        shell.fails(&format!("tokenfeed build in.jsonl {arguments}"), status, words);
    }
}

#[test]
fn special_tokens_are_given_by_their_text_and_a_tilde_is_the_home_folder() {
    let shell = Shell::new(0);
    let added = |id, text| json!({"id": id, "content": text, "special": true});
    let tokenizer = json!({"added_tokens": [added(2, "<s>"), added(3, "</s>")], "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {"type": "BertProcessing", "cls": ["<s>", 2], "sep": ["</s>", 3]},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1}, "unk_token": "?"}});
    fs::create_dir(shell.at("home")).unwrap();
    fs::write(shell.at("home/t.json"), tokenizer.to_string()).unwrap();
    let build =
        "echo 'a </s> a' | HOME=$PWD/home tokenfeed build - --out='~/o' --tokenizer='~/t.json' --overwrite";
    for (flags, tokens) in [
        ("--bos-id auto", &[2, 1, 3, 1, 3][..]),
        ("--bos-id '</s>' --eos-id '<s>' --special-tokens text", &[3, 1, 0, 1, 2]),
        ("--bos-id none --eos-id 0", &[1, 3, 1, 0]),
    ] {
        let output = shell.run(&format!("{build} {flags}"));
        assert!(!String::from_utf8_lossy(&output.stderr).to_lowercase().contains("warn"), "{flags}");
        assert_eq!(shell.tokens("home/o"), tokens, "{flags}");
    }
    assert!(shell.stdout(build).contains("trains on 3 targets; no start token, end token 3 \"</s>\""));
    assert!(!shell.at("~").exists());
    shell.fails(&format!("{build} --bos-id '<b>'"), 1, &["--bos-id: \"<b>\" is not a token"]);
    shell.fails(&format!("{build} --eos-id 4294967296"), 2, &["--eos-id"]);
}

#[test]
fn a_url_is_no_output_folder_and_its_secrets_reach_no_message() {
    let shell = Shell::new(500);
    for out in ["s3://b/x", "s3:/b/x", "' gs://b'", "file:///x", "git+https://h/x", "s3://b/x --join"] {
        shell.fails(&format!("tokenfeed build in.jsonl --out {out}"), 1, &["--out", "URL"]);
    }
    let url = "'http://me:PASS@127.0.0.1:1/a.npy?sig=SECRET'";
    for arguments in ["--out", "--out o --tokenizer", "--out o --bos-id", "--out o --column"] {
        let output = shell.run(&format!("tokenfeed build in.jsonl {arguments} {url}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            message.contains("error") && !message.contains("PASS") && !message.contains("SECRET"),
            "{message}"
        );
    }
    assert_eq!(shell.stdout("ls"), "in.jsonl\n");
}
