"""What the analysis makes of real runs of healthy GPUs."""

import re

import pytest
from helpers import ROOT

from gpuchar import load
from gpuchar.report.datasheet import entries
from gpuchar.suites.hierarchy.report import levels
from gpuchar.suites.memory.plots import by_pool
from gpuchar.suites.memory.report import evenness
from gpuchar.units import KIB


@pytest.fixture(scope="module", params=["h100", "h200"])
def run(request):
    return load(ROOT / "results" / f"reference-{request.param}")


@pytest.mark.slow
def test_a_healthy_card_has_only_notes(run):
    assert set(run.findings["severity"]) == {"note"}


def test_the_inferred_caches_are_the_stated_ones(run):
    found = levels(run)
    assert list(found) == ["L1", "near L2", "far L2", "DRAM"]
    sizes = [found[name].capacity_bytes for name in ("L1", "near L2", "far L2")]
    assert sizes == pytest.approx([256 * KIB, run.device.cache_bytes / 2, run.device.cache_bytes], rel=0.1)


def test_the_report_names_all_that_the_search_chose(run):
    *_, table = by_pool(run)
    chosen = table.set_index("test")["int8"]
    assert re.fullmatch(r"\d+ × \d+", chosen["read"])
    assert re.fullmatch(r"\d+ × \d+, [\d.]+ MiB ahead", chosen["copy"])


def test_a_sinking_clock_does_not_count_as_uneven_memory(run):
    (sentence,) = evenness(run)
    deficit = float(re.search(r"none counts as slow.* the slowest is ([\d.]+)% below", sentence)[1])
    assert deficit < 2 or re.search("The GPU lowered its clock|vary too much", sentence)


def test_each_latency_that_the_verdict_judges_stands_beside_its_expected_range(run):
    shown = {entry.line.label: entry.expected for entry in entries(run)}
    assert all(shown[f"Latency of {level}"] for level in ("L1", "near L2", "DRAM"))
