//! Sound data in the less usual forms in which it is published, and errors that must name the true fault.

use std::fs;

use shard_reader::{Dtype, Format, verify};

use crate::files;
use crate::support::{Site, ends, gzip, says, tokens};

fn numbers(values: &[i64], width: usize) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(width)).collect()
}

/// A Megatron index of `u16` tokens.
fn index(lengths: &[i64], pointers: &[i64], boundaries: &[i64]) -> Vec<u8> {
    let counts = numbers(&[lengths.len() as i64, boundaries.len() as i64], 8);
    let arrays = [numbers(lengths, 4), numbers(pointers, 8), numbers(boundaries, 8)].concat();
    [&b"MMIDIDX\0\0"[..], &numbers(&[1], 8), &[8], &counts, &arrays].concat()
}

fn problems(site: &Site) -> String {
    let report = verify(&site.options, &site.store(), None).unwrap();
    report.problems.iter().map(ToString::to_string).collect()
}

#[test]
fn pythia_s_rows_are_read_joined_and_in_pieces_that_are_cut_inside_rows() {
    let all: Vec<i64> = (1..=15).collect();
    let (joined, mut pieces) = (Site::new(), Site::new());
    joined.write("document.bin", numbers(&all, 2));
    pieces.write("document-00000-of-00001.bin", numbers(&all[..8], 2));
    let last = pieces.write("document-00001-of-00001.bin", numbers(&all[8..], 2));
    for site in [&joined, &pieces] {
        site.write("document.idx", index(&[5, 5, 5], &[0, 10, 20], &[0]));
        assert_eq!((site.tokens(), site.open().row_len()), (all.clone(), Some(5)));
        assert_eq!((problems(site), site.warnings()), (String::new(), vec![]));
    }
    assert_eq!(pieces.pick("document").tokens(), all);

    pieces.pick(".").options.exclude = vec!["document-00001-of-00001.bin".into()];
    pieces.refuses(&["pieces", "exclude no piece"]);
    pieces.options.exclude.clear();
    fs::remove_file(last).unwrap();
    pieces.warns(&["incomplete-pieces", "30 bytes", "16"]);
    assert_eq!((pieces.tokens(), pieces.open().row_len()), (all[..8].into(), None));
}

#[test]
fn early_litdata_leaves_the_header_out_of_its_sizes_and_names_no_loader() {
    let site = Site::new();
    files::litdata(&site.data, &[vec![vec![1, 2, 3], vec![4, 5]]]);
    let latest = fs::read_to_string(site.data.join("index.json")).unwrap();
    let without_header = latest.replace("\"chunk_bytes\": 26", "\"chunk_bytes\": 10");
    let without_loader = without_header.replace("\"item_loader\": \"TokensLoader\", ", "");
    assert!(latest != without_header && without_header != without_loader);
    for index in [without_header, without_loader] {
        site.write("index.json", index);
        assert_eq!((site.tokens(), ends(&site.open())), (vec![1, 2, 3, 4, 5], Some(vec![3, 5])));
    }
    site.write("index.json", latest.replace("\"chunk_bytes\": 26", "\"chunk_bytes\": 12"));
    site.refuses(&["s0.bin", "declares 12"]);
}

