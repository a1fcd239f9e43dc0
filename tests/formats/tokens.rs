//! Files of token ids. Each is read by the loader, checked by `verify`, and converted by `build`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{ArrayRef, FixedSizeListArray, LargeListArray, ListArray};
use tempfile::TempDir;
use tokenfeed::build::{BuildOptions, Builder};
use tokenfeed::data::{Corpus, verify};
use tokenfeed::{Config, ConfigBuilder, Dtype, Format, Io, Layout, Order, Stream};

use crate::{COMPRESSIONS, files, gzip, tables};

/// What a source holds.
#[derive(Debug, PartialEq)]
pub enum Contents {
    /// Tokens with no document boundaries.
    Flat(Vec<i64>),
    Documents(Vec<Vec<i64>>),
    Rows(Vec<Vec<i64>>),
}

impl Contents {
    fn read(config: ConfigBuilder) -> Self {
        let corpus = Corpus::open_all(&config.clone().build()).unwrap().remove(0);
        let mut tokens = vec![0; corpus.source().token_count() as usize];
        corpus.source().read(0, &mut tokens).unwrap();
        if let Some(row_len) = corpus.source().row_len() {
            return Self::Rows(tokens.chunks(row_len as usize).map(Vec::from).collect());
        }
        if tokenfeed::report::inspect(&config.clone().build(), false).unwrap().documents.is_none() {
            return Self::Flat(tokens);
        }
        // No test token is 0, so that is the padding after each document.
        let config = config.layout(Layout::Documents).order(Order::Sequential).seq_len(16).build();
        let stream = Stream::open(&config).unwrap();
        let document =
            |position| stream.sample(position).unwrap().0.into_iter().filter(|&id| id != 0).collect();
        Self::Documents((0..stream.epoch_samples()).map(document).collect())
    }

    pub fn of_dataset(folder: &Path) -> Self {
        Self::read(Config::builder().path(folder))
    }
}

/// A folder of files in one format.
struct Case {
    folder: TempDir,
    /// What to open: the folder, unless a test names something in it.
    path: PathBuf,
    /// Given only for formats that do not state it.
    dtype: Option<Dtype>,
}

impl Case {
    fn new(files: &[(&str, &[u8])]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        Self { path: folder.path().into(), folder, dtype: None }
    }

    fn written_by(write: files::Writer) -> Self {
        let case = Self::new(&[]);
        write(&case.path, &[narrow_documents()]);
        case
    }

    fn with_dtype(self, dtype: Dtype) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Replaces the file `name` by `new_name`, with its content changed.
    fn change(&self, name: &str, new_name: &str, change: impl FnOnce(&[u8]) -> Vec<u8>) {
        let bytes = fs::read(self.folder.path().join(name)).unwrap();
        fs::remove_file(self.folder.path().join(name)).unwrap();
        fs::write(self.folder.path().join(new_name), change(&bytes)).unwrap();
    }

    fn replace_in_index(&self, old: &str, new: &str) {
        self.change("index.json", "index.json", |bytes| {
            let text = str::from_utf8(bytes).unwrap();
            assert!(text.contains(old), "{text}");
            text.replace(old, new).into()
        });
    }

    #[track_caller]
    fn check(&self, format: &str, expected: &Contents) {
        let scratch = tempfile::tempdir().unwrap();
        let mut config = Config::builder().path(&*self.path).cache_dir(scratch.path().join("cache"));
        if let Some(dtype) = self.dtype {
            config = config.dtype(dtype);
        }
        let corpus = Corpus::open_all(&config.clone().build()).unwrap().remove(0);
        assert_eq!(corpus.source().format().to_string(), format);
        for io in [Io::Mmap, Io::Read] {
            assert_eq!(Contents::read(config.clone().io(io)), *expected, "with io = {io}");
        }
        let (_, report) = verify(&config.build()).unwrap().remove(0);
        assert!(report.problems.is_empty(), "{report:?}");

        let (out, mut options) = (scratch.path().join("out"), BuildOptions::default());
        options.source.dtype = self.dtype;
        // To a build, a text file is prose unless it is told otherwise.
        options.source.format = (format == "text").then_some(Format::Text);
        Builder::new(&out, &options).files(&[&self.path]).unwrap();
        assert_eq!(Contents::of_dataset(&out), *expected, "after converting it");
    }
}

