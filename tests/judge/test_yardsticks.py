"""Which yardstick applies, and what the verdict says that it judged. benchmarks/catalogue has the faults themselves."""

import json
import math
import shutil
from functools import partial

import pytest
from helpers import ROOT, in_this_process, measure_run
from stored_runs import CARD, READ, record_of, store_run

from gpuchar import load
from gpuchar.analysis.summary import read_summary, write_summary
from gpuchar.findings import finding
from gpuchar.report.datasheet import entries
from gpuchar.report.headlines import verdict_sentence
from gpuchar.store.findings import write_findings
from gpuchar.store.folder import RunFolder

pytestmark = pytest.mark.slow

REFERENCE = ROOT / "results" / "reference-h100"


@pytest.fixture
def check(capsys):
    return partial(in_this_process, capsys, "check")


PRODUCTS = "test == 'gemm' and metric != 'work_per_cycle'"  # as a lower clock slows them


def slowed(path, factor, query):
    """The reference run without its raw files."""
    folder = RunFolder(shutil.copytree(REFERENCE, path, ignore=shutil.ignore_patterns("raw", "notebooks", "report")))
    rows = read_summary(folder.summary)
    rows.loc[rows.eval(query), ["median", "ci_low", "ci_high", "share"]] *= factor
    write_summary(folder.summary, rows)
    return path


def failing(outcome):
    return {finding["code"] for finding in json.loads(outcome[1])["findings"] if finding["fails"]}


def test_a_threshold_adds_a_bound_and_removes_none(check, tmp_path):
    run = slowed(tmp_path / "run", 0.7, "suite == 'memory' and test == 'read' and type == 'int4'")
    code, text = check(run)
    assert code == 1 and "6 healthy GPUs of this model" in text
    for least, codes in ((2, {"low_bandwidth"}), (3, {"low_bandwidth", "threshold"})):
        (tmp_path / "site.yaml").write_text(f"thresholds: {{suite: memory, test: read, type: int4, min: {least} TB/s}}")
        assert failing(check(run, "--thresholds", tmp_path / "site.yaml", "--format", "json")) == codes


def test_a_host_link_that_a_virtual_machine_may_narrow_is_not_called_healthy(check, tmp_path):
    run = slowed(tmp_path / "run", 0.29, "suite == 'transfer'")
    code, text = check(run)
    assert code == 0 and "as on PCIe 3 x16 or PCIe 4 x8" in text and "host link" not in sentence(run)
    assert "host link" in sentence(REFERENCE)
    assert failing(check(run, "--baseline", REFERENCE, "--format", "json")) == {"slow_card"}


def test_a_waived_clock_does_not_cover_the_work_per_cycle(check, tmp_path):
    run = slowed(tmp_path / "run", 0.9, "test == 'fma'")
    assert failing(check(run, "--format", "json")) == {"slow_arithmetic", "low_clock"}
    assert failing(check(run, "--waive", "low_clock", "--format", "json")) == {"slow_arithmetic"}


def test_a_baseline_judges_a_model_that_is_not_listed(check, tmp_path):
    card = CARD.model_copy(update={"model": "New Card"})
    for name, rate in (("good", 3.2e12), ("same", 3.195e12), ("slow", 3.0e12)):
        store_run(tmp_path / name, {READ: record_of(rate, limit=3.35e12)}, card)
    assert check(tmp_path / "slow")[0] == check(tmp_path / "same", "--baseline", tmp_path / "good")[0] == 0
    code, text = check(tmp_path / "slow", "--baseline", tmp_path / "good")
    assert code == 1 and "6.2% slower than the baseline" in text
    code, text = check(tmp_path / "slow", "--baseline", REFERENCE)
    assert code == 2 and "no GPU of this run's model" in text


def test_a_slow_baseline_does_not_excuse_a_card(check, tmp_path):
    run = slowed(tmp_path / "run", 0.8, "suite == 'memory'")
    assert failing(check(run, "--baseline", run, "--format", "json")) == {"low_bandwidth"}


