"""`gpuchar check`."""

import json
import os
import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

import pytest
from helpers import ROOT, in_this_process
from prometheus_text import samples, values
from stored_runs import CARD, READ, record_of, store_run

from gpuchar.store.cells import Record

CELLS = {
    READ: record_of(3.2e12, limit=3.35e12),
    "memory/copy/seq/int4": record_of(3.0e12, limit=3.35e12),
    "launch/sync/host/all": record_of(9e-6, "s", variant="native 0B"),
}
SHARED = {READ: record_of(3.2e12, readings=[{"foreign_processes": 1}])}


@pytest.fixture
def check(capsys):
    return partial(in_this_process, capsys, "check")


@pytest.fixture
def bounded(check, tmp_path):
    def run(text):
        (tmp_path / "site.yaml").write_text(text, encoding="utf-8")
        return check(store_run(tmp_path / "run", CELLS).path, "--thresholds", tmp_path / "site.yaml")

    return run


@pytest.mark.slow
@pytest.mark.parametrize("run", sorted(ROOT.glob("results/reference-*")), ids=lambda path: path.name)
def test_the_healthy_reference_cards_pass(check, run):
    code, text = check(run)
    assert code == 0 and text.splitlines()[-1].startswith(f"PASS: {run.name} (1 device"), text


@pytest.mark.parametrize(
    ("options", "code"),
    [((), 1), (("--fail-on", "Error"), 0), (("--waive", "pcie_link,foreign-process"), 0), (("--waive", "unstable"), 1)],
)
def test_a_warning_fails_unless_it_is_let_pass(check, tmp_path, options, code):
    found, text = check(store_run(tmp_path, SHARED).path, *options)
    assert found == code and "foreign_process: 1 other process" in text


@pytest.mark.slow
@pytest.mark.parametrize("cells", [{}, {READ: None}, {READ: Record("skipped", "needs a GPU")}])
@pytest.mark.parametrize("form", ["text", "json", "junit", "prometheus"])
def test_a_run_that_measured_nothing_does_not_pass(check, tmp_path, cells, form):
    code, text = check(store_run(tmp_path, cells).path, "--fail-on=error", "--waive=failed_cell", "--format", form)
    assert code == 1 and "nothing_measured" in text


@pytest.mark.slow
def test_a_run_that_fell_back_to_the_cpu_neither_passes_nor_fails(check, tmp_path):
    cpu = CARD.model_copy(update={"name": "cpu", "backend": "cpu", "uuid": "cpu"})
    run = store_run(tmp_path / "auto", CELLS, cpu).path
    answers = {form: check(run, "--format", form) for form in ("text", "json", "junit", "prometheus")}
    assert {code for code, _ in answers.values()} == {2} and answers["text"][1].splitlines()[-1].startswith("UNKNOWN")
    document = json.loads(answers["json"][1])
    assert not document["passed"] and [f["code"] for f in document["findings"] if f["fails"]] == ["nothing_judged"]
    assert int(ElementTree.fromstring(answers["junit"][1]).get("failures"))
    assert 'gpuchar_check_passed{run="default"} 0' in answers["prometheus"][1]
    assert check(store_run(tmp_path / "asked", CELLS, cpu, devices="cpu").path)[0] == 0
    assert check(store_run(tmp_path / "expected", CELLS, cpu, health={"expect_cards": 8}).path)[0] == 1


def test_the_formats_agree_and_keep_names_as_text(check, tmp_path):
    host = 'n"1\\<&\x1b\n'
    cards = [CARD.model_copy(update={"name": f"gpu{i}", "host": host}) for i in range(2)]
    run = store_run(tmp_path / "run", {READ: [CELLS[READ], SHARED[READ]]}, *cards).path

    def written(form):
        code, text = check(run, "--format", form, "-o", tmp_path / "out")
        assert code == 1 and "FAIL: run has 1 failing finding" in text and "\x1b" not in text
        return (tmp_path / "out").read_text()

    document = json.loads(written("json"))
    assert (document["passed"], document["verdict"]) == (False, "warning")
    assert [(d["host"], d["verdict"], d["cells"]["ok"]) for d in document["devices"]] == [
        (host, "pass", 1),
        (host, "warning", 1),
    ]
    assert [(f["device"], f["code"], f["fails"]) for f in document["findings"]] == [
        ("gpu1", "foreign_process", True),
        ("gpu0", "not_judged", False),
        ("gpu1", "not_judged", False),
    ]

    suites = ElementTree.fromstring(written("junit"))
    assert [(suite.get("tests"), suite.get("failures")) for suite in suites] == [("2", "0"), ("3", "2")]
    assert "1 other process" in suites.find(".//testcase[@name='foreign_process']/failure").get("message")

    text = written("prometheus")
    assert values(text, "check_passed", "run") == {"default": 0}
    assert values(text, "run_started_timestamp_seconds", "run") == {"default": 1767225600}
    assert values(text, "device_passed") == {"gpu0": 1, "gpu1": 0}
    place = {"run": "default", "host": host, "device": "gpu1", "UUID": CARD.uuid}
    found = {"code": "foreign_process", "severity": "warning", "waived": "false"}
    figure = {"suite": "memory", "test": "read", "mode": "seq", "type": "int4", "variant": "tuned"}
    series = [sample[:3] for sample in samples(text)]
    assert ("gpuchar_findings", place | found, 1) in series
    assert ("gpuchar_figure", place | figure | {"metric": "bandwidth", "unit": "B/s"}, 3.2e12) in series
    assert len(samples(text, "share_of_limit")) == 1  # gpu1's is unknown, not zero


