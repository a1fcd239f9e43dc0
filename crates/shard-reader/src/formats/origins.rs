//! Reads the origins of a shard's documents.

use super::dolma;
use crate::manifest::OriginBlock;
use crate::shard::OriginFile;
use crate::storage::OpenFile;
use crate::types::{Error, Origin, Result};

/// The origins of some documents in a row, among them the shard's document number `wanted`, and the number of the first.
pub(crate) fn origins_around(file: &OriginFile, wanted: u64) -> Result<(u64, Vec<Origin>)> {
    match file {
        OriginFile::Dolma(list) => Ok((0, dolma::origins(&list.open()?)?)),
        OriginFile::Built(location, documents) => {
            let per_block = OriginBlock::DOCUMENTS as u64;
            let first = wanted - wanted % per_block;
            let file = location.open()?;
            let block = read_block(&file, wanted / per_block, documents.div_ceil(per_block))?;
            let count = documents.saturating_sub(first).min(per_block) as usize;
            let origins = block.and_then(|block| unpack(block, count));
            let problem = || format!("does not hold the origin of document {wanted} of its shard");
            Ok((first, origins.ok_or_else(|| Error::damaged(&file, problem()))?))
        }
    }
}

/// Block `number` of `count`, or `None` if the file is damaged.
fn read_block(file: &OpenFile, number: u64, count: u64) -> Result<Option<OriginBlock>> {
    let Some(table) = file.size().checked_sub(count.saturating_mul(8)).filter(|_| number < count) else {
        return Ok(None);
    };
    let end_of = |block: u64| {
        let mut end = [0; 8];
        file.read_at(table + block * 8, &mut end).map(|()| u64::from_le_bytes(end))
    };
    let (start, end) = (number.checked_sub(1).map_or(Ok(0), end_of)?, end_of(number)?);
    if start > end || end > table {
        return Ok(None);
    }
    Ok(serde_json::from_slice(&file.bytes_at(start, end - start)?).ok())
}

fn unpack(OriginBlock { files, records, fields }: OriginBlock, count: usize) -> Option<Vec<Origin>> {
    let files = files.into_iter().flat_map(|(file, run)| std::iter::repeat_n(file, run));
    let mut fields = fields.into_iter().map(|fields| fields.map(|json| json.get().to_owned()));
    let origins: Vec<_> = files
        .zip(records)
        .map(|(file, record)| Origin { file, record, fields: fields.next().flatten() })
        .collect();
    (origins.len() == count).then_some(origins)
}
