"""The AMD sensors against a double of AMD SMI 7.0, whose names, keys, units and "N/A" follow its Python source."""

import os
import sys
from types import SimpleNamespace

import pytest
from helpers import in_this_process
from stored_runs import CARD, READ, record_of, store_run

from gpuchar.gpu import presence, telemetry

MI300 = CARD.model_copy(update={"backend": "hip", "pci_address": "0000:c1:00.0"})
RESIDENCIES = [f"{name}_residency_acc" for name in ("prochot", "ppt", "socket_thm", "vr_thm", "hbm_thm")]
NOBODY = 2**30  # above any process id


def process(pid, vram_bytes=2**30):
    return {"pid": pid, "memory_usage": {"vram_mem": vram_bytes}}


class Smi:
    AmdSmiClkType = SimpleNamespace(GFX="gfx", MEM="mem")
    AmdSmiTemperatureType = SimpleNamespace(HOTSPOT="hotspot")
    AmdSmiTemperatureMetric = SimpleNamespace(CURRENT="current", CRITICAL="critical")
    AmdSmiMemoryPageStatus = SimpleNamespace(RESERVED=0, PENDING=1, UNRESERVABLE=2)

    def __init__(self):
        self.answers = {
            ("gpu_driver_info",): {"driver_version": "6.14.14"},
            ("gpu_asic_info",): {"asic_serial": "0x00000000000000AB", "market_name": "AMD Instinct MI300X"},
            ("gpu_device_uuid",): "ab0074a1-0000-1000-80ab-000000000000",
            ("gpu_device_bdf",): "0000:C1:00.0",
            ("gpu_vbios_info",): {"version": "022.040"},
            ("power_cap_info",): {"power_cap": 750_000_000, "default_power_cap": 750_000_000},
            ("power_info",): {"current_socket_power": 640, "average_socket_power": "N/A"},
            ("clock_info", "gfx"): {"clk": 2100},
            ("clock_info", "mem"): {"clk": 1300},
            ("temp_metric", "hotspot", "current"): 61,
            ("temp_metric", "hotspot", "critical"): 100,
            ("pcie_info",): {
                "pcie_static": {"max_pcie_width": 16, "max_pcie_speed": 32000},
                "pcie_metric": {"pcie_width": 16, "pcie_speed": 32000, "pcie_replay_count": 0},
            },
            ("gpu_process_list",): [process(os.getpid())],
            ("gpu_metrics_info",): dict.fromkeys(RESIDENCIES, 1000),
            ("gpu_ecc_enabled",): 0b111,
            ("gpu_total_ecc_count",): {"correctable_count": 0, "uncorrectable_count": 0},
            ("gpu_bad_page_info",): [],
        }

    def amdsmi_init(self):
        pass

    def amdsmi_get_processor_handles(self):
        return ["handle"]

    def amdsmi_get_processor_handle_from_bdf(self, address):
        return {MI300.pci_address: "handle"}[address]

    def __getattr__(self, name):
        if not name.startswith("amdsmi_get_"):
            raise AttributeError(name)
        return lambda card, *arguments: {"handle": self.answers}[card][name.removeprefix("amdsmi_get_"), *arguments]


@pytest.fixture
def answers(monkeypatch):
    monkeypatch.setitem(sys.modules, "amdsmi", Smi())
    yield sys.modules["amdsmi"].answers
    sys.modules.pop("gpuchar.gpu.sensors_hip")


def state():
    card = telemetry.sensors(MI300)
    return telemetry.read(card.gauges) | telemetry.read(card.counters) | telemetry.read(card.status)


@pytest.mark.parametrize(("uncorrected", "code", "start"), [(0, 0, "HEALTHY: 1 GPU."), (2, 1, "SICK: gpu0: memory_d")])
def test_the_health_check(answers, monkeypatch, capsys, uncorrected, code, start):
    telemetry.connect(MI300)
    monkeypatch.setattr(presence, "vendor", lambda: "amd")
    answers["gpu_total_ecc_count",]["uncorrectable_count"] = uncorrected
    found, text = in_this_process(capsys, "health", "--expect-model", "MI300X", "--kernel-log", os.devnull)
    assert found == code and text.startswith(start), text