/// Twelve tokens that count upward. They are as large as `dtype` allows, up to those of a large vocabulary.
fn tokens(dtype: Dtype) -> Vec<i64> {
    let first = match dtype {
        Dtype::I8 => 100,
        Dtype::U8 => 200,
        Dtype::I16 => 30_000,
        Dtype::U16 => 50_000,
        _ => 120_000,
    };
    (first..first + 12).collect()
}

/// The same tokens as documents of 5, 1 and 6.
fn documents(dtype: Dtype) -> Vec<Vec<i64>> {
    [0..5, 5..6, 6..12].map(|range| tokens(dtype)[range].to_vec()).into()
}

/// The same tokens as three rows of 4.
fn rows(dtype: Dtype) -> Vec<Vec<i64>> {
    tokens(dtype).chunks(4).map(Vec::from).collect()
}

fn narrow(lists: Vec<Vec<i64>>) -> Vec<Vec<u16>> {
    lists.into_iter().map(|list| list.into_iter().map(|token| token as u16).collect()).collect()
}

fn narrow_documents() -> Vec<Vec<u16>> {
    narrow(documents(Dtype::U16))
}

fn little_endian(width: usize, values: &[i64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(width)).collect()
}

fn stored(dtype: Dtype) -> Vec<u8> {
    little_endian(dtype.size(), &tokens(dtype))
}

/// Each type, with NumPy's code for it.
const DTYPES: [(Dtype, &str); 8] = [
    (Dtype::U8, "|u1"),
    (Dtype::I8, "|i1"),
    (Dtype::U16, "<u2"),
    (Dtype::I16, "<i2"),
    (Dtype::U32, "<u4"),
    (Dtype::I32, "<i4"),
    (Dtype::U64, "<u8"),
    (Dtype::I64, "<i8"),
];

#[test]
fn the_plain_form_of_each_format_loads_and_converts() {
    for (format, has_documents, write) in files::ALL {
        eprintln!("{format}");
        let mut case = Case::written_by(write);
        case.dtype = (format == "raw").then_some(Dtype::U16);
        let (flat, documents) = (tokens(Dtype::U16), documents(Dtype::U16));
        case.check(
            format,
            &if has_documents { Contents::Documents(documents) } else { Contents::Flat(flat) },
        );
    }
}

#[test]
fn a_single_file_may_be_compressed_with_gzip_or_zstd() {
    let singles: [(_, _, files::Writer); 5] = [
        ("raw", "s0.bin", files::raw),
        ("npy", "s0.npy", files::npy),
        ("llmc", "s0.bin", files::llmc),
        ("text", "s0.txt", files::text),
        ("jsonl", "s0.jsonl", files::jsonl),
    ];
    for (format, name, write) in singles {
        for (extension, compress) in COMPRESSIONS {
            eprintln!("{format}, {extension}");
            let mut case = Case::written_by(write);
            case.dtype = (format == "raw").then_some(Dtype::U16);
            case.change(name, &format!("{name}.{extension}"), compress);
            let expected = match format {
                "jsonl" => Contents::Documents(documents(Dtype::U16)),
                _ => Contents::Flat(tokens(Dtype::U16)),
            };
            case.check(format, &expected);
        }
    }
}

#[test]
fn raw_and_npy_files_hold_any_of_the_eight_types() {
    for (dtype, code) in DTYPES {
        eprintln!("{dtype}");
        let expected = Contents::Flat(tokens(dtype));
        Case::new(&[("a.bin", &stored(dtype))]).with_dtype(dtype).check("raw", &expected);
        Case::new(&[("a.npy", &files::npy_bytes(code, false, "12,", &stored(dtype)))])
            .check("npy", &expected);
    }
}

