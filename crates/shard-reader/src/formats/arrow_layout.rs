//! Where the messages, batches and buffers of an Arrow IPC file lie.

use arrow_ipc::{
    CompressionType, Endianness, Field, MessageHeader, Precision, RecordBatch, Schema, Type, UnionMode,
};

use super::columns::{self, Holds};
use super::{integer_at, read_integer};
use crate::storage::OpenFile;
use crate::types::{Dtype, Error, Result};

/// The most metadata in one message or footer.
const MAX_METADATA: u64 = 64 << 20;
/// One read of this size holds the metadata of most batches.
const USUAL_METADATA: u64 = 1024;
/// The four bytes that begin every message.
const CONTINUATION: u64 = 0xffff_ffff;

/// A range of bytes in the file.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: u64,
    pub len: u64,
}

/// A record batch lists the nodes and buffers of all its fields one after the other. This counts those of
/// the fields before a column, to find the column's own.
#[derive(Clone, Copy, Default)]
struct Cursor {
    nodes: usize,
    buffers: usize,
    /// Fields whose count of buffers each batch states.
    views: usize,
}

impl Cursor {
    /// Moves past a field and its children. `None` for a type that is not known.
    fn pass(&mut self, field: Field<'_>) -> Option<()> {
        self.nodes += 1;
        if field.dictionary().is_some() {
            self.buffers += 2;
            return Some(());
        }
        self.buffers += match field.type_type() {
            Type::Null | Type::RunEndEncoded => 0,
            Type::Struct_ | Type::FixedSizeList => 1,
            Type::Union => 1 + usize::from(field.type_as_union()?.mode() == UnionMode::Dense),
            Type::Binary
            | Type::Utf8
            | Type::LargeBinary
            | Type::LargeUtf8
            | Type::ListView
            | Type::LargeListView => 3,
            Type::BinaryView | Type::Utf8View => {
                self.views += 1;
                2
            }
            other => other.variant_name().map(|_| 2)?,
        };
        field.children().into_iter().flatten().try_for_each(|child| self.pass(child))
    }
}

/// How the values in a column's lists are stored.
#[derive(Clone, Copy)]
pub(super) enum Items {
    Integers(Dtype),
    /// Flags, packed into bits.
    Bits,
    /// Floats of this many bytes.
    Floats(usize),
}

/// A column that holds lists of numbers or of flags.
#[derive(Clone, Copy)]
pub(super) struct List {
    before: Cursor,
    pub items: Items,
    pub offsets: Dtype,
    pub row_len: Option<u64>,
}

impl List {
    fn of(field: Field<'_>, before: Cursor) -> Option<Self> {
        let (offsets, row_len) = match field.type_type() {
            Type::List => (Dtype::I32, None),
            Type::LargeList => (Dtype::I64, None),
            Type::FixedSizeList => (
                Dtype::I32,
                Some(u64::try_from(field.type_as_fixed_size_list()?.listSize()).ok().filter(|&len| len > 0)?),
            ),
            _ => return None,
        };
        let item = field
            .children()?
            .iter()
            .next()
            .filter(|item| item.dictionary().or(field.dictionary()).is_none())?;
        let items = match (item.type_as_int(), item.type_as_floating_point().map(|float| float.precision())) {
            (Some(integer), _) => {
                Items::Integers(Dtype::of(integer.bitWidth() as u64 / 8, integer.is_signed())?)
            }
            (_, Some(Precision::SINGLE)) => Items::Floats(4),
            (_, Some(Precision::DOUBLE)) => Items::Floats(8),
            _ => item.type_as_bool().map(|_| Items::Bits)?,
        };
        Some(Self { before, items, offsets, row_len })
    }

    /// The type of its values, if they are integers and so can be read where they lie.
    pub fn dtype(self) -> Option<Dtype> {
        if let Items::Integers(dtype) = self.items { Some(dtype) } else { None }
    }
}

