"""Each pod's own command, on the emulator."""

import json
import os
import re
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import emulator
import pytest
from dated_runs import WRONG, dated_run, uuid_of
from guides import GUIDES
from helpers import ROOT, TINY, in_this_process
from pods import DEPLOY, documents, pod_of, run_pod
from prometheus_text import samples, values

from gpuchar import load
from gpuchar.gpu import presence
from gpuchar.report.health_text import REASON_LENGTH

PLUGIN = json.loads(documents("detector.yaml")["ConfigMap"]["data"]["gpuchar.json"])
DAMAGED = {"RemappedRows": [0, 1, 0, 1]}


def program(folder, text):
    """A `gpuchar` for the PATH."""
    (folder / "bin").mkdir()
    (folder / "bin/gpuchar").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "bin/gpuchar").chmod(0o755)
    return [folder / "bin"]


def with_settings(folder, *settings):
    more = f'[ "$1" != run ] || set -- "$@" --config {" ".join(settings)}'
    return program(folder, f'{more}\nexec "{sys.executable}" -m gpuchar "$@"')


@pytest.fixture
def small(tmp_path):
    """The emulator would take hours for a whole run, so `run` gets one small cell on top of the pod's arguments."""
    return with_settings(tmp_path, *TINY)


ACCEPT, MERGE, ROSTER = (pod_of(documents(f"{name}.yaml")["Job"]) for name in ("acceptance", "merge", "roster"))
NIGHTLY, SHELL = pod_of(documents("nightly.yaml")["CronJob"]), pod_of(documents("shell.yaml")["Pod"])


def expecting(gpus):
    return {"EXPECTED_GPUS": str(gpus)}


def codes(folder):
    return {finding.code for finding in load(folder).verdict.findings if finding.counts}


def merge(volume, nodes, unpassed="", path=()):
    return run_pod(MERGE, "login", volume, path, {"NODES": nodes, "UNPASSED_JOBS": unpassed})


def accepted(capsys, volume, node, day, cards):
    """As measure-node.sh leaves it."""
    run = dated_run(volume, node, day, cards)
    in_this_process(capsys, "merge", run, "--to", volume / f"results/acceptance-{node}", "--repair", "--no-report")


@pytest.mark.slow
def test_a_node_that_lost_a_gpu_fails_and_so_does_the_fleet(tmp_path, small, capsys):
    result = run_pod(ACCEPT, "gpu01.example.org", tmp_path, small, expecting(2), gpus=1)
    assert result.returncode == 1, result.stdout
    accepted(capsys, tmp_path, "gpu02", 1, {"x": 1})
    result = merge(tmp_path, "gpu01.example.org gpu02")
    assert result.returncode == 1 and result.stdout.splitlines()[-1].startswith("FAIL"), result.stdout
    fleet = load(tmp_path / "results/fleet")
    assert [device.host for device in fleet.devices] == ["gpu01.example.org", "gpu02"]
    assert {f.host for f in fleet.verdict.findings if f.code == "unexpected_cards"} == {"gpu01.example.org"}
    assert (fleet.path / "report/index.html").exists()


@pytest.mark.slow
def test_a_pod_that_sees_no_gpu_fails_until_it_sees_one(tmp_path, small):
    if presence.vendor():
        pytest.skip("this machine has a GPU")
    result = run_pod(ACCEPT, "gpu01", tmp_path, small, expecting(1), gpus=0)
    assert result.returncode == 1, result.stdout
    assert "unexpected_cards" in codes(tmp_path / "results/acceptance-gpu01")
    result = run_pod(ACCEPT, "gpu01", tmp_path, small, expecting(1), gpus=1)
    assert result.returncode == 0, result.stdout
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["acceptance-gpu01"]


@pytest.mark.slow
def test_the_merge_follows_a_replaced_gpu_and_a_removed_node_but_not_a_job_without_a_run(tmp_path, capsys):
    more = '[ "$1" != merge ] || set -- "$@" --no-report'
    path = program(tmp_path, f'{more}\nexec "{sys.executable}" -m gpuchar "$@"')
    for node, cards in {"gpu1": {"x": WRONG}, "gpu10": {"y": WRONG}, "gpu2": {"z": 1}}.items():
        accepted(capsys, tmp_path, node, 1, cards)
    assert merge(tmp_path, "gpu1 gpu10 gpu2", path=path).returncode == 1
    accepted(capsys, tmp_path, "gpu10", 2, {"new": 1})
    result = merge(tmp_path, "gpu10 gpu2 login", path=path)
    assert result.returncode == 0, result.stdout
    assert [device.uuid for device in load(tmp_path / "results/fleet").devices] == [uuid_of("new"), uuid_of("z")]
    result = merge(tmp_path, "gpu10 gpu2 gpu3", "acceptance-gpu3", path)
    assert result.returncode == 1 and result.stdout.endswith("acceptance-gpu3\n"), result.stdout


def night(volume, path, **scenario):
    """Its exit code and its metrics."""
    result = run_pod(NIGHTLY, "gpu01", volume, path, expecting(1), **scenario)
    assert result.returncode in (0, 1), result.stdout
    return result.returncode, (volume / "metrics/nightly-gpu01.prom").read_text()


@pytest.mark.slow
def test_a_second_night_is_measured_and_its_failure_reaches_prometheus(tmp_path, small):
    assert run_pod(ROSTER, "login", tmp_path, filled_in={"NODES": "gpu01"}).returncode == 0
    exits, texts = zip(*(night(tmp_path, small, nvml=nvml) for nvml in ({}, DAMAGED)), strict=True)
    assert exits == (0, 1) and not samples(texts[0], "check_scheduled_timestamp_seconds")
    assert [values(text, "device_sick") for text in texts] == [{"gpu0": 0}, {"gpu0": 1}]
    assert [values(text, "device_drifting") for text in texts] == [{}, {"gpu0": 1}]  # by its remapped row
    first, second = (samples(text, "run_started_timestamp_seconds")[0] for text in texts)
    assert first.labels == second.labels == {"run": "nightly-gpu01"} and first.value < second.value