#[test]
fn npy_headers_of_versions_2_and_3_and_rows_in_either_memory_order_are_read() {
    // These versions give the header's length in four bytes, where version 1 has two.
    for version in [2, 3] {
        let header = format!("{:115}\n", "{'descr': '<u2', 'fortran_order': False, 'shape': (12,), }");
        let file = [&b"\x93NUMPY"[..], &[version, 0, 116, 0, 0, 0], header.as_bytes(), &stored(Dtype::U16)];
        Case::new(&[("a.npy", &file.concat())]).check("npy", &Contents::Flat(tokens(Dtype::U16)));
    }
    let rows = rows(Dtype::I32);
    let by_column: Vec<_> = (0..12).map(|index| rows[index % 3][index / 3]).collect();
    for (is_fortran, values) in [(false, rows.concat()), (true, by_column)] {
        let file = files::npy_bytes("<i4", is_fortran, "3, 4", &little_endian(4, &values));
        Case::new(&[("a.npy", &file)]).check("npy", &Contents::Rows(rows.clone()));
    }
}

#[test]
fn a_sidecar_has_either_name_and_may_describe_rows() {
    for name in ["metadata_a.json", "a.json"] {
        let sidecar = br#"{"total_tokens": 12, "dtype": "int32", "pad_to_length": 4}"#;
        let case = Case::new(&[("a.bin", &stored(Dtype::I32)), (name, sidecar)]);
        case.check("sidecar", &Contents::Rows(rows(Dtype::I32)));
    }
}

#[test]
fn dolma_files_are_read_with_or_without_their_list_of_documents() {
    let list = gzip(b"0,5,a,a.json.gz,1\n5,6,b,a.json.gz,2\n6,12,c,a.json.gz,3\n");
    for dtype in [Dtype::U16, Dtype::U32] {
        let bare = Case::new(&[("a.npy", &stored(dtype))]);
        bare.with_dtype(dtype).check("dolma", &Contents::Flat(tokens(dtype)));
        let listed = Case::new(&[("a.npy", &stored(dtype)), ("a.csv.gz", &list)]);
        listed.with_dtype(dtype).check("dolma", &Contents::Documents(documents(dtype)));
    }
}

#[test]
fn llmc_shards_of_32_bit_tokens_are_read() {
    let file = [little_endian(4, &[20240801, 7, 12]), vec![0; 1012], stored(Dtype::U32)].concat();
    Case::new(&[("a.bin", &file)]).check("llmc", &Contents::Flat(tokens(Dtype::U32)));
}

#[test]
fn megatron_files_of_each_type_are_read_by_their_prefix() {
    let codes =
        [(Dtype::U8, 1), (Dtype::I8, 2), (Dtype::I16, 3), (Dtype::I32, 4), (Dtype::I64, 5), (Dtype::U16, 8)];
    for (dtype, code) in codes {
        eprintln!("{dtype}");
        let index = [
            b"MMIDIDX\0\0".to_vec(),
            little_endian(8, &[1]), // the version
            vec![code],
            little_endian(8, &[3, 4]), // the numbers of sequences and of document boundaries
            little_endian(4, &[5, 1, 6]), // the sequences' lengths
            little_endian(8, &[0, 5, 6].map(|start| start * dtype.size() as i64)), // their offsets in bytes
            little_endian(8, &[0, 1, 2, 3]), // the boundaries, counted in sequences
        ];
        let mut case = Case::new(&[("a.bin", &stored(dtype)), ("a.idx", &index.concat())]);
        case.path.push("a");
        case.check("megatron", &Contents::Documents(documents(dtype)));
    }
}

#[test]
fn datatrove_files_of_either_width_are_read_with_or_without_their_metadata() {
    for dtype in [Dtype::U16, Dtype::U32] {
        let (data, ends) = (stored(dtype), little_endian(8, &[5, 6, 12]));
        let metadata = format!("gpt2|{}\n12\n12 T", dtype.size());
        let all = [("a.ds", &*data), ("a.ds.index", &ends), ("a.ds.metadata", metadata.as_bytes())];
        for files in [&all[..], &all[..2]] {
            Case::new(files).check("datatrove", &Contents::Documents(documents(dtype)));
        }
    }
}

