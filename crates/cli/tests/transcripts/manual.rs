//! The manual's shell commands work, and print what the pages show. `CONTRIBUTING.md` has the conventions.

use std::fs;
use std::path::Path;

use crate::{bash, entries, repository, stdout};

/// The language and the content of each fenced code block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

/// A script that acts out the page, and the lines that it must print.
///
/// It stops at the first `python` command. The Python package's own tests run the page from there.
fn script_and_transcript(page: &str) -> (String, Vec<&str>) {
    // Progress lines depend on the machine's speed, so of stderr only warnings and errors are compared.
    let mut script = String::from(
        r#"log=$PWD/.stderr
        show() { echo "$ $1"; eval "$1" 2> "$log"; grep -E '^(warning|error): ' "$log"; cat "$log" >&2; }
        "#,
    );
    let mut transcript = Vec::new();
    for (language, content) in blocks(page) {
        let name = content.lines().next().and_then(|line| line.strip_prefix("# "));
        if let Some(name) = name.filter(|name| name.contains('.') && !name.contains(' ')) {
            script += &format!("cat > {name} <<'END_OF_FILE'\n{content}\nEND_OF_FILE\n");
        }
        for line in content.lines().filter(|_| language == "console") {
            match line.strip_prefix("$ ") {
                Some(command) if command.starts_with("python ") => return (script, transcript),
                Some(command) => script += &format!("show '{}'\n", command.replace('\'', r"'\''")),
                None => {}
            }
            transcript.push(line);
        }
    }
    (script, transcript)
}

#[test]
fn every_console_block_prints_what_its_page_shows() {
    let mut checked = Vec::new();
    for path in entries(&repository().join("docs")).into_iter().chain([repository().join("README.md")]) {
        let page = fs::read_to_string(&path).unwrap_or_default();
        let (script, transcript) = script_and_transcript(&page);
        if transcript.is_empty() {
            continue;
        }
        // The tutorial starts in a clone of the repository, and takes the licences as its text.
        let folder = tempfile::tempdir().unwrap();
        for name in ["LICENSE-APACHE", "LICENSE-MIT"] {
            fs::copy(repository().join(name), folder.path().join(name)).unwrap();
        }
        let output = bash(folder.path(), &script).output().unwrap();
        let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let lines: Vec<_> = printed.lines().map(str::trim_end).collect();
        if let Some(at) =
            (0..lines.len().max(transcript.len())).find(|&at| lines.get(at) != transcript.get(at))
        {
            let (page, shown, now) = (path.display(), transcript.get(at), lines.get(at));
            panic!("{page} shows {shown:?} in place of {now:?}\n\nAll output:\n{printed}\nstderr:\n{errors}");
        }
        checked.push(path);
    }
    for name in ["tutorial.md", "glossary.md"] {
        assert!(checked.iter().any(|path| path.ends_with(name)), "found no commands in {name}");
    }
}

/// Puts a tokenizer of three words where the hub's client would have cached GPT-2's.
fn cache_a_stand_in_for_gpt2(folder: &Path) {
    let model = folder.join(".cache/huggingface/hub/models--openai-community--gpt2");
    let commit = "0".repeat(40);
    let tokenizer = r#"{"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model":
        {"type": "WordLevel", "unk_token": "some", "vocab": {"some": 0, "text": 1, "<|endoftext|>": 2}}}"#;
    for (name, content) in [
        ("refs/main".to_owned(), &*commit),
        (format!("snapshots/{commit}/tokenizer.json"), tokenizer),
        (format!("snapshots/{commit}/tokenizer_config.json"), "{}"),
    ] {
        fs::create_dir_all(model.join(&name).parent().unwrap()).unwrap();
        fs::write(model.join(name), content).unwrap();
    }
}

#[test]
fn the_commands_of_the_readme_run_the_demo_and_build_a_dataset() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("text.jsonl"), r#"{"text": "some text"}"#).unwrap();
    cache_a_stand_in_for_gpt2(folder.path());

    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let lines =
        blocks(&readme).filter(|(language, _)| *language == "sh").flat_map(|(_, block)| block.lines());
    let commands = lines.filter(|line| *line != "cargo test");
    let printed: String = commands
        .map(|line| stdout(folder.path(), &line.replace("cargo run --release --", "tokenfeed")))
        .collect();
    assert!(printed.contains("steps are identical"), "{printed}");
    assert_eq!(stdout(folder.path(), "tokenfeed cat data/train"), "0\n1\n2\n");
}