/// Each column's name, what it holds, its layout if it is a list that can be read, and whether it is a field of a
/// struct. Such a field is named by its path, as in `doc.ids`.
type Fields = Vec<(String, Holds, Option<List>, bool)>;

/// An Arrow IPC stream or file.
pub(super) struct Ipc<'a> {
    file: &'a OpenFile,
    batches: Batches,
}

enum Batches {
    /// A stream: messages follow each other from this byte to an end mark.
    From(u64),
    /// A file: its footer lists them.
    At(Vec<u64>),
}

fn unreadable(file: &OpenFile) -> Error {
    Error::damaged(file, "its Arrow metadata cannot be read")
}

fn fields(file: &OpenFile, schema: Option<Schema<'_>>) -> Result<Fields> {
    let schema = schema.ok_or_else(|| unreadable(file))?;
    if schema.endianness() != Endianness::Little {
        return Err(Error::unusable(file, "is big-endian Arrow; write it again on a little-endian machine"));
    }
    let mut all = Vec::new();
    describe_fields(schema.fields().into_iter().flatten(), "", Cursor::default(), &mut all)
        .ok_or_else(|| unreadable(file))?;
    Ok(all)
}

/// Adds `fields`, whose buffers start at `cursor`, and the fields of those that are structs.
fn describe_fields<'a>(
    fields: impl Iterator<Item = Field<'a>>,
    prefix: &str,
    mut cursor: Cursor,
    all: &mut Fields,
) -> Option<()> {
    for field in fields {
        let name: String = prefix.chars().chain(field.name().unwrap_or_default().chars()).take(256).collect();
        let list = List::of(field, cursor);
        let holds = match list {
            Some(List { items: Items::Floats(_), .. }) => Holds::Floats,
            _ => Holds::new(field.children().is_some_and(|items| !items.is_empty()), list.is_some()),
        };
        if field.type_type() == Type::Struct_ && field.dictionary().is_none() {
            let inside = Cursor { nodes: cursor.nodes + 1, buffers: cursor.buffers + 1, ..cursor };
            describe_fields(field.children().into_iter().flatten(), &format!("{name}."), inside, all)?;
        }
        all.push((name, holds, list, !prefix.is_empty()));
        cursor.pass(field)?;
    }
    Some(())
}

/// The metadata of the message at `at`, and where its body starts. `None` at the end mark.
fn metadata(file: &OpenFile, at: u64) -> Result<Option<(Vec<u8>, u64)>> {
    file.check_holds(at, 8)?;
    let front = file.bytes_at(at, USUAL_METADATA.min(file.size() - at))?;
    let len = integer_at::<4>(&front, 4)
        .filter(|&len| len <= MAX_METADATA && integer_at::<4>(&front, 0) == Some(CONTINUATION));
    let len = len.ok_or_else(|| unreadable(file))?;
    let bytes = front
        .get(8..8 + len as usize)
        .map_or_else(|| file.bytes_at(at + 8, len), |bytes| Ok(bytes.into()))?;
    Ok((len > 0).then_some((bytes, at + 8 + len)))
}

impl<'a> Ipc<'a> {
    pub fn open(file: &'a OpenFile, head: &[u8]) -> Result<(Self, Fields)> {
        if !head.starts_with(b"ARROW1") {
            let (bytes, next) = metadata(file, 0)?.ok_or_else(|| unreadable(file))?;
            let message = arrow_ipc::root_as_message(&bytes).map_err(|_| unreadable(file))?;
            return Ok((
                Self { file, batches: Batches::From(next) },
                fields(file, message.header_as_schema())?,
            ));
        }
        let tail = file.size().saturating_sub(10);
        let len = read_integer::<4>(file, tail)?;
        if file.bytes_at(tail + 4, 6)? != b"ARROW1" || len > MAX_METADATA.min(tail) {
            return Err(Error::damaged(file, "does not end with an Arrow footer, so it is cut short"));
        }
        let bytes = file.bytes_at(tail - len, len)?;
        let footer = arrow_ipc::root_as_footer(&bytes).map_err(|_| unreadable(file))?;
        let batches =
            footer.recordBatches().into_iter().flatten().map(|block| block.offset() as u64).collect();
        Ok((Self { file, batches: Batches::At(batches) }, fields(file, footer.schema())?))
    }

