use shard_reader::Dtype;
use shard_writer::{Builder, Document, ShardFormat};

use crate::common::{Place, Random, assert_names, options};

#[test]
fn every_mix_of_options_gives_what_a_plain_model_does() {
    for seed in 0..150 {
        let mut random = Random::new(seed);
        let mut texts: Vec<_> = (0..random.below(25)).map(|n| random.text((n + seed as usize) % 7)).collect();
        texts.extend(["", " \n", "last"].map(String::from));
        let (eos_count, bos, strip) = (random.below(3), random.maybe(255), random.below(2) == 0);
        let (row_len, shard_tokens) = (random.maybe(20), random.maybe(60));
        let limit = random.maybe(200).map(|limit| limit + row_len.unwrap_or(0));
        let format = [ShardFormat::Npy, ShardFormat::Megatron, ShardFormat::Llmc]
            [random.below(3 - usize::from(row_len.is_some()))];
        let options = options(|options| {
            options.eos_count = Some(eos_count as u32);
            (options.bos_id, options.strip, options.out_format) = (bos.map(|id| id as u32), strip, format);
            (options.row_len, options.shard_tokens, options.token_limit) = (row_len, shard_tokens, limit);
        });

        let room = limit.map_or(usize::MAX, |limit| (limit - limit % row_len.unwrap_or(1)) as usize);
        let (mut tokens, mut ends, mut empty, mut cut) = (Vec::new(), Vec::new(), 0, 0);
        for text in texts.iter().map(|text| if strip { text.trim() } else { text }) {
            if tokens.len() == room {
                break;
            } else if text.is_empty() {
                empty += 1;
                continue;
            }
            let mut ids: Vec<_> =
                bos.map(|id| id as i64).into_iter().chain(text.bytes().map(i64::from)).collect();
            ids.extend(vec![256; eos_count]);
            if let Some(row_len) = row_len {
                cut += (ids.len() as u64).saturating_sub(row_len);
                ids.resize(row_len as usize, -100);
            }
            tokens.extend(ids);
            tokens.truncate(room);
            ends.push(tokens.len() as u64);
        }

        let place = Place::new();
        let summary = Builder::new(place.at("out"), &options).documents(&texts).unwrap();
        let stored = place.read("out");
        assert_eq!(stored.tokens, tokens, "seed {seed}");
        assert_eq!(
            (stored.ends.as_ref(), stored.row_len),
            (row_len.is_none().then_some(&ends), row_len),
            "seed {seed}"
        );
        let counts = (summary.tokens, summary.documents, summary.empty_documents, summary.truncated_tokens);
        assert_eq!(counts, (tokens.len() as u64, ends.len() as u64, empty, cut), "seed {seed}");

        let size = shard_tokens.unwrap_or(u64::MAX);
        let size = row_len.map_or(size, |row| (size - size % row).max(row));
        let mut start = 0;
        for &shard in &stored.shards[..stored.shards.len() - 1] {
            let whole_documents = ends.iter().find(|&&end| end >= start + size).map(|end| end - start);
            assert_eq!(
                Some(shard),
                if format == ShardFormat::Megatron { whole_documents } else { Some(size) }
            );
            start += shard;
        }
    }
}

#[test]
fn the_output_is_the_same_for_any_number_of_threads() {
    let (place, mut random) = (Place::new(), Random::new(1));
    place.write(
        "in.jsonl",
        crate::common::jsonl(&(0..1500).map(|n| random.text(n % 400)).collect::<Vec<_>>()),
    );
    let files = [1, 2, 7].map(|threads| {
        let out = threads.to_string();
        place
            .build(
                "in.jsonl",
                &out,
                &options(|o| (o.threads, o.shard_tokens) = (Some(threads), Some(300_000))),
            )
            .unwrap();
        place.files(&out)
    });
    assert!(files[0].len() > 6 && files[0] == files[1] && files[0] == files[2]);
}

#[test]
fn the_default_type_follows_the_vocabulary_the_rows_and_the_format() {
    let dtype = |document: Document, change: &dyn Fn(&mut shard_writer::BuildOptions)| {
        Builder::new(Place::new().at("out"), &options(change)).documents([document]).unwrap().dtype
    };
    let large = Some(65_536);
    assert_eq!(dtype("a".into(), &|_| ()), Dtype::U16);
    assert_eq!(dtype("a".into(), &|o| o.eos_id = Some(65_535)), Dtype::U16);
    assert_eq!(dtype("a".into(), &|o| o.eos_id = large), Dtype::U32);
    assert_eq!(dtype("a".into(), &|o| (o.eos_id, o.out_format) = (large, ShardFormat::Megatron)), Dtype::I32);
    assert_eq!(dtype("a".into(), &|o| o.row_len = Some(4)), Dtype::I32);
    assert_eq!(dtype(vec![1u8].into(), &|_| ()), Dtype::I32);
    assert_eq!(dtype(vec![1u8].into(), &|o| o.out_format = ShardFormat::Llmc), Dtype::U32);
}

