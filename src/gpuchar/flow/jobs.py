"""The workflow's jobs. Each takes its script's arguments, and imports only what it needs: start-up time is most of
a cell's cost."""

import gc
import os
from pathlib import Path

from gpuchar.store.folder import RunFolder


def discover(folder: str, config_json: str) -> None:
    from gpuchar.config.model import FullConfig
    from gpuchar.flow.opening import write_plan

    write_plan(FullConfig.model_validate_json(config_json), RunFolder(Path(folder)))


def measure(folder: str, name: str, settings: str) -> None:
    # Snakemake sets these to the job's threads, before NumPy reads them. A figure must not depend on --cores.
    for library in ("OMP", "GOTO", "OPENBLAS", "MKL"):
        os.environ.pop(f"{library}_NUM_THREADS", None)
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # the search reads every installed package's metadata
    gc.disable()

    from gpuchar.flow.progress import outcome
    from gpuchar.measure.runner import Job
    from gpuchar.measure.supervisor import die_with_parent, supervise
    from gpuchar.store.cells import Cell
    from gpuchar.store.manifest import read_manifest

    gc.freeze()  # imports leave no garbage: neither the worker nor the exit need look through them
    gc.enable()
    die_with_parent()
    run, cell = RunFolder(Path(folder)), Cell(*name.split("/"))
    manifest = read_manifest(run.manifest)
    others = [device for device in manifest.devices if device.name != cell.device and device.backend != "cpu"]
    job = Job(cell, manifest.device(cell.device), settings, others)
    record = supervise(job, run.raw(cell), manifest.config["sampling"]["timeout_s"], run.state)
    total = str(len(manifest.cells))
    print(f"[{len(run.stored_cells()):>{len(total)}}/{total}] {name:<40} {outcome(record)}\n", end="")


def aggregate(folder: str) -> None:
    from gpuchar.analysis.run import open_run
    from gpuchar.analysis.summary import write_summary
    from gpuchar.flow.gathering import aggregate_fleet

    run = open_run(folder)
    if not run.manifest.nodes:
        write_summary(run.folder.summary, run.summary)
    elif (run.path / "nodes").is_dir():
        aggregate_fleet(run.folder)


def notebook(folder: str, name: str) -> None:
    from gpuchar.report.notebooks import execute

    print(f"Rendering {name}\n", end="", flush=True)  # one write, for jobs run side by side
    execute(name, RunFolder(Path(folder)))


def page(folder: str, name: str) -> None:
    from gpuchar.report.pages import render

    render(name, RunFolder(Path(folder)))


def node(folder: str, host: str) -> None:
    from gpuchar.flow.node import measure_node

    raise SystemExit(measure_node(RunFolder(Path(folder)), host))


def fleet_report(folder: str) -> None:
    from gpuchar.flow.gathering import write_fleet_manifest
    from gpuchar.store.manifest import read_manifest

    fleet = RunFolder(Path(folder))
    write_fleet_manifest(fleet, read_manifest(fleet.fleet_plan))
    aggregate(folder)
    notebook(folder, "fleet")
    page(folder, "fleet")
