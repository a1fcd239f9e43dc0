//! OLMo and Dolma: raw tokens named `.npy`, with their documents in an optional `.csv.gz`.

use std::io::BufRead;

use super::{Context, raw, stem, stream};
use crate::index::{Index, are_ends};
use crate::listing::Neighbours;
use crate::pool::DataFile;
use crate::spec::ShardSpec;
use crate::storage::{Location, Opened};
use crate::{Error, Format, Result, cache};

/// A smaller list is parsed again each time.
const CACHED_FROM: u64 = 256 << 10;
/// How much of a record is kept: its two offsets, quoted or not.
const KEPT: usize = 48;

pub(super) fn describe(
    file: &Opened,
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
    let index = Index::parsed(DataFile::of(&super::open(&list)?.0), move |list| {
        if list.size() < CACHED_FROM {
            return ends(list, count).map(Into::into);
        }
        let key = cache::key(list.content_key(), count);
        store.checked_words("dolma", key, |ends| are_ends(ends, count), || ends(list, count))
    });
    Ok(ShardSpec { index: Some(index), ..shard })
}

fn ends(list: &Opened, count: u64) -> Result<Vec<u64>> {
    let mut ends = Vec::new();
    let mut finish = |record: &mut Vec<u8>| {
        let text = String::from_utf8_lossy(record);
        let mut offsets = text.split(',').map(|field| field.trim().parse::<u64>().ok());
        let previous = ends.last().copied().unwrap_or(0);
        match (offsets.next().flatten(), offsets.next().flatten()) {
            (Some(start), Some(end)) if start == previous && end >= start => ends.push(end),
            _ if text.trim().is_empty() => {}
            _ => {
                let problem = format!(
                    "record {} should begin `{previous},END`, but begins {:?}",
                    ends.len() + 1,
                    text.trim()
                );
                return Err(Error::damaged(list, problem));
            }
        }
        record.clear();
        Ok(())
    };
    let (mut input, mut record, mut in_quotes) = (stream::text(list, None)?, Vec::new(), false);
    loop {
        let chunk = input.fill_buf().map_err(|cause| stream::failure(list, cause))?;
        for &byte in chunk {
            match byte {
                b'"' => in_quotes = !in_quotes,
                b'\n' if !in_quotes => finish(&mut record)?,
                _ if record.len() < KEPT => record.push(byte),
                _ => {}
            }
        }
        match chunk.len() {
            0 => break finish(&mut record)?,
            len => input.consume(len),
        }
    }
    let last = ends.last().copied().unwrap_or(0);
    if last != count {
        let problem = format!(
            "its documents end at token {last}, but its shard has {count}; check dtype, or copy both files again"
        );
        return Err(Error::unusable(list, problem));
    }
    Ok(ends)
}