def test_values_come_in_our_units(answers):
    assert telemetry.identity(MI300) == {
        "driver": "6.14.14",
        "serial": "0x00000000000000AB",
        "firmware": "022.040",
        "power_limit_w": 750,
        "default_power_limit_w": 750,
        "slowdown_temperature_c": 100,
        "pcie_generation": 5,
        "pcie_width": 16,
        "pcie_width_at_start": 16,
    }
    assert {name: value for name, value in state().items() if value} == {
        "clock_hz": 2.1e9,
        "memory_clock_hz": 1.3e9,
        "temperature_c": 61,
        "power_w": 640,
        "pcie_generation": 5,
        "pcie_width": 16,
        "power_limit_w": 750,
        "default_power_limit_w": 750,
    }
    assert {"throttle_reasons", "foreign_processes", "ecc_corrected", "retired_pages", "pcie_replays"} < set(state())


def test_what_a_card_lacks_is_unknown(answers):
    answers.clear()
    answers |= {
        ("power_cap_info",): {"power_cap": 0, "default_power_cap": 0},
        ("power_info",): {"current_socket_power": "N/A", "average_socket_power": 180},
        ("clock_info", "gfx"): {"clk": "N/A"},
        ("pcie_info",): {
            "pcie_static": {"max_pcie_width": 0, "max_pcie_speed": "N/A"},
            "pcie_metric": {"pcie_width": 0, "pcie_speed": 0, "pcie_replay_count": "N/A"},
        },
        ("gpu_process_list",): [],
        ("gpu_metrics_info",): dict.fromkeys(RESIDENCIES, "N/A"),
        ("gpu_ecc_enabled",): 0,
        ("gpu_total_ecc_count",): {"correctable_count": 0, "uncorrectable_count": 0},
    }
    assert (telemetry.identity(MI300), state()) == ({}, {"power_w": 180})


def test_trouble_during_a_cell_becomes_findings(answers, tmp_path):
    record = record_of(3e12, readings=())
    answers["gpu_bad_page_info",] = [{"status": 0}, {"status": 0}, {"status": 2}]
    with telemetry.watching(telemetry.sensors(MI300), record.readings):
        answers["gpu_metrics_info",] |= {"socket_thm_residency_acc": 1200, "hbm_thm_residency_acc": 1001}
        answers["clock_info", "gfx"] = {"clk": 1500}
        answers["gpu_total_ecc_count",]["correctable_count"] = 4
        answers["gpu_process_list",].append(process(NOBODY))
        answers["pcie_info",]["pcie_metric"]["pcie_width"] = 4
    findings = [f for f in store_run(tmp_path, {READ: record}, MI300).finding_list if f.code != "not_judged"]
    assert [(finding.code, finding.severity) for finding in findings] == [
        ("memory_damage", "error"),
        *((code, "warning") for code in ("throttled", "foreign_process", "ecc_errors", "pcie_link")),
        ("memory_damage", "note"),
    ]


@pytest.mark.parametrize(
    ("processes", "others"),
    [
        ([process(os.getpid()), process(NOBODY, 0), process(NOBODY + 1, "N/A")], 0),
        ([process(os.getpid(), 0), process(NOBODY)], 1),
        ([process(NOBODY), process(NOBODY + 1, 4096)], 0),
        ([process(NOBODY), process(NOBODY + 1)], 1),
    ],
    ids=["on other GPUs", "an intruder", "in a container", "an intruder in a container"],
)
def test_only_a_process_that_uses_this_card_is_foreign(answers, processes, others):
    answers["gpu_process_list",] = processes
    assert state()["foreign_processes"] == others


def test_our_cell_on_another_card_is_not_foreign_though_it_is_listed_with_memory(answers):
    reader, writer = os.pipe()
    if (cell := os.fork()) == 0:
        os.close(writer)
        os._exit(len(os.read(reader, 1)))
    answers["gpu_process_list",].append(process(cell))
    try:
        assert state()["foreign_processes"] == 0
    finally:
        os.close(writer)
        os.waitpid(cell, 0)


def test_a_package_without_its_library_keeps_stdout_clean(tmp_path, monkeypatch, capsys):
    (tmp_path / "amdsmi.py").write_text("print('no libamd_smi.so')\nraise KeyError('libamd_smi.so')\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert telemetry.identity(MI300) == {}
    assert capsys.readouterr() == ("", "no libamd_smi.so\n")