#[test]
fn mds_shards_are_read_compressed_and_with_each_encoding_of_their_column() {
    let expected = Contents::Documents(documents(Dtype::U16));
    for (codec, compress) in COMPRESSIONS {
        let (case, name) = (Case::written_by(files::mds), format!("s0.mds.{codec}"));
        case.change("s0.mds", &name, compress);
        let size = fs::metadata(case.path.join(&name)).unwrap().len();
        case.replace_in_index(r#""compression": null"#, &format!(r#""compression": "{codec}:3""#));
        let zip_data = format!(r#""zip_data": {{"basename": "{name}", "bytes": {size}, "hashes": {{}}}}"#);
        case.replace_in_index(r#""zip_data": null"#, &zip_data);
        case.check("mds", &expected);
    }

    let column = |encoding: &str, size: &str| {
        format!(r#""column_names": ["tokens"], "column_encodings": ["{encoding}"], "column_sizes": [{size}]"#)
    };
    let bytes = Case::new(&[]).with_dtype(Dtype::U16);
    let sample = |ids: &[u16]| files::mds_sample(&[files::bytes(ids)]);
    files::mds_with(&bytes.path, &[narrow_documents()], &column("bytes", "null"), sample);
    bytes.check("mds", &expected);

    // An array whose encoding has no type starts with one: 16 is `uint16`.
    let untyped = Case::new(&[]);
    let array = |ids: &[u16]| [vec![16], files::mds_array(ids.len(), &files::bytes(ids))].concat();
    let sample = |ids: &[u16]| files::mds_sample(&[array(ids)]);
    files::mds_with(&untyped.path, &[narrow_documents()], &column("ndarray", "null"), sample);
    untyped.check("mds", &expected);

    let fixed = Case::new(&[]);
    files::mds_with(&fixed.path, &[narrow(rows(Dtype::U16))], &column("ndarray:uint16:4", "8"), files::bytes);
    fixed.check("mds", &Contents::Rows(rows(Dtype::U16)));
}

#[test]
fn litdata_chunks_are_read_compressed_and_as_pytorch_tensors() {
    let compressed = Case::written_by(files::litdata);
    compressed.change("s0.bin", "s0.bin", crate::zstd);
    compressed.replace_in_index(r#""compression": null"#, r#""compression": "zstd""#);
    compressed.check("litdata", &Contents::Documents(documents(Dtype::U16)));

    for (dtype, code) in [(Dtype::I32, 16), (Dtype::I64, 18)] {
        // The number of items, the byte at which each starts, the end of the last, and then the tokens.
        let offsets = [0, 5, 6, 12].map(|start| 20 + start * dtype.size() as i64);
        let chunk = [little_endian(4, &[3]), little_endian(4, &offsets), stored(dtype)].concat();
        let index = serde_json::json!({
            "chunks": [{"filename": "chunk-0-0.bin", "chunk_bytes": chunk.len(), "chunk_size": 3, "dim": 12}],
            "config": {"data_format": [format!("no_header_tensor:{code}")], "item_loader": "TokensLoader"},
        });
        let case = Case::new(&[("chunk-0-0.bin", &chunk), ("index.json", index.to_string().as_bytes())]);
        case.check("litdata", &Contents::Documents(documents(dtype)));
    }
}

#[test]
fn arrow_and_parquet_are_read_with_every_kind_of_list_and_every_codec() {
    let wide = |lists: Vec<Vec<i64>>| lists.into_iter().map(|list| Some(list.into_iter().map(Some)));
    let (documents, rows) = (documents(Dtype::I32), rows(Dtype::I32));
    let narrow = documents.iter().map(|list| Some(list.iter().map(|&token| Some(token as i32))));
    let columns: [(ArrayRef, _); 3] = [
        (
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(narrow)),
            Contents::Documents(documents.clone()),
        ),
        (
            Arc::new(LargeListArray::from_iter_primitive::<Int64Type, _, _>(wide(documents.clone()))),
            Contents::Documents(documents.clone()),
        ),
        (
            Arc::new(FixedSizeListArray::from_iter_primitive::<Int64Type, _, _>(wide(rows.clone()), 4)),
            Contents::Rows(rows),
        ),
    ];
    for (column, expected) in columns {
        for (format, codec, bytes) in tables::every_encoding("input_ids", &column) {
            eprintln!("{format}: {codec}, {}", column.data_type());
            Case::new(&[(&format!("a.{format}"), &bytes)]).check(format, &expected);
        }
        let saved = Case::new(&[]);
        tables::save_to_disk(&saved.path, "input_ids", &column);
        saved.check("arrow", &expected);
    }
}
