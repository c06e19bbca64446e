"""The screens of the units and of memory, and the integrity suite, which is made of them."""

import json
import re
import sys
from types import SimpleNamespace

import emulator
import numpy as np
import pytest
from helpers import ROOT, flip_bit, measure_cell, open_cell
from small_suites import shorten
from stored_runs import CARD, record_of, store_run

from gpuchar.errors import GpucharError, WrongData
from gpuchar.gpu.screens import SCALAR_UNITS, TENSOR_TYPES
from gpuchar.suite.bench import Bench
from gpuchar.suites.integrity import report
from gpuchar.units import MIB

sys.path.append(str(ROOT / "benchmarks"))


@pytest.fixture
def random():
    return np.random.default_rng(1)


def gpu_of(device, monkeypatch):
    shorten(monkeypatch, device)
    return Bench(device, 1).gpu


def faulty(gpu, name):
    from planted_faults import faulty_screens

    return next(screen for screen in faulty_screens(gpu) if screen.name == name)


def one_sm(screen, random):
    from planted_faults import screened

    screen.new_inputs(random, 0)
    assert screened(screen, 1) is None
    return sorted(screen.reached)[5] // 4


@pytest.mark.slow
def test_units_reaches_every_sm_with_every_unit(device, monkeypatch):
    shorten(monkeypatch, device)
    record = measure_cell(device, "integrity/units/all/all", rounds=2)
    assert (record.status, record.reason) == ("ok", "")
    assert list(record.samples) == [*SCALAR_UNITS, *(f"{number} tensor" for number in TENSOR_TYPES)]
    assert {record.fact("sms", unit) for unit in record.samples} == {str(device.multiprocessors)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["integrity/units/all/all", "hierarchy/map/all/all"])
def test_an_sm_that_was_not_reached_fails_the_cell(emulated, monkeypatch, name):
    shorten(monkeypatch, emulated)
    monkeypatch.setenv("EMULATOR_SMS", "3")
    record = measure_cell(emulated, name, **{"rounds": 1} if "units" in name else {})
    assert record.fact("failure") == "error" and "only 3 of 4 SMs" in record.reason


