//! datatrove: raw tokens in `.ds`, with `.index`, `.metadata` and `.loss` files beside them.

use super::{Context, raw, read_integer};
use crate::column::Column;
use crate::shard::{DocumentIndex, Mask, MaskKind, ShardSpec};
use crate::storage::{DataFile, Location, Neighbours, OpenFile};
use crate::types::{Dtype, Error, Format, Result};

const MAX_METADATA: u64 = 64 << 10;

pub(super) fn describe(
    file: &OpenFile,
    location: &Location,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<ShardSpec> {
    let beside = |end| {
        let found = neighbours.find(location.folder(), &format!("{}.{end}", location.name()))?;
        found.map(|found| super::open(&found).map(|(file, _)| file)).transpose()
    };
    let Some(index) = beside("index")? else {
        let problem = "has no .index file beside it; copy that too, or read the tokens alone with format = \"raw\" and dtype";
        return Err(Error::unusable(file, problem));
    };
    if index.size() % 8 != 0 {
        return Err(Error::damaged(
            &index,
            format!("its {} bytes are not a whole number of document ends", index.size()),
        ));
    }
    let count = index.size().checked_sub(8).map_or(Ok(0), |last| read_integer::<8>(&index, last))?;
    let (stated_width, stated_count) =
        beside("metadata")?.map_or(Ok((None, None)), |metadata| read_metadata(&metadata))?;
    if let Some(stated) = stated_count.filter(|&stated| stated != count) {
        return Err(Error::damaged(
            &index,
            format!("ends at token {count}, but the .metadata file declares {stated}"),
        ));
    }
    let width = stated_width.or(file.size().checked_div(count)).unwrap_or(2);
    let dtype = Dtype::of(width, false)
        .filter(|_| matches!(width, 2 | 4) && count.checked_mul(width) == Some(file.size()));
    let Some(dtype) = dtype else {
        return Err(Error::damaged(
            file,
            format!("its index declares {count} tokens, but it has {} bytes", file.size()),
        ));
    };
    if count > 0 {
        context.check_dtype(file, dtype)?;
    }
    if stated_width.is_none() && raw::check_plausible(file, &raw::sample(file)?, dtype, Format::Raw).is_err()
    {
        return Err(Error::damaged(
            file,
            format!("its index declares {count} tokens, which its {} bytes do not look like", file.size()),
        ));
    }
    let loss = if context.options.mask.is_empty() { beside("loss")? } else { None };
    if let Some(loss) = loss.as_ref().filter(|loss| loss.size() != count) {
        return Err(Error::damaged(loss, format!("has {} flags for {count} tokens", loss.size())));
    }
    Ok(ShardSpec {
        index: Some(DocumentIndex::stored(
            Column::flat(DataFile::of(&index), 0, Dtype::U64),
            index.size() / 8,
        )),
        mask: loss.map(|loss| Mask::boxed(Column::flat(DataFile::of(&loss), 0, Dtype::U8), MaskKind::Flags)),
        ..ShardSpec::flat(Format::Datatrove, file, 0, dtype, count)?
    })
}

/// The tokens' width, which early versions do not record, and their count.
fn read_metadata(file: &OpenFile) -> Result<(Option<u64>, Option<u64>)> {
    let bytes = file.head(MAX_METADATA)?;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.lines().map(str::trim);
    let width = lines.next().and_then(|line| line.rsplit_once('|')?.1.parse().ok());
    let count = lines.next().and_then(|line| line.parse().ok());
    count
        .map(|count| (width, Some(count)))
        .ok_or_else(|| Error::damaged(file, "its second line is not a token count"))
}
