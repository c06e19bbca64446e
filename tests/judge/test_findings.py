"""Each finding, provoked. Those that come from telemetry go the whole way: the NVML double, a cell, its CSV."""

import json
import os
from dataclasses import replace

import pytest
from helpers import flip_bit, measure_cell
from states import record_of
from stored_runs import CARD, READ, store_run

from gpuchar.config.layers import resolve
from gpuchar.errors import GpucharError
from gpuchar.findings import verdict
from gpuchar.gpu import telemetry
from gpuchar.judge.card_state import card_findings
from gpuchar.report.headlines import verdict_sentence
from gpuchar.store.cells import Reading, Record, Sample, write_record

SMALL = {"pools": "ab", "threads": 128, "chunk_size": "128k", "max_chunks": 1}
CELLS = {
    "memory": (READ, SMALL),
    "transfer": ("transfer/latency/kernel/pinned", {"max_size": "64k"}),
    "compute": ("compute/fma/all/int32", {}),
}
OF_THE_EMULATOR = {"unstable", "small_working_set"}  # two samples of tiny chunks
OF_THE_YARDSTICKS = {"not_judged", "slow_arithmetic", "slow_cache", "high_latency", "slow_link", "below_rating"}


def found(run):
    return [(f.code, f.severity) for f in run.finding_list if f.code not in OF_THE_EMULATOR | OF_THE_YARDSTICKS]


def message(run, code):
    return " ".join(f.message for f in run.finding_list if f.code == code)


def watched(device, folder, nvml, suite="memory", **config):
    """A run of one cell on a GPU of which NVML says this."""
    os.environ["EMULATOR"] = json.dumps({"nvml": nvml})
    name, settings = CELLS[suite]
    record = measure_cell(device, name, **settings)
    assert record.status == "ok", record.reason
    return store_run(folder, {name: record}, device.model_copy(update={"in_virtual_machine": False}), **config)


def rising(before, after):
    return {"each": [before, after]}


THROTTLE = "CurrentClocksEventReasons"
HOPPER = {"Field91": 18, "Field165": 1, "Field161": 0, "Field162": 0, "Field163": 0}
BLACKWELL = {"Field91": 18, "Field165": 1, "Field220": 0xFFF} | {f"Field{field}": 0 for field in (206, 219, 221)}


def fabric(**members):
    return {"GpuFabricInfoV": {"state": 3, "healthMask": 0x1AA, "healthSummary": 1} | members}