def hide_the_traced_sms(screen, monkeypatch, times):
    """So many of the launches that trace an SM do not get that SM."""
    from gpuchar.gpu.screens.screen import NOWHERE

    run, left = screen._run, iter(range(times))

    def on_other_sms(steps, first=0, traced=NOWHERE):
        if traced == NOWHERE or next(left, None) is None:
            return run(steps, first, traced)
        reports = run(steps, first)
        return reports[reports["place"][:, 0] // 4 != traced // 4]

    monkeypatch.setattr(screen, "_run", on_other_sms)


@pytest.mark.slow
def test_an_sm_that_another_process_holds_is_not_accused(emulated, monkeypatch, random):
    screen = faulty(gpu_of(emulated, monkeypatch), "int8 tensor")
    hide_the_traced_sms(screen, monkeypatch, times=4)
    with pytest.raises(GpucharError, match=r"could not reach SM 1 a second time; .*MPS"):
        screen.check_against_host(random)
    screen.check_against_host(random)


def test_a_wrong_sm_is_named_though_its_inputs_cannot_be_traced(emulated, monkeypatch, random):
    from planted_faults import screened

    screen = faulty(gpu_of(emulated, monkeypatch), "integer")
    sm = one_sm(screen, random)
    hide_the_traced_sms(screen, monkeypatch, times=99)
    facts = screened(screen, 9, (1 << 40, sm, 70, 7 * screen.results)).facts
    assert facts["sm"] == sm and "flipped_bits" not in facts


@pytest.mark.slow
@pytest.mark.parametrize("stalled", range(5))
def test_a_stall_of_the_host_does_not_shorten_the_work(emulated, monkeypatch, stalled):
    from gpuchar.gpu.screens import screen as module

    screen, clock = faulty(gpu_of(emulated, monkeypatch), "integer"), SimpleNamespace(now=0, launches=0)

    def part(steps):
        def launch(stream):
            clock.now += steps * 1e-4 + (clock.launches == stalled)
            clock.launches += 1

        return [launch], []

    monkeypatch.setattr(screen, "part", part)
    monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    assert screen.steps_in(1) == 10_000


@pytest.mark.slow
@pytest.mark.parametrize("stays", [False, True])
def test_one_flipped_bit_is_named_in_every_unit(device, monkeypatch, random, stays):
    from planted_faults import faulty_screens, unit_trial

    screens = faulty_screens(gpu_of(device, monkeypatch))
    assert len(screens) == 14
    assert [mistake for screen in screens if (mistake := unit_trial(screen, 2, random, stays))] == []


def test_the_finding_gives_inputs_that_make_the_right_result(device, monkeypatch, random):
    from planted_faults import screened

    screen = faulty(gpu_of(device, monkeypatch), "integer")
    sm = one_sm(screen, random)
    text = str(screened(screen, 9, (1 << 40, sm, 70, 7 * screen.results)))
    found, right, a, b, c = (int(number, 16) for number in re.findall(r"0x\w+", text))
    assert (right, found) == (a * b + c, (a * b + c) ^ 1 << 40)
    assert f"integer unit, SM {sm} " in text and "(bit 40 flipped)" in text and "did not repeat" in text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fp32", "bf16 tensor"])
def test_a_stuck_bit_is_named_though_it_spoils_many_results(device, monkeypatch, random, name):
    from planted_faults import screened

    screen = faulty(gpu_of(device, monkeypatch), name)
    sm = one_sm(screen, random)
    facts = screened(screen, 40 if name == "fp32" else 2, (1 << 17, sm, 2**32 - 1, 2**32 - 1), stays=True).facts
    assert (facts["sm"], facts["flipped_bits"], facts["repeats"]) == (sm, hex(1 << 17), "3 of 3")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(unit for unit in SCALAR_UNITS if unit != "special"), "int8 tensor", "fp8 tensor"])
def test_the_host_finds_a_card_that_is_wrong_in_all_its_sms(emulated, monkeypatch, random, name, tmp_path):
    from gpuchar.gpu.screens import scalar, tensor

    gpu, (number, _, is_tensor) = gpu_of(emulated, monkeypatch), name.partition(" ")
    included = "tensor.cu" if is_tensor else "scalar_screens.cu"
    (file := tmp_path / "wrong.cu").write_text(
        f'#define AS_COMPUTED(r, i) ((r) ^ 4 * ((i) == 1))\n#include "{included}"'
    )
    screens = [tensor.TensorScreen(gpu, number, file)] if is_tensor else scalar.scalar_screens(gpu, file)
    with pytest.raises(WrongData, match="and the host gives") as caught:
        next(screen for screen in screens if screen.name == name).check_against_host(random)
    assert caught.value.facts == {"unit": name, "flipped_bits": "0x4"}


@pytest.mark.parametrize(("name", "dtype"), [("fp64", "f8"), ("fp32", "f4"), ("fp16", "f2")])
def test_inputs_have_every_exponent_and_no_result_is_a_fixed_point(device, name, dtype):
    from gpuchar.gpu.screens.scalar import as_numbers, scalar_screens

    screen = next(screen for screen in scalar_screens(Bench(device, 1).gpu) if screen.name == name)
    screen.gpu.run(*screen.part(1)[0])
    screen.check()
    values, about = (
        as_numbers(screen.trace(min(screen.reached), 0, 900 if name == "fp64" else 150), dtype),
        np.finfo(dtype),
    )
    a, results = values[:, 0], values[:, 6:]
    exponents = a.view(f"u{a.itemsize}") >> about.nmant
    assert set((exponents % 2**about.nexp).flat) == set(range(2**about.nexp - 1))
    assert (a > 0).any() and (a < 0).any()
    assert np.isfinite(results).all() and (results == 0).mean() < 1e-3
    assert ((results != 0) & (abs(results) < about.smallest_normal)).any()