    pub fn for_each_batch(&self, mut f: impl FnMut(&Batch<'_>) -> Result<()>) -> Result<()> {
        let mut end = 0;
        match &self.batches {
            Batches::At(offsets) => offsets.iter().try_for_each(|&at| {
                // Batches that overlapped could make a small file stand for any number of tokens.
                end = self.message(at, &mut f)?.filter(|_| at >= end).ok_or_else(|| unreadable(self.file))?;
                Ok(())
            }),
            &Batches::From(start) => {
                end = start;
                while let Some(next) = self.message(end, &mut f)? {
                    end = next;
                }
                if end + 8 != self.file.size() {
                    return Err(Error::damaged(
                        self.file,
                        format!("its Arrow stream ends at byte {}, before the file does", end + 8),
                    ));
                }
                Ok(())
            }
        }
    }

    /// Calls `f` if the message at `at` is a batch, and says where the next one starts.
    fn message(&self, at: u64, f: &mut impl FnMut(&Batch<'_>) -> Result<()>) -> Result<Option<u64>> {
        let file = self.file;
        let Some((bytes, start)) = metadata(file, at)? else { return Ok(None) };
        let message = arrow_ipc::root_as_message(&bytes).map_err(|_| unreadable(file))?;
        let body = Span { start, len: message.bodyLength() as u64 };
        file.check_holds(body.start, body.len)?;
        if message.header_type() != MessageHeader::DictionaryBatch {
            let header = message
                .header_as_record_batch()
                .filter(|header| header.length() >= 0)
                .ok_or_else(|| unreadable(file))?;
            let compression = header.compression().map(|compression| compression.codec());
            f(&Batch { file, header, body, rows: header.length() as u64, compression })?;
        }
        Ok(Some(body.start + body.len))
    }
}

/// The metadata of one record batch.
pub(super) struct Batch<'a> {
    file: &'a OpenFile,
    header: RecordBatch<'a>,
    pub body: Span,
    pub rows: u64,
    pub compression: Option<CompressionType>,
}

impl Batch<'_> {
    /// A column's list offsets, which mean nothing for rows, and its values. Both lie inside the file.
    pub fn buffers(&self, list: List) -> Result<(Span, Span)> {
        let Cursor { nodes, buffers, views } = list.before;
        let find = || {
            let mut variadic = self.header.variadicBufferCounts().into_iter().flatten().take(views);
            let first = variadic
                .try_fold(buffers, |sum, count| sum.checked_add(u32::try_from(count).ok()? as usize))?;
            let buffer = |number: usize| {
                let buffer = self.header.buffers()?.iter().nth(first + number)?;
                let (offset, len) = (buffer.offset() as u64, buffer.length() as u64);
                (offset.checked_add(len)? <= self.body.len)
                    .then(|| Span { start: self.body.start + offset, len })
            };
            let mut nodes = self.header.nodes()?.iter().skip(nodes);
            let (lists, items) =
                (nodes.next().filter(|lists| lists.length() as u64 == self.rows)?, nodes.next()?);
            let has_nulls = lists.null_count() != 0 || items.null_count() != 0;
            Some((buffer(1)?, buffer(if list.row_len.is_some() { 2 } else { 3 })?, has_nulls))
        };
        match find().ok_or_else(|| unreadable(self.file))? {
            (.., true) => Err(columns::has_nulls(self.file)),
            (offsets, values, false) => Ok((offsets, values)),
        }
    }
}