#[test]
fn each_type_holds_exactly_its_range_and_an_error_gives_the_token_past_it() {
    let ranges = [
        (Dtype::U8, 0, 255),
        (Dtype::I8, -128, 127),
        (Dtype::U16, 0, 65_535),
        (Dtype::I16, -32_768, 32_767),
        (Dtype::U32, 0, i64::from(u32::MAX)),
        (Dtype::I32, i32::MIN.into(), i32::MAX.into()),
        (Dtype::U64, 0, i64::MAX),
        (Dtype::I64, i64::MIN, i64::MAX),
    ];
    for (dtype, low, high) in ranges {
        let (place, options) = (Place::new(), options(|options| options.out_dtype = Some(dtype)));
        // No other negative id is stored in any type.
        for token in [(low == 0).then_some(-100), high.checked_add(1)].into_iter().flatten() {
            let result = Builder::new(place.at("out"), &options).documents([vec![1, token]]);
            assert_names(result, &[&format!("token {token} "), &dtype.to_string(), "out_dtype"]);
            assert!(!place.at("out").exists());
        }
        let low = if low < 0 { -100 } else { 0 };
        Builder::new(place.at("out"), &options).documents([vec![low, high]]).unwrap();
        assert_eq!(crate::common::Stored::of(&place.open("out", |_| ()).unwrap()).tokens, [low, high]);
    }
}

#[test]
fn ids_are_stored_as_they_are_with_their_mask_and_their_empty_documents() {
    let place = Place::new();
    let masked = |ids: &[i64], mask: &[i64]| Document::Masked { ids: ids.into(), mask: mask.into() };
    let documents = [masked(&[5, 6, 7], &[0, 1, 1]), masked(&[], &[]), masked(&[8, 9], &[-100, 9])];
    let with_ids = options(|o| (o.shard_tokens, o.bos_id, o.eos_id) = (Some(2), Some(1), Some(2)));
    Builder::new(place.at("out"), &with_ids).documents(documents.clone()).unwrap();
    let stored = place.read("out");
    assert_eq!(stored.documents(), [&[5, 6, 7][..], &[], &[8, 9]]);
    assert_eq!(stored.mask.unwrap(), [0, 1, 1, 0, 1]);

    Builder::new(place.at("rows"), &options(|options| options.row_len = Some(3)))
        .documents(documents)
        .unwrap();
    let stored = place.read("rows");
    assert_eq!((stored.tokens, stored.mask.unwrap()), (vec![5, 6, 7, 8, 9, -100], vec![0, 1, 1, 0, 1, 0]));
}

#[test]
fn options_that_cannot_work_are_refused_by_name_and_leave_nothing() {
    let place = Place::new();
    let refuses = |change: &dyn Fn(&mut shard_writer::BuildOptions), word| {
        assert_names(Builder::new(place.at("out"), &options(change)).documents(["text"]), &[word]);
        assert!(!place.at("out").exists());
    };
    refuses(&|o| o.row_len = Some(0), "row_len");
    refuses(&|o| o.row_len = Some(u64::MAX), "row_len");
    refuses(&|o| o.shard_tokens = Some(0), "shard_tokens");
    refuses(&|o| o.threads = Some(1 << 20), "threads");
    refuses(&|o| o.eos_count = Some(u32::MAX), "eos_count");
    refuses(&|o| (o.eos_id, o.eos_count) = (Some(1), Some(0)), "eos_id");
    refuses(&|o| (o.row_len, o.token_limit) = (Some(8), Some(7)), "token_limit");
    refuses(&|o| (o.row_len, o.out_format) = (Some(8), ShardFormat::Llmc), "out_format");
    refuses(&|o| (o.out_dtype, o.out_format) = (Some(Dtype::U32), ShardFormat::Megatron), "out_dtype");
    refuses(&|o| (o.row_len, o.out_dtype) = (Some(8), Some(Dtype::U16)), "-100");
    let mixed = [Document::from("text"), vec![1].into()];
    assert_names(Builder::new(place.at("out"), &options(|_| ())).documents(mixed), &["document 2", "ids"]);
    assert_names(Builder::new(place.at("out"), &options(|_| ())).documents([""]), &["no tokens"]);
}
