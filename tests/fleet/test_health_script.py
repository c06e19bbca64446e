"""The shipped script as a real SLURM's epilog, prolog and health check."""

import os
import shlex

import emulator
import pytest
from helpers import gpuchar, states_at_rest, wait_until

SICK = {"gpus": 2, "nvml_of": {"1": {"RemappedRows": [0, 1, 0, 1]}}}
HOOKS = ("Epilog", "Prolog", "HealthCheckProgram")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hooks")


@pytest.fixture(scope="module")
def slurm_lines(folder):
    """All nodes are this one machine, so each hook runs the file of its node's name, if there is one."""
    for hook in HOOKS:
        (folder / hook).write_text('#!/bin/sh\n[ ! -e "$0-$SLURMD_NODENAME" ] || . "$0-$SLURMD_NODENAME"\n')
        (folder / hook).chmod(0o755)
    lines = ["HealthCheckInterval=2", "AccountingStorageType=accounting_storage/none"]
    return [*lines, *(f"{hook}={folder / hook}" for hook in HOOKS)]


@pytest.fixture
def install(cluster, folder):
    """Gives a node emulated GPUs and the script. Returns the file that gets its log and its exit code."""

    def on_node(node, hook, *arguments, env=None, **scenario):
        log, script, shell = folder / f"{node}.log", folder / f"{node}.sh", cluster | emulator.environment()
        text = gpuchar("health", "--slurm-script", "--kernel-log", os.devnull, *arguments, env=shell).stdout
        script.write_text(text.replace("\ncheck()", f"\nlogger() {{ cat >>{log}; }}\ncheck()"))  # not the real syslog
        script.chmod(0o755)
        kept = {name: os.environ[name] for name in ("GPUCHAR_CACHE_DIR", "GPUCHAR_LOCK_DIR")}
        variables = shlex.join(f"{k}={v}" for k, v in (emulator.environment(**scenario) | kept | (env or {})).items())
        log.write_text("")
        (folder / f"{hook}-{node}").write_text(
            f'/usr/bin/env {variables} {script}; s=$?; echo "ended $s" >>{log}; exit $s'
        )
        return log

    yield on_node
    for path in folder.glob("*-*"):
        path.unlink()


def state(slurm, node):
    return states_at_rest(slurm, "-n", node, "-o", "%T|%E")[0]


def run_job(slurm, node, log, *options):
    job = slurm("sbatch", "--parsable", "-w", node, "-o", os.devnull, *options, "--wrap", "true")
    wait_until(lambda: "ended" in log.read_text() and slurm("squeue", "-hj", job, "-o", "%T") in ("", "PENDING"))
    return job


def test_the_epilog_drains_a_sick_node_and_leaves_a_healthy_and_a_broken_one(slurm, install, tmp_path):
    logs = {
        "n1": install("n1", "Epilog", gpus=2),
        "n2": install("n2", "Epilog", **SICK),
        "n3": install("n3", "Epilog", nvml=None),
        "n4": install("n4", "Epilog", env={"PYTHONHOME": str(tmp_path)}),
    }
    for node, log in logs.items():
        run_job(slurm, node, log)
    assert [state(slurm, node) for node in ("n1", "n3", "n4")] == ["idle|none"] * 3
    assert state(slurm, "n2").startswith("drained|gpuchar SICK: gpu1: memory_damage. ")
    assert logs["n1"].read_text() == "ended 0\n"
    assert "exit code 2\nUNKNOWN" in logs["n3"].read_text() and "exit code 1\n" in logs["n4"].read_text()
    slurm("scontrol", "update", "NodeName=n2", "State=RESUME")


def test_the_epilog_drains_a_node_whose_driver_is_not_loaded(slurm, install):
    log = install("n2", "Epilog", "--expect-cards", 8, nvml={"Init": {"error": "DRIVER_NOT_LOADED"}})
    run_job(slurm, "n2", log)
    assert state(slurm, "n2").startswith("drained|gpuchar SICK: host: unexpected_cards. ")
    slurm("scontrol", "update", "NodeName=n2", "State=RESUME")


def test_the_prolog_keeps_a_job_off_a_sick_node(slurm, install):
    job = run_job(slurm, "n1", install("n1", "Prolog", **SICK))
    assert slurm("squeue", "-hj", job, "-o", "%T") == "PENDING" and "|gpuchar SICK: gpu1" in state(slurm, "n1")
    slurm("scancel", job)


def test_the_periodic_check_drains_but_keeps_an_administrators_reason(slurm, install):
    slurm("scontrol", "update", "NodeName=n4", "State=DRAIN", "Reason=bad fan")
    logs = [install(node, "HealthCheckProgram", **SICK) for node in ("n3", "n4")]
    wait_until(lambda: all("ended 0" in log.read_text() for log in logs))
    assert state(slurm, "n3").startswith("drained|gpuchar SICK") and state(slurm, "n4") == "drained|bad fan"


@pytest.mark.parametrize(("node", "options", "touched"), [("g1", "-G1", "0"), ("g2", "-G1", "0"), ("g1", "-n1", "")])
def test_active_tests_touch_only_the_jobs_gpus(slurm, install, tmp_path, node, options, touched):
    """No GPU can be opened, which ends the test early and leaves the node in service."""
    (contexts := tmp_path / "contexts").touch()
    variables = {"EMULATOR_CONTEXTS": str(contexts)}
    log = install(node, "Epilog", "--active", env=variables, gpus=2, memory_bytes=0)
    run_job(slurm, node, log, "-p", "cards", options)
    assert "".join(set(contexts.read_text().split())) == touched and state(slurm, node) == "idle|none", log.read_text()
