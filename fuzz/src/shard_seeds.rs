//! Small, sound folders of shards in each format but Arrow.

use shard_reader::Dtype;
use shard_writer::{BuildOptions, Builder, ShardFormat};

use crate::files::{self, Writer, bytes, mds_array, mds_sample, mds_with, npy_bytes};
use crate::folder::{self, Files, STRETCH, gzip, made_by, utf16, zstd};
use crate::shards::Seed;

/// Documents of 0 to 6 tokens.
pub fn documents(count: u16) -> Vec<Vec<u16>> {
    (1..=count)
        .map(|document| (0..document * 3 % 7).map(|at| 1 + (document * 577 + at * 4099) % 50_000).collect())
        .collect()
}

fn written(write: Writer, count: u16) -> Files {
    made_by(|folder| write(folder, &[documents(count)]))
}

pub fn named<const N: usize>(files: [(&str, Vec<u8>); N]) -> Files {
    files.map(|(name, bytes)| (name.to_owned(), bytes)).into()
}

/// `files` with the text `old` in them replaced by `new`.
fn edited(files: Files, old: &str, new: &str) -> Files {
    let edit = |bytes: &[u8]| folder::split(bytes, old.as_bytes()).join(new.as_bytes());
    files.into_iter().map(|(name, bytes)| (name, edit(&bytes))).collect()
}

fn seeds(all: impl IntoIterator<Item = Files>) -> Vec<Seed> {
    all.into_iter().map(Seed::from).collect()
}

pub fn headers() -> Vec<Seed> {
    let six = bytes(&[1, 2, 7, 4, 5, 7]);
    let flat = npy_bytes("<u2", false, "6,", &six);
    let mut all = seeds([
        written(files::raw, 30),
        written(files::npy, 3),
        written(files::llmc, 3),
        written(files::litpkds, 3),
        written(files::sidecar, 3),
        named([("token_ids_0.npy", six.clone()), ("labels_mask_0.npy", vec![0, 1, 1, 0, 1, 1])]),
        edited(written(files::sidecar, 2), "null", "3"),
        made_by(|folder| files::npy(folder, &[documents(2), documents(1)])),
        named([("s.npy", npy_bytes("<i2", true, "2, 3", &six))]),
        named([("s.npy", npy_bytes(">u2", false, "3L, 2L", &six))]),
        named([("s.npy", [&b"\x93NUMPY\x02\0\x76\0\0\0"[..], &flat[10..]].concat())]),
        named([("s.npy.gz", gzip(&flat))]),
        named([("s.bin.zst", zstd(&six))]),
    ]);
    let masks = [
        ("mask.npy", npy_bytes("|b1", false, "6,", &[0, 1, 1, 0, 1, 1])),
        ("mask.bin", bytes(&[1, -100i16 as u16, 7, 4, 5, 7])),
        ("mask.txt", "0 1 1 0 1 1".into()),
    ];
    all.extend(masks.map(|mask| Seed {
        files: named([("s.npy", flat.clone()), mask]),
        change: |options| options.mask = vec!["mask.*".into()],
    }));
    all
}

pub fn indexes() -> Vec<Seed> {
    let list = "0,3,a,\"one\n\"\"two\"\"\",1\r\n3,3,b,c,2\n\"3\",\"9\",c,d,3\n";
    let dolma = |list| named([("s.npy", bytes(&documents(2).concat())), ("s.csv.gz", list)]);
    let loss = named([("s0.ds.loss", vec![0, 1, 1, 0, 0, 1, 1, 1, 1])]);
    // Pythia's index has two rows of two tokens, and one document boundary.
    let mut index = made_by(|folder| files::megatron(folder, &[vec![vec![1, 2], vec![3, 4]]])).remove(1).1;
    index[26] = 1;
    index.truncate(index.len() - 16);
    seeds([
        named([("s.bin", bytes(&[1, 2, 3, 4])), ("s.idx", index.clone())]),
        named([("s-0-of-1.bin", bytes(&[1])), ("s-1-of-1.bin", bytes(&[2, 3, 4])), ("s.idx", index)]),
        written(files::megatron, 3),
        written(files::megatron, 60),
        made_by(|folder| files::megatron_in(2, folder, &[documents(20), documents(2)])),
        written(files::datatrove, 60),
        [written(files::datatrove, 2), loss].concat(),
        written(files::datatrove, 12)[..2].into(),
        dolma(list.into()),
        dolma(gzip(list.as_bytes())),
    ])
}

