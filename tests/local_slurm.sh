#!/bin/bash
# A real SLURM on this machine, on loopback, for the tests. Needs root and the packages that .ci/run installs.
#
#   local_slurm.sh start DIR [fabric] [LINE...]    then put DIR/bin first on the PATH
#   local_slurm.sh stop DIR
#
# Each LINE is added to slurm.conf. Accounting is on, with the account "ops" and the QOS "high", unless a LINE sets
# AccountingStorageType. Its database has a socket in DIR, and no port.
#
# The partition "main" has n1 to n4, and "cards" has g1 and g2. SLURM lists two GPUs for each of those, which are
# ordinary devices. On g1 they have the type h100, and jobs are told of them. On g2 they have no type, and jobs are not
# told. The word "fabric" adds a partition of that name: f1 to f4, which are like g1, two on each of the switches s1 and
# s2. Nothing of the machine's own SLURM or database is read or changed.
set -euo pipefail
PATH=$PATH:/usr/sbin
dir=$(realpath -m "$2")
lines=("${@:3}")
nodes=(n1 n2 n3 n4 g1 g2)
if [[ ${3:-} == fabric ]]; then
    nodes+=(f1 f2 f3 f4)
    lines=("${@:4}" 'PartitionName=fabric Nodes=f[1-4]' TopologyPlugin=topology/tree)
fi
export SLURM_CONF=$dir/slurm.conf MYSQL_UNIX_PORT=$dir/mariadb/socket

daemon() {
    local name=$1
    shift
    "$@" >"$dir/$name.log" 2>&1 </dev/null &
    echo $! >>"$dir/pids"
}

await() {
    for _ in $(seq 300); do
        eval "$1" && return
        sleep 0.2
    done
    echo "waited in vain for: $1" >&2
    tail -n 5 "$dir"/*.log >&2
    return 1
}

configure() {
    # With NoInAddrAny, SLURM listens on the address of the host's name alone.
    address=$(python3 -c 'import socket; print(socket.gethostbyname(socket.gethostname()))')
    if [[ $address != 127.* ]]; then
        echo "the host's name is not a loopback address, so SLURM would listen beyond this machine" >&2
        exit 77
    fi
    # Held open together, so that they differ.
    read -ra ports < <(python3 -c "
import socket
print(*(s.getsockname()[1] for s in [socket.create_server(('$address', 0)) for _ in range(${#nodes[@]} + 2)]))")
    cat >"$SLURM_CONF" <<EOF
ClusterName=gpuchar
SlurmctldHost=localhost($address)
SlurmctldPort=${ports[-1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool-%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
MpiDefault=none
MailProg=/bin/true
KillWait=2
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
EOF
    for i in "${!nodes[@]}"; do
        case ${nodes[i]} in
        g1 | f?) gres=Gres=gpu:h100:2 ;;
        g2) gres=Gres=gpu:2 ;;
        *) gres= ;;
        esac
        echo "NodeName=${nodes[i]} NodeHostname=localhost NodeAddr=$address Port=${ports[i]} CPUs=2 RealMemory=4000 $gres"
    done >>"$SLURM_CONF"
    printf '%s\n' 'PartitionName=main Nodes=n[1-4] Default=YES' 'PartitionName=cards Nodes=g[1-2]' "${lines[@]}" >>"$SLURM_CONF"
    printf '%s\n' 'NodeName=g1,f[1-4] Name=gpu Type=h100 File=/dev/null,/dev/zero Flags=nvidia_gpu_env' \
        'NodeName=g2 Name=gpu File=/dev/null,/dev/zero Flags=no_gpu_env' >"$dir/gres.conf"
    printf 'SwitchName=%s\n' 's0 Nodes=n[1-4],g[1-2]' 's1 Nodes=f[1-2]' 's2 Nodes=f[3-4]' 'top Switches=s[0-2]' \
        >"$dir/topology.conf"
    # Snakemake's plugin drops SLURM_CONF inside a job.
    for name in sacct sacctmgr sbatch scancel scontrol sinfo squeue srun sshare; do
        printf '#!/bin/sh\nSLURM_CONF=%q exec %q "$@"\n' "$SLURM_CONF" "$(command -v $name)" >"$dir/bin/$name"
        chmod +x "$dir/bin/$name"
    done
}

start_accounting() {
    cat >>"$SLURM_CONF" <<EOF
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=$address
AccountingStoragePort=${ports[-2]}
AccountingStoragePass=$dir/munge.socket
AccountingStorageEnforce=associations,limits,qos
EOF
    install -m 600 /dev/stdin "$dir/slurmdbd.conf" <<EOF
DbdHost=localhost
DbdPort=${ports[-2]}
CommunicationParameters=NoInAddrAny
AuthType=auth/munge
AuthInfo=socket=$dir/munge.socket
PidFile=$dir/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
EOF
    local options=(--no-defaults --datadir="$dir/mariadb" --innodb-log-file-size=8M --debug-no-sync)
    mariadb-install-db "${options[@]}" --skip-test-db --skip-name-resolve >"$dir/install.log" 2>&1
    daemon mariadb mariadbd "${options[@]}" --user=root --socket="$MYSQL_UNIX_PORT" --skip-networking
    await '[[ -S $MYSQL_UNIX_PORT ]]'
    daemon slurmdbd slurmdbd -D
    await 'sacctmgr -n list cluster &>/dev/null'
    sacctmgr -iQ add cluster gpuchar
    sacctmgr -iQ add qos high
    sacctmgr -iQ add account ops
    sacctmgr -iQ add user root account=ops
    sacctmgr -iQ modify user root set qos+=high
}

start() {
    mkdir -p "$dir/bin" "$dir/state"
    configure
    (umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")
    daemon munged munged --foreground --force --socket="$dir/munge.socket" --key-file="$dir/munge.key" \
        --pid-file="$dir/munged.pid" --seed-file="$dir/munge.seed"
    await '[[ -S $dir/munge.socket ]]'
    grep -q ^AccountingStorageType "$SLURM_CONF" || start_accounting >/dev/null
    daemon slurmctld slurmctld -D -c
    for node in "${nodes[@]}"; do daemon "$node" slurmd -D -N "$node"; done
    await '[[ $(sinfo -hN -t idle -o %N 2>/dev/null | sort -u | wc -l) == "${#nodes[@]}" ]]'
}

stop() {
    [[ -e $dir/pids ]] || return 0
    if jobs=$(timeout 10 squeue -ho %i) && [[ $jobs ]]; then
        # shellcheck disable=SC2086
        scancel $jobs
        await '[[ -z $(squeue -h) ]]' || true
    fi
    for pid in $(tac "$dir/pids"); do
        # The id may have passed to another process since.
        if grep -qzxF "SLURM_CONF=$SLURM_CONF" "/proc/$pid/environ" 2>/dev/null; then
            kill "$pid"
            await "! grep -qz . /proc/$pid/environ 2>/dev/null" || kill -9 "$pid"
        fi
    done
    rm "$dir/pids"
}

case $1 in
start) start ;;
stop) stop ;;
*) echo "usage: $0 start DIR [fabric] [LINE...] | stop DIR" >&2 && exit 2 ;;
esac
