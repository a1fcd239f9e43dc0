//! Builds a dataset from one file with the `bytes` tokenizer, and checks it against the build's summary.
//!
//! An input is a byte that picks the file's name, a byte of options, and the file.

use shard_reader::internal::tokenizer;
use shard_reader::{Io, Source, verify};
use shard_writer::{BuildOptions, Builder, Split};

use crate::folder::{self, STRETCH, gzip, utf16, zstd};
use crate::{Target, shards};

const NAMES: [&str; 4] = ["in.txt", "in.csv", "in.jsonl", "in"];
const END: i64 = 256;

pub fn target() -> Target {
    let text = "one é\r\n\r\n two 🦀\nthree";
    let table = "Title\r\nid;text;;\r\n1;\"a;\"\"é\r\nb\"\r\n\r\n2;🦀\r\n";
    let lines = "{\"text\": \"one \\\"\\u00e9\\ud83e\\udd80\", \"id\": [1, {}]}\n\n{\"text\": \"\"}\n";
    let long = format!("xx{STRETCH}xxxxxxé🦀\r\n{text}");
    let seeds: [(u8, Vec<u8>); _] = [
        (0, text.into()),
        (0, "\u{feff}one\rtwo\r".into()),
        (0, utf16(text, u16::to_le_bytes)),
        (0, utf16(text, u16::to_be_bytes)[2..].into()),
        (0, long.as_bytes().into()),
        (0, utf16(&long, u16::to_le_bytes)),
        (1, table.into()),
        (1, "id, Text\n1, a\n2, b".into()),
        (1, utf16("text\tid\na\t1\n", u16::to_le_bytes)),
        (1, "id\ttext\n1\t\"a\n2\tb\"\n3\t5\" c\n".into()),
        (2, lines.into()),
        (2, "[\n {\"text\": \"a]\\ud83d\", \"id\": NaN},\n {\"text\": \"b\"}\n]".into()),
        (2, "{\"input_ids\": [1, 22], \"labels\": [-100, 22]}\n{\"input_ids\": [], \"labels\": []}".into()),
        (2, format!("{{\"text\": \"xx{STRETCH}xxxxxxxxxx\"}}\n{lines}").into()),
        (3, gzip(lines.as_bytes())),
        (3, zstd(text.as_bytes())),
    ];
    Target {
        seeds: seeds.map(|(name, bytes)| [vec![name, 0], bytes].concat()).into(),
        run: Box::new(|input| match input {
            [name, flags, bytes @ ..] => {
                run(NAMES[*name as usize % NAMES.len()], *flags, &folder::stretch(bytes))
            }
            _ => false,
        }),
    }
}

fn run(name: &str, flags: u8, bytes: &[u8]) -> bool {
    if folder::is_bomb(bytes) {
        return false;
    }
    let (input, out) = (folder::empty("input"), folder::empty("out"));
    folder::write(&input, name, bytes);
    let mut options = BuildOptions::default();
    options.split = [Split::File, Split::Line, Split::Block][usize::from(flags & 3) % 3];
    (options.skip_bad, options.strip) = (flags & 4 != 0, flags & 8 != 0);
    options.column = (flags & 16 != 0).then(|| if flags & 64 == 0 { "id" } else { "id.text" }.into());
    options.source.mask = (flags & 32 != 0).then(|| "id".into()).into_iter().collect();
    options.keep = (flags & 128 != 0).then(|| "id".into()).into_iter().collect();
    options.threads = Some(1);
    let built = Builder::new(&out, &options).files(&[input.join(name)]);

    let (dataset, store) = (folder::source(&out), folder::store(Io::Mmap, Some(1)));
    let opened = Source::open(&dataset, &store);
    assert_eq!(opened.is_ok(), built.is_ok(), "{opened:?} after {built:?}");
    let (Ok(source), Ok(summary)) = (opened, built) else { return false };
    let tokens = shards::read_all(&source).unwrap();
    assert_eq!(tokens.len() as u64, summary.tokens);
    assert!(summary.trained_tokens.unwrap() < summary.tokens);
    assert!(verify(&dataset, &store, None).unwrap().problems.is_empty());
    if tokenizer(&source).is_some() {
        assert!(verify(&dataset, &store, Some(END as u64 + 1)).unwrap().problems.is_empty());
        let texts = tokens.split_inclusive(|&token| token == END);
        let text = |ids: &[i64]| String::from_utf8(ids[..ids.len() - 1].iter().map(|&id| id as u8).collect());
        assert_eq!(texts.inspect(|ids| assert!(text(ids).is_ok())).count() as u64, summary.documents);
    }
    true
}
