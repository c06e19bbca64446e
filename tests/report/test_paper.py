"""Figures and LaTeX for a paper."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import DATA, ROOT, contents
from named_runs import stored_run
from stored_runs import store_run

from gpuchar import load
from gpuchar.cli.export import main
from gpuchar.report.headlines import headlines
from gpuchar.report.paper import figures, latex
from gpuchar.report.paper.points import points_of
from gpuchar.store.cells import Record, Sample
from gpuchar.suite import theme
from gpuchar.suite.results import sweep_rows, where

RUNS = [DATA / "format-2-h100", DATA / "format-2-h200"]
ODD_NAME = r"=A&B_#1 100% $x^{2}~ \input{nothing} [é] <ж>"
needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def exported(folder, form, *runs):
    assert main([*map(str, runs), "--to", str(folder), "--format", form]) == 0
    return folder / form


def compiled(folder):
    """With the class's own margins, which leave less room than the example's."""
    example = folder / "example.tex"
    example.write_text(re.sub(r".*geometry.*", "", example.read_text()))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "example.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Float too large" not in done.stdout, done.stdout[-2000:]
    return (folder / "example.pdf").read_bytes()


@needs_tex
@pytest.mark.slow
def test_two_runs_stand_side_by_side_in_a_table_that_compiles(tmp_path, monkeypatch):
    monkeypatch.setattr(latex, "ROWS_A_TABLE", 30)
    folder = exported(tmp_path, "latex", *RUNS)
    assert compiled(folder).startswith(b"%PDF")
    text = (folder / "datasheet.tex").read_text()
    first, second = ({line.label: line.text for line in headlines(load(run))} for run in RUNS)
    rows = {row[0]: row[1::3] for row in (line.split(" & ") for line in text.splitlines()) if row[0] in first}
    assert rows == {label: [latex.escaped(first[label]), latex.escaped(second[label])] for label in first}
    assert text.count(r"\begin{table*}") == 2
    assert all(load(run).device.model in (folder / "method.tex").read_text() for run in RUNS)


def test_the_method_counts_the_noisy_cells(tmp_path):
    folder = exported(tmp_path, "latex", ROOT / "results" / "reference-h200")
    assert "In 29 of them, some figure did not reach the precision." in (folder / "method.tex").read_text()


@needs_tex
@pytest.mark.slow
def test_a_name_stays_text_in_latex(tmp_path):
    folder = exported(tmp_path, "latex", stored_run(tmp_path / "run", "secret-host", "hung", model=ODD_NAME))
    assert compiled(folder).startswith(b"%PDF")
    method = (folder / "method.tex").read_text(encoding="ascii")
    assert r"=A\&B\_\#1 100\% \$x" in method and "and 1 failed" in method and "secret-host" not in method


@needs_tex
@pytest.mark.slow
def test_the_table_of_instructions_has_a_gap_where_a_gpu_lacks_one(tmp_path):
    def run_with(name, latencies):
        samples = {
            instruction: [Sample("latency", cycles, "cycles"), Sample("throughput", 128, "1/cycle")]
            for instruction, cycles in latencies.items()
        }
        return store_run(tmp_path / name, {"chip/instructions/all/all": Record(samples=samples)}).path

    many = {f"op_{number}": 20 for number in range(70)}
    folder = exported(tmp_path, "latex", run_with("old", {"fma.f32": 6}), run_with("new", {"fma.f32": 4, **many}))
    text = (folder / "instructions.tex").read_text()
    assert "fma.f32 & 6.00 & 128 & 4.00 & 128 " in text and r"op\_69 &  &  & 20.0 & 128 " in text
    assert "{Test H100 (old)}" in text and compiled(folder).startswith(b"%PDF")


def test_the_points_are_the_summarys_figures():
    run = load(RUNS[0])
    rows = sweep_rows(run, suite="hierarchy", test="latency", metric="cycles").assign(line="load")
    _, axes = theme.panel("curve", "size", "cycles")
    theme.curves(axes, rows, "size_bytes", "line")
    theme.draw_limit(axes, 700)
    points = points_of(axes)
    expected = rows[["size_bytes", "median", "ci_low", "ci_high"]].to_numpy()
    assert where(points, series="load")[["x", "y", "low", "high"]].to_numpy() == pytest.approx(expected)
    assert where(points, series=theme.PEAK)[["x", "y"]].fillna(-1).to_numpy().tolist() == [[-1, 700]]

    rows = where(run.measured, suite="memory", test="copy")
    points = points_of(theme.bars("bars", rows, "type", "mode", "bandwidth").axes[0]).set_index(["y", "series"])
    shown = points.loc[list(zip(rows["type"], rows["mode"], strict=True)), ["x", "low", "high"]].to_numpy()
    assert shown == pytest.approx(rows[["median", "ci_low", "ci_high"]].to_numpy() / 1e9)

    _, axes = theme.panel("tiles")
    axes.imshow([[1, 2], [3, np.nan]])
    assert points_of(axes)[["x", "y", "value"]].to_numpy().tolist() == [[0, 0, 1], [1, 0, 2], [0, 1, 3]]


@pytest.mark.slow
def test_figures_have_a_columns_width_for_each_gpu_and_keep_their_text(tmp_path):
    runs = [stored_run(tmp_path / "a", "n1", model=ODD_NAME), stored_run(tmp_path / "b", "n2")]
    for count in (1, 2):
        folder = exported(tmp_path / str(count), "figures", *runs[:count])
        tables = sorted(folder.glob("*.csv"))
        assert len(tables) == 6 and len(list(folder.iterdir())) == 18
        for table in tables:
            pdf, svg = table.with_suffix(".pdf").read_bytes(), ElementTree.parse(table.with_suffix(".svg")).getroot()
            assert float(re.search(rb"MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(count * 3.33 * 72)
            assert b"/FontFile2" in pdf and b"/Type3" not in pdf
            texts, points = [each.text for each in svg.findall(".//{*}text")], pd.read_csv(table)
            assert texts.count(points["x_label"][0]) == count and (ODD_NAME in texts) == (count == 2)
            assert points["gpu"].nunique() == count and points["gpu"][0] == f"'{ODD_NAME}"
    assert contents(exported(tmp_path / "again", "figures", runs[0])) == contents(tmp_path / "1/figures")


@pytest.mark.slow
def test_every_plot_of_the_pages_is_exported(blocks_of):
    run = load(ROOT / "results" / "reference-h100")
    pages = [suite for suite in run.suites if suite not in ("memory", "graph")]  # slow, and with drawings
    shown = [b for page in pages for b, _ in blocks_of(run.path, page) if isinstance(b, figures.Figure)]
    made = [figure for page in pages for figure in figures._named_plots(run.of_suite(page)).values()]
    assert sorted(f.get_suptitle() for f in made) == sorted(f.get_suptitle() for f in shown) and len(shown) > 30


def test_panels_share_their_range_and_stay_in_their_place():
    panels = {name: theme.panel("rate", "size", "GB/s")[0] for name in "abc"}
    for height, panel in enumerate(panels.values(), 1):
        panel.axes[0].plot([0, 1], [height, height + 0.01])
    figures._side_by_side(panels, with_names=True)
    ((low, high),) = {panel.axes[0].get_ylim() for panel in panels.values()}
    assert low < 0.95 and high > 3.01
    a, b, c = (panel.axes[0].bbox for panel in panels.values())
    assert a.x1 < 3.33 * 72 < b.x0 and a.y0 == b.y0 and c.y1 < a.y0 and c.x0 == a.x0
