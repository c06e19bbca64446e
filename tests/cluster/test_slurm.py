"""Fleets on a real SLURM, which local_slurm.sh starts on loopback."""

import os
import re
import subprocess
import sys
from datetime import datetime

import emulator
import pytest
from helpers import ROOT, TINY, command, contents, gpuchar, wait_until, write_plugin

from gpuchar import load
from gpuchar.devices import presence

OFTEN = ("--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1")


def states(run):
    return {node.name: (node.state, node.reason) for node in load(run).manifest.nodes}


def test_a_partition_with_a_drained_and_a_busy_node_and_then_the_rest_of_it(cluster, slurm, tmp_path):
    folder, arguments = tmp_path / "a path with spaces", ("run", "--profile", "slurm", *OFTEN, "--config", *TINY)
    arguments += ("devices=cpu", "cluster={partition: main, time_limit: 5, start_within: 1h, qos: high}")
    run = folder / "results" / "default"
    folder.mkdir()
    slurm("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=bad fan")
    busy = slurm("sbatch", "--parsable", "-w", "n4", "--exclusive", "-o", os.devnull, "--wrap", "sleep 900")
    wait_until(lambda: slurm("squeue", "-hj", busy, "-o", "%T") == "RUNNING")
    with (tmp_path / "output").open("w+") as output:
        (tmp_path / "an environment").symlink_to(sys.prefix)
        start = [tmp_path / "an environment" / os.path.relpath(sys.executable, sys.prefix), "-m", "gpuchar", *arguments]
        with subprocess.Popen(start, cwd=folder, env=os.environ | cluster, stdout=output, stderr=output) as workflow:
            try:
                waiting = wait_until(lambda: re.search(r"(\d+) n4", slurm("squeue", "-ht", "PD", "-o", "%i %n")))[1]
                job = dict(re.findall(r"(\w+)=(\S+)", slurm("scontrol", "show", "job", waiting)))
                allowed = datetime.fromisoformat(job["Deadline"]) - datetime.fromisoformat(job["SubmitTime"])
                assert allowed.total_seconds() == pytest.approx(65 * 60, abs=30)
                assert (job["TimeLimit"], job["OverSubscribe"]) == ("00:05:00", "NO")
                slurm("scontrol", "update", f"JobId={waiting}", "Deadline=now+302")  # as if the hour had passed
                assert workflow.wait(400) == 1
            finally:
                workflow.terminate()
    assert states(run) == {
        "n1": ("measured", ""),
        "n2": ("measured", ""),
        "n3": ("missing", "SLURM has it drained (bad fan)"),
        "n4": ("missing", "its job did not start within 60m (cluster.start_within)"),
    }
    text = (tmp_path / "output").read_text()
    assert text.count("has been submitted") == 3 and "Missing nodes: n[3-4]" in text and "Traceback" not in text
    assert "bad fan" in (run / "report" / "index.html").read_text()

    slurm("scancel", busy)
    slurm("scontrol", "update", "NodeName=n3", "State=RESUME")
    wait_until(lambda: slurm("sinfo", "-hp", "main", "-o", "%T") == "idle")
    before = contents(run / "nodes")
    result = gpuchar(*arguments, cwd=folder, env=cluster)
    assert result.returncode == 0 and result.stdout.count("has been submitted") == 2, result.stdout
    assert before.items() < contents(run / "nodes").items()
    assert list(load(run).cells.query("status == 'ok'")["host"]) == ["n1", "n2", "n3", "n4"]


def test_plain_snakemake_measures_every_card_and_notices_an_absent_one(cluster, tmp_path):
    """The login node has no CuPy: only the nodes' command brings the emulator's."""
    variables = emulator.environment(memory_bytes=2**20)
    env = cluster | {"LD_LIBRARY_PATH": variables.pop("LD_LIBRARY_PATH")}
    on_nodes = ["env", f"PYTHONPATH={variables['PYTHONPATH']}", sys.executable, "-m", "gpuchar"]
    result = command(
        *("snakemake", "-s", ROOT / "Snakefile", "--profile", ROOT / "profiles" / "slurm", *OFTEN),
        *("--resources", "gpu=1", "--config", "run=007", "suites=memory", "sampling={min_samples: 2, max_samples: 2}"),
        "memory={tests: read, modes: seq, types: int4, pools: ab, threads: 128, chunk_size: 128k, max_chunks: 2}",
        "health={waive: slow_card}",  # the emulator's speed is that of a shared CPU
        f"""cluster={{nodes: "g[1-2]", command: {on_nodes}}}""",
        cwd=tmp_path,
        env=env,
    )
    assert result.returncode == 1 and "Bad nodes: g2" in result.stdout, result.stdout
    run = tmp_path / "results" / "007"
    assert states(run) == {"g1": ("measured", ""), "g2": ("incomplete", "it shows 1 GPU, and SLURM lists 2")}
    fleet = load(run)
    measured = fleet.facts.query("name == 'uuid'")[["host", "device", "text"]].to_numpy().tolist()
    assert measured == [[device.host, device.name, device.uuid] for device in fleet.devices] and len(measured) == 3


def test_a_plugin_runs_on_a_node_and_again_after_an_edit(cluster, tmp_path):
    plugin = write_plugin(tmp_path / "my plugins" / "mine.py")
    start = ("run", "--profile", "slurm", *OFTEN, "--config", "plugins=my plugins/mine.py", "suites=mine")
    for seconds in (1.0, 2.0):
        plugin.write_text(plugin.read_text().replace("1.0", str(seconds)))
        result = gpuchar(*start, "devices=cpu", "cluster.nodes=n1", cwd=tmp_path, env=cluster)
        assert result.returncode == 0, result.stdout
        assert load(tmp_path / "results/default").summary[["host", "median"]].to_numpy().tolist() == [["n1", seconds]]


def test_a_refused_job_and_a_node_without_a_gpu_give_their_reasons(cluster, tmp_path):
    start = ("run", "--profile", "slurm", *OFTEN, "--config", *TINY, "cluster.nodes=n1")
    assert gpuchar(*start, "cluster.reservation=absent", cwd=tmp_path, env=cluster).returncode == 1
    assert "reservation is invalid" in states(tmp_path / "results" / "default")["n1"][1]
    if not presence.vendor():
        assert gpuchar(*start, cwd=tmp_path, env=cluster).returncode == 1
        assert "shows no GPU" in states(tmp_path / "results" / "default")["n1"][1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--profile", "slurm"], "name the nodes"),
        (["--config", "cluster.nodes=n1"], "add --profile profiles/slurm"),
        (
            ["--profile", "slurm", "--config", "cluster.nodes=n1", "cluster.baseline=nowhere"],
            "cluster.baseline: nowhere",
        ),
    ],
)
def test_bad_input_submits_nothing(cluster, tmp_path, arguments, message):
    result = gpuchar("run", *arguments, cwd=tmp_path, env=cluster)
    assert result.returncode == 2 and message in result.stdout, result.stdout
    assert not (tmp_path / "results").exists()


def test_lint(cluster, tmp_path):
    arguments = ("--lint", "-s", ROOT / "Snakefile", "--config", "cluster={partition: main}")
    assert "good condition" in command("snakemake", *arguments, cwd=tmp_path, env=cluster).stdout
