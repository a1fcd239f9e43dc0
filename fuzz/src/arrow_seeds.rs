//! Small, sound Arrow streams and files, written with that project's own library.

use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, ListBuilder};
use arrow_array::types::{Float32Type, Int8Type, Int32Type, Int64Type, UInt16Type};
use arrow_array::{
    ArrayRef, DictionaryArray, FixedSizeListArray, LargeListArray, ListArray, NullArray, RecordBatch,
    StringArray, StringViewArray, StructArray,
};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};

use crate::shard_seeds::{documents, named};
use crate::shards::Seed;

fn lists<T: From<u16>>() -> impl Iterator<Item = Option<Vec<Option<T>>>> {
    documents(3).into_iter().map(|ids| Some(ids.into_iter().map(|id| Some(id.into())).collect()))
}

fn ids() -> (&'static str, ArrayRef) {
    ("input_ids", Arc::new(ListArray::from_iter_primitive::<UInt16Type, _, _>(lists())))
}

/// The table twice, in two batches.
fn encode(columns: &[(&str, ArrayRef)], is_file: bool, codec: Option<CompressionType>) -> Vec<u8> {
    let table = RecordBatch::try_from_iter(columns.iter().cloned()).unwrap();
    let options = IpcWriteOptions::try_new(8, false, arrow_ipc::MetadataVersion::V5).unwrap();
    let options = options.try_with_compression(codec).unwrap();
    if is_file {
        let mut writer = FileWriter::try_new_with_options(Vec::new(), &table.schema(), options).unwrap();
        (0..2).for_each(|_| writer.write(&table).unwrap());
        writer.into_inner().unwrap()
    } else {
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), &table.schema(), options).unwrap();
        (0..2).for_each(|_| writer.write(&table).unwrap());
        writer.into_inner().unwrap()
    }
}

/// A stream of a few tokens beside `bytes` of text.
pub fn padded(bytes: usize) -> Vec<u8> {
    let text = StringArray::from(vec!["x".repeat(bytes / 2), String::new(), String::new()]);
    encode(&[("text", Arc::new(text)), ids()], false, None)
}

pub fn all() -> Vec<Seed> {
    let labels: (_, ArrayRef) =
        ("labels", Arc::new(LargeListArray::from_iter_primitive::<Int64Type, _, _>(lists())));
    let rows =
        FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(vec![Some([Some(3), Some(4)]); 40], 2);
    let rows: [(_, ArrayRef); 1] = [("tokens", Arc::new(rows))];
    let words = ["a", "longer than twelve bytes", "a"];
    let others: [(_, ArrayRef); 4] = [
        ("view", Arc::new(StringViewArray::from_iter_values(words))),
        ("kind", Arc::new(DictionaryArray::<Int8Type>::from_iter(words))),
        (
            "meta",
            Arc::new(StructArray::try_from(vec![("none", Arc::new(NullArray::new(3)) as ArrayRef)]).unwrap()),
        ),
        ids(),
    ];
    let mut flags = ListBuilder::new(BooleanBuilder::new());
    documents(3).iter().for_each(|ids| flags.append_value(ids.iter().map(|id| Some(id % 2 == 0))));
    let flagged = encode(&[ids(), ("keep", Arc::new(flags.finish()))], false, None);

    let ones = lists::<f32>().map(|row| row.map(|row| vec![Some(1.0); row.len()]));
    let floats: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(ones));

    let split = |ids: Vec<u16>| Some([Some(1), Some(ids.len() as i32 - 1)]);
    let lengths: ArrayRef =
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(documents(3).into_iter().map(split)));

    let lz4 = Some(CompressionType::LZ4_FRAME);
    let files = [
        padded(4),
        encode(&[ids()], true, None),
        encode(&[ids(), labels.clone()], false, None),
        encode(&[ids(), labels], true, lz4),
        encode(&rows, false, None),
        encode(&rows, false, lz4),
        encode(&others, false, None),
        encode(&[ids(), ("loss_mask", floats)], false, None),
        encode(&[ids(), ("seq_lengths", lengths)], false, None),
    ];
    let mut all: Vec<Seed> = files.map(|file| named([("s.arrow", file)]).into()).into();
    let state = r#"{"_data_files": [{"filename": "s.arrow"}]}"#;
    all.push(named([("s.arrow", padded(4)), ("state.json", state.into())]).into());
    all.push(Seed {
        files: named([("s.arrow", flagged)]),
        change: |options| options.mask = vec!["keep".into()],
    });
    let nested: ArrayRef = Arc::new(StructArray::try_from(vec![others[0].clone(), ids()]).unwrap());
    all.push(Seed {
        files: named([("s.arrow", encode(&[("doc", nested)], false, None))]),
        change: |options| options.column = Some("doc.input_ids".into()),
    });
    all
}
