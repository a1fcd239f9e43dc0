use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, DictionaryArray, Int32Array, LargeStringArray, ListArray, RecordBatch, StringArray,
    StringViewArray, StructArray,
};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use parquet::arrow::ArrowWriter;

use crate::common::{Place, assert_names, options, texts_of};

/// Two batches of `text` as Parquet, an Arrow stream and an Arrow file.
fn files(text: ArrayRef) -> [Vec<u8>; 3] {
    let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(0..text.len() as i32));
    encodings(&RecordBatch::try_from_iter([("id", ids), ("text", text)]).unwrap())
}

pub fn encodings(batch: &RecordBatch) -> [Vec<u8>; 3] {
    let mut parquet = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    let mut file = FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    for _ in 0..2 {
        parquet.write(batch).and_then(|()| parquet.flush()).unwrap();
        stream.write(batch).and_then(|()| file.write(batch)).unwrap();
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

#[test]
fn text_inside_a_struct_is_read_by_its_dotted_name() {
    let body: ArrayRef = Arc::new(StringArray::from(vec!["alpha"]));
    let doc: ArrayRef =
        Arc::new(StructArray::try_from(vec![("title", body.clone()), ("body", body)]).unwrap());
    for file in encodings(&RecordBatch::try_from_iter([("doc", doc)]).unwrap()) {
        assert_eq!(
            texts_of("data", &file, &options(|o| o.column = Some("doc.body".into()))).unwrap(),
            ["alpha"; 2]
        );
    }
}

#[test]
fn numbers_beside_text_are_taken_for_ids_with_a_warning_unless_their_name_says_so() {
    let body: ArrayRef = Arc::new(StringArray::from(vec!["alpha"]));
    let numbers: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(3)])]));
    for (name, kinds) in [("tags", &["column-guessed"][..]), ("token_ids", &[])] {
        for file in
            encodings(&RecordBatch::try_from_iter([("body", body.clone()), (name, numbers.clone())]).unwrap())
        {
            let place = Place::new();
            place.write("data", file);
            let summary = place.build("data", "out", &options(|_| ())).unwrap();
            assert_eq!(summary.warnings.iter().map(|warning| warning.kind()).collect::<Vec<_>>(), kinds);
            assert_eq!(place.read("out").tokens, [3, 3]);
        }
    }
}
