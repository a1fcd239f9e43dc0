//! A raw file's type is never guessed, but a plain contradiction is refused.

use shard_reader::{Dtype, Format};

use crate::files;
use crate::support::{Random, Site};

fn site(tokens: &[i64], stored: Dtype, given: Option<Dtype>) -> Site {
    let mut site = Site::new();
    site.write(
        "a.bin",
        tokens
            .iter()
            .flat_map(|token| token.to_le_bytes().into_iter().take(stored.size()))
            .collect::<Vec<_>>(),
    );
    site.options.default_dtype = given;
    site
}

/// Tokens whose frequency falls with their rank, as in text.
fn text(vocabulary: usize) -> Vec<i64> {
    let mut random = Random(7);
    (0..4000)
        .map(|_| (vocabulary as f64).powf(0.3 + 0.7 * random.below(1000) as f64 / 1000.0) as i64)
        .collect()
}

#[test]
fn a_file_of_unstated_type_is_refused_with_the_type_it_looks_like() {
    let padded: Vec<i64> = text(50_000).into_iter().chain([-100; 8]).collect();
    let letters: Vec<i64> = b"plain words ".repeat(50).into_iter().map(i64::from).collect();
    for (tokens, dtype) in [
        (text(50_000), Dtype::U16),
        (text(200_000), Dtype::U32),
        (padded, Dtype::I32),
        (text(200_000), Dtype::I64),
        (letters, Dtype::U8),
    ] {
        site(&tokens, dtype, None).refuses(&["a.bin", "set dtype", &format!("looks like {dtype}")]);
    }
}

#[test]
fn a_type_of_the_wrong_width_is_refused_unless_the_format_insists() {
    use Dtype::{I64, U8, U16, U32};
    let counting: Vec<i64> = (0..4000).collect();
    let cases = [
        (text(50_000), U32, U16),
        (text(200_000), U32, U16),
        (counting, U32, U16),
        (text(9), U32, U16),
        (text(50_000), I64, U32),
        (text(50_000), I64, U16),
        (text(50_000), U16, U32),
        (text(50_000), U32, I64),
        (text(256), U16, U8),
    ];
    for (tokens, stored, given) in cases {
        let mut site = site(&tokens, stored, Some(given));
        site.refuses(&[
            "a.bin",
            &format!("dtype is {given}"),
            &format!("looks like {stored}"),
            "format = \"raw\"",
        ]);
        site.options.format = Some(Format::Raw);
        assert_eq!(site.tokens().len(), 4000 * stored.size() / given.size());
    }
}

#[test]
fn unusual_data_of_the_right_type_is_never_refused() {
    let mut random = Random(8);
    for dtype in [Dtype::U8, Dtype::U16, Dtype::U32, Dtype::I32, Dtype::I64] {
        let limit = 1 << (8 * dtype.size()).min(31);
        for len in [1, 7, 50, 64, 300, 5000] {
            let mut all = vec![vec![0; len], vec![7; len], vec![limit - 1; len]];
            all.extend(
                [0, 65_000, 1 << 30].map(|first| (first..).take(len).map(|token| token % limit).collect()),
            );
            all.extend(
                [2, 3, 10, 17, 24, 65, 256, 50_257, 262_144, 1 << 24]
                    .map(|vocabulary| (0..len).map(|_| random.below(vocabulary) as i64 % limit).collect()),
            );
            for tokens in all {
                assert_eq!(site(&tokens, dtype, Some(dtype)).tokens(), tokens);
            }
        }
    }
}

#[test]
fn a_header_overrules_the_default_type_but_not_the_source_s_own() {
    let mut site = Site::new();
    files::npy(&site.data, &[vec![vec![1, 2]]]);
    site.options.default_dtype = Some(Dtype::I64);
    assert_eq!(site.tokens(), [1, 2]);
    site.options.dtype = Some(Dtype::U32);
    site.refuses(&["s0.npy", "dtype is u32", "states u16"]);
}
