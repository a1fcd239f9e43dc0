//! Goes on with a stopped build.
//!
//! An input is a byte that picks the build, and its journal, whose lines get valid checksums, or else the
//! steps of its publication, or the manifest that it appends to.

use std::fs;

use shard_reader::manifest::Manifest;
use shard_writer::{BuildOptions, Builder, Existing, ShardFormat};
use xxhash_rust::xxh3::xxh3_64;

use crate::Target;
use crate::folder::{self, Files};

const JOURNAL: &str = "tokenfeed.tmp/part-1-of-1/journal.log";
const STEPS: &str = "tokenfeed.tmp/publishing.tmp";
const MANIFEST: &str = "tokenfeed.json";

struct Stopped {
    options: BuildOptions,
    files: Files,
    /// The file that the input replaces.
    name: &'static str,
}

fn stopped(name: &'static str, change: fn(&mut BuildOptions)) -> Stopped {
    let mut options = BuildOptions::default();
    (options.shard_tokens, options.threads, options.skip_bad) = (Some(5), Some(1), true);
    options.part = (name == JOURNAL).then(|| "1/1".parse().unwrap());
    change(&mut options);
    let files = folder::made_by(|out| {
        // A folder in a file's way stops a publication.
        if name != MANIFEST {
            fs::create_dir_all(out.join("index/shard-00001.ends")).unwrap();
        }
        assert_eq!(Builder::new(out, &options).files(&[folder::at("input")]).is_ok(), name != STEPS);
    });
    Stopped { options, files, name }
}

pub fn target() -> Target {
    let input = folder::empty("input");
    folder::write(&input, "1.txt", "to be");
    folder::write(&input, "2.jsonl", "{\"text\": \"or no\"}\nbroken\n");
    let builds = [
        stopped(JOURNAL, |_| ()),
        stopped(JOURNAL, |options| options.row_len = Some(4)),
        stopped(JOURNAL, |options| options.out_format = ShardFormat::Megatron),
        stopped(STEPS, |_| ()),
        stopped(MANIFEST, |options| options.existing = Existing::Append),
    ];
    let mut seeds = Vec::new();
    for (number, build) in (0..).zip(&builds) {
        let bytes = &build.files.iter().find(|(name, _)| name == build.name).unwrap().1;
        if build.name == MANIFEST {
            seeds.push([&[number], &bytes[..]].concat());
            continue;
        }
        let lines = str::from_utf8(bytes).unwrap().lines().map(|line| &line[line.find('{').unwrap()..]);
        let lines: Vec<_> = lines.collect();
        // A journal may end after any line.
        seeds.extend((1..=lines.len()).map(|kept| [vec![number], lines[..kept].join("\n").into()].concat()));
    }
    let run = move |input: &[u8]| {
        input.split_first().is_some_and(|(number, text)| run(&builds[*number as usize % builds.len()], text))
    };
    Target { seeds, run: Box::new(run) }
}

fn run(build: &Stopped, text: &[u8]) -> bool {
    if folder::may_leave(&folder::split(text, br#""--range":"..""#).join(&b"_"[..])) {
        return false;
    }
    let out = folder::empty("out");
    build.files.iter().for_each(|(name, bytes)| folder::write(&out, name, bytes));
    let sign = |line: &[u8]| [format!("{:016x} ", xxh3_64(line)).as_bytes(), line, b"\n"].concat();
    let signed = || text.split(|&byte| byte == b'\n').flat_map(sign).collect();
    folder::write(&out, build.name, if build.name == JOURNAL { signed() } else { text.to_vec() });
    let builder = || Builder::new(&out, &build.options);
    let is_built = builder().files(&[folder::at("input")]).is_ok();
    if is_built && build.name == MANIFEST {
        Manifest::load(&out.join(MANIFEST)).unwrap();
    }
    is_built && (build.name != JOURNAL || builder().join().is_ok())
}
