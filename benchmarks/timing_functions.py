"""`gpuchar.bench` and `gpuchar.replay` against their targets, beside PyTorch's profiler, Triton's do_bench and, if it
is installed, nvbench's Python package (cuda-bench). It needs PyTorch and an NVIDIA GPU.

The exit code is 1 if a target is missed.
"""

import argparse
import json
import random
import runpy
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module, util
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cupy
import numpy as np
import pynvml
import torch

import gpuchar
from gpuchar.functions.checking import Function, WrongResult
from gpuchar.functions.timer import EVICTING_SIZES

TRANSFORMER = Path(__file__).parents[1] / "examples" / "transformer.py"
SPINS_US, PROFILED_CALLS, TRIALS = (0, 2, 20, 200, 2000), 40, 20
SPIN = """extern "C" __global__ void spin(unsigned long long ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < ns);
}"""
Outcome = Iterator[tuple[bool, str]]


def normal(*shape: int, dtype: Any = torch.bfloat16) -> Any:
    return torch.randn(*shape, device="cuda", dtype=dtype)


def on_stream(stream: Any, function: Function) -> object:
    with torch.cuda.stream(stream):
        return function()


def calls() -> dict[str, Function]:
    def adding(size: int) -> Function:
        return partial(torch.add, *normal(2, size, dtype=torch.float32), out=normal(size, dtype=torch.float32))

    def small_operations(x: Any = normal(2**16)) -> object:  # noqa: B008
        for _ in range(8):
            x = (x * 0.5 + 1).sin()
        return x

    spin = cupy.RawKernel(SPIN, "spin")
    return {
        "add, 4,096": adding(2**12),
        "add, 2 M": adding(2**21),
        "add, 64 M": adding(2**26),
        "product, 256": partial(torch.mm, *normal(2, 256, 256)),
        "24 operations": small_operations,
        "side stream": partial(on_stream, torch.cuda.Stream(), partial(torch.mm, *normal(2, 4096, 4096))),
        **{f"spin {us} µs": partial(spin, (1,), (1,), (np.uint64(1000 * us),)) for us in SPINS_US},
    }


def profiled_us(functions: dict[str, Function]) -> dict[tuple[str, str], float]:
    """The median of each call's kernels. PyTorch's own sleeping kernel stands before and after each call."""
    size_bytes = EVICTING_SIZES * torch.cuda.get_device_properties(0).L2_cache_size
    evicting, keys = cupy.cuda.alloc(size_bytes), [(name, state) for name in functions for state in ("warm", "cold")]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for name, state in keys:
            for _ in range(PROFILED_CALLS):
                if state == "cold":
                    evicting.memset(0, size_bytes)
                for step in (partial(torch.cuda._sleep, 1), functions[name], partial(torch.cuda._sleep, 1)):
                    step()
                    torch.cuda.synchronize()
    events = [each for each in profile.profiler.kineto_results.events() if each.device_type().name == "CUDA"]
    events.sort(key=lambda each: each.start_ns())
    marks = [place for place, each in enumerate(events) if "spin_kernel" in each.name()]
    sums = [sum(e.duration_ns() for e in events[a + 1 : b]) for a, b in zip(marks[::2], marks[1::2], strict=True)]
    return dict(zip(keys, np.median(np.reshape(sums, (len(keys), PROFILED_CALLS)), axis=1) / 1e3, strict=True))


def nvbench_us(functions: dict[str, Function]) -> dict[str, float]:
    """Its cold time, with the function on nvbench's stream, as its documentation asks."""
    nvbench = import_module("cuda.bench")

    def measure(function: Function, state: Any) -> None:
        address = state.get_stream().addressof()
        with torch.cuda.stream(torch.cuda.ExternalStream(address)), cupy.cuda.ExternalStream(address):
            function()
            torch.cuda.synchronize()
            state.exec(lambda launch: function(), batched=False)

    for name, function in functions.items():
        nvbench.register(partial(measure, function)).set_name(name).set_timeout(0.2)
    with TemporaryDirectory() as folder:
        nvbench.run_all_benchmarks(["nvbench", "--quiet", "--json", str(file := Path(folder, "times.json"))])
        found = json.loads(file.read_text())["benchmarks"]
    return {
        each["name"]: 1e6 * float(next(field["value"] for field in summary["data"] if field["name"] == "value"))
        for each in found
        for summary in each["states"][0]["summaries"] or ()
        if summary["tag"] == "nv/cold/time/gpu/mean"
    }


def is_near(ours_us: float, right_us: float) -> bool:
    return abs(ours_us - right_us) <= max(0.2, 0.02 * right_us)


def accuracy() -> Outcome:
    functions = calls()
    ours: dict[tuple[str, str], float] = {}
    for name, function in functions.items():
        start = time.monotonic()
        result = gpuchar.bench(function)
        ours |= {(name, "warm"): result.warm.gpu_s.value * 1e6, (name, "cold"): result.cold.gpu_s.value * 1e6}
        took_s = time.monotonic() - start
        yield took_s <= 1 or result.warm.gpu_s.value >= 1e-3, f"{name}: timed by {result.timer} in {took_s:.2f} s"
    do_bench = import_module("triton.testing").do_bench
    tritons = {name: 1e3 * do_bench(function, return_mode="median") for name, function in functions.items()}
    for (name, state), right_us in profiled_us(functions).items():  # late, because the profiler keeps CUPTI
        peer = f", do_bench {tritons[name]:.2f}" if state == "cold" else ""
        yield (
            is_near(ours[name, state], right_us),
            f"{name}, {state}: {ours[name, state]:.2f} µs, profiler {right_us:.2f}{peer}",
        )
    for us in SPINS_US[1:]:
        # A kernel also has to start and to end, which the one that spins for no time shows.
        spun_us = ours[f"spin {us} µs", "warm"] - ours["spin 0 µs", "warm"]
        yield is_near(spun_us, us), f"spin {us} µs: {spun_us:.2f} µs more than spin 0 µs"
    for name, theirs_us in (nvbench_us(functions) if util.find_spec("cuda.bench") else {}).items():
        print(f"       {name}, cold: nvbench {theirs_us:.2f} µs")


