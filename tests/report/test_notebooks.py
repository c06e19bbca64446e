"""Every notebook is executed, on figures from real hardware where it can be."""

import shutil

import emulator
import nbformat
import pytest
from helpers import DATA, ROOT, in_this_process, measure_cell
from small_suites import SMALL, shorten
from stored_runs import CARD, store_run

from gpuchar import GpucharError
from gpuchar.report.notebooks import execute, execute_to
from gpuchar.report.pages import render
from gpuchar.store.cells import Record
from gpuchar.store.folder import RunFolder

NOTEBOOKS = sorted(
    path.stem for path in ROOT.glob("notebooks/*.ipynb") if path.stem not in ("integrity", "collective", "chip")
)
NOT_IN_FORMAT_1 = {"hierarchy": 2}  # sections


def outputs_of(path):
    return [output.data for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", ())]


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_shows_figures(tmp_path, capsys, name):
    folder = RunFolder(shutil.copytree(DATA / f"format-1-{'fleet' if name == 'fleet' else 'h100'}", tmp_path / "run"))
    if name == "compare":
        assert in_this_process(capsys, "compare", folder.path, folder.path, "--report", tmp_path / "page")[0] == 0
    elif name == "suite":  # as for a shipped suite that has been deleted
        execute_to(
            folder.notebook(name), ROOT / "notebooks" / "suite.ipynb", {"run_folder": "..", "suite": "hierarchy"}
        )
    else:
        execute(name, folder)
    (path,) = tmp_path.rglob(f"{name}.ipynb")
    outputs = outputs_of(path)
    expected = "text/html" if name == "fleet" else "image/png"  # that fleet has too few GPUs for a plot
    assert any(expected in output for output in outputs)
    empty = sum("did not include this test" in output.get("text/html", "") for output in outputs)
    assert empty == NOT_IN_FORMAT_1.get(name, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "points", "shown"),
    [
        (
            "integrity",
            ["units/all/all", "memory/all/all"],
            ["in 13 kinds of execution unit", "4 of 4", "Memory patterns"],
        ),
        ("hierarchy", ["map/all/all", "occupancy/all/all"], ["L2 latency of each SM", "Read bandwidth by occupancy"]),
        (
            "compute",
            ["tensor/all/bf16", "gemm/all/fp8", "roofline/all/fp32"],
            ["has a faster instruction", "64 × 64 × 64", "The tensor cores need about"],
        ),
    ],
)
def test_a_notebook_shows_what_format_1_lacks(emulated, monkeypatch, tmp_path, suite, points, shown):
    (card,) = emulator.cards(major=10)
    shorten(monkeypatch, card)
    records = {f"{suite}/{point}": measure_cell(card, f"{suite}/{point}", **SMALL[suite]) for point in points}
    execute(suite, folder := store_run(tmp_path, records, card).folder)
    text = str(outputs_of(folder.notebook(suite)))
    assert [words for words in shown if words not in text] == []


@pytest.mark.slow
def test_without_a_gpu_a_suite_has_one_line_and_an_example(tmp_path):
    cpu = CARD.model_copy(update={"name": "cpu", "backend": "cpu"})
    folder = store_run(tmp_path, {"storm/bare/all/all": Record("skipped", "needs a GPU")}, cpu).folder
    execute("storm", folder)
    render("storm", folder)
    (cell,) = nbformat.read(folder.notebook("storm"), 4).cells
    assert "need a GPU" in cell.source and 'href="example-storm.html"' in folder.page("storm").read_text()
    example = folder.page("example-storm").read_text()
    assert "not measured on your machine" in example and "<img" in example and str(ROOT) not in example


@pytest.mark.parametrize(("code", "error"), [("bytes(2**62)", MemoryError), ("import os; os._exit(9)", GpucharError)])
def test_a_notebook_that_runs_out_of_memory_says_so(tmp_path, code, error):
    notebook = nbformat.read(ROOT / "notebooks" / "storm.ipynb", 4)
    notebook.cells[2].source = code
    nbformat.write(notebook, tmp_path / "hungry.ipynb")
    with pytest.raises(error):
        execute_to(tmp_path / "out.ipynb", tmp_path / "hungry.ipynb", {})
