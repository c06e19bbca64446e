#!/bin/sh
# Pins every package, as pip constraints for Python 3.11 and newer. Pins that still fit stay; delete a file to renew it.
set -eu
cd "$(dirname "$0")/.."

pin() {
    name=$1
    shift
    uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --fork-strategy fewest --no-annotate \
        --custom-compile-command 'make pins' --output-file "requirements/$name.txt" "$@"
}

pin common --extra test --extra root
common=$(sed -n 's/^\([a-z0-9-]*\)==.*/--no-emit-package \1/p' requirements/common.txt)
for build in cuda12 cuda13 rocm; do
    # CuPy 14.2, CUDA 13.0 and NCCL 2.28 are the versions that have run on real GPUs.
    # shellcheck disable=SC2086
    printf '%s\n' 'cuda-toolkit<13.1' 'cupy-cuda12x<14.3' 'cupy-cuda13x<14.3' 'cupy-rocm-7-0<14.3' \
        'nvidia-nccl-cu12<2.29' 'nvidia-nccl-cu13<2.29' |
        pin $build --extra $build -c requirements/common.txt -c /dev/stdin $common
done
