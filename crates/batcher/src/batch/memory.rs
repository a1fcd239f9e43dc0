//! Refuses batches that could not fit in this machine's memory, before any is allocated.

use crate::batch::arrays::{ValueType, format};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::settings::ResolvedSettings;
use crate::settings::limits::MAX_BATCH_IDS;

/// About what a worker needs to plan one row. For very short rows, that is more than the row itself.
const PLAN_BYTES_PER_ROW: u64 = 256;

/// The bytes in the buffers of one batch, which must not have more than `MAX_BATCH_IDS` ids.
pub(crate) fn batch_bytes<T: Element>(settings: &ResolvedSettings) -> u64 {
    let (batch_size, seq_len) = settings.batch_shape();
    let ids_and_targets = 2 * batch_size * seq_len * size_of::<T>();
    let sources = batch_size * size_of::<u32>();
    let extras = settings.extras.iter().map(|&extra| {
        let (value_type, shape) = format(extra);
        let value_size = match value_type {
            ValueType::Element => size_of::<T>(),
            ValueType::I32 => size_of::<i32>(),
            ValueType::U8 => size_of::<u8>(),
        };
        shape.initial_len((batch_size, seq_len)) * value_size
    });
    (ids_and_targets + sources + extras.sum::<usize>()) as u64
}

/// Checks the size of one batch, and that `batches` of them fit in memory together.
pub(crate) fn check_memory<T: Element>(settings: &ResolvedSettings, batches: usize) -> Result<()> {
    let (rows, seq_len) = (settings.batch_size as u64, settings.stream.seq_len as u64);
    if rows * seq_len > MAX_BATCH_IDS {
        let problem = format!(
            "{rows} rows of {seq_len} ids pass the limit of {MAX_BATCH_IDS} ids in a batch; lower one of them"
        );
        return Err(Error::setting("batch_size and seq_len", problem));
    }
    let bytes_each = batch_bytes::<T>(settings) + rows * PLAN_BYTES_PER_ROW;
    let memory = machine_memory();
    if bytes_each.saturating_mul(batches as u64) <= memory {
        return Ok(());
    }
    let setting =
        if batches == 1 { "batch_size and seq_len" } else { "batch_size, seq_len, workers and prefetch" };
    let problem = format!(
        "the buffers would take {batches} × {} MiB, and this machine has {} MiB of memory; lower one of them",
        bytes_each >> 20,
        memory >> 20
    );
    Err(Error::setting(setting, problem))
}

/// The smallest of the physical memory, the container's limit and the limit of `ulimit -v`.
#[cfg(target_os = "linux")]
fn machine_memory() -> u64 {
    let info = rustix::system::sysinfo();
    let physical = info.totalram * u64::from(info.mem_unit);
    let container =
        std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|max| max.trim().parse().ok());
    let address_space = rustix::process::getrlimit(rustix::process::Resource::As).current;
    [container, address_space].into_iter().flatten().fold(physical, u64::min)
}

/// On other systems we assume the memory of a large workstation.
#[cfg(not(target_os = "linux"))]
fn machine_memory() -> u64 {
    256 << 30
}
