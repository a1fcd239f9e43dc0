//! Writes documents in other tools' formats, from their descriptions alone. It needs no other crate, so
//! that the loader's tests and benchmarks can include it too.

use std::fs;
use std::path::Path;

/// Writes one shard for each list of documents into a folder. Tokens are stored as `u16`.
pub type Writer = fn(&Path, &[Vec<Vec<u16>>]);

pub fn bytes(tokens: &[u16]) -> Vec<u8> {
    let mut bytes = vec![0; 2 * tokens.len()];
    bytes.as_chunks_mut().0.iter_mut().zip(tokens).for_each(|(pair, token)| *pair = token.to_le_bytes());
    bytes
}

fn words<const N: usize>(values: impl IntoIterator<Item = usize>) -> Vec<u8> {
    values.into_iter().flat_map(|value| value.to_le_bytes().into_iter().take(N)).collect()
}

/// `start`, then the running sum of `sizes` on top of it.
fn offsets(start: usize, sizes: impl IntoIterator<Item = usize>) -> Vec<usize> {
    sizes.into_iter().fold(vec![start], |mut all, size| {
        all.push(all[all.len() - 1] + size);
        all
    })
}

/// Calls `content` for each shard, and writes what it returns under `name` with `#` as the shard's number.
pub fn each(folder: &Path, name: &str, shards: &[Vec<Vec<u16>>], content: impl Fn(&[Vec<u16>]) -> Vec<u8>) {
    for (number, documents) in shards.iter().enumerate() {
        fs::write(folder.join(name.replace('#', &number.to_string())), content(documents)).unwrap();
    }
}

pub fn npy_bytes(descr: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

fn count(documents: &[Vec<u16>]) -> usize {
    documents.iter().map(Vec::len).sum()
}

pub fn raw(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.bin", shards, |documents| bytes(&documents.concat()));
}

pub fn sidecar(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    raw(folder, shards);
    each(folder, "metadata_s#.json", shards, |documents| {
        format!(r#"{{"total_tokens": {}, "pad_to_length": null, "dtype": "uint16"}}"#, count(documents))
            .into()
    });
}

pub fn npy(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.npy", shards, |documents| {
        npy_bytes("<u2", false, &format!("{},", count(documents)), &bytes(&documents.concat()))
    });
}

pub fn llmc(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.bin", shards, |documents| {
        [words::<4>([20240520, 1, count(documents)]), vec![0; 1012], bytes(&documents.concat())].concat()
    });
}

pub fn litpkds(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.bin", shards, |documents| {
        let header = [&b"LITPKDS"[..], &words::<8>([1]), &[8], &words::<8>([count(documents)])].concat();
        [header, bytes(&documents.concat())].concat()
    });
}

/// Each document is cut into sequences of at most `sentence` tokens.
pub fn megatron_in(sentence: usize, folder: &Path, shards: &[Vec<Vec<u16>>]) {
    raw(folder, shards);
    each(folder, "s#.idx", shards, |documents| {
        let lengths: Vec<_> =
            documents.iter().flat_map(|document| document.chunks(sentence).map(<[_]>::len)).collect();
        let pointers = offsets(0, lengths.iter().map(|len| 2 * len));
        let edges = offsets(0, documents.iter().map(|document| document.len().div_ceil(sentence)));
        let header =
            [&b"MMIDIDX\0\0"[..], &words::<8>([1]), &[8], &words::<8>([lengths.len(), edges.len()])].concat();
        let pointers = words::<8>(pointers.into_iter().take(lengths.len()));
        [header, words::<4>(lengths), pointers, words::<8>(edges)].concat()
    });
}

pub fn megatron(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    megatron_in(usize::MAX, folder, shards);
}

pub fn datatrove(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.ds", shards, |documents| bytes(&documents.concat()));
    each(folder, "s#.ds.index", shards, |documents| {
        words::<8>(offsets(0, documents.iter().map(Vec::len)).split_off(1))
    });
    each(folder, "s#.ds.metadata", shards, |documents| {
        format!("gpt2|2\n{0}\n{0} T", count(documents)).into()
    });
}

