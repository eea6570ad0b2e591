#!/usr/bin/env bash
# Submits one night to Slurm: an array of shards, and a merge that waits for all of them.
#
#     submit.sh OUT SHARDS SECONDS [FLAG OF `cushake fuzz`]...
#
# OUT must be on a file system that the nodes share, and that supports flock. The result is
# OUT/merged, and the merge job's exit status is the night's. It prints the two jobs' ids.
#
# CUSHAKE         the program, if not `cushake` on the search path
# SHARD_OPTIONS   sbatch options for the shards; `--gres=gpu:1` by default
# MERGE_OPTIONS   sbatch options for the merge, which needs no GPU
set -euo pipefail

if (($# < 3)) || [[ ! $2 =~ ^[1-9][0-9]*$ || ! $3 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 OUT SHARDS SECONDS [FLAG OF cushake fuzz]..." >&2
    exit 2
fi
if ! program=$(command -v "${CUSHAKE:-cushake}"); then
    echo "$0: cannot find ${CUSHAKE:-cushake}; put it on the search path, or set CUSHAKE" >&2
    exit 2
fi
here=$(dirname "$(realpath "$0")") program=$(realpath "$program")
out=$(realpath -m "$1") shards=$2 seconds=$3
shift 3
read -ra shard_options <<<"${SHARD_OPTIONS---gres=gpu:1}"
read -ra merge_options <<<"${MERGE_OPTIONS-}"

mkdir -p "$out/logs"
# A night that is submitted again gets its whole time again.
rm -f "$out"/logs/shard-*.end
logs=${out//%/%%}/logs

# A quarter of an hour beyond the campaign covers a hang that is being timed out at its end.
array=$(sbatch --parsable --array="0-$((shards - 1))" --time=$((seconds / 60 + 15)) \
    --output="$logs/shard-%a.log" "${shard_options[@]}" \
    "$here/shard.sbatch" "$program" "$out" "$shards" "$seconds" "$@")
# With `afterok`, a shard that found something would keep the merge from ever running.
merge=$(sbatch --parsable --dependency="afterany:${array%%;*}" \
    --output="$logs/merge.log" "${merge_options[@]}" \
    "$here/merge.sbatch" "$program" "$out" "$shards")
echo "${array%%;*} ${merge%%;*}"