pub fn records() -> Vec<Seed> {
    let mds = |names: &str, encodings: &str, sizes: &str, sample: fn(&[u16]) -> Vec<u8>| {
        let columns =
            format!(r#""column_names":[{names}],"column_encodings":[{encodings}],"column_sizes":[{sizes}]"#);
        made_by(|folder| mds_with(folder, &[documents(4)], &columns, sample))
    };
    let labelled = mds(r#""input_ids","labels""#, r#""ndarray","ndarray:uint16""#, "null,null", |ids| {
        let array = mds_array(ids.len(), &bytes(ids));
        mds_sample(&[[&[16], &array[..]].concat(), array])
    });
    let bare = mds(r#""tokens""#, r#""bytes""#, "null", |ids| mds_sample(&[bytes(ids)]));
    let rows = mds(r#""id","tokens""#, r#""int8","ndarray:uint16:1,2""#, "1,4", |ids| {
        [vec![9], bytes(&[ids[0], 7])].concat()
    });
    let hash = xxhash_rust::xxh64::xxh64(&rows[1].1, 0);
    let packed = |mut files: Files, codec: &str, name: &str, pack: fn(&[u8]) -> Vec<u8>| {
        files[1] = (name.into(), pack(&files[1].1));
        let zip = format!(r#""zip_data": {{"basename": "{name}", "bytes": {}}}"#, files[1].1.len());
        let files = edited(files, r#""compression": null"#, &format!(r#""compression": "{codec}""#));
        edited(files, r#""zip_data": null"#, &zip)
    };
    seeds([
        written(files::mds, 8),
        labelled[1..].into(),
        bare[1..].into(),
        rows[1..].into(),
        labelled,
        packed(bare, "gz:6", "s0.mds.gz", gzip),
        edited(rows, r#""hashes": {}"#, &format!(r#""hashes": {{"xxh64": "{hash:016x}"}}"#)),
        written(files::litdata, 3),
        written(files::litdata, 40),
        edited(written(files::litdata, 3), r#""item_loader": "TokensLoader", "#, ""),
        edited(written(files::litdata, 3), "no_header_numpy:5", "no_header_tensor:20"),
        packed(written(files::litdata, 3), "zstd", "s0.bin", zstd),
    ])
}

pub fn text() -> Vec<Seed> {
    let numbers = "1 22,333\t-100\r\n4444 7 55555 666666 7777777\n88888888 123456789012345678\n";
    let lines = "{\"input_ids\": [1, 70000], \"labels\": [-100, 70000], \"loss\": NaN, \"id\": \"a\\\"\"}\r\n\n\
                 {\"labels\": [], \"input_ids\": []}\r{\"input_ids\": [5], \"labels\": [5]}";
    let mut all = seeds([
        named([("s.txt", numbers.into())]),
        named([("s.dat", format!("\u{feff}{numbers}").into())]),
        named([("s.txt", utf16(numbers, u16::to_le_bytes))]),
        named([("s.txt.gz", gzip(numbers.as_bytes()))]),
        named([("s.txt", format!("1  {STRETCH}{numbers}").into())]),
        written(files::jsonl, 3),
        named([("s.jsonl", lines.into())]),
        named([("s.json", lines.into())]),
        named([("s.jsonl", r#"{"input_ids": [1, 2, 3], "seq_lengths": [2, 1]}"#.into())]),
        named([("s.json", r#"[{"input_ids": [1], "a": "]\"\ud83d"}, {"input_ids": [2, 3]}]"#.into())]),
        named([(
            "s.json",
            "{\n \"input_ids\": [1, 2],\n \"attention_mask\": [1, 0], \"loss_mask\": [0, 1]\n}".into(),
        )]),
        named([("s.jsonl", utf16(lines, u16::to_be_bytes))]),
        named([("s.jsonl.zst", zstd(lines.as_bytes()))]),
        named([(
            "s.jsonl",
            utf16(&format!("{{\"ids\": [1], \"a\": \"x{STRETCH}xx🦀🦀\"}}"), u16::to_le_bytes),
        )]),
    ]);
    all.push(Seed {
        files: named([("s.jsonl", "{\"t\": [4, 5], \"m\": [true, 0]}\n{\"t\": [6], \"m\": [6]}\n".into())]),
        change: |options| (options.column, options.mask) = (Some("t".into()), vec!["m".into()]),
    });
    all.push(Seed {
        files: named([("s.jsonl", r#"{"doc": {"ids": [4, 5], "a": {}}}"#.into())]),
        change: |options| options.column = Some("doc.ids".into()),
    });
    all
}

pub fn manifests() -> Vec<Seed> {
    let text = "{\"text\": \"to be\"}\n{\"text\": \"or\"}\n";
    let built = |input: &str, change: fn(&mut BuildOptions)| {
        let (folder, mut options) = (folder::empty("input"), BuildOptions::default());
        change(&mut options);
        folder::write(&folder, "in.jsonl", input);
        made_by(|out| _ = Builder::new(out, &options).files(&[folder]).unwrap())
    };
    let mut all = seeds([
        built(text, |_| ()),
        built(text, |options| options.shard_tokens = Some(5)),
        built(text, |options| options.row_len = Some(4)),
        built(text, |options| options.out_format = ShardFormat::Megatron),
        built(text, |options| {
            (options.out_format, options.out_dtype) = (ShardFormat::Llmc, Some(Dtype::U32))
        }),
        built("{\"input_ids\": [1, 2, 3], \"labels\": [-100, 2, 3]}", |_| ()),
    ]);
    all.push(Seed { files: all[1].files.clone(), change: |options| options.path = vec!["*.npy".into()] });
    all
}
