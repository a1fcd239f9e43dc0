//! Writes documents as Parquet, with that project's own library.

use std::path::Path;

use arrow_array::RecordBatch;

use super::arrow_files::batch;
use super::files::each;

pub fn parquet_bytes(table: &RecordBatch) -> Vec<u8> {
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), table.schema(), None).unwrap();
    writer.write(table).unwrap();
    writer.into_inner().unwrap()
}

pub fn parquet(folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.parquet", shards, |documents| parquet_bytes(&batch(documents)));
}
