//! Writes a column as Arrow and Parquet, with those projects' own libraries.

use std::fs;
use std::path::Path;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

fn table(name: &str, column: &ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter([(name, column.clone())]).unwrap()
}

/// One record batch or row group for each row, so that a reader has to join them.
fn rows(table: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    (0..table.num_rows()).map(|row| table.slice(row, 1))
}

fn arrow_stream(table: &RecordBatch, codec: Option<CompressionType>) -> Vec<u8> {
    let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &table.schema(), options).unwrap();
    rows(table).for_each(|row| writer.write(&row).unwrap());
    writer.into_inner().unwrap()
}

fn arrow_file(table: &RecordBatch, codec: Option<CompressionType>) -> Vec<u8> {
    let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
    let mut writer = FileWriter::try_new_with_options(Vec::new(), &table.schema(), options).unwrap();
    rows(table).for_each(|row| writer.write(&row).unwrap());
    writer.into_inner().unwrap()
}

fn parquet(table: &RecordBatch, codec: Compression) -> Vec<u8> {
    let properties = WriterProperties::builder().set_compression(codec).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), table.schema(), Some(properties)).unwrap();
    rows(table).for_each(|row| writer.write(&row).and_then(|()| writer.flush()).unwrap());
    writer.into_inner().unwrap()
}

/// How many combinations of container and codec there are.
pub const ENCODINGS: usize = 13;

/// The table in one of them: the format's name, the codec's, and the file.
pub fn encode(table: &RecordBatch, encoding: usize) -> (&'static str, String, Vec<u8>) {
    let arrow_codec = [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)][encoding % 3];
    let parquet_codecs: [_; ENCODINGS - 6] = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::ZSTD(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
    ];
    match encoding {
        0..3 => ("arrow", format!("stream, {arrow_codec:?}"), arrow_stream(table, arrow_codec)),
        3..6 => ("arrow", format!("file, {arrow_codec:?}"), arrow_file(table, arrow_codec)),
        _ => {
            let codec = parquet_codecs[encoding - 6];
            ("parquet", format!("{codec:?}"), parquet(table, codec))
        }
    }
}

pub fn every_encoding(name: &str, column: &ArrayRef) -> Vec<(&'static str, String, Vec<u8>)> {
    (0..ENCODINGS).map(|encoding| encode(&table(name, column), encoding)).collect()
}

/// A folder as Hugging Face's `save_to_disk` leaves it.
///
/// Its `state.json` lists the two data files against their alphabetical order, and does not list the cache file.
/// So only a reader that follows the list gets the column.
pub fn save_to_disk(folder: &Path, name: &str, column: &ArrayRef) {
    let table = table(name, column);
    let (first, rest) = (table.slice(0, 1), table.slice(1, table.num_rows() - 1));
    for (file, part) in [("data-1.arrow", &first), ("data-0.arrow", &rest), ("cache-5f3a.arrow", &table)] {
        fs::write(folder.join(file), arrow_stream(part, None)).unwrap();
    }
    let state =
        r#"{"_data_files": [{"filename": "data-1.arrow"}, {"filename": "data-0.arrow"}], "_split": null}"#;
    fs::write(folder.join("state.json"), state).unwrap();
    fs::write(folder.join("dataset_info.json"), "{\n  \"features\": {}\n}").unwrap();
}