@pytest.mark.slow
def test_a_night_after_a_failed_cell_measures_everything_and_keeps_an_xid_until_its_repair(tmp_path):
    path = with_settings(tmp_path, *TINY, "memory.tests=read,write")
    faults, folder = {"gpu0/memory/write/seq/int4": "crash"}, tmp_path / "results/nightly-gpu01"
    night(tmp_path, path, faults=faults, xids={"0": [48]})
    between = datetime.now(UTC)
    code, text = night(tmp_path, path, faults=faults)
    assert code == 1 and values(text, "cells", "status") == {"ok": 1, "failed": 1, "skipped": 0}
    dates = load(folder / "nodes/gpu01").dates
    assert len(dates) == 2 and all(datetime.fromisoformat(date) > between for date in dates.values())
    assert "xid" in codes(folder)

    guide = (GUIDES / "kubernetes.md").read_text().replace("NODE", "gpu01")
    commands = re.findall(r"^kubectl exec .* shell -- (.*)", guide, re.MULTILINE)
    assert [command.split()[1] for command in commands] == ["compare", "repair"]
    for command in commands:
        result = run_pod(SHELL, "login", tmp_path, command=command.split())
        assert result.returncode == 0, result.stdout
    assert "xid" not in codes(folder)


@pytest.mark.slow
def test_what_a_stopped_pod_has_found_counts_in_the_next_night(tmp_path, small):
    (tmp_path / "stopping").mkdir()
    stopped = program(tmp_path / "stopping", f'"{small[0]}/gpuchar" "$@"; exit 143')
    assert run_pod(NIGHTLY, "gpu01", tmp_path, stopped, expecting(1), xids={"0": [48]}).returncode == 2
    assert not (tmp_path / "metrics").exists()
    code, text = night(tmp_path, small)
    assert code == 1 and "xid" in values(text, "findings", "code")
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["nightly-gpu01"]


def test_the_roster_adds_new_nodes_and_drops_removed_ones(tmp_path):
    (metrics := tmp_path / "metrics").mkdir()
    for name in ("nightly-gpu1", "nightly-gpu10", "other"):
        (metrics / f"{name}.prom").write_text("measured")
    before = int(time.time())
    assert run_pod(ROSTER, "login", tmp_path, filled_in={"NODES": "gpu10 a.b"}).returncode == 0
    texts = {path.stem: path.read_text() for path in metrics.iterdir()}
    (waiting,) = samples(texts.pop("nightly-a.b"), "check_scheduled_timestamp_seconds")
    assert waiting.labels == {"host": "a.b", "run": "nightly-a.b"} and before <= waiting.value <= time.time()
    assert texts == {"nightly-gpu10": "measured", "other": "measured"}


def plugin(path, **scenario):
    """As node-problem-detector calls it. It reads the exit code, and the start of stdout."""
    (rule,), limits = PLUGIN["rules"], PLUGIN["pluginConfig"]
    folders = os.pathsep.join(map(str, [*path, os.environ["PATH"]]))
    variables = os.environ | emulator.environment(**scenario) | {"PATH": folders}
    command = [DEPLOY / Path(rule["path"]).name, *rule["args"]]
    result = subprocess.run(command, env=variables, capture_output=True, timeout=60)
    (line,) = result.stdout.splitlines()
    assert len(line) <= limits["max_output_length"]
    return result.returncode, line.decode()


@pytest.mark.parametrize(
    ("nvml", "code", "start"), [({}, 0, "HEALTHY: 2 GPUs"), (DAMAGED, 1, "SICK: gpu0, gpu1: memory_damage")]
)
def test_the_plugin_gives_the_verdict(tmp_path, nvml, code, start):
    path = program(tmp_path, f'exec "{sys.executable}" -m gpuchar "$@" --kernel-log {os.devnull}')
    found, line = plugin(path, gpus=2, nvml=nvml)
    assert found == code and line.startswith(start)


@pytest.mark.parametrize(
    "text", [f"echo ImportError {'x' * 999} >&2; exit 1", "echo 'UNKNOWN: no GPU'; exit 2", "true"]
)
def test_a_check_that_cannot_run_is_unknown(tmp_path, text):
    code, line = plugin(program(tmp_path, text))
    assert code == 2 and line.startswith("UNKNOWN: ")


def test_the_plugin_keeps_within_the_detectors_limits():
    (rule,), limits = PLUGIN["rules"], PLUGIN["pluginConfig"]
    assert int(rule["args"][rule["args"].index("--timeout") + 1]) < int(limits["timeout"].removesuffix("s"))
    assert limits["max_output_length"] >= REASON_LENGTH
    path = Path(rule["path"])
    assert f"COPY deploy/{path.name} deploy/measure-node.sh {path.parent}/\n" in (DEPLOY / "Dockerfile").read_text()


def test_both_images_are_built_from_the_same_files():
    files = (ROOT / "gpuchar.def").read_text().partition("%files\n")[2].partition("\n\n")[0]
    kept = {line[1:] for line in (DEPLOY / "Dockerfile.dockerignore").read_text().splitlines() if line[0] == "!"}
    assert kept == {line.split()[0] for line in files.splitlines()} | {
        "deploy/health-plugin.sh",
        "deploy/measure-node.sh",
    }
