"""The memory suite on a device: the kernels against NumPy, and that its checks can fail."""

import ctypes
import zlib
from collections import Counter

import numpy as np
import pytest
from helpers import flip_bit, measure_cell, open_cell

from gpuchar.errors import WrongData
from gpuchar.gpu.host import cpu_device
from gpuchar.suite.bench import Bench
from gpuchar.suites.memory.scatter import choose_prime, in_turn
from gpuchar.suites.memory.settings import IN_ORDER, MODES, POOLS, TESTS, WIDTH_BYTES
from gpuchar.units import GIB, KIB

CHUNK = 128 * KIB
UNEQUAL = {"chunks": ["0:128k", "256k:256k", "512k:128k"], "threads": 128, "launches": 2}
FIXED = {"chunks": ["0:128k", "256k:128k"], "pools": "ab", "threads": 128, "launches": 1}


def addresses(bench):
    return [int(text, 16) for text in bench.facts["addresses"].split()]


def contents(bench, size=CHUNK, chunk=1):
    return bench.gpu.download(addresses(bench)[chunk], np.uint8, size)


def changed_by_a_round(bench, trial, index, width):
    trial.prepare(index)
    before = contents(bench)
    trial.run(index)
    trial.verify(index)
    return set(np.flatnonzero((before != contents(bench)).reshape(-1, width).any(axis=1)).tolist())


@pytest.mark.slow
@pytest.mark.parametrize("chunk_type", WIDTH_BYTES)
@pytest.mark.parametrize("test", TESTS)
def test_every_mode_and_pool_passes_and_counts_its_bytes(device, test, chunk_type):
    per_launch = 512 * KIB if test in IN_ORDER else 512 * KIB // 128 * WIDTH_BYTES[chunk_type]
    for mode in MODES:
        record = measure_cell(
            device, f"memory/{test}/{mode}/{chunk_type}", **UNEQUAL, pools=POOLS, blocks=5, fraction=fraction(device)
        )
        assert (record.status, record.reason) == ("ok", "")
        assert list(record.samples) == list(POOLS)
        for samples in record.samples.values():
            assert [s.size_bytes for s in samples if s.part is None] == [2 * per_launch] * 2
            assert {s.part for s in samples} == ({None} if mode == "dis" else {None, 0, 1, 2})


def fraction(device):
    """Tests run side by side on a real GPU."""
    return min(0.95, 2**24 / device.free_bytes)


def open_small(device, name, **settings):
    bench, (trial,) = open_cell(device, f"memory/{name}", **(FIXED | {"fraction": fraction(device)} | settings))
    return bench, trial


@pytest.mark.parametrize("chunk_type", WIDTH_BYTES)
def test_a_write_changes_every_bit_of_the_poison_to_incompressible_data(device, chunk_type):
    bench, trial = open_small(device, f"write/dis/{chunk_type}")
    trial.prepare(1)
    poison = contents(bench)
    trial.run(1)
    written = contents(bench)
    assert (written == ~poison).all()
    assert len(zlib.compress(written.tobytes() + contents(bench, chunk=0).tobytes(), 9)) >= 2 * CHUNK
    trial.run(2)
    assert (contents(bench) == written).mean() < 0.01