def test_the_special_functions_are_the_named_ones(device):
    from gpuchar.gpu.screens.scalar import as_numbers, scalar_screens

    screen = next(screen for screen in scalar_screens(Bench(device, 1).gpu) if screen.name == "special")
    screen.gpu.run(*screen.part(1)[0])
    screen.check()
    x, y, *found = as_numbers(screen.trace(min(screen.reached), 0, 40), "f4").astype("f8").swapaxes(0, 1)
    assert np.allclose(found[:2], [1 / x, x**-0.5], rtol=1e-5, atol=0) and np.allclose(found[3], 2**y, 1e-5, 0)
    assert np.allclose([found[2], *found[4:]], [np.log2(x), np.sin(y), np.cos(y)], rtol=1e-5, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("number", TENSOR_TYPES[:-1])
def test_tensor_inputs_have_every_exponent_and_finite_sums(device, monkeypatch, random, number):
    import ml_dtypes

    from gpuchar.gpu.screens.tensor import TensorScreen

    screen, exponents = TensorScreen(gpu_of(device, monkeypatch), number), set()
    for turn in range(1, 13):
        screen.new_inputs(random, turn)
        about, operands = ml_dtypes.finfo(screen.operands.dtype), screen.operands
        exponents |= set((operands[:16].view(f"u{operands.itemsize}") >> about.nmant).flat)
        assert abs(8 * operands[:16].astype("f8") @ operands[16:].astype("f8").T).max() < 1e38
    assert {exponent % 2**about.nexp for exponent in exponents} >= set(range(2**about.nexp - 1))
    screen.gpu.run(*screen.part(1)[0])
    screen.check()
    sums = screen.trace(min(screen.reached), 0, 1).astype("u4").view("f4")
    assert np.isfinite(sums).all() and (sums == 0).mean() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("number", TENSOR_TYPES)
@pytest.mark.parametrize("instruction", ["wgmma", "mma.sync"])
def test_a_step_does_the_operations_that_it_is_credited_with(device, monkeypatch, random, instruction, number):
    from gpuchar.gpu.screens.tensor import PEAK_PASSES, ROWS, TensorScreen

    if number == "fp8":  # its sums have only 14 bits, so after many passes they no longer tell how many there were
        monkeypatch.setattr("gpuchar.gpu.screens.tensor.PEAK_PASSES", min(PEAK_PASSES, 32))
    screen = TensorScreen(gpu_of(device, monkeypatch), number, instruction=instruction)
    screen.check_against_host(random)
    screen.use_normal_inputs(random)
    sums = screen.trace(min(screen.reached), 0, 1).astype("u4").view("i4" if number == "int8" else "f4")
    a, b = screen.operands[:ROWS].astype("f8"), screen.operands[ROWS:].astype("f8")
    passes = np.linalg.norm(sums.astype("f8")) / np.linalg.norm(a @ b.T)
    warps = device.multiprocessors * screen.threads // 32
    assert screen.operations_a_step == pytest.approx(2 * a.size * len(b) * passes * warps, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "tensors"), [("gfx942", 5), ("gfx90a", 3)])
def test_the_screens_on_amd(emulated, monkeypatch, architecture, tensors):
    (card,) = emulator.cards(rocm=architecture, warp_size=64)
    shorten(monkeypatch, card)
    record = measure_cell(card, "integrity/units/all/all", rounds=1)
    assert (record.status, record.reason, len(record.samples)) == ("ok", "", len(SCALAR_UNITS) + tensors)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["one cell", "one bit lane", "an address fault"])
def test_each_kind_of_memory_fault_is_named(device, random, kind):
    from planted_faults import faulty_memory, memory_trial

    screen = faulty_memory(Bench(device, 1).gpu, min(0.25, MIB / device.free_bytes))
    assert [mistake for _ in range(8) if (mistake := memory_trial(screen, kind, random))] == []


