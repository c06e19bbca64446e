"""The check for NHC, with stand-ins for NHC's `die` and `log`."""

import subprocess

import pytest
from helpers import ROOT


@pytest.mark.parametrize(
    ("status", "output", "expected"),
    [
        (0, "HEALTHY: 8 GPUs.", (0, "")),
        (1, "SICK: gpu3: xid.\nThe details.", (1, "die 1 gpuchar SICK: gpu3: xid.\n")),
        (2, "UNKNOWN: no GPU.", (0, "log gpuchar could not check (exit code 2): UNKNOWN: no GPU.\n")),
        (1, "", (0, "log gpuchar could not check (exit code 1): \n")),
    ],
)
def test_only_a_sick_node_fails(tmp_path, status, output, expected):
    program = tmp_path / "gpuchar"
    program.write_text(f'#!/bin/sh\n[ "$*" = "health --expect-cards 8" ] || exit 9\necho "{output}"\nexit {status}\n')
    program.chmod(0o755)
    check = (ROOT / "deploy" / "gpuchar.nhc").read_text().replace("/opt/gpuchar/bin/gpuchar", str(program))
    script = f'die() {{ echo die "$@"; }}\nlog() {{ echo log "$@"; }}\n{check}\ncheck_gpuchar --expect-cards 8'
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == expected
