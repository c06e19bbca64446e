"""The integrity suite's two cells."""

import time

from gpuchar.gpu import telemetry
from gpuchar.gpu.kernels import Module
from gpuchar.gpu.screens import TENSOR_TYPES, memory
from gpuchar.gpu.screens.scalar import SCALARS, scalar_screens
from gpuchar.gpu.screens.screen import Screen
from gpuchar.gpu.screens.tensor import tensor_modules, tensor_screens, why_no_kernel
from gpuchar.gpu.stopwatch import Work
from gpuchar.store.figures import Better
from gpuchar.suite import Bench, Cell, Sample, Trial, bandwidth
from gpuchar.suites.integrity import ROUND_S, Integrity

MEMORY_SHARE = 0.99
ECC_COUNTERS = ("ecc_corrected", "ecc_uncorrected")


def _unit_trial(screen: Screen, rounds: int, bench: Bench) -> Trial:
    facts: dict[str, object] = {}
    work: Work = []
    steps = checked = 0

    def prepare(index: int) -> None:
        nonlocal work, steps
        if not steps:
            screen.check_against_host(bench.random("host", screen.name))
        screen.new_inputs(bench.random("units", screen.name, index), index)
        steps = screen.steps_in(ROUND_S)
        work, _ = screen.part(steps)

    def run(index: int) -> list[Sample]:
        elapsed_s = bench.stopwatch.time(work)
        return [Sample("rate", steps * screen.results_a_step / elapsed_s, "1/s", elapsed_s=elapsed_s)]

    def verify(index: int) -> None:
        nonlocal checked
        screen.check()
        facts["results"] = checked = checked + steps * screen.results_a_step
        if index == rounds:
            facts["sms"] = screen.require_every_place()

    better: dict[str, Better] = {"rate": "neither"}  # it says how much was checked, and not how fast the GPU is
    return Trial(
        screen.name, run, verify, prepare, facts, until=lambda done: done >= rounds, paced_by="power", better=better
    )


def _pattern_trial(screen: memory.MemoryScreen, name: str, test: memory.Test, wait_s: float, bench: Bench) -> Trial:
    counters = {key: query for key, query in telemetry.sensors(bench.device).counters.items() if key in ECC_COUNTERS}
    facts: dict[str, object] = {}
    before: dict[str, int] = {}
    passes: list[memory.Pass] = []

    def prepare(index: int) -> None:
        before.update({} if passes else telemetry.read(counters))
        passes[:] = test.passes(screen, index - 1, bench.key("pattern", name, index))

    def run(index: int) -> list[Sample]:
        elapsed_s = bench.stopwatch.time(passes[0].commands)
        time.sleep(wait_s)
        elapsed_s += bench.stopwatch.time([command for each in passes[1:] for command in each.commands])
        return [bandwidth(round(sum(each.moved_bytes for each in passes)), elapsed_s)]

    def verify(index: int) -> None:
        try:
            screen.check(name, passes)
        finally:  # ECC hides a single flipped bit, so only its counters tell which pattern met one
            facts.update({key: now - before[key] for key, now in telemetry.read(counters).items() if key in before})

    limits = {"bandwidth": bench.device.peak_bandwidth}
    better: dict[str, Better] = {"bandwidth": "neither"} if wait_s else {}  # a GPU that waits lowers its clocks
    return Trial(
        name, run, verify, prepare, facts, limits, lambda done: done >= test.turns, paced_by="memory", better=better
    )


def kernels(cell: Cell, settings: Integrity, bench: Bench) -> list[Module]:
    return [SCALARS, *tensor_modules(bench.gpu)] if cell.test == "units" else [memory.PATTERNS]


def trials(cell: Cell, settings: Integrity, bench: Bench) -> list[Trial]:
    if cell.test == "units":
        screens: list[Screen] = [*scalar_screens(bench.gpu), *tensor_screens(bench.gpu)]
        if reasons := [why for number in TENSOR_TYPES if (why := why_no_kernel(bench.gpu, number))]:
            bench.facts["not_tested"] = "; ".join(reasons)
        return [_unit_trial(screen, settings.rounds, bench) for screen in screens]
    bench.stopwatch.time([])  # so that it has its memory before the screen takes the rest
    screen = memory.MemoryScreen(bench.gpu, MEMORY_SHARE)
    bench.facts |= {"tested_bytes": screen.size_bytes, "free_bytes": screen.free_bytes}
    found = [_pattern_trial(screen, name, test, 0, bench) for name, test in memory.TESTS.items()]
    fading = (
        [_pattern_trial(screen, "bit fade", memory.BIT_FADE, settings.bit_fade, bench)] if settings.bit_fade else []
    )
    return found + fading