def test_the_cards_of_one_host_are_set_against_each_other(tmp_path):
    cards = [CARD.model_copy(update={"name": f"gpu{i}"}) for i in range(8)]
    records = [record_of(3.2e12 * (0.97 if i == 5 else 1), limit=3.35e12) for i in range(8)]
    found = store_run(tmp_path, {READ: records}, *cards).finding_list
    assert [(f.code, f.device) for f in found if f.counts] == [("slow_card", "gpu5")]


@pytest.mark.parametrize(("test", "codes"), [("gemm", set()), ("h2d", {"slow_link"})])
def test_a_waived_power_limit_covers_what_it_costs_and_no_more(check, tmp_path, test, codes):
    folder = RunFolder(
        shutil.copytree(REFERENCE, tmp_path / "run", ignore=shutil.ignore_patterns("notebooks", "report"))
    )
    manifest = json.loads(folder.manifest.read_text())
    manifest["devices"][0] |= {"power_limit_w": 350, "default_power_limit_w": 700}
    folder.manifest.write_text(json.dumps(manifest))
    shutil.rmtree(folder.path / "raw")
    slow = {"gemm": (0.7, PRODUCTS), "h2d": (0.15, "test == 'h2d'")}[test]
    shutil.copy(slowed(tmp_path / "slow", *slow) / "summary.csv", folder.summary)
    assert "power_limit" in failing(check(folder.path, "--format", "json"))
    assert failing(check(folder.path, "--waive", "power_limit", "--format", "json")) == codes


def test_a_small_run_passes_and_says_what_it_left_out(check, tmp_path):
    cells = {READ: record_of(3.2e12, limit=3.35e12), "launch/sync/host/all": record_of(9e-6, "s", variant="native 0B")}
    code, text = check(store_run(tmp_path, cells).path)
    assert code == 0 and "Judged: memory bandwidth." in text and "Not judged: the speed of launch." in text
    assert "asked for 2 cells of a standard run's 139, and has no figures of hierarchy" in text


def test_a_run_of_the_cpu_passes_and_claims_nothing(check, tmp_path):
    cpu = CARD.model_copy(update={"name": "cpu", "backend": "cpu", "model": "Some CPU"})
    code, text = check(store_run(tmp_path, {READ: record_of(1e10)}, cpu, devices="cpu").path)
    assert code == 0 and "No figure's speed was judged." in text and "healthy" not in text


def test_the_library_and_the_command_give_one_verdict(check, tmp_path):
    run = slowed(tmp_path / "run", 0.65, "better == 'higher'")
    findings = json.loads(check(run, "--format", "json")[1])["findings"]
    assert [f["message"] for f in findings] == list(load(run).findings["message"])
    assert {"low_bandwidth", "slow_arithmetic", "slow_cache"} <= {f["code"] for f in findings}


def test_the_configs_baseline_is_copied_into_the_run(check, tmp_path):
    result = measure_run(tmp_path, "devices=cpu", "health.baseline=nowhere")
    assert result.returncode == 2 and "health.baseline" in result.stdout and not list(tmp_path.rglob("raw"))
    assert measure_run(tmp_path, "devices=cpu").returncode == 0
    run, good = tmp_path / "results" / "default", RunFolder(tmp_path / "good")
    shutil.copytree(run, good.path, ignore=shutil.ignore_patterns("raw"))
    rows = read_summary(good.summary)
    rows[["median", "ci_low", "ci_high"]] *= 1000
    write_summary(good.summary, rows)
    assert measure_run(tmp_path, "devices=cpu", "health.baseline=good").returncode == 0
    shutil.rmtree(good.path)
    assert failing(check(run, "--format", "json")) == {"slow_card"}
    assert measure_run(tmp_path, "devices=cpu").returncode == 0
    assert check(run)[0] == 0


