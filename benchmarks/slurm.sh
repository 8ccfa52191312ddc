#!/usr/bin/env bash
# Installs a one-node Slurm from Debian's packages, starts it, runs benchmarks/preemption.py on it and stops it.
# Run it as root from the checkout. The cluster lives in a network namespace that has only loopback.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:-}" != inside ]; then
    if ! command -v slurmctld >/dev/null || ! command -v ip >/dev/null; then
        apt-get update -qq
        # RUNLEVEL=1 keeps the packages from starting their own daemons.
        RUNLEVEL=1 DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
            slurmctld slurmd slurm-client munge iproute2 >/dev/null
    fi
    # When the first process of the namespaces ends, so does everything in them.
    exec unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0" inside
fi

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # without a second address, the resolver takes IPv4 to be absent
state="$(mktemp -d)"
trap 'scontrol shutdown || true; rm -rf "$state"' EXIT
chmod 755 "$state"
export SLURM_CONF="$state/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=trial
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=5
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=15
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1 RealMemory=8192
PartitionName=low Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
CONF
mungekey --create --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munge.pid" --log-file "$state/munge.log" --seed-file "$state/munge.seed"
slurmctld
slurmd
"${PYTHON:-.venv/bin/python}" -m benchmarks.preemption