def test_every_pattern_finds_a_stuck_cell(device):
    from planted_faults import faulty_memory, patterns_found

    from gpuchar.gpu.screens.memory import TESTS

    screen = faulty_memory(Bench(device, 1).gpu, min(0.125, MIB / device.free_bytes))
    for name in TESTS:
        for stuck_at, change in enumerate(("bit 9 went from 1 to 0", "bit 9 went from 0 to 1")):
            error = patterns_found(screen, (1234, 0, 2, 1 << 9, stuck_at), name)
            assert (error.offset_bytes, error.facts["looks_like"]) == (16 * 1234 + 8, "one cell"), name
            assert change in str(error)


def test_block_moves_find_a_stuck_cell_whatever_their_random_data(emulated):
    from planted_faults import faulty_memory, patterns_found

    screen = faulty_memory(Bench(emulated, 1).gpu, 0.125)
    faults = [(index, 0, 2, 1 << 9, stuck_at) for index in range(12) for stuck_at in (0, 1)]
    assert [fault for fault in faults if not patterns_found(screen, fault, "block moves")] == []


def test_many_wrong_bits_get_no_simple_cause(device):
    from gpuchar.gpu.screens.memory import RANDOM, MemoryScreen, Pattern

    screen = MemoryScreen(Bench(device, 1).gpu, min(0.25, MIB / device.free_bytes))
    write, check = screen.written_and_checked(Pattern(RANDOM, 5))
    screen.gpu.run(*write.commands)
    screen.gpu.fill(screen.slabs[1] + 4096, 0, 4096)
    screen.gpu.run(*check.commands)
    with pytest.raises(WrongData, match="256 reads of 16 bytes went wrong in all; this looks like no single cell"):
        screen.check("random", [write, check])


def test_the_patterns_are_the_classic_ones(emulated):
    from gpuchar.gpu.screens.memory import TESTS, MemoryScreen

    screen = MemoryScreen(Bench(emulated, 1).gpu, 0.125)

    def written(name, turn):
        screen.gpu.run(*TESTS[name].passes(screen, turn, 0xF00D)[0].commands)
        return screen.gpu.download(screen.slabs[0], "u4", 2048)

    ones = np.stack([written("walking ones", turn) for turn in range(32)])
    assert (1 << np.arange(32) == np.sort(ones, axis=0).T).all()
    assert (written("walking zeros", 3) == ~ones[3]).all()
    marked = np.stack([written("modulo 20", turn) for turn in range(20)]) == 0xF00D
    assert (marked.sum(axis=0) == 1).all()
    assert (written("own address", 0)[::4] == np.arange(512)).all()


def test_a_pass_that_turns_round_first_reads_the_far_end(emulated):
    """Or it would begin with what the last pass has left in the cache."""
    from gpuchar.gpu.screens.memory import TESTS, MemoryScreen

    screen = MemoryScreen(Bench(emulated, 1).gpu, 0.5)
    _, _, at_start, _, at_end, _ = passes = TESTS["fixed inversions"].passes(screen, 0, 0)
    assert at_start.moved_bytes == at_end.moved_bytes == 4 * emulated.cache_bytes
    for turning, offset in ((at_start, 0), (at_end, screen.size_bytes - 4 * emulated.cache_bytes)):
        screen.gpu.run(*turning.commands)  # on memory that holds no pattern
        with pytest.raises(WrongData) as caught:
            screen.check("fixed inversions", passes)
        assert caught.value.offset_bytes == offset


def test_the_memory_cell_takes_98_percent_of_what_is_free(emulated):
    (card,) = emulator.cards(memory_bytes=8 * MIB)
    bench, _ = open_cell(card, "integrity/memory/all/all")
    assert 0.98 * 8 * MIB <= bench.facts["tested_bytes"] < bench.facts["free_bytes"] == 8 * MIB


