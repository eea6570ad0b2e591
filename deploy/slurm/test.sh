#!/usr/bin/env bash
# Starts a Slurm of its own on loopback, and runs a night of four shards on the simulator. One shard
# is killed with SIGKILL, and one is requeued as if pre-empted. It needs root, jq, and Debian's
# slurmctld, slurmd, slurm-client and munge. It touches no other Slurm on the machine.
#
#     test.sh PATH/TO/cushake
set -euo pipefail

here=$(dirname "$(realpath "$0")")
CUSHAKE=$(realpath "${1:?usage: $0 PATH/TO/cushake}")

# Slurm listens on the address of the host's name, so that must be a loopback one.
if [[ $(getent ahostsv4 "$(hostname)" | head -n 1) != 127.* ]]; then
    [[ $(hostname) != localhost ]] || { echo "localhost is not on loopback" >&2 && exit 1; }
    exec unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$0" "$CUSHAKE"
fi

work=$(mktemp -d)
night=$work/night
daemons=()
export CUSHAKE SLURM_CONF=$work/slurm.conf SHARD_OPTIONS=

clean_up() {
    local status=$?
    set +e
    ((status == 0)) || tail -n 20 "$work"/*.log "$night"/logs/*.log >&2
    if ((status != 0 && ${#daemons[@]} == 3)); then
        timeout 10 scancel --partition=all && sleep 3
    fi
    ((${#daemons[@]} == 0)) || kill "${daemons[@]}"
    wait
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 1' INT TERM

# wait_for WHAT COMMAND...
wait_for() {
    local what=$1 end=$((SECONDS + 180))
    shift
    until "$@" &>/dev/null; do
        ((SECONDS < end)) || { echo "timed out waiting for $what" >&2 && exit 1; }
        sleep 0.2
    done
}

# A port below the ephemeral range on which nothing listens.
free_port() {
    local port=$((20000 + RANDOM % 10000))
    while grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6 "$work/ports"; do
        port=$((port + 1))
    done
    printf ':%04X \n' "$port" >>"$work/ports"
    echo "$port"
}

start_slurm() {
    local host address
    host=$(hostname -s)
    address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }')
    chmod 755 "$work"
    mkdir "$work/state" "$work/spool"
    (umask 077 && head -c 128 /dev/urandom >"$work/munge.key")
    # A requeued job waits for `cred_expire`. The node claims enough CPUs for all four shards.
    cat >"$SLURM_CONF" <<EOF
ClusterName=cushake-test
SlurmctldHost=$host($address)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$host NodeAddr=$address CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
EOF
    munged --foreground --force --socket="$work/munge.socket" --key-file="$work/munge.key" \
        --pid-file="$work/munged.pid" --seed-file="$work/munged.seed" &>"$work/munged.log" &
    daemons+=($!)
    wait_for munged test -S "$work/munge.socket"
    slurmctld -D &>"$work/slurmctld.log" &
    daemons+=($!)
    slurmd -D &>"$work/slurmd.log" &
    daemons+=($!)
    wait_for "an idle node" is_idle
}

is_idle() { [[ $(sinfo --noheader --format=%t) == idle ]]; }
has_ended() { scontrol show job "$1" | grep -E 'JobState=(COMPLETED|FAILED)'; }
has_finding() { compgen -G "$night/shard-$1/findings/*"; }

# The supervisor of a shard: the one of its job's processes that has the folder's lock open.
supervisor() {
    local job pid
    job=$(squeue --noheader --jobs="${array}_$1" --format=%A)
    for pid in $(scontrol listpids "$job" | awk 'NR > 1 { print $1 }'); do
        if [[ -n $(find "/proc/$pid/fd" -lname "$night/shard-$1/.lock" 2>/dev/null) ]]; then
            echo "$pid"
        fi
    done
}

start_slurm
# With the fault's own scenario in the corpus, each shard finds it at once.
install -D -t "$work/corpus" "$here/../../scenarios/faults/six-streams.json"
flags=(--driver sim:six-streams --seed 1 --corpus "$work/corpus")
read -r array merge < <("$here/submit.sh" "$night" 4 15 "${flags[@]}")

wait_for "a finding in shard 1" has_finding 1
mapfile -t victims < <(supervisor 1)
kill -KILL "${victims[@]}"
wait_for "a finding in shard 2" has_finding 2
scontrol requeue "${array}_2"
wait_for "the merge" has_ended "$merge"

cat "$night/merged/summary.md"
scontrol show job "$merge" | grep -o 'ExitCode=1:0'
jq --exit-status '
    .verdict == "fail" and .problems == [] and .shards == ["0/4", "1/4", "2/4", "3/4"]
    and .runs == 6 and .canary_passed
    and (.findings | length >= 1 and all(.reproduced) and (map(.count) | add >= 4))
' "$night/merged.json"
echo "Slurm ran four shards and their merge; the killed and the pre-empted shard resumed."
