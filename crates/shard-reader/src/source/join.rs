//! Joins described shards into a source, having checked that they belong together.

use std::collections::HashMap;

use super::mapped::MappedArrays;
use super::{ShardInfo, Source};
use crate::column::OffsetTable;
use crate::formats::DatasetInfo;
use crate::shard::{DefaultMasks, ShardSpec};
use crate::storage::Store;
use crate::types::{Dtype, Error, Format, Result, extension_of};

/// Far past any corpus, and small enough that offsets in bytes cannot overflow.
const MAX_TOKENS: u64 = 1 << 60;

impl Source {
    pub(super) fn join(
        mut shards: Vec<ShardInfo>,
        specs: Vec<ShardSpec>,
        dataset: DatasetInfo,
        store: &Store,
    ) -> Result<Self> {
        let mut count = 0u64;
        for shard in &mut shards {
            shard.start = count;
            count = count.saturating_add(shard.count);
            if count > MAX_TOKENS {
                return Err(Error::unusable(
                    shard,
                    format!("takes the source past the limit of {MAX_TOKENS} tokens"),
                ));
            }
        }
        check_alike(&shards, &specs)?;
        let present = || shards.iter().zip(&specs).filter(|(_, spec)| !spec.is_hole());
        let filled = || present().filter(|(_, spec)| spec.count > 0);
        let first = filled().next().or(present().next());
        if let Some((first_info, first)) = first
            && let Some((info, other)) = filled().find(|(_, spec)| spec.row_len != first.row_len)
        {
            let rows =
                |spec: &ShardSpec| spec.row_len.map_or("no rows".into(), |len| format!("rows of {len}"));
            let problem = format!(
                "holds {}, but {first_info} holds {}; make them separate sources",
                rows(other),
                rows(first)
            );
            return Err(Error::unusable(info, problem));
        }
        let row_len = match dataset.rows_across_shards {
            None => first.and_then(|(_, spec)| spec.row_len),
            Some((row_len, tokens)) if tokens == count => Some(row_len),
            Some(_) => {
                let problem = "has pieces of a Megatron file, whose rows line up only if all of them and nothing else \
                               is read; make other data a separate source, and exclude no piece";
                return Err(Error::setting("path", problem));
            }
        };
        let dtypes = filled().chain(first).map(|(_, spec)| spec.dtype);
        Ok(Self {
            shard_table: OffsetTable::new(OffsetTable::table(
                shards.iter().map(|shard| shard.count).zip(0..),
            )),
            mapped: MappedArrays::new(&specs),
            files: store.open_files.register(filled().map(|(_, spec)| spec.file_count()).sum()),
            store: store.clone(),
            count,
            range: 0..count,
            range_setting: Default::default(),
            format: first.map_or(Format::Raw, |(_, spec)| spec.format),
            dtype: dtypes.max_by_key(|dtype| dtype.size()).unwrap_or(Dtype::U16),
            row_len,
            info: dataset,
            is_indexed: first.is_some() && filled().chain(first).all(|(_, spec)| spec.index.is_some()),
            has_mask: filled().any(|(_, spec)| spec.mask.is_some()),
            specs,
            shards,
        })
    }
}

/// Refuses a file that lacks what the others of its folder or glob have: a header, or a mask.
fn check_alike(shards: &[ShardInfo], specs: &[ShardSpec]) -> Result<()> {
    let files = || shards.iter().zip(specs).filter(|(info, spec)| info.location.is_some() && !spec.is_hole());
    let is_bare = |spec: &ShardSpec| matches!(spec.format, Format::Raw | Format::Dolma);
    let kind = |info: &ShardInfo| (info.input, extension_of(&info.name));
    let headed = files().filter(|(_, spec)| matches!(spec.format, Format::Npy | Format::Llmc));
    let headed: HashMap<_, _> = headed.map(|(info, _)| (kind(info), info)).collect();
    // A file with no `attention_mask` is like one with no padding.
    let has_mask = |spec: &ShardSpec| match spec.default_masks {
        defaults if defaults.is_empty() => spec.mask.is_some(),
        defaults => defaults != DefaultMasks::ATTENTION,
    };
    let masked: HashMap<_, _> =
        files().filter(|(_, spec)| has_mask(spec)).map(|(info, _)| (info.input, info)).collect();
    for (info, spec) in files() {
        if is_bare(spec)
            && let Some(other) = headed.get(&kind(info))
        {
            return Err(Error::damaged(info, format!("has no header, unlike {}", other.name)));
        } else if let (false, 1.., Some(other)) = (has_mask(spec), spec.count, masked.get(&info.input))
            && spec.format != Format::Tokenfeed
        {
            let problem =
                format!("has no mask, unlike {}; copy its mask too, or set mask = \"none\"", other.name);
            return Err(Error::unusable(info, problem));
        }
    }
    Ok(())
}
