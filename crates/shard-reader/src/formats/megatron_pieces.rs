//! A Megatron `.bin` that was cut into pieces to be published, as Pythia's training data was.
//!
//! `document-00000-of-00020.bin` and its successors share one `document.idx`. The cuts fall anywhere, so rows run
//! on from one piece into the next.

use super::megatron::Index;
use super::{Candidate, Context, DatasetInfo, Opener, is_megatron_index, open};
use crate::shard::ShardSpec;
use crate::storage::Location;
use crate::types::{Error, Format, Result};

/// `document` for `document-00003-of-00020.bin`.
pub(crate) fn piece_prefix(name: &str) -> Option<&str> {
    let (front, last) = name.strip_suffix(".bin")?.rsplit_once("-of-")?;
    let (prefix, number) = front.rsplit_once('-')?;
    (number.parse::<u32>().is_ok() && last.parse::<u32>().is_ok()).then_some(prefix)
}

/// Has the pieces among `shards` read with the type that their index states, and says what rows they hold.
pub(crate) fn group_pieces(shards: &mut [Candidate], context: &Context<'_>) -> Result<Option<DatasetInfo>> {
    let index_of = |shard: &Candidate| -> Result<Option<Location>> {
        let (name, folder) = (shard.location.name(), shard.location.folder());
        let (Opener::Detect(neighbours), Some(prefix)) = (&shard.opener, piece_prefix(&name)) else {
            return Ok(None);
        };
        let has_own_index = neighbours.find(folder, &name.replace(".bin", ".idx"))?.is_some();
        Ok(neighbours.find(folder, &format!("{prefix}.idx"))?.filter(|_| !has_own_index))
    };
    if context.options.format.is_some_and(|format| format != Format::Megatron) {
        return Ok(None);
    }
    let indexes = shards.iter().map(index_of).collect::<Result<Vec<_>>>()?;
    let Some(location) = indexes.iter().flatten().next().filter(|index| is_megatron_index(index)) else {
        return Ok(None);
    };
    let Index { dtype, data_bytes, row_len, .. } = Index::open(location)?;
    let mut bytes = 0;
    for (shard, _) in shards.iter_mut().zip(&indexes).filter(|(_, index)| index.as_ref() == Some(location)) {
        bytes += shard.location.open().map_or(0, |file| file.size());
        shard.opener = Opener::Listed(Box::new(move |location, context| {
            let (file, _) = open(location)?;
            context.check_dtype(&file, dtype)?;
            if file.size() % dtype.width() != 0 {
                return Err(Error::damaged(
                    &file,
                    format!("its {} bytes are not a whole number of {dtype} tokens", file.size()),
                ));
            }
            ShardSpec::flat(Format::Megatron, &file, 0, dtype, file.size() / dtype.width())
        }));
    }
    if bytes != data_bytes {
        let message = format!(
            "{location}: describes {data_bytes} bytes, but the pieces being read have {bytes}, so they are read as plain \
             tokens, without its rows; read all the pieces, or set format = \"raw\" and dtype if that is meant"
        );
        context.warn("incomplete-pieces", message);
        return Ok(None);
    }
    let rows_across_shards = row_len.map(|row_len| (row_len, data_bytes / dtype.width()));
    Ok(Some(DatasetInfo { rows_across_shards, ..DatasetInfo::default() }))
}
