//! Runs the binary in a folder of its own.

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tokenfeed");

pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    /// With `data/shard_0.bin` to `shard_2.bin`, whose 401 `u16` tokens count up from 1000.
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        for (i, tokens) in [1000..1150, 1150..1153, 1153..1401].into_iter().enumerate() {
            sandbox
                .write(&format!("data/shard_{i}.bin"), tokens.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.0)
            .env("XDG_CACHE_HOME", self.path("cache"))
            .env_remove("WORLD_SIZE")
            .env_remove("RUST_LOG");
        command
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(line.split_whitespace());
        command
    }

    /// Runs `script` in a shell, where `$0` is the binary.
    pub fn shell(&self, script: &str) -> Output {
        self.program("bash").args(["-c", script, BINARY]).output().unwrap()
    }

    #[track_caller]
    pub fn text(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(line)).unwrap()
    }

    #[track_caller]
    pub fn lines(&self, line: &str) -> Vec<Value> {
        self.text(line).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Checks the status, that `words` are on stderr, and that nothing is on stdout.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, words: &[&str]) {
        let output = self.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(words.iter().all(|word| message.contains(word)), "{line}: expected {words:?} in: {message}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(status), 0), "{line}: {message}");
    }
}