def ratios() -> Outcome:
    """Matrix products at the power limit, sampled for half the usual time. The slower one sums 2% more terms."""
    short, long = (partial(torch.mm, normal(8192, terms), normal(terms, 8192)) for terms in (6400, 6528))
    pynvml.nvmlInit()
    sensor, verdicts, capped = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device().pci_bus_id), [], []

    def midway() -> Any:
        time.sleep(0.5)
        return pynvml.nvmlDeviceGetCurrentClocksEventReasons(sensor)

    gpuchar.bench(short, seconds=1)
    for _ in range(TRIALS):
        with ThreadPoolExecutor(1) as pool:
            reasons = pool.submit(midway)
            _, equal, slower = (
                each.warm for each in gpuchar.bench(short, partial(short), long, seconds=0.25).functions.values()
            )
        verdicts.append((equal.verdict, slower.verdict))
        capped.append(bool(reasons.result() & pynvml.nvmlClocksEventReasonSwPowerCap))
    yield statistics.mean(capped) > 0.5, f"at the power limit in {sum(capped)} of {TRIALS} trials"
    yield (found := sum(v == "slower" for _, v in verdicts)) >= TRIALS - 1, f"2% slower: found in {found} of {TRIALS}"
    yield (alarms := sum(v != "no clear difference" for v, _ in verdicts)) <= 1, f"equal: called different in {alarms}"


def traps() -> Outcome:
    a, b = normal(2, 4096, 4096)
    out, stored, pool = torch.empty_like(a), a @ b, ThreadPoolExecutor(1)

    def product() -> Any:
        return torch.mm(a, b, out=out)

    def in_a_thread() -> object:
        threading.Thread(target=product).start()
        return out

    def soon() -> None:
        time.sleep(0.002)
        product()

    def once(done: list[object] = []) -> object:  # noqa: B006
        done.append(out if done else product())
        return out

    timed: dict[str, Function] = {
        "plain": product,
        "side stream": partial(on_stream, torch.cuda.Stream(), product),
        "thread, not joined": in_a_thread,
        "pool, awaited": lambda: pool.submit(product).result(),
        "pool, not awaited": lambda: pool.submit(soon),
        "synchronising": lambda: (product(), torch.cuda.synchronize()),
    }
    result = gpuchar.bench(timed, seconds=0.2)
    for name, timing in list(result.functions.items())[1:]:
        right = timing.warm.ratio and abs(timing.warm.ratio.value - 1) <= 0.02
        yield (
            bool(right) and timing.synchronises == (name == "synchronising"),
            f"{name}: {timing.warm.gpu_s.value / result.warm.gpu_s.value:.3f} of the plain time",
        )
    wrong: dict[str, Function] = {
        "unwritten": lambda: torch.empty_like(a),
        "written once": once,
        "stored": lambda: stored.clone() if a.shape == b.shape else None,
        "all but one row": lambda: (torch.mm(a[1:], b, out=out[1:]), out)[1],
    }
    for name, function in wrong.items():
        try:
            yield False, f"{name}: accepted, {gpuchar.bench(function, reference=lambda: a @ b)}"
        except WrongResult as error:
            yield True, f"{name}: refused: {error}"


def graphed(step: Callable[[], Any]) -> Callable[[], Any]:
    """The same kernels at less cost to the host."""
    on_stream(stream := torch.cuda.Stream(), step)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        result = step()
    return lambda: (graph.replay(), result)[1]


def flips() -> Outcome:
    step, chance, found = graphed(runpy.run_path(str(TRANSFORMER))["make_step"](256, 2)), random.Random(1), 0
    for _ in range(TRIALS):
        repeats, bad = iter(range(1, 1001)), chance.randint(1, 1000)

        def flipping(repeats: Iterator[int] = repeats, bad: int = bad) -> object:
            result = step()
            if next(repeats) == bad:
                arrays = [result["output"], *result["gradients"].values(), *result["weights"].values()]
                octets = chance.choice(arrays).view(-1).view(torch.uint8)
                octets[chance.randrange(len(octets))] ^= 1 << chance.randrange(8)
            return result

        found += [each.repeat for each in gpuchar.replay(flipping, repeats=1000).differences] == [bad]
    yield found == TRIALS, f"one bit in one step of 1,000: found in {found} of {TRIALS} trials"


def clean() -> Outcome:
    result = gpuchar.replay(runpy.run_path(str(TRANSFORMER))["make_step"](1024, 4), repeats=10_000)
    yield result.passed, repr(result)


def main() -> int:
    parts = {part.__name__: part for part in (traps, ratios, flips, clean, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    missed = 0
    for name in parser.parse_args().parts:
        for is_met, text in parts[name]():
            print("met   " if is_met else "MISSED", text, flush=True)
            missed += not is_met
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
