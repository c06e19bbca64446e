"""`gpuchar health` without the active tests."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from health_on_emulator import health
from helpers import in_this_process

from gpuchar.health import state
from gpuchar.report.health_text import REASON_LENGTH

H100 = "NVIDIA H100 80GB HBM3"
UNLOADED = {"Init": {"error": "DRIVER_NOT_LOADED"}}
NO_LINKS_UP = {"Field91": 18, "Field165": 0}


def test_it_reads_busy_cards_without_a_context_pandas_or_a_home(tmp_path):
    variables = {"HOME": "/proc/none", "GPUCHAR_CACHE_DIR": "", "TMPDIR": str(tmp_path), "PYTHONPROFILEIMPORTTIME": "1"}
    variables |= {"EMULATOR_CONTEXTS": str(tmp_path / "contexts"), "CUDA_VISIBLE_DEVICES": ""}
    # At idle, a healthy GPU lowers its clock and its link, and may show the power limit's flag.
    idle = {"ClockInfo": 345, "CurrPcieLinkGeneration": 1, "CurrentClocksEventReasons": 0x05}
    code, lines, _ = health(gpus=2, env=variables, nvml_of={"0": idle, "1": {"ComputeRunningProcesses": [1, 2]}})
    imported = {line.split("|")[-1].strip() for line in lines if line.startswith("import time")}
    assert code == 0 and "HEALTHY: 2 GPUs." in lines and not any(tmp_path.iterdir()), lines[-5:]
    assert "gpuchar.judge.check" in imported and imported.isdisjoint({"pandas", "numpy", "cupy", "rich"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "scenario", "code", "start"),
    [
        ((), {"gpus": 0}, 2, "UNKNOWN: This machine has no GPU"),
        (("--expect-cards", 8), {"gpus": 0}, 1, "SICK: host: unexpected_cards. The host shows 0 GPUs, and --expect-"),
        (("--expect-cards", 8, "--waive", "unexpected_cards"), {"gpus": 0}, 2, "UNKNOWN: This machine has no GPU"),
        (("--expect-model", "H200"), {"model": H100}, 1, "SICK: gpu0: unexpected_cards. "),
        ((), {"gpus": 3, "dead": {"1": "lost"}}, 1, "SICK: gpu1: dead_card. "),
        ((), {"nvml": {"PerformanceState": {"error": "RESET_REQUIRED"}}}, 1, "SICK: gpu0: dead_card. "),
        ((), {"nvml": {"Init": {"error": "IRQ_ISSUE"}}}, 1, "SICK: host: dead_card. "),
        ((), {"nvml": {"Init": {"error": "LIB_RM_VERSION_MISMATCH"}}}, 2, "UNKNOWN: "),
        ((), {"nvml": UNLOADED}, 2, "UNKNOWN: "),
        (("--expect-cards", 8), {"nvml": UNLOADED}, 1, "SICK: host: unexpected_cards. The host shows 0 GPUs"),
        (("--expect-cards", 1), {"nvml": None}, 2, "UNKNOWN: "),
        (("--fail-on", "error"), {"nvml": {"EnforcedPowerLimit": 350_000}}, 0, "HEALTHY"),
        (
            (),
            {"gpus": 9, "nvml": {"RemappedRows": [0, 1, 1, 0], "Field230": 1}},
            1,
            "SICK: gpu0, gpu1, gpu2 and 6 more",
        ),
        ((), {"nvml": {"CurrentClocksEventReasons": 0x48}}, 1, "SICK: gpu0: throttled. "),
        ((), {"nvml": {"CurrentClocksEventReasons": {"each": [0x20, 0]}}}, 0, "HEALTHY"),
        (("--power-limit", "350W"), {"nvml": {"EnforcedPowerLimit": 350_000}}, 0, "HEALTHY"),
        ((), {"gpus": 2, "model": H100, "nvml": NO_LINKS_UP}, 1, "SICK: gpu0, gpu1: nvlink_down. "),
        (("--expect-cards", 14), {"gpus": 2, "model": H100, "nvml": NO_LINKS_UP, "mig_instances": 7}, 0, "HEALTHY"),
    ],
)
def test_the_verdict(arguments, scenario, code, start):
    found, lines, _ = health(*arguments, **scenario)
    assert found == code and lines[0].startswith(start) and len(lines[0]) <= REASON_LENGTH, lines


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "place"),
    [({"nvml": {"Init": "hang"}}, "host"), ({"nvml_of": {"1": {"Temperature": "wedge"}}}, "gpu1")],
)
def test_a_hung_driver_is_sick_and_holds_nobody_up(scenario, place):
    """The wedged process lives for 30 s, and would keep the output open."""
    code, lines, seconds = health("--timeout", 6, gpus=2, **scenario)
    assert code == 1 and lines[0].startswith(f"SICK: {place}: hung_driver. ") and seconds < 20, lines


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "source"), [("pynvml", "import time; time.sleep(600)"), ("pydantic", "import gone")]
)
def test_a_broken_or_stalled_installation_says_nothing_against_the_node(tmp_path, package, source):
    (tmp_path / f"{package}.py").write_text(source)
    code, lines, _ = health("--timeout", 4, env={"PYTHONPATH": str(tmp_path)})
    assert code == 2 and "SICK" not in lines[0], lines


def test_xids_come_from_the_kernel_log(tmp_path):
    (log := tmp_path / "log").write_text("NVRM: Xid (PCI:0000:a0:00): 13, x\nNVRM: Xid (PCI:0000:a1:00): 48, x\n")
    code, lines, _ = health(gpus=2, log=log)
    assert code == 1 and lines[0].startswith("SICK: gpu1: xid. ") and "gpu0: note xid" in lines[2], lines
    code, lines, _ = health(log=tmp_path / "none")
    assert code == 2 and "No such file" in lines[0]


def test_an_absent_log_does_not_hide_a_sick_gpu_or_keep_an_old_output(tmp_path):
    (output := tmp_path / "out").write_text('{"passed": true}')
    code, _, _ = health("--format=json", "-o", output, log=tmp_path / "none", nvml={"RemappedRows": [0, 1, 0, 1]})
    failing = {found["code"] for found in json.loads(output.read_text())["findings"] if found["fails"]}
    assert code == 1 and failing == {"memory_damage", "not_checked"}


def test_the_formats_are_those_of_check(tmp_path):
    def written(form):
        code, lines, _ = health("--format", form, "-o", tmp_path / form, gpus=2, nvml_of={"1": {"Field230": 2}})
        assert code == 1 and lines[0].startswith("SICK: gpu1: needs_reset")
        return (tmp_path / form).read_text()

    devices = json.loads(written("json"))["devices"]
    assert [(d["pci_address"], d["verdict"]) for d in devices] == [("0000:a0:00.0", "pass"), ("0000:a1:00.0", "error")]
    assert [suite.get("failures") for suite in ElementTree.fromstring(written("junit"))] == ["0", "2"]
    assert 'gpuchar_check_passed{run="health"} 0.0\n' in written("prometheus")


def test_an_output_that_cannot_be_written_does_not_hide_a_sick_card():
    code, lines, _ = health("-o", f"{os.devnull}/file", nvml={"Field230": 2})
    assert code == 1 and lines[0].startswith("SICK") and lines[-1].startswith("--output")


@pytest.mark.parametrize("option", ["--kernel-log", "--output"])
def test_the_script_takes_no_relative_path(capsys, tmp_path, option):
    code, said = in_this_process(capsys, "health", "--slurm-script", option, "a file")
    assert code == 2 and f"write a file as {Path.cwd()}/a file" in said
    code, said = in_this_process(capsys, "health", "--slurm-script", option, tmp_path / "a file")
    assert code == 0 and f"{option} '{tmp_path}/a file'" in said


@pytest.mark.parametrize(
    ("has_module", "cuda", "lacks"), [(False, None, True), (True, None, False), (False, 13000, False)]
)
def test_without_nvmls_library_the_driver_may_still_be_there(monkeypatch, tmp_path, has_module, cuda, lacks):
    monkeypatch.setattr(state, "NVIDIA_MODULE", tmp_path if has_module else tmp_path / "none")
    monkeypatch.setattr(state.presence, "driver_cuda_version", lambda: cuda)
    assert state._lacks_driver("nvmlerrorlibrarynotfound") is lacks