def sentence(path):
    return verdict_sentence(load(path).per_device()[0])


def with_settings(path, health, **device):
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["config"]["health"] |= health
    manifest["devices"][0] |= device
    (path / "manifest.json").write_text(json.dumps(manifest))
    return path


@pytest.mark.parametrize(("factor", "code"), [(0.5, 0), (0.05, 1)])
def test_a_waived_cause_explains_only_so_much_and_is_never_called_healthy(check, tmp_path, factor, code):
    run = with_settings(slowed(tmp_path / "run", factor, "suite == 'compute'"), {"waive": ["foreign_process"]})
    shared = finding("foreign_process", "reference", "gpu0", count="1 other process", cells="compute")
    write_findings(run / "findings.csv", [shared])
    assert check(run)[0] == code
    assert code or (
        "but is slow in arithmetic, tensor cores, matrix products and clocks" in sentence(run)
        and "3 findings waived" in sentence(run)
    )


@pytest.mark.parametrize(("factor", "code"), [(0.6, 0), (0.2, 1)])
def test_what_a_declared_power_limit_costs_is_shown(check, tmp_path, factor, code):
    run = with_settings(slowed(tmp_path / "run", factor, PRODUCTS), {"power_limit_w": 350}, power_limit_w=350)
    outcome = check(run)
    assert outcome[0] == code
    assert code or ("declared_limit" in outcome[1] and "but is slow in clocks" in sentence(run))


def test_cells_with_no_yardstick_are_listed(check):
    assert "cells (memory/copy/con/int32" in check(REFERENCE)[1]


def test_a_given_baseline_adds_to_the_runs_own(check, tmp_path):
    run = slowed(tmp_path / "run", 0.5, "suite == 'transfer'")
    shutil.copy(REFERENCE / "summary.csv", run / "baseline.csv")
    assert failing(check(run, "--baseline", run, "--format", "json")) == {"slow_card"}


@pytest.mark.parametrize("factor", [0, math.inf, math.nan])
def test_an_impossible_figure_does_not_pass(check, tmp_path, factor):
    code, text = check(slowed(tmp_path / "run", factor, "test == 'write'"))
    assert code and "damaged" in text


def test_a_good_clock_does_not_pass_a_rate_that_has_no_reference(tmp_path):
    run = slowed(tmp_path / "run", 0.2, "test == 'gemm' and metric != 'clock'")
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["config"]["compute"]["matrix_size"] = 16384
    (run / "manifest.json").write_text(json.dumps(manifest))
    assert "compute/gemm" in load(run).verdict.coverage["reference", "gpu0"].unjudged
    assert {entry.state for entry in entries(load(run)) if entry.line.source[1] == "gemm"} == {""}


def test_a_headline_of_a_slow_mode_does_not_pass(tmp_path):
    run = load(slowed(tmp_path / "run", 0.7, "test == 'read' and mode == 'seq'"))
    assert [entry.state for entry in entries(run) if entry.line.label == "Memory read"] == ["error"]


def test_each_host_of_a_fleet_is_judged_by_its_own_library(check, capsys, tmp_path):
    for number, (factor, version) in enumerate(
        ((1, "13.1.0.3"), (1, "13.1.0.3"), (0.94, "12.9.1.4"), (0.94, "13.1.0.3"))
    ):
        run = slowed(tmp_path / str(number), factor, "test == 'gemm' and metric != 'clock'")
        for file in (run / "manifest.json", run / "summary.csv", run / "findings.csv"):
            text = file.read_text().replace("13.1.0.3", version).replace("GPU-", f"GPU-{number}")
            file.write_text(text.replace('"reference"', f'"n{number}"').replace("reference,gpu0", f"n{number},gpu0"))
    assert in_this_process(capsys, "merge", *tmp_path.iterdir(), "--to", tmp_path / "fleet", "--no-report")[0] == 0
    assert {found.host for found in load(tmp_path / "fleet").finding_list if found.counts} == {"n3"}
