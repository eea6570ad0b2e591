#!/usr/bin/env bash
#SBATCH --job-name=cushake-merge
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --time=30
#
# Joins a night's shards; submit.sh gives the arguments. Running it again changes nothing.
set -euo pipefail

program=$1 out=$2 shards=$3

# Every shard is listed, so that one which never started is named as missing.
folders=()
for ((shard = 0; shard < shards; shard++)); do
    folders+=("$out/shard-$shard")
done
exec "$program" merge "${folders[@]}" --out "$out/merged" --json >"$out/merged.json"
