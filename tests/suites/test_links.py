"""The host link and the links between GPUs, from the driver's answers to stored limits and findings."""

import emulator
import pytest
from helpers import measure_cell
from small_suites import SMALL, shorten
from states import codes, record_of, state_of
from stored_runs import store_run

from gpuchar.gpu import host, host_link
from gpuchar.gpu.describe import describe_device
from gpuchar.judge.state.peer_links import cause_of_wrong_data
from gpuchar.suites.transfer.report import headlines

PEER, COPY = "transfer/peer/engine/all", "transfer/h2d/engine/pinned"
NVLINK_4 = {"Field91": 18, "Field165": 1, "Field164": 26_562}
SWITCHED = NVLINK_4 | {"NvLinkRemoteDeviceType": 2}
BRIDGED = NVLINK_4 | {"NvLinkRemoteDeviceType": 0} | {f"Field165[{link}]": 0 for link in range(12, 18)}
GRACE = {"Field170": 5, "Field171": 1, "Field172": 44_712, "Field231": 0, "CurrPcieLinkWidth": 1}


def small(name, device, *others, **settings):
    return measure_cell(device, name, others=others, **SMALL[name.split("/")[0]] | settings)


@pytest.mark.parametrize(
    ("scenario", "limits_gb_s"),
    [
        ({"nvml": SWITCHED}, [450, 450]),
        ({"nvml": SWITCHED | {"Field164": 53_125}}, [900, 900]),
        ({"nvml": SWITCHED | {"Field164": None}, "model": "NVIDIA H200"}, [450, 450]),
        ({"nvml": SWITCHED, "nvml_of": {2: {"Field165[0]": 0, "Field165[1]": 0}}}, [450, 400]),
        ({"nvml_of": {0: BRIDGED | {"FarCard": 1}, 1: BRIDGED | {"FarCard": 0}}}, [300, None]),
        ({}, [None, None]),
    ],
    ids=["switches", "Blackwell", "by the model", "two links down", "one bridge", "PCIe"],
)
def test_a_peers_limit_is_that_of_the_links_between_the_two(emulated, scenario, limits_gb_s):
    limits = small(PEER, *emulator.cards(gpus=3, **scenario)).limits
    for peer, limit in zip(("to gpu1", "to gpu2"), limits_gb_s, strict=True):
        assert limits.get((peer, "bandwidth")) == (limit and limit * 1e9)
        assert limits.get((peer, "both_ways")) == (limit and limit * 2e9)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["engine", "kernel"])
def test_ten_cards_without_a_switch(emulated, monkeypatch, mode):
    shorten(monkeypatch, emulated)
    record = small(f"transfer/peer/{mode}/all", *emulator.cards(gpus=10))
    assert (record.status, record.reason, len(record.samples)) == ("ok", "", 9)
    assert {record.fact(variant) for variant in record.samples} == {"direct"}


