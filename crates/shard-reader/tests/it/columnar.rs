//! What Arrow and Parquet have in common: columns, masks, rows and nulls.

use std::path::Path;
use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, ListBuilder};
use arrow_array::types::{Int8Type, Int32Type, Int64Type};
use arrow_array::*;
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions};

use crate::arrow_files::{batch, stream};
use crate::files::each;
use crate::parquet_files::parquet_bytes;
use crate::support::{Site, ends, mask, says};

fn file_bytes(table: &RecordBatch, codec: Option<CompressionType>) -> Vec<u8> {
    let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
    let mut writer = FileWriter::try_new_with_options(Vec::new(), &table.schema(), options).unwrap();
    writer.write(table).unwrap();
    writer.into_inner().unwrap()
}

pub fn with_footer(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.arrow", shards, |documents| file_bytes(&batch(documents), None));
}

pub fn compressed(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.feather", shards, |documents| {
        file_bytes(&batch(documents), Some(CompressionType::LZ4_FRAME))
    });
}

pub fn lists(rows: &[&[i32]]) -> ArrayRef {
    Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
        rows.iter().map(|row| Some(row.iter().copied().map(Some))),
    ))
}

/// The same table as an Arrow stream, an Arrow file and Parquet, under a name that says none of it.
pub fn sites(columns: Vec<(&str, ArrayRef)>) -> [Site; 3] {
    let table = RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, column)| (name, column, true)),
    )
    .unwrap();
    [stream(&table, 1), file_bytes(&table, None), parquet_bytes(&table)].map(|bytes| {
        let site = Site::new();
        site.write("table.bin", bytes);
        site
    })
}

#[test]
fn ids_are_found_behind_columns_of_any_other_kind() {
    let text = ["a text too long to be stored inside its view", "b"];
    let nested = StructArray::try_from(vec![
        ("a", lists(&[&[9], &[9]])),
        ("b", Arc::new(BooleanArray::from(vec![true, false])) as _),
    ]);
    let columns: Vec<(_, ArrayRef)> = vec![
        ("view", Arc::new(StringViewArray::from(text.to_vec()))),
        ("dictionary", Arc::new(DictionaryArray::<Int8Type>::from_iter(text))),
        ("nothing", Arc::new(NullArray::new(2))),
        ("nested", Arc::new(nested.unwrap())),
        ("labels", Arc::new(Int64Array::from(vec![0, 1]))),
        ("tokens", lists(&[&[1, 2], &[70_000]])),
    ];
    for site in sites(columns) {
        assert_eq!((site.tokens(), ends(&site.open())), (vec![1, 2, 70_000], Some(vec![2, 3])));
        assert!(!site.open().has_mask(), "one label a row is a class, not a mask");
    }
}

#[test]
fn a_mask_column_may_hold_labels_numbers_or_flags() {
    let mut flags = ListBuilder::new(BooleanBuilder::new());
    flags.append_value([Some(true), Some(false)]);
    flags.append_value([Some(false)]);
    let columns: Vec<(_, ArrayRef)> = vec![
        ("labels", lists(&[&[-100, 0], &[7]])),
        ("input_ids", lists(&[&[5, 0], &[7]])),
        ("answer", lists(&[&[1, 1], &[0]])),
        ("flags", Arc::new(flags.finish())),
        ("late", lists(&[&[0, 0], &[-100]])),
        ("short", lists(&[&[1], &[1]])),
    ];
    for mut site in sites(columns) {
        assert_eq!(mask(&site.open()).unwrap(), [0, 1, 1]);
        for (column, expected) in
            [("answer", [1, 1, 0]), ("flags", [1, 0, 0]), ("late", [0, 0, 0]), ("none", [1, 1, 1])]
        {
            site.options.mask = vec![column.into()];
            assert_eq!(
                (site.tokens(), mask(&site.open()).unwrap()),
                (vec![5, 0, 7], expected.into()),
                "{column}"
            );
        }
        site.options.mask = vec!["short".into()];
        site.refuses(&["table.bin", "mask values for"]);
        site.options.mask = vec!["answers".into()];
        site.refuses(&["table.bin", "\"answers\"", "set mask to one of", "\"answer\""]);
    }
}

#[test]
fn shifted_labels_nulls_and_an_unclear_column_are_refused() {
    for site in sites(vec![("input_ids", lists(&[&[5, 6, 7]])), ("labels", lists(&[&[6, 7, -100]]))]) {
        says(site.try_open().and_then(|source| mask(&source)), &["table.bin", "offset 0 is 6", "unshifted"]);
    }
    let floats = ListArray::from_iter_primitive::<types::Float64Type, _, _>([Some([Some(-100.0)])]);
    for site in sites(vec![("input_ids", lists(&[&[5]])), ("labels", Arc::new(floats))]) {
        site.refuses(&["table.bin", "\"labels\" holds lists, but not of integers"]);
    }
    for row in [None, Some(vec![Some(1), None])] {
        for site in sites(vec![(
            "input_ids",
            Arc::new(LargeListArray::from_iter_primitive::<Int64Type, _, _>([row])),
        )]) {
            site.refuses(&["table.bin", "nulls"]);
        }
    }
    for mut site in sites(vec![("a", lists(&[&[1]])), ("b", lists(&[&[2]]))]) {
        site.refuses(&["table.bin", "set column to one of \"a\", \"b\""]);
        site.options.column = Some("b".into());
        assert_eq!(site.tokens(), [2]);
    }
}

#[test]
fn an_arrow_stream_cut_between_batches_is_refused() {
    let (site, table) = (Site::new(), batch(&[vec![1], vec![2]]));
    let first_batch = stream(&table.slice(0, 1), 1).len() - 8;
    site.write("a.arrow", &stream(&table, 1)[..first_batch]);
    site.refuses(&["a.arrow", "cut short"]);
}

#[test]
fn a_large_arrow_file_reads_the_same_from_its_cached_table() {
    let text: ArrayRef = Arc::new(BinaryArray::from_vec(vec![&vec![0; 64 << 20], b"b"]));
    let table = RecordBatch::try_from_iter([
        ("text", text),
        ("a", lists(&[&[1, 2], &[3]])),
        ("b", lists(&[&[4], &[5]])),
    ]);
    let mut site = Site::new();
    site.write("a.arrow", stream(&table.unwrap(), 1));
    for (column, tokens, expected_ends) in [("a", vec![1, 2, 3], [2, 3]), ("b", vec![4, 5], [1, 2])] {
        site.options.column = Some(column.into());
        assert_eq!((site.tokens(), ends(&site.open())), (tokens, Some(expected_ends.into())));
    }
    assert_eq!(site.cached().len(), 2);
}
