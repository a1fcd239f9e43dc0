//! Gives the rows of a table as JSON Lines, so that chats and kept columns are read by one code in every format.

use std::io::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float16Type, Float32Type, Float64Type};
use arrow_array::{
    Array, RecordBatch, downcast_dictionary_array, downcast_integer_array, downcast_temporal_array,
};
use arrow_schema::{DataType, Field, Fields};

use super::Reader;
use super::stream::utf8;
use super::table::{Batches, catch_panic};
use crate::error::Result;
use crate::record::{CHUNK_BYTES, Chunk, JsonColumns};

pub(super) struct JsonRows {
    batches: Batches,
    /// For each column, whether the null fields of its structs are left out. In a chat they are only there because
    /// another row has those keys.
    drops_nulls: Vec<bool>,
    columns: Arc<JsonColumns>,
    current: Option<RecordBatch>,
    next_row: usize,
    rows_read: u64,
    /// What is wrong with the row after the last chunk.
    problem: Option<String>,
}

impl JsonRows {
    pub fn new(batches: Batches, drops_nulls: Vec<bool>, columns: JsonColumns) -> Self {
        Self {
            batches,
            drops_nulls,
            columns: columns.into(),
            current: None,
            next_row: 0,
            rows_read: 0,
            problem: None,
        }
    }

    fn write_row(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<(), String> {
        for (number, (field, column)) in batch.schema_ref().fields().iter().zip(batch.columns()).enumerate() {
            out.push(if number == 0 { b'{' } else { b',' });
            let mut writer = Writer { out, drops_nulls: self.drops_nulls[number] };
            writer
                .member(field, column, self.next_row)
                .map_err(|problem| format!("in column {:?}, {problem}", field.name()))?;
        }
        out.extend(b"}\n");
        Ok(())
    }
}

impl Reader for JsonRows {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let mut bytes = Vec::new();
        while bytes.len() < CHUNK_BYTES && self.problem.is_none() {
            let Some(batch) = self.current.as_ref().filter(|batch| self.next_row < batch.num_rows()) else {
                (self.current, self.next_row) = (self.batches.next()?, 0);
                if self.current.is_some() { continue } else { break }
            };
            let start = bytes.len();
            if let Err(problem) = catch_panic(&self.batches.name, || Ok(self.write_row(batch, &mut bytes)))? {
                bytes.truncate(start);
                self.problem = Some(problem);
            }
            self.next_row += 1;
            self.rows_read += 1;
        }
        if bytes.is_empty() {
            return Ok(self.problem.take().map(Chunk::bad_line));
        }
        Ok(Some(Chunk::JsonLines { bytes, columns: Arc::clone(&self.columns) }))
    }

    fn has_ids_too(&self) -> bool {
        matches!(*self.columns, JsonColumns::Text { has_ids_too: true, .. })
    }

    fn bytes_read(&self) -> u64 {
        self.batches.bytes_read(self.rows_read)
    }
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    drops_nulls: bool,
}

