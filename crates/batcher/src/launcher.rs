//! Compares `rank` and `world_size` with what a launcher such as `torchrun` or `srun` has put in the environment.
//!
//! The loader never takes them from there, because under tensor or pipeline parallelism several processes make one
//! replica. It only makes sure that they were not forgotten, in which case every process would train on the same data.

use shard_reader::internal::Warnings;

use crate::error::{Error, Result};
use crate::settings::ResolvedSettings;

/// Its processes always belong to one job.
const TORCHRUN: &str = "WORLD_SIZE";

/// Each launcher's variables for the number of processes, and for this one's number.
const LAUNCHERS: [(&str, &str); 4] = [
    (TORCHRUN, "RANK"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_NTASKS", "SLURM_PROCID"),
];

pub(crate) fn check_launcher(settings: &ResolvedSettings, warnings: &Warnings) -> Result<()> {
    let number = |variable: &str| std::env::var(variable).ok()?.trim().parse::<usize>().ok();
    let launcher = LAUNCHERS.into_iter().find_map(|(size_variable, rank_variable)| {
        let (size, rank) = (number(size_variable).filter(|&size| size > 1)?, number(rank_variable));
        // Slurm sets the number of tasks for a whole allocation, even in a shell that is none of them.
        let rank = rank.or((size_variable == TORCHRUN).then_some(0))?;
        Some((size_variable, size, rank_variable, rank))
    });
    let Some((size_variable, size, rank_variable, rank)) = launcher else { return Ok(()) };

    if !settings.is_world_size_given {
        let problem = format!(
            "is unset, but the environment's {size_variable} is {size}, so every process would get the same batches; \
             set rank and world_size to the data-parallel replica and their number (world_size = 1 if that is meant)"
        );
        if size_variable == TORCHRUN {
            return Err(Error::setting("world_size", problem));
        }
        // The tasks may be independent, as in a sweep.
        warnings.give_once("world-size-unset", format!("world_size {problem}"));
        return Ok(());
    }
    // A program may have assigned 0 to the field. But if each process is a replica, that is right for only one.
    let is_rank_unset = settings.is_rank_given.map_or(size == settings.world_size, |is_given| !is_given);
    if is_rank_unset && settings.rank == 0 && rank > 0 && settings.world_size > 1 {
        let problem = format!(
            "is unset, but the environment's {rank_variable} is {rank}, so this process would get the batches of \
             rank 0; set rank to its data-parallel replica"
        );
        return Err(Error::setting("rank", problem));
    }
    Ok(())
}
