#!/bin/sh
# Drains this node if `gpuchar health` finds a sick GPU. It serves as SLURM's Epilog, Prolog or HealthCheckProgram.
# `gpuchar health --slurm-script` prints it with this installation's paths filled in.

# SLURM gives these programs no PATH.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
check() { gpuchar health; }

# Around a job, the active tests may use that job's GPUs only: an idle GPU may belong to another job.
if [ -n "${SLURM_JOB_ID-}" ] && [ -z "${CUDA_VISIBLE_DEVICES-}${ROCR_VISIBLE_DEVICES-}" ]; then
    export CUDA_VISIBLE_DEVICES="${SLURM_JOB_GPUS-}"
fi

output=$(check 2>&1)
status=$?
[ $status = 0 ] && exit 0
printf 'exit code %s\n%s\n' $status "$output" | logger -t gpuchar-health -p daemon.warning

# Python also exits with 1 when it cannot start gpuchar. A broken installation must not drain the whole cluster.
reason=$(printf '%s\n' "$output" | grep -m 1 '^SICK: ')
[ $status = 1 ] && [ -n "$reason" ] || exit 0

# A node that is drained already keeps its reason.
node=${SLURMD_NODENAME:-$(hostname -s)}
if [ -z "$(sinfo --all --noheader --nodes="$node" --states=drain --format=%N)" ]; then
    scontrol update NodeName="$node" State=DRAIN Reason="gpuchar $reason"
fi

# With this, SLURM drains the node even if scontrol failed, and a prolog's job is queued again.
[ -z "${SLURM_JOB_ID-}" ]