PROVOKED = [
    ({THROTTLE: 0x20, "Temperature": 91, "ClockInfo": 900}, "throttled", "warning", "900 MHz, at up to 91.0"),
    ({THROTTLE: 0x48}, "throttled", "warning", "the temperature (by the hardware)"),
    ({THROTTLE: 0x88}, "throttled", "warning", "the power supply's brake"),
    ({THROTTLE: None, "CurrentClocksThrottleReasons": 0x08}, "throttled", "warning", "a hardware slowdown"),
    ({THROTTLE: 0x04, "ClockInfo": None, "Temperature": None}, "power_limit", "note", "the power limit in memory/read"),
    ({THROTTLE: 0x04, "ClockInfo": 300}, "power_limit", "warning", "down to 300 MHz"),
    ({THROTTLE: 0x04, "PowerManagementDefaultLimit": 800_000}, "power_limit", "warning", "700 W, and the GPU's"),
    ({"ComputeRunningProcesses": ["ours", "a", "b"]}, "foreign_process", "warning", "2 other processes"),
    ({"TotalEccErrors[0, 0]": rising(2**40, 2**40 + 3)}, "ecc_errors", "warning", "3 new corrected"),
    ({"TotalEccErrors[1, 0]": rising(0, 1)}, "ecc_errors", "error", "1 new uncorrected"),
    ({"TotalEccErrors[1, 0]": 2}, "memory_damage", "error", "2 uncorrected ECC errors before the run"),
    ({"RemappedRows": [0, 0, 0, 1]}, "memory_damage", "error", "could not be remapped"),
    ({"RemappedRows": [0, 0, 1, 0]}, "memory_damage", "error", "remap is pending"),
    ({"RemappedRows": [2, 1, 0, 0]}, "memory_damage", "note", "remapped: 3"),
    ({"RetiredPages[0]": [1], "RetiredPages[1]": [2, 3]}, "memory_damage", "note", "retired: 3"),
    ({"RetiredPagesPendingStatus": 1}, "memory_damage", "error", "retirement is pending"),
    ({"CurrPcieLinkWidth": 8}, "pcie_link", "warning", "ran at x8, and GPU and slot support x16"),
    ({"CurrPcieLinkGeneration": 1}, "pcie_link", "note", "ran at generation 1"),
    ({"PcieReplayCounter": rising(1, 3)}, "pcie_replays", "note", "2 packets"),
    ({"PcieReplayCounter": rising(1, 501)}, "pcie_replays", "warning", "500 packets"),
    ({"NvLinkState[3]": 1, "NvLinkErrorCounter": rising(5, 7)}, "nvlink_errors", "warning", "4 new errors"),
    ({"TotalEccErrors": None, "ComputeRunningProcesses": []}, "unknown_state", "note", "other processes, ECC errors,"),
    ({"Events": None, "Field230": None}, "unknown_state", "note", "Xids, whether the driver asks for a reset."),
    ({"ClockInfo": 500}, "low_clock", "warning", "stayed at 500 MHz"),
    ({"EnforcedPowerLimit": 350_000}, "power_limit", "warning", "350 W, and the GPU's default is 700 W"),
    ({"Field230": 1}, "needs_reset", "error", "a reset of the GPU"),
    ({"Field230": 2}, "needs_reset", "error", "a reboot"),
    ({"Field230": 3}, "needs_reset", "warning", "between peers"),
    ({"Field230": 9}, "needs_reset", "error", "action 9"),
    ({"TotalEccErrors[1, 1]": 2}, "memory_damage", "warning", "2 uncorrected ECC errors before its driver"),
    ({"TotalEccErrors[0, 1]": 20_000_001}, "memory_damage", "warning", "20,000,001 corrected"),
    ({"TotalEccErrors[0, 1]": 10_001, "MemoryErrorCounter[0, 1, 7]": 10_001}, "memory_damage", "warning", "in SRAM"),
    ({"RepairStatus": [0, 1]}, "memory_damage", "error", "is pending"),
    ({"UnrepairableMemoryFlag_v1": 1}, "memory_damage", "error", "cannot be repaired"),
    ({"SramEccErrorStatus": {"bThresholdExceeded": 1}}, "memory_damage", "error", "threshold"),
    (HOPPER | {"Field165[4]": rising(1, 0)}, "nvlink_down", "error", "from 18 to 17"),
    (HOPPER | {"Field161[4]": rising(0, 1)}, "nvlink_errors", "warning", "1 new error of kinds"),
    (HOPPER | {"Field162[4]": rising(2**40, 2**40 + 1)}, "nvlink_errors", "warning", "1 new error of kinds"),
    (HOPPER | {"Field163[4]": rising(0, 50)}, "nvlink_errors", "note", "50 new errors"),
    (HOPPER | {"Field163[4]": rising(0, 10**6)}, "nvlink_errors", "warning", "1,000,000 new errors"),
    *(
        (BLACKWELL | {f"Field{field}[17]": rising(0, 3)}, "nvlink_errors", "warning", "3 new errors")
        for field in (206, 211, 213, 214, 219, 221)
    ),
    (BLACKWELL | {"Field220[2]": 0x30B}, "nvlink_errors", "warning", "3e-11"),
    (fabric(state=1), "fabric", "error", "not begun"),
    (fabric(state=2), "fabric", "warning", "not finished"),
    (fabric(status=999), "fabric", "error", "error 999"),
    (fabric(healthMask=0x1A9), "fabric", "error", "degraded"),
    (fabric(healthMask=0x5AA), "fabric", "error", "configured wrongly"),
    (fabric(healthSummary=2), "fabric", "error", "unhealthy"),
    (fabric(healthSummary=3), "fabric", "warning", "limited"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("nvml", "code", "severity", "evidence"), PROVOKED)
def test_what_nvml_says_becomes_a_finding(emulated, tmp_path, nvml, code, severity, evidence):
    run = watched(emulated, tmp_path, nvml)
    assert found(run) == [(code, severity)]
    assert evidence in message(run, code)
    assert all(f.next_step and (f.host, f.device) == (emulated.host, "gpu0") for f in run.finding_list)


HEALTHY = {
    "healthy": {},
    "idle": {THROTTLE: 0x01, "ClockInfo": 200},
    "a clock setting at the full clock": {THROTTLE: 0x02},
    "old or reset counts": {"TotalEccErrors[0, 0]": 7, "PcieReplayCounter": rising(900, 0)},
    "a width of zero": {"CurrPcieLinkWidth": 0},
    "a link falls asleep": HOPPER | {"Field165[4]": rising(1, 2), "NvLinkState": rising(1, 0)},
    "Blackwell's traffic and a low error rate": BLACKWELL | {"Field202": rising(0, 10**12), "Field220[2]": 0x30F},
    "a healthy fabric": fabric(),
    "no fabric": fabric(state=0, status=999),
    "no repairs": {"RepairStatus": [0, 0], "UnrepairableMemoryFlag_v1": 0, "SramEccErrorStatus": {}},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "nvml",
    HEALTHY.values(),
    ids=HEALTHY,
)
def test_a_healthy_card_has_no_finding(emulated, tmp_path, nvml):
    assert found(watched(emulated, tmp_path, nvml)) == []


def test_a_working_cards_state_is_read_and_gives_no_warning(device, tmp_path):
    run = store_run(tmp_path, {READ: measure_cell(device, READ, **SMALL)}, device)
    assert [finding for finding in card_findings(run) if finding.counts] == []
    if device.backend == "cuda":
        assert {"xid", "power_limit_w", "default_power_limit_w"} <= set(run.readings["name"])


def test_an_older_link_under_load_is_a_warning(emulated, tmp_path):
    run = watched(emulated, tmp_path, {"CurrPcieLinkGeneration": 3}, "transfer")
    assert found(run) == [("pcie_link", "warning")]
    assert "generation 3, and GPU and slot support generation 5" in message(run, "pcie_link")


@pytest.mark.slow
def test_the_power_limit_in_arithmetic_is_only_a_note(emulated, tmp_path):
    nvml = {THROTTLE: 0x04, "ClockInfo": 300}
    assert ("power_limit", "note") in found(watched(emulated, tmp_path, nvml, "compute"))


def test_without_nvml_all_is_unknown_and_nothing_zero(emulated, tmp_path):
    run = watched(emulated, tmp_path, None)
    assert found(run) == [("unknown_state", "note")]
    assert run.readings.empty and telemetry.identity(emulated) == {}


def test_a_mig_slice_does_not_accuse_its_neighbours(emulated):
    os.environ["EMULATOR"] = json.dumps({"nvml": {"ComputeRunningProcesses": ["ours", "theirs"]}})
    gauges = telemetry.read(telemetry.sensors(emulated.model_copy(update={"uuid": "MIG-1"})).gauges)
    assert "clock_hz" in gauges and "foreign_processes" not in gauges


def test_a_wrong_byte_leads_and_outlasts_a_later_pass(emulated, tmp_path, monkeypatch):
    from gpuchar.suites.memory.scratch import Scratch

    good, verify = measure_cell(emulated, READ, **SMALL), Scratch.verify
    monkeypatch.setattr(Scratch, "verify", lambda s, *a: (flip_bit(s.bench, s.addresses[0] + 77), verify(s, *a)))
    run = store_run(tmp_path, {READ: good}, emulated)
    write_record(tmp_path / "attempts" / "gpu0" / READ / "1.csv", measure_cell(emulated, READ, **SMALL))
    assert found(run) == [("wrong_data", "error")]
    assert "offset 77" in run.finding_list[0].message


def test_a_link_is_judged_by_each_loading_cells_best_reading(tmp_path):
    def run(name, *generations):
        cells = {
            f"transfer/{test}/engine/pinned": record_of(5e10, readings=[{"pcie_generation": g} for g in seen])
            for test, seen in zip(("h2d", "d2h"), generations, strict=True)
        }
        return store_run(tmp_path / name, cells | {READ: record_of(3e12, readings=[{"pcie_generation": 1}])})

    assert message(run("waking", (1, 5), (5,)), "pcie_link") == ""
    assert "in transfer/d2h/engine/pinned, the" in message(run("falling", (5,), (2, 2)), "pcie_link")


def test_an_idle_clock_is_no_evidence_of_throttling(tmp_path):
    readings = [{"clock_hz": 2e8, "throttle_reasons": 1}, {"clock_hz": 1.9e9, "throttle_reasons": 4}]
    run = store_run(tmp_path, {READ: record_of(3e12, readings=readings)})
    assert found(run) == [("power_limit", "note")] and "1,900 MHz" in message(run, "power_limit")


def with_one_chunk_at(rate, chunk, **more):
    record = record_of(3e12, **more)
    record.note(chunks="0:1 1:1 2:1 3:1")
    record.samples["tuned"] += [Sample("bandwidth", rate if i == chunk else 3e12, "B/s", i) for i in range(4)] * 6
    return record


def test_a_slow_region(tmp_path):
    run = store_run(tmp_path, {READ: with_one_chunk_at(2.7e12, chunk=2)})
    assert found(run) == [("slow_region", "warning")] and "chunk 2 at 2 GiB (10.0%" in message(run, "slow_region")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("throttled", "rates", "is_slow"),
    [
        (True, {"int8": 2.7e12, "int4": 3e12}, False),
        (True, {"int8": 3e12, "int32": 2.7e12, "int4": 2.7e12}, True),
        (True, {"int8": 2.7e12}, True),
        (True, {"int8": 3e12, "int4": 2.7e12}, True),
        (True, {"int8": 2.7e12, "int4": 2.955e12}, True),
        (False, {"int8": 2.7e12, "int4": 3e12}, True),
    ],
)
def test_a_throttled_cell_blames_no_chunk_that_the_widest_type_finds_even(tmp_path, throttled, rates, is_slow):
    readings = [{"throttle_reasons": 0x04 * throttled}]
    records = {
        f"memory/read/seq/{chunk_type}": with_one_chunk_at(rate, chunk=3, readings=readings)
        for chunk_type, rate in rates.items()
    }
    assert (("slow_region", "warning") in found(store_run(tmp_path, records))) == is_slow


