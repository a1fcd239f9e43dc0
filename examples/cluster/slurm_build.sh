#!/bin/bash
# Builds one dataset on Slurm: an array task for each part, then a job that joins them.
#
#   ./slurm_build.sh 64 '/data/*.jsonl.zst' --out /data/tokens --tokenizer /data/tokenizer.json
#
# What follows the number of parts goes to `tokenfeed build`. Set SBATCH_PARTITION, SBATCH_ACCOUNT or
# SBATCH_TIMELIMIT as your site needs. If a part fails or runs out of time, the join names it and
# publishes nothing. Submit the same command again: finished parts return at once, and the others go
# on from their last whole shard.
set -euo pipefail
parts=${1:?usage: slurm_build.sh PARTS INPUT... --out DIR [OPTION...]}
shift
cpus=${CPUS_PER_PART:-8}

array=$(sbatch --parsable --job-name=tokenfeed-part --array="1-$parts" --cpus-per-task="$cpus" \
    --mem=4G --requeue /dev/stdin "$parts" "$@" <<'JOB'
#!/bin/bash
exec tokenfeed build "${@:2}" --part "$SLURM_ARRAY_TASK_ID/$1" --threads "$SLURM_CPUS_PER_TASK"
JOB
)

# `afterany`, so that a failed part gives a failed join with a message, not a job that waits for ever.
sbatch --job-name=tokenfeed-join --dependency="afterany:${array%%;*}" --mem=2G /dev/stdin "$@" <<'JOB'
#!/bin/bash
exec tokenfeed build "$@" --join
JOB
