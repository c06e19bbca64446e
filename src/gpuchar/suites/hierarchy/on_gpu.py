"""The hierarchy suite's sweeps and small kernels on a GPU."""

from dataclasses import replace

import numpy as np

from gpuchar.gpu.amd import last_cache_bytes
from gpuchar.gpu.card import launch
from gpuchar.gpu.clock import ObservedClock
from gpuchar.gpu.kernels import Module
from gpuchar.suite import Bench, Cell, Sample, Trial, WrongData, bandwidth
from gpuchar.suite.chase import Chase
from gpuchar.suites.hierarchy import FOLDER, Hierarchy
from gpuchar.suites.hierarchy.reader import Reader
from gpuchar.suites.hierarchy.working_sets import ROW_BYTES, working_sets
from gpuchar.units import KIB, exact_size

THREADS = 1024
STEPS = 4096
# Beyond the L1, blocks are short. Long ones would catch up with each other and share lines, as if the set were smaller.
LARGEST_L1_BYTES, SHORT = 256 * KIB, 8
FAR_ABOVE_CACHE = 8  # from here on, the theoretical memory bandwidth is the limit
STRIDES, STRIDE_THREADS, WORDS_A_THREAD = (1, 2, 4, 8, 16, 32, 64), 256, 16
SHARED_BYTES_A_CYCLE = 128  # 32 banks of 4 bytes
WITH_32_BANKS = ("sm_", "gfx90", "gfx94")  # AMD's other GPUs have more for each multiprocessor
SHARED_ADVANCE = 33
ATOMIC_STEPS = {"global": 256, "shared": 4096}
SHARED_CHASE = Module(FOLDER / "hierarchy.cu", ("shared_chase",))
ATOMICS = Module(FOLDER / "hierarchy.cu", tuple(f"{memory}_atomics" for memory in ATOMIC_STEPS))


def _bandwidth(cell: Cell, settings: Hierarchy, bench: Bench) -> list[Trial]:
    device = bench.device
    sizes = working_sets(cell.test, settings, device, bench.gpu.free_bytes())
    reader, sms = Reader(bench, "sweep", sizes[-1]), device.multiprocessors

    def trial(size_bytes: int) -> Trial:
        rows = size_bytes // ROW_BYTES
        blocks, steps = (sms, STEPS) if size_bytes <= LARGEST_L1_BYTES else (max(sms * STEPS, 2 * rows) // SHORT, SHORT)
        limit = device.peak_bandwidth if size_bytes >= FAR_ABOVE_CACHE * last_cache_bytes(device) else None
        read = reader.trial(exact_size(size_bytes), blocks * steps * ROW_BYTES, blocks, THREADS, (rows, steps))
        return replace(read, limits={"bandwidth": limit}, axes={"size_bytes": size_bytes})

    return list(map(trial, sizes))


def _latency(cell: Cell, settings: Hierarchy, bench: Bench) -> list[Trial]:
    sizes = working_sets(cell.test, settings, bench.device, bench.gpu.free_bytes())
    chase, address = Chase(bench, sizes[-1]), bench.gpu.allocate(sizes[-1])
    return [chase.trial(address, size_bytes) for size_bytes in sizes]


def _strides(cell: Cell, settings: Hierarchy, bench: Bench) -> list[Trial]:
    """Only the words that are asked for count."""
    block_bytes = 4 * STRIDE_THREADS * WORDS_A_THREAD
    reader = Reader(bench, "strided", min(settings.array_size, bench.gpu.free_bytes() // 2))
    return [
        replace(
            reader.trial(str(stride), blocks * block_bytes, blocks, STRIDE_THREADS, (stride,)), axes={"stride": stride}
        )
        for stride in STRIDES
        if (blocks := reader.size_bytes // block_bytes // stride)
    ]


def _shared(cell: Cell, settings: Hierarchy, bench: Bench) -> list[Trial]:
    gpu, sms = bench.gpu, bench.device.multiprocessors
    has_limit = (bench.device.architecture or "").startswith(WITH_32_BANKS)
    clock = ObservedClock(gpu, "bandwidth", SHARED_BYTES_A_CYCLE if has_limit else None)
    read, verify_read = Reader(bench, "shared_read", ROW_BYTES).reading(
        sms, THREADS, (SHARED_ADVANCE, STEPS), clock.address
    )

    def run_read(index: int) -> list[Sample]:
        elapsed_s = bench.stopwatch.time([read])
        return [bandwidth(sms * STEPS * ROW_BYTES, elapsed_s), Sample("clock", clock.read_hz(index, elapsed_s), "Hz")]

    result, steps = gpu.allocate(16), STEPS + 1  # not whole turns of the ring, which would end where it began
    kernel = gpu.load(SHARED_CHASE)["shared_chase"]

    def run_chase(index: int) -> list[Sample]:
        gpu.run(launch(kernel, 1, 1, np.uint32(SHARED_ADVANCE), np.uint32(steps), np.uint64(result)))
        return [Sample("cycles", int(gpu.download(result, np.uint64, 2)[1]) / steps, "cycles")]

    def verify_chase(index: int) -> None:
        if (place := gpu.download(result, np.uint64, 1)[0]) != steps * SHARED_ADVANCE % THREADS:
            raise WrongData(f"a pointer chase in shared memory ended on the wrong word, {place}")

    return [
        Trial("read", run_read, verify_read, limits=clock.limits),
        Trial("chase", run_chase, verify_chase, lambda index: gpu.fill(result, 0xFF, 16)),
    ]


def _atomics(cell: Cell, settings: Hierarchy, bench: Bench) -> list[Trial]:
    gpu, sms = bench.gpu, bench.device.multiprocessors
    kernels = gpu.load(ATOMICS)
    threads = sms * THREADS
    apart = {"global": 1 << (threads - 1).bit_length(), "shared": THREADS}
    counters = gpu.allocate(4 * apart["global"])

    def trial(memory: str, spread: str) -> Trial:
        count = apart[memory] if spread == "apart" else 1
        steps = ATOMIC_STEPS[memory] if count > 1 else max(1, ATOMIC_STEPS[memory] // 16)
        command = launch(
            kernels[f"{memory}_atomics"], sms, THREADS, np.uint64(counters), np.uint32(count - 1), np.uint32(steps)
        )
        expected = np.bincount(np.arange(threads) % count, minlength=count) * steps

        def verify(index: int) -> None:
            if (wrong := np.flatnonzero(gpu.download(counters, np.uint32, count) != expected)).size:
                raise WrongData(f"atomic additions in {memory} memory left counter {wrong[0]} wrong", 4 * int(wrong[0]))

        return Trial(
            f"{memory} {spread}",
            lambda index: [Sample("rate", threads * steps / bench.stopwatch.time([command]), "1/s")],
            verify,
            lambda index: gpu.fill(counters, 0, 4 * count),
            axes={"memory": memory, "spread": spread},
        )

    return [trial(memory, spread) for memory in ATOMIC_STEPS for spread in ("apart", "together")]


TESTS = {"bandwidth": _bandwidth, "latency": _latency, "strides": _strides, "shared": _shared, "atomics": _atomics}