fn framed(settings: &str, records: &[Vec<u8>]) -> Vec<u8> {
    let offsets = offsets(4 * (records.len() + 2) + settings.len(), records.iter().map(Vec::len));
    [words::<4>([records.len()]), words::<4>(offsets), settings.into(), records.concat()].concat()
}

/// `index.json` with an entry for each shard: `entry` is given its name, size and documents.
fn index(
    folder: &Path,
    name: &str,
    shards: &[Vec<Vec<u16>>],
    around: [&str; 2],
    entry: impl Fn(&str, u64, &[Vec<u16>]) -> String,
) {
    let entry = |(number, documents): (usize, &Vec<Vec<u16>>)| {
        let name = name.replace('#', &number.to_string());
        entry(&name, fs::metadata(folder.join(&name)).unwrap().len(), documents)
    };
    let entries: Vec<_> = shards.iter().enumerate().map(entry).collect();
    fs::write(folder.join("index.json"), [around[0], &entries.join(", "), around[1]].concat()).unwrap();
}

/// MDS shards with these columns, whose samples `sample` encodes.
pub fn mds_with(folder: &Path, shards: &[Vec<Vec<u16>>], columns: &str, sample: impl Fn(&[u16]) -> Vec<u8>) {
    each(folder, "s#.mds", shards, |documents| {
        framed(
            &format!("{{{columns}}}"),
            &documents.iter().map(|document| sample(document)).collect::<Vec<_>>(),
        )
    });
    index(folder, "s#.mds", shards, [r#"{"version": 2, "shards": ["#, "]}"], |name, size, documents| {
        let raw = format!(r#"{{"basename": "{name}", "bytes": {size}, "hashes": {{}}}}"#);
        format!(
            r#"{{{columns}, "samples": {}, "compression": null, "raw_data": {raw}, "zip_data": null}}"#,
            documents.len()
        )
    });
}

/// An MDS `ndarray` value of one dimension, less its type byte.
pub fn mds_array(len: usize, data: &[u8]) -> Vec<u8> {
    let shape = if len < 256 { vec![4, len as u8] } else { [vec![6], words::<4>([len])].concat() };
    [&shape, data].concat()
}

/// An MDS sample whose columns all vary in size.
pub fn mds_sample(values: &[Vec<u8>]) -> Vec<u8> {
    [words::<4>(values.iter().map(Vec::len)), values.concat()].concat()
}

pub fn mds(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    let columns = r#""column_names": ["source", "tokens"], "column_encodings": ["str", "ndarray:uint16"], "column_sizes": [null, null]"#;
    mds_with(folder, shards, columns, |document| {
        mds_sample(&[b"web".into(), mds_array(document.len(), &bytes(document))])
    });
}

pub fn litdata(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.bin", shards, |documents| {
        framed("", &documents.iter().map(|document| bytes(document)).collect::<Vec<_>>())
    });
    let config = r#"], "config": {"data_format": ["no_header_numpy:5"], "item_loader": "TokensLoader", "compression": null}}"#;
    index(folder, "s#.bin", shards, [r#"{"chunks": ["#, config], |name, size, documents| {
        let (items, dim) = (documents.len(), count(documents));
        format!(r#"{{"filename": "{name}", "chunk_bytes": {size}, "chunk_size": {items}, "dim": {dim}}}"#)
    });
}

pub fn text(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.txt", shards, |documents| {
        documents.concat().iter().flat_map(|token| format!("{token} ").into_bytes()).collect()
    });
}

pub fn jsonl(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.jsonl", shards, |documents| {
        documents
            .iter()
            .flat_map(|ids| format!("{{\"id\": \"a\", \"input_ids\": {ids:?}}}\n").into_bytes())
            .collect()
    });
}

/// Each format's name, whether it keeps documents, and its writer.
pub const ALL: [(&str, bool, Writer); 11] = [
    ("raw", false, raw),
    ("sidecar", false, sidecar),
    ("npy", false, npy),
    ("llmc", false, llmc),
    ("litpkds", false, litpkds),
    ("megatron", true, megatron),
    ("datatrove", true, datatrove),
    ("mds", true, mds),
    ("litdata", true, litdata),
    ("text", false, text),
    ("jsonl", true, jsonl),
];
