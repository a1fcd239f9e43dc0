//! OLMo and Dolma: raw tokens named `.npy`, with their documents in an optional `.csv.gz`.

use std::io::BufRead;

use csv_core::ReadFieldResult;

use super::{Context, raw, stream};
use crate::shard::{DocumentIndex, ShardSpec, are_document_ends};
use crate::storage::{CacheKind, DataFile, Location, Neighbours, OpenFile};
use crate::types::{Error, Format, Result, stem};

/// The ends of a list of this size or more are kept in the cache. A smaller one is parsed each time.
const CACHED_FROM: u64 = 256 << 10;
/// How much of a record is kept: enough for its two offsets.
const KEPT: usize = 48;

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
    Ok(ShardSpec { index: Some(index), ..shard })
}

/// Parses the list, in which each record begins with the start and the end of a document, in tokens.
fn ends(list: &OpenFile, count: u64) -> Result<Vec<u64>> {
    let mut ends = Vec::new();
    for_each_record(stream::text(list, None)?, list, |record| {
        let mut offsets = record.split(',').map(|field| field.trim().parse::<u64>().ok());
        let previous = ends.last().copied().unwrap_or(0);
        match (offsets.next().flatten(), offsets.next().flatten()) {
            // Empty documents are rare, and must not let a small compressed list fill the memory.
            (Some(start), Some(end))
                if start == previous && end >= start && ends.len() as u64 <= count + (1 << 20) =>
            {
                ends.push(end)
            }
            _ if record.is_empty() => {}
            _ => {
                let number = ends.len() + 1;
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

/// Calls `f` with the first [`KEPT`] bytes of each CSV record, without its quotes.
fn for_each_record(
    mut input: impl BufRead,
    list: &OpenFile,
    mut f: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let (mut parser, mut field, mut record) = (csv_core::Reader::new(), [0; 1024], Vec::new());
    loop {
        let available = input.fill_buf().map_err(|cause| stream::failure(list, cause))?;
        let (result, read, written) = parser.read_field(available, &mut field);
        input.consume(read);
        record.extend(&field[..written]);
        record.truncate(KEPT);
        match result {
            ReadFieldResult::Field { record_end: false } => record.push(b','),
            ReadFieldResult::Field { record_end: true } => {
                f(String::from_utf8_lossy(&record).trim())?;
                record.clear();
            }
            ReadFieldResult::End => return Ok(()),
            ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
        }
    }
}