@pytest.mark.parametrize("chunk_type", WIDTH_BYTES)
def test_a_copy_moves_the_second_half_to_the_first(device, chunk_type):
    bench, trial = open_small(device, f"copy/seq/{chunk_type}")
    trial.prepare(1)
    source = contents(bench)[CHUNK // 2 :]
    trial.run(1)
    assert (contents(bench) == np.tile(source, 2)).all()


@pytest.mark.parametrize(("test", "region"), [("rwrite", CHUNK), ("rcopy", CHUNK // 2)])
@pytest.mark.parametrize("chunk_type", WIDTH_BYTES)
def test_each_scattered_sample_takes_the_next_elements_of_the_order(device, test, region, chunk_type):
    width = WIDTH_BYTES[chunk_type]
    length, visits = region // width, region // 128
    bench, trial = open_small(device, f"{test}/con/{chunk_type}")
    for index in (0, 1, 2**40):
        expected = {i * choose_prime(length) % length for i in range(index * visits, (index + 1) * visits)}
        assert changed_by_a_round(bench, trial, index, width) == expected


def test_a_short_fetch_holds_for_the_tuned_pool_alone(device, monkeypatch):
    from gpuchar.gpu.card import runtime
    from gpuchar.suites.memory import on_gpu

    if device.backend != "cuda":
        pytest.skip("the limit is CUDA's")

    def fetch_bytes():
        return runtime.deviceGetLimit(runtime.cudaLimitMaxL2FetchGranularity)

    monkeypatch.setattr(on_gpu, "FETCH_BYTES", (32,))
    Bench(device, 1).gpu.limit_fetch(0)  # an earlier test may have left it short
    usual = fetch_bytes()
    settings = FIXED | {"fraction": fraction(device), "pools": "tuned,ab"}
    _, (tuned, untuned) = open_cell(device, "memory/rread/seq/int32", **settings)
    tuned.prepare(0)
    assert fetch_bytes() == tuned.facts["fetch_bytes"] == 32
    untuned.prepare(0)
    assert fetch_bytes() == usual
    assert "fetch_bytes" not in untuned.facts


def test_the_users_prime_sets_the_order(device):
    bench, trial = open_small(device, "rwrite/seq/int32", prime=1031)
    assert changed_by_a_round(bench, trial, 0, 4) == {i * 1031 % (CHUNK // 4) for i in range(CHUNK // 128)}


@pytest.mark.parametrize("chunk_type", WIDTH_BYTES)
@pytest.mark.parametrize("test", TESTS)
def test_a_flipped_bit_is_found_at_its_offset(device, test, chunk_type):
    width = WIDTH_BYTES[chunk_type]
    bench, trial = open_small(device, f"{test}/seq/{chunk_type}")
    length = CHUNK // width // (2 if "copy" in test else 1)
    element = 77 if test in IN_ORDER else 77 * choose_prime(length) % length
    offset = element * width + width - 1
    trial.prepare(0)
    trial.run(0)
    flip_bit(bench, addresses(bench)[1] + offset, bit=7)
    with pytest.raises(WrongData, match="chunk 1") as caught:
        trial.verify(0)
    assert caught.value.offset_bytes == 256 * KIB + offset


@pytest.mark.parametrize("test", TESTS)
def test_work_that_was_not_done_does_not_pass(device, test):
    _, trial = open_small(device, f"{test}/dis/int4")
    trial.prepare(0)
    trial.run(0)
    trial.prepare(1)
    with pytest.raises(WrongData):
        trial.verify(1)


def test_a_byte_that_was_misread_once_fails_the_checksum(device):
    bench, trial = open_small(device, "read/seq/int8")
    trial.prepare(0)
    flip_bit(bench, addresses(bench)[1] + 5)
    trial.run(0)
    flip_bit(bench, addresses(bench)[1] + 5)
    with pytest.raises(WrongData, match=r"chunk 1 .* checksum"):
        trial.verify(0)


def test_a_copy_blames_the_source_where_the_source_is_wrong(device):
    bench, trial = open_small(device, "copy/seq/uint64")
    trial.prepare(0)
    flip_bit(bench, addresses(bench)[1] + CHUNK // 2 + 9)
    trial.run(0)
    with pytest.raises(WrongData) as caught:
        trial.verify(0)
    assert caught.value.offset_bytes == 256 * KIB + CHUNK // 2 + 9


def test_a_flipped_byte_fails_its_cell(device, monkeypatch):
    from gpuchar.suites.memory.scratch import Scratch

    verify = Scratch.verify

    def flip_then_verify(self, index, subsets):
        if index == 2:
            flip_bit(self.bench, self.addresses[0] + 4099)
        verify(self, index, subsets)

    monkeypatch.setattr(Scratch, "verify", flip_then_verify)
    record = measure_cell(device, "memory/write/con/int32", **FIXED, fraction=fraction(device))
    assert (record.status, record.fact("failure"), record.fact("offset_bytes")) == ("failed", "wrong_data", "4099")
    assert "offset 4,099" in record.reason


def test_warps_of_64_lanes(emulated, monkeypatch):
    monkeypatch.setenv("EMULATOR", '{"warp_size": 64}')
    wide = emulated.model_copy(update={"warp_size": 64})
    for name in ("read/dis/int8", "rcopy/seq/int4"):
        record = measure_cell(wide, f"memory/{name}", **UNEQUAL | {"threads": 100})
        assert (record.status, record.fact("threads", "tuned")) == ("ok", "64")


def each_candidate(device, name, monkeypatch):
    """The cell's record for every geometry that the search could choose."""
    from gpuchar.suites.memory import on_gpu

    offered, records = [], []

    def the_next(device, problem, candidates, seconds):
        offered[:] = candidates
        return candidates[len(records)]

    monkeypatch.setattr(on_gpu, "fastest", the_next)
    while not records or len(records) < len(offered):
        records.append(measure_cell(device, f"memory/{name}", **UNEQUAL, fraction=fraction(device)))
    return records


@pytest.mark.parametrize(
    ("name", "fact", "values"),
    [
        ("write/seq/int8", "shared_bytes", {"", "32768"}),
        ("rread/seq/int8", "fetch_bytes", {"", "32"}),
        ("rcopy/seq/int8", "unroll", {"1", "4", "16"}),
    ],
)
def test_whatever_the_search_chooses_is_right_and_stored(device, name, fact, values, monkeypatch):
    if device.backend != "cuda" and fact != "shared_bytes":
        pytest.skip("the limit is CUDA's, and warps of 64 leave out the deepest tile")
    records = each_candidate(device, name, monkeypatch)
    assert {record.status for record in records} == {"ok"}
    assert {record.fact(fact, "tuned") or "" for record in records} == values


def test_the_search_leaves_out_tiles_that_a_chunk_cannot_fill(emulated, monkeypatch):
    monkeypatch.setenv("EMULATOR", '{"warp_size": 64}')
    records = each_candidate(emulated.model_copy(update={"warp_size": 64}), "rcopy/seq/int8", monkeypatch)
    assert [(record.status, record.fact("unroll", "tuned")) for record in records] == [("ok", "1"), ("ok", "4")]


def test_each_launch_holds_the_chosen_shared_memory(emulated, monkeypatch):
    from gpuchar.suites.memory import on_gpu

    monkeypatch.setattr(on_gpu, "SHARED_BYTES", (1000,))
    _, trial = open_small(emulated, "write/seq/int8", pools="tuned", launches=3)
    launched = ctypes.c_ulonglong.in_dll(ctypes.CDLL("libcuda.so.1"), "shared_bytes_launched")
    before = launched.value
    trial.run(1)
    assert launched.value - before == 2 * 3 * 1000


def test_the_search_times_each_fetch_and_is_repeated_for_another_count_of_launches(emulated, monkeypatch, tmp_path):
    from gpuchar.gpu.card import runtime
    from gpuchar.gpu.stopwatch import Stopwatch

    timed = []

    def quicker_if_short(self, works):
        timed.append(runtime.deviceGetLimit(runtime.cudaLimitMaxL2FetchGranularity))
        return timed[-1:] * len(works)

    def search(launches):
        timed.clear()
        bench, trial = open_small(emulated, "rread/seq/int4", pools="tuned", launches=launches)
        bench.release()
        return trial.facts["fetch_bytes"], set(timed)

    monkeypatch.setattr("gpuchar.gpu.tuning.cache_dir", lambda: tmp_path)
    monkeypatch.setattr(Stopwatch, "one_by_one", quicker_if_short)
    assert [search(launches) for launches in (1, 1, 2)] == [(32, {32, 64}), (32, {32}), (32, {32, 64})]


def test_each_round_starts_elsewhere_and_each_chunk_keeps_its_own_time(emulated, monkeypatch):
    from gpuchar.suites.memory.scratch import Scratch

    def naming_their_chunk(self, geometry):
        return [lambda salt, subsets, chunk=chunk: chunk for chunk in range(3)]

    monkeypatch.setattr(Scratch, "over_each", naming_their_chunk)
    bench, trial = open_small(emulated, "read/seq/int4", chunks=UNEQUAL["chunks"])
    firsts = []

    def a_second_more_for_each_chunk(works):
        firsts.append(works[0])
        return [1 + chunk for chunk in works]

    monkeypatch.setattr(bench.stopwatch, "one_by_one", a_second_more_for_each_chunk)
    for index in (1, 2, 3):
        assert [(s.part, s.elapsed_s) for s in trial.run(index)] == [(None, 6), (0, 1), (1, 2), (2, 3)]
    assert sorted(firsts) == [0, 1, 2]


def test_the_host_stores_its_chunks_in_order_whichever_came_first():
    _, (trial,) = open_cell(cpu_device(), "memory/write/seq/int4", chunks=UNEQUAL["chunks"], launches=1)
    assert [(s.part, s.size_bytes) for s in trial.run(1)] == [(None, 4 * CHUNK), (0, CHUNK), (1, 2 * CHUNK), (2, CHUNK)]


def test_no_chunk_is_in_the_last_fifth_of_more_than_two_rounds_of_six():
    late = Counter(chunk for index in range(1, 7) for chunk in in_turn(132, index)[-26:])
    assert max(late.values()) == 2


def test_slabs(emulated):
    from cupy.cuda import runtime

    assert (
        measure_cell(emulated, "memory/copy/dis/int4", chunk_size="256k", slab_size="300k", pools="ab").status == "ok"
    )
    assert runtime.allocations.count(256 * KIB) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("test", ["write", "rwrite"])
def test_indices_past_32_bits(real, test):
    if real.free_bytes < 12 * GIB:
        pytest.skip("needs 12 GiB")
    size = 5 * GIB
    bench, (trial,) = open_cell(
        real, f"memory/{test}/seq/int8", chunks="0:5", fraction=6 * GIB / real.free_bytes, pools="ab"
    )
    prime = choose_prime(size) if test == "rwrite" else 1
    offset = next(i * prime % size for i in range(1000, 0, -1) if i * prime % size > 2**32) if prime > 1 else size - 3
    trial.prepare(0)
    trial.run(0)
    trial.verify(0)
    trial.prepare(0)
    trial.run(0)
    flip_bit(bench, addresses(bench)[0] + offset)
    with pytest.raises(WrongData) as caught:
        trial.verify(0)
    assert caught.value.offset_bytes == offset


@pytest.mark.parametrize("chunk_type", WIDTH_BYTES)
@pytest.mark.parametrize("test", IN_ORDER)
def test_the_host_finds_a_flipped_bit(test, chunk_type):
    bench, (trial,) = open_cell(cpu_device(), f"memory/{test}/seq/{chunk_type}", chunks=FIXED["chunks"])
    trial.prepare(0)
    assert [sample.size_bytes for sample in trial.run(0)] == [2 * CHUNK, CHUNK, CHUNK]
    trial.verify(0)
    offset = CHUNK - 3
    trial.prepare(1)
    if test != "write":
        flip_bit(bench, addresses(bench)[1] + offset)
    trial.run(1)
    if test == "write":
        flip_bit(bench, addresses(bench)[1] + offset)
    with pytest.raises(WrongData) as caught:
        trial.verify(1)
    assert caught.value.offset_bytes == 256 * KIB + offset


@pytest.mark.parametrize("test", IN_ORDER)
def test_the_host_does_not_pass_work_that_was_not_done(test):
    bench, (trial,) = open_cell(cpu_device(), f"memory/{test}/seq/int8", chunks="0:128k")
    trial.prepare(0)
    trial.run(0)
    data = ctypes.string_at(addresses(bench)[0], CHUNK // 2)
    assert len(zlib.compress(data, 9)) >= len(data)
    trial.prepare(1)
    with pytest.raises(WrongData):
        trial.verify(1)
