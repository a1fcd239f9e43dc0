//! The allowed range of each numeric setting. These checks need no data, and run before any is opened.

use std::ops::RangeInclusive;

use crate::error::{Error, Result};
use crate::settings::Settings;

/// The position where an endless stream stops. It is low enough that arithmetic on positions cannot overflow.
pub(crate) const MAX_POSITION: u64 = 1 << 62;
/// Lookups may go past the end of the stream, as for a worker's next step, but never past this position. A source's
/// own position has the same bound.
pub(crate) const MAX_LOOKUP: u64 = MAX_POSITION + MAX_POSITION / 2;
/// The most rows that all skips together pass over.
pub(crate) const MAX_SKIPPED_ROWS: u64 = 1 << 56;
/// The most ids in one batch, so that `cu_seqlens` and `position_ids` fit every element type.
pub(crate) const MAX_BATCH_IDS: u64 = i32::MAX as u64;

pub(crate) const WORKERS: RangeInclusive<u64> = 0..=1024;
pub(crate) const PREFETCH: RangeInclusive<u64> = 1..=4096;
pub(crate) const PARTITIONS: RangeInclusive<u64> = 1..=1 << 30;
/// For a number of rows in a batch, or of slots or documents in a row.
pub(crate) const BATCH_DIMENSION: RangeInclusive<u64> = 1..=MAX_BATCH_IDS;
/// For a number of tokens, samples or blocks.
pub(crate) const COUNT: RangeInclusive<u64> = 1..=MAX_POSITION;
const WORLD_SIZE: RangeInclusive<u64> = 1..=1 << 20;

pub(crate) fn check_range(setting: &str, value: u64, allowed: RangeInclusive<u64>) -> Result<()> {
    let problem = if value < *allowed.start() {
        format!("is {value}; set it to {} or more", allowed.start())
    } else if value > *allowed.end() {
        format!("is {value}, past the limit; set it to {} or less", allowed.end())
    } else {
        return Ok(());
    };
    Err(Error::setting(setting, problem))
}

pub(crate) fn check_rank(rank: usize, world_size: usize) -> Result<()> {
    if rank < world_size {
        return Ok(());
    }
    let problem = format!(
        "is {rank}, but world_size is {world_size}; ranks count from 0, so lower rank or raise world_size"
    );
    Err(Error::setting("rank", problem))
}

pub(crate) fn check(settings: &Settings) -> Result<()> {
    let as_u64 = |value: Option<usize>| value.map(|value| value as u64);
    let of_run = [
        ("seq_len", as_u64(settings.seq_len), BATCH_DIMENSION),
        ("batch_size", as_u64(settings.batch_size), BATCH_DIMENSION),
        ("global_batch_size", settings.global_batch_size, COUNT),
        ("world_size", as_u64(settings.world_size), WORLD_SIZE),
        ("workers", as_u64(settings.workers), WORKERS),
        ("prefetch", as_u64(settings.prefetch), PREFETCH),
        ("partitions", settings.partitions, PARTITIONS),
        ("run_length", settings.run_length, BATCH_DIMENSION),
        ("block_size", settings.block_size, COUNT),
        ("window_blocks", settings.window_blocks, COUNT),
        ("epochs", settings.epochs, 1..=u64::MAX),
        ("vocab_size", settings.vocab_size, 1..=u64::MAX),
        ("pad_id", Some(settings.pad_id), 0..=i64::MAX as u64),
    ];
    let sources = settings.sources.iter().chain([&settings.defaults]);
    let of_sources = sources.flat_map(|source| {
        [
            ("stride", source.stride, COUNT),
            ("sample_len", as_u64(source.sample_len), BATCH_DIMENSION),
            ("max_documents", as_u64(source.max_documents), BATCH_DIMENSION),
            ("document_alignment", as_u64(source.document_alignment), BATCH_DIMENSION),
        ]
    });
    for (setting, value, allowed) in of_run.into_iter().chain(of_sources) {
        if let Some(value) = value {
            check_range(setting, value, allowed)?;
        }
    }

    check_rank(settings.rank, settings.world_size())?;
    if let Some(size) = settings.vocab_size.filter(|&size| settings.pad_id >= size) {
        let problem = format!("is {}, outside vocab_size {size}; choose a smaller one", settings.pad_id);
        return Err(Error::setting("pad_id", problem));
    }
    Ok(())
}
