"""A fleet's summary is queried. No answer depends on the file that holds it, or on how much is fetched at once."""

import asyncio
import json
import runpy
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from helpers import ROOT

import gpuchar
from gpuchar.analysis import fleet as fleets
from gpuchar.analysis import run as stored_runs
from gpuchar.analysis import summary
from gpuchar.analysis.tables import query
from gpuchar.cli import main
from gpuchar.fleet.gathering import aggregate_fleet, write_fleet_manifest
from gpuchar.judge import baseline
from gpuchar.judge.compare import matching, tally
from gpuchar.judge.compare.comparison import load_history
from gpuchar.measure.worker import call_once
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import read_manifest
from gpuchar.suite.results import where

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "synthetic_fleet.py"))
REASON = 'it said "no",\nand hung'
OPEN = {}


def rows_of_a_host(run=None):
    return len((run or OPEN["run"]).rows(host="node0002"))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Four hosts. In `after` one GPU is slow, one has a failed cell, and each figure had three processes."""
    rows = BENCHMARK["card_rows"]().query("test in ('read', 'copy', 'fma', 'stream')").reset_index(drop=True)
    folder, model = tmp_path_factory.mktemp("fleets"), gpuchar.load(BENCHMARK["REFERENCE"]).manifest
    for seed, name in enumerate(("before", "after")):
        table = BENCHMARK["healthy_fleet"](rows, 32, seed).assign(cell_rows=0)
        if name == "after":
            table = table.assign(processes=3, process_spread=0.001 * (1 + table.index % 3))
            is_slow = (table["host"] == "node0003") & (table["device"] == "gpu5") & (table["suite"] == "memory")
            table.loc[is_slow, BENCHMARK["FIGURES"]] *= 0.8
            table.loc[3 * len(rows), ["status", "reason"]] = "failed", REASON
        fleet = RunFolder(folder / name)
        BENCHMARK["write_fleet"](fleet, table, model)
        write_fleet_manifest(fleet, read_manifest(fleet.fleet_plan))
        aggregate_fleet(fleet)
    return folder


@pytest.fixture
def make_large(monkeypatch):
    def make():
        monkeypatch.setattr(fleets, "LARGE_BYTES", 0)
        monkeypatch.setattr(stored_runs, "PIECE_ROWS", 800)
        monkeypatch.setattr(matching, "FIGURES_AT_ONCE", 400)

    return make


def as_format_2(folder):
    """Its row groups each had some tests of some hosts, and at first it had no quartiles."""
    rows = summary.read_compact_summary(folder.summary).drop(columns="slow_quartile")
    rows.assign(row=rows.index).sort_values("test").to_parquet(folder.columnar_summary, row_group_size=300, index=False)


@pytest.mark.slow
def test_the_verdict_is_the_same_from_parquet_alone(stored, make_large, tmp_path, capsys):
    site = tmp_path / "site.yaml"
    site.write_text("thresholds: [{test: read, type: int4, min_share: 90%}, {test: nothing, max: 1 s}]")
    folder = RunFolder(shutil.copytree(stored / "after", tmp_path / "it's [a] copy*" / "host=other" / "after"))
    arguments = ["check", str(folder.path), "--thresholds", str(site), "--baseline", str(stored / "before")]

    def answer():
        assert main([*arguments, "--format", "json"]) == 1
        return json.loads(capsys.readouterr().out)

    whole = answer()
    make_large()
    gpuchar.load(folder.path).store_columnar()
    folder.summary.unlink()
    assert answer() == whole
    slow = {(f["host"], f["device"]) for f in whole["findings"] if f["code"] == "slow_card"}
    assert slow == {("node0003", "gpu5")}
    cells = {f["kind"]: set(f["cells"]) for f in whole["findings"] if (f["host"], f["device"]) in slow}
    reads, copies = ({f"memory/{test}/{mode}/int4" for mode in ("seq", "con", "dis")} for test in ("read", "copy"))
    assert cells["threshold"] == reads and cells["slow_card"] == cells["low_bandwidth-range"] == reads | copies


@pytest.mark.slow
def test_the_comparison_is_the_same(stored, make_large, monkeypatch):
    def moved(step):
        return step.figures[step.figures["verdict"].isin(["worse", "better"])].reset_index(drop=True)

    whole = load_history([stored / "before", stored / "after"]).overall
    make_large()
    large = load_history([stored / "before", stored / "after"]).overall
    assert large.tally == whole.tally and whole.tally["worse"] > 5 and len(large.figures) < len(whole.figures) / 4
    pd.testing.assert_frame_equal(moved(large), moved(whole))
    pd.testing.assert_frame_equal(large.one_sided, whole.one_sided)
    assert large.newly_failed["reason"].tolist() == [REASON]
    assert large.slower_families.to_dict("records") == whole.slower_families.to_dict("records") != []
    monkeypatch.setattr(tally, "MOST_LISTED", 2)
    capped = load_history([stored / "before", stored / "after"]).overall
    assert capped.tally == whole.tally and capped.regressed and capped.unlisted > 0


@pytest.mark.parametrize("is_old", [False, True])
def test_parquet_alone_holds_the_whole_summary(stored, make_large, tmp_path, is_old):
    folder = RunFolder(shutil.copytree(stored / "after", tmp_path / "copy"))
    expected, cells = summary.read_summary(folder.summary), gpuchar.load(folder.path).cells
    make_large()
    if is_old:
        as_format_2(folder)
        expected["slow_quartile"] = float("nan")
    else:
        gpuchar.load(folder.path).store_columnar()
    folder.summary.unlink()
    run = gpuchar.load(folder.path)
    pieces = list(run.pieces())
    assert len(pieces) > 1 and REASON in set(expected["reason"])
    pd.testing.assert_frame_equal(run.summary, expected)
    pd.testing.assert_frame_equal(pd.concat(pieces, ignore_index=True), expected)
    pd.testing.assert_frame_equal(run.cells, cells)
    pd.testing.assert_frame_equal(run.rows(host="node0004", test="fma"), where(expected, host="node0004", test="fma"))
    folder.columnar_summary.write_bytes(folder.columnar_summary.read_bytes()[:-100])
    with pytest.raises(gpuchar.GpucharError, match=r"summary\.parquet is damaged"):
        gpuchar.load(folder.path).findings  # noqa: B018


def test_an_edited_summary_is_not_hidden_by_its_parquet(stored, make_large, tmp_path):
    make_large()
    folder = RunFolder(shutil.copytree(stored / "before", tmp_path / "copy"))
    gpuchar.load(folder.path).store_columnar()
    assert not gpuchar.load(folder.path).damage
    header, *lines = folder.summary.read_text().splitlines(keepends=True)
    folder.summary.write_text("".join([header, *sorted(lines, key=lambda line: line.split(",")[2:])]))
    assert not gpuchar.load(folder.path).damage
    folder.summary.write_text("".join([header, *(line for line in lines if not line.startswith("node0002,gpu1,"))]))
    assert "lacks rows" in gpuchar.load(folder.path).damage[0].message


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-60],
        lambda text: text.replace(",ok,", ",fine,", 1),
        lambda text: text.replace(",card,1,0,", ",card,1,,", 1),
    ],
)
def test_a_damaged_row_is_an_error_that_names_the_file(stored, tmp_path, damage):
    folder = RunFolder(shutil.copytree(stored / "before", tmp_path / "copy"))
    folder.summary.write_text(damage(folder.summary.read_text()))
    with pytest.raises(gpuchar.GpucharError, match=r"copy/summary\.csv is damaged"):
        gpuchar.load(folder.path).summary  # noqa: B018


def test_a_fork_can_query_what_its_parent_has_open(stored):
    run = gpuchar.load(stored / "before")
    expected, OPEN["run"] = rows_of_a_host(run), run
    assert asyncio.run(call_once(rows_of_a_host)) == rows_of_a_host(run) == expected > 0


def test_text_stays_text(stored):
    assert gpuchar.load(stored / "before").rows(host="x') OR ('a' = 'a").empty


def test_duckdb_may_not_get_extensions():
    settings = query("SELECT name, value FROM duckdb_settings()").set_index("name")["value"]
    assert settings["autoinstall_known_extensions"] == settings["autoload_known_extensions"] == "false"


def test_a_very_large_baseline_is_sampled(stored, make_large, monkeypatch):
    make_large()
    monkeypatch.setattr(baseline, "BASELINE_CARDS", 16)
    assert baseline.baseline_rows(str(stored / "before"), "--baseline")["host"].nunique() == 2


def test_running_out_of_memory_is_exit_2(stored):
    script = (
        "import sys, numpy, gpuchar.cli, gpuchar.judge.runs as runs\n"
        "runs.judge = lambda *_: numpy.ones(2**50, 'u1')\n"
        "sys.exit(gpuchar.cli.main())"
    )
    command = [sys.executable, "-c", script, "check", stored / "before"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("gpuchar: error: out of memory.")