impl Writer<'_> {
    fn json(&mut self, value: &(impl serde::Serialize + ?Sized)) -> Result<(), String> {
        serde_json::to_writer(&mut *self.out, value).map_err(|error| error.to_string())
    }

    fn member(&mut self, field: &Field, array: &dyn Array, row: usize) -> Result<(), String> {
        self.json(field.name())?;
        self.out.push(b':');
        self.field(field, array, row)
    }

    /// `datasets` stores a value of no fixed type as JSON text, under Arrow's extension type for that.
    fn field(&mut self, field: &Field, array: &dyn Array, row: usize) -> Result<(), String> {
        match (field.extension_type_name() == Some("arrow.json")).then(|| text_value(array, row)) {
            Some(Ok(json)) if serde_json::from_str::<serde::de::IgnoredAny>(json).is_ok() => {
                self.out.extend(json.replace(['\n', '\r'], " ").bytes());
                Ok(())
            }
            _ => self.value(array, row),
        }
    }

    /// Writes `write` of each of `numbers`, with commas between them and in `brackets`.
    fn each(
        &mut self,
        brackets: &[u8; 2],
        numbers: &mut dyn Iterator<Item = usize>,
        write: &dyn Fn(&mut Self, usize) -> Result<(), String>,
    ) -> Result<(), String> {
        self.out.push(brackets[0]);
        for (count, number) in numbers.enumerate() {
            self.out.extend((count > 0).then_some(b','));
            write(self, number)?;
        }
        self.out.push(brackets[1]);
        Ok(())
    }

    fn list(
        &mut self,
        item: &Field,
        items: &dyn Array,
        mut rows: std::ops::Range<usize>,
    ) -> Result<(), String> {
        self.each(b"[]", &mut rows, &|writer, row| writer.field(item, items, row))
    }

    fn object(&mut self, fields: &Fields, array: &dyn Array, row: usize) -> Result<(), String> {
        let (columns, drops_nulls) = (array.as_struct().columns(), self.drops_nulls);
        let mut present = (0..fields.len()).filter(|&number| !drops_nulls || !is_null(&columns[number], row));
        self.each(b"{}", &mut present, &|writer, number| {
            writer.member(&fields[number], &columns[number], row)
        })
    }

    fn value(&mut self, array: &dyn Array, row: usize) -> Result<(), String> {
        match array.data_type() {
            _ if is_null(array, row) => self.json(&()),
            DataType::Boolean => self.json(&array.as_boolean().value(row)),
            DataType::Float16 => self.json(&array.as_primitive::<Float16Type>().value(row).to_f32()),
            DataType::Float32 => self.json(&array.as_primitive::<Float32Type>().value(row)),
            DataType::Float64 => self.json(&array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => {
                self.json(&array.as_primitive::<Decimal128Type>().value_as_string(row))
            }
            DataType::Struct(fields) => self.object(fields, array, row),
            DataType::List(item) => {
                let list = array.as_list::<i32>();
                self.list(item, list.values(), list.offsets()[row] as usize..list.offsets()[row + 1] as usize)
            }
            DataType::LargeList(item) => {
                let list = array.as_list::<i64>();
                self.list(item, list.values(), list.offsets()[row] as usize..list.offsets()[row + 1] as usize)
            }
            DataType::FixedSizeList(item, len) => {
                self.list(item, &array.as_fixed_size_list().value(row), 0..*len as usize)
            }
            DataType::Map(..) => {
                let pairs = array.as_map().value(row);
                self.each(b"{}", &mut (0..pairs.len()), &|writer, pair| {
                    writer.json(text_value(pairs.column(0), pair)?)?;
                    writer.out.push(b':');
                    writer.value(pairs.column(1), pair)
                })
            }
            DataType::Dictionary(..) => {
                let key = downcast_dictionary_array!(array => array.key(row), _ => None);
                self.value(array.as_any_dictionary().values(), key.ok_or("its key is null")?)
            }
            DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => {
                let time = downcast_temporal_array!(array => array.value_as_datetime(row), _ => None);
                let time = time.ok_or("its date is out of range")?;
                self.json(&match array.data_type() {
                    DataType::Timestamp(_, zone) => {
                        format!("{time:?}{}", if zone.is_some() { "Z" } else { "" })
                    }
                    _ => time.date().to_string(),
                })
            }
            _ => downcast_integer_array!(
                array => write!(self.out, "{}", array.value(row)).map_err(|error| error.to_string()),
                _ => self.json(text_value(array, row)?),
            ),
        }
    }
}

fn is_null(array: &dyn Array, row: usize) -> bool {
    array.is_null(row) || *array.data_type() == DataType::Null
}

pub(super) fn text_value(array: &dyn Array, row: usize) -> Result<&str, String> {
    match array.data_type() {
        _ if array.is_null(row) => Err("its text is null".into()),
        DataType::Utf8 => Ok(array.as_string::<i32>().value(row)),
        DataType::LargeUtf8 => Ok(array.as_string::<i64>().value(row)),
        DataType::Utf8View => Ok(array.as_string_view().value(row)),
        DataType::Binary => utf8(array.as_binary::<i32>().value(row)),
        DataType::LargeBinary => utf8(array.as_binary::<i64>().value(row)),
        DataType::BinaryView => utf8(array.as_binary_view().value(row)),
        other => Err(format!("it holds {other}, not text")),
    }
}
