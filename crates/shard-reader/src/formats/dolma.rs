//! OLMo and Dolma: raw tokens named `.npy`, with their documents in an optional `.csv.gz`.

use std::io::BufRead;

use csv_core::ReadFieldResult;

use super::{Context, raw, stream};
use crate::shard::{DocumentIndex, OriginFile, ShardSpec, are_document_ends};
use crate::storage::{CacheKind, DataFile, Location, Neighbours, OpenFile};
use crate::types::{Error, Format, Origin, Result, stem};

/// The ends of a list of this size or more are kept in the cache. A smaller one is parsed each time.
const CACHED_FROM: u64 = 256 << 10;
/// The fields of a record: its start and its end in tokens, its id, its file, and its line there.
const FIELDS: usize = 5;
/// How much of each is kept.
const MAX_FIELD_BYTES: usize = 4096;

pub(super) fn describe(
    file: &OpenFile,
    location: &Location,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<ShardSpec> {
    let shard = raw::describe(file, Format::Dolma, context)?;
    let Some(list) = neighbours.find(location.folder(), &format!("{}.csv.gz", stem(&location.name())))?
    else {
        return Ok(shard);
    };
    // Parsed on first use, since most runs never ask where documents end.
    let (store, count) = (context.store.clone(), shard.count);
    let index = DocumentIndex::parsed(DataFile::of(&super::open(&list)?.0), move |list| {
        let name = (list.size() >= CACHED_FROM).then(|| list.entry_name(CacheKind::Dolma, count));
        store.cached_array(
            name.as_ref(),
            |ends| are_document_ends(ends, count),
            |out| out.write(&ends(list, count)?),
        )
    });
    Ok(ShardSpec { index: Some(index), origins: Some(Box::new(OriginFile::Dolma(list))), ..shard })
}

/// Parses the list, in which each record begins with the start and the end of a document, in tokens.
fn ends(list: &OpenFile, count: u64) -> Result<Vec<u64>> {
    let mut ends = Vec::new();
    for_each_record(stream::text(list, None)?, list, |record| {
        let mut offsets = record.iter().map(|field| number(field));
        let previous = ends.last().copied().unwrap_or(0);
        match (offsets.next().flatten(), offsets.next().flatten()) {
            // Empty documents are rare, and must not let a small compressed list fill the memory.
            (Some(start), Some(end))
                if start == previous && end >= start && ends.len() as u64 <= count + (1 << 20) =>
            {
                ends.push(end)
            }
            _ if is_blank(record) => {}
            _ => {
                let (number, record) = (ends.len() + 1, record.join(&b','));
                let record = String::from_utf8_lossy(&record[..record.len().min(48)]);
                let problem = format!("record {number} should begin `{previous},END`, but begins {record:?}");
                return Err(Error::damaged(list, problem));
            }
        }
        Ok(())
    })?;
    let last = ends.last().copied().unwrap_or(0);
    if last != count {
        let problem = format!(
            "its documents end at token {last}, but its shard has {count}; check dtype, or copy both files again"
        );
        return Err(Error::unusable(list, problem));
    }
    Ok(ends)
}

/// The origin of each document in the list, with its id as a field.
pub(super) fn origins(list: &OpenFile) -> Result<Vec<Origin>> {
    let mut origins = Vec::new();
    for_each_record(stream::text(list, None)?, list, |record| {
        let text = |index: usize| Some(String::from_utf8_lossy(record.get(index)?).into_owned());
        if !is_blank(record) {
            let fields = text(2).map(|id| serde_json::json!({ "id": id }).to_string());
            origins.push(Origin {
                file: text(3),
                record: record.get(4).and_then(|line| number(line)),
                fields,
            });
        }
        Ok(())
    })?;
    Ok(origins)
}

fn number(field: &[u8]) -> Option<u64> {
    str::from_utf8(field).ok()?.trim().parse().ok()
}

fn is_blank(record: &[Vec<u8>]) -> bool {
    matches!(record, [only] if only.trim_ascii().is_empty())
}

/// Calls `f` with the first [`FIELDS`] of each CSV record.
fn for_each_record(
    mut input: impl BufRead,
    list: &OpenFile,
    mut f: impl FnMut(&[Vec<u8>]) -> Result<()>,
) -> Result<()> {
    let (mut parser, mut buffer) = (csv_core::Reader::new(), [0; 1024]);
    let (mut record, mut finished) = (<[Vec<u8>; FIELDS]>::default(), 0);
    loop {
        let available = input.fill_buf().map_err(|cause| stream::failure(list, cause))?;
        let (result, read, written) = parser.read_field(available, &mut buffer);
        input.consume(read);
        if let Some(field) = record.get_mut(finished) {
            field.extend(&buffer[..written]);
            field.truncate(MAX_FIELD_BYTES);
        }
        match result {
            ReadFieldResult::Field { record_end: false } => finished += 1,
            ReadFieldResult::Field { record_end: true } => {
                f(&record[..FIELDS.min(finished + 1)])?;
                record.iter_mut().for_each(Vec::clear);
                finished = 0;
            }
            ReadFieldResult::End => return Ok(()),
            ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
        }
    }
}
