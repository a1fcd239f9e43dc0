use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, DictionaryArray, Int32Array, LargeStringArray, RecordBatch, StringArray, StringViewArray,
};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use parquet::arrow::ArrowWriter;

use crate::common::{assert_names, options, texts_of};

/// Two batches of `text` as Parquet, an Arrow stream and an Arrow file.
fn files(text: ArrayRef) -> [Vec<u8>; 3] {
    let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(0..text.len() as i32));
    let batch = RecordBatch::try_from_iter([("id", ids), ("text", text)]).unwrap();
    let mut parquet = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    let mut file = FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    for _ in 0..2 {
        parquet.write(&batch).and_then(|()| parquet.flush()).unwrap();
        stream.write(&batch).and_then(|()| file.write(&batch)).unwrap();
    }
    [parquet.into_inner().unwrap(), stream.into_inner().unwrap(), file.into_inner().unwrap()]
}

#[test]
fn text_is_read_from_every_kind_of_string_column_and_null_is_a_bad_row() {
    let texts = [Some("one"), None, Some("a text of over twelve bytes")];
    let columns: [ArrayRef; 4] = [
        Arc::new(StringArray::from_iter(texts)),
        Arc::new(LargeStringArray::from_iter(texts)),
        Arc::new(StringViewArray::from_iter(texts)),
        Arc::new(DictionaryArray::<Int32Type>::from_iter(texts)),
    ];
    for file in columns.into_iter().flat_map(files) {
        assert_names(texts_of("data", &file, &options(|_| ())), &["data: row 2", "null"]);
        let read = texts_of("data", &file, &options(|options| options.skip_bad = true)).unwrap();
        assert_eq!(read, [texts, texts].concat().into_iter().flatten().collect::<Vec<_>>());
    }
}

#[test]
fn a_wrong_column_or_a_cut_file_is_refused() {
    for file in files(Arc::new(StringArray::from(vec!["a"]))) {
        for column in ["body", "id"] {
            assert_names(
                texts_of("data", &file, &options(|o| o.column = Some(column.into()))),
                &[column, "\"text\""],
            );
        }
        for length in (8..file.len()).step_by(8) {
            assert_names(texts_of("data", &file[..length], &options(|_| ())), &["data"]);
        }
    }
}
