//! Refuses settings that are meaningless or could not fit the machine, before anything is allocated.

use crate::{Error, Extra, Result, Settings};

/// Where an endless stream stops. It leaves room for the arithmetic on positions never to overflow.
pub(crate) const MAX_POSITION: u64 = 1 << 62;
pub(crate) const MAX_WORKERS: usize = 1024;
pub(crate) const MAX_PREFETCH: usize = 4096;
/// So that `cu_seqlens` and `position_ids` fit every element type.
const MAX_BATCH_IDS: u64 = i32::MAX as u64;
/// About what a worker's plans take for each row, which outweighs a very short row itself.
const PLAN_BYTES: u64 = 256;
const MAX_WORLD_SIZE: u64 = 1 << 20;
pub(crate) const MAX_PARTITIONS: u64 = 1 << 30;
pub(crate) const MAX_RUN_LENGTH: u64 = MAX_BATCH_IDS;

pub(crate) fn within(setting: &str, value: Option<u64>, least: u64, most: u64) -> Result<()> {
    match value {
        Some(value) if value < least => {
            Err(Error::setting(setting, format!("is {value}; set it to {least} or more")))
        }
        Some(value) if value > most => {
            Err(Error::setting(setting, format!("is {value}, past the limit; set it to {most} or less")))
        }
        _ => Ok(()),
    }
}

/// The checks that need no data.
pub(crate) fn check(settings: &Settings) -> Result<()> {
    let wide = |value: Option<usize>| value.map(|value| value as u64);
    for (setting, value, least, most) in [
        ("seq_len", wide(settings.seq_len), 1, MAX_BATCH_IDS),
        ("batch_size", wide(settings.batch_size), 1, MAX_BATCH_IDS),
        ("world_size", wide(settings.world_size), 1, MAX_WORLD_SIZE),
        ("workers", wide(settings.workers), 0, MAX_WORKERS as u64),
        ("prefetch", wide(settings.prefetch), 1, MAX_PREFETCH as u64),
        ("partitions", settings.partitions, 1, MAX_PARTITIONS),
        ("run_length", settings.run_length, 1, MAX_RUN_LENGTH),
        ("block_size", settings.block_size, 1, MAX_POSITION),
        ("window_blocks", settings.window_blocks, 1, MAX_POSITION),
        ("epochs", settings.epochs, 1, u64::MAX),
        ("vocab_size", settings.vocab_size, 1, u64::MAX),
        ("pad_id", Some(settings.pad_id), 0, i64::MAX as u64),
    ] {
        within(setting, value, least, most)?;
    }
    for source in settings.sources.iter().chain([&settings.defaults]) {
        within("stride", source.stride, 1, MAX_POSITION)?;
    }
    let (rank, world_size) = (settings.rank, settings.world_size());
    if rank >= world_size {
        let problem = format!(
            "is {rank}, but world_size is {world_size}; ranks count from 0, so lower rank or raise world_size"
        );
        return Err(Error::setting("rank", problem));
    }
    match settings.vocab_size {
        Some(size) if settings.pad_id >= size => Err(Error::setting(
            "pad_id",
            format!("is {}, outside vocab_size {size}; choose a smaller one", settings.pad_id),
        )),
        _ => Ok(()),
    }
}

/// Bytes in one batch's buffers, for elements of `width` bytes.
pub(crate) fn batch_bytes(settings: &Settings, seq_len: usize, width: usize) -> u64 {
    let arrays =
        [Extra::PositionIds, Extra::SegmentIds, Extra::Labels].iter().filter(|&&e| settings.wants(e)).count();
    let per_id = (2 + arrays) * width + usize::from(settings.wants(Extra::LossMask));
    // Each row also names its source.
    (settings.batch_size() as u64).saturating_mul((seq_len * per_id + 4) as u64)
}

/// Checks that `batches` batches at a time fit in memory.
pub(crate) fn check_buffers(settings: &Settings, seq_len: usize, width: usize, batches: usize) -> Result<()> {
    let rows = settings.batch_size() as u64;
    if rows * seq_len as u64 > MAX_BATCH_IDS {
        let problem = format!(
            "{rows} rows of {seq_len} ids pass the limit of {MAX_BATCH_IDS} ids in a batch; lower one of them"
        );
        return Err(Error::setting("batch_size and seq_len", problem));
    }
    let (each, memory) = (batch_bytes(settings, seq_len, width) + rows * PLAN_BYTES, machine_memory());
    if each.saturating_mul(batches as u64) <= memory {
        return Ok(());
    }
    let setting =
        if batches == 1 { "batch_size and seq_len" } else { "batch_size, seq_len, workers and prefetch" };
    let problem = format!(
        "the buffers would take {batches} × {} MiB, and this machine has {} MiB of memory; lower one of them",
        each >> 20,
        memory >> 20
    );
    Err(Error::setting(setting, problem))
}

#[cfg(target_os = "linux")]
fn machine_memory() -> u64 {
    let info = rustix::system::sysinfo();
    let container =
        std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|max| max.trim().parse().ok());
    let address_space = rustix::process::getrlimit(rustix::process::Resource::As).current;
    [container, address_space].into_iter().flatten().fold(info.totalram * u64::from(info.mem_unit), u64::min)
}

/// Where the system is not asked, the memory of a large workstation.
#[cfg(not(target_os = "linux"))]
fn machine_memory() -> u64 {
    256 << 30
}