@pytest.mark.parametrize(("median", "code"), [(4e12, "above_limit"), (1e12, "low_bandwidth")])
def test_a_figure_that_cannot_be_right(tmp_path, median, code):
    assert found(store_run(tmp_path, {READ: record_of(median, limit=3.35e12)})) == [(code, "warning")]


@pytest.mark.parametrize(
    ("cell", "spread", "severity"),
    [(READ, 0.02, "note"), (READ, 0.2, "warning"), ("launch/sync/host/all", 0.2, "note")],
)
def test_an_unstable_cell(tmp_path, cell, spread, severity):
    run = store_run(tmp_path, {cell: record_of(3e12, spread=spread)})
    (finding,) = (f for f in run.finding_list if f.code not in OF_THE_YARDSTICKS)
    assert (finding.code, finding.severity) == ("unstable", severity) and f"±{spread:.1%}" in finding.message


def test_failed_and_absent_cells_and_an_empty_run(tmp_path):
    run = store_run(tmp_path / "a", {READ: Record().fail("timeout", "hung"), "memory/copy/seq/int4": None})
    assert found(run) == [("failed_cell", "error")] * 2 + [("nothing_measured", "error")]
    run = store_run(tmp_path / "b", {READ: record_of(3e12)})
    write_record(run.path / "attempts" / "gpu0" / READ / "1.csv", Record().fail("timeout", "hung"))
    assert found(run) == [("earlier_failure", "note")]