@pytest.mark.slow
@pytest.mark.parametrize(
    ("threshold", "code", "words"),
    [
        ("{test: read, min: 3100 GB/s}", 0, "PASS"),
        ("{min: 3100GB/s}", 1, "missed by 1 of 2 figures: memory copy seq int4 tuned bandwidth is 3,000 GB/s (89.6%)"),
        ("{Test: READ, min: 2990 GiB/s}", 1, "at least 3,210.49 GB/s"),
        ("{test: [read, copy], min_share: 89 %}", 0, "PASS"),
        ("{suite: memory, min-share: 0.9}", 1, "(at least 90% of the limit) is missed by 1 of 2"),
        ("{variant: native*, max: 10 µs}", 0, "PASS"),
        ("{variant: native 0b, max: 8us}", 1, "is 9.00 µs"),
        ("{suite: launch, min_share: 0.5}", 1, "their theoretical limit is unknown"),
        ("{test: 'read, wirte', min_share: 0.5}", 1, 'none has the test "wirte"'),
        ("{test: read, min: 1 TFLOP/s}", 1, 'none has the unit "FLOP/s" (there is B/s)'),
        ("{model: H200, min: 4 TB/s}", 1, 'No threshold is for the model "Test H100"'),
        ("[{model: H200, min: 4 TB/s}, {model: h100, min: 2.9 TB/s}]", 0, "PASS"),
        ("[{model: H10O, min: 4 TB/s}, {min: 2.9 TB/s}]", 1, 'Threshold 1 is for the model "H10O"'),
        ("[{model: NVIDIA A100-SXM4, min: 4 TB/s}, {model: mi300, min: 4 TB/s}, {min: 2.9 TB/s}]", 0, "PASS"),
        ("[{model: NVIDIA H100 80GB HBM3, min: 4 TB/s}, {model: Test, min: 2.9 TB/s}]", 0, "PASS"),
        ("{test: read, min: 3100}", 2, 'threshold 1 min: "3100" needs a unit'),
        ("{min: '3,100 GB/s'}", 2, "no comma"),
        ("{test: read, min: 400 Gb/s}", 2, "Gbit/s"),
        ("{test: read, min: 25000 Gbit/s}", 0, "PASS"),
        ("{test: read, min: 3300 gb/s}", 1, "at least 3,300 GB/s"),
        ("{min_share: 90}", 2, "write it like 90%"),
        ("{min_share: nan}", 2, "not a number"),
        ("[{min_share: 0.5}, {test: read}]", 2, "threshold 2: it has no bound"),
        ("{min: 2 us, max: 1 us}", 2, "both its min and its max"),
        ("{suite: memroy, min_share: 0.5}", 2, 'did you mean "memory"'),
        ("{min_shar: 0.5}", 2, 'did you mean "min_share"'),
        ("", 2, "sets nothing"),
    ],
)
def test_thresholds(bounded, threshold, code, words):
    found, text = bounded(f"thresholds: {threshold}\n")
    assert found == code and words in text, text


@pytest.mark.slow
def test_the_manuals_example_file(check, tmp_path):
    example = (ROOT / "docs" / "verdict.md").read_text().split("```yaml\n")[1].split("```")[0]
    (tmp_path / "site.yaml").write_text(example)
    cells = CELLS | {"transfer/h2d/engine/pinned": record_of(5e10, variant="1GiB", readings=[{"pcie_width": 4}])}
    code, text = check(store_run(tmp_path / "run", cells).path, "--thresholds", tmp_path / "site.yaml")
    assert code == 1 and "waived pcie_link" in text and "demands 64 GPUs" in text, text
    (tmp_path / "site.yaml").write_text(example.partition("\n")[2])  # without the demands, which are its first line
    assert check(tmp_path / "run", "--thresholds", tmp_path / "site.yaml")[0] == 0


def test_bad_input(check, tmp_path):
    run = store_run(tmp_path / "run", CELLS).path
    for arguments, words in (
        ((tmp_path,), "is not a run"),
        ((run, "--thresholds", tmp_path / "none.yaml"), "No such file"),
        ((run, "--format", "jsno"), 'did you mean "json"'),
        ((run, "--waive", "wrong_data"), "cannot be waived"),
        ((run, "-o", tmp_path), "is a folder"),
    ):
        code, text = check(*arguments)
        assert code == 2 and words in text, text


@pytest.mark.slow
def test_a_closed_pipe_does_not_turn_a_failure_into_a_pass(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "gpuchar", "check", store_run(tmp_path, SHARED).path]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")
