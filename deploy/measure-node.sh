#!/bin/sh
# usage: measure-node.sh FOLDER [SETTING...]
# Measures everything on this node, which must have EXPECTED_GPUS, and adds the run to FOLDER, a fleet of one host.
# `gpuchar run` on FOLDER itself would repeat only a failed cell, and would refuse a node whose GPUs have changed.
# The exit code is 0 whatever the verdict, and 2 if no run was added.
set -eu
folder=$1
shift

add() {
    # A cluster has no two nodes of one name, so other GPUs under this name are a repair or a loss.
    gpuchar merge "$1" --to "$folder" --repair --no-report && rm -r "$1"
}

prefix=unmerged-$(echo "$folder" | sha256sum | cut -c 1-16)
for manifest in results/"$prefix"-*/manifest.json; do # what a stopped pod has found must not be lost
    [ ! -e "$manifest" ] || add "${manifest%/*}" || echo "Warning: ${manifest%/*} is not part of the verdict."
done

run=$prefix-$(date +%s%N)
gpuchar run "results/$run/summary.csv" --config "run=$run" "health.expect_cards=$EXPECTED_GPUS" "$@" || [ $? = 1 ] || exit 2
add "results/$run" || exit 2