@pytest.mark.parametrize(
    ("third_limit", "expected"),
    [(3e11, {"Slowest peer": 25e9}), (None, {"Slowest peer": 25e9, "Slowest NVLink peer": 2e11})],
)
def test_the_headline_is_the_slowest_peer(tmp_path, third_limit, expected):
    record = record_of(2.6e11, limit=3e11, variant="to gpu1")
    for other in record_of(2e11, limit=3e11, variant="to gpu2"), record_of(25e9, limit=third_limit, variant="to gpu3"):
        record.samples |= other.samples
        record.limits |= other.limits
    by_kernel = record_of(1e9, limit=3e11, variant="to gpu1")
    run = store_run(tmp_path, {"transfer/peer/kernel/all": by_kernel, PEER: record})
    assert {line.label: line.value for line in headlines(run)} == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "limit_gb_s", "expected"),
    [
        ({"nvml": GRACE}, 223.56, ""),
        ({"nvml": GRACE | {"Field171[4]": 0}}, 178.848, "c2c_link:error"),
        ({"nvml": GRACE | {"Field231[0]": {"each": [0, 2]}}}, 223.56, "c2c_link:warning"),
        ({"nvml": {"CurrPcieLinkWidth": 1}, "model": "NVIDIA GH200 480GB"}, 450, ""),
        ({"nvml": {"CurrPcieLinkWidth": 1}, "model": "NVIDIA GB300"}, None, ""),
        ({"nvml": {"CurrPcieLinkWidth": 8}, "hypervisor": True}, 31.508, "pcie_link:note"),
        ({"nvml": {"Field170": 0, "InforomCorrupt": True}}, 63.015, "inforom:warning"),
    ],
)
def test_the_host_links_limit(emulated, tmp_path, scenario, limit_gb_s, expected):
    (device,) = emulator.cards(**scenario)
    record = small(COPY, device)
    assert record.limits.get(("4B", "bandwidth")) == (limit_gb_s and pytest.approx(limit_gb_s * 1e9, rel=1e-4))
    found = state_of(store_run(tmp_path, {COPY: record}, device))
    assert codes(finding for finding in found if finding.code != "unknown_state") == expected
    assert ("Host link" in describe_device(device)) == (scenario["nvml"].get("CurrPcieLinkWidth", 16) < 16)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nvml", "settings", "also_wrong", "words"),
    [
        ({}, {"iommu": "DMA-FQ"}, False, "the IOMMU translates"),
        ({}, {"iommu": "identity", "acs_enabled": True}, False, "has ACS on"),
        ({}, {"iommu": "identity", "acs_enabled": None}, False, "only root can read it"),
        ({}, {"iommu": "off", "acs_enabled": False}, False, ""),
        ({}, {"iommu": "DMA"}, True, ""),
        (SWITCHED, {"iommu": "DMA"}, False, ""),
    ],
)
def test_the_likely_cause_of_wrong_data_between_peers(
    emulated, tmp_path, monkeypatch, nvml, settings, also_wrong, words
):
    from gpuchar.suites.transfer.routes import Route

    cards = [device.model_copy(update=settings) for device in emulator.cards(gpus=2, nvml=nvml)]
    monkeypatch.setattr(Route, "moving", lambda route, size_bytes: lambda stream: None)
    records = {PEER: [small(PEER, *cards), None], COPY: [small(COPY, cards[0]) if also_wrong else None, None]}
    assert records[PEER][0].fact("failure") == "wrong_data"
    for run in store_run(tmp_path, records, *cards).per_device():
        assert words in cause_of_wrong_data(run) and bool(cause_of_wrong_data(run)) == bool(words)
        assert [f.code for f in run.finding_list if words in f.message and f.severity == "error"][:1] == ["wrong_data"]


@pytest.mark.parametrize(("control", "size", "expected"), [(0x1D, 4096, True), (0, 4096, False), (0x1D, 64, None)])
def test_acs_and_the_iommu_are_read_from_the_kernel(tmp_path, monkeypatch, control, size, expected):
    address, space = "0000:a0:00.0", bytearray(4096)
    (slot := tmp_path / "bridge" / address).mkdir(parents=True)
    (tmp_path / address).symlink_to(slot)
    space[0x100:0x104] = (0x0001 | 0x148 << 20).to_bytes(4, "little")  # error reporting, which leads on to ACS
    space[0x148], space[0x14E] = 0x0D, control
    (slot.parent / "config").write_bytes(space[:size])
    monkeypatch.setattr(host, "PCI_DEVICES", tmp_path)
    assert host_link.acs_enabled(address) is expected
    assert (host_link.iommu_mode(address), host_link.iommu_mode("0000:a1:00.0")) == ("off", None)
    (slot / "iommu_group").mkdir()
    (slot / "iommu_group" / "type").write_text("DMA-FQ\n")
    assert host_link.iommu_mode(address) == "DMA-FQ"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("slowdown_c", "settings", "stops_at"), [(None, {}, 100), (105, {}, 105), (105, {"temperature_limit_c": 85}, 85)]
)
def test_an_amd_hot_spot_stops_the_soak_at_its_own_limit(emulated, monkeypatch, slowdown_c, settings, stops_at):
    from gpuchar.gpu import telemetry

    (device,) = emulator.cards(rocm="gfx942", warp_size=64)
    shorten(monkeypatch, device)
    temperatures = iter(range(80, 1000, 5))
    monkeypatch.setattr(telemetry, "PERIOD_S", 3600)  # so that the soak alone reads them
    monkeypatch.setattr(
        telemetry, "sensors", lambda _: telemetry.Sensors(gauges={"temperature_c": temperatures.__next__})
    )
    device = device.model_copy(update={"slowdown_temperature_c": slowdown_c})
    record = small("compute/soak/all/all", device, soak="2h", **settings)
    assert record.fact("stopped") == f"gpu0 reached {stops_at} °C"
