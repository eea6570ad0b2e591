#!/usr/bin/env bash
#SBATCH --job-name=cushake-shard
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --cpus-per-task=2
#
# One shard of a night; submit.sh gives the arguments. A requeued job resumes the same folder.
set -euo pipefail

program=$1 out=$2 shards=$3 seconds=$4
shift 4
shard=$SLURM_ARRAY_TASK_ID
most_restarts=5

# The shard's end is fixed at its first start, so that pre-emption does not delay the report.
# A late restart still gets a minute, to finish its shrinking and close its folder.
end=$out/logs/shard-$shard.end
[[ -s $end ]] || echo $(($(date +%s) + seconds)) >"$end"
left=$(($(<"$end") - $(date +%s)))
least=$((seconds < 60 ? seconds : 60))

"$program" fuzz --out "$out/shard-$shard" --shard "$shard/$shards" \
    --duration "$((left > least ? left : least))s" "$@" &
campaign=$!

# On pre-emption or `scancel`, let the campaign save its totals. Slurm decides about requeueing.
trap 'kill -TERM "$campaign" 2>/dev/null; wait "$campaign"; exit 143' TERM
status=0
wait "$campaign" || status=$?

# A kill from elsewhere, such as the kernel's when memory runs out, is worth another try.
if ((status > 128 && ${SLURM_RESTART_COUNT:-0} < most_restarts)); then
    trap - TERM
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$shard"
fi
exit "$status"