def test_bit_fade_finds_a_bit_that_changes_during_the_wait(device, monkeypatch):
    from gpuchar.gpu.screens import memory
    from gpuchar.suites.integrity import measure

    shorten(monkeypatch, device)
    made, make = [], memory.MemoryScreen
    monkeypatch.setattr(memory, "MemoryScreen", lambda *arguments: made.append(make(*arguments)) or made[0])
    monkeypatch.setattr(memory, "TESTS", {})
    monkeypatch.setattr(measure.time, "sleep", lambda s: s == 120 and flip_bit(Bench(device, 1), made[0].slabs[0] + 41))
    record = measure_cell(device, "integrity/memory/all/all", bit_fade="2min")
    assert [record.fact(name) for name in ("failure", "offset_bytes", "bits_risen")] == ["wrong_data", "40", "0x100"]


def test_the_speed_after_bit_fades_wait_is_not_judged(emulated, monkeypatch, tmp_path):
    from gpuchar.suites.integrity.report import headlines

    shorten(monkeypatch, emulated)
    record, limit = measure_cell(emulated, "integrity/memory/all/all", bit_fade=0.001), 3.352e12
    for name, samples in record.samples.items():
        record.limits[name, "bandwidth"] = limit
        samples[:] = [sample._replace(value=limit * (0.1 if name == "bit fade" else 0.96)) for sample in samples]
    record.readings = record_of(1).readings  # the emulator's clocks are not this GPU's
    card = CARD.model_copy(update={"memory_clock_hz": 2.619e9, "bus_width_bits": 5120})
    run = store_run(tmp_path, {"integrity/memory/all/all": record}, card)
    assert [found.code for found in run.finding_list if found.counts] == []
    assert [line.value for line in headlines(run)] == [pytest.approx(0.96 * limit)]


@pytest.mark.slow
def test_units_may_lower_the_clock_as_far_as_other_arithmetic(emulated, monkeypatch, tmp_path):
    shorten(monkeypatch, emulated)
    record = measure_cell(emulated, "integrity/units/all/all", rounds=1)
    record.readings = record_of(1, readings=[{"throttle_reasons": 0x04, "clock_hz": 8.5e8}] * 3).readings
    run = store_run(tmp_path, {"integrity/units/all/all": record})
    assert [found.counts for found in run.finding_list if found.code == "power_limit"] == [False]


def test_ecc_errors_are_charged_to_their_pattern(emulated, monkeypatch):
    from gpuchar.gpu.screens.memory import MemoryScreen

    shorten(monkeypatch, emulated)
    check = MemoryScreen.check

    def with_corrections(self, name, passes):
        if name == "block moves":
            monkeypatch.setenv("EMULATOR", json.dumps({"nvml": {"TotalEccErrors[0, 0]": 7}}))
        check(self, name, passes)

    monkeypatch.setattr(MemoryScreen, "check", with_corrections)
    record = measure_cell(emulated, "integrity/memory/all/all")
    counted = {name: record.fact("ecc_corrected", name) for name in record.samples}
    assert counted == dict.fromkeys(counted, "0") | {"block moves": "7"}


def test_a_card_without_places_is_skipped(emulated, monkeypatch):
    (card,) = emulator.cards(rocm="gfx1100")
    assert measure_cell(card, "integrity/units/all/all").status == "skipped"
    with pytest.raises(GpucharError, match=r"integrity\.rounds"):
        measure_cell(card, "integrity/units/all/all", rounds=0)


@pytest.mark.slow
def test_fp8_is_not_reported_as_tested_where_it_would_run_as_fp16(emulated, monkeypatch, tmp_path):
    (blackwell,) = emulator.cards(major=10)
    shorten(monkeypatch, blackwell)
    peak = measure_cell(blackwell, "compute/tensor/all/fp8")
    units = measure_cell(blackwell, name := "integrity/units/all/all", rounds=1)
    assert (peak.status, units.status) == ("skipped", "ok") and "fp16" in peak.reason
    assert "int8 tensor" in units.samples and "fp8 tensor" not in units.samples
    assert peak.reason in " ".join(report.describe(store_run(tmp_path, {name: units}, blackwell)))
