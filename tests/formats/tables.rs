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

/// The column in every container and codec: the format's name, the codec's, and the file.
pub fn every_encoding(name: &str, column: &ArrayRef) -> Vec<(&'static str, String, Vec<u8>)> {
    let (table, mut files) = (table(name, column), Vec::new());
    for codec in [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)] {
        files.push(("arrow", format!("stream, {codec:?}"), arrow_stream(&table, codec)));
        files.push(("arrow", format!("file, {codec:?}"), arrow_file(&table, codec)));
    }
    for codec in [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::ZSTD(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
    ] {
        files.push(("parquet", format!("{codec:?}"), parquet(&table, codec)));
    }
    files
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
