//! Refuses batches that could not fit in this machine's memory, before any is allocated.

#[cfg(target_os = "linux")]
use std::path::Path;

use crate::batch::arrays::{ValueType, format};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::settings::ResolvedSettings;
use crate::settings::limits::MAX_BATCH_IDS;

/// About what a worker needs to plan one sample. For very short ones, that is more than the sample itself.
const PLAN_BYTES_PER_SAMPLE: u64 = 256;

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
    let bytes_each =
        batch_bytes::<T>(settings) + rows * settings.samples_in_row() as u64 * PLAN_BYTES_PER_SAMPLE;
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

/// The smallest of the physical memory, the limits of the process's cgroups, and the limit of `ulimit -v`.
#[cfg(target_os = "linux")]
fn machine_memory() -> u64 {
    let info = rustix::system::sysinfo();
    let physical = info.totalram * u64::from(info.mem_unit);
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let container = cgroup_limit(Path::new("/sys/fs/cgroup"), &groups);
    let address_space = rustix::process::getrlimit(rustix::process::Resource::As).current;
    [container, address_space].into_iter().flatten().fold(physical, u64::min)
}

/// The lowest memory limit of the process's cgroup and of those around it. Slurm, for one, sets a job's limit several
/// levels above its tasks. `groups` is `/proc/self/cgroup`, with a line `ID:CONTROLLERS:PATH` for each hierarchy.
#[cfg(target_os = "linux")]
fn cgroup_limit(root: &Path, groups: &str) -> Option<u64> {
    let limit_of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let file = match controllers {
            // Version 2 has one hierarchy, which names no controller.
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let limit_of = |group: &Path| {
            std::fs::read_to_string(root.join(controllers).join(group).join(file)).ok()?.trim().parse().ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit_of).min()
    };
    groups.lines().filter_map(limit_of_line).min()
}

/// On other systems we assume the memory of a large workstation.
#[cfg(not(target_os = "linux"))]
fn machine_memory() -> u64 {
    256 << 30
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_around_the_process_s_cgroup_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("memory.max", "9000"),
            ("slurm/job/memory.max", "500"),
            ("slurm/job/step/memory.max", "700"),
            ("slurm/job/step/task/memory.max", "max"),
            ("slurm/other/memory.max", "1"),
            ("memory/job/memory.limit_in_bytes", "300"),
        ] {
            std::fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(file), format!("{limit}\n")).unwrap();
        }
        let limit = |groups| cgroup_limit(root.path(), groups);
        assert_eq!(limit("0::/slurm/job/step/task\n"), Some(500));
        // A container may see only its own cgroup, at the root.
        assert_eq!((limit("0::/\n"), limit("0::/elsewhere\n")), (Some(9000), Some(9000)));
        assert_eq!((limit("4:cpu,cpuacct:/a\n3:memory:/job/step\n"), limit("")), (Some(300), None));
    }
}
