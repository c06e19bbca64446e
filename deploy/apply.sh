#!/bin/bash
# Applies one of the manifests beside this script, with your images and the cluster's nodes filled in.
# A manifest that says the-node is applied once for each chosen node, and asks for all of that node's GPUs.
# One Job with many pods would not do: while one node is busy, its pod would go to a node that has finished.
set -euo pipefail

fail() {
    echo "$1" >&2
    exit 2
}

# Prints these fields of each object that the other arguments choose, with <none> for a missing one.
table() {
    kubectl get "${@:2}" --namespace gpuchar --no-headers --output "custom-columns=$1"
}

# Replaces a key's placeholder by the value of a variable.
fill_in() {
    [[ $manifest != *"$1: $2"$'\n'* || ${!3-} ]] || fail "set $3 to the name of $4"
    manifest=${manifest//"$1: $2"$'\n'/"$1: \"${!3-}\""$'\n'}
}

# Replaces a placeholder by the lines of a text, as one line.
fill_in_list() {
    manifest=${manifest//"\"$1\""/\"${2//$'\n'/ }\"}
}

# Prints each node's name, its GPUs, and how many it should have. A node that has lost a GPU reports only those that are
# left. So unless its label gpuchar/gpus says otherwise, it should have as many as it was held to before, and as many as
# any node with the same GPU model and machine type.
gpus_of_nodes() {
    local label=.metadata.labels
    local kind="MODEL:$label.nvidia\.com/gpu\.product,MACHINE:$label.nvidia\.com/gpu\.machine"
    kind+=",TYPE:$label.node\.kubernetes\.io/instance-type"
    {
        table NODE:.metadata.annotations.node,GPUS:.metadata.annotations.gpus jobs,cronjobs &&
            table "NAME:.metadata.name,GPUS:.status.capacity.nvidia\.com/gpu,STATED:$label.gpuchar/gpus,$kind" nodes
    } | awk '
        function max(a, b) { return a + 0 > b + 0 ? a + 0 : b + 0 }
        NF == 2 { before[$1] = max(before[$1], $2); next }
        { name[++n] = $1; gpus[n] = $2 + 0; stated[n] = $3; kind[n] = $4 " " $5 " " $6 }
        { most[kind[n]] = max(most[kind[n]], $2) }
        END {
            for (i = 1; i <= n; i++) {
                usual = max(1, max(most[kind[i]], before[name[i]]))
                print name[i], gpus[i], (stated[i] == "<none>" ? usual : stated[i])
            }
        }'
}

copy_for_each_node() {
    local chosen nodes node gpus expected short copy copies=""
    chosen=$(table NAME:.metadata.name nodes --selector "$selector")
    [[ $chosen ]] || fail "no node has the labels $selector"
    nodes=$(gpus_of_nodes)
    while read -r node gpus expected; do
        grep -qxF "$node" <<<"$chosen" || continue
        [[ $expected =~ ^[1-9][0-9]*$ ]] || fail "$node: set its label gpuchar/gpus to its number of GPUs"
        if ((gpus < expected)); then
            echo "Warning: $node offers $gpus of $expected GPUs, so it will not pass. Mend it and apply again," \
                "label it gpuchar/gpus=NUMBER, or add ,kubernetes.io/hostname!=$node to the selector." >&2
        fi
        ((gpus > 0)) || gpus=$expected # its pod waits for them
        short=${node//./-}
        if [[ $short != "$node" || ${#node} -gt 40 ]]; then # a CronJob's name has at most 52 characters
            short=${short:0:31}-$(sha256sum <<<"$node" | cut -c 1-8)
        fi
        copy=${manifest//'"the-node"'/\"$node\"}
        copy=${copy/-the-node$'\n'/-$short$'\n'}
        copy=${copy//'"the-number"'/\"$expected\"}
        copies+=${copy/nvidia.com\/gpu: 1/nvidia.com/gpu: $gpus}$'\n---\n'
    done <<<"$nodes"
    manifest=$copies
}

# Only a node that has left the cluster is removed. One that the selector leaves out may belong to another batch.
delete_work_of_removed_nodes() {
    local work kind name node
    work=$(table KIND:.kind,NAME:.metadata.name,NODE:.metadata.annotations.node jobs,cronjobs \
        --selector 'app in (acceptance, nightly)')
    while read -r kind name node; do
        [[ -z $name || $node == "<none>" ]] || grep -qxF "$node" <<<"$cluster" ||
            kubectl delete "$kind" "$name" --namespace gpuchar
    done <<<"$work"
}

[[ -f ${1-} ]] || fail "usage: IMAGE=NAME $0 MANIFEST [NODES' LABEL SELECTOR]"
manifest=$(<"$1")$'\n'
selector=${2-}
fill_in image gpuchar IMAGE "gpuchar's image"
fill_in image node-problem-detector DETECTOR_IMAGE "node-problem-detector's image"
fill_in storageClassName the-class STORAGE_CLASS "a ReadWriteMany storage class; see kubectl get storageclasses"

if [[ $manifest == *'"the-node"'* ]]; then
    [[ $selector ]] || fail "$1 is applied for each node; add a label selector, such as nvidia.com/gpu.present=true"
    copy_for_each_node
else
    [[ -z $selector ]] || fail "$1 is not applied for each node; leave out the selector"
fi

if grep -qx 'kind: Job' <<<"$manifest"; then
    cluster=$(table NAME:.metadata.name nodes)
    delete_work_of_removed_nodes
    scheduled=$(table NODE:.metadata.annotations.node cronjobs --selector app=nightly)
    jobs=$(table NAME:.metadata.name,PASSED:.status.succeeded jobs --selector app=acceptance)
    fill_in_list the-cluster "$cluster"
    fill_in_list the-scheduled "$scheduled"
    fill_in_list the-unpassed "$(awk '$2 != 1 { print $1 }' <<<"$jobs")"
fi

if grep -qxE 'kind: (Job|Pod)' <<<"$manifest"; then # these cannot be changed, and would not run again
    kubectl create --dry-run=client --filename - <<<"$manifest" >/dev/null
    kubectl delete --ignore-not-found --filename - <<<"$manifest"
fi
kubectl apply --filename - <<<"$manifest"

if grep -qx 'kind: CronJob' <<<"$manifest"; then
    exec "$0" "$(dirname "$0")/roster.yaml"
fi
