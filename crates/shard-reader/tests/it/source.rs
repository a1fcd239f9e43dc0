//! Ranges, fingerprints, scans, and shards that are not files.

use std::io;
use std::sync::Arc;

use shard_reader::internal::{Documents, Scratch, TokenAccess, fingerprints};
use shard_reader::{Dtype, Format, Io, Shard, TokenRange, Tokens};

use crate::support::{Random, Site, ends, mask, says, tokens, visit};

fn in_memory(tokens: Vec<i64>) -> Site {
    let mut site = Site::new();
    site.options.path = vec![tokens.into()];
    site
}

#[test]
fn ranges_resolve_exactly_and_print_as_they_parse() {
    let mut site = in_memory(vec![0; 1000]);
    for (text, range) in [
        ("..", 0..1000),
        ("..29%", 0..290),
        ("99.95%..", 999..1000),
        ("1_0..57.3%", 10..573),
        ("0%..100%", 0..1000),
        (" 5 .. 5 ", 5..5),
    ] {
        site.options.range = text.parse().unwrap();
        assert_eq!(site.open().range(), range);
        assert_eq!(site.options.range.to_string(), text.replace(['_', ' '], ""));
    }
    for (text, cause) in [("..1001", "1000 tokens"), ("60%..500", "after its end")] {
        site.options.range = text.parse().unwrap();
        site.refuses(&["range", text, cause]);
    }
    for text in ["", "5", "..101%", "-1..", "1...3", "..=5", "1.5..", "..1e3", "..%"] {
        says(text.parse::<TokenRange>(), &["range", "..99%"]);
    }
}

#[test]
fn settings_parse_from_their_words_and_list_them_otherwise() {
    assert_eq!(
        ("uint16".parse().ok(), "Megatron".parse().ok(), "read".parse().ok()),
        (Some(Dtype::U16), Some(Format::Megatron), Some(Io::Read))
    );
    says("f32".parse::<Dtype>(), &["dtype", "\"f32\"", "u16"]);
}

#[test]
fn every_token_is_placed_in_its_shard_whatever_the_sizes() {
    let mut random = Random(11);
    for _ in 0..100 {
        let sizes: Vec<usize> =
            (0..1 + random.below(30)).map(|_| [0, 1, 2, 7, 300][random.below(5)]).collect();
        let mut site = Site::new();
        site.options.path = sizes.iter().map(|&size| vec![0u8; size].into()).collect();
        let source = site.open();
        let expected = sizes
            .iter()
            .enumerate()
            .flat_map(|(shard, &size)| (0..size as u64).map(move |offset| (shard, offset)));
        assert!(
            (0..source.token_count())
                .map(|token| TokenAccess::of(&source).place(token))
                .map(|place| (place.shard, place.offset))
                .eq(expected)
        );
        says(source.read(source.token_count(), &mut [0]), &["past the end"]);
    }
}

#[test]
fn fingerprints_are_pinned_and_cover_only_the_range() {
    let hash = |count: i64, range: std::ops::Range<u64>| {
        fingerprints(&in_memory((0..count).collect()).open(), range).unwrap()[0].hash
    };
    // From Python: xxhash.xxh3_64_intdigest(numpy.r_[0:64, 468:532, 936:1000].astype("<i8").tobytes())
    assert_eq!(hash(1000, 0..1000), 0x8a12_ff03_414b_f78d);
    assert_eq!(hash(5000, 0..1000), 0x8a12_ff03_414b_f78d);
    // The same of [2, 3, 4] three times.
    assert_eq!(hash(1000, 2..5), 0x7995_4510_2527_f84c);
}

#[test]
fn a_sparse_file_of_a_trillion_tokens_is_read_at_its_far_end() {
    let (mut site, count) = (Site::new(), 1_000_000_000_000);
    let file = std::fs::File::create(site.data.join("a.bin")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, &[7, 0], 2 * count - 2).unwrap();
    for io in [Io::Auto, Io::Read] {
        site.store.io = io;
        assert_eq!(visit(&site.open(), count - 2, 2, &mut Scratch::default()).unwrap(), [0, 7]);
    }
}

#[test]
fn vocab_size_skips_padding_and_refuses_other_negative_tokens() {
    let source = in_memory(vec![3, -100, 41, 5, -1]).open();
    assert_eq!([0..4, 0..2, 1..2].map(|range| source.vocab_size(range).unwrap()), [42, 4, 0]);
    says(source.vocab_size(0..5), &["memory", "token -1 at offset 4"]);
}

#[test]
fn bytes_in_memory_are_read_in_place() {
    static BYTES: [u8; 9] = [9, 1, 0, 2, 0, 3, 0, 4, 0];
    says(Tokens::from_bytes(BYTES, Dtype::U16), &["9 bytes", "u16"]);
    let mut site = Site::new();
    site.options.path = vec![Tokens::from_bytes(&BYTES[1..], Dtype::U16).unwrap().with_row_len(2).into()];
    let source = site.open();
    assert_eq!((site.tokens(), source.row_len()), (vec![1, 2, 3, 4], Some(2)));
    assert_eq!(
        TokenAccess::of(&source).address(TokenAccess::of(&source).place(1)),
        BYTES[3..].as_ptr().addr()
    );
}

/// Squares, of which the odd ones are trained on. It cannot read past token `self.0`.
struct Squares(u64);

impl Shard for Squares {
    fn name(&self) -> &str {
        "squares"
    }

    fn token_count(&self) -> u64 {
        4
    }

    fn read(&self, offset: u64, out: &mut [i64]) -> io::Result<()> {
        (offset as i64..).zip(&mut *out).for_each(|(at, token)| *token = at * at);
        if offset + out.len() as u64 > self.0 { Err(io::Error::other("out of squares")) } else { Ok(()) }
    }

    fn document_ends(&self) -> Option<&[u64]> {
        Some(&[1, 3])
    }

    fn has_mask(&self) -> bool {
        true
    }

    fn read_mask(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        (offset..).zip(out).for_each(|(at, flag)| *flag = at as u8 % 2);
        Ok(())
    }
}

#[test]
fn a_user_s_shard_gives_tokens_documents_masks_and_errors() {
    let mut site = Site::new();
    let squares = |limit| (Arc::new(Squares(limit)) as Arc<dyn Shard>).into();
    site.options.path = vec![squares(4), squares(4)];
    let (source, mut starts) = (site.open(), Vec::new());
    assert_eq!((site.tokens(), mask(&source).unwrap()), ([0, 1, 4, 9].repeat(2), [0, 1].repeat(4)));
    assert_eq!(ends(&source), Some(vec![1, 3, 5, 7, 8]), "a shard's end is not a document's");
    Documents::of(&source).unwrap().indexed_starts(3..7, &mut starts, &mut Scratch::default()).unwrap();
    assert_eq!(starts, [3, 5]);
    site.options.path = vec![squares(2)];
    says(tokens(&site.open()), &["squares: ", "out of squares"]);
}
