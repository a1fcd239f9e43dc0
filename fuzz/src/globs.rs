//! Lists shards by their names.
//!
//! An input is a line with a path or glob, then a line with the name of each file to put beside the others.

use std::collections::HashSet;

use shard_reader::{Dtype, Io, Source};

use crate::{Target, folder};

pub fn target() -> Target {
    let seeds = [
        "\nshard_2.bin\nshard_010.bin\nshard_3.dat\nREADME.md\nmeta.json",
        "{train,val}_*.bin\ntrain_0.bin\nval_0.bin\nvalidation_é.bin",
        "**/[a-c]?.bin\na1.bin\nb/b2.bin\nb/c/c3.bin",
        "*\ntrain/a.bin\ntest/a.bin",
        "a.bin\na.bin",
        "\na-00000-of-00003.bin\na-00002-of-00003.bin\ns_001.bin\ns_003.bin\ns_004.bin.part\nb/s.bin",
        "x{1,2}/s{0,1}*\nx{1,2}/s0.bin\nx1/dev.bin",
    ];
    Target {
        seeds: seeds.map(Vec::from).into(),
        run: Box::new(|input| str::from_utf8(input).is_ok_and(|text| stays_inside(text) && run(text))),
    }
}

/// With a letter after every dot, no braces can spell `..`.
fn stays_inside(text: &str) -> bool {
    text.split('.').skip(1).all(|rest| rest.starts_with(|next: char| next.is_ascii_alphabetic()))
}

fn run(text: &str) -> bool {
    let (data, _, mut lines) = (folder::empty("data"), folder::empty("cache"), text.split('\n'));
    let mut options = folder::source(&data);
    options.path = vec![format!("./{}", lines.next().unwrap_or_default()).into()];
    options.default_dtype = Some(Dtype::U16);
    for name in lines.take(8).filter(|name| name.matches('/').count() < 4) {
        let path = data.join(format!("./{name}"));
        // Not every name can be a file's.
        let _ = (path.parent().map(std::fs::create_dir_all), std::fs::write(&path, [1, 2]));
    }
    Source::open(&options, &folder::store(Io::Read, Some(1))).is_ok_and(|source| {
        let names: HashSet<_> = source.shards().iter().map(|shard| shard.name()).collect();
        assert_eq!(names.len(), source.shards().len(), "two shards share a name");
        true
    })
}
