//! Writes documents as Arrow, with that project's own library.

use std::path::Path;
use std::sync::Arc;

use arrow_array::types::UInt16Type;
use arrow_array::{ArrayRef, ListArray, RecordBatch, StringArray};

use super::files::each;

pub fn batch(documents: &[Vec<u16>]) -> RecordBatch {
    let ids = documents.iter().map(|document| Some(document.iter().copied().map(Some)));
    let ids: ArrayRef = Arc::new(ListArray::from_iter_primitive::<UInt16Type, _, _>(ids));
    RecordBatch::try_from_iter([
        ("source", Arc::new(StringArray::from(vec!["web"; documents.len()])) as _),
        ("input_ids", ids),
    ])
    .unwrap()
}

/// An Arrow stream that holds `table` in batches of `rows`.
pub fn stream(table: &RecordBatch, rows: usize) -> Vec<u8> {
    let mut writer = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &table.schema()).unwrap();
    for start in (0..table.num_rows()).step_by(rows) {
        writer.write(&table.slice(start, rows.min(table.num_rows() - start))).unwrap();
    }
    writer.into_inner().unwrap()
}

pub fn arrow_in(rows: usize, folder: &Path, shards: &[Vec<Vec<u16>>]) {
    each(folder, "s#.arrow", shards, |documents| stream(&batch(documents), rows));
}
