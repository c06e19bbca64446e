"""`gpuchar.bench`: check some functions, sample them in turn, and sum up."""

from __future__ import annotations

import math
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING

from gpuchar import machine
from gpuchar.errors import GpucharError
from gpuchar.functions.arrays import inputs_of
from gpuchar.functions.checking import Check, Function, Named
from gpuchar.functions.results import LEAST_DIFFERENCE, Benchmark, Kernel, Times, Timing
from gpuchar.stats import Estimate, estimate
from gpuchar.store.manifest import Device
from gpuchar.units import in_words, show

if TYPE_CHECKING:
    from gpuchar.functions.timer import Call, Timer
    from gpuchar.functions.workbench import Workbench

LEAST_ROUNDS = 6  # for a 95% interval of the median
HOST_SHARE = 0.2  # of the time goes to untraced calls, which warm the GPU up and give the host's time
MOST_OVERTIME = 4  # times as long, while a ratio is not precise
STATES = ("cold", "warm")
# Narrowest first: a function's arithmetic is taken to be that of its narrowest array.
NUMBER_TYPES = {"float8": "fp8", "bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "float64": "fp64"}
NUMBER_TYPES |= {"int8": "int8", "int32": "int32"}

Calls = dict[tuple[str, str], list["Call"]]
"""By function and state of the L2."""


def require_amounts(**amounts: object) -> None:
    for name, amount in amounts.items():
        if not isinstance(amount, Real) or not 0 <= float(amount) < math.inf:
            raise GpucharError(f"{name} is {amount!r}; give a finite number of 0 or more")


def workbench_for(functions: Sequence[Named]) -> AbstractContextManager[Workbench]:
    try:
        from gpuchar.functions.workbench import opened
    except (ImportError, OSError) as error:
        raise GpucharError(
            f"this needs a GPU and CuPy ({error}); on a machine with a GPU, `gpuchar doctor` says what to install"
        ) from None
    return opened([array for each in functions for array in inputs_of(each.function)])


def _named(functions: Sequence[Function | Mapping[str, Function]]) -> list[Named]:
    pairs: list[tuple[str, Function]] = []
    for place, each in enumerate(functions, start=1):
        name = getattr(each, "__name__", "<lambda>")
        usual = f"function {place}" if len(functions) > 1 else "the function"
        pairs += each.items() if isinstance(each, Mapping) else [(usual if name == "<lambda>" else name, each)]
    if not pairs:
        raise GpucharError("there is no function to time; write it like gpuchar.bench(lambda: a @ b)")
    uses = Counter(name for name, _ in pairs)
    return [Named(f"{name} {place}" if uses[name] > 1 else str(name), f) for place, (name, f) in enumerate(pairs, 1)]


def one_round(timer: Timer, functions: Sequence[Named], watch: bool = False) -> dict[tuple[str, str], Call]:
    """Each function on a cold L2, once more to fill the L2, and then on a warm one."""
    from gpuchar.functions.timer import Step

    calls = timer.time([Step(function, cold) for function in functions for cold in (True, False, False)], watch)
    taken: dict[tuple[str, str], Call] = {}
    for function, cold, warm in zip(functions, calls[::3], calls[2::3], strict=True):
        if not (cold.gpu_s and warm.gpu_s):
            raise GpucharError(
                f"{function.name} did no work on the GPU; are its arrays there, and is no result cached?"
            )
        taken |= {(function.name, "cold"): cold, (function.name, "warm"): warm}
    return taken


def _ratio(calls: Sequence[Call], first: Sequence[Call]) -> Estimate:
    """Of the calls in one round, which met nearly the same clock and temperature."""
    return estimate([ours.gpu_s / theirs.gpu_s for ours, theirs in zip(calls, first, strict=True)])


def _sample(timer: Timer, functions: Sequence[Named], seconds: float, overtime: float = 1) -> Calls:
    calls: Calls = defaultdict(list)
    first, *others = (calls[function.name, "warm"] for function in functions)
    order, start = random.Random(0), time.monotonic()  # shuffled, so that no function always follows another

    def is_enough(elapsed_s: float) -> bool:
        if len(first) < LEAST_ROUNDS or elapsed_s < seconds:
            return False
        return elapsed_s >= overtime * seconds or all(_ratio(each, first).within(LEAST_DIFFERENCE) for each in others)

    while not is_enough(time.monotonic() - start):
        for key, call in one_round(timer, order.sample(functions, len(functions)), watch=not first).items():
            calls[key].append(call)
    return calls


def kernels_of(calls: Sequence[Call]) -> list[Kernel]:
    """The longest first."""
    times: dict[str, list[float]] = defaultdict(list)
    for name, elapsed_s in (kernel for call in calls for kernel in call.kernels):
        times[name].append(elapsed_s)
    total_s = sum(map(sum, times.values()))
    kernels = (Kernel(name, len(each) / len(calls), sum(each) / total_s) for name, each in times.items())
    return sorted(kernels, key=lambda kernel: -kernel.share)


def _times(calls: Sequence[Call], untraced: Sequence[Call]) -> Times:
    clocks_hz = [call.clock_hz for call in calls if call.clock_hz]
    gpu_s, span_s = estimate([call.gpu_s for call in calls]), estimate([call.span_s for call in calls])
    host_s, clock_hz = estimate([call.host_s for call in untraced]), estimate(clocks_hz) if clocks_hz else None
    return Times(gpu_s, span_s, host_s, clock_hz, kernels_of(calls), len(calls))


def number_type(check: Check) -> str:
    present = [*(array.dtype.name for array in check.inputs), *check.output_types]
    return next((ours for name, ours in NUMBER_TYPES.items() if any(p.startswith(name) for p in present)), "fp32")


def _machine(device: Device, run: str | PathLike[str] | None) -> machine.Machine:
    if run is None:
        return machine.Machine.theoretical(device).model_copy(update={"cache_bytes": device.cache_bytes})
    if (measured := machine.load(run)).model != device.model:
        raise GpucharError(f"{run} measured the model {measured.model}, and this GPU is {device.model}")
    return measured


def _notes(name: str, timing: Timing, floor_s: float) -> Iterator[str]:
    if timing.changed_inputs:
        yield f"{name} changes {in_words(timing.changed_inputs[:10])}, so its calls may not all do the same work."
    if timing.synchronises:
        yield f"{name} synchronises, so the host's time includes waiting for the GPU."
    if floor_s and timing.warm.gpu_s.value - timing.warm.host_s.value < 1.5 * floor_s:
        yield (
            f"The GPU was idle as soon as {name} returned, so this is the host's time. It synchronises, launches more"
            " slowly than the GPU works, or does no GPU work."
        )
    if max(timing.warm.share or 0, timing.cold.share or 0) > 1.05:
        yield f"{name} is faster than the limit: check operations, moved_bytes and arithmetic."


def bench(
    *functions: Function | Mapping[str, Function],
    reference: Callable[[], object] | None = None,
    tolerance: float | None = None,
    operations: float = 0,
    moved_bytes: float = 0,
    arithmetic: str | None = None,
    run: str | PathLike[str] | None = None,
    seconds: float = 0.5,
) -> Benchmark:
    """Time functions of no arguments on the GPU, and compare each with the first. A dictionary gives them names.

    `reference` computes the right result, which each function must return within a relative `tolerance`.
    `operations` and `moved_bytes` (read plus written) of one call give its share of the least possible time.
    `arithmetic` is their number type, such as "tf32"; by default, that of the function's narrowest array.
    `run` is the folder of a run on this model of GPU, whose measured limits then replace the theoretical ones.
    `seconds` is the time to sample each function. Raises `GpucharError`, also for a wrong result.
    """
    named, right = _named(functions), None if reference is None else Named("the reference", reference)
    require_amounts(operations=operations, moved_bytes=moved_bytes, seconds=seconds, tolerance=tolerance or 0)
    if arithmetic not in (None, *machine.TYPES):
        raise GpucharError(f'arithmetic is "{arithmetic}"; choose from {", ".join(machine.TYPES)}')
    seconds *= len(named)
    with workbench_for(named) as workbench:
        from gpuchar.functions.timer import Step, Timer

        device, timer, notes = workbench.gpu.device, Timer(workbench), []
        limits = _machine(device, run)
        checks = {function.name: Check(workbench, function, right, tolerance) for function in named}
        for check in checks.values():
            check.run("before the timing")
            check.require_fresh()
        least = {}
        if operations or moved_bytes:
            arithmetic = arithmetic or number_type(checks[named[0].name])
            try:
                for state, reused_bytes in zip(STATES, (math.inf, moved_bytes or math.inf), strict=True):
                    least[state] = limits.least_time(operations, arithmetic, moved_bytes, reused_bytes, kernels=0)
                source = f"from {run}" if run else "from the theoretical peaks; for measured ones, give run=FOLDER"
                notes.append(f"The limit{f' in {arithmetic}' if operations else ''} is {source}.")
            except GpucharError as unknown:
                notes.append(f"There is no limit: {unknown}.")
        untraced, floor_s = _sample(timer, named, HOST_SHARE * seconds), 0.0
        with timer.traced():
            calls, timer_name = _sample(timer, named, (1 - HOST_SHARE) * seconds, MOST_OVERTIME), timer.name
        if timer.why_events:
            floor_s = statistics.median(timer.time([Step(lambda: None)])[0].gpu_s for _ in range(9))
            notes.append(
                f"Events time the whole call, with its launches, since {timer.why_events}."
                f" An empty function takes {show(floor_s, 's')}."
            )
        for check in checks.values():
            check.run("after the timing")
    timings: dict[str, Timing] = {}
    for name, check in checks.items():
        times = {}
        for state in STATES:
            ratio = _ratio(calls[name, state], calls[named[0].name, state]) if timings else None
            bound = least[state] if least and least[state].seconds else None
            times[state] = replace(_times(calls[name, state], untraced[name, state]), least=bound, ratio=ratio)
        waits = None if floor_s else statistics.median_low(call.synchronises for call in calls[name, "warm"])
        timings[name] = Timing(times["warm"], times["cold"], list(check.changed_inputs), waits)
        notes += (
            note[0].upper() + note[1:] if name == "the function" else note
            for note in _notes(name, timings[name], floor_s)
        )
    if timer.linger_s:
        notes.append("Another thread launches work after the call has returned. That work is included.")
    notes.append(
        "The result matches the reference, before and after the timing." if right else "The result was not checked."
    )
    return Benchmark(device.model, timer_name, timings, notes)
