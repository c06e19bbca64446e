#!/bin/sh
# The GPU tests under compute-sanitizer's memcheck: sh tests/sanitize.sh PYTHON [pytest's selection]
# Each has a process of its own, because the sanitizer crashes on pytest-xdist's workers. Errors of API calls are left
# out: the tests provoke some, and CuPy raises the others. A skipped test fails, for nothing was checked.
set -eu
python=$1
shift
listing=$("$python" -m pytest -m gpu --collect-only -q -o addopts= "$@") || { printf '%s\n' "$listing"; exit 1; }
printf '%s\n' "$listing" | grep :: | xargs -d '\n' -n 1 -P "${JOBS:-8}" sh -c '
    if said=$(compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 1 \
        "$0" -m pytest -q -p no:cacheprovider --color=no "$1" 2>&1) &&
        printf %s "$said" | grep -q "^1 passed" && printf %s "$said" | grep -q "ERROR SUMMARY: 0 errors"
    then echo "clean $1"
    else printf "FAILED %s\n%s\n" "$1" "$said"; exit 1
    fi' "$python"