@pytest.mark.parametrize(
    ("health", "severities"),
    [
        ({"expect_cards": 8}, ["error"]),
        ({"expect_model": "H200"}, ["error"]),
        ({"expect_cards": 1, "expect_model": "h100"}, []),
    ],
)
def test_fewer_or_other_cards(tmp_path, health, severities):
    run = store_run(tmp_path, {READ: record_of(3e12)}, health=health)
    assert found(run) == [("unexpected_cards", severity) for severity in severities]


def test_a_waiver_covers_known_damage_but_not_a_failed_remap(tmp_path):
    def run(name, **damage):
        record = record_of(3e12, readings=[damage])
        return store_run(tmp_path / name, {READ: record}, CARD, health={"waive": "Memory-Damage"})

    (known,) = (f for f in run("known", lifetime_uncorrected=1).finding_list if f.code not in OF_THE_YARDSTICKS)
    assert (verdict([known]), verdict([replace(known, waived=False)])) == ("pass", "warning")
    assert verdict(run("failed", retired_pages=1, remap_failed=1).finding_list) == "error"
    with pytest.raises(GpucharError, match="wrong_data cannot be waived"):
        resolve({"health": {"waive": "wrong_data"}})


@pytest.fixture
def soaked(tmp_path):
    """The run of a soak on two GPUs, whose record the test may change."""

    def store(change=lambda record: None):
        record = record_of(1.6e15, "FLOP/s", variant="2 cards")
        record.note(cards="gpu0 gpu1")
        record.other_readings["gpu1"] = list(record.readings)
        change(record)
        second = CARD.model_copy(update={"name": "gpu1", "uuid": "GPU-2"})
        return store_run(tmp_path, {"compute/soak/all/all": [record, Record("skipped")]}, CARD, second)

    return store


def test_a_card_that_only_joined_the_soak_was_measured(soaked):
    run = soaked()
    assert not [finding for finding in run.finding_list if finding.counts]
    assert all(": 1 cell passed its data check, with no warning" in verdict_sentence(one) for one in run.per_device())
    assert set(run.per_device()[1].readings["device"]) == {"gpu1"} and run.readings["device"].nunique() == 2


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda record: record.fail("wrong_data", "row 3 is wrong").note(suspects="gpu1"), "wrong_data"),
        (lambda record: record.note(stopped="gpu1 reached 91 °C"), "throttled"),
        (lambda record: record.other_readings["gpu1"].append(Reading("throttle_reasons", 0x80, 1)), "throttled"),
        (lambda record: record.other_readings["gpu1"].append(Reading("ecc_corrected", 2, 1)), "ecc_errors"),
    ],
)
def test_what_the_soak_finds_goes_to_the_card_at_fault(soaked, change, code):
    assert [finding.device for finding in soaked(change).finding_list if finding.code == code] == ["gpu1"]
