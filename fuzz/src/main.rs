//! Fuzzes tokenfeed's parsers through its public API. `run.py` builds and runs this program.

#![no_main]

mod arrow_seeds;
mod cache;
mod chats;
mod checkpoint;
mod config;
#[allow(dead_code, reason = "shared with the reader's tests")]
#[path = "../../crates/shard-reader/tests/it/files.rs"]
mod files;
mod folder;
mod globs;
mod inputs;
mod journal;
mod mutate;
mod process;
mod shard_seeds;
mod shards;
mod tokenizer;
mod urls;

use std::path::Path;
use std::sync::OnceLock;
use std::{env, fs};

/// Gives an input to the product, and says whether that accepted it. A finding is a panic.
type Run = Box<dyn Fn(&[u8]) -> bool + Send + Sync>;

struct Target {
    seeds: Vec<Vec<u8>>,
    run: Run,
}

static TARGET: OnceLock<Target> = OnceLock::new();

fn target(name: &str) -> Target {
    match name {
        "headers" => shards::target(shard_seeds::headers()),
        "indexes" => shards::target(shard_seeds::indexes()),
        "records" => shards::target(shard_seeds::records()),
        "arrow" => shards::target(arrow_seeds::all()),
        "text" => shards::target(shard_seeds::text()),
        "manifest" => shards::target(shard_seeds::manifests()),
        "checkpoint" => checkpoint::target(),
        "config" => config::target(),
        "inputs" => inputs::target(),
        "chats" => chats::target(),
        "journal" => journal::target(),
        "cache" => cache::target(),
        "globs" => globs::target(),
        "urls" => urls::target(),
        "tokenizer" => tokenizer::target(),
        _ => panic!("there is no target {name:?}"),
    }
}

fn start() {
    folder::create();
    let target = target(&env::var("FUZZ_TARGET").expect("FUZZ_TARGET names the target"));
    process::limit_allocations();
    for (number, seed) in target.seeds.iter().enumerate() {
        assert!((target.run)(seed), "seed {number} is refused");
        if let Some(corpus) = env::var_os("FUZZ_SEEDS") {
            fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
        }
    }
    TARGET.get_or_init(|| target);
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| {
    process::limit_time(|| (TARGET.get().unwrap().run)(input));
});

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], len: usize, max_len: usize, seed: u32| {
    mutate::mutate(buffer, len, max_len, seed)
});
