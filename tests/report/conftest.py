"""Sick runs and a host with eight GPUs, made from the real figures of the reference H100."""

import json
import shutil
from copy import deepcopy
from fnmatch import fnmatch

import pytest
from helpers import ROOT
from stored_runs import store_run

from gpuchar import load
from gpuchar.judge.runs import aggregate
from gpuchar.report import display

REFERENCE = ROOT / "results" / "reference-h100"
FEW_CELLS = ["memory/read/seq/int[48]", "compute/fma/*", "transfer/h2d/engine/pinned", "launch/batch/*"]


def real_records(*patterns):
    run = load(REFERENCE)
    wanted = [cell for cell in run.manifest.planned() if any(fnmatch(cell.point, pattern) for pattern in patterns)]
    return run.device, {cell.point: deepcopy(run.records[cell]) for cell in wanted}


def slowed(record, factor, part=...):
    record = deepcopy(record)
    for samples in record.samples.values():
        samples[:] = [
            s._replace(value=s.value * factor) if s.unit.endswith("/s") and part in (..., s.part) else s
            for s in samples
        ]
    return record


def make_sick(path):
    """A slow chunk, slow arithmetic, wrong data in the soak, and a launch cell that crashed."""
    card, records = real_records("memory/*read/seq/*", "compute/fma/*", "compute/soak/*", "launch/*", "storm/*")
    records["memory/read/seq/int4"] = slowed(records["memory/read/seq/int4"], 0.9, part=7)
    records["compute/fma/all/fp32"] = slowed(records["compute/fma/all/fp32"], 0.8)
    records["compute/soak/all/all"].fail("wrong_data", "a product is wrong at byte 4096")
    for name in (name for name in records if name.startswith("launch/batch/host")):
        records[name].fail("crash", "the cell's process was killed by SIGSEGV")
        (log := path / "logs" / "gpu0" / f"{name}.log").parent.mkdir(parents=True)
        log.write_text("Fatal Python error: <Segmentation fault>\n")
    aggregate(store_run(path, records, card).folder)
    return path


def make_eight_cards(path, *patterns):
    """No two GPUs have the same figures, and the memory of gpu5 is slow."""
    card, records = real_records(*patterns or FEW_CELLS)
    cards = [card.model_copy(update={"name": f"gpu{i}", "uuid": f"GPU-{i}"}) for i in range(8)]
    each = {
        name: [slowed(record, 0.85 if i == 5 and name.startswith("memory") else 1 - i / 2000) for i in range(8)]
        for name, record in records.items()
    }
    aggregate(store_run(path, each, *cards).folder)
    return path


@pytest.fixture(scope="session")
def sick(tmp_path_factory):
    return make_sick(tmp_path_factory.mktemp("sick"))


@pytest.fixture(scope="session")
def eight_cards(tmp_path_factory):
    return make_eight_cards(tmp_path_factory.mktemp("eight_cards"))


@pytest.fixture
def without_raw(sick, tmp_path):
    return shutil.copytree(sick, tmp_path / "copy", ignore=shutil.ignore_patterns("raw"))


@pytest.fixture
def blocks_of(monkeypatch):
    """Runs a notebook's code in this process, and gives each block with its marks. No figure is rasterised."""

    def run(path, name):
        shown, names = [], {"run_folder": path}

        def collect(block, **marks):
            if isinstance(block, display.Marked):
                collect(block.block, **marks | block.marks)
            else:
                shown.append((block, marks))

        monkeypatch.setattr(display, "_emit", collect)
        for cell in json.loads((ROOT / "notebooks" / f"{name}.ipynb").read_text())["cells"]:
            if cell["cell_type"] == "code" and not cell["metadata"].get("tags"):
                exec("".join(cell["source"]), names)
        return shown

    return run