#[test]
fn json_arrays_indented_objects_and_nested_keys_are_read() {
    let array = r#"[{"input_ids": [1, 2, 3], "note": "]\"},\ud83d"}, {"input_ids": [4, 5], "loss": NaN}]"#;
    let indented = "{\n  \"input_ids\": [\n 1, 2, 3]\n}\n{\n  \"input_ids\": [4, 5]\n}\n";
    for (name, bytes) in [
        ("a.json", array.into()),
        ("a", array.into()),
        ("a.json.gz", gzip(array.as_bytes())),
        ("a.json", indented.into()),
    ] {
        let site = Site::new();
        site.write(name, bytes);
        assert_eq!((site.tokens(), ends(&site.open())), (vec![1, 2, 3, 4, 5], Some(vec![3, 5])), "{name}");
    }
    let mut site = Site::new();
    site.write("a.json", &array[..array.len() - 1]);
    site.refuses(&["a.json", "brackets"]);
    site.write("b.jsonl", r#"{"doc": {"ids": [7, 8]}, "other": [1]}"#);
    site.pick("b.jsonl").options.column = Some("doc.ids".into());
    assert_eq!(site.tokens(), [7, 8]);
}

#[cfg(all(feature = "arrow", feature = "parquet"))]
#[test]
fn ids_inside_a_struct_are_read_by_their_dotted_name() {
    use crate::columnar::{lists, sites};
    let fields = vec![("other", lists(&[&[9], &[9]])), ("ids", lists(&[&[1, 2], &[3]]))];
    let nested = std::sync::Arc::new(arrow_array::StructArray::try_from(fields).unwrap());
    for mut site in sites(vec![("first", lists(&[&[8], &[8]])), ("doc", nested)]) {
        site.options.column = Some("doc.ids".into());
        assert_eq!((site.tokens(), ends(&site.open())), (vec![1, 2, 3], Some(vec![2, 3])));
    }
}

#[cfg(feature = "zstd")]
#[test]
fn zstandard_with_a_long_window_is_read() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(28).unwrap();
    std::io::Write::write_all(&mut encoder, b"{\"input_ids\": [1, 2, 3]}\n").unwrap();
    let site = Site::new();
    site.write("a.jsonl.zst", encoder.finish().unwrap());
    assert_eq!(site.tokens(), [1, 2, 3]);
}

#[test]
fn another_tool_s_index_is_not_called_damaged() {
    let mut site = Site::new();
    site.write("d.bin", numbers(&[1, 2], 4));
    site.write("d.idx", numbers(&[0, 2], 8));
    site.pick("d.bin").options.dtype = Some(Dtype::I32);
    site.refuses(&["d.idx", "not a Megatron index", "--format raw"]);
    site.options.format = Some(Format::Raw);
    assert_eq!(site.tokens(), [1, 2]);
}

#[test]
fn a_negative_pointer_is_blamed_on_the_index() {
    for pointers in [[0, -2, 4], [0, 2, -4]] {
        let site = Site::new();
        site.write("m.bin", numbers(&[1, 2, 3], 2));
        site.write("m.idx", index(&[1, 1, 1], &pointers, &[0, 3]));
        let problem = problems(&site);
        assert!(problem.contains("m.idx") && problem.contains("negative pointer -"), "{problem}");
    }
}

#[test]
fn a_token_too_large_for_any_output_is_refused_with_its_true_value() {
    let huge = u64::MAX - 5;
    for (descr, bytes) in [("<u8", [1, huge].map(u64::to_le_bytes)), (">u8", [1, huge].map(u64::to_be_bytes))]
    {
        let site = Site::new();
        site.write("a.npy", files::npy_bytes(descr, false, "2,", bytes.as_flattened()));
        says(site.try_open().and_then(|source| tokens(&source)), &["a.npy", &huge.to_string()]);
        assert!(problems(&site).contains(&huge.to_string()));
    }
}

#[cfg(all(feature = "arrow", feature = "parquet"))]
#[test]
fn a_parquet_page_with_a_wrong_checksum_is_refused() {
    // pyarrow wrote `input_ids = [[1001, 1002, 1003]]` with checksums, and with no dictionary or compression.
    let (site, mut bytes) = (Site::new(), include_bytes!("checksums.parquet").to_vec());
    site.write("a.parquet", &bytes);
    assert_eq!(site.tokens(), [1001, 1002, 1003]);
    let at = bytes.windows(4).position(|word| word == 1002i32.to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    site.write("a.parquet", &bytes);
    site.refuses(&["a.parquet", "checksum"]);
    assert!(problems(&site).contains("checksum"));
}
