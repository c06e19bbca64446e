"""The HIP branches, on an emulated AMD GPU."""

import os
import subprocess
from pathlib import Path

import emulator
import pytest
from helpers import measure_cell
from small_suites import SMALL, shorten

from gpuchar.gpu.driver import FUNCTIONS
from gpuchar.suites.hierarchy import Hierarchy
from gpuchar.suites.hierarchy.working_sets import working_sets
from gpuchar.units import GIB, MIB

SETTINGS = SMALL | {
    "memory": {"chunk_size": "128k", "max_chunks": 2, "pools": "ab", "threads": 128},
    "launch": {"iterations": 3, "warmups": 1},
    "graph": {"sizes": "4k", "types": "int32", "capture_modes": "global", "replays": 1},
    "storm": {"scale": 0.01},
}


def cards(monkeypatch, architecture="gfx942", **scenario):
    found = emulator.cards(**{"rocm": architecture, "warp_size": 64, **scenario})
    shorten(monkeypatch, found[0])
    return found


def outcome(card, name, others=()):
    record = measure_cell(card, name, others=others, **SETTINGS[name.split("/")[0]])
    return record.status, record.reason


@pytest.mark.slow
def test_a_cell_of_each_suite(emulated, monkeypatch):
    card, other = cards(monkeypatch, gpus=2)
    names = [
        *("memory/copy/con/int8", "hierarchy/stream/all/fp32", "hierarchy/latency/all/all"),
        *("transfer/h2d/engine/pinned", "transfer/peer/kernel/all", "compute/fma/all/fp32", "compute/gemm/all/fp16"),
        *("launch/sync/events/all", "launch/gated/events/all", "graph/branched_compute/all/all", "storm/bare/all/all"),
    ]
    assert {name: outcome(card, name, [other]) for name in names} == dict.fromkeys(names, ("ok", ""))


def test_the_card_is_described_by_hips_own_attributes(emulated, monkeypatch):
    (card,) = cards(monkeypatch)
    assert (card.backend, card.architecture, card.runtime, card.warp_size) == ("hip", "gfx942", "ROCm 7.0", 64)
    assert (card.clock_hz, card.shares_host_memory, card.ecc_enabled) == (2.1e9, False, None)
    assert card.peak_bandwidth == pytest.approx(5.3e12, rel=0.01)  # an MI300X's


@pytest.mark.parametrize(
    ("kind", "uuids"),
    [
        ("numbered", ["GPU-0123456789abcde0", "GPU-0123456789abcde1"]),
        ("unnumbered", ["GPU-XX-0000-a0-00-0", "GPU-XX-0000-a1-00-0"]),
        ("partitions", ["GPU-0123456789abcde0", "GPU-0123456789abcde0-1"]),
    ],
)
def test_every_card_has_an_identity_of_its_own(emulated, monkeypatch, kind, uuids):
    monkeypatch.setenv("EMULATOR_CARDS", kind)
    found = cards(monkeypatch, gpus=2)
    from gpuchar.gpu.card import Gpu

    assert [(card.uuid, Gpu(card).index) for card in found] == list(zip(uuids, (0, 1), strict=True))


def test_what_rocm_lacks_is_skipped(emulated, monkeypatch):
    (card,) = cards(monkeypatch)
    status, reason = outcome(card, "transfer/h2d/engine/pinned_far")
    assert status == "skipped" and reason.startswith("ROCm pins")


def test_rdna_3_has_no_peak_and_counts_no_cycles(emulated, monkeypatch):
    card, other = cards(monkeypatch, "gfx1100", warp_size=32, gpus=2)
    assert card.peak_bandwidth is None
    for name in ("hierarchy/latency/all/all", "hierarchy/shared/all/all", "compute/fma/all/fp32"):
        assert outcome(card, name) == ("skipped", "this test counts cycles, and gfx1100's counter wraps too soon")
    assert outcome(card, "transfer/peer/kernel/all", [other]) == ("ok", "")


@pytest.mark.parametrize(("architecture", "largest"), [("gfx90a", 64 * MIB), ("gfx942", 2 * GIB)])
def test_a_sweep_gets_past_the_infinity_cache(emulated, architecture, largest):
    card = emulated.model_copy(update={"backend": "hip", "architecture": architecture, "cache_bytes": 8 * MIB})
    assert working_sets("latency", Hierarchy(), card, 64 * GIB)[-1] == largest


def test_a_native_call_that_fails_is_named_by_hip(emulated, monkeypatch):
    cards(monkeypatch)
    from gpuchar.errors import GpucharError
    from gpuchar.gpu import calls
    from gpuchar.gpu.call_sequence import CallSequence

    with pytest.raises(GpucharError, match="hipEventSynchronize failed with hipErrorEmulated"):
        CallSequence("native", [calls.event_sync(1)]).play()


def test_the_real_runtime_has_every_function():
    path = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib", "libamdhip64.so")
    if not path.exists():
        pytest.skip("no HIP runtime: set ROCM_PATH")
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", path], text=True)
    defined = {line.split()[-1].partition("@")[0] for line in listing.splitlines()}
    assert [symbol for _, symbol in FUNCTIONS.values() if symbol not in defined] == []
